"""A score over tuples as a factor graph, with a row for each iteration of the loops around it.

Each term of the score is evaluated at all the values of the few entries that it reads. Iterations in which a term has
the same constants share one table, as the steps of a chain share their transitions, and equal rows are kept once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import Span, SpecError, located
from maxentdsl.numerics.graphs.factor_graph import CLIQUE, FactorGraph
from maxentdsl.numerics.graphs.junction_tree import TooWide
from maxentdsl.numerics.graphs.schedule import STORED, Factors, TooLarge
from maxentdsl.records import record
from maxentdsl.semantics.tuples.domain import OpenTuple, Tuples, digits
from maxentdsl.semantics.tuples.splitting import Splitter, Summand
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, Data, Labels, count, enumerated, union, unravel
from maxentdsl.semantics.values.graph import Lazy, Value, lift, walk
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.semantics.values.vectors import collect, pick


@record
class Structure:
    """A row's variables are its tuple's entries, and their values are places in `pool` from the row's offset.

    The empty tuple has one variable of one value, to which its constants can be attached.
    """

    name: str
    graph: FactorGraph
    lengths: Ints  # of each row's tuple
    offsets: Ints
    pool: Array
    table_starts: Ints

    @property
    def firsts(self) -> Ints:
        """Each row's first variable."""
        return np.searchsorted(self.graph.owners, np.arange(self.graph.rows))

    def entries(self, variables: Ints) -> list[str]:
        return _entry_names(self.name, variables - self.firsts[self.graph.owners[variables]])


@record
class Scores:
    """The `tables` are matrices that, laid end to end, are the graph's cells. `slot` is each iteration's row."""

    structure: Structure
    slot: Array
    tables: Sequence[Value]


@record
class _Family:
    """Factors of one term that have one shape. Positions count within a row, and tables within the family."""

    rows: Ints
    positions: Ints
    tables: Ints
    size: int  # of each variable
    values: Value  # by table and cell
    shape: tuple[int, int]


def factorised(score: Value, variable: OpenTuple, span: Span) -> Scores:
    axes, splitter = union(score.axes, variable.domain.axes), Splitter(variable.owns)
    axis = Axis(count(axes))
    each_row = unravel(axes, axis.positions)
    domain = variable.domain.taken(each_row)
    lengths, offsets, sizes = (
        each.flat((axis,)) for each in (domain.length, domain.values.start, domain.values.length)
    )
    tabulator = _Tabulator(splitter, variable.name, domain, lengths, offsets, np.maximum(sizes, 1))
    families: list[_Family] = []
    for summand in splitter.terms(lift(splitter.narrowed(score), each_row), axis):
        with located(summand.value.span if isinstance(summand.value, Lazy) else span):
            families += tabulator.families(summand)

    kept, row_of = _distinct([lengths, offsets, sizes, *(_signatures(each, axis.size) for each in families)])
    widths = np.maximum(lengths[kept], 1)
    limits.check(int(widths.sum()), limits.RANGE, "entries of tuples")
    owners, firsts = np.repeat(np.arange(len(kept)), widths), np.cumsum(widths) - widths
    factors, starts, cells = [], [np.zeros(0, int)], 0
    for each in families:
        at, (tables, length) = kept[row_of[each.rows]] == each.rows, each.shape
        scopes = firsts[row_of[each.rows[at]], None] + each.positions[at]
        strides = each.size ** np.arange(scopes.shape[1] - 1, -1, -1) * (length > 1)
        factors.append(Factors(scopes, cells + each.tables[at] * length, np.broadcast_to(strides, scopes.shape)))
        starts.append(cells + np.arange(tables) * length)
        cells += tables * length
    graph = FactorGraph(np.where(lengths, tabulator.sizes, 1)[kept][owners], factors, cells, owners, len(kept))
    structure = Structure(variable.name, graph, lengths[kept], offsets[kept], domain.pool, np.concatenate(starts))
    with located(span), tractable(structure):
        _ = graph.quickest

    whole, slot = variable.domain, enumerated(axes)
    slot = replace(slot, data=np.asarray(row_of[slot.data])).inheriting(whole.length, whole.values.length)
    empty = ((sizes == 0) & (lengths > 0)).reshape(slot.data.shape)
    slot = slot.flagged(empty, lambda _: SpecError("there are no values to make these tuples of", span))
    return Scores(structure, slot, [each.values for each in families])


@contextmanager
def tractable(structure: Structure) -> Iterator[None]:
    try:
        yield
    except TooWide as refusal:
        names, size = structure.entries(refusal.clique), int(structure.graph.sizes[refusal.clique[0]])
        hint = "Each term is small, but together they tie these entries to each other. Link fewer pairs of entries."
        raise SpecError(f"this score needs a clique of {_too_many(names, size)}", hint=hint) from None
    except TooLarge as refusal:
        limits.check(refusal.numbers, STORED, "numbers in the cliques of all its tuples")


def _entry_names(name: str, positions: Ints) -> list[str]:
    return [f"{name}[{position + 1}]" for position in positions.tolist()]


def _too_many(names: list[str], size: int) -> str:
    return f"{listing(names)}, which have {size}^{len(names)} outcomes; the limit is {CLIQUE:,}"


@record
class _Tabulator:
    """The arrays have a number for each row."""

    splitter: Splitter
    name: str
    domain: Tuples
    lengths: Ints
    offsets: Ints
    sizes: Ints

    def families(self, summand: Summand) -> Iterator[_Family]:
        axis, rows = summand.axis, summand.origin
        if not axis.size:
            return
        reads = self._reads(summand)
        columns = [self.offsets[rows], *self._constants(summand, reads)]
        shapes, shape_of = _distinct([reads.widths, self.sizes[rows]])
        for shape, example in enumerate(shapes.tolist()):
            at, width, size = (
                np.flatnonzero(shape_of == shape),
                int(reads.widths[example]),
                int(self.sizes[rows[example]]),
            )
            positions = reads.positions(at, width)
            if width * math.log(size) > math.log(CLIQUE + 0.5):
                names = _entry_names(self.name, positions[0])
                hint = "A score must be a sum of terms that each read a few entries, such as `y[i - 1]` and `y[i]`."
                raise SpecError(f"this term does not split: it reads {_too_many(names, size)}", hint=hint)
            first, tables = _distinct([column[at] for column in columns])
            limits.check(len(first) * size**width, limits.PIECES, "cells in the tables of one term")
            values = self._tables(summand, at[first], reads, digits(size, width))
            scopes = positions if width else np.zeros((len(at), 1), int)
            yield _Family(rows[at], scopes, tables, size, values, (len(first), size**width))

    def _reads(self, summand: Summand) -> _Reads:
        radix, keys = max(int(self.lengths.max()), 1), [np.zeros(0, int)]

        def note(leaf: Lazy, position: Array, iteration: Array) -> Value:
            real = position.data < self.lengths[summand.origin[iteration.data]]
            real &= position.faults.codes == 0 if position.faults else True
            keys.append(np.ravel((iteration.data * radix + position.data)[real]))
            return leaf

        self.splitter.replaced(summand.value, summand.axis.positions, note)
        found = np.sort(np.concatenate(keys))
        found = found[np.diff(found, prepend=-1) > 0]
        return _Reads(found, radix, np.bincount(found // radix, minlength=summand.axis.size))

    def _constants(self, summand: Summand, reads: _Reads) -> Iterator[Data]:
        """Columns in which two iterations agree only if they have the same table."""
        axis, splitter = summand.axis, self.splitter
        leaves = [node for node in splitter.below(summand.value) if splitter.is_leaf(node)]
        plain = all(set(leaf.axes) <= {axis} for leaf in leaves)  # then only the order of the positions matters
        for leaf in leaves if plain else ():
            position = operand(leaf.arguments[0]).on((axis,))
            yield reads.places(position.data, axis.positions.data)
            if position.faults:
                yield position.faults.codes
        for node in walk(summand.value, lambda node: () if plain and splitter.is_leaf(node) else node.arguments):
            if isinstance(node, Array) and axis in node.axes:
                array = node.on(union((axis,), node.axes))
                yield from (array.data, array.faults.codes) if array.faults else (array.data,)
            elif not isinstance(node, Lazy) and axis in node.axes:
                yield axis.positions.data

    def _tables(self, summand: Summand, chosen: Ints, reads: _Reads, codes: Ints) -> Value:
        """The term in the chosen iterations, at each column of `codes`."""
        tables, cells, pool = Axis(len(chosen)), Axis(codes.shape[1]), self.domain.pool
        codes = codes if len(codes) else np.zeros((1, 1), int)

        def value(leaf: Lazy, position: Array, iteration: Array) -> Value:
            places = np.minimum(reads.places(position.data, iteration.data), len(codes) - 1)
            offsets = self.offsets[summand.origin[iteration.data]]
            at = Array(codes[places] + offsets[..., None], (*position.axes, cells)).inheriting(position)
            return pick(pool, replace(at, data=np.minimum(at.data, pool.shape[0] - 1)))

        iteration = Array(chosen, (tables,))
        term = self.splitter.replaced(lift(summand.value, {summand.axis: iteration}), iteration, value)
        return collect(collect(term, axis=cells, labels=Labels(cells.size)), axis=tables, labels=Labels(tables.size))


@record
class _Reads:
    """The entries that a term reads in each iteration, as the rising keys `iteration * radix + position`."""

    keys: Ints
    radix: int
    widths: Ints

    def positions(self, iterations: Ints, width: int) -> Ints:
        starts = np.searchsorted(self.keys, iterations * self.radix)
        return np.asarray(self.keys[starts[:, None] + np.arange(width)] % self.radix)

    def places(self, positions: Ints, iterations: Ints) -> Ints:
        """Of positions, among those of their iterations."""
        starts = np.cumsum(self.widths) - self.widths
        return np.asarray(np.searchsorted(self.keys, iterations * self.radix + positions) - starts[iterations])


def _distinct(columns: Sequence[Data]) -> tuple[Ints, Ints]:
    """Where each distinct row of the columns first stands, and which of those each row is."""
    size = len(columns[0])
    parts = [column.reshape(size, -1) for column in columns if column.size and (column != column[0]).any()]
    if not parts:
        return np.zeros(min(size, 1), int), np.zeros(size, int)
    joined = np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts])
    return np.unique(joined.view(f"V{joined.shape[1]}").ravel(), return_index=True, return_inverse=True)[1:]


def _signatures(family: _Family, rows: int) -> Ints:
    """A number that two rows share if they have the same factors in this family."""
    counts, signatures = np.bincount(family.rows, minlength=rows), np.zeros(rows, int)
    starts = np.cumsum(counts) - counts
    for length in np.unique(counts[counts > 0]).tolist():
        having = np.flatnonzero(counts == length)
        factors = starts[having, None] + np.arange(length)
        first, which = _distinct([family.tables[factors], family.positions[factors]])
        signatures[having] = 1 + having[first][which]
    return signatures
