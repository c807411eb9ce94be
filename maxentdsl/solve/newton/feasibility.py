"""Phase one: whether Normal and Flat means can meet the hard rows at all, whatever that costs. It is a linear program.

Its dual is Farkas's: multipliers y with A'y = 0 whose rows sum to less than their bounds. The simplex method ends at
a vertex, so few rows take part and they cancel to rounding.
"""

from __future__ import annotations

import time

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats
from maxentdsl.solve.newton.system import System

MAX_ENTRIES = 5_000_000
SECONDS = 10.0


def farkas_ray(system: System, deadline: float) -> Floats | None:
    """The multipliers that minimise the largest scaled miss, among the hard scalar rows that no Curved block enters."""
    limits, means = system.limits, system.mean_only
    curved = system.matrix.absolute.matvec((~means).astype(float)) > 0
    rows = np.flatnonzero(limits.hard & limits.scalar & ~curved)
    seconds = min(deadline - time.monotonic(), SECONDS)
    if not (len(rows) and means.any() and seconds > 0) or (matrix := system.matrix.sparse()).nnz > MAX_ENTRIES:
        return None
    from scipy.optimize import linprog

    which, at = np.nonzero(np.isfinite([limits.lower[rows], limits.upper[rows]]))
    row, sign = rows[at], 1.0 - 2 * which
    surplus = sign * (system.offset[row] - np.where(which, limits.upper[row], limits.lower[row]))
    matrix = matrix[row][:, means]
    matrix = matrix @ sparse.diags_array(_reciprocal(abs(matrix).max(axis=0).toarray().ravel()))
    units = _reciprocal(abs(matrix).max(axis=1).toarray().ravel())
    surplus *= units / (np.abs(surplus * units).max() or 1.0)
    # minimise t >= 0 such that surplus + sign * A z + t >= 0
    sides = sparse.hstack([sparse.diags_array(-sign * units) @ matrix, -np.ones((len(row), 1))])
    cost, box = np.append(np.zeros(matrix.shape[1]), 1), [(None, None)] * matrix.shape[1] + [(0, None)]
    options = {"time_limit": seconds, "primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    found = linprog(cost, sides, surplus, bounds=box, method="highs-ds", options=options)
    if found.status or not found.fun > 0:
        return None
    return np.asarray(np.bincount(row, -found.ineqlin.marginals * sign * units, limits.size), dtype=float)


def _reciprocal(sizes: Floats) -> Floats:
    return 1 / np.where(sizes > 0, sizes, 1)
