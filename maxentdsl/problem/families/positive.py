"""Families of positive numbers and of shares, and minus their log-likelihoods.

    Gamma      lgamma(a) - a log b - (a - 1) log y + b y, for shape a and rate b; the Exponential has a = 1
    Dirichlet  sum of lgamma(a) - lgamma(sum of a) - (a - 1) . log y; the Beta observes (y, 1 - y)

Either falls for ever only as the distribution narrows on y.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Mask, Sparse
from maxentdsl.numerics.matrices import block_diagonal
from maxentdsl.numerics.special import betainc, betaln, digamma, gammainc, gammaln, polygamma, xlog1py, xlogy
from maxentdsl.problem.cones import Cone, not_conic, one_sided
from maxentdsl.problem.costs.likelihood import Likelihood, PositiveLikelihood
from maxentdsl.problem.families.base import POSITIVE, Arguments, Family, Support, sums_to_one
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record


@record
class RateLikelihood(PositiveLikelihood):
    """The Gamma with a known shape. Rows are rates."""

    shape: Floats
    y: Floats
    weight: Floats

    @property
    def cone(self) -> Cone:
        return "exp"

    @cached_property
    def _constant(self) -> float:
        return float(self.weight @ (gammaln(self.shape) - xlogy(self.shape - 1, self.y)))

    def start(self) -> Floats:
        return np.full(len(self.y), self.weight @ self.shape / (self.weight @ self.y or self.weight.sum()))

    def value(self, rows: Floats) -> float:
        if not (rows > 0).all():
            return np.inf
        return float(self.weight @ (rows * self.y - self.shape * np.log(rows))) + self._constant

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        expected = self.weight * self.shape / rows
        return self.weight * self.y - expected, Curvature(expected / rows)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        unit = self.start()
        logs = cp.log(cp.multiply(1 / unit, rows)) + np.log(unit)
        return (self.weight * self.y) @ rows - (self.weight * self.shape) @ logs + self._constant, []

    def recession(self) -> tuple[Sparse, Sparse, int]:
        return one_sided(np.where(self.y == 0, 1.0, 0.0))


@record
class GammaLikelihood(PositiveLikelihood):
    """Rows are pairs of shape and rate."""

    y: Floats
    weight: Floats

    @property
    def cone(self) -> Cone:
        return "smooth"

    def start(self) -> Floats:
        return np.tile([1.0, 1 / np.average(self.y, weights=self.weight)], len(self.y))

    def value(self, rows: Floats) -> float:
        if not (rows > 0).all():
            return np.inf
        return -float(self.weight @ _gamma_log_density(rows[::2], rows[1::2], self.y))

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        a, b = rows[::2], rows[1::2]
        gradient = self.weight * np.array([digamma(a) - np.log(b * self.y), self.y - a / b])
        hessians = self.weight * np.array([[polygamma(1, a), -1 / b], [-1 / b, a / b**2]])
        return gradient.T.ravel(), Curvature(hessians.T)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        raise not_conic("a Gamma with an unknown shape")

    def recession(self) -> tuple[Sparse, Sparse, int]:
        one, zero = np.ones((len(self.y), 1, 1)), np.zeros((len(self.y), 1, 1))
        return block_diagonal(np.dstack([one, -self.y[:, None, None]])), block_diagonal(np.dstack([one, zero])), 1


def _gamma_log_density(shape: Floats, rate: Floats, y: Floats) -> Floats:
    return np.asarray(shape * np.log(rate) + xlogy(shape - 1, y) - rate * y - gammaln(shape))


class Gamma(Family):
    parameters = ({"shape": POSITIVE}, {"rate": POSITIVE})
    natural = ("shape", "rate")
    support = Support(0, np.inf, False, "a positive number")

    @classmethod
    def _possible(cls, y: Floats) -> Mask:
        return (y > 0) & (y < np.inf)

    @property
    def mean(self) -> Floats:
        return self.arguments["shape"] / self.arguments["rate"]

    @property
    def cov(self) -> Floats:
        return self.mean / self.arguments["rate"]

    @property
    def mode(self) -> Floats:
        return np.maximum(self.arguments["shape"] - 1, 0) / self.arguments["rate"]

    def cdf(self, y: Floats) -> Floats:
        return np.asarray(gammainc(self.arguments["shape"], self.arguments["rate"] * y.clip(0)))

    def _log_density(self, y: Floats) -> Floats:
        return _gamma_log_density(self.arguments["shape"], self.arguments["rate"], y)

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        if "shape" in unknown:
            return GammaLikelihood(y, weight), cls.natural
        return RateLikelihood(constants["shape"], y, weight), ("rate",)


class Exponential(Family):
    parameters = ({"rate": POSITIVE},)
    natural = ("rate",)
    support = Support(0, np.inf, False, "a number of 0 or more")

    @property
    def mean(self) -> Floats:
        return 1 / self.arguments["rate"]

    @property
    def cov(self) -> Floats:
        return self.mean**2

    @property
    def mode(self) -> Floats:
        return np.zeros(self.arguments["rate"].shape)

    def cdf(self, y: Floats) -> Floats:
        return np.asarray(-np.expm1(-self.arguments["rate"] * y.clip(0)))

    def _log_density(self, y: Floats) -> Floats:
        return np.log(self.arguments["rate"]) - self.arguments["rate"] * y

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        return RateLikelihood(np.ones(len(y)), y, weight), cls.natural


@record
class DirichletLikelihood(PositiveLikelihood):
    """Rows are each observation's concentrations."""

    log_y: Floats
    weight: Floats

    @property
    def cone(self) -> Cone:
        return "smooth"

    def start(self) -> Floats:
        return np.ones(self.log_y.size)

    def value(self, rows: Floats) -> float:
        if not (rows > 0).all():
            return np.inf
        a = rows.reshape(self.log_y.shape)
        return float(self.weight @ (log_beta(a) - ((a - 1) * self.log_y).sum(axis=1)))

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        a, weight = rows.reshape(self.log_y.shape), self.weight[:, None]
        total = a.sum(axis=1, keepdims=True)
        gradient = weight * (digamma(a) - digamma(total) - self.log_y)
        shared = np.broadcast_to(np.sqrt(weight * polygamma(1, total)), a.shape)
        return gradient.ravel(), Curvature((weight * polygamma(1, a)).ravel(), block_diagonal(shared[:, None, :]))

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        raise not_conic("a Beta or Dirichlet likelihood")

    def recession(self) -> tuple[Sparse, Sparse, int]:
        """Each observation's concentrations grow in proportion to its shares."""
        n, d = self.log_y.shape
        shares, index = np.exp(self.log_y), np.arange(n * d).reshape(n, d)
        pick = sparse.eye_array(n * d, format="csr")
        # Each component is compared with the largest, which keeps the equations well scaled.
        largest = index[np.arange(n), shares.argmax(axis=1)]
        others = index != largest[:, None]
        ratios = (shares / shares.max(axis=1, keepdims=True))[others]
        return pick[index[others]] - pick[np.repeat(largest, d - 1)].multiply(ratios[:, None]).tocsr(), pick[largest], 1


def log_beta(a: Floats) -> Floats:
    return np.asarray(gammaln(a).sum(axis=-1) - gammaln(a.sum(axis=-1)))


def _dirichlet_mode(a: Floats) -> Floats:
    """Concentrations of 1 or less get no share; if all are such, the mode is not unique, and NaN."""
    excess = np.maximum(a - 1, 0)
    return np.asarray(excess / excess.sum(axis=-1, keepdims=True))


class Beta(Family):
    parameters = ({"a": POSITIVE}, {"b": POSITIVE})
    natural = ("a", "b")
    support = Support(0, 1, False, "a number strictly between 0 and 1")

    @classmethod
    def _possible(cls, y: Floats) -> Mask:
        return (y > 0) & (y < 1)

    @property
    def mean(self) -> Floats:
        return self.arguments["a"] / (self.arguments["a"] + self.arguments["b"])

    @property
    def cov(self) -> Floats:
        a, b = self.arguments["a"], self.arguments["b"]
        return a * b / ((a + b) ** 2 * (a + b + 1))

    @property
    def mode(self) -> Floats:
        return _dirichlet_mode(np.column_stack([self.arguments["a"], self.arguments["b"]]))[:, 0]

    def cdf(self, y: Floats) -> Floats:
        return np.asarray(betainc(self.arguments["a"], self.arguments["b"], y.clip(0, 1)))

    def _log_density(self, y: Floats) -> Floats:
        a, b = self.arguments["a"], self.arguments["b"]
        return np.asarray(xlogy(a - 1, y) + xlog1py(b - 1, -y) - betaln(a, b))

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        return DirichletLikelihood(np.column_stack([np.log(y), np.log1p(-y)]), weight), cls.natural


class Dirichlet(Family):
    parameters = ({"concentration": POSITIVE},)
    natural = ("concentration",)
    support = Support(0, 1, False, "a vector of positive numbers that sum to 1")
    rank = 1

    @classmethod
    def _possible(cls, y: Floats) -> Mask:
        return (y > 0) & sums_to_one(y)

    @classmethod
    def _in_closure(cls, y: Floats) -> Mask:
        return (y >= 0) & sums_to_one(y)

    @property
    def mean(self) -> Floats:
        a = self.arguments["concentration"]
        return np.asarray(a / a.sum(axis=1, keepdims=True))

    @property
    def cov(self) -> Floats:
        p, total = self.mean, self.arguments["concentration"].sum(axis=1)
        return np.asarray(p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :]) / (total + 1)[:, None, None])

    @property
    def mode(self) -> Floats:
        return _dirichlet_mode(self.arguments["concentration"])

    def cdf(self, y: Floats) -> Floats:
        a = self.arguments["concentration"]
        return np.asarray(betainc(a, a.sum(axis=1, keepdims=True) - a, y.clip(0, 1)))

    def _log_density(self, y: Floats) -> Floats:
        a = self.arguments["concentration"]
        return np.asarray(xlogy(a - 1, y).sum(axis=-1) - log_beta(a))

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        return DirichletLikelihood(np.log(y), weight), cls.natural
