"""The spread of each feature of a fitted table, against which the certificate measures a miss."""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.tolerances import SPECK, STILL
from maxentdsl.problem.blocks.tabulated.outcomes import Shards
from maxentdsl.problem.blocks.tabulated.ratio_bounds import Scored, clipped
from maxentdsl.problem.operators.indicators import Indicators

SAMPLED = 2048  # outcomes: a scale needs no more than a digit


def feature_scales(shards: Shards[Scored], nu: float, log_total: float, mean: Floats, outcomes: int) -> Floats:
    """Standard deviations for the dense features and root mean squares for the sparse; positive even for a constant."""
    parts = shards.map(_sums, nu, log_total, mean, 1 + outcomes // SAMPLED)
    mass, absolute, squared, medians, sparse = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
    spread = np.minimum(np.sqrt(squared / mass), SPECK * absolute / mass) if mass else 0.0
    shares = np.abs(mean[len(medians) :]) + STILL**2  # an indicator is its own square
    return np.append(spread + STILL * medians / len(parts), np.sqrt(np.where(sparse > 0, sparse, shares)))


def _sums(shard: Scored, nu: float, log_total: float, mean: Floats, stride: int) -> tuple[Floats, ...]:
    """A sample's mass, its dense features' absolute and squared deviations and median sizes; all sparse squares."""
    features = shard.outcomes.features
    chosen = np.flatnonzero(shard.outcomes.log_prior > -np.inf)[::stride] if len(features.dense) else np.arange(0)
    sample = shard.outcomes.take(chosen)
    masses, dense = clipped(Scored(sample, shard.scores[chosen]), nu, log_total)[0], sample.features.dense
    distances = np.abs(dense - mean[: len(dense), None])
    medians = np.median(np.abs(dense), axis=1) if len(chosen) else np.zeros(len(dense))
    squares = np.zeros(features.size - len(dense))
    if not isinstance(features.sparse, Indicators | None):
        squares = features.sparse.power(2) @ clipped(shard, nu, log_total)[0]
    return masses.sum(), distances @ masses, (distances * masses * distances).sum(axis=1), medians, squares
