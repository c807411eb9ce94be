"""A distribution on reals(d), seen through its first and second moments.

The features are x and then x_i x_j for i <= j, so theta tilts by h . x + x' Q x / 2 and the result is Normal. With
a prior N(m, P0^-1), g = h + Q m and P = P0 - Q, its mean is m + P^-1 g, its precision is P, and

    A(theta) = theta . f(m) + g' P^-1 g / 2 - logdet(P) / 2 + logdet(P0) / 2.

Without a prior, m and P0 are 0 and d log(2 pi) / 2 replaces the last term, which makes KL minus the entropy.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError
from maxentdsl.numerics.matrices import cholesky, congruence, invert_lower, log_diagonal
from maxentdsl.numerics.tolerances import CANCELLED
from maxentdsl.problem.blocks.conic import ConicForm, Gauge, Usage
from maxentdsl.problem.blocks.protocol import Curved, Tilt
from maxentdsl.problem.cones import Cone
from maxentdsl.records import record

MAX_DIMENSION = 120  # the Hessian has about d^4 / 4 entries
_ROUNDING = 1e-14


class _Base(NamedTuple):
    """The measure exp(-(x - centre)' precision (x - centre) / 2 + log_height) dx."""

    centre: Floats
    precision: Floats
    log_height: float


@record
class Gaussian(Curved):
    name: str
    dimension: int
    prior: tuple[Floats, Floats] | None = None  # mean and covariance
    attains_support = False
    moment_condition = "a density needs a positive definite covariance, and these moments allow none"

    def __post_init__(self) -> None:
        if self.dimension > MAX_DIMENSION:
            raise SpecError(
                f"`{self.name}` has {self.dimension:,} components, "
                f"and second moments can be constrained for at most {MAX_DIMENSION}"
            )
        if np.isnan(self._base.precision).any():
            raise SpecError(f"the prior covariance of `{self.name}` is not positive definite")

    @property
    def size(self) -> int:
        return self.dimension * (self.dimension + 3) // 2

    @property
    def cone(self) -> Cone:
        return "sdp"

    @cached_property
    def _base(self) -> _Base:
        d = self.dimension
        if self.prior is None:
            return _Base(np.zeros(d), np.zeros((d, d)), 0.0)
        root = invert_lower(cholesky(self.prior[1]))
        return _Base(self.prior[0], root.T @ root, float(log_diagonal(root)) - d * math.log(2 * math.pi) / 2)

    def _quadratic(self, theta: Floats) -> tuple[Floats, Floats]:
        """h and Q."""
        d = self.dimension
        upper = np.zeros((d, d))
        upper[np.triu_indices(d)] = theta[d:]
        return theta[:d], upper + upper.T

    def _tilted(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, W with covariance W'W, and W g. All are NaN outside A's domain."""
        h, q = self._quadratic(theta)
        root = invert_lower(cholesky(self._base.precision - q))
        pull = root @ (h + q @ self._base.centre)
        return self._base.centre + root.T @ pull, root, pull

    def moments(self, mean: Floats, cov: Floats) -> Floats:
        return np.append(mean, (cov + np.outer(mean, mean))[np.triu_indices(self.dimension)])

    def distribution(self, theta: Floats) -> tuple[Floats, Floats]:
        """The mean and the covariance, without the cancellation of going through the moments."""
        mean, root, _ = self._tilted(theta)
        return mean, root.T @ root

    def start(self) -> Floats:
        d = self.dimension
        return np.zeros(self.size) if self.prior else self.moments(np.zeros(d), -np.eye(d) / 2)

    def tilt(self, theta: Floats) -> Tilt:
        mean, root, pull = self._tilted(theta)
        d, base = self.dimension, self._base
        value = theta @ self.moments(base.centre, np.zeros((d, d))) + pull @ pull / 2
        value += log_diagonal(root) + d * math.log(2 * math.pi) / 2 + base.log_height
        return Tilt(float(value) if np.isfinite(value) else np.inf, self.moments(mean, root.T @ root))

    def factor(self, theta: Floats) -> Floats:
        """With x = mean + W'e, the features' coefficients on the orthonormal e_a, e_a e_b and (e_a^2 - 1) / sqrt 2."""
        mean, root, _ = self._tilted(theta)
        d, (i, j) = self.dimension, np.triu_indices(self.dimension)
        result = np.zeros((self.size, self.size))
        result[:d, :d] = root
        result[:d, d:] = root[:, i] * mean[j] + root[:, j] * mean[i]
        result[d:, d:] = congruence(root)
        result[d + np.flatnonzero(i == j)] /= math.sqrt(2)
        return result

    def support(self, direction: Floats) -> float:
        """The supremum of h . x + x' Q x / 2, judged to within rounding once Q has a unit diagonal."""
        h, q = self._quadratic(direction)
        curved = np.diag(q) < 0
        if h[~curved].any() or q[~curved].any():
            return np.inf
        scale = np.sqrt(-np.diag(q)[curved])
        curvatures, axes = np.linalg.eigh(-q[np.ix_(curved, curved)] / np.outer(scale, scale))
        slopes, rounding = axes.T @ (h[curved] / scale), _ROUNDING * self.dimension
        level = curvatures <= rounding
        if (curvatures < -rounding).any() or (np.abs(slopes[level]) > rounding * np.linalg.norm(slopes)).any():
            return np.inf
        return float((slopes[~level] ** 2 / curvatures[~level]).sum()) / 2

    def _scale(self, usage: Usage) -> Floats:
        """Standard deviations as the bounds on the squares suggest them, or else as the prior does."""
        i, j = np.triu_indices(self.dimension)
        squares = np.broadcast_to(usage.magnitudes, self.size)[self.dimension :][i == j]
        return np.asarray(np.sqrt(np.where(squares > 0, squares, np.diag(self.prior[1]) if self.prior else 1.0)))

    def may_run_away(self, direction: Floats) -> tuple[Floats, float]:
        """The covariance may grow. Where the slope is 0, KL falls like a logarithm."""
        d = self.dimension
        growth = self._quadratic(direction)[1]
        growth[np.diag_indices(d)] /= 2
        definite = np.linalg.eigvalsh(growth)[0] >= -10 * CANCELLED * np.abs(growth).max()
        slope = float(np.sum(self._base.precision * growth)) / 2 if definite else np.inf
        return np.append(np.zeros(d), direction[d:]), slope

    def gauge(self, usage: Usage) -> Gauge:
        typical = Gaussian(self.name, self.dimension, (self._base.centre, np.diag(self._scale(usage) ** 2)))
        return Curved.gauge(typical, usage)

    def conic(self, usage: Usage) -> ConicForm:
        """The variable is E[z z'] for z = (1, (x - m) / scale), whose determinant is that of the scaled covariance."""
        import cvxpy as cp

        d, base, scale = self.dimension, self._base, self._scale(usage)
        second = cp.Variable((d + 1, d + 1), f"{self.name}.moments", symmetric=True)
        lift = np.diag(np.append(1.0, scale))
        lift[1:, 0] = base.centre
        i, j = np.triu_indices(d + 1)
        entropy = cp.log_det(second) / 2 + np.log(scale).sum() + d * (1 + math.log(2 * math.pi)) / 2
        energy = cp.sum(cp.multiply(base.precision * np.outer(scale, scale), second[1:, 1:])) / 2 - base.log_height
        return ConicForm((lift @ second @ lift.T)[i[1:], j[1:]], energy - entropy, [second[0, 0] == 1])
