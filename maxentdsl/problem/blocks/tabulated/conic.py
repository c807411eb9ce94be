"""A table's probabilities as a cvxpy variable, with their bounds and their distance from the prior."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from maxentdsl.arrays import Conic, consecutive
from maxentdsl.problem.blocks.conic import ConicForm
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes

PRIOR_RANGE = 14.0  # in logs: the gauge lifts rarer outcomes to this far below the likeliest


def conic_form(name: str, shards: Sequence[Outcomes], log_total: float, normalise: bool) -> ConicForm:
    """Every outcome must be possible."""
    import cvxpy as cp

    log_prior = np.concatenate([shard.log_prior for shard in shards])
    n, q = len(log_prior), np.exp(log_prior - log_total)
    p, distance = cp.Variable(n, name), shards[0].distance
    # The solver's error in sum(p) = 1 is multiplied by the centre, which one huge value would swell if it were a mean.
    centre = np.median(np.hstack([shard.features.dense for shard in shards]), axis=1)
    mean: Conic = np.append(centre, np.zeros(shards[0].features.size - len(centre)))
    named: dict[str, list[Conic]] = {}
    for shard, rows in zip(shards, consecutive([len(shard.log_prior) for shard in shards]), strict=True):
        dense, thin = shard.features.dense, shard.features.sparse
        parts = [dense - centre[:, None], *([] if thin is None else [thin.tocsr()])]
        if shard.features.size:
            mean = mean + cp.hstack([part @ p[rows] for part in parts if part.shape[0]])
        for bound in shard.bounds:
            least, most = (np.where(np.isfinite(side), q[rows], 1.0) * side for side in (bound.lower, bound.upper))
            low, high = least > distance.floor, most < (1 if distance.floor == 0 else np.inf)
            found = named.setdefault(bound.name, [])
            found += [p[rows][low] >= least[low]] if low.any() else []
            found += [p[rows][high] <= most[high]] if high.any() else []
    lower, upper = np.hstack([np.broadcast_arrays(*shard.limits, shard.log_prior)[:2] for shard in shards])
    cost, cones = distance.conic(name, p, log_prior - normalise * log_total, (lower, upper))
    bounds = [constraint for found in named.values() for constraint in found]
    return ConicForm(mean, cost, [cp.sum(p) == 1, *cones, *bounds], named, p)


def evened(outcomes: Outcomes) -> Outcomes:
    """A flatter prior: under a very uneven one, features that differ only on rare outcomes would look collinear."""
    logs = outcomes.log_prior
    lifted = np.maximum(logs, logs.max(initial=-np.inf) - PRIOR_RANGE)
    return Outcomes(np.where(logs > -np.inf, lifted, logs), outcomes.features)
