"""A choice among equally good values of Flat unknowns, such as an SVM's bias when every multiplier is at a bound.

Along each direction that no binding row pins, the optimum is an interval. Its middle is taken, or if it has none,
its point nearest to 0.
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.rank import of_rows, orthonormal
from maxentdsl.numerics.tolerances import SOLVE_ROUNDING
from maxentdsl.solve.qp.program import QP
from maxentdsl.solve.qp.sides import padded


def centred(qp: QP, step: Floats, duals: Floats, surplus: Floats) -> Floats:
    """The step, moved as far as these multipliers of the sides stay optimal. `surplus` is the sides' after the step."""
    limits = qp.limits
    if not qp.flat.any() or limits.matrices:
        return step
    directions = qp.whitening.null
    if not directions.size:
        return step
    moves = np.stack([qp.matrix.matvec(direction) for direction in directions.T], axis=1)
    sizes = np.stack([qp.matrix.absolute.matvec(np.abs(direction)) for direction in directions.T], axis=1)
    binding = duals > 1e-10 * np.maximum(padded(limits.price)[limits.slack], 1e-3 * duals.max(initial=0))
    saturated = limits.kinked & (limits.load(duals) >= limits.price * (1 - 1e-10))
    leader = np.append(np.where(saturated, limits.leaders(binding, duals), -1), -1)[limits.slack]
    leads = leader == np.arange(len(leader))

    # What must stay >= 0: each side's surplus with its slack, and in a saturated leader's place the slack itself.
    rates = limits.sign[:, None] * moves[limits.row]
    rates = np.where(leads[:, None], 0, rates) - np.where(leader[:, None] >= 0, rates[leader], 0)
    unloaded = padded(limits.unloaded)[limits.slack]
    spare = np.where(leads, 0, surplus + unloaded) - np.where(leader >= 0, surplus[leader], 0)
    pinned = binding & ~leads
    scale = sizes.max(axis=0, initial=0) + 1e-300
    pins = np.concatenate([rates[pinned], moves[limits.equalities]]) / scale
    sizes = sizes[limits.row] + np.where(leader[:, None] >= 0, sizes[limits.row[leader]], 0)
    loose = of_rows(pins.T)[0].null() / scale[:, None]
    if not loose.size:
        return step
    basis = orthonormal(directions @ loose)
    mixtures = np.linalg.lstsq(directions, basis)[0]
    for direction, mixture in zip(basis.T, mixtures.T, strict=True):
        rate = rates @ mixture
        noise = np.maximum(1e-10 * (sizes @ np.abs(mixture)), SOLVE_ROUNDING * np.abs(rate).max(initial=0))
        rate[pinned | (np.abs(rate) <= noise)] = 0
        reach = np.maximum(spare, 0) / np.where(rate == 0, 1, np.abs(rate))
        low, high = -reach[rate > 0].min(initial=np.inf), reach[rate < 0].min(initial=np.inf)
        shift = (low + high) / 2 if high - low < np.inf else np.clip(-(qp.position + step) @ direction, low, high)
        step, spare = step + shift * direction, spare + shift * rate
    return step
