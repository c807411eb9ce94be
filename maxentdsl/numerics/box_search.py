"""The largest value of a costly function on the unit cube, without derivatives.

A few points are spread over the cube. From the best of them, trust-region searches with quadratic models (COBYQA)
climb. The first goes to the top. Each other is given up once it nears a known peak, and finished only if it is higher.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from maxentdsl.arrays import Floats

STARTS = 3
WIDE, ROUGH, FINE = 0.12, 0.01, 1e-5  # radii of the trust region
SAME_PEAK = 0.08  # the distance, in each coordinate, within which a lower point is taken to lead to a peak


class _Joined(Exception):
    """A search has come to the slopes of a known peak."""


def spread(count: int, dimension: int) -> Floats:
    """Points i * alpha mod 1, which fill the cube evenly if alpha has the powers of the root of x^(d + 1) = x + 1."""
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (dimension + 1))
    return np.asarray((0.5 + np.arange(count)[:, None] * root ** -np.arange(1.0, dimension + 1)) % 1)


def search_cube(function: Callable[[Floats], float], first: Floats) -> int:
    """Calls `function`, which keeps what it needs and is -inf where it has no value. Returns the number of starts."""
    from scipy.optimize import minimize

    known: dict[tuple[float, ...], float] = {}
    peaks: list[Floats] = []

    def height(point: Floats) -> float:
        if (key := tuple(point.clip(0, 1).round(12).tolist())) not in known:
            known[key] = function(np.array(key))
        return known[key]

    def climb(start: Floats, radius: float, final: float, rivals: list[Floats]) -> Floats:
        seen = [height(start)]

        def depth(point: Floats) -> float:
            """Where there is no value, one a little below the rest spares the model a cliff."""
            if (value := height(point)) == -np.inf:
                return -(2 * min(seen) - max(seen) - 1e-3 * abs(seen[0]) - 1e-9)
            near = (np.abs(point - peak).max() < SAME_PEAK and value <= height(peak) for peak in rivals)
            if value >= max(seen) and any(near):
                raise _Joined
            seen.append(value)
            return -value

        options = {"initial_tr_radius": radius, "final_tr_radius": final, "maxfev": 60 * len(start) + 100}
        return np.asarray(minimize(depth, start, method="COBYQA", bounds=[(0, 1)] * len(start), options=options).x)

    points = [first, *spread(2 * len(first) + 4, len(first))]
    if all(height(point) == -np.inf for point in points):
        points = list(spread(10 * len(points), len(first)))
    starts = [point for point in sorted(points, key=height, reverse=True) if np.isfinite(height(point))][:STARTS]
    for start in starts:
        with suppress(_Joined):
            peak = climb(start, WIDE, ROUGH if peaks else FINE, peaks)
            higher = peaks and height(peak) > max(map(height, peaks))
            peaks.append(climb(peak, ROUGH / 2, FINE, []) if higher else peak)
    return len(starts)
