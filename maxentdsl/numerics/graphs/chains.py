"""Forward and backward passes where each row of a graph is a chain, and all its links share one table.

They stay among scaled probabilities, so that a step is one product and one division. With A the links' exponentiated
table and e the sites', forward = e (A' forward before) / sum, and backward before = A (e backward / sum).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.junction_tree import DEEP
from maxentdsl.records import record

RANGE = 300.0  # of the links' scores, within which no path that matters can underflow
BREADTH = 8  # chains in a step on average, below which a shallow junction tree is quicker


@record
class Chains:
    """A site is a variable. They are ordered by position in their chains, and within that by falling chain length."""

    singles: Sparse  # from the cells to the sites' scores, by value and site
    links: Sparse  # and to the links' table
    steps: list[tuple[slice, slice]]  # for each position after the first: the sites' predecessors, and the sites
    before: Ints  # the predecessor of each site that has one
    owners: Ints

    @staticmethod
    def of(graph: FactorGraph) -> Chains | None:
        lengths, count = np.bincount(graph.owners, minlength=graph.rows), len(graph.sizes)
        if not lengths.all() or not DEEP <= lengths.max(initial=0) <= count / BREADTH:
            return None
        if np.ptp(graph.sizes) or (np.diff(graph.owners) < 0).any():
            return None
        depths, size = np.arange(count) - (np.cumsum(lengths) - lengths)[graph.owners], int(graph.sizes[0])
        breadths, values, later = np.bincount(depths), np.arange(size), np.flatnonzero(depths)
        firsts = np.cumsum(breadths) - breadths
        places = firsts[depths] + np.argsort(np.argsort(-lengths, kind="stable"))[graph.owners]
        singles, links = [np.zeros((2, 0), int)], [np.zeros((2, 0), int)]
        for each in (each for each in graph.factors if len(each.starts)):
            if each.scopes.shape[1] == 1:
                sites, cells = places[each.scopes[:, 0]], each.starts + values[:, None] * each.strides[:, 0]
                singles.append(np.array([(sites + values[:, None] * count).ravel(), cells.ravel()]))
                continue
            order = np.argsort(each.scopes[0])
            linked = each.scopes[np.argsort(each.scopes[:, 0], kind="stable")][:, order]
            if np.ptp(each.starts) or np.ptp(each.strides, axis=0).any():
                return None
            if not np.array_equal(linked, np.c_[later - 1, later]):
                return None
            cells = each.starts[0] + np.add.outer(*np.outer(each.strides[0, order], values))
            links.append(np.array([np.arange(size**2), cells.ravel()]))
        matrices = [
            sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(height, graph.cells))
            for pairs, height in ((np.hstack(singles), size * count), (np.hstack(links), size**2))
        ]
        spans = zip(firsts.tolist(), firsts[1:].tolist(), breadths[1:].tolist(), strict=False)
        steps = [(slice(last, last + breadth), slice(first, first + breadth)) for last, first, breadth in spans]
        packed = np.argsort(places)
        return Chains(matrices[0], matrices[1], steps, places[packed[graph.rows :] - 1], graph.owners[packed])

    def passes(self, scores: Floats) -> tuple[Floats, Callable[[Floats], Floats]] | None:
        """Each row's log-partition, and the gradient of a weighted sum of them. None where scaling is not safe."""
        link, sites = self.links @ scores, (self.singles @ scores).reshape(-1, len(self.owners))
        peaks, rows = sites.max(0), len(self.owners) - len(self.before)
        if not (np.isfinite(link).all() and np.ptp(link) < RANGE and np.isfinite(peaks).all()):
            return None
        table, sites = np.exp(link - link.max()).reshape(len(sites), -1), np.exp(sites - peaks)
        forward, sums, ones = sites.copy(), np.empty(len(peaks)), np.ones(len(sites))
        forward[:, :rows] /= np.matmul(ones, sites[:, :rows], out=sums[:rows])
        for before, here in self.steps:
            own = forward[:, here]
            own *= table.T @ forward[:, before]
            own /= np.matmul(ones, own, out=sums[here])
        peaks[rows:] += link.max()

        def gradient(weights: Floats) -> Floats:
            backward, ahead = np.tile(weights[self.owners], (len(sites), 1)), sites / sums
            for before, here in reversed(self.steps):
                own = ahead[:, here]
                own *= backward[:, here]
                np.matmul(table, own, out=backward[:, before])
            pairs = table * (forward.take(self.before, axis=1) @ ahead[:, rows:].T)
            return np.asarray((forward * backward).ravel() @ self.singles + pairs.ravel() @ self.links)

        return np.bincount(self.owners, np.log(sums) + peaks, rows).astype(float), gradient
