"""A spanning tree of the complete graph, drawn with probability proportional to the product of its edges' weights w.

By the matrix-tree theorem the total weight is det(C' W C), for any unimodular basis C of the cuts. The Laplacian's own
basis loses a light edge beside heavy ones. So C is that of the heaviest tree T: row e has +-1 on the path in T between
the ends of e. No edge outweighs its path, so A = W^1/2 C W_T^-1/2 has entries of at most 1, and holds the identity. It
is well conditioned whatever the weights, and

    log Z = sum of log w over T + logdet(A' A).

With orthonormal columns Q that span those of A, the edges are a determinantal process with the kernel K = Q Q'.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.numerics.matrices import invert_lower
from maxentdsl.records import record

SPENT = 1e-12  # a conditional probability that is only rounding: the edge would close a cycle
DRAWN = 2**22  # numbers kept at once while drawing


@record
class TreeKernel:
    """The edges are the pairs u < v, in the order of `np.triu_indices`."""

    log_partition: float
    basis: Floats  # Q

    @cached_property
    def marginals(self) -> Floats:
        return np.asarray(np.minimum(np.einsum("ij,ij->i", self.basis, self.basis), 1))

    def covariance_times(self, vector: Floats) -> Floats:
        """The edges' covariance is diag(p) less the square of each entry of K."""
        inner = (self.basis.T * vector) @ self.basis
        return np.asarray(self.marginals * vector - np.einsum("ij,ij->i", self.basis @ inner, self.basis))

    def covariance(self) -> Floats:
        """Its rows sum to 0, which gives the diagonal without cancellation."""
        matrix = -((self.basis @ self.basis.T) ** 2)
        np.fill_diagonal(matrix, 0)
        return np.asarray(matrix - np.diag(matrix.sum(1)))

    def expected_product(self, edges: Ints, absent: Floats, present: Floats) -> Floats:
        """Of one factor for each of the distinct edges along a last axis, which has one value or the other."""
        rows = self.basis[edges]
        matrix = (present - absent)[..., None] * (rows @ rows.mT) + absent[..., None] * np.eye(edges.shape[-1])
        return np.asarray(np.linalg.det(matrix))

    def draws(self, count: int, generator: np.random.Generator) -> Ints:
        """By draw and edge. Each edge in turn is drawn given those before it, which projects its row out of Q."""
        (edges, rank), basis = self.basis.shape, self.basis
        result = np.zeros((count, edges), int)
        for part in np.array_split(np.arange(count), 1 + count * edges // DRAWN):
            left, taken = np.tile(self.marginals, (len(part), 1)), np.zeros((len(part), rank, rank))
            for step in range(rank):
                sums = np.where(left > SPENT, left, 0).cumsum(1)
                chosen = (sums > generator.random((len(part), 1)) * sums[:, -1:]).argmax(1)
                result[part, chosen] = 1
                row = basis[chosen, None] - (basis[chosen, None] @ taken.mT) @ taken
                taken[:, step] = row[:, 0] / np.linalg.norm(row, axis=2)
                left -= (taken[:, step] @ basis.T) ** 2
        return result


def tree_kernel(items: int, logs: Floats, ranks: Ints) -> TreeKernel | None:
    """Over the trees with the largest sum of `ranks`. None if the edges with a finite log weight hold no tree."""
    if (tree := heaviest_tree(items, logs, ranks)) is None:
        return None
    (first, second), ends = np.triu_indices(items, 1), np.eye(items)[:, 1:]
    paths = ends @ np.linalg.inv(ends[first[tree]] - ends[second[tree]])  # by item, its edges in T to the first item
    cuts = (paths[first] - paths[second]) * (ranks[:, None] == ranks[tree])
    scaled = cuts * np.exp(np.minimum(logs[:, None] - logs[tree], 0) / 2)
    lower = np.linalg.cholesky(scaled.T @ scaled).astype(float)
    return TreeKernel(float(logs[tree].sum() + 2 * np.log(lower.diagonal()).sum()), scaled @ invert_lower(lower).T)


def heaviest_tree(items: int, logs: Floats, ranks: Ints) -> Mask | None:
    """Its edges. A higher rank beats any weight."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    places, costs = 1 + np.argsort(np.lexsort((-logs, -ranks, logs == -np.inf))), np.zeros((items, items))
    costs[np.triu_indices(items, 1)] = places
    tree = np.isin(places, minimum_spanning_tree(costs).data.astype(int))
    return tree if (logs[tree] > -np.inf).all() else None
