"""The likelihood of choices among scored rows r, in groups of any sizes.

    cost = sum over groups of  total(counts) * log sum exp(r + log_base)  -  counts . r

With p the softmax within a group, its gradient is total * p - counts and its Hessian total * (diag(p) - p p').
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record


@record
class SoftmaxLikelihood(Likelihood):
    """`groups` is sorted and counts from 0 without gaps.

    `log_base` is 0 for an outcome, a log weight for a quadrature node, and -inf for a row that is only an observed
    point. Each group needs a row of the first two kinds.
    """

    groups: Ints
    log_base: Floats
    counts: Floats
    constant: float = 0.0

    @property
    def cone(self) -> Cone:
        return "exp"

    @cached_property
    def _starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.groups, prepend=-1))

    @cached_property
    def _totals(self) -> Floats:
        return np.add.reduceat(self.counts, self._starts)

    def _by_group(self, entries: Floats) -> Sparse:
        """The matrix with one row for each group, which holds that group's entries."""
        size = len(self.groups)
        layout = (entries, np.arange(size), np.append(self._starts, size))
        return sparse.csr_array(layout, shape=(len(self._starts), size))

    def _exponentials(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """exp(r + log_base - peak), their sum in each group, and each row's peak: the largest in its group."""
        scores = rows + self.log_base
        peaks = np.maximum.reduceat(scores, self._starts)[self.groups]
        terms = np.exp(scores - peaks)
        return terms, np.add.reduceat(terms, self._starts), peaks

    def start(self) -> Floats:
        return np.zeros(len(self.groups))

    def contrasts(self, rows: Floats, near: Floats | None = None) -> Floats:
        """Against each group's likeliest row, whose 1 - p would round away."""
        order = np.arange(len(rows)) if near is None else np.lexsort((-near - self.log_base, self.groups))
        return rows - rows[order[self._starts][self.groups]]

    def value(self, rows: Floats) -> float:
        _, sums, peaks = self._exponentials(rows)
        return float(self._totals @ np.log(sums) + self.counts @ (peaks - rows)) + self.constant

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        terms, sums, _ = self._exponentials(rows)
        expected = terms * (self._totals / sums)[self.groups]
        low_rank = self._by_group(terms * (np.sqrt(self._totals) / sums)[self.groups])
        return expected - self.counts, Curvature(expected, low_rank)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        normalisers = cp.Variable(len(self._starts))
        summed = np.flatnonzero(self.log_base > -np.inf)
        shares = cp.exp(rows[summed] + self.log_base[summed] - normalisers[self.groups[summed]])
        membership = self._by_group(np.ones(len(self.groups)))[:, summed]
        return self._totals @ normalisers - self.counts @ rows + self.constant, [membership @ shares <= 1]

    def recession(self) -> tuple[Sparse, Sparse, int]:
        """No summed row of a group may gain on the mean of its observed rows.

        Where the observed rows are all summed too they must then move as one, and the last stands for their mean.
        """
        size, groups = len(self.groups), self.groups
        summed, observed = self.log_base > -np.inf, self.counts > 0
        as_one = ~np.logical_or.reduceat(observed & ~summed, self._starts)[groups]
        last = np.maximum.reduceat(np.where(observed, np.arange(size), -1), self._starts)[groups] == np.arange(size)
        means = self._by_group(np.where(as_one, last, self.counts / np.where(observed, self._totals[groups], 1.0)))
        means.eliminate_zeros()

        def leads(chosen: Ints) -> Sparse:
            return means[groups[chosen]] - sparse.eye_array(size, format="csr")[chosen]

        tied = as_one & observed
        rivals = summed & ~tied & (self._totals > 0)[groups]
        return leads(np.flatnonzero(tied & ~last)), leads(np.flatnonzero(rivals)), 1
