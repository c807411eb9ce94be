"""Collections whose elements stay in the parts of a table: the table, its columns, and lists made from those.

A loop variable over one is an auxiliary variable, its cursor, so whatever is computed from it is a graph, as for a
random variable. A graph is evaluated on each part where that part is, and only its sums or extremes come back.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.errors import MaxentError, Span
from maxentdsl.errors import Source as Text
from maxentdsl.problem.blocks.tabulated.outcomes import Shards
from maxentdsl.records import record
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, count, number, sizes, union
from maxentdsl.semantics.values.frames import Frame, Row, Source, field_of
from maxentdsl.semantics.values.graph import (
    NOWHERE,
    Indices,
    Lazy,
    NeedsSolution,
    Operation,
    Scattered,
    Value,
    dims_of,
    lift,
    operation,
    rewrite,
    specimen,
    undistributed,
)
from maxentdsl.semantics.values.loops import element
from maxentdsl.semantics.values.outline import Outline
from maxentdsl.semantics.values.pointwise import multiply, operand, truth
from maxentdsl.semantics.values.text_keys import common, numeric
from maxentdsl.semantics.values.vectors import collect, sorted_levels
from maxentdsl.semantics.variables.sampling import Points, sample
from maxentdsl.semantics.variables.tabulate import dense, restricted, tabulate
from maxentdsl.semantics.variables.unknowns import Finite, Variable, auxiliary, draw, unknowns_in

CURSOR = "a row of a partitioned table"
FIRST = Array(np.asarray(0))
IDENTITIES: Mapping[np.ufunc, float] = {np.add: 0.0, np.maximum: -np.inf, np.minimum: np.inf}


@record
class Partitioned(Scattered):
    """`[item for cursor in ... where mask]`. The table as it was read has no cursor."""

    outline: Outline
    item: Value
    cursor: Variable | None = None
    mask: Value | None = None

    @staticmethod
    def of(source: Source) -> Partitioned:
        assert isinstance(source.table, Outline)
        return Partitioned(source.table, Frame(source.axis, source).row())

    @property
    def noun(self) -> str:
        return f"a partitioned {'table' if self.is_table else 'column'}"

    @property
    def is_table(self) -> bool:
        return isinstance(specimen(self.item), Row)

    @property
    def axes(self) -> Axes:
        return union(self.item.axes, self.mask.axes if self.mask else ()) if self.cursor else ()

    def taken(self, indices: Indices) -> Partitioned:
        if not any(axis in indices for axis in self.axes):
            return self
        return replace(self, item=lift(self.item, indices), mask=self.mask and lift(self.mask, indices))

    @cached_property
    def blank(self) -> Value:
        axis, item = Axis(0), specimen(self.item)
        return collected(lift(item, dict.fromkeys((NOWHERE, *item.axes), axis.positions)), axis)

    @cached_property
    def counts(self) -> list[int]:
        """Of the elements in each part."""
        if self.cursor is None:
            return list(self.outline.sizes)
        return self.base.counts if self.mask is None else self.outline.derive(self.kept).map(_size)

    @property
    def base(self) -> Partitioned:
        """What the cursor runs over."""
        base = self.cursor and partitions_of(self.cursor)
        assert base is not None
        return base

    @cached_property
    def members(self) -> dict[int, Partitioned]:
        return {}

    def member(self, axis: Axis, position: int) -> Partitioned:
        """As the domain of a family along `axis`, what it is for one member; kept, since it holds its counts."""
        if self.axes and position not in self.members:
            self.members[position] = self.taken({axis: Array(np.asarray(position))})
        return self.members.get(position, self)

    def entered(self) -> Partitioned:
        """The same elements by way of a new cursor. If they differ between iterations, it runs over their base."""
        pool = self.base if self.axes else self
        domain = Finite(pool, np.zeros(1, int), np.array([sum(pool.counts)]))
        cursor = Variable(auxiliary(CURSOR, Span(Text("", ""), 0, 0), domain), 0)
        if not self.axes:
            return Partitioned(self.outline, draw(FIRST, unknown=cursor.unknown), cursor)
        moved = self.moved(cursor)
        return replace(moved, item=unnumbered(moved.item)) if self.is_table and self.mask else moved

    def moved(self, cursor: Variable) -> Partitioned:
        """With another cursor over the same base."""
        own, leaf = self.cursor and self.cursor.unknown, draw(FIRST, unknown=cursor.unknown)

        def rule(node: Value) -> Value | None:
            return leaf if isinstance(node, Lazy) and node.options.get("unknown") is own else None

        return Partitioned(self.outline, rewrite(self.item, rule), cursor, self.mask and rewrite(self.mask, rule))

    @cached_property
    def plain(self) -> Partitioned:
        """The same elements with a cursor, and with no mask that could be applied beforehand."""
        return self.entered() if self.cursor is None or (self.mask and not self.axes) else self

    def holding(self, item: Value, mask: Value | None) -> Partitioned:
        for value in filter(None, (item, mask)):
            self.require_own(value)
        return replace(self, item=item, mask=mask)

    def require_own(self, value: Value) -> None:
        """Refuses a value that needs more than one row of this table at a time."""
        if isinstance(value, Lazy) and value.expected:
            raise NeedsSolution("a loop over a partitioned table cannot wait for an expectation", value.span)
        if others := [each for each in unknowns_in(value) if not self.cursor or each is not self.cursor.unknown]:
            what = "another loop's row" if others[0].name == CURSOR else f"`{others[0].name}`"
            hint = "Compute it once for each level, as in `[mean(...) for g in levels(t.group)]`, and index that."
            raise undistributed(f"a loop that depends on {what}", hint)

    def applied(self, operation: Operation, arguments: Sequence[Value], options: Mapping[str, Any]) -> Value:
        if not (self.is_table if operation is field_of else operation.componentwise):
            hint = "Its columns take arithmetic, `for`, `levels` and reductions such as `mean`."
            raise undistributed("this use of a whole column", hint)
        own = self.plain
        return own.holding(operation(*map(own.beside, arguments), **options), own.mask)

    def beside(self, other: Value) -> Value:
        """Another operand's value at each element."""
        if not isinstance(other, Partitioned):
            if dims_of(other):
                raise undistributed("combining a column with a vector by position")
            return other
        other = other.plain
        if other.base is not self.base or other.mask is not self.mask or self.cursor is None:
            raise undistributed("combining columns of different rows", "Write one `for` over their table.")
        return other.item if other.cursor == self.cursor else other.moved(self.cursor).item

    def reduced(self, value: Value, function: np.ufunc) -> Value:
        """A function of the cursor, folded over all the rows that the cursor takes."""
        self.require_own(value)
        shown = numeric(operand(specimen(value)))
        if not isinstance(value, Lazy):
            return multiply(shown, number(sum(self.base.counts))) if function is np.add else shown
        assert self.cursor is not None
        data, marks = folded(self.cursor, *restricted(value, np.arange(count(value.axes))), function)
        shape = sizes(value.axes) + shown.shape
        return replace(marks, data=data).arranged(lambda each: each.reshape(shape), value.axes, shown.dims)

    def distinct(self) -> Array:
        if self.axes or self.is_table or dims_of(self.item):
            shown = operand(self.blank)
            return shown.on(self.axes[:1], shown.dims)  # for `sorted_levels` to say what is wrong with it
        parts = common(self.outline.derive(self.elements).map(_levels))
        data, levels = np.unique(np.concatenate([part.data for part in parts])), parts[0].levels
        limits.check(len(data), limits.MEMBERS, "levels of a partitioned column")
        own = operand(self.blank).levels
        return Array(data, (), (Labels(len(data)),), levels and replace(levels, column=own.column if own else None))

    # The methods below run in the process that holds a part.

    def kept(self, part: Any) -> Points:
        """The cursor at the part's rows that pass the mask."""
        assert self.cursor is not None
        points = points_of(part, self.cursor)
        if self.mask is None:
            return points
        rows = np.flatnonzero(truth(sample(self.mask, points)).checked().on((points.axis,)).data)
        return points.taken(Array(rows, (Axis(len(rows)),)))

    def elements(self, part: Any) -> Value:
        """The part's share, as an ordinary table or vector."""
        if self.cursor is None:
            return Frame.of(part)
        points = self.kept(part)
        return collected(sample(self.item, points), points.axis)


def collected(item: Value, axis: Axis) -> Value:
    return item.table(axis) if isinstance(item, Row) else collect(item, axis=axis, labels=Labels(axis.size))


@operation()
def unnumbered(row: Value) -> Value:
    """The row with a fault for `rownum`, which would need a count over the parts in each iteration."""
    assert isinstance(row, Row)
    refusal = "`rownum` in a selection that differs between iterations"
    return replace(row, before=FIRST.flagged(np.asarray(True), lambda _: undistributed(refusal)))


def partitions_of(variable: Variable) -> Partitioned | None:
    """The variable's domain, if it is partitioned."""
    domain = variable.unknown.domain
    if not isinstance(domain, Finite) or not isinstance(domain.pool, Partitioned):
        return None
    return domain.pool.member(variable.unknown.axis, variable.member)


def require_whole(value: Value, what: str) -> None:
    """Refuses to do `what` with a function of a partitioned variable."""
    if any(partitions_of(Variable(unknown, 0)) for unknown in unknowns_in(value)):
        raise undistributed(what)


def points_of(part: Any, variable: Variable) -> Points:
    """The variable at each of its outcomes in one part."""
    pool = partitions_of(variable)
    assert pool is not None
    axis, before = Axis(pool.counts[part.number]), Array(np.asarray(-sum(pool.counts[: part.number])))
    return Points(axis, {variable: element(pool.elements(part), axis.positions, before)})


def blank_points(variable: Variable) -> Points:
    """The variable at no outcomes, where a column of texts still has the levels of the whole table."""
    pool, axis = partitions_of(variable), Axis(0)
    assert pool is not None
    return Points(axis, {variable: element(pool.blank, axis.positions)})


def weighed_parts(variable: Variable, weights: Shards[Floats] | None) -> Shards[tuple[Any, Floats | None]]:
    """Each part of the variable's table, opened, with the weights of the outcomes in it."""
    pool = partitions_of(variable)
    assert pool is not None
    outline = pool.outline
    if weights is None:
        return outline.derive(lambda part: (part, None))
    return outline.parts.beside(weights).derive(lambda pair: (outline.opened(pair[0]), pair[1]))


def folded(
    variable: Variable, node: Value, axis: Axis, function: np.ufunc, weights: Shards[Floats] | None = None
) -> tuple[Floats, Array]:
    """Each row of the node's tabulation folded over all the variable's outcomes, and the rows' marks."""
    values, errors = zip(*weighed_parts(variable, weights).map(_fold, variable, node, axis, function), strict=True)
    first = {row: error for each in errors[::-1] for row, error in each.items()}
    rows = axis.size * math.prod(dim.size for dim in dims_of(node))
    marks = Array(np.zeros(rows), (), (Labels(rows),)).flagged(np.isin(np.arange(rows), list(first)), first.__getitem__)
    with np.errstate(all="ignore"):
        return function.reduce(values), marks


def weighted_sums(matrix: Floats | Sparse, weights: Floats) -> Floats:
    """An outcome of no weight does not count, whatever its value."""
    with np.errstate(all="ignore"):
        sums: Floats = matrix @ weights
        return sums if np.isfinite(sums).all() else matrix[:, weights > 0] @ weights[weights > 0]


def _fold(
    pair: tuple[Any, Floats | None], variable: Variable, node: Value, axis: Axis, function: np.ufunc
) -> tuple[Floats, dict[int, MaxentError]]:
    points, weights = points_of(pair[0], variable), pair[1]
    if function is np.add:
        table = tabulate(node, axis, points)
        values = weighted_sums(table.matrix, np.ones(points.axis.size) if weights is None else weights)
    else:
        table = dense(node, axis, points)
        values = function.reduce(table.matrix, 1, initial=IDENTITIES[function])
    if (faults := table.marks.faults) is None:
        return values, {}
    errors = {code: faults.error(code) for code in np.unique(faults.codes).tolist() if code}
    return values, {row: errors[code] for row, code in enumerate(faults.codes.tolist()) if code}


def _size(points: Points) -> int:
    return points.axis.size


def _levels(column: Value) -> Array:
    levels = sorted_levels(column)
    limits.check(levels.data.size, limits.MEMBERS, "levels of a partitioned column")
    return Array(levels.data, levels=levels.levels)
