"""Functions of finite variables as small tables over the few variables that each one reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import grouped
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.tuples.splitting import Splitter, is_draw
from maxentdsl.semantics.values.array import Array, Axis, Labels
from maxentdsl.semantics.values.faults import recoded
from maxentdsl.semantics.values.graph import Lazy, Value, dims_of, lift
from maxentdsl.semantics.values.loops import element
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import distinct_rows, numeric, ramps
from maxentdsl.semantics.variables.tabulate import restricted, tabulate
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable, variables_numbered

OWN_PASS = 20_000  # cells times iterations, from which a scope is tabulated by itself, and so perhaps by a join
PAIRS = 2**20  # of an iteration and a cell, that are evaluated at once


@record
class CliqueTables:
    """A row for each iteration and component of an expression, and a column for each cell of the scopes."""

    scopes: Scopes
    matrix: Sparse
    marks: Array  # a vector with each row's fault


@record
class FiniteVariables:
    """Some finite variables, which are numbered from 0 in the order of their rising `numbers`."""

    unknowns: Sequence[Unknown]
    numbers: Ints

    @cached_property
    def members(self) -> dict[Unknown, Ints]:
        ends = {u: np.searchsorted(self.numbers, [u.first, u.first + u.axis.size]) for u in self.unknowns}
        return {u: self.numbers[low:high] - u.first for u, (low, high) in ends.items() if low < high}

    @cached_property
    def sizes(self) -> Ints:
        return np.concatenate([finite_domain(unknown).length[members] for unknown, members in self.members.items()])

    @property
    def log_outcomes(self) -> float:
        return float(np.log(self.sizes).sum())

    def listed(self, at: Ints | slice = slice(None)) -> tuple[Variable, ...]:
        return tuple(variables_numbered(self.numbers[at].tolist(), self.unknowns))

    def scopes(self, meeting: Ints) -> tuple[Scopes, Ints]:
        """The distinct rows of numbers that are padded with -1, and which of those each row is."""
        last = len(self.numbers)
        local = np.sort(np.where(meeting >= 0, np.searchsorted(self.numbers, meeting), last), axis=1)
        first, which = distinct_rows([local], len(local))
        local = local[first, : (local < last).sum(1).max(initial=1)]
        return Scopes(np.where(local < last, local, -1), self.sizes), which

    def tables(self, node: Value, axis: Axis, meeting: Ints) -> CliqueTables:
        """`axis` is the node's only one, if it has any, and `meeting` has the variables of each iteration."""
        (scopes, which), width = self.scopes(meeting), math.prod(dim.size for dim in dims_of(node))
        codes, faults = np.zeros((axis.size, width), np.int64), []
        entries: list[tuple[Floats, Ints, Ints]] = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        large = (np.bincount(which, minlength=len(scopes)) * scopes.lengths >= OWN_PASS)[which]
        for scope, at in grouped(which[large]):
            iterations: Ints = np.flatnonzero(large)[at]
            joint = Joint(self.listed(scopes.variables[scope, : scopes.widths[scope]]))
            table = tabulate(*restricted(node, iterations), joint.points)
            found = sparse.coo_array(table.matrix if isinstance(table.matrix, np.ndarray) else table.matrix.tocsr())
            rows = iterations[found.row // width] * width + found.row % width
            entries.append((found.data, rows, found.col + scopes.starts[scope]))
            if table.marks.faults:
                codes[iterations] = table.marks.faults.codes.reshape(-1, width)
                faults.append(table.marks.faults)
        for iterations, cells in _pairs(np.flatnonzero(~large), scopes, which):
            values = self._at_cells(node, axis, iterations, scopes, cells)
            pair, component = np.nonzero(data := values.data.reshape(len(cells), width))
            entries.append((data[pair, component], iterations[pair] * width + component, cells[pair]))
            if values.faults:
                np.maximum.at(codes, iterations, np.abs(values.faults.codes).reshape(len(cells), width))
                faults.append(values.faults)
        data, rows, columns = (np.concatenate(each) for each in zip(*entries, strict=True))
        marks = Array(np.zeros(codes.size), (), (Labels(codes.size),), None, recoded(codes.ravel(), faults))
        return CliqueTables(scopes, sparse.csr_array((data, (rows, columns)), (codes.size, scopes.cells)), marks)

    def _at_cells(self, node: Value, axis: Axis, iterations: Ints, scopes: Scopes, cells: Ints) -> Array:
        """The node in each of the iterations, with its variables at the values of the cell beside it."""
        pairs, values = Axis(len(cells)), scopes.values(cells)
        numbers = self.numbers[scopes.variables[scopes.owners[cells]]]

        def outcome(leaf: Lazy, member: Array, pair: Array) -> Value:
            unknown = leaf.options["unknown"]
            places = (numbers[pair.data] == (unknown.first + member.data)[..., None]).argmax(-1)
            return outcomes_at(unknown, member, values[pair.data, places])

        term = lift(node, {axis: Array(iterations, (pairs,))})
        return numeric(operand(Splitter(is_draw).replaced(term, pairs.positions, outcome))).on((pairs,))


def _pairs(iterations: Ints, scopes: Scopes, which: Ints) -> Iterator[tuple[Ints, Ints]]:
    for _, at in grouped(np.cumsum(scopes.lengths[which[iterations]]) // PAIRS):
        owners, cells = ramps(scopes.starts[which[iterations[at]]], scopes.lengths[which[iterations[at]]])
        yield iterations[at][owners], cells


def finite_domain(unknown: Unknown) -> Finite:
    assert isinstance(unknown.domain, Finite)
    return unknown.domain


def outcomes_at(unknown: Unknown, member: Array, positions: Ints) -> Value:
    """Members' outcomes by their positions, which are on the members' axes. A discarded iteration may have any."""
    domain = finite_domain(unknown)
    start = replace(member, data=np.asarray(domain.start[member.data]))
    at = start.data + np.minimum(positions, domain.length[member.data] - 1)
    return element(domain.pool, replace(start, data=np.asarray(at)), Array(start.data, start.axes))
