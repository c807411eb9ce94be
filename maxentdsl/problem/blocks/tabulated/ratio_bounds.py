"""A tabulated block with bounds lo <= p / q <= hi, where q is the normalised prior, or with another distance than KL.

With scores s = theta . f, the tilt is p = q F(s + nu), where nu makes p sum to 1. Then

    A(theta) = sum of p s - q phi(p / q),

and A'' is the scatter of the outcomes about their own mean, under the weights q F'. Those are 0 where F is clipped.
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.tabulated.distances import KL, Distance, Weighed
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes, Shards
from maxentdsl.records import record

SLACK = 1e-12  # in the total probability
CLIPPED_CURVATURE = 1e-7  # what a clipped outcome counts for in the Hessian, which would otherwise lose rank
BINS = 1024


@record
class Scored:
    """A shard with theta . f for each outcome."""

    outcomes: Outcomes
    scores: Floats


def score(outcomes: Outcomes, theta: Floats) -> Scored:
    return Scored(outcomes, outcomes.features.scores(theta))


def weighed(shard: Scored, nu: float, log_total: float) -> Weighed:
    outcomes = shard.outcomes
    return outcomes.distance.weighed(shard.scores + nu, outcomes.log_prior - log_total, outcomes.limits)


def curvature_weights(found: Weighed, shard: Scored, log_total: float) -> Floats:
    sizes = found.masses if shard.outcomes.distance == KL else np.exp(shard.outcomes.log_prior - log_total)
    return np.maximum(found.slopes, CLIPPED_CURVATURE * sizes)


def _masses(shard: Scored, nu: float, log_total: float) -> tuple[float, float]:
    found = weighed(shard, nu, log_total)
    return float(found.masses.sum()), float(found.slopes.sum())


def normaliser(shards: Shards[Scored], distance: Distance, nu: float, log_total: float) -> float:
    """The nu at which p sums to 1, by Newton's method within a bracket."""
    low, high, reach = -np.inf, np.inf, 1.0
    for _ in range(200):
        mass, free = np.sum(shards.map(_masses, nu, log_total), axis=0)
        if abs(mass - 1) <= SLACK:
            break
        low, high = (nu, high) if mass < 1 else (low, nu)
        guess = nu + distance.shift(mass, free) if free > SLACK * (distance != KL) else np.nan
        if guess != nu and not low < guess < high:
            reach *= 4
            guess = (low + high) / 2 if np.isfinite(high - low) else nu + np.sign(1 - mass) * reach
        if guess in (low, high):
            break
        nu = float(guess)
    return nu


def _bound_masses(outcomes: Outcomes, log_total: float) -> list[Floats]:
    """Each outcome's probability at its lower and at its upper bound."""
    with np.errstate(all="ignore"):
        masses = [
            np.sign(side) * np.exp(outcomes.log_prior - log_total + np.log(abs(side))) for side in outcomes.limits
        ]
    return [np.where(outcomes.log_prior > -np.inf, each, 0) for each in masses]


def _mass_limits(outcomes: Outcomes, log_total: float) -> tuple[Floats, Floats]:
    reach = outcomes.distance.reach
    least, most = (
        np.clip(each, max(outcomes.distance.floor, -reach), reach) for each in _bound_masses(outcomes, log_total)
    )
    return least, most


def _extent(outcomes: Outcomes, log_total: float) -> tuple[float, float, float]:
    """How many outcomes have crossed bounds, and the averages of the lower and of the upper bounds."""
    least, most = _bound_masses(outcomes, log_total)
    crossed = (outcomes.log_prior > -np.inf) & np.greater(*outcomes.limits)
    return float(crossed.sum()), float(least.sum()), float(most.sum())


def fault(shards: Shards[Outcomes], log_total: float) -> str | None:
    """Why no distribution keeps to the bounds, if none does."""
    crossed, least, most = np.sum(shards.map(_extent, log_total), axis=0)
    if crossed:
        return f"the ratio's floor is above its cap for {crossed:,.0f} of the outcomes"
    if least > 1 + SLACK / 2:
        return f"ratio averages 1, so a floor that averages {least:.12g} cannot hold"
    if most < 1 - SLACK / 2:
        return f"ratio averages 1, so a cap that averages {most:.12g} cannot hold"
    return None


def _floor_mass(shard: Scored, log_total: float) -> float:
    return float(_mass_limits(shard.outcomes, log_total)[0].sum())


def _room(shard: Scored, log_total: float) -> Floats:
    least, most = _mass_limits(shard.outcomes, log_total)
    return np.compress(most > least, np.stack([shard.scores, most - least]), axis=1)


def _range(room: Floats) -> tuple[float, float]:
    return float(room[0].min(initial=np.inf)), float(room[0].max(initial=-np.inf))


def _bins(room: Floats, low: float, high: float) -> Floats:
    """Bins count down from the highest score."""
    bins: Floats = np.floor((high - room[0]) / (high - low) * (BINS - 1))
    return bins


def _histogram(room: Floats, low: float, high: float) -> Floats:
    return np.bincount(_bins(room, low, high).astype(np.intp), room[1], BINS).astype(float)


def _in_bin(room: Floats, low: float, high: float, chosen: int) -> Floats:
    return np.compress(_bins(room, low, high) == chosen, room, axis=1)


def _excess(shard: Scored, level: float, log_total: float) -> float:
    least, most = _mass_limits(shard.outcomes, log_total)
    above = shard.scores - level
    return float(most @ np.maximum(above, 0) + least @ np.minimum(above, 0))


def greatest_mean(shards: Shards[Scored], log_total: float) -> float:
    """The greatest mean score within the bounds: outcomes above some level are at their caps, and the rest at floors.

    By duality any level gives an upper bound. The best is a weighted quantile, found by ever narrower histograms.
    """
    spare, rooms, level = 1 - sum(shards.map(_floor_mass, log_total)), shards.derive(_room, log_total), 0.0
    while True:
        ranges = np.array(rooms.map(_range))
        low, high = float(ranges[:, 0].min()), float(ranges[:, 1].max())
        level = high if low <= high else level
        if not 0 < high - low < np.inf:
            return level + sum(shards.map(_excess, level, log_total))
        filled = np.cumsum(np.sum(rooms.map(_histogram, low, high), axis=0))
        chosen = min(int(np.searchsorted(filled, spare)), BINS - 1)
        spare -= filled[chosen - 1] if chosen else 0
        rooms = rooms.derive(_in_bin, low, high, chosen)
