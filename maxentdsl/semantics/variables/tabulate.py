"""An expression graph evaluated at outcomes of its tabulated variables.

An expression with gates (see `sampling`) is tabulated sparsely, by a join of the outcomes with the iterations.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TypeGuard

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.errors import nearest
from maxentdsl.problem.operators.columns import SeparateRows
from maxentdsl.problem.operators.indicators import MOST_LAYERS, Indicators, Layer
from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Axis, Labels, Scalar, enumerated, number, take, union, unravel
from maxentdsl.semantics.values.faults import Faults, recoded
from maxentdsl.semantics.values.frames import Row, field_of
from maxentdsl.semantics.values.graph import Lazy, Value, applies, dims_of, lift, specimen, walk
from maxentdsl.semantics.values.pointwise import both, divide, equal, operand, power
from maxentdsl.semantics.values.sparse_data import as_matrix, is_sparse_data
from maxentdsl.semantics.values.text_keys import distinct_rows, join, joint_keys, listing, numeric, quoted, range_coded
from maxentdsl.semantics.variables.sampling import Points, equalities, join_keys, sample
from maxentdsl.semantics.variables.unknowns import draw

LONG, COPIED = 100_000, 10_000_000  # outcomes and entries from which plain columns are not copied
CHUNK = 1 << 24  # outcomes times iterations that are checked for faults at once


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
        return plain_columns(node, axis, points) or dense(node, axis, points)
    if dims_of(node):
        return sparse_vectors(node, axis, points)
    return layered(node, axis, points) or gated(node, axis, points)


def is_sparse(node: Value) -> bool:
    """A join within it that differs between iterations could not be shared by the pairs of iteration and outcome."""
    if dims_of(node):
        return is_sparse_data(operand(specimen(node)).data)
    if not any(gates(node)):
        return False
    return only_gates(node) or not any(isinstance(each, Lazy) and each.axes and join_keys(each) for each in walk(node))


def sparse_vectors(node: Value, axis: Axis, points: Points) -> Tabulation:
    """Of a vector that comes from a sparse column."""
    values = numeric(operand(sample(node, points))).on((axis, points.axis))
    if values.faults or len(values.dims) > 1:
        table = dense(node, axis, points)
        return replace(table, matrix=sparse.csr_array(table.matrix))
    entries = sparse.coo_array(as_matrix(values.data, axis.size * points.axis.size))
    (iterations, outcomes), rows = np.divmod(entries.row, max(points.axis.size, 1)), axis.size * values.shape[0]
    at = iterations.astype(np.intp) * values.shape[0] + entries.col, outcomes
    matrix = sparse.csr_array((entries.data, at), shape=(rows, points.axis.size))
    return Tabulation(matrix, Array(np.zeros(rows), (), (Labels(rows),)), None)


def plain_columns(node: Value, axis: Axis, points: Points) -> Tabulation | None:
    """Many fields of a random row as they stand in their table, if that saves a large copy."""
    rows = axis.size * math.prod(dim.size for dim in dims_of(node))
    if points.axis.size < LONG or rows * points.axis.size < COPIED or not isinstance(node, Lazy):
        return None
    items: Sequence[Value] = [node]
    if node.operation.lists and axis.size == 1:
        items, axis = node.arguments, node.options.get("axis", axis)
    if not all(applies(item, field_of) and applies(item.arguments[0], draw) and not dims_of(item) for item in items):
        return None
    scalars = (lift(item, {axis: Array(np.asarray(k))}) for item in items for k in range(axis.size))
    columns = [operand(sample(each, points)) for each in scalars]
    if any(each.faults or each.levels or each.data.dtype != float or each.axes != (points.axis,) for each in columns):
        return None
    return Tabulation(SeparateRows([each.data for each in columns]), Array(np.zeros(rows), (), (Labels(rows),)), None)


def dense(node: Value, axis: Axis, points: Points) -> Tabulation:
    values = numeric(operand(sample(node, points))).on((axis, points.axis))
    rows = axis.size * math.prod(values.shape)
    table = values.arranged(lambda data: np.moveaxis(np.asarray(data), 1, -1).reshape(rows, points.axis.size), (), ())
    faults = by_outcome = None
    if table.faults and table.data.size:
        codes = np.abs(table.faults.codes)
        faults = recoded(codes[np.arange(rows), (codes != 0).argmax(1)], [table.faults])
        by_outcome = recoded(codes.max(0), [table.faults])
    return Tabulation(table.data, Array(np.zeros(rows), (), (Labels(rows),), None, faults), by_outcome)


def gates(node: Value) -> Iterator[tuple[Lazy, Array]]:
    """The random side and the constant of each of the node's gates."""
    return ((random, constant) for random, constant in equalities(node) if constant.faults is None)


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

    def note_faults(iterations: Ints, outcomes: Ints) -> None:
        for part, table in in_chunks(node, iterations, points, outcomes):
            if table.marks.faults and table.by_outcome:
                codes[part] = np.where(codes[part] != 0, codes[part], table.marks.faults.codes)
                by_outcome[outcomes] = np.maximum(by_outcome[outcomes], table.by_outcome.codes)
                faults.append(table.marks.faults)

    for group in alike([random for random, _ in found], axis):
        sides, wanted = gate_values(found, axis, group, points)
        outcomes, which = join(list(zip(sides, wanted, strict=True)))
        # Where a gate has a fault, the node is 0 if a guard discards it, and else an error.
        sound = ~np.isin(outcomes, np.flatnonzero(sum(side.codes != 0 for side in sides)))
        outcomes, which = outcomes[sound], which[sound]
        iterations, doubtful = suspects(*restricted(node, group), points, passes_faults, lambda part: part.codes != 0)
        note_faults(group, doubtful)  # a fault in another factor counts outside the gate too
        note_faults(group[iterations], np.arange(size))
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


def in_chunks(node: Value, iterations: Ints, points: Points, outcomes: Ints) -> Iterator[tuple[Ints, Tabulation]]:
    """Dense tabulations at some outcomes, of a few of the iterations at a time."""
    if cells := len(iterations) * len(outcomes):
        at = points.taken(Array(outcomes, (Axis(len(outcomes)),)))
        for part in np.array_split(iterations, min(len(iterations), 1 + cells // CHUNK)):
            yield part, dense(*restricted(node, part), at)


def passes_faults(node: Lazy) -> bool:
    """Whether it has no faults but those of its arguments, and of texts among them that are no numbers."""
    operation, waiting = node.operation, [isinstance(each, Lazy) for each in node.arguments]
    if operation.accepts:
        return sum(waiting[operation.accepts]) == sum(waiting)
    return operation.componentwise or bool(operation.linear)


def suspects(
    node: Value, axis: Axis, points: Points, through: Callable[[Lazy], bool], test: Callable[[Array], Mask]
) -> tuple[Ints, Ints]:
    """The iterations in which a constant part of the node meets the test, and the outcomes at which a random one does.

    The parts are the arguments of the `through` nodes that differ between iterations, and a divisor's reciprocal. Most
    are the same in all iterations, so this takes far less time than the node at every pair of iteration and outcome.
    """
    iterations, outcomes = np.zeros(axis.size, bool), np.zeros(points.axis.size, bool)

    def opens(each: Value) -> TypeGuard[Lazy]:
        return isinstance(each, Lazy) and axis in each.axes and (through(each) or each.operation is equal)

    def found(value: Value, along: Axis, compared: bool) -> Mask:
        array = value.index if isinstance(value, Row) else operand(value)
        array = array if compared else numeric(array)
        axes = union([along], array.axes)
        meets = replace(array, data=test(array), faults=None)
        return np.asarray(meets.on(axes).data.any(tuple(range(1, len(axes) + len(array.dims)))))

    def parts(each: Value, compared: bool) -> Iterator[tuple[Value, bool]]:
        if not opens(each):
            yield each, compared
        elif each not in seen:
            seen.add(each)
            first, *others = each.arguments
            for argument in (first, power(others[0], number(-1))) if each.operation is divide else each.arguments:
                yield from parts(argument, each.operation is equal)

    seen: set[Lazy] = set()
    for part, compared in dict.fromkeys(parts(node, False)):
        if not isinstance(part, Lazy):
            iterations |= found(part, axis, compared)
            continue
        for group in alike([part], axis):
            outcomes |= found(sample(lift(part, {axis: Array(np.asarray(group[0]))}), points), points.axis, compared)
    return np.flatnonzero(iterations), np.flatnonzero(outcomes)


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
