"""Families of counts, and minus their log-likelihoods at a natural parameter r.

Bernoulli    log(1 + exp(-s r)), with s = 2 y - 1
Poisson      exp(r) - y r + log y!
Multinomial  a softmax over the components of r
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Conic, Floats, Sparse
from maxentdsl.numerics.special import expit, gammaincc, gammaln, log_expit, log_softmax, logit, xlog1py, xlogy
from maxentdsl.problem.cones import Cone, one_sided
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.families.base import Arguments, Family, Range, Support, sums_to_one
from maxentdsl.problem.families.softmax import SoftmaxLikelihood
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record
from maxentdsl.threads import chunks, in_parallel


@record
class BernoulliLikelihood(Likelihood):
    signs: Floats
    weight: Floats

    @property
    def cone(self) -> Cone:
        return "exp"

    def start(self) -> Floats:
        return np.zeros(len(self.signs))

    def value(self, rows: Floats) -> float:
        def add_up(run: slice) -> float:
            margins = self.signs[run] * rows[run]
            return float(self.weight[run] @ (np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)))

        return sum(in_parallel(add_up, chunks(len(rows), 8)), 0.0)

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        odds = np.exp(np.minimum(self.signs * rows, 700.0))  # of what was observed
        miss = 1 / (1 + odds)
        pull = self.weight * miss
        odds *= miss
        odds *= pull
        pull *= self.signs
        return np.negative(pull, out=pull), Curvature(odds)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        return self.weight @ cp.logistic(cp.multiply(-self.signs, rows)), []

    def recession(self) -> tuple[Sparse, Sparse, int]:
        return one_sided(self.signs)


class Bernoulli(Family):
    parameters = (
        {
            "p": Range(lambda p: (p >= 0) & (p <= 1), "between 0 and 1"),
            "logit": Range(lambda logit: ~np.isnan(logit), "a number"),
        },
    )
    natural = ("logit",)
    support = Support(0, 1, True, "0 or 1")

    @property
    def mean(self) -> Floats:
        return self.arguments["p"] if "p" in self.arguments else expit(self.arguments["logit"])

    p = mean

    @property
    def logit(self) -> Floats:
        return self.arguments["logit"] if "logit" in self.arguments else logit(self.arguments["p"])

    @property
    def cov(self) -> Floats:
        variance: Floats = self.mean * expit(-self.logit)
        return variance

    @property
    def mode(self) -> Floats:
        return (self.logit > 0).astype(float)

    def cdf(self, y: Floats) -> Floats:
        return np.where(y < 1, (y >= 0) * expit(-self.logit), 1.0)

    def _log_density(self, y: Floats) -> Floats:
        if "p" in self.arguments:
            return np.asarray(xlogy(y, self.mean) + xlog1py(1 - y, -self.mean))
        return np.asarray(log_expit((2 * y - 1) * self.logit))

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        return BernoulliLikelihood(2.0 * y - 1, np.ascontiguousarray(weight)), cls.natural


@record
class PoissonLikelihood(Likelihood):
    """Rates are measured against max(y, 1), so that large counts neither cancel nor strain a cone solver."""

    y: Floats
    weight: Floats
    unit: Floats
    log_unit: Floats
    constant: float

    @classmethod
    def of(cls, y: Floats, weight: Floats) -> PoissonLikelihood:
        unit = np.maximum(y, 1.0)
        return cls(y, weight, unit, np.log(unit), float(weight @ (gammaln(y + 1) - y * np.log(unit) + unit)))

    @property
    def cone(self) -> Cone:
        return "exp"

    def start(self) -> Floats:
        return np.full(len(self.y), np.log((self.weight @ self.y + self.weight.mean() / 2) / self.weight.sum()))

    def value(self, rows: Floats) -> float:
        excess = rows - self.log_unit
        with np.errstate(over="ignore"):
            return float(self.weight @ (self.unit * np.expm1(excess) - self.y * excess)) + self.constant

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        expected = self.weight * np.exp(rows)
        return expected - self.weight * self.y, Curvature(expected)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        excess = rows - self.log_unit
        return (self.weight * self.unit) @ (cp.exp(excess) - 1) - (self.weight * self.y) @ excess + self.constant, []

    def recession(self) -> tuple[Sparse, Sparse, int]:
        return one_sided(np.where(self.y == 0, -1.0, 0.0))


class Poisson(Family):
    parameters = (
        {
            "rate": Range(lambda rate: (rate >= 0) & (rate < np.inf), "a finite number of 0 or more"),
            "log_rate": Range(lambda log_rate: log_rate < np.inf, "finite"),
        },
    )
    natural = ("log_rate",)
    support = Support(0, np.inf, True, "a whole number of 0 or more")

    @property
    def mean(self) -> Floats:
        return self.arguments["rate"] if "rate" in self.arguments else np.exp(self.arguments["log_rate"])

    rate = mean

    @property
    def log_rate(self) -> Floats:
        return self.arguments["log_rate"] if "log_rate" in self.arguments else np.log(self.arguments["rate"])

    @property
    def cov(self) -> Floats:
        return self.mean

    @property
    def mode(self) -> Floats:
        return np.floor(self.mean)

    def cdf(self, y: Floats) -> Floats:
        return np.where(y >= 0, gammaincc(np.floor(y) + 1, self.mean), 0.0)

    def _log_density(self, y: Floats) -> Floats:
        return np.asarray(np.where(y > 0, y * self.log_rate, 0.0) - self.mean - gammaln(y + 1))

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        return PoissonLikelihood.of(y, weight), cls.natural


def log_orderings(counts: Floats) -> Floats:
    """The log of each row's multinomial coefficient."""
    return np.asarray(gammaln(counts.sum(axis=-1) + 1) - gammaln(counts + 1).sum(axis=-1))


class Multinomial(Family):
    """The number of trials is that of the observed counts. Attributes describe one trial."""

    parameters = (
        {
            "p": Range(lambda p: (p >= 0) & sums_to_one(p), "a vector of probabilities that sum to 1"),
            "logits": Range(lambda logits: np.isfinite(logits.max(axis=-1)), "a finite vector"),
        },
    )
    natural = ("logits",)
    support = Support(0, np.inf, True, "a vector of whole numbers of 0 or more")
    rank = 1

    @property
    def logits(self) -> Floats:
        """Normalised: the logs of the probabilities."""
        given = self.arguments["logits"] if "logits" in self.arguments else np.log(self.arguments["p"])
        return np.asarray(log_softmax(given, axis=-1))

    @property
    def mean(self) -> Floats:
        return self.arguments["p"] if "p" in self.arguments else np.exp(self.logits)

    p = mean

    @property
    def cov(self) -> Floats:
        p = self.mean
        return p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])

    @property
    def mode(self) -> Floats:
        p = self.mean
        return np.asarray(np.arange(p.shape[1]) == p.argmax(axis=1)[:, None], dtype=float)

    def _log_density(self, y: Floats) -> Floats:
        return np.asarray(log_orderings(y) + np.where(y > 0, y * self.logits, 0.0).sum(axis=-1))

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        groups, counts = np.repeat(np.arange(len(y)), y.shape[1]), (weight[:, None] * y).ravel()
        return SoftmaxLikelihood(groups, np.zeros(y.size), counts, -float(weight @ log_orderings(y))), cls.natural
