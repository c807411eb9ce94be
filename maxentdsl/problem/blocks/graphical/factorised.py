"""Finite variables whose prior and features are small tables: p(x) = exp(sum of the scores of x's cells - A).

With the features F, a row for each and a column for each cell, the scores are log prior + theta F. The solution is a
product over the tables' scopes (Hammersley and Clifford), so A and its derivatives are passes along a junction tree.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.numerics.graphs.factor_graph import FactorGraph
from maxentdsl.numerics.graphs.junction_tree import TooWide
from maxentdsl.numerics.graphs.recursion import recursion
from maxentdsl.numerics.graphs.schedule import TooLarge
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.numerics.graphs.sum_product import Gibbs, max_product, sum_product
from maxentdsl.numerics.tolerances import FACE_FALL, FACE_MASS
from maxentdsl.problem.blocks.conic import ConicForm, Gauge, Usage
from maxentdsl.problem.blocks.graphical.distribution import Distribution, covariance_root, row_products
from maxentdsl.problem.blocks.protocol import Audit, BlockFit, Curved, Tilt
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.records import record

FACTOR_WORK = 2e8  # the cliques' cells times the squared number of features, up to which the Hessian is factored
EXACT_ROOT = 2**25  # the most entries of a root that is found without forming the covariance
CHEAP_TREE = 2**18  # cells by which a report's own scopes may always widen the tree
DENSE_ROWS = 2**22  # numbers in the rows that are made dense at once


@record
class Factorised(Curved):
    """The prior's weights are divided by exp(`log_total`). On a face, some cells of the tree's cliques are dropped."""

    name: str
    graph: FactorGraph
    log_prior: Floats
    features: Sparse  # each lies within one table
    log_total: float = 0.0
    dropped: Ints = field(default_factory=lambda: np.zeros(0, int))

    @property
    def size(self) -> int:
        return int(self.features.shape[0])

    @property
    def cone(self) -> Cone:
        return "exp"

    @property
    def entries(self) -> int:
        return int(self.graph.tree.cells.sum() * (self.size + 10))

    @property
    def _live(self) -> FactorGraph:
        return self.graph.with_cliques if len(self.dropped) else self.graph

    def _scores(self, scores: Floats) -> Floats:
        """Over the cells of `_live`."""
        padded = np.append(scores, np.zeros(self._live.cells - len(scores)))
        padded[self.graph.cells + self.dropped] = -np.inf
        return padded

    def _gibbs(self, theta: Floats) -> Gibbs:
        return sum_product(self._live, self._scores(self.log_prior + theta @ self.features))

    @cached_property
    def _padded(self) -> Sparse:
        """The features over the cells of `_live`."""
        features = self.features
        return sparse.csr_array((features.data, features.indices, features.indptr), (self.size, self._live.cells))

    def tilt(self, theta: Floats) -> Tilt:
        gibbs = self._gibbs(theta)
        value = float(gibbs.log_partitions[0]) - self.log_total
        return Tilt(value if np.isfinite(value) else np.inf, self._padded @ gibbs.marginals)

    @property
    def cheap_factor(self) -> bool:
        return bool(self.graph.tree.cells.sum() * self.size**2 <= FACTOR_WORK or self.size <= 50)

    def factor(self, theta: Floats) -> Floats:
        gibbs, features = self._gibbs(theta), self._padded
        if max(gibbs.entries, features.shape[1]) * self.size <= EXACT_ROOT:
            return np.asarray(np.linalg.qr(gibbs.covariance_root(features.toarray()), mode="r"))
        return covariance_root(np.hstack([features @ gibbs.covariance_times(rows).T for rows in _dense(features)]))

    def hessian(self, theta: Floats) -> Hessian:
        return _FeatureCovariance(self._gibbs(theta), self._padded)

    def scales(self, theta: Floats) -> Floats:
        return np.sqrt(self.hessian(theta).diagonal())

    def support(self, direction: Floats) -> float:
        scores = self._scores(np.where(self.log_prior > -np.inf, direction @ self.features, -np.inf))
        return float(max_product(self._live, scores)[0][0])

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> Factorised | None:
        """Every face of the reachable moments is the outcomes that avoid some cells of the cliques."""
        graph, start = self.graph.with_cliques, self.graph.cells
        scores = self._scores(self.log_prior + theta @ self.features)
        gibbs = sum_product(graph, np.append(scores, np.zeros(graph.cells - len(scores))))
        changes = gibbs.covariance_times(np.append(step @ self.features, np.zeros(graph.cells - start)))[start:]
        masses = gibbs.marginals[start:]
        falls = -changes / np.where(masses > 0, masses, 1)
        off = falls > FACE_FALL
        if not off.any() or masses[off].max() > FACE_MASS or (falls[~off] > FACE_FALL / 2).any():
            return None
        return replace(self, dropped=np.union1d(self.dropped, np.flatnonzero(off)))

    def state(self, theta: Floats) -> Mapping[str, Floats]:
        return {"dropped": self.dropped.astype(float)}

    def _as_fitted(self, fit: BlockFit) -> Factorised:
        dropped = fit.state.get("dropped", ())
        return replace(self, dropped=np.asarray(dropped, int)) if len(dropped) else self

    def audit(self, fit: BlockFit) -> Audit:
        return self.audit_on(self._as_fitted(fit), fit)

    def distribution(self, fit: BlockFit) -> Distribution:
        own = self._as_fitted(fit)
        return TableProduct(own._live, own._scores(self.log_prior + fit.theta @ self.features))

    def gauge(self, usage: Usage) -> Gauge:
        """Under even weights: under very uneven ones, features that differ only on rare cells would look collinear."""
        return Curved.gauge(replace(self, log_prior=np.where(self._possible, 0, -np.inf)), usage)

    @property
    def _possible(self) -> Mask:
        return self.log_prior > -np.inf

    def conic(self, usage: Usage) -> ConicForm:
        """The cliques' tables, which must agree on their separators."""
        import cvxpy as cp

        rules = recursion(self.graph, self._possible)
        tables, bounds = (
            cp.Variable(len(rules.groups), self.name),
            cp.Variable(len(rules.groups), f"{self.name}.entropy"),
        )
        cost = cp.sum(bounds) - (rules.from_cells @ np.where(self._possible, self.log_prior, 0)) @ tables
        consistent = (rules.sums - rules.from_messages.T) @ tables == rules.totals.sum(axis=0)
        cones = cp.ExpCone(-bounds, tables, (rules.sums @ tables)[rules.groups])
        mean = (self.features @ rules.from_cells.T) @ tables if self.size else np.zeros(0)
        return ConicForm(mean, cost + self.log_total, [consistent, cones], probabilities=tables)

    def on_cliques(self, scopes: Scopes) -> Sparse | None:
        """From the conic form's `probabilities` to those of these cells, if each scope lies in a clique."""
        if not self.graph.tree.holds(scopes.variables):
            return None
        possible = np.append(self._possible, np.ones(scopes.cells, bool))
        rules = recursion(self.graph.with_tables(scopes, self.graph.tree), possible)
        return sparse.csr_array(rules.from_cells.T)[self.graph.cells :]


def _dense(rows: Sparse) -> Iterator[Floats]:
    most = max(DENSE_ROWS // rows.shape[1], 1)
    return (rows[start : start + most].toarray() for start in range(0, rows.shape[0], most))


@record
class _FeatureCovariance(Hessian):
    gibbs: Gibbs
    features: Sparse

    def times(self, vector: Floats) -> Floats:
        return np.asarray(self.features @ self.gibbs.covariance_times(vector @ self.features))

    @cached_property
    def _variances(self) -> Floats:
        entries, size = self.features.tocoo(), self.features.shape[0]
        masses, means = self.gibbs.marginals[entries.col], self.features @ self.gibbs.marginals
        stored = np.bincount(entries.row, masses * (entries.data - means[entries.row]) ** 2, size)
        rest = 1 - np.bincount(entries.row, masses, size)  # the mass where the feature is 0
        return np.asarray(stored + np.where(rest > 1e-13, rest, 0) * means**2)

    def diagonal(self) -> Floats:
        return self._variances

    def energy(self, change: Floats) -> float:
        return float(np.sum(self.gibbs.covariance_root((change @ self.features)[None]) ** 2))


@record
class TableProduct(Distribution):
    """A question about other scopes adds them as tables of zeros, and may so need a wider tree."""

    graph: FactorGraph
    scores: Floats

    @cached_property
    def _gibbs(self) -> Gibbs:
        return sum_product(self.graph, self.scores)

    def _widened(self, scopes: Scopes) -> FactorGraph:
        tree = self.graph.tree
        return self.graph.with_tables(scopes, tree if tree.holds(scopes.variables) else None)

    def _on(self, graph: FactorGraph) -> Gibbs:
        return sum_product(graph, np.append(self.scores, np.zeros(graph.cells - len(self.scores))))

    def marginals(self, scopes: Scopes) -> Floats:
        """Scopes that are too wide together are taken in halves."""
        graph = self._widened(scopes)
        if len(scopes) > 1:
            with suppress(TooWide, TooLarge):
                if graph.tree.cells.sum() <= 16 * (self.graph.tree.cells.sum() + scopes.cells) + CHEAP_TREE:
                    return self._on(graph).marginals[len(self.scores) :]
            return np.append(self.marginals(scopes[: len(scopes) // 2]), self.marginals(scopes[len(scopes) // 2 :]))
        return self._on(graph).marginals[len(self.scores) :]

    def covariances(self, scopes: Scopes, left: Sparse, right: Sparse) -> Floats:
        gibbs, start = self._on(self._widened(scopes)), len(self.scores)
        left, right = (sparse.hstack([sparse.csr_array((m.shape[0], start)), m], format="csr") for m in (left, right))
        pairs = zip(_dense(left), _dense(right), strict=True)
        return np.concatenate([row_products(one, gibbs.covariance_times(other)) for one, other in pairs])

    def expected_exp(self, scopes: Scopes, scores: Floats) -> Floats:
        return self._on(self._widened(scopes)).expected_exp(np.pad(scores, ((0, 0), (len(self.scores), 0))))

    def entropy(self) -> float:
        masses = self._gibbs.marginals
        return float(self._gibbs.log_partitions[0] - masses @ np.where(masses > 0, self.scores, 0))

    def log_collision(self) -> float:
        return float(sum_product(self.graph, 2 * self.scores).log_partitions[0] - 2 * self._gibbs.log_partitions[0])

    def mode(self) -> Ints:
        return max_product(self.graph, self.scores)[1]

    def draws(self, count: int, generator: np.random.Generator) -> Ints:
        return self._gibbs.draws(count, generator)
