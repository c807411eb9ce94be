"""`max` and `logsumexp`: over runs of inputs, or over the outcomes of a factor graph whose cells are the inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Mask, Sparse
from maxentdsl.numerics.graphs.chains import Chains
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.schedule import Factors
from maxentdsl.numerics.graphs.sum_product import max_product, sum_product
from maxentdsl.problem.curves.protocol import Choice, Smooth, Tangent
from maxentdsl.problem.families.random_field import FieldLikelihood, conic_log_partitions
from maxentdsl.problem.families.softmax import SoftmaxLikelihood
from maxentdsl.records import record


@record
class RunChoice(Choice):
    """Each output is one site, whose options are a run of the inputs."""

    lengths: Ints
    kinked: bool

    @property
    def size(self) -> int:
        return len(self.lengths)

    @property
    def options(self) -> Ints:
        return self.lengths

    @cached_property
    def _runs(self) -> Sparse:
        ends = np.append(0, np.cumsum(self.lengths))
        return sparse.csr_array((np.ones(ends[-1]), np.arange(ends[-1]), ends), shape=(self.size, ends[-1]))

    def start(self) -> Floats:
        return np.zeros(self._runs.shape[1])

    def at(self, inputs: Floats) -> Tangent:
        starts = self._runs.indptr[:-1]
        peaks = np.maximum.reduceat(inputs, starts)
        terms = inputs - np.repeat(peaks, self.lengths)
        if self.kinked:  # a tie goes to the first, since an average of tied options may be stuck between them
            first = np.minimum.reduceat(np.where(terms < 0, len(terms), np.arange(len(terms))), starts)
            return Tangent(inputs, peaks, lambda: self._picking(first))
        sums = np.add.reduceat(np.exp(terms, out=terms), starts)
        return Tangent(inputs, peaks + np.log(sums), lambda: self.expected(terms / np.repeat(sums, self.lengths)))

    def _picking(self, inputs: Ints) -> Sparse:
        return sparse.csr_array((np.ones(self.size), inputs, np.arange(self.size + 1)), shape=self._runs.shape)

    def expected(self, chances: Floats) -> Sparse:
        return sparse.csr_array((chances, self._runs.indices, self._runs.indptr), shape=self._runs.shape)

    def reads(self, option: int = 0) -> Sparse:
        return self._picking(self._runs.indptr[:-1] + option % self.lengths)

    site_reads = reads

    def weighted(self, tangent: Tangent, weights: Floats) -> Smooth:
        rows, counts = np.flatnonzero(np.repeat(weights, self.lengths)), tangent.pull(weights)
        groups = np.repeat(np.arange(np.count_nonzero(weights)), self.lengths[weights > 0])
        return Smooth(rows, SoftmaxLikelihood(groups, np.zeros(len(rows)), counts[rows]), counts)

    def conic(self, outputs: Conic, inputs: Conic) -> list[Conic]:
        import cvxpy as cp

        return [self._runs @ cp.exp(inputs - self._runs.T @ outputs) <= 1]


@record
class GraphChoice(Choice):
    """Each output is a row of the graph, and each site a variable. A cell that is not `possible` scores -inf."""

    graph: FactorGraph
    possible: Mask
    kinked: bool

    @property
    def size(self) -> int:
        return self.graph.rows

    @property
    def options(self) -> Ints:
        return self.graph.sizes

    def start(self) -> Floats:
        return np.zeros(self.graph.cells)

    def at(self, inputs: Floats) -> Tangent:
        scores = np.where(self.possible, inputs, -np.inf)
        if self.kinked:
            best, values = max_product(self.graph, scores)
            return Tangent(inputs, best, lambda: self.graph.taken_at(values))

        def jacobian() -> Sparse:
            graph, rows, cells = self._unshared
            return self._by_row(sum_product(graph, scores[cells]).marginals, rows, cells)

        if found := self._chains and self._chains.passes(scores):
            return Tangent(inputs, found[0], jacobian, found[1])
        gibbs = sum_product(self.graph, scores)
        return Tangent(inputs, gibbs.log_partitions, jacobian, lambda weights: gibbs.weighted(weights).marginals)

    @cached_property
    def _chains(self) -> Chains | None:
        return Chains.of(self.graph)

    def _tables(self) -> Iterator[tuple[Factors, Ints, Ints]]:
        """Factors of one shape, the values of their variables in each cell, and each one's cells."""
        for each in self.graph.factors:
            sizes, left = self.graph.sizes[each.scopes], np.ones(len(each.starts), bool)
            while left.any():
                left &= ~(alike := (sizes == (shape := sizes[left.argmax()])).all(1))
                own = Factors(each.scopes[alike], each.starts[alike], each.strides[alike])
                values = np.indices(tuple(shape)).reshape(len(shape), -1)
                yield own, values, own.starts[:, None] + own.strides @ values

    @cached_property
    def _unshared(self) -> tuple[FactorGraph, Ints, Ints]:
        """A graph in which each factor has cells of its own; and the row and the source of each of those."""
        graph, factors, rows, sources = self.graph, [], [np.zeros(0, int)], [np.zeros(0, int)]
        for own, _, cells in self._tables():
            factors.append(Factors.consecutive(own.scopes, graph.sizes, sum(map(len, sources))))
            rows.append(np.repeat(graph.owners[own.scopes[:, 0]], cells.shape[1]))
            sources.append(cells.ravel())
        apart = replace(graph, factors=factors, cells=sum(map(len, sources)), known_tree=graph.tree)
        return apart, np.concatenate(rows), np.concatenate(sources)

    def _by_row(self, counts: Floats, rows: Ints, cells: Ints) -> Sparse:
        return sparse.coo_array((counts, (rows, cells)), shape=(self.size, self.graph.cells))

    @property
    def used(self) -> Mask:
        """The cells that some factor has."""
        used = np.zeros(self.graph.cells, bool)
        for _, _, cells in self._tables():
            used[cells] = True
        return used

    def expected(self, chances: Floats) -> Sparse:
        firsts, counts = np.cumsum(self.options) - self.options, [np.zeros(0)]
        for own, values, _ in self._tables():
            tables = [chances[firsts[each, None] + at] for each, at in zip(own.scopes.T, values, strict=True)]
            counts.append(np.prod(tables, axis=0).ravel())
        return self._by_row(np.concatenate(counts), *self._unshared[1:])

    def reads(self, option: int = 0) -> Sparse:
        return self.graph.taken_at(option % self.options)

    def site_reads(self, option: int = 0) -> Sparse:
        """A factor counts for the last of its variables."""
        sites = len(self.options)
        factors = [
            replace(each, scopes=each.scopes[:, ::-1], strides=each.strides[:, ::-1]) for each in self.graph.factors
        ]
        return replace(self.graph, factors=factors, owners=np.arange(sites), rows=sites).taken_at(option % self.options)

    def weighted(self, tangent: Tangent, weights: Floats) -> Smooth:
        rows = np.flatnonzero(weights)
        graph = self.graph if weights.all() else self.graph.selected(rows)
        counts = sparse.csr_array(sparse.diags_array(weights) @ tangent.jacobian)[rows]
        cost = FieldLikelihood(graph, weights[rows], counts, self.possible)
        return Smooth(np.arange(graph.cells), cost, counts.sum(axis=0))

    def conic(self, outputs: Conic, inputs: Conic) -> list[Conic]:
        bounds, constraints = conic_log_partitions(self.graph, self.possible, inputs)
        return [*constraints, outputs >= bounds]
