"""What passing messages gives of a score over tuples: its maximum, log-sum-exp, best tuple and marginals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.sum_product import max_product, sum_product
from maxentdsl.records import record
from maxentdsl.semantics.tuples.scores import Scores, Structure
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, count, sizes, take, union
from maxentdsl.semantics.values.faults import recoded
from maxentdsl.semantics.values.graph import Curvature, Value, known_array, operation
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import numeric

INVALID = "a score over these tuples is not a number, or is infinite; only `-inf` may rule a tuple out"


@record
class Cells:
    """The tables' numbers. Tables that differ along some `axes` get a copy of the graph for each iteration."""

    graph: FactorGraph
    scores: Floats
    marks: Array  # along those axes and then one of rows: the fault of any table that a row takes

    @staticmethod
    def of(tables: Sequence[Value], structure: Structure) -> Cells:
        arrays = [numeric(operand(table)) for table in tables]
        arrays = [each.flagged(~(each.data < np.inf), lambda _: SpecError(INVALID)) for each in arrays]
        axes, graph = union(*(each.axes for each in arrays)), structure.graph
        scores, faults = end_to_end([each.on(axes) for each in arrays], axes), None
        if any(each.faults for each in arrays) and scores.size:
            marked = [replace(each, data=each.faults.codes if each.faults else 0 * each.data) for each in arrays]
            codes = np.abs(end_to_end([replace(each, data=each.data.astype(int)).on(axes) for each in marked], axes))
            scores[codes != 0] = 0
            worst = row_faults(codes, structure).reshape(*sizes(axes), graph.rows)
            faults = recoded(worst, (each.faults for each in arrays))
        rows = Axis(graph.rows)
        if len(scores) != 1:
            copies = np.arange(len(scores) * graph.rows)
            graph = graph.selected(copies % max(graph.rows, 1), copies // max(graph.rows, 1) * graph.cells, scores.size)
        return Cells(graph, scores.ravel(), Array(np.zeros((*sizes(axes), rows.size)), (*axes, rows), faults=faults))

    def by_iteration(self, values: Floats | Ints, slot: Array) -> Array:
        """A number for each row, with the rows' faults, in the iterations that have those rows."""
        marks = self.marks
        return take(replace(marks, data=values.reshape(marks.data.shape)), {marks.axes[-1]: slot}).inheriting(slot)


def end_to_end(tables: Sequence[Array], axes: Axes) -> Floats:
    """The cells, for each iteration of the tables' axes."""
    parts = [each.data.reshape(count(axes), each.shape[0] * each.shape[1]) for each in tables]
    return np.hstack(parts) if parts else np.zeros((1, 0))


def row_faults(codes: Floats | Ints, structure: Structure) -> Ints:
    graph, by_table = structure.graph, np.maximum.reduceat(codes, structure.table_starts, axis=1)
    worst = np.zeros((graph.rows, len(codes)), np.int64)
    for each in graph.factors:
        np.maximum.at(
            worst, graph.owners[each.scopes[:, 0]], by_table.T[np.searchsorted(structure.table_starts, each.starts)]
        )
    return worst.T


def _reduced(slot: Array, tables: Sequence[Value], structure: Structure, how: Callable[[Cells], Floats]) -> Array:
    cells = Cells.of(tables, structure)
    return cells.by_iteration(how(cells) if cells.graph.rows else np.zeros(0), slot)


@operation(curvature=Curvature.CONVEX)
def best_score(slot: Array, *tables: Value, structure: Structure) -> Array:
    return _reduced(slot, tables, structure, lambda cells: max_product(cells.graph, cells.scores)[0])


@operation()
def log_partition(slot: Array, *tables: Value, structure: Structure) -> Array:
    return _reduced(slot, tables, structure, lambda cells: sum_product(cells.graph, cells.scores).log_partitions)


def known_cells(scores: Scores, role: str) -> Cells:
    return Cells.of([known_array(table, role) for table in scores.tables], scores.structure)


def best_tuple(scores: Scores) -> Value:
    structure, cells = scores.structure, known_cells(scores, "the score of an `argmax` over tuples")
    best, values = max_product(cells.graph, cells.scores)
    places = np.minimum(structure.offsets[cells.graph.owners] + values, structure.pool.shape[0] - 1)
    pool = structure.pool if structure.pool.shape[0] else Array(np.zeros(1))
    return by_entry(scores, cells, best, pool.arranged(lambda data: data[places], (), (_positions(structure),)))


def marginals(scores: Scores) -> tuple[Cells, Floats, Floats]:
    """Also the rows' log-partitions. The probabilities run through the values of each variable in turn."""
    cells = known_cells(scores, "the score of `.marginals`")
    graph = cells.graph.with_singles()
    gibbs = sum_product(graph, np.append(cells.scores, np.zeros(graph.cells - len(cells.scores))))
    return cells, gibbs.log_partitions, gibbs.marginals[len(cells.scores) :]


def _positions(structure: Structure) -> Labels:
    owners = structure.graph.owners
    return Labels(len(owners), lambda: Array(np.arange(1.0, len(owners) + 1) - structure.firsts[owners]))


def variables_of(scores: Scores, cells: Cells, totals: Floats, pool: Array) -> Ragged:
    """In each iteration, its entries' elements of a pool that has one for each variable."""
    structure, slot = scores.structure, scores.slot
    length = cells.by_iteration(structure.lengths, slot)
    length = length.flagged(totals[slot.data] == -np.inf, lambda _: SpecError("no tuple is possible"), tolerated=True)
    if length.faults:
        length = replace(length, data=np.asarray(np.maximum(length.data, length.faults.codes != 0)))
    pool = replace(pool, dims=(_positions(structure), *pool.dims[1:]))
    return Ragged(pool, Array(np.asarray(structure.firsts[slot.data]), slot.axes), length)


def by_entry(scores: Scores, cells: Cells, totals: Floats, pool: Array) -> Value:
    found = variables_of(scores, cells, totals, pool)
    return found if found.varies else found.array()
