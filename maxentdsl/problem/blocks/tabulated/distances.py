"""How far a table's probabilities p are from its prior q: the sum of q phi(r), for the ratios r = p / q.

These are Deville and Särndal's calibration distances. At the score u, an outcome has the ratio r = F(u) that makes
u r - phi(r) largest within its bounds. F(0) = F'(0) = 1 for all of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from maxentdsl.arrays import Conic, Floats
from maxentdsl.numerics.special import expit, rel_entr
from maxentdsl.problem.cones import Cone
from maxentdsl.records import record

Limits: TypeAlias = tuple[Floats, Floats]  # on the ratios


@record
class Weighed:
    """For each outcome: q F(u), q F'(u) and q phi(F(u))."""

    masses: Floats
    slopes: Floats
    costs: Floats


@dataclass(frozen=True)
class Distance(ABC):
    name: ClassVar[str]
    cone: ClassVar[Cone] = "exp"
    floor: ClassVar[float] = 0.0  # of a ratio that nothing bounds
    reach: ClassVar[float] = 2.0  # no probability is so large in size
    link: ClassVar[str]  # F, for `explain`

    @abstractmethod
    def weighed(self, scores: Floats, log_prior: Floats, limits: Limits) -> Weighed:
        """The prior is normalised."""

    def shift(self, mass: float, slope: float) -> float:
        """Newton's change to all the scores, for the masses to add up to 1."""
        return (1 - mass) / slope

    def bound_slopes(self, scores: Floats, limits: Limits) -> tuple[Floats, Floats]:
        """The derivatives of F in the lower and in the upper bound."""
        free = self.weighed(scores, 0 * scores, (np.array(self.floor), np.array(np.inf))).masses
        return (free < limits[0]).astype(float), (free > limits[1]).astype(float)

    def fault(self, limits: Limits) -> str | None:
        """Why the distance is not defined with these bounds."""
        return None

    @abstractmethod
    def conic(self, name: str, p: Conic, log_prior: Floats, limits: Limits) -> tuple[Conic, list[Conic]]:
        """The distance in cvxpy, with its constraints."""


class Entropic(Distance):
    """phi = r log r - r + 1, which makes the distance KL."""

    name, link = "kl", "exp(u)"

    def weighed(self, scores: Floats, log_prior: Floats, limits: Limits) -> Weighed:
        with np.errstate(all="ignore"):
            logs = np.clip(scores, np.log(limits[0]), np.log(np.maximum(limits[1], 0)))
            masses = np.exp(np.minimum(logs + log_prior, 50))
            costs = masses * np.where(masses > 0, logs - 1, 0) + np.exp(log_prior)
        return Weighed(masses, masses * (logs == scores), costs)

    def shift(self, mass: float, slope: float) -> float:
        """The total is piecewise linear in the exponential of the shift, so this ends exactly."""
        room = 1 - (mass - slope)
        return float(np.log(room) - np.log(slope)) if room > 0 else np.nan

    def conic(self, name: str, p: Conic, log_prior: Floats, limits: Limits) -> tuple[Conic, list[Conic]]:
        """With n outcomes, t >= p log(n p) is one cone for each, and KL is the least sum of t - p log(n q).

        The factor n gives a cone's three entries one size. The explicit t keeps the cost finite where a solver leaves p
        just below zero.
        """
        import cvxpy as cp

        n = len(log_prior)
        t = cp.Variable(n, f"{name}.entropy")
        return cp.sum(t) - (log_prior + np.log(n)) @ p, [cp.ExpCone(-t, p, np.full(n, 1 / n))]


class ChiSquare(Distance):
    """phi = (r - 1)^2 / 2, which gives the regression estimator."""

    name, link, cone, floor = "linear", "1 + u", "qp", -np.inf
    reach = 1e8  # or else the weights would cancel to fewer digits than a certificate needs

    def weighed(self, scores: Floats, log_prior: Floats, limits: Limits) -> Weighed:
        prior, ratios = np.exp(log_prior), np.clip(1 + scores, *limits)
        return Weighed(prior * ratios, prior * (ratios == 1 + scores), prior * (ratios - 1) ** 2 / 2)

    def conic(self, name: str, p: Conic, log_prior: Floats, limits: Limits) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(np.exp(-log_prior / 2), p - np.exp(log_prior))) / 2, []


class Logistic(Distance):
    """With bounds L < 1 < U, F(u) = L + (U - L) expit(A u + log(a / b)), where a = 1 - L, b = U - 1, A = 1/a + 1/b."""

    name, link = "logit", "L + (U - L) / (1 + (U - 1) / (1 - L) * exp(-u * (U - L) / ((1 - L) * (U - 1))))"
    floor, reach = ChiSquare.floor, ChiSquare.reach

    @staticmethod
    def parts(scores: Floats, limits: Limits) -> tuple[Floats, Floats, Floats, Floats]:
        """a, b, and the shares of the way from L and to U."""
        a, b = (np.where((each > 0) & (each < np.inf), each, 1.0) for each in (1 - limits[0], limits[1] - 1))
        logits = scores * (1 / a + 1 / b) + np.log(a / b)
        return a, b, expit(logits), expit(-logits)

    def weighed(self, scores: Floats, log_prior: Floats, limits: Limits) -> Weighed:
        prior, (a, b, up, down) = np.exp(log_prior), self.parts(scores, limits)
        costs = (rel_entr((a + b) * up, a) + rel_entr((a + b) * down, b)) / (1 / a + 1 / b)
        return Weighed(prior * (1 - a + (a + b) * up), prior * (a + b) ** 2 / (a * b) * up * down, prior * costs)

    def bound_slopes(self, scores: Floats, limits: Limits) -> tuple[Floats, Floats]:
        a, b, up, down = self.parts(scores, limits)
        spread = (a + b) * up * down
        return down + spread * (scores / a - 1) / a, up - spread * (scores / b + 1) / b

    def fault(self, limits: Limits) -> str | None:
        if not np.isfinite(limits[1]).all() or not np.isfinite(limits[0]).all():
            return "needs both bounds, as in `0.5 <= ratio(x) <= 2`"
        inside = (limits[0] < 1).all() and (limits[1] > 1).all()
        return None if inside else "needs each prior weight, scaled to the total, to lie strictly between its bounds"

    def conic(self, name: str, p: Conic, log_prior: Floats, limits: Limits) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        prior, (a, b, _, _) = np.exp(log_prior), self.parts(0 * log_prior, limits)
        change, t = cp.multiply(1 / prior, p) - 1, cp.Variable((2, len(prior)), f"{name}.entropy")
        cones = [cp.ExpCone(-t[0], a + change, a + 0 * prior), cp.ExpCone(-t[1], b - change, b + 0 * prior)]
        return (prior / (1 / a + 1 / b)) @ (t[0] + t[1]), cones


KL = Entropic()
DISTANCES = {each.name: each for each in (KL, ChiSquare(), Logistic())}
