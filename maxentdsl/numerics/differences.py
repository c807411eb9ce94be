"""The derivative of a smooth function that has no formula for it, to nearly every digit."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from maxentdsl.arrays import Floats

RUNGS = 24
ENOUGH = 1e-11


@np.errstate(all="ignore")
def derivative(function: Callable[[float], Floats]) -> Floats:
    """At 0, of each element. A step that leaves the domain gives NaN, and is passed over.

    Central differences at ever smaller steps are extrapolated twice (Richardson). Each element keeps the result whose
    change from the last, with its rounding, is least.
    """
    centre = function(0.0)
    best, doubt = np.full(centre.shape, np.nan), np.where(np.isfinite(centre), np.inf, 0)
    earlier = [best, best]
    for step in 0.125 / 4.0 ** np.arange(RUNGS):
        above, below = function(step), function(-step)
        first = (above - below) / (2 * step)
        second = (16 * first - earlier[0]) / 15
        third, rounding = (256 * second - earlier[1]) / 255, 4e-16 * (np.abs(above) + np.abs(below)) / step
        error = np.abs(third - second) + rounding
        best, doubt, earlier = np.where(error < doubt, third, best), np.fmin(error, doubt), [first, second]
        if (doubt <= np.fmax(ENOUGH * np.abs(np.nan_to_num(best)), 4 * rounding)).all():
            break
    return best
