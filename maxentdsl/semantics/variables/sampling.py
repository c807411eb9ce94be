"""An expression graph with outcomes in place of its variables.

A gate is an equality `random == constant` outside which an expression is 0, as in `x * (r.region == "north")`. A
reduction whose `where` has a gate, as in `sum(... for p in persons where p.home == h.id)`, is evaluated by a join.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.records import record
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, count, enumerated, union, unravel
from maxentdsl.semantics.values.frames import Row, stacked
from maxentdsl.semantics.values.graph import Lazy, Value, applies, dims_of, lift, rewrite, walk
from maxentdsl.semantics.values.loops import Segments, element
from maxentdsl.semantics.values.pointwise import choose, combine, equal, operand
from maxentdsl.semantics.values.text_keys import join
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable, draw, leaf_arrays, unknowns_in


@record
class Points:
    """The values of some variables at the outcomes along `axis`."""

    axis: Axis
    values: Mapping[Variable, Value]
    finite: bool = True

    @staticmethod
    def at(variables: Sequence[Variable], coordinates: Floats, finite: bool) -> Points:
        """One row of coordinates for each variable; that of a finite one is its position in its domain."""
        axis = Axis(coordinates.shape[1])
        rows = zip(variables, coordinates, strict=True)
        return Points(axis, {variable: outcome(variable, Array(row, (axis,))) for variable, row in rows}, finite)

    def taken(self, at: Array) -> Points:
        indices = {self.axis: at}
        return Points(at.axes[0], {v: lift(value, indices) for v, value in self.values.items()}, self.finite)

    def of(self, unknown: Unknown, member: Array) -> Value:
        """A member that has no value here belongs to an iteration that will be discarded, and gets another's."""
        values = {variable.member: value for variable, value in self.values.items() if variable.unknown is unknown}
        slots = np.zeros(unknown.axis.size, int)
        slots[list(values)] = np.arange(len(values))
        listed = list(values.values())
        if len(listed) == 1 or not member.axes:
            value = listed[0 if member.axes else slots[member.data]]
        else:
            axis = Axis(len(listed))
            value = lift(stack(listed, axis), {axis: Array(slots[member.data], member.axes)})
        if member.faults is None:
            return value
        array = value.index if isinstance(value, Row) else operand(value)
        array = array.on((*member.axes, *(axis for axis in array.axes if axis not in member.axes))).inheriting(member)
        return replace(value, index=array) if isinstance(value, Row) else array


def stack(values: list[Value], axis: Axis) -> Value:
    rows = [value for value in values if isinstance(value, Row)]
    if not rows:
        return stacked([operand(value) for value in values], axis)
    return Row(
        rows[0].frame, stacked([row.index for row in rows], axis), {}, stacked([row.before for row in rows], axis)
    )


def outcome(variable: Variable, coordinate: Array) -> Value:
    domain = variable.unknown.domain
    if not isinstance(domain, Finite):
        return coordinate
    start = domain.start[variable.member]
    if start or coordinate.data.dtype == float:
        coordinate = Array(coordinate.data.astype(int) + start, coordinate.axes)
    return element(domain.pool, coordinate, Array(np.asarray(start)))


def sample(node: Value, points: Points) -> Value:
    """The graph with the variables of `points` replaced by their values."""
    present = {variable.unknown for variable in points.values}

    def rule(each: Value) -> Value | None:
        if applies(each, draw) and each.options["unknown"] in present:
            return points.of(each.options["unknown"], leaf_arrays(each)[0])
        if isinstance(each, Lazy) and (keys := join_keys(each)) and present.issuperset(unknowns_in(each)):
            return reduced_by_join(each, keys, points)
        return None

    return rewrite(node, rule)


def equalities(node: Value) -> Iterator[tuple[Lazy, Array]]:
    """The random side and the constant of each equality outside which the node is 0, but for faults."""
    for each in walk(node, lambda each: each.operation.factors(*each.arguments) if each.operation.factors else ()):
        if applies(each, equal):
            random, constant = each.arguments if isinstance(each.arguments[0], Lazy) else each.arguments[::-1]
            if isinstance(random, Lazy) and isinstance(constant, Array):
                yield random, constant


def join_keys(node: Lazy) -> list[tuple[Lazy, Array]]:
    """Of a reduction: the equalities of its `where` between a random value and one that its loop alone decides."""
    if node.operation.identity is None or node.expected or not applies(item := node.arguments[0], choose):
        return []
    axis, (where, _, otherwise) = node.options["segments"].axis, item.arguments
    if not isinstance(otherwise, Array) or otherwise.levels or otherwise.faults:
        return []
    return [
        (random, constant)
        for random, constant in (equalities(where) if (otherwise.data == node.operation.identity).all() else ())
        if constant.axes == (axis,) and axis not in random.axes and not (constant.dims or dims_of(random))
    ]


def reduced_by_join(node: Lazy, keys: list[tuple[Lazy, Array]], points: Points) -> Value:
    """The reduction at each outcome, over only the iterations that its `where` may keep there."""
    (item, slot), segments = node.arguments, node.options["segments"]
    sides = [operand(sample(random, points)) for random, _ in keys]
    axes, size, width = union([points.axis], *(side.axes for side in sides)), segments.axis.size, len(segments.counts)
    pairs = candidate_pairs([side.on(axes) for side in sides], [constant for _, constant in keys], segments)
    outcomes, iterations = np.divmod(pairs, size or 1)

    along = Axis(len(pairs))
    indices = unravel(axes, Array(outcomes, (along,))) | {segments.axis: Array(iterations, (along,))}
    paired = Points(along, {variable: lift(value, indices) for variable, value in points.values.items()}, points.finite)
    counts = np.bincount(outcomes * width + segments.owners[iterations], minlength=count(axes) * width)
    slots = combine(lambda outcome, own: outcome * width + own, [enumerated(axes), slot])

    def on_pairs(each: Value) -> Value | None:
        if not isinstance(each, Lazy):
            return lift(each, indices)
        same_loop = each.options.get("segments") is segments  # the mean within a variance
        return lift(sample(each, points), indices) if same_loop else None

    return node.operation(sample(rewrite(item, on_pairs), paired), slots, segments=Segments(along, counts))


def candidate_pairs(sides: list[Array], constants: list[Array], segments: Segments) -> Ints:
    """Rising numbers `outcome * iterations + iteration` of the pairs whose keys are equal.

    A key with a fault meets everything, since only the whole `where` can tell whether a guard discards it. So does each
    segment's first iteration, so that no segment becomes empty.
    """
    i, j = join(list(zip(sides, constants, strict=True)))
    outcomes, iterations = np.arange(sides[0].data.size), np.arange(segments.axis.size)
    faulty, always = (np.flatnonzero(sum(key.codes != 0 for key in keys)) for keys in (sides, constants))
    always = np.union1d(always, segments.starts[segments.counts > 0])
    limits.check(len(i) + len(faulty) * len(iterations) + len(outcomes) * len(always), limits.PAIRS, "iterations")
    blocks = (i, j), (faulty[:, None], iterations), (outcomes[:, None], always)
    pairs = np.sort(np.concatenate([np.ravel(a * len(iterations) + b) for a, b in blocks]), kind="stable")
    distinct: Ints = pairs[np.diff(pairs, prepend=-1) > 0]
    return distinct
