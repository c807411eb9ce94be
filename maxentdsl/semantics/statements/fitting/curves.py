"""Removes `logsumexp`, `logp`, `max` and `min` from rows that should be large: those of rewards and of lower bounds.

Each such term is a coefficient times a convex function. A negative one wants the function small, which is convex, and
then wants its inputs small too, since `max` and `logsumexp` rise with them. A positive one needs `approximate local`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Ints
from maxentdsl.errors import Span, SpecError, located
from maxentdsl.problem.curves.choices import GraphChoice, RunChoice
from maxentdsl.problem.curves.protocol import Function
from maxentdsl.semantics.affine.atoms import (
    AtomBatch,
    Bending,
    Convex,
    Extremes,
    Outputs,
    Quotients,
    TupleReductions,
)
from maxentdsl.semantics.affine.epigraphs import placeholders
from maxentdsl.semantics.affine.linearise import Lineariser
from maxentdsl.semantics.affine.messages import with_messages
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.kinds.normal import flat_kind
from maxentdsl.semantics.tuples.scores import tractable
from maxentdsl.semantics.values.array import Axis, vector
from maxentdsl.semantics.values.text_keys import ramps
from maxentdsl.semantics.variables.unknowns import Unknown

LOCAL = "Add the line `approximate local` to accept a local optimum."


@dataclass(eq=False)
class Bender:
    """For one statement."""

    linearise: Lineariser
    name: str
    span: Span

    def free_variables(self, size: int) -> Ints:
        """The atoms of new Flat unknowns."""
        unknowns, positions = self.linearise.unknowns, vector(np.arange(1.0, size + 1))
        first, name = sum(each.axis.size for each in unknowns), f"bound {len(unknowns)} of {self.name}"
        unknowns.append(unknown := Unknown(name, self.span, first, (positions,), Axis(size), flat_kind(size)))
        return self.linearise.atoms.coordinates(unknown, 1) + np.arange(size)

    def whole(self, rows: Rows, *, hidden: bool = False) -> Rows:
        """With no placeholder left. They are `hidden` if they are the inputs of a function that is not convex."""
        atoms, rows = self.linearise.atoms, self.bent(rows, spare=False)
        for batch, _, _ in placeholders(rows, atoms, Extremes | Quotients | (TupleReductions if hidden else Extremes)):
            assert isinstance(batch, Extremes | Quotients | TupleReductions)
            what = {Extremes: "`eigmin`", Quotients: "a conditional expectation"}.get(type(batch), "this")
            raise SpecError(f"{what} can stand only by itself in a constraint", batch.span)
        rows, conditions, _ = with_messages(rows, atoms, self.free_variables)
        if len(conditions):
            self.linearise.definitions.append((self.name, self.span, self.whole(conditions)))
        return rows

    def bent(self, rows: Rows, *, spare: bool = True) -> Rows:
        """With `spare`, a convex `max` stays, for a constraint to write out."""
        atoms, matrix = self.linearise.atoms, rows.matrix
        found = [each for each in placeholders(rows, atoms, Bending) if not self.stays(*each[:2], rows, spare)]
        if not found:
            return rows
        data, columns = matrix.data.copy(), matrix.indices.astype(int)
        for batch, entries, local in found:
            assert isinstance(batch, Bending)
            coefficients = data[entries] * batch.sign
            data[entries], columns[entries] = np.where(np.isnan(coefficients), np.nan, 0), 0
            for convex, at in ((True, coefficients < 0), (False, coefficients > 0)):
                if at.any():
                    marks = np.bincount(local[at], minlength=batch.size) > 0
                    with located(batch.span):
                        replaced = self.replaced(batch, np.flatnonzero(marks), convex, spare)
                    data[entries[at]], columns[entries[at]] = (
                        coefficients[at],
                        replaced[(np.cumsum(marks) - 1)[local[at]]],
                    )
        result = sparse.csr_array((data, columns, matrix.indptr.copy()), shape=(len(rows), atoms.size))
        result.eliminate_zeros()
        return Rows(result, rows.constant)

    def stays(self, batch: AtomBatch, entries: Ints, rows: Rows, spare: bool) -> bool:
        """An `eigmin` does, and a spared `max` of affine pieces."""
        if not isinstance(batch, Extremes) or batch.soft:
            return False
        plain = spare and not any(placeholders(batch.pieces, self.linearise.atoms, Bending))
        return batch.side > 1 or bool(plain and (rows.matrix.data[entries] * batch.sign <= 0).all())

    def replaced(self, batch: Bending, needed: Ints, convex: bool, spare: bool) -> Ints:
        """The atoms that stand for the convex function of these terms."""
        atoms = self.linearise.atoms
        if not convex and (isinstance(batch, Convex) or not self.linearise.local):
            raise wrong_side(batch)
        if isinstance(batch, Convex) and batch.function is None:
            return np.asarray(batch.inputs.matrix.indices[needed], int)
        function, inputs = function_of(batch, needed)
        if not inputs.finite.all():
            raise SpecError("this is not a finite number")
        if convex and function.kinked and isinstance(batch, TupleReductions):
            assert isinstance(function, GraphChoice)
            cells = self.bent(inputs * -1.0, spare=spare) * -1.0
            return atoms.add(replace(batch, cells=cells.shifted(np.where(function.possible, 0, -np.inf)))) + needed
        if convex and spare and isinstance(function, RunChoice) and function.kinked:
            new = Extremes(self.bent(inputs * -1.0) * -1.0, function.lengths, True, batch.span)
            return atoms.add(new) + np.arange(len(needed))
        inputs = self.whole(inputs * -1.0) * -1.0 if convex else self.whole(inputs, hidden=True)
        span = batch.span or self.span
        name = f"`{span.text}`" if len(span.text) <= 60 else f"`{span.text.partition('(')[0]}(...)` on line {span.line}"
        outputs = atoms.add(Outputs(name, span, function, inputs, convex)) + np.arange(len(needed))
        if convex and isinstance(function, RunChoice) and function.kinked:
            gaps = Rows.of_atoms(np.repeat(outputs, function.lengths)) + inputs * -1.0
            self.linearise.definitions.append((self.name, self.span, gaps))
        return outputs


def function_of(batch: Bending, needed: Ints) -> tuple[Function, Rows]:
    """The convex function that some terms are, up to their sign, and its inputs."""
    if isinstance(batch, Convex):
        assert batch.function is not None
        return batch.function.take(needed), batch.inputs[batch.function.rows_of(needed)]
    if isinstance(batch, Extremes):
        owners, at = ramps(batch.starts[needed], batch.lengths[needed])
        possible = batch.pieces.constant[at] * batch.sign != -np.inf
        if not (lengths := np.bincount(owners[possible], minlength=len(needed))).all():
            raise SpecError("this is not a finite number")
        pieces = batch.pieces[at[possible]]
        return RunChoice(lengths, not batch.soft), pieces if batch.largest else pieces * -1.0
    graph, cells, possible = batch.structure.graph, batch.cells, batch.cells.constant != -np.inf
    function = GraphChoice(graph if len(needed) == graph.rows else graph.selected(needed), possible, not batch.soft)
    with tractable(batch.structure):
        if not possible.all() and function.at(function.start()).values.min() == -np.inf:
            raise SpecError("no tuple is possible here")
    if (live := possible if len(needed) == graph.rows else possible & function.used).all():
        return function, cells
    matrix = sparse.csr_array(sparse.eye_array(len(live), format="csr")[live].T @ cells.matrix[live])
    return function, Rows(matrix, np.where(live, cells.constant, 0))


def wrong_side(batch: Bending) -> SpecError:
    if isinstance(batch, Convex):
        return SpecError(batch.refusal, hint=batch.hint)
    name = "`logsumexp`" if batch.soft else "`max` or `abs`" if batch.sign > 0 else "`min`"
    side, use = ("smaller", "subtracted from") if batch.sign > 0 else ("larger", "added to")
    if isinstance(batch, TupleReductions) and not batch.soft:
        cause = "over tuples, `max` is convex only on the smaller side of an inequality, and `min` on the larger"
        return SpecError(cause, hint=LOCAL)
    cause = f"{name} of expectations is convex only on the {side} side of an inequality, or {use} a reward"
    return SpecError(cause, hint=LOCAL)
