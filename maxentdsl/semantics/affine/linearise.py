"""From an expression graph to an `Affine` value, or to the reason why it is not one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import cast

import numpy as np

from maxentdsl.errors import Span, SpecError, located
from maxentdsl.semantics.affine import rows as affine
from maxentdsl.semantics.affine.atoms import AtomBatch, Atoms, Extremes, FeatureMeans, Quotients, TupleReductions
from maxentdsl.semantics.affine.rows import Affine, Rows, aligned, pooled
from maxentdsl.semantics.tuples.reductions import Cells, log_partition
from maxentdsl.semantics.tuples.scores import Scores
from maxentdsl.semantics.tuples.splitting import multiplied_out
from maxentdsl.semantics.values.array import Array, Axis, enumerated, number
from maxentdsl.semantics.values.graph import Curvature, Lazy, Over, Value, applies, dims_of, walk
from maxentdsl.semantics.values.loops import Segments
from maxentdsl.semantics.values.pointwise import add, multiply, operand, power
from maxentdsl.semantics.values.sparse_data import is_sparse_data
from maxentdsl.semantics.values.vectors import inner, pick
from maxentdsl.semantics.variables.linearity import distributed, is_linear, may_factorise, meeting, passes
from maxentdsl.semantics.variables.reductions import log_total
from maxentdsl.semantics.variables.unknowns import (
    Unknown,
    conditional,
    draw,
    expect,
    only_tabulated,
    ratio_of,
    unknowns_in,
)


class Place(Enum):
    """Where a node stands."""

    CONSTRAINT = auto()  # outside any E[...]
    EXPECTATION = auto()
    MODEL = auto()  # a natural argument, which is taken at the unknowns' means


class NotAffine(SpecError):
    """Its statement may yet say whether the whole expression is convex."""


class KindChanged(Exception):
    """An unknown has turned out to need more than its mean, so what was linearised before is out of date."""


@dataclass(eq=False)
class Lineariser:
    atoms: Atoms = field(default_factory=Atoms)
    unknowns: list[Unknown] = field(default_factory=list)  # the spec's, then those that lowering adds
    span: Span | None = None  # the statement being lowered
    local: bool = False  # whether the spec has `approximate local`
    definitions: list[tuple[str, Span, Rows]] = field(default_factory=list)  # rows >= 0, with their statements
    done: dict[tuple[Lazy, Place], Affine] = field(default_factory=dict)

    def __call__(self, value: Value, place: Place) -> Affine:
        if not isinstance(value, Lazy):
            return Affine.constant(operand(value))
        if (value, place) not in self.done:
            with located(value.span):
                self.done[value, place] = self.lower(value, place)
        return self.done[value, place]

    def lower(self, node: Lazy, place: Place) -> Affine:
        if node.operation is expect:
            return self(node.arguments[0], Place.EXPECTATION)
        if place is Place.EXPECTATION:
            node = distributed(node)
        if passes(node) if place is Place.EXPECTATION else is_linear(node):
            return self.through(node, place)
        if place is Place.CONSTRAINT:
            return self.placeholder(node)
        if "unknown" in node.options and not (kind := node.options["unknown"].kind).tabulated:
            return cast(Affine, kind.linearise(node, self.atoms))
        if place is Place.MODEL and node.operation is not draw:
            tabulated = node.random and only_tabulated(node)
            hint = "To use the mean of this, put it in `E[...]`." if tabulated else "Use its natural arguments."
            raise SpecError("a model's arguments must be affine in the unknowns", hint=hint)
        return self.nonlinear(node)

    def through(self, node: Lazy, place: Place) -> Affine:
        """A linear operation."""
        operation, arguments = node.operation, list(node.arguments)
        if operation.moves:
            (moved,) = operation.linear
            ids, rows = pooled([self(argument, place) for argument in arguments[moved]])
            arguments[moved] = ids
            return Affine(operand(node.rebuilt(arguments)), rows)
        if operation.over is Over.ARGUMENTS:
            return affine.added([self(argument, place) for argument in arguments])
        if operation.over is Over.ITERATIONS:
            return affine.summed(self(arguments[0], place), operand(arguments[1]), node.options["segments"])
        waiting, known = arguments if isinstance(arguments[0], Lazy) else arguments[::-1]
        factor = operand(known if operation.bilinear else operation(number(1), known))
        if not operation.over:
            return affine.scaled(self(waiting, place), factor)
        return self.dotted(cast(Lazy, waiting), factor, place)

    def dotted(self, vector: Lazy, factor: Array, place: Place) -> Affine:
        """`dot(vector, factor)`. A sparse factor sinks to the unknowns, so no vector is listed for each iteration."""
        operation, thin = vector.operation, is_sparse_data(factor.data)
        if place is not Place.CONSTRAINT and operation is draw:
            if direct := vector.options["unknown"].kind.projected(vector, factor, self.atoms):
                return cast(Affine, direct)
        elif thin and operation is expect:
            return self(inner(vector.arguments[0], factor), Place.EXPECTATION)
        elif thin and operation is add and all(map(dims_of, vector.arguments)):
            return affine.added([self(inner(each, factor), place) for each in vector.arguments])
        elif thin and operation is multiply:
            known, waiting = sorted(vector.arguments, key=lambda each: isinstance(each, Lazy))
            if not (isinstance(known, Lazy) or dims_of(known)):
                return affine.scaled(self(inner(waiting, factor), place), operand(known))
        value = self(vector, place)
        return affine.sparse_dot(value, factor) if thin else components_summed(affine.scaled(value, factor))

    def nonlinear(self, node: Lazy) -> Affine:
        """A node under E that E does not pass through."""
        if word := bounded_word(node):
            raise SpecError(f"`{word}(x)` can only be bounded", hint=f"Write `lo <= {word}(x) <= hi`.")
        unknowns = unknowns_in(node)
        if all(unknown.kind.as_table(unknown) for unknown in unknowns):
            require_tables(unknowns)
            if may_factorise(unknowns) and meeting(node).shape[1] > 1 and (terms := multiplied_out(node)):
                return self(terms, Place.EXPECTATION)
            return self.fresh(FeatureMeans(node, self.span), enumerated(node.axes, dims_of(node)))
        if len(unknowns) > 1:
            names = " and ".join(f"`{unknown.name}`" for unknown in unknowns)
            raise SpecError(
                f"this combines the unknowns {names} in a way that is not linear, which is outside the language"
            )
        return cast(Affine, unknowns[0].kind.nonlinear(unknowns[0], node, self))

    def placeholder(self, node: Lazy) -> Affine:
        """A node outside E that is not linear: an atom that the constraint will have to remove."""
        if node.random:
            word = bounded_word(node)
            alone = f"Write `lo <= {word}(x) <= hi`, with `{word}(x)` alone; the bounds may depend on `x`."
            hint = alone if word else "Put it in `E[...]` or `P[...]`."
            raise SpecError("this is random, and a constraint is about expectations", hint=hint)
        operation, span = node.operation, node.span
        if operation is conditional:
            template, parts = self.side_by_side(node.arguments)
            return self.fresh(Quotients(parts[0], parts[1], span), template)
        if structure := node.options.get("structure"):
            slot, *tables = node.arguments
            cells, ids = self.cells(Scores(structure, operand(slot), tables), Place.CONSTRAINT)
            start = self.atoms.add(TupleReductions(cells, structure, operation is log_partition, span))
            return Affine(ids, Rows.of_atoms(start + np.arange(structure.graph.rows)))
        if lowering := node.options.get("linearised"):
            return cast(Affine, lowering(node, self))
        if not (operation.pieces or operation is log_total):
            raise NotAffine("this is not affine in the expectations, so it is outside the language", hint=advice(node))
        largest = operation.curvature is Curvature.CONVEX
        if operation.pieces and operation.componentwise:
            template, parts = self.side_by_side(operation.pieces(*node.arguments))
            size = template.data.size
            pieces = Rows.stack(parts)[np.arange(len(parts) * size).reshape(len(parts), size).T.ravel()]
            return self.fresh(Extremes(pieces, np.full(size, len(parts)), largest, span), template)
        item = self(node.arguments[0], Place.CONSTRAINT)
        if operation.over is Over.COMPONENTS:  # an eigenvalue
            template, side = enumerated(item.ids.axes).inheriting(item.ids), item.ids.shape[0]
            lengths = np.full(template.data.size, side**2)
            return self.fresh(Extremes(item.at(item.ids), lengths, largest, span, side), template)
        slot = operand(node.arguments[1])
        order, lengths, ids = affine.by_segments(item, slot, node.options["segments"])
        batch = Extremes(item.rows[order], lengths, largest, span, soft=operation is log_total)
        made = self.fresh(batch, enumerated((Axis(len(lengths)),)))
        template = operand(node.rebuilt([item.ids, slot]))
        return Affine(replace(ids.on(template.axes), faults=template.faults), made.rows)

    def cells(self, scores: Scores, place: Place) -> tuple[Rows, Array]:
        """The cells of a score over tuples, and each iteration's row in its graph, with the faults of that row."""
        tables = [self(table, place) for table in scores.tables]
        if any(table.ids.axes for table in tables):
            raise SpecError("a score with unknowns cannot read the entries of two tuples at once")
        cells = Rows.stack([Rows.constants(np.zeros(0)), *(table.at(table.ids) for table in tables)])
        constants = np.where(cells.finite | (cells.constant == -np.inf), cells.constant, np.nan)
        parts = np.split(constants, np.cumsum([table.ids.data.size for table in tables], dtype=int))
        known = [
            replace(each.ids, data=part.reshape(each.ids.shape)) for each, part in zip(tables, parts, strict=False)
        ]
        found = Cells.of(known, scores.structure)
        return Rows(cells.matrix, found.scores), found.by_iteration(np.arange(found.graph.rows), scores.slot)

    def side_by_side(self, values: Sequence[Value]) -> tuple[Array, list[Rows]]:
        """A template to which the values broadcast, and the rows of each in its order."""
        parts = [self(value, Place.CONSTRAINT) for value in values]
        template, ids = aligned([part.ids for part in parts])
        return template, [part.at(each) for part, each in zip(parts, ids, strict=True)]

    def fresh(self, batch: AtomBatch, template: Array) -> Affine:
        return Affine.shaped(template, Rows.of_atoms(self.atoms.add(batch) + np.arange(batch.size)))


def advice(node: Lazy) -> str | None:
    """How a constraint with this node might be made affine."""
    if product_factors(node):
        return "Fix one factor at a number: for a variance, fix the mean m and constrain `E[(x - m)^2]`."
    if node.operation.linear and node.operation.partials:
        return "Multiply out: `E[a] / E[b] == c` is `E[a] == c * E[b]`."
    return "Apply the inverse function to the other side instead." if node.operation.increasing else None


def bounded_word(node: Lazy) -> str | None:
    """`ratio` or `weight`, if the node has one."""
    return next(("weight" if each.arguments[1:] else "ratio" for each in walk(node) if applies(each, ratio_of)), None)


def require_tables(unknowns: list[Unknown]) -> None:
    """Makes tabulated variables of those that are not."""
    changed = [unknown for unknown in unknowns if not unknown.kind.tabulated]
    for unknown in changed:
        unknown.kind = unknown.kind.as_table(unknown) or unknown.kind
    if changed:
        raise KindChanged


def product_factors(node: Lazy) -> tuple[Value, Value] | None:
    """The two factors of a product, a square or a `dot`."""
    if node.operation.bilinear:
        return node.arguments[0], node.arguments[1]
    exponent = node.arguments[-1]
    if node.operation is power and isinstance(exponent, Array) and not exponent.levels and (exponent.data == 2).all():
        return multiply(node.arguments[0], replace(exponent, data=exponent.data / 2)), node.arguments[0]
    return None


def components_summed(value: Affine) -> Affine:
    axis = Axis(value.ids.shape[0])
    spread = Affine(operand(pick(value.ids, axis.positions)), value.rows)
    return affine.summed(spread, Array(np.asarray(0)), Segments(axis, np.array([axis.size])))
