"""A spec as a cvxpy program that stands by itself. Importing this module imports cvxpy.

An expression is linearised and laid out like a constraint's side, in a layout of its own. Each block of that layout
is then read from the program's variables.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.errors import SpecError, one_of
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes
from maxentdsl.problem.fit import Settings
from maxentdsl.semantics.affine.atoms import Atoms, Convex, Extremes, FeatureMeans, Quotients, TupleReductions
from maxentdsl.semantics.affine.epigraphs import placeholders
from maxentdsl.semantics.affine.linearise import KindChanged, Lineariser, Place
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.compiler import Compiled, statement_at
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.kinds.process import ProcessKind
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.layout.networks import Network
from maxentdsl.semantics.layout.placement import Layout
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.graph import Value
from maxentdsl.semantics.variables.tabulate import restricted
from maxentdsl.semantics.variables.unknowns import Unknown, draw, expect, variables_numbered
from maxentdsl.solve.conic.epigraphs import lifted
from maxentdsl.solve.conic.lowering import lower
from maxentdsl.solve.outer.finer_grids import on_grids
from maxentdsl.solve.presolve.chain import reduced
from maxentdsl.solve.presolve.substitution import substitute
from maxentdsl.syntax import parse_expression, spec_source

UNMERGED = 100_000  # outcomes up to which a table keeps a variable for each
MENTION = "Mention it in the spec, as in `reward 0 * E[...]`, and export again."


class Export:
    """`problem` is a `cvxpy.Problem` whose optimal value is the objective."""

    def __init__(self, compiled: Compiled) -> None:
        self._spec, self._layout, whole = compiled.spec, compiled.assembly.layout, lifted(compiled.assembly.problem)
        reduction = reduced(whole)
        tables = [joint.tabulated for joint in self._layout.joints.values() if joint.finite]
        small = {table for table in tables if table.outcomes <= UNMERGED}
        unmerged = substitute(reduction.problem, {new: old for new, old in reduction.blocks.items() if old in small})
        problem = on_grids(unmerged.problem, Settings())
        try:
            lowering = lower(problem)
            value, constraints, named = lowering.as_written()
        except SpecError as error:
            error.hint = error.hint or "`solve()` can still solve it, by Newton's method or a sequence of cvxpy QPs."
            raise
        self._stand_ins: dict[Block, Any] = dict(zip(whole.blocks, problem.blocks, strict=True))
        self._forms = {block: lowering.blocks[new] for block, new in self._stand_ins.items()}
        self._named = {each.relation.name: named.get(each.relation.name, []) for each in compiled.constraints}
        for unknown in self._spec.unknowns:
            if (
                unknown.kind.normal
                and not isinstance(unknown.kind, ProcessKind)
                and unknown.axis.size * unknown.space.size
            ):
                members = unknown.axis.positions if unknown.keys else Array(np.asarray(0))
                mean = self._lowered(expect(draw(members, unknown=unknown)))
                constraints.append(cp.Variable(mean.shape, unknown.name) == mean)
        self.problem: cp.Problem = lowering.program(value, constraints)

    def constraint(self, name: str) -> list[Conic]:
        """Those of the problem's constraints that state this one. Their duals are in the spec's units."""
        if name not in self._named:
            raise SpecError(f"the spec has no constraint `{name}`", hint=one_of(name, self._named))
        return list(self._named[name])

    def expression(self, text: str) -> Conic:
        """Whatever a constraint's side could hold, in the spec's units."""
        spec, node = self._spec, parse_expression(spec_source("<expression>", text))
        context = replace(spec.context, named={}, warnings={}, reshaped=False)
        before = [dict(vars(unknown)) for unknown in spec.unknowns]
        try:
            with statement_at(node.span):
                list(spec.names.expression(node, []))
                value = evaluate(node, context.scope(len(spec.statements)))
                if context.reshaped:
                    raise KindChanged
                return self._lowered(value)
        except KindChanged:
            raise SpecError("this needs more of an unknown than the program holds", node.span, MENTION) from None
        finally:  # evaluating and linearising note what they need on the unknowns, which the program shares
            for unknown, fields in zip(spec.unknowns, before, strict=True):
                vars(unknown).update(fields)

    def _lowered(self, value: Value) -> Conic:
        linearise = Lineariser()
        affine = linearise(value, Place.CONSTRAINT)
        ids = affine.ids.checked()
        if not (rows := affine.at(ids)).finite.all():
            raise SpecError("this is not a finite number")
        return cp.reshape(self._rows(rows, linearise.atoms), ids.data.shape, order="C")

    def _rows(self, rows: Rows, atoms: Atoms) -> Conic:
        if any(placeholders(rows, atoms, Quotients)):
            hint = "Bound `E[value * condition]` by a multiple of `P[condition]`."
            raise SpecError("a conditional expectation is a ratio, which cvxpy cannot hold", hint=hint)
        total, affine = cp.Constant(rows.constant), np.ones(rows.matrix.nnz, bool)
        for batch, entries, local in placeholders(rows, atoms, Extremes):
            assert isinstance(batch, Extremes)
            affine[entries] = False
            mix = sparse.csr_array(
                (rows.matrix.data[entries], (rows.entry_rows[entries], local)), (len(rows), batch.size)
            )
            total = total + mix @ _extremes(batch, self._rows(batch.pieces, atoms))
        if any(placeholders(rows, atoms, TupleReductions | Convex)):
            raise SpecError(
                "`logp`, `Var`, `kl`, `entropy` or a reduction over tuples has no cvxpy expression",
                hint="Bound it in the spec instead.",
            )
        for batch, entries, local in placeholders(rows, atoms, FeatureMeans):
            assert isinstance(batch, FeatureMeans)
            firsts = variables_numbered(batch.variables(local).tolist(), self._spec.unknowns)
            owners = list(map(self._layout.networks.get, firsts))
            for network in filter(None, dict.fromkeys(owners)):
                own = np.array([each is network for each in owners])
                affine[entries[own]] = False
                at = rows.entry_rows[entries[own]], np.arange(own.sum())
                mix = sparse.csr_array((rows.matrix.data[entries[own]], at), (len(rows), own.sum()))
                total = total + mix @ self._network_means(network, batch, local[own])
        kept = (rows.matrix.data[affine], (rows.entry_rows[affine], rows.matrix.indices[affine]))
        matrix = sparse.csr_array(kept, rows.matrix.shape)
        layout = Layout(self._spec.unknowns, atoms, np.unique(matrix.indices), factorise=False)
        parts = np.zeros(layout.size, int)  # grouped as the program groups them, so that the blocks correspond
        for unknown, home in self._layout.homes.items():
            parts[unknown.first : unknown.first + unknown.axis.size] = home.block_of
        layout.place(parts, [])
        joints = {joint.block: joint for joint in layout.joints.values()}
        homes = {
            block: (unknown, own)
            for unknown, home in layout.homes.items()
            for block, own in zip(home.blocks, self._layout.homes[unknown].blocks, strict=True)
        }
        for block, design in layout.designs(matrix).items():
            moments = self._feature_means(joints[block]) if block in joints else self._moments(block, *homes[block])
            total = total + design.sparse() @ moments
        return total

    def _moments(self, block: Any, unknown: Unknown, own: Any) -> Conic:
        """The moments of a block in an expression's layout, in the variables of `own`, its match in the program."""
        if not isinstance(unknown.kind, ProcessKind):
            return self._forms[own].mean
        inputs, stand_in = block.space.inputs, self._stand_ins[own]
        fit = own.fit(np.zeros(stand_in.size), np.zeros(own.size), stand_in.factor)
        if own.residual_covariance(fit, inputs, inputs).any():
            message = f"`{own.name}` is interpolated from the spec's inputs, so a bound on it here costs too much."
            warnings.warn(f"{message} {MENTION}", stacklevel=5)
        return own.coordinates(fit, inputs) @ self._forms[own].mean

    def _network_means(self, network: Network, batch: FeatureMeans, atoms: Ints) -> Conic:
        iterations, which = np.unique(atoms // batch.width, return_inverse=True)
        numbers = batch.meeting[iterations]
        if np.isin(numbers[numbers >= 0], network.variables.numbers).all():
            table = network.variables.tables(*restricted(batch.node, iterations), numbers)
            table.marks.checked()
            if (cells := network.conic_cells(table.scopes, self._forms[network.block])) is not None:
                return table.matrix[which * batch.width + atoms % batch.width] @ cells
        raise SpecError(f"no clique of {network.name} holds all the variables of this", hint=MENTION)

    def _feature_means(self, wanted: Joint) -> Conic:
        own = self._layout.joints[wanted.variables[0]]
        if not set(wanted.variables) <= set(own.variables):
            raise SpecError(f"the program has no joint distribution of {wanted.name}", hint=MENTION)
        table, joint = self._stand_ins[own.block], Joint(own.variables, wanted.ordered)
        if own.finite:
            outcomes = joint.table[0]
            features = _matrix(outcomes)[:, outcomes.log_prior > -np.inf]
            if table is not own.block:
                features = _on_cells(features, own.table[0], table.shards.map(lambda cells: cells)[0], own.name)
        else:
            nodes, continua = table.rule.points, [joint.continuum, own.continuum]
            features = _matrix(joint.on_grid(nodes))
            if not np.isfinite(features.data).all():
                raise SpecError(f"this is not a finite number everywhere in the domain of `{own.name}`")
            new, old = ({((s > 0) ^ (s[0] > 0)).tobytes() for s in each.switches(nodes)} for each in continua)
            if any(map(any, new - old)):
                message = f"this has a jump or a kink that the grid of `{own.name}` misses, so its integral is rough."
                warnings.warn(f"{message} {MENTION}", stacklevel=5)
        return features @ self._forms[own.block].probabilities


def _extremes(batch: Extremes, pieces: Conic) -> Conic:
    if batch.side > 1:
        runs = np.arange(pieces.size).reshape(-1, batch.side, batch.side)
        return cp.hstack([cp.lambda_min(cp.reshape(pieces[run.ravel()], run.shape, order="C")) for run in runs])
    lengths = batch.lengths[:, None]
    runs = np.cumsum(lengths, axis=0) - lengths + np.arange(lengths.max()) % lengths  # a short run repeats its pieces
    table = cp.reshape(pieces[runs.ravel()], runs.shape, order="C")
    if batch.soft:
        return cp.log_sum_exp(table - np.log(np.bincount(runs.ravel())[runs]), axis=1)
    return (cp.max if batch.largest else cp.min)(table, axis=1)


def _matrix(outcomes: Outcomes) -> Sparse:
    dense, thin = outcomes.features.dense, outcomes.features.sparse
    return sparse.vstack([sparse.csr_array(dense), *([] if thin is None else [thin.tocsr()])], format="csr")


def _on_cells(features: Sparse, whole: Outcomes, cells: Outcomes, name: str) -> Sparse:
    """The features at each cell of merged outcomes. Outcomes are matched to cells by a random projection."""
    direction = np.random.default_rng(0).normal(size=whole.features.size)

    def keys(outcomes: Outcomes) -> Floats:
        return np.asarray(direction @ _matrix(outcomes))[outcomes.log_prior > -np.inf]

    distinct, first, cell_of = np.unique(keys(whole), return_index=True, return_inverse=True)
    if (features != features[:, first[cell_of]]).nnz:
        raise SpecError(f"this tells apart outcomes of `{name}` that the program has merged", hint=MENTION)
    return features[:, first[np.searchsorted(distinct, keys(cells))]]
