"""A change of variables for columns that are nearly, but not quite, collinear: a timestamp beside an intercept.

A Gram matrix squares their condition number, and loses what tells them apart. So each such column is replaced by
what the others leave of it, computed from the columns themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.rank import of_gram
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.stacked import Dense, LinearMap
from maxentdsl.solve.qp.saddle import plus

SUSPECT = 1e-8  # the share of a column's squared length below which the rest of it is recomputed
MAX_COLUMNS = 500
MAX_ENTRIES = 50_000_000  # of the dense matrices that the change makes


Rows: TypeAlias = Sequence[tuple[LinearMap, Curvature]]


def conditioned_hessian(prior: Floats, rows: Rows) -> tuple[Floats, Floats | None]:
    """(T' H T, T) for H = diag(prior) + sum of A' W A, where T is None if H itself will do."""
    hessian = prior
    for matrix, weights in rows:
        hessian = plus(matrix.gram(weights), hessian)
    change = _separating(hessian, prior, rows) if rows and np.isfinite(hessian).all() else None
    if change is not None:
        hessian = np.asarray((change.T * prior) @ change, dtype=float)
        for matrix, weights in rows:
            hessian += Dense(matrix.array() @ change).gram(weights)
    return hessian, change


def _separating(hessian: Floats, prior: Floats, rows: Rows) -> Floats | None:
    size = len(prior)
    if size > MAX_COLUMNS or size * sum(matrix.shape[0] for matrix, _ in rows) > MAX_ENTRIES:
        return None
    units = 1 / np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    rank = of_gram(hessian * units * units[:, None], SUSPECT)
    if not len(rank.others):
        return None
    change = np.eye(size)
    for column, direction in zip(rank.others, (units[:, None] * rank.null()).T, strict=True):
        force = prior * direction + sum(each.rmatvec(weights.times(each.matvec(direction))) for each, weights in rows)
        direction = direction - units * rank.upper_solve(rank.lower_solve(units * force))
        left, rounding = prior @ direction**2, 1e-25 * np.sum((direction / units) ** 2)
        for matrix, weights in rows:
            moves = matrix.matvec(direction)
            left += moves @ weights.times(moves)
            rounding += 1e-12 * (np.abs(moves) @ Curvature(abs(weights.blocks)).times(np.abs(moves)))
        if left > rounding:
            change[:, column] = direction / units[column]
    return change if np.count_nonzero(change) > size else None
