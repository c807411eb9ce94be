"""Conjugate Poisson and Exponential models: each component has its own Gamma rate, and all share the weight n."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.special import digamma, gammaln, polygamma, xlogy
from maxentdsl.problem.blocks.conic import ConicForm
from maxentdsl.problem.blocks.conjugate.base import Conjugate, trigamma_excess, with_ones
from maxentdsl.problem.families.counts import Poisson
from maxentdsl.problem.families.positive import Exponential


def _arrow(corner: float, column: Floats, diagonal: Floats) -> Floats:
    result = np.diag(np.append(corner, diagonal))
    result[1:, 0] = column
    return result


class ConjugatePoisson(Conjugate):
    """Rates are Gamma(a = 1/2 + X, n), so log Z = sum of lgamma(a) - a log n. T = (1, x)."""

    family = Poisson
    attributes = ("mean", "rate")

    def _prepare(self, observations: Floats, strength: float) -> None:
        if not len(observations) * strength:
            raise self._improper("it has no observations", "A Poisson model needs at least one.")

    def statistics(self, x: Floats) -> tuple[Floats, Floats]:
        return with_ones(x), -gammaln(x + 1).sum(axis=1)

    def _normaliser(self, sums: Floats) -> tuple[float, Floats] | None:
        n, a = sums[0], sums[1:] + 0.5
        if not (n > 0 and (a > 0).all()):
            return None
        return float((gammaln(a) - a * np.log(n)).sum()), np.append(-a.sum() / n, digamma(a) - np.log(n))

    def factor(self, theta: Floats) -> Floats:
        n, a = self.prior[0] + theta[0], self.prior[1:] + theta[1:] + 0.5
        root = np.sqrt(polygamma(1, a))
        return _arrow(np.sqrt((a * trigamma_excess(a) / root**2).sum()) / n, -1 / (n * root), root)

    def support(self, direction: Floats) -> float:
        n, sums = direction[0], direction[1:]
        if n > 0 and (sums >= 0).all():
            return float((xlogy(sums, sums / n) - sums).sum())
        return np.inf if direction.any() else 0.0

    def _posterior_mean(self, sums: Floats, name: str) -> Floats:
        return (sums[1:] + 0.5) / float(sums[0])

    def marginals(self, theta: Floats) -> Any:
        from scipy.stats import nbinom

        sums = self.prior + theta
        return nbinom(sums[1:] + 0.5, sums[0] / (sums[0] + 1))


class ConjugateExponential(Conjugate):
    """Rates are Gamma(n, X), so log Z = sum of lgamma(n) - n log X. T = (1, x), with x over the observations' mean."""

    family = Exponential
    attributes = ("mean", "rate")
    weight = 0
    fixed_cone = "exp"

    def _prepare(self, observations: Floats, strength: float) -> None:
        if not len(observations) * strength:
            raise self._improper("it has no observations", "An Exponential model needs at least one.")
        self.unit = observations.mean(axis=0)
        if not self.unit.all():
            cause = f"component {self.unit.argmin() + 1} is 0 in every observation"
            raise self._improper(cause, "Each component needs a positive observation.")

    def statistics(self, x: Floats) -> tuple[Floats, Floats]:
        return with_ones(x / self.unit), np.full(len(x), -np.log(self.unit).sum())

    def _normaliser(self, sums: Floats) -> tuple[float, Floats] | None:
        if not (sums > 0).all():
            return None
        n, logs = sums[0], np.log(sums[1:])
        return float((gammaln(n) - n * logs).sum()), np.append((digamma(n) - logs).sum(), -n / sums[1:])

    def factor(self, theta: Floats) -> Floats:
        sums, d = self.prior + theta, self.dimension
        root = math.sqrt(sums[0])
        return _arrow(math.sqrt(d * trigamma_excess(sums[:1])[0]), np.full(d, -1 / root), root / sums[1:])

    def support(self, direction: Floats) -> float:
        n, sums = direction[0], direction[1:]
        if (direction > 0).all():
            return float(n * (np.log(n / sums) - 1).sum())
        return 0.0 if n == 0 and (sums >= 0).all() else np.inf

    def _posterior_mean(self, sums: Floats, name: str) -> Floats:
        n, totals = float(sums[0]), sums[1:] * self.unit
        if name == "rate":
            return np.asarray(n / totals)
        return np.asarray(totals / (n - 1)) if n > 1 else np.full(self.dimension, np.inf)

    def marginals(self, theta: Floats) -> Any:
        from scipy.stats import lomax

        sums = self.prior + theta
        return lomax(sums[0], scale=sums[1:] * self.unit)

    def conic_at(self, added_weight: float) -> ConicForm:
        import cvxpy as cp

        n, rates = self._fixed_weight(added_weight, 0), cp.Variable(self.dimension, self.name)
        constant = self.dimension * (n * math.log(n) - n - math.lgamma(n)) + self._prior_log_normaliser
        cost = self.prior[1:] @ rates - n * cp.sum(cp.log(rates)) + constant
        return ConicForm(cp.hstack([np.zeros(1), -rates]), cost, [])
