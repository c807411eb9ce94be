"""A random spanning tree. Its moments are the probabilities of its edges, and theta adds to their log weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.numerics.graphs.spanning_trees import TreeKernel, heaviest_tree, tree_kernel
from maxentdsl.numerics.tolerances import FACE_FALL, FACE_MASS
from maxentdsl.problem.blocks.graphical.distribution import Distribution, covariance_root, row_products
from maxentdsl.problem.blocks.protocol import Audit, BlockFit, Curved, Tilt
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.records import record

FACTORED_EDGES = 500  # up to which the Hessian is factored
DETERMINANTS = 2**22  # entries of the matrices whose determinants are taken at once


@record
class SpanningTrees(Curved):
    """The prior's weights are divided by exp(`log_total`). Only the trees with the largest sum of `ranks` count."""

    name: str
    items: int
    log_prior: Floats
    ranks: Ints
    log_total: float = 0.0

    @property
    def size(self) -> int:
        return len(self.log_prior)

    @property
    def cone(self) -> Cone:
        return "smooth"

    def _kernel(self, theta: Floats) -> TreeKernel | None:
        return tree_kernel(self.items, self.log_prior + theta, self.ranks) if np.isfinite(theta).all() else None

    def _valid_kernel(self, theta: Floats) -> TreeKernel:
        kernel = self._kernel(theta)
        assert kernel is not None
        return kernel

    def tilt(self, theta: Floats) -> Tilt:
        if kernel := self._kernel(theta):
            return Tilt(kernel.log_partition - self.log_total, kernel.marginals)
        return Tilt(np.inf, np.full(self.size, np.nan))

    @property
    def cheap_factor(self) -> bool:
        return self.size <= FACTORED_EDGES

    def factor(self, theta: Floats) -> Floats:
        return covariance_root(self._valid_kernel(theta).covariance())

    def hessian(self, theta: Floats) -> Hessian:
        return _EdgeCovariance(self._valid_kernel(theta))

    def scales(self, theta: Floats) -> Floats:
        return np.sqrt(self.hessian(theta).diagonal())

    def support(self, direction: Floats) -> float:
        best = heaviest_tree(self.items, np.where(self.log_prior > -np.inf, direction, -np.inf), self.ranks)
        return -np.inf if best is None else float(direction[best].sum())

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> SpanningTrees | None:
        """The trees that gain most by the step, in which edges that gain nearly the same tie."""
        order, ranks = np.lexsort((step, self.ranks)), np.zeros(self.size, int)
        ranks[order[1:]] = np.cumsum((np.diff(step[order]) > FACE_FALL / 2) | (np.diff(self.ranks[order]) > 0))
        face = replace(self, ranks=ranks)
        if self.support(ranks.astype(float)) + self.support(-ranks.astype(float)) == 0:  # every tree gains the same
            return None
        return face if self.tilt(theta).value - face.tilt(theta).value <= FACE_MASS else None

    def state(self, theta: Floats) -> Mapping[str, Floats]:
        return {"ranks": self.ranks.astype(float)}

    def _as_fitted(self, fit: BlockFit) -> SpanningTrees:
        ranks = np.asarray(fit.state.get("ranks", ()), int)
        return replace(self, ranks=ranks) if ranks.any() else self

    def audit(self, fit: BlockFit) -> Audit:
        return self.audit_on(self._as_fitted(fit), fit)

    def distribution(self, fit: BlockFit) -> Distribution:
        own = self._as_fitted(fit)
        return RandomTree(self.items, self.log_prior + fit.theta, own.ranks, own._valid_kernel(fit.theta))


def on_edges(scopes: Scopes) -> tuple[Sparse, Floats]:
    """The indicators of the cells of single edges, as a matrix times the edges plus a constant."""
    present = np.arange(scopes.cells) % 2
    entries = 2.0 * present - 1, (np.arange(scopes.cells), scopes.variables[scopes.owners, 0])
    return sparse.csr_array(entries, shape=(scopes.cells, len(scopes.sizes))), (1 - present).astype(float)


@record
class _EdgeCovariance(Hessian):
    kernel: TreeKernel

    def times(self, vector: Floats) -> Floats:
        return self.kernel.covariance_times(vector)

    def diagonal(self) -> Floats:
        return self.kernel.marginals * (1 - self.kernel.marginals)


@record
class RandomTree(Distribution):
    """Its variables are the edges, with the values 0 and 1."""

    items: int
    logs: Floats
    ranks: Ints
    kernel: TreeKernel

    def marginals(self, scopes: Scopes) -> Floats:
        result = np.zeros(scopes.cells)
        for width in np.unique(scopes.widths).tolist():
            cells = np.flatnonzero(scopes.widths[scopes.owners] == width)
            for part in np.array_split(cells, 1 + len(cells) * width * self.items // DETERMINANTS):
                present = scopes.values(part)[:, :width].astype(float)
                edges = scopes.variables[scopes.owners[part], :width]
                result[part] = self.kernel.expected_product(edges, 1 - present, present)
        return np.clip(result, 0, 1)

    def _require_single(self, scopes: Scopes) -> None:
        if (scopes.widths > 1).any():
            raise SpecError("each term here may read only one edge of the tree", hint="Estimate it from `draws`.")

    def covariances(self, scopes: Scopes, left: Sparse, right: Sparse) -> Floats:
        self._require_single(scopes)
        slopes = on_edges(scopes)[0]
        products = [self.kernel.covariance_times(row) for row in (right @ slopes).toarray()]
        return row_products(left @ slopes, np.array(products))

    def expected_exp(self, scopes: Scopes, scores: Floats) -> Floats:
        self._require_single(scopes)
        edges, which = np.unique(scopes.variables[:, 0], return_inverse=True)
        factors = np.zeros((len(edges), len(scores), 2), complex)
        np.add.at(factors, which, scores.reshape(len(scores), -1, 2).swapaxes(0, 1))
        return np.array([self.kernel.expected_product(edges, *np.exp(each).T) for each in factors.swapaxes(0, 1)])

    def entropy(self) -> float:
        masses = self.kernel.marginals
        return self.kernel.log_partition - float(masses @ np.where(masses > 0, self.logs, 0))

    def log_collision(self) -> float:
        squared = tree_kernel(self.items, 2 * self.logs, self.ranks)
        assert squared is not None
        return squared.log_partition - 2 * self.kernel.log_partition

    def mode(self) -> Ints:
        return np.asarray(heaviest_tree(self.items, self.logs, self.ranks), int)

    def draws(self, count: int, generator: np.random.Generator) -> Ints:
        return self.kernel.draws(count, generator)
