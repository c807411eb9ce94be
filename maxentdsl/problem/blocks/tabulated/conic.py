"""A table's KL in exponential cones.

With n outcomes, t >= p log(n p) is one cone for each, and KL is the least sum of t - p log(n q). The factor n gives
a cone's three entries one size. The explicit t keeps the cost finite where a solver leaves p just below zero.
"""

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
    p, t = cp.Variable(n, name), cp.Variable(n, f"{name}.entropy")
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
            least, most = q[rows] * bound.lower, np.where(np.isfinite(bound.upper), q[rows] * bound.upper, 1)
            found = named.setdefault(bound.name, [])
            found += [p[rows][least > 0] >= least[least > 0]] if np.any(least > 0) else []
            found += [p[rows][most < 1] <= most[most < 1]] if np.any(most < 1) else []
    cost = cp.sum(t) - (log_prior - normalise * log_total + np.log(n)) @ p
    bounds = [constraint for found in named.values() for constraint in found]
    return ConicForm(mean, cost, [cp.sum(p) == 1, cp.ExpCone(-t, p, np.full(n, 1 / n)), *bounds], named, p)


def evened(outcomes: Outcomes) -> Outcomes:
    """A flatter prior: under a very uneven one, features that differ only on rare outcomes would look collinear."""
    logs = outcomes.log_prior
    lifted = np.maximum(logs, logs.max(initial=-np.inf) - PRIOR_RANGE)
    return Outcomes(np.where(logs > -np.inf, lifted, logs), outcomes.features)
