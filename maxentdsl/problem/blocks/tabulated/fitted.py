"""A fitted table, rebuilt outcome by outcome from its theta and its state, for the certificate and for reports."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from operator import itemgetter

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.tolerances import SPECK, STILL
from maxentdsl.problem.blocks.tabulated.distances import KL, Weighed
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes, Shards
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.operators.indicators import Indicators
from maxentdsl.records import record
from maxentdsl.threads import chunks, in_parallel

SAMPLED = 1024  # outcomes of a shard: a scale needs no more than a digit


@record
class Face:
    """The outcomes with direction . f >= threshold. All others have probability zero."""

    direction: Floats
    threshold: float

    def excludes(self, features: Features) -> Floats:
        """-inf for an outcome off the face, and 0 for one on it."""
        return np.where(features.scores(self.direction) < self.threshold, -np.inf, 0.0)


def faces_of(state: Mapping[str, Floats]) -> tuple[Face, ...]:
    return tuple(map(Face, state["face_directions"], map(float, state["face_thresholds"])))


def log_ratio(theta: Floats, state: Mapping[str, Floats], outcomes: Outcomes) -> Floats:
    """log p - log_prior for any outcomes, in the domain or not. The ratio that bounds refer to is the prior's total
    times greater."""
    logs = outcomes.features.scores(theta)
    logs -= state["log_normaliser"]
    if outcomes.bounds:
        np.clip(logs, *outcomes.log_limits, out=logs)
    for face in faces_of(state):
        logs += face.excludes(outcomes.features)
    logs -= state["log_prior_total"]
    return logs


def weighed(theta: Floats, state: Mapping[str, Floats], outcomes: Outcomes) -> tuple[Floats, Weighed]:
    """The scores, and what any distance makes of them. Only KL has faces."""
    scores, log_prior = outcomes.features.scores(theta) - state["log_normaliser"], outcomes.log_prior
    for face in faces_of(state):
        log_prior = log_prior + face.excludes(outcomes.features)
    with np.errstate(all="ignore"):
        return scores, outcomes.distance.weighed(scores, log_prior - state["log_prior_total"], outcomes.limits)


def masses_of(theta: Floats, state: Mapping[str, Floats], outcomes: Outcomes) -> Floats:
    if outcomes.distance == KL:
        return exp_of_sum(log_ratio(theta, state, outcomes), outcomes.log_prior)
    return weighed(theta, state, outcomes)[1].masses


def log_masses_of(outcomes: Outcomes, theta: Floats, state: Mapping[str, Floats]) -> Floats:
    """Under KL. They stay finite in a far tail, where the masses underflow."""
    with np.errstate(invalid="ignore"):
        return np.where(outcomes.log_prior > -np.inf, log_ratio(theta, state, outcomes) + outcomes.log_prior, -np.inf)


def exp_of_sum(first: Floats, second: Floats, shift: float = 0.0) -> Floats:
    """exp(first + second + shift), and 0 wherever `second` is -inf."""
    result = np.zeros(len(first))

    def fill(chunk: slice) -> None:
        logs, live = first[chunk] + second[chunk] + shift, second[chunk] > -np.inf
        np.exp(logs, out=result[chunk], where=True if live.all() else live)

    in_parallel(fill, chunks(len(result), 4))
    return result


@record
class FittedTable:
    """The masses' `total` misses 1 by the rounding of the logs, which would spoil the mean of a feature far from 0."""

    theta: Floats
    state: Mapping[str, Floats]
    outcomes: Shards[Outcomes]
    masses: Shards[Floats]
    total: float
    mean: Floats
    mean_log_ratio: float

    @staticmethod
    def of(outcomes: Shards[Outcomes], theta: Floats, state: Mapping[str, Floats]) -> FittedTable:
        both = outcomes.derive(_rebuild, theta, state).kept()
        sums = np.sum(both.map(itemgetter(1)), axis=0)
        total, masses = float(sums[0]), both.derive(itemgetter(0))
        return FittedTable(
            theta, state, outcomes, masses, total, sums[2:] / total, float(sums[1] / total - np.log(total))
        )

    @cached_property
    def probabilities(self) -> Shards[Floats]:
        return self.masses.derive(np.divide, self.total)

    @cached_property
    def scales(self) -> Floats:
        """Standard deviations of dense features and root mean squares of sparse ones; positive even for a constant."""
        parts = self.outcomes.beside(self.masses).map(_deviations, self.mean)
        mass, absolute, squared, medians, sparse = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        spread = np.minimum(np.sqrt(squared / mass), SPECK * absolute / mass) if mass else 0.0
        shares = np.abs(self.mean[len(medians) :]) + STILL**2  # an indicator is its own square
        return np.append(spread + STILL * medians / len(parts), np.sqrt(np.where(sparse > 0, sparse, shares)))


def _rebuild(outcomes: Outcomes, theta: Floats, state: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """The masses and their sums, from one reading of the features."""
    masses = np.empty(len(outcomes.log_prior))

    def fill(run: slice) -> Floats:
        masses[run], sums = _masses_and_sums(outcomes.take(run), theta, state)
        return sums

    return masses, np.sum(in_parallel(fill, outcomes.features.runs), axis=0)


def _masses_and_sums(outcomes: Outcomes, theta: Floats, state: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """The masses; and their total, their distance less the log of the prior's total, and their sums of the features."""
    if outcomes.distance == KL:
        logs = log_ratio(theta, state, outcomes)
        masses = exp_of_sum(logs, outcomes.log_prior)
        if not np.isfinite(weighted := masses @ logs):
            weighted = masses @ np.where(masses > 0, logs, 0)
    else:
        found = weighed(theta, state, outcomes)[1]
        masses, weighted = found.masses, found.costs.sum() - found.masses.sum() * state["log_prior_total"]
    impossible = np.any(crossed := np.greater(*outcomes.limits)) and np.any(crossed & (masses > 0))
    return masses, np.r_[np.inf if impossible else masses.sum(), weighted, outcomes.features.sums(masses)]


def _deviations(shard: tuple[Outcomes, Floats], mean: Floats) -> tuple[Floats, ...]:
    """A sample's mass, its dense features' absolute and squared deviations and median sizes; all sparse squares."""
    features, masses = shard[0].features, shard[1] if shard[0].distance == KL else np.abs(shard[1])
    live = np.flatnonzero(masses > 0) if len(features.dense) else np.arange(0)
    chosen = live[:: 1 + len(live) // SAMPLED]
    dense, weights = features.dense[:, chosen], masses[chosen]
    distances = np.abs(dense - mean[: len(dense), None])
    medians = np.sort(np.abs(dense))[:, (len(chosen) - 1) // 2] if len(chosen) else np.zeros(len(dense))
    squares = np.zeros(features.size - len(dense))
    if not isinstance(features.sparse, Indicators | None):
        squares = features.sparse.power(2) @ masses
    return weights.sum(), distances @ weights, (distances * weights * distances).sum(axis=1), medians, squares
