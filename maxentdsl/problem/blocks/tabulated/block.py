"""A distribution on listed outcomes: p = q exp(theta . f - A(theta)), with A(theta) = log sum of q exp(theta . f).

The block reads its outcomes only through functions, mapped over shards, that return small sums.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.tolerances import FACE_FALL, FACE_MASS
from maxentdsl.problem.blocks.conic import ConicForm, Gauge, Usage
from maxentdsl.problem.blocks.protocol import Audit, BlockFit, Curved, Tilt
from maxentdsl.problem.blocks.tabulated import ratio_bounds
from maxentdsl.problem.blocks.tabulated.conic import conic_form, evened
from maxentdsl.problem.blocks.tabulated.covariance import RoughCovariance, SparseCovariance, Weighted, covariance_factor
from maxentdsl.problem.blocks.tabulated.distances import KL, Distance
from maxentdsl.problem.blocks.tabulated.fitted import Face, FittedTable, exp_of_sum, faces_of
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes, Shards
from maxentdsl.problem.blocks.tabulated.ratio_bounds import Scored
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.operators.features import Sums
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.records import record

WIDE = 300  # features, nearly all sparse, from which their covariance is kept sparse


@dataclass(frozen=True)
class _Summary:
    size: int
    dense: int
    outcomes: int
    bounds: tuple[str, ...]
    log_total: float
    distance: Distance


@record
class _Tilted:
    """At one theta: p / q = F(scores + nu), and A'' is `mass` times a covariance about `centre`."""

    theta: Floats
    scored: Shards[Scored]
    nu: float
    tilt: Tilt
    mass: float
    centre: Floats


@record
class Tabulated(Curved):
    """Unless `normalise`, KL is taken from the prior's weights as they are, which makes it minus the entropy."""

    name: str
    shards: Shards[Outcomes]
    normalise: bool = True
    faces: tuple[Face, ...] = ()
    log_total: float | None = None  # of the prior's mass, if the outcomes hold only a part of it
    shape: tuple[int, ...] = ()  # if the outcomes are all the combinations of some variables, the last running fastest
    _latest: list[_Tilted] = field(default_factory=list, init=False, repr=False)  # a factor follows its tilt
    _rebuilt: list[FittedTable] = field(default_factory=list, init=False, repr=False)  # and reports an audit

    @cached_property
    def _summary(self) -> _Summary:
        parts = self.shards.map(_summarise)
        log_total = float(np.logaddexp.reduce([part.log_total for part in parts]))
        log_total = log_total if self.log_total is None else self.log_total
        return replace(parts[0], outcomes=sum(part.outcomes for part in parts), log_total=log_total)

    @cached_property
    def _live(self) -> Shards[Outcomes]:
        """The shards with no prior mass off the faces."""
        return self.shards.derive(_restrict, self.faces)

    @property
    def size(self) -> int:
        return self._summary.size

    @property
    def dense(self) -> int:
        """How many of the features are dense."""
        return self._summary.dense

    @property
    def outcomes(self) -> int:
        return self._summary.outcomes

    @property
    def cone(self) -> Cone:
        return self.distance.cone

    @property
    def distance(self) -> Distance:
        return self._summary.distance

    @property
    def plain(self) -> bool:
        """Whether p is the prior's exponential tilt."""
        return not self.bound_names and self.distance == KL

    @property
    def entries(self) -> int:
        return self.outcomes * self.size

    @property
    def bound_names(self) -> tuple[str, ...]:
        return self._summary.bounds

    def without(self, names: Collection[str]) -> Tabulated:
        return replace(self, shards=self.shards.derive(Outcomes.without, frozenset(names)))

    def bounds_fault(self) -> str | None:
        return self._fault

    @cached_property
    def _fault(self) -> str | None:
        return ratio_bounds.fault(self._live, self._summary.log_total) if self.bound_names else None

    def _tilted(self, theta: Floats) -> _Tilted:
        for known in self._latest[:]:
            if np.array_equal(known.theta, theta):
                return known
        log_total = self._summary.log_total
        with np.errstate(all="ignore"):
            if not self.plain:
                scored = self._live.derive(ratio_bounds.score, theta)
                start = log_total - float(np.logaddexp.reduce(scored.map(_log_mass)))
                nu = (
                    ratio_bounds.normaliser(scored, self.distance, start, log_total)
                    if np.isfinite(start) and not self._fault
                    else np.nan
                )
                parts = scored.map(_clipped_sums, nu, log_total)
                (total, gain, mass), (sums, free) = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
                value, mean, centre = gain - nu, sums / total, free / mass
            else:
                both = self._live.derive(_score_and_sum, theta)
                scored, merged = both.derive(_first), Sums.merge(both.map(_second), self.size)
                value = merged.shift + np.log(merged.total) - log_total
                nu, mass, mean = -value, 1.0, merged.features / merged.total
                centre = mean
        value = float(value) + (0.0 if self.normalise else log_total) if np.isfinite(value) else np.inf
        tilted = _Tilted(theta.copy(), scored, float(nu), Tilt(value, mean), float(mass), centre)
        self._latest[:] = [tilted]
        return tilted

    def tilt(self, theta: Floats) -> Tilt:
        return self._tilted(theta).tilt

    def _weighted(self, at: _Tilted) -> Shards[Weighted]:
        return at.scored.derive(_weigh, at.nu, self._summary.log_total, at.mass)

    def factor(self, theta: Floats) -> Floats:
        at = self._tilted(theta)
        factor: Floats = np.sqrt(at.mass) * covariance_factor(self._weighted(at), at.centre, self.dense, self.outcomes)
        return factor

    @property
    def cheap_factor(self) -> bool:
        return self.size < max(WIDE, 10 * self.dense)

    def hessian(self, theta: Floats) -> Hessian:
        if self.cheap_factor:
            return super().hessian(theta)
        at = self._tilted(theta)
        return SparseCovariance.of(self._weighted(at), at.centre, self.dense, at.mass)

    def rough_hessian(self, theta: Floats) -> Hessian:
        if self.dense < self.size:
            return self.hessian(theta)
        at = self._tilted(theta)
        return RoughCovariance.of(self._weighted(at), at.centre, at.mass)

    def rebuilt(self, theta: Floats, state: Mapping[str, Floats]) -> FittedTable:
        """The probabilities that are certified are the very ones that are reported."""
        known = next((each for each in self._rebuilt if each.theta is theta and each.state is state), None)
        self._rebuilt[:] = [known := known or FittedTable.of(self.shards, theta, state)]
        return known

    def audit(self, fit: BlockFit) -> Audit:
        table, log_total = self.rebuilt(fit.theta, fit.state), self._summary.log_total
        faces, mean = faces_of(fit.state), table.mean
        divergence = table.mean_log_ratio + (log_total if self.normalise else 0.0)

        def residual(over: tuple[Face, ...], theta: Floats, negligible: float) -> float:
            """Where theta is the fit's but for rounding, it is half the variance of the change in the scores."""
            change = np.abs(theta - fit.theta)
            if over is faces and change @ (np.abs(mean) + table.scales) <= negligible:
                return float(change @ table.scales) ** 2 / 2
            return abs(divergence + replace(self, faces=over).tilt(theta).value - float(theta @ mean))

        error = abs(table.total - 1) + abs(log_total - float(fit.state["log_prior_total"]))
        whole = partial(residual, ()) if faces else None
        return Audit(mean, divergence, partial(residual, faces), lambda: table.scales, error, whole)

    def support(self, direction: Floats) -> float:
        if self._fault:
            return -np.inf
        if not self.plain:
            return ratio_bounds.greatest_mean(self._live.derive(ratio_bounds.score, direction), self._summary.log_total)
        return max(self._live.map(_greatest_score, direction))

    def conic(self, usage: Usage) -> ConicForm:
        shards = [shard for shard in self._live.map(_possible) if len(shard.log_prior)]
        return conic_form(self.name, shards, self._summary.log_total, self.normalise)

    def gauge(self, usage: Usage) -> Gauge:
        return Curved.gauge(replace(self, shards=self.shards.derive(evened), log_total=None), usage)

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> Tabulated | None:
        """The block without the outcomes that Newton's method is driving to zero, if it is doing so.

        Towards an edge of the reachable moments, each step divides their mass by about e and leaves the others be.
        """
        if self.distance != KL:  # its ratios reach their bounds at finite multipliers, or never
            return None
        at = self._tilted(theta)
        if energy < FACE_FALL**2 and not self.bound_names:  # any outcome that falls so far adds to the energy
            rarest = np.exp(min(at.scored.map(_least_log_mass)) + at.nu - self._summary.log_total)
            if 10 * energy < rarest * FACE_FALL**2:
                return None
        face = Face(step.copy(), float(step @ at.centre) - FACE_FALL)
        count, mass, doubts = np.sum(at.scored.map(_off_face, face, at.nu, self._summary.log_total), axis=0)
        return replace(self, faces=(*self.faces, face)) if count and mass <= FACE_MASS and not doubts else None

    def subsample(self) -> Tabulated | None:
        """A random part of a big block, whose solution is a good start for the whole."""
        wanted = max(10_000, 200 * self.size, self.outcomes // 32)
        if self.outcomes < 8 * wanted or self.scalable:
            return None
        sample = replace(self, shards=self.shards.derive(_stand_in, wanted / self.outcomes).kept())
        return sample if sample._summary.log_total > -np.inf and not sample._fault else None

    def _log_normaliser(self, theta: Floats) -> float:
        return -self._tilted(theta).nu

    def state(self, theta: Floats) -> Mapping[str, Floats]:
        """What `log_ratio` needs beside theta."""
        return {
            "log_prior_total": np.array(self._summary.log_total),
            "log_normaliser": np.array(self._log_normaliser(theta)),
            "face_directions": np.array([face.direction for face in self.faces]).reshape(len(self.faces), self.size),
            "face_thresholds": np.array([face.threshold for face in self.faces]),
        }


def log_sum_exp(logs: Floats) -> float:
    peak = float(logs.max(initial=-np.inf))
    if not np.isfinite(peak):
        return peak
    return peak + float(np.log(logs.size if logs.min() == peak else np.exp(logs - peak).sum()))


def sample_of(outcomes: Outcomes, share: float) -> Outcomes:
    """One outcome at random from each run of 1 / share."""
    count = len(outcomes.log_prior)
    edges = np.linspace(0, count, int(np.ceil(share * count)) + 1).astype(np.intp)
    return outcomes if share >= 1 else outcomes.take(np.random.default_rng(count).integers(edges[:-1], edges[1:]))


def _stand_in(outcomes: Outcomes, share: float) -> Outcomes:
    """A sample that has the prior mass of those left out too."""
    sample = sample_of(outcomes, share)
    return replace(sample, log_prior=sample.log_prior - np.log(share))


def _summarise(outcomes: Outcomes) -> _Summary:
    features, names = outcomes.features, tuple(dict.fromkeys(bound.name for bound in outcomes.bounds))
    return _Summary(
        features.size, len(features.dense), features.outcomes, names, log_sum_exp(outcomes.log_prior), outcomes.distance
    )


def _restrict(outcomes: Outcomes, faces: tuple[Face, ...]) -> Outcomes:
    for face in faces:
        outcomes = replace(outcomes, log_prior=outcomes.log_prior + face.excludes(outcomes.features))
    return outcomes


def _possible(outcomes: Outcomes) -> Outcomes:
    live = outcomes.log_prior > -np.inf
    return outcomes if live.all() else outcomes.take(np.flatnonzero(live))


def _score_and_sum(outcomes: Outcomes, theta: Floats) -> tuple[Scored, Sums]:
    with np.errstate(over="ignore", invalid="ignore"):
        scores, sums = outcomes.features.tilted(theta, outcomes.log_prior)
    return Scored(outcomes, scores), sums


def _first(pair: tuple[Scored, Sums]) -> Scored:
    return pair[0]


def _second(pair: tuple[Scored, Sums]) -> Sums:
    return pair[1]


def _log_mass(shard: Scored) -> float:
    return log_sum_exp(shard.outcomes.log_prior + shard.scores)


def _least_log_mass(shard: Scored) -> float:
    logs = shard.outcomes.log_prior + shard.scores
    return float(logs.min(initial=np.inf, where=logs > -np.inf))


def _clipped_sums(shard: Scored, nu: float, log_total: float) -> tuple[Floats, Floats]:
    """The total mass, the sum of the conjugates q phi*(u) and the total curvature; and the features' sums."""
    found, features = ratio_bounds.weighed(shard, nu, log_total), shard.outcomes.features
    masses, weights = found.masses, ratio_bounds.curvature_weights(found, shard, log_total)
    gain = masses @ np.where(masses != 0, shard.scores + nu, 0) - found.costs.sum()
    return np.array([masses.sum(), gain, weights.sum()]), np.array([features.sums(masses), features.sums(weights)])


def _weigh(shard: Scored, nu: float, log_total: float, mass: float) -> Weighted:
    outcomes = shard.outcomes
    if outcomes.plain:
        return Weighted(outcomes.features, exp_of_sum(shard.scores, outcomes.log_prior, nu - log_total))
    found = ratio_bounds.weighed(shard, nu, log_total)
    return Weighted(outcomes.features, ratio_bounds.curvature_weights(found, shard, log_total) / mass)


def _greatest_score(outcomes: Outcomes, direction: Floats) -> float:
    return float(outcomes.features.scores(direction).max(initial=-np.inf, where=outcomes.log_prior > -np.inf))


def _off_face(shard: Scored, face: Face, nu: float, log_total: float) -> tuple[float, float, float]:
    """How many outcomes the face drops, their mass, and how many have a floor or are on neither side clearly."""
    outcomes = shard.outcomes
    height = np.where(outcomes.log_prior > -np.inf, outcomes.features.scores(face.direction) - face.threshold, np.inf)
    off = height < 0
    mass = ratio_bounds.weighed(shard, nu, log_total).masses @ off
    return float(off.sum()), float(mass), float(np.sum(np.where(off, outcomes.limits[0] > 0, height < FACE_FALL / 2)))
