"""Many distribution functions inverted at once, in few evaluations, since each may be an integral.

With the support laid on the whole line, by a log or a logit, the Normal score of the probability is nearly linear.
So the secant method is used there, inside a bracket that is halved whenever a step would leave it or is slow.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.special import ndtri

STEPS, TRUSTED = 400, 8  # after the trusted ones, every other step halves or widens the bracket
LAST_STEP = 1e-8  # in standard deviations; the secant's error after it is far smaller


@np.errstate(all="ignore")
def quantiles(
    below: Callable[[Floats], Floats], level: Floats, mean: Floats, sd: Floats, ends: tuple[float, float], integer: bool
) -> Floats:
    """The least points at which `below` reaches the level. It is asked for whole rows, and for NaN in the others."""
    lower, upper = ends
    logged, bounded = not integer and lower > -np.inf, not integer and upper < np.inf

    def outcome(at: Floats) -> Floats:
        return lower + (upper - lower) / (1 + np.exp(-at)) if bounded else lower + np.exp(at) if logged else at

    centre, unit = mean, np.nan_to_num(sd, nan=1.0, posinf=1.0).clip(1.0 if integer else 1e-300)
    if logged:
        centre = np.log(mean - lower) - (np.log(upper - mean) if bounded else 0)
        unit = np.minimum(unit / (mean - lower) + (unit / (upper - mean) if bounded else 0), 1)
    target, live = ndtri(level * (1 - 1e-12 * integer)), np.isfinite(centre)
    low, high = (np.full(mean.shape, end) for end in ((lower - 1, upper) if integer else (-np.inf, np.inf)))
    at = centre + unit * target
    at, before, earlier = np.round(at).clip(low + 1, high - 1) if integer else at, np.nan * at, np.nan * at
    for step in range(STEPS):
        if not live.any():
            break
        excess = ndtri(below(np.where(live.any(1, keepdims=True), outcome(at), np.nan)).clip(0, 1)) - target
        low, high = np.where(live & (excess < 0), at, low), np.where(live & (excess >= 0), at, high)
        guess = at - excess * ((at - before) / (excess - earlier) if step else unit)
        guess = np.where(np.isinf(earlier) | (step >= TRUSTED and step % 2), np.nan, guess)
        reach = 3 * np.maximum(np.abs(at - centre), unit)
        safe = np.where(np.isfinite(high - low), (low + high) / 2, at - np.sign(excess) * reach)
        guess = np.where(excess == 0, at, np.where((low <= guess) & (guess <= high), guess, safe))
        guess = np.where(np.isnan(excess), np.nan, guess.clip(at - 10 * reach, at + 10 * reach))
        if integer:
            done = high - low <= 1
            guess = np.where(done, high, np.ceil(guess).clip(low + 1, high - 1))
        else:
            done = np.abs(guess - at) <= LAST_STEP * unit
        before, earlier, at = at, excess, np.where(live, guess, at)
        live &= ~done & np.isfinite(at)
    return np.where(np.isfinite(mean) & ~np.isfinite(centre), mean, outcome(at)) + 0.0
