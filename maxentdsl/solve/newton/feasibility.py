"""Phase one: whether the means can meet the hard rows at all, whatever that costs. It is a linear program.

Its dual is Farkas's: multipliers y with A'y = 0 whose rows sum to less than their bounds. The simplex method ends at
a vertex, so few rows take part and they cancel to rounding. A table's means range over the hull of some of its
outcomes, to which each round adds the one that y favours most (column generation).
"""

from __future__ import annotations

import time

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.solve.newton.rays import refute
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Refuted

MAX_ENTRIES = 5_000_000
MAX_FEATURES = 40  # of the tables whose hulls are searched
ROUNDS = 100
STEEP = 1e12  # a tilt by which only the best outcomes keep any mass
SECONDS = 10.0


def phase_one(system: System, deadline: float, tables: bool) -> Refuted | None:
    """From the hard scalar rows that no Curved block enters, or only small `tables`."""
    blocks = [block for block in system.curved if tables and block.attains_support and block.entries <= MAX_ENTRIES]
    blocks = blocks if sum(block.size for block in blocks) <= MAX_FEATURES else []
    limits, known, centre = system.limits, system.mean_only.copy(), np.zeros(system.size)
    for block in blocks:
        known[system.columns[block]], centre[system.columns[block]] = True, block.tilt(block.start()).mean
    rows = np.flatnonzero(limits.hard & limits.scalar & (system.matrix.absolute.matvec((~known).astype(float)) == 0))
    if not (len(rows) and known.any()) or (matrix := system.matrix.sparse()).nnz > MAX_ENTRIES:
        return None
    which, at = np.nonzero(np.isfinite([limits.lower[rows], limits.upper[rows]]))
    row, sign = rows[at], 1.0 - 2 * which
    surplus = sign * ((matrix @ centre + system.offset)[row] - np.where(which, limits.upper[row], limits.lower[row]))
    matrix = sparse.csr_array(sparse.diags_array(sign) @ matrix[row])
    free = matrix[:, system.mean_only]
    free = free @ sparse.diags_array(_reciprocal(_largest(free.T)))
    corners, owners, deadline = np.zeros((len(row), 0)), np.arange(0), min(deadline, time.monotonic() + SECONDS)
    for _ in range(ROUNDS):
        if (duals := _least_miss(free, corners, owners, surplus, deadline - time.monotonic())) is None:
            return None
        ray = np.asarray(np.bincount(row, duals * sign, limits.size), dtype=float)
        if proof := refute(system, ray):
            return proof
        tilts, before = system.matrix.rmatvec(ray), len(owners)
        for k, block in enumerate(blocks):
            own = system.columns[block]
            if 0 < (gain := block.support(tilts[own]) - tilts[own] @ centre[own]) < np.inf:
                corner = matrix[:, own] @ (block.tilt(STEEP / gain * tilts[own]).mean - centre[own])
                if np.isfinite(corner).all() and duals @ corner > (duals @ corners)[owners == k].max(initial=0):
                    corners, owners = np.column_stack([corners, corner]), np.append(owners, k)
        if len(owners) == before:
            break
    return None


def _least_miss(free: Sparse, corners: Floats, owners: Ints, surplus: Floats, seconds: float) -> Floats | None:
    """The duals of: minimise t such that surplus + free z + corners w + t >= 0, with each owner's w summing to <= 1."""
    from scipy.optimize import linprog

    if seconds <= 0:
        return None
    units = _reciprocal(np.maximum(_largest(free), np.abs(corners).max(axis=1, initial=0)))
    units /= np.abs(surplus * units).max() or 1.0
    scaled = sparse.diags_array(-units) @ free
    scaled /= _largest(scaled).max(initial=0) or 1.0
    sums = 1.0 * (np.unique(owners)[:, None] == owners)
    parts = [scaled, -units[:, None] * corners, -np.ones((len(units), 1))]
    sides = sparse.vstack([sparse.hstack(parts), sparse.csr_array(np.pad(sums, ((0, 0), (free.shape[1], 1))))])
    box = [(None, None)] * free.shape[1] + [(0, None)] * (len(owners) + 1)
    cost, right = np.append(np.zeros(len(box) - 1), 1), np.append(surplus * units, np.ones(len(sums)))
    options = {"time_limit": seconds, "primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    found = linprog(cost, sides, right, bounds=box, method="highs-ds", options=options)
    return None if found.status or not found.fun > 0 else np.asarray(-found.ineqlin.marginals[: len(units)] * units)


def _largest(matrix: Sparse) -> Floats:
    """In each row."""
    return abs(matrix).max(axis=1).toarray().ravel() if matrix.nnz else np.zeros(matrix.shape[0])


def _reciprocal(sizes: Floats) -> Floats:
    return 1 / np.where(sizes > 0, sizes, 1)
