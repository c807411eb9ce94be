"""Sums of `onehot` vectors over a long table, without an entry for each row and level.

The loop's variable is taken for a random row, so that the item is a graph, whose indicators are tabulated sparsely.
An expectation of that row is refused, as for a row of a partitioned table; the ordinary loop then takes over.
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Mask
from maxentdsl.errors import MaxentError
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Axis, count, number, sizes
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.graph import Lazy, Over, Value, dims_of, walk
from maxentdsl.semantics.values.loops import element
from maxentdsl.semantics.values.pointwise import choose, divide, multiply, operand
from maxentdsl.semantics.variables.linearity import distributed
from maxentdsl.semantics.variables.partitioned import CURSOR, weighted_sums
from maxentdsl.semantics.variables.reductions import nonempty
from maxentdsl.semantics.variables.sampling import Points
from maxentdsl.semantics.variables.tabulate import in_chunks, is_sparse, only_gates, restricted, suspects, tabulate
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable, auxiliary, draw, unknowns_in
from maxentdsl.syntax import tree

LONG = 10_000  # rows


def onehot_sum(generator: tree.Expr, scope: Scope, average: bool) -> Value | None:
    """The sum or the mean, if the generator has one `for`, over a long table, and its item has a `onehot`."""
    if not isinstance(generator, tree.Comprehension) or len(generator.clauses) > 1:
        return None
    clause = generator.clauses[0]
    table = evaluate(clause.collection, scope) if isinstance(clause.collection, tree.Name) else None
    if not isinstance(table, Frame) or table.axis.size < LONG or scope.context.multiplicities.of(table.row()):
        return None
    cursor = auxiliary(CURSOR, clause.span, Finite(table, np.zeros(1, int), np.array([table.axis.size])))
    inner = scope.within({}, {clause.variable.name: draw(Array(np.asarray(0)), unknown=cursor)})
    try:
        item, size = evaluate(generator.element, inner), number(1)
        if not any(labels.indicator for labels in dims_of(item)):
            return None
        kept = evaluate(clause.where, inner) if clause.where else None
        items = [choose(kept, each, number(0)) if kept else each for each in (item, size)]
    except MaxentError:  # it needs the rows themselves, or the ordinary loop will say what is wrong
        return None
    if dims_of(items[1]) or not all(_of_row_alone(each, cursor) for each in items):
        return None
    if kept and kept.axes and is_sparse(kept) and not _sparse_throughout(items[0]):  # the ordinary loop is a join
        return None
    points = Points(table.axis, {Variable(cursor, 0): element(table, table.axis.positions)})
    total, rows = (_summed(each, points) for each in items)
    return divide(total, nonempty(rows, rows)) if average else total


def _of_row_alone(value: Value, cursor: Unknown) -> bool:
    """With no other unknown, and no inner loop, whose `where` would be a mask over all pairs in place of a join."""
    if not isinstance(value, Lazy):
        return True
    loops = any(isinstance(node, Lazy) and node.operation.over is Over.ITERATIONS for node in walk(value))
    return not (loops or value.expected) and unknowns_in(value) == [cursor]


def _sparse_throughout(item: Value) -> bool:
    if isinstance(item, Lazy) and (whole := distributed(item)).operation.lists:
        return all(map(_sparse_throughout, whole.arguments))
    return is_sparse(item)


def _summed(item: Value, points: Points) -> Value:
    if not isinstance(item, Lazy):
        return multiply(item, number(points.axis.size))
    item = distributed(item)
    if item.operation.lists:
        return item.rebuilt([_summed(each, points) for each in item.arguments])
    node, axis = restricted(item, np.arange(count(item.axes)))
    table = tabulate(node, axis, points)
    sums = Array(weighted_sums(table.matrix, np.ones(points.axis.size)), faults=table.marks.faults)
    if is_sparse(node) and not only_gates(node):
        sums.data[_undefined(node, axis, points)] = np.nan
    shape = sizes(item.axes) + operand(item.specimen).shape
    return sums.arranged(lambda data: data.reshape(shape), item.axes, dims_of(item))


def _undefined(node: Value, axis: Axis, points: Points) -> Mask:
    """The iterations that have a 0 * inf or 0 * nan outside their gates, where a sparse tabulation does not look."""
    iterations, rows = suspects(
        node, axis, points, lambda each: bool(each.operation.factors), lambda part: ~np.isfinite(part.data)
    )
    undefined = np.zeros(axis.size, bool)
    for chosen, at in ((np.arange(axis.size), rows), (iterations, np.arange(points.axis.size))):
        for part, table in in_chunks(node, chosen, points, at):
            undefined[part] |= np.isnan(table.matrix).any(1)
    return undefined
