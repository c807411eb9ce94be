"""A whole model as an unknown, under the Jeffreys measure times the likelihood of some observations.

log p(x | parameters) = T(x) . f(parameters) + log_base(x), and the block's moments are E[f]. A tilt by theta adds
theta to the observations' summed statistics s, so the model stays in its conjugate family and

    A(theta) = log Z(s + theta) - log Z(s),

where Z is that family's normaliser. Throughout, n is the total weight and X the weighted sum of observations.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.errors import SpecError, Unbounded, did_you_mean
from maxentdsl.numerics.special import polygamma
from maxentdsl.problem.blocks.conic import ConicForm, Usage
from maxentdsl.problem.blocks.protocol import Curved, Tilt
from maxentdsl.problem.cones import Cone, not_conic
from maxentdsl.problem.families.base import Family, listed


class Conjugate(Curved):
    """A subclass works on `sums`, the statistics of the prior's observations plus theta."""

    attains_support = False
    family: ClassVar[type[Family]]
    attributes: ClassVar[tuple[str, ...]]
    max_dimension: ClassVar[int] = 2_000  # the Hessian is dense

    def __init__(self, name: str, observations: Floats, strength: float, copies: Floats | None = None) -> None:
        copies = np.ones(len(observations)) if copies is None else copies
        self.name, self.dimension = name, observations.shape[1]
        self._prepare(observations[copies > 0], strength)
        self.prior = strength * self._summed(observations, copies)

    def named(self, name: str) -> Conjugate:
        """Another block with the same prior."""
        other = copy.copy(self)
        other.name = name
        return other

    def _prepare(self, observations: Floats, strength: float) -> None:
        """Refuse an improper prior, and choose the units of the statistics."""

    def _summed(self, observations: Floats, copies: Floats) -> Floats:
        return np.asarray(copies @ self.statistics(observations)[0])

    def _improper(self, cause: str, hint: str) -> SpecError:
        return SpecError(f"the Conjugate prior of `{self.name}` is improper: {cause}", hint=hint)

    @property
    def size(self) -> int:
        return len(self.prior)

    @property
    def cone(self) -> Cone:
        return "smooth"

    def outside(self, x: Floats) -> Mask:
        return self.family.outside(x)

    @abstractmethod
    def statistics(self, x: Floats) -> tuple[Floats, Floats]:
        """T (m, size) and log_base (m,) at points (m, d), so that E[logp(model, x)] = T @ mu + log_base."""

    @abstractmethod
    def _normaliser(self, sums: Floats) -> tuple[float, Floats] | None:
        """log Z and its gradient; None where Z is infinite."""

    @cached_property
    def _prior_log_normaliser(self) -> float:
        normaliser = self._normaliser(self.prior)
        assert normaliser is not None
        return normaliser[0]

    def tilt(self, theta: Floats) -> Tilt:
        normaliser = self._normaliser(self.prior + theta)
        if normaliser is None:
            return Tilt(np.inf, np.full(self.size, np.nan))
        return Tilt(normaliser[0] - self._prior_log_normaliser, normaliser[1])

    def attribute(self, theta: Floats, name: str) -> Floats:
        """A posterior mean, of shape (d,) or (d, d); inf if it does not exist."""
        if name not in self.attributes:
            hint = did_you_mean(name, self.attributes) or f"It has {listed(self.attributes, 'and')}."
            raise SpecError(f"a Conjugate {self.family.__name__} model has no `.{name}`", hint=hint)
        return self._posterior_mean(self.prior + theta, name)

    @abstractmethod
    def _posterior_mean(self, sums: Floats, name: str) -> Floats: ...

    @abstractmethod
    def marginals(self, theta: Floats) -> Any:
        """The components of a new observation, as a distribution of `scipy.stats`."""

    def log_predictive(self, theta: Floats, x: Floats) -> Floats:
        """At points (m, d): A(theta + T) - A(theta) + log_base."""
        marginals = self.marginals(theta)
        return np.asarray((marginals.logpmf if self.family.support.integer else marginals.logpdf)(x).sum(axis=1))

    def conic(self, usage: Usage) -> ConicForm:
        if usage.added_weight is not None:
            return self.conic_at(usage.added_weight)
        unless = ", unless a Flat bias fixes its total weight," if self.weight is not None else ""
        raise not_conic(f"the Conjugate model `{self.name}`{unless}")

    def conic_at(self, added_weight: float) -> ConicForm:
        """The conic form for a problem whose Flat unknowns force theta[weight] = added_weight.

        It is the conjugate of A with n frozen wherever n is not just an entry of the summed statistics. That
        function equals A at every theta that the problem allows, so the optimal value and the multipliers are
        the true ones, as is every moment but one: `mean[weight]` lacks A's derivative in the frozen n, and the
        Flat unknowns absorb the difference. The true moments are `tilt(theta).mean`.
        """
        raise not_conic(f"the Conjugate model `{self.name}`")

    def _fixed_weight(self, added_weight: float, least: float) -> float:
        total = float(self.prior[0]) + added_weight
        if total <= least:
            raise Unbounded(f"no optimum is attained: the model `{self.name}` is left with a weight of {total:g}")
        return total


def with_ones(x: Floats) -> Floats:
    return np.column_stack([np.ones(len(x)), x])


def trigamma_excess(a: Floats) -> Floats:
    """trigamma(a) - 1 / a, by its series where the difference would cancel."""
    return np.where(a > 1e4, (0.5 + 1 / (6 * a)) / a**2, polygamma(1, a) - 1 / a)
