"""A reweighted table's part in a derivative.

Its probabilities are p = q F(theta . f + nu), where nu keeps their sum at 1. A reward s on the outcomes moves them by
c e, where c = q F' and e is s + d theta . f less its mean under c: the residual of a regression on the features. The
same e says what a direct change in p is worth, since the multipliers then restore the constraints.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, as_dense
from maxentdsl.problem.blocks.tabulated.fitted import weighed
from maxentdsl.results.sampling.derivatives import Backward, Gradient, Matrix, scaled, times
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.values.graph import is_traced
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.variables.sampling import sample


class Reweighted:
    def __init__(self, law: Law) -> None:
        self.law, self.outcomes = law, law.joint.table[0]
        self.scores, found = weighed(law.theta, law.state, self.outcomes)
        self.curvatures, self.mass = found.slopes, found.slopes.sum() or 1.0
        self.prior = np.exp(self.outcomes.log_prior - law.state["log_prior_total"])
        self.centre = self.outcomes.features.sums(self.curvatures) / self.mass

    @cached_property
    def features(self) -> list[Matrix]:
        """The dense ones are centred, or else any that is far from 0 would lose its digits."""
        features = self.outcomes.features
        dense = np.asarray(features.dense) - self.centre[: len(features.dense), None]
        return [dense] if features.sparse is None else [dense, features.sparse.tocsr()]

    @property
    def left_over(self) -> Floats:
        """The means that `features` still have: 0 for the dense ones, which are centred."""
        return np.where(np.arange(len(self.centre)) < len(self.features[0]), 0, self.centre)

    def covariance(self) -> Floats:
        gram = self.outcomes.features.gram(self.curvatures, self.centre)
        return gram - self.mass * np.outer(self.left_over, self.left_over)

    def shift(self, reward: Gradient) -> Floats:
        """How the features' means move with theta held."""
        total: Floats = np.zeros(1)
        for left, right in reward:
            sums = right @ self.curvatures
            if isinstance(right, np.ndarray):
                right, sums = right - sums[:, None] / self.mass, 0 * sums
            weighted = scaled(right, self.curvatures)
            cross = np.hstack([as_dense(each @ weighted.T).T for each in self.features])
            total = total + times(left, cross - np.outer(sums, self.left_over))
        return total.T

    def residuals(self, reward: Gradient, thetas: Floats) -> Gradient:
        result, split = Gradient(), len(self.features[0])
        for left, right in [*reward, *zip(np.split(thetas.T, [split], axis=1), self.features, strict=False)]:
            if right.shape[0]:
                result.add(left, right)
        means = result.dotted(self.curvatures) + np.zeros((thetas.shape[1], 1))
        result.add(-means / self.mass, np.ones((1, len(self.prior))))
        return result

    def in_log_weights(self, residuals: Gradient) -> Gradient:
        """Raising log q_i moves p_j by p_i [i = j] - q_i p_j."""
        result, p = Gradient(), self.law.probabilities
        for left, right in residuals:
            result.add(left, scaled(right, p))
        result.add(-residuals.dotted(p), self.prior[None])
        return result

    def seed_bounds(self, residuals: Gradient, backward: Backward) -> None:
        """Where two limits are equally tight, the first has the derivative."""
        joint, outcomes = self.law.joint, self.outcomes
        if not any(is_traced(side) for limit in joint.ratio_limits for side in (limit.lower, limit.upper)):
            return
        with np.errstate(all="ignore"):
            slopes = [self.prior * each for each in outcomes.distance.bound_slopes(self.scores, outcomes.limits)]
        for limit in joint.ratio_limits:
            for side, tightest, slope in zip((limit.lower, limit.upper), outcomes.limits, slopes, strict=True):
                values = operand(sample(side, joint.points)).on((limit.axis, joint.points.axis))
                for k in range(limit.axis.size):
                    row = values.arranged(lambda data, k=k: data[k], (joint.points.axis,), ())  # type: ignore[misc]
                    own = np.where(row.data == tightest, slope, 0)
                    slope -= own
                    for left, right in residuals:
                        backward.seed(row, left, scaled(right, own))
