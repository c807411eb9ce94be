"""The Normal family: density proportional to exp(h . y - y' P y / 2), with information h = P mean and precision P.

Any location (`mean`, `information`) goes with any spread (`sd`, `cov`, `precision`). An outcome is a vector if the
spread is a matrix; otherwise components are independent.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.errors import SpecError
from maxentdsl.numerics.matrices import apply, cholesky, distinct, invert_lower, is_finite, log_diagonal
from maxentdsl.numerics.special import ndtr
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.families.base import FINITE, POSITIVE, Arguments, Family, Range, Shapes, Support, describe
from maxentdsl.problem.families.normal_costs import LOG_TAU, LocationLikelihood, MatrixLikelihood, ScalarLikelihood


def _positive_definite(spread: Floats) -> Mask:
    if spread.ndim == 1:
        return POSITIVE.contains(spread)
    matrices = distinct(spread)
    sd = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))
    symmetric = (np.abs(matrices - matrices.mT) <= 1e-9 * sd[:, :, None] * sd[:, None, :]).all(axis=(1, 2))
    return np.broadcast_to(symmetric & is_finite(cholesky(matrices)), len(spread))


_DEFINITE = Range(_positive_definite, "positive definite")


class Normal(Family):
    parameters = ({"mean": FINITE, "information": FINITE}, {"sd": POSITIVE, "cov": _DEFINITE, "precision": _DEFINITE})
    natural = ("mean", "information", "precision")
    not_convex = ("sd", "cov")
    support = Support(-np.inf, np.inf, False, "a finite number")

    @classmethod
    def of(cls, arguments: Arguments) -> Normal:
        spread = next((value for value in arguments.values() if value.ndim == 3), None)
        if spread is None:
            return Normal(arguments)
        widened = {
            k: np.broadcast_to(v[:, None], (len(v), spread.shape[1])) for k, v in arguments.items() if v.ndim == 1
        }
        return VectorNormal({**arguments, **widened})

    @classmethod
    def event_rank(cls, shapes: Shapes) -> int:
        cls._check_names(shapes)
        location, spread = (next(name for name in ways if name in shapes) for ways in cls.parameters)
        shape = shapes[spread]
        if len(shape) < 2 or (spread == "sd" and shapes[location] == shape):
            return super().event_rank(shapes)
        if spread == "sd":
            raise SpecError("`sd` of Normal cannot be a matrix", hint="Give a covariance matrix as `cov = ...`.")
        if shape != (shape[0], shape[0]):
            raise SpecError(f"`{spread}` of Normal must be a square matrix, not {describe(shape)}")
        if shapes[location] not in ((), shape[:1]):
            raise SpecError(
                f"the arguments of Normal do not match: `{location}` is {describe(shapes[location])} "
                f"and `{spread}` is {describe(shape)}"
            )
        return 1

    @cached_property
    def whitener(self) -> Floats:
        """W with W'W = P."""
        if "precision" in self.arguments:
            return np.sqrt(self.arguments["precision"])
        return 1 / (self.arguments["sd"] if "sd" in self.arguments else np.sqrt(self.arguments["cov"]))

    def _times(self, spread: Floats, location: Floats) -> Floats:
        return spread * location

    @property
    def precision(self) -> Floats:
        return self.whitener**2

    @property
    def cov(self) -> Floats:
        return 1 / self.precision

    @property
    def log_peak(self) -> Floats:
        """The log-density at the mean."""
        return np.log(self.whitener) - LOG_TAU / 2

    @property
    def mean(self) -> Floats:
        if "mean" in self.arguments:
            return self.arguments["mean"]
        return self._times(self.cov, self.arguments["information"])

    mode = mean

    @property
    def information(self) -> Floats:
        return self._times(self.precision, self.mean)

    def cdf(self, y: Floats) -> Floats:
        return np.asarray(ndtr((y - self.mean) / self.sd))

    def _log_density(self, y: Floats) -> Floats:
        return self.log_peak - (self.whitener * (y - self.mean)) ** 2 / 2

    @classmethod
    def _likelihood(
        cls, unknown: tuple[str, ...], constants: Arguments, y: Floats, weight: Floats
    ) -> tuple[Likelihood, tuple[str, ...]]:
        if "precision" not in unknown:
            fixed = cls.of({**constants, "mean": y})
            constant = -float((weight * fixed.log_peak).sum())
            if "mean" in unknown:
                return LocationLikelihood.of(y, fixed.precision, weight, constant), unknown
            return LocationLikelihood.of(fixed.information, fixed.cov, weight, constant), unknown
        if "mean" in unknown:
            raise SpecError(
                "the mean and the precision of a Normal cannot both hold unknowns, because the fit would not be convex",
                hint="Write `Normal(information = ..., precision = ...)`: the information is precision times mean.",
            )
        kind = ScalarLikelihood if y.ndim == 1 else MatrixLikelihood
        if "mean" in constants:
            return kind((y.T - constants["mean"].T).T, weight, centred=True), ("precision",)
        return kind(y, weight, centred=False), ("information", "precision")


class VectorNormal(Normal):
    """Matrices keep a batch of one where the spread is a broadcast constant."""

    rank = 1

    @cached_property
    def whitener(self) -> Floats:
        if "precision" in self.arguments:
            return cholesky(distinct(self.arguments["precision"])).mT
        return invert_lower(cholesky(distinct(self.arguments["cov"])))

    def _times(self, spread: Floats, location: Floats) -> Floats:
        return apply(spread, location)

    @property
    def precision(self) -> Floats:
        return self.whitener.mT @ self.whitener

    @property
    def cov(self) -> Floats:
        if "cov" in self.arguments:
            return distinct(self.arguments["cov"])
        root = invert_lower(self.whitener.mT)
        return root.mT @ root

    @property
    def log_peak(self) -> Floats:
        return np.asarray(log_diagonal(self.whitener) - self.whitener.shape[1] * LOG_TAU / 2)

    def _log_density(self, y: Floats) -> Floats:
        return np.asarray(self.log_peak - (apply(self.whitener, y - self.mean) ** 2).sum(axis=-1) / 2)
