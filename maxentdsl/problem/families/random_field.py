"""The likelihood of a conditional random field, whose rows r are the cells of a factor graph.

    cost = sum over the graph's rows of  weight * log Z(r)  -  observed counts . r

Its gradient is the expected counts less the observed ones, and its Hessian their covariance.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Mask, Sparse
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.recursion import recursion
from maxentdsl.numerics.graphs.sum_product import Gibbs, max_product, sum_product
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record


def conic_log_partitions(graph: FactorGraph, possible: Mask, scores: Conic) -> tuple[Conic, list[Conic]]:
    """An expression for each row, and the constraints under which it is at least that row's log Z."""
    import cvxpy as cp

    rules = recursion(graph, possible)
    messages = cp.Variable(rules.size, name="messages")
    shares = cp.exp(rules.from_cells @ scores + (rules.from_messages - rules.sums.T) @ messages)
    return rules.totals @ messages, [rules.sums @ shares <= 1]


@dataclass(frozen=True, kw_only=True)
class CountCovariance(Curvature):
    gibbs: Gibbs

    explicit = False

    def blocks_times(self, right: Floats) -> Floats:
        return self.gibbs.covariance_times(right.T).T


@record
class FieldLikelihood(Likelihood):
    """Each of the graph's rows has a positive weight. A cell that is not `possible` has the score -inf."""

    graph: FactorGraph
    weights: Floats
    observed: Sparse  # by row and cell: the weighted counts
    possible: Mask

    @property
    def cone(self) -> Cone:
        return "exp"

    @cached_property
    def _counts(self) -> Floats:
        return np.asarray(self.observed.sum(axis=0))

    def _scores(self, rows: Floats) -> Floats:
        return np.where(self.possible, rows, -np.inf)

    def _gibbs(self, rows: Floats) -> Gibbs:
        return sum_product(self.graph, self._scores(rows)).weighted(self.weights)

    def start(self) -> Floats:
        return np.zeros(self.graph.cells)

    def value(self, rows: Floats) -> float:
        return float(np.sum(self.weights * self._gibbs(rows).log_partitions - self.observed @ rows))

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        gibbs = self._gibbs(rows)
        diagonal = sparse.diags_array(gibbs.rough_variances, format="csr")
        return gibbs.marginals - self._counts, CountCovariance(diagonal, gibbs=gibbs)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        bounds, constraints = conic_log_partitions(self.graph, self.possible, rows)
        return self.weights @ bounds - self._counts @ rows, constraints

    def recession(self) -> tuple[Sparse, Sparse, int]:
        """The cone has a face for each tuple, and this is only their mean: the observed do no worse than average."""
        gain = -self.derivatives(self.start())[0]
        return sparse.csr_array((0, len(gain))), sparse.csr_array(gain[None]), 1

    def recession_at(self, moves: Floats) -> tuple[Sparse, Sparse, int]:
        """In each row the observed tuples must keep up with the one that gains most, and may leave the last behind."""
        rivals = [self.graph.taken_at(max_product(self.graph, self._scores(each))[1]) for each in (moves, -moves)]
        leads = [self.observed - sparse.diags_array(self.weights) @ each for each in rivals]
        return sparse.csr_array((0, len(moves))), sparse.vstack(leads, format="csr"), 1
