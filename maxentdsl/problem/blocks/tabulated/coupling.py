"""A table of pairs (i, j) whose sparse features are each a function of i alone or of j alone: a transport plan.

Its masses are u_i K_ij v_j, where the kernel K holds the prior and the few dense features. While their thetas stand
still, as a reward's do, a tilt or a product with the Hessian is two products with K, and takes no exponential.
"""

from __future__ import annotations

import math
from dataclasses import field
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Mask, Sparse
from maxentdsl.numerics.tolerances import FACE_FALL
from maxentdsl.problem.blocks.protocol import Tilt
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.problem.operators.indicators import Indicators
from maxentdsl.records import record

DRIFT = 100.0  # in logs: how far u and v may move before they are absorbed into the kernel
FLOOR = -500.0  # of the kernel's logs, below its peak: lower ones are 0, which spares subnormal arithmetic


@record
class _Kernel:
    theta: Floats
    matrix: Floats
    shift: float  # the log of the factor that was taken out


@record
class _Plan(Hessian):
    """The masses u_i K_ij v_j, which sum to 1, and the covariance of the features under them."""

    block: Coupling
    theta: Floats
    kernel: Floats
    u: Floats
    v: Floats
    margins: tuple[Floats, Floats]
    log_sum: float

    def _sums(self, left: Floats, right: Floats) -> Floats:
        return np.asarray(self.block.sides[0] @ left + self.block.sides[1] @ right)

    @cached_property
    def mean(self) -> Floats:
        mean = self._sums(*self.margins)
        mean[: self.block.dense] = [self.u @ (each @ self.v) for each in self.block.products(self.kernel)]
        return mean

    @cached_property
    def _border(self) -> Floats:
        """The rows of the covariance that belong to the dense features."""
        count, products, u, v = self.block.dense, self.block.products(self.kernel), self.u, self.v
        rows = np.zeros((count, self.block.size))
        for k, each in enumerate(products):
            rows[k] = self._sums(u * (each @ v), v * (u @ each))
            rows[k, :count] = [u @ (product @ v) for product in self.block.products(each)]
        return rows - np.outer(self.mean[:count], self.mean)

    def times(self, vector: Floats) -> Floats:
        count, u, v = self.block.dense, self.u, self.v
        left, right = (side @ vector for side in self.block.transposed)
        product = self._sums(
            self.margins[0] * left + u * (self.kernel @ (v * right)),
            self.margins[1] * right + v * ((u * left) @ self.kernel),
        )
        product -= self.mean * (self.mean[count:] @ vector[count:])
        product += vector[:count] @ self._border
        product[:count] = self._border @ vector
        return product

    def diagonal(self) -> Floats:
        squares = self._sums(*self.margins) - self.mean**2  # an indicator is its own square
        squares[: self.block.dense] = self._border.diagonal()
        return np.maximum(squares, 0)


@record
class _Independent(Hessian):
    sides: tuple[Sparse, ...]
    dense: Mask

    def times(self, vector: Floats) -> Floats:
        scores = [vector @ side for side in self.sides]
        parts = (side @ (each - each.mean()) / len(each) for side, each in zip(self.sides, scores, strict=True))
        return np.asarray(sum(parts, vector * self.dense))

    def diagonal(self) -> Floats:
        shares = sum(side.mean(axis=1) for side in self.sides)
        return np.asarray(shares * (1 - shares) + self.dense)


@record
class Coupling(Tabulated):
    """`sides` have the sparse features at each i and at each j, and zero rows for the dense ones."""

    sides: tuple[Sparse, ...] = ()
    _kernels: list[_Kernel] = field(default_factory=list, init=False, repr=False)
    _plans: list[_Plan] = field(default_factory=list, init=False, repr=False)
    _products: list[tuple[Floats, list[Floats]]] = field(default_factory=list, init=False, repr=False)

    @staticmethod
    def of(block: Tabulated) -> Coupling | None:
        if block.cheap_factor or not block.plain or block.faces or block.dense > 1:
            return None
        if not isinstance(block.shards, LocalShards) or not isinstance(
            thin := block.shards.shards[0].features.sparse, Indicators
        ):
            return None
        for split in range(1, len(block.shape)):
            shape = math.prod(block.shape[:split]), math.prod(block.shape[split:])
            if sides := _sides(thin, shape):
                above = tuple(
                    sparse.vstack([sparse.csr_array((block.dense, each.shape[1])), each], "csr") for each in sides
                )
                return Coupling(block.name, block.shards, block.normalise, (), block._summary.log_total, shape, above)
        return None

    @property
    def scalable(self) -> bool:
        return True

    @cached_property
    def transposed(self) -> list[Sparse]:
        return [side.T.tocsr() for side in self.sides]

    @cached_property
    def _tables(self) -> tuple[Floats, Floats]:
        """The log prior, and the dense features, by i and j."""
        outcomes = self._live.map(lambda shard: shard)[0]
        return outcomes.log_prior.reshape(self.shape), np.asarray(outcomes.features.dense).reshape(-1, *self.shape)

    def products(self, matrix: Floats) -> list[Floats]:
        """With each dense feature, entry by entry."""
        found = next((known for source, known in self._products if source is matrix), None)
        if found is None:
            self._products[:] = [*self._products[-1:], (matrix, found := [matrix * each for each in self._tables[1]])]
        return found

    def _kernel(self, theta: Floats) -> _Kernel:
        for known in self._kernels[:]:
            change = theta - known.theta
            drift = sum(np.abs(side @ change).max() for side in self.transposed)
            if drift <= DRIFT and np.allclose(theta[: self.dense], known.theta[: self.dense], 1e-15, 0):
                return known
        logs = np.add.outer(*(side @ theta for side in self.transposed))
        logs += self._tables[0]
        for weight, feature in zip(theta, self._tables[1], strict=False):
            logs += weight * feature
        logs -= (shift := float(logs.max()))
        logs[logs < FLOOR] = -np.inf
        self._kernels[:] = [kernel := _Kernel(theta.copy(), np.exp(logs, out=logs), shift)]
        return kernel

    def hessian(self, theta: Floats) -> _Plan:
        for known in self._plans[:]:
            if np.array_equal(known.theta, theta):
                return known
        kernel = self._kernel(theta)
        u, v = (np.exp(side @ (theta - kernel.theta)) for side in self.transposed)
        left, right = u * (kernel.matrix @ v), v * (u @ kernel.matrix)
        total = left.sum()
        log_sum = float(kernel.shift + np.log(total))
        self._plans[:] = [
            plan := _Plan(self, theta.copy(), kernel.matrix, u / total, v, (left / total, right / total), log_sum)
        ]
        return plan

    def plain_hessian(self, theta: Floats) -> Hessian:
        """If every pair is possible: that of independent and uniform i and j, with the dense features apart."""
        if self._tables[0].min() == -np.inf:
            return self.hessian(theta)
        return _Independent(self.sides, np.arange(self.size) < self.dense)

    def tilt(self, theta: Floats) -> Tilt:
        plan = self.hessian(theta)
        value = plan.log_sum - self._summary.log_total * self.normalise
        return Tilt(value if np.isfinite(value) else np.inf, plan.mean)

    def _log_normaliser(self, theta: Floats) -> float:
        return self.hessian(theta).log_sum - self._summary.log_total

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> Tabulated | None:
        """No score falls far unless the step is long somewhere."""
        reach = sum(np.ptp(side @ step) for side in self.transposed)
        return None if reach < FACE_FALL and not step[: self.dense].any() else super().face(theta, step, energy)


def _sides(indicators: Indicators, shape: tuple[int, int]) -> list[Sparse] | None:
    """The features at each i and at each j, if each is an indicator that depends on one of the two."""
    sides = [sparse.csr_array((indicators.shape[0], size)) for size in shape]
    for codes, loadings in indicators.layers:
        table = codes.reshape(shape)
        if (table[:2] == table[:2, :1]).all() and (table == table[:, :1]).all():
            sides[0] += loadings[:, table[:, 0]]
        elif (table == table[0]).all():
            sides[1] += loadings[:, table[0]]
        else:
            return None
    return sides
