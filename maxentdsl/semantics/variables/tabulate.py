"""An expression graph evaluated at outcomes of its tabulated variables.

A gate is an equality `random == constant` outside which an expression is 0, as in `x * (r.region == "north")`. A gated
expression is tabulated sparsely, by a join of the outcomes with the iterations.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.errors import nearest
from maxentdsl.problem.operators.indicators import MOST_LAYERS, Indicators, Layer
from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Axis, Labels, Scalar, enumerated, take, unravel
from maxentdsl.semantics.values.faults import Faults, recoded
from maxentdsl.semantics.values.frames import Row, stacked
from maxentdsl.semantics.values.graph import Lazy, Value, applies, dims_of, lift, rewrite, walk
from maxentdsl.semantics.values.loops import element
from maxentdsl.semantics.values.pointwise import both, equal, operand
from maxentdsl.semantics.values.text_keys import distinct_rows, join, joint_keys, listing, numeric, quoted, range_coded
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable, draw, leaf_arrays

CHUNK = 1 << 24  # outcomes times iterations that are checked for faults at once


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
        return None

    return rewrite(node, rule)


def restricted(node: Value, iterations: Ints) -> tuple[Value, Axis]:
    """Some iterations of the node's axes, by flat position, on one axis."""
    axes = node.axes
    if len(axes) == 1 and len(iterations) == axes[0].size:
        return node, axes[0]
    axis = Axis(len(iterations))
    return lift(node, unravel(axes, Array(iterations, (axis,)))), axis


@record
class Tabulation:
    """A row for each iteration and component, and a column for each outcome.

    `marks` is a vector with each row's fault, if it has one at any outcome, and `by_outcome` has each outcome's.
    `remarks` say why a row is all zero.
    """

    matrix: Floats | Sparse  # or Indicators
    marks: Array
    by_outcome: Faults | None
    remarks: Mapping[int, str] = field(default_factory=dict)

    def only(self, rows: Ints) -> Tabulation:
        marks = self.marks.arranged(lambda data: data[rows], (), (Labels(len(rows)),))
        remarks = {int(np.searchsorted(rows, row)): text for row, text in self.remarks.items() if row in rows}
        return Tabulation(self.matrix[rows], marks, self.by_outcome, remarks)


def tabulate(node: Value, axis: Axis, points: Points) -> Tabulation:
    """`axis` is the node's only one, if it has any."""
    if not (points.finite and is_sparse(node)):
        return dense(node, axis, points)
    return layered(node, axis, points) or gated(node, axis, points)


def is_sparse(node: Value) -> bool:
    return not dims_of(node) and any(gates(node))


def dense(node: Value, axis: Axis, points: Points) -> Tabulation:
    values = numeric(operand(sample(node, points))).on((axis, points.axis))
    rows = axis.size * math.prod(values.shape)
    table = values.arranged(lambda data: np.moveaxis(data, 1, -1).reshape(rows, points.axis.size), (), ())
    faults = by_outcome = None
    if table.faults and table.data.size:
        codes = np.abs(table.faults.codes)
        faults = recoded(codes[np.arange(rows), (codes != 0).argmax(1)], [table.faults])
        by_outcome = recoded(codes.max(0), [table.faults])
    return Tabulation(table.data, Array(np.zeros(rows), (), (Labels(rows),), None, faults), by_outcome)


def gates(node: Value) -> Iterator[tuple[Lazy, Array]]:
    """The random side and the constant of each of the node's gates."""
    for each in walk(node, lambda each: each.operation.factors(*each.arguments) if each.operation.factors else ()):
        if applies(each, equal):
            random, constant = each.arguments if isinstance(each.arguments[0], Lazy) else each.arguments[::-1]
            if isinstance(random, Lazy) and isinstance(constant, Array) and constant.faults is None:
                yield random, constant


def only_gates(node: Value) -> bool:
    """Whether the node is 1 wherever all its gates hold."""
    leaves = walk(node, lambda each: each.arguments if each.operation is both else ())
    return all(applies(each, both) or (applies(each, equal) and any(gates(each))) for each in leaves)


def gate_values(
    found: list[tuple[Lazy, Array]], axis: Axis, group: Ints, points: Points
) -> tuple[list[Array], list[Array]]:
    """For iterations that are `alike`: each gate's random side at every outcome, and its constant in each of them."""
    one, each = {axis: Array(np.asarray(group[0]))}, {axis: Array(group, (Axis(len(group)),))}
    sides = [operand(sample(lift(random, one), points)).on((points.axis,)) for random, _ in found]
    return sides, [take(constant.on((axis,)), each) for _, constant in found]


def layered(node: Value, axis: Axis, points: Points) -> Tabulation | None:
    """Plain indicators with no faults, as the outcomes' codes and a join of the levels alone."""
    found = list(gates(node))
    groups = alike([random for random, _ in found], axis) if only_gates(node) else []
    if not (0 < len(groups) <= MOST_LAYERS and points.axis.size):
        return None
    layers, remarks = [], dict[int, str]()
    for group in groups:
        sides, wanted = gate_values(found, axis, group, points)
        if any(side.faults for side in sides):
            return None
        first = range_coded(sides[0])
        if len(sides) == 1 and first.levels:
            codes, count = first.data, len(first.levels.items)
            levels, which = join([(Array(np.arange(count), levels=first.levels), wanted[0])])
        else:
            codes, known, count = joint_keys(list(zip(sides, wanted, strict=True)))
            codes, count, which = codes + 1, count + 1, np.flatnonzero(known >= 0)  # level 0 passes no gate
            levels = known[which] + 1
        layers.append(Layer(codes, sparse.csr_array((np.ones(len(which)), (group[which], levels)), (axis.size, count))))
        remarks |= absences(group, which[present(codes, count)[levels]], sides, wanted)
    return Tabulation(Indicators(layers), Array(np.zeros(axis.size), (), (Labels(axis.size),)), None, remarks)


def present(codes: Ints, count: int) -> Mask:
    """Which levels some outcome has. A few outcomes usually show them all."""
    seen = np.bincount(codes[:: 1 + len(codes) // (1000 * count)], minlength=count) > 0
    return seen if seen.all() else np.bincount(codes, minlength=count) > 0


def gated(node: Value, axis: Axis, points: Points) -> Tabulation:
    """A sparse tabulation: the node is evaluated only on the pairs of iteration and outcome that a join finds."""
    found, size = list(gates(node)), points.axis.size
    codes, by_outcome, faults = np.zeros(axis.size, np.int64), np.zeros(size, np.int64), []
    pairs: list[tuple[Ints, Ints]] = [(np.zeros(0, int), np.zeros(0, int))]
    remarks: dict[int, str] = {}

    def note_faults(iterations: Ints, outcomes: Ints | slice, at: Points) -> None:
        table = dense(*restricted(node, iterations), at)
        if table.marks.faults and table.by_outcome:
            codes[iterations] = np.where(codes[iterations] != 0, codes[iterations], table.marks.faults.codes)
            by_outcome[outcomes] = np.maximum(by_outcome[outcomes], table.by_outcome.codes)
            faults.append(table.marks.faults)

    for group in alike([random for random, _ in found], axis):
        sides, wanted = gate_values(found, axis, group, points)
        outcomes, which = join(list(zip(sides, wanted, strict=True)))
        doubtful = np.flatnonzero(sum(side.codes != 0 for side in sides))
        if len(doubtful):  # where a gate has a fault, the node is 0 if a guard discards it, and else an error
            sound = ~np.isin(outcomes, doubtful)
            outcomes, which = outcomes[sound], which[sound]
            at = points.taken(Array(doubtful, (Axis(len(doubtful)),)))
            for part in np.array_split(group, 1 + len(group) * len(doubtful) // CHUNK):
                note_faults(part, doubtful, at)
        note_faults(group[:1], slice(None), points)  # a fault in another factor counts outside the gate too
        pairs.append((group[which], outcomes))
        remarks |= absences(group, which, sides, wanted)

    rows, columns = (np.concatenate(each) for each in zip(*pairs, strict=True))
    along = Axis(len(rows))
    values = sample(lift(node, {axis: Array(rows, (along,))}), points.taken(Array(columns, (along,))))
    entries = numeric(operand(values)).on((along,))
    if entries.faults:
        np.maximum.at(codes, rows, np.abs(entries.faults.codes))
        np.maximum.at(by_outcome, columns, np.abs(entries.faults.codes))
        faults.append(entries.faults)
    matrix = sparse.csr_array((entries.data, (rows, columns)), shape=(axis.size, size))
    marks = Array(np.zeros(axis.size), (), (Labels(axis.size),), None, recoded(codes, faults))
    return Tabulation(matrix, marks, recoded(by_outcome, faults), remarks)


def alike(nodes: list[Lazy], axis: Axis) -> list[Ints]:
    """The iterations in groups within which the nodes are the same functions of the outcome."""
    constants = [each for node in nodes for each in walk(node) if not isinstance(each, Lazy) and axis in each.axes]
    columns = [
        each.data if isinstance(each, Array) and each.axes == (axis,) else enumerated((axis,)).data
        for each in constants
    ]
    _, which = distinct_rows(columns, axis.size)
    order = np.argsort(which, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(which[order])) + 1) if axis.size else []


def absences(group: Ints, matched: Ints, sides: list[Array], wanted: list[Array]) -> dict[int, str]:
    """A remark for the first iterations of the group that are not among its `matched` positions."""
    unmatched = np.flatnonzero(np.bincount(matched, minlength=len(group)) == 0)[:100].tolist()
    return {int(group[position]): absence(sides, wanted, position) for position in unmatched}


def absence(sides: list[Array], wanted: list[Array], position: int) -> str:
    """Why no outcome passes the gates."""
    for side, constant in zip(sides, wanted, strict=True):
        level = replace(constant, data=constant.data[position : position + 1]).scalars()[0]
        if isinstance(level, str) and level not in (known := _levels_of(side)):
            match = nearest(level, [item for item in known[:10_000] if isinstance(item, str)])
            others = f"; the column has {listing([quoted(item) for item in known])}" if len(known) < 9 else ""
            return "no row has this level" + (f' (did you mean "{match}"?)' if match else others)
    return "no row has this level" if len(sides) == 1 else "no row has this combination of levels"


def agreed(remarks: set[str]) -> str:
    """One remark from those of a table's parts, which may each list other levels."""
    return max(sorted(remark if len(remarks) == 1 else remark.split("; the column")[0] for remark in remarks), key=len)


def _levels_of(side: Array) -> Sequence[Scalar]:
    """For a message. Of a column of numbers, only the first rows are looked at."""
    return side.levels.items if side.levels else np.unique(side.data[:1000]).astype(float).tolist()
