"""Conjugate Bernoulli and Multinomial models: log Z is the log Beta function at 1/2 + X."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from maxentdsl.arrays import Floats
from maxentdsl.numerics.special import digamma, polygamma, xlogy
from maxentdsl.problem.blocks.conjugate.base import Conjugate
from maxentdsl.problem.families.counts import Bernoulli, Multinomial, log_orderings
from maxentdsl.problem.families.positive import log_beta


class ConjugateShares(Conjugate):
    """Independent Dirichlet(1/2 + X) vectors, whose moments are E[log p]."""

    attributes = ("mean", "p")

    @abstractmethod
    def _vectors(self, flat: Floats) -> Floats:
        """One row for each Dirichlet vector."""

    def _normaliser(self, sums: Floats) -> tuple[float, Floats] | None:
        a = self._vectors(sums + 0.5)
        if not (a > 0).all():
            return None
        return float(log_beta(a).sum()), (digamma(a) - digamma(a.sum(axis=1, keepdims=True))).ravel()

    def factor(self, theta: Floats) -> Floats:
        """diag(s^2) - c 1 1' has the root (I - u u' / (1 + sqrt(1 - |u|^2))) diag(s), with u = sqrt(c) / s."""
        a = self._vectors(self.prior + theta + 0.5)
        s = np.sqrt(polygamma(1, a))
        u = np.sqrt(polygamma(1, a.sum(axis=1, keepdims=True))) / s
        shrunk = u / (1 + np.sqrt(np.maximum(1 - (u * u).sum(axis=1, keepdims=True), 0)))
        return np.asarray(block_diag(*((np.eye(a.shape[1]) - shrunk[:, :, None] * u[:, None, :]) * s[:, None, :])))

    def support(self, direction: Floats) -> float:
        counts = self._vectors(direction)
        if (counts < 0).any():
            return np.inf
        totals = counts.sum(axis=1, keepdims=True)
        return float(xlogy(counts, counts / np.where(totals > 0, totals, 1.0)).sum())

    def _posterior_mean(self, sums: Floats, name: str) -> Floats:
        a = self._vectors(sums + 0.5)
        return np.asarray(a / a.sum(axis=1, keepdims=True)).ravel()

    def marginals(self, theta: Floats) -> Any:
        from scipy.stats import bernoulli

        return bernoulli(self.attribute(theta, "p"))


class ConjugateMultinomial(ConjugateShares):
    family = Multinomial

    def _vectors(self, flat: Floats) -> Floats:
        return flat[None, :]

    def statistics(self, x: Floats) -> tuple[Floats, Floats]:
        return x, log_orderings(x)

    def log_predictive(self, theta: Floats, x: Floats) -> Floats:
        a = self._vectors(self.prior + theta + 0.5)
        return np.asarray(log_orderings(x) + log_beta(a + x) - log_beta(a))


class ConjugateBernoulli(ConjugateShares):
    """Each component is a pair of shares, observed as (x, 1 - x)."""

    family = Bernoulli

    def _vectors(self, flat: Floats) -> Floats:
        return flat.reshape(-1, 2)

    def statistics(self, x: Floats) -> tuple[Floats, Floats]:
        return np.dstack([x, 1 - x]).reshape(len(x), 2 * self.dimension), np.zeros(len(x))

    def _posterior_mean(self, sums: Floats, name: str) -> Floats:
        return super()._posterior_mean(sums, name)[::2]
