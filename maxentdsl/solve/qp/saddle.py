"""The linear system of a QP whose rows are all equalities:

    H z + residual = A' delta,        A z + miss + compliance * delta = 0.

H may be singular and A may have redundant rows. The solution has the smallest delta, and no part along the `free`
directions that neither H nor A sees. In coordinates where H is I or 0, one rank-revealing factor of A does it all.
"""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.numerics.rank import Whitening, of_rows, orthonormal
from maxentdsl.numerics.tolerances import CANCELLED, ROW_FLOOR, SOLVE_ROUNDING
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.solve.qp.program import QP

FEW = 100  # compliant rows that are kept as rows, rather than squared into H
HUGE = 1e3  # how many times their magnitude a coordinate's standard deviation may move the rows


class Saddle:
    """The system for some rows of a QP. From each, the row `minus` is subtracted, where that is not negative."""

    def __init__(self, qp: QP, hessian: Floats, rows: Ints, compliance: Floats, minus: Ints | None = None) -> None:
        self.qp, self.rows, self.compliance = qp, rows, compliance
        soft = compliance > 0
        self.folded = soft & (np.count_nonzero(soft) > FEW)
        self.kept = kept = ~self.folded
        if self.folded.any():
            hessian = plus(qp.matrix.gram(Curvature(self._spread(np.ones(len(rows))))), hessian)
        self.whitening = qp.whitening if hessian is qp.hessian else Whitening(hessian, qp.flat)

        matrix, magnitude = qp.matrix.array(rows[kept]), qp.magnitude[rows[kept]]
        sizes = np.abs(matrix)
        if minus is not None and (paired := minus[kept] >= 0).any():
            subtracted = qp.matrix.array(minus[kept][paired])
            matrix[paired] -= subtracted
            sizes[paired] += np.abs(subtracted)
        own = np.flatnonzero(soft[kept])  # each compliant row gets a coordinate of its own
        slacks = np.zeros((len(matrix), len(own)))
        slacks[own, np.arange(len(own))] = np.sqrt(compliance[kept][own])
        white, null = self.whitening.whiten(matrix), self.whitening.null
        # Beside a huge feature the others would have no rank, so it is rescaled as if it had no prior.
        self.held = np.linalg.norm(white, axis=0) * qp.reach <= HUGE * (np.linalg.norm(magnitude) or np.inf)
        if not self.held.all():
            null = np.concatenate([self.whitening.whiten(np.eye(len(null)))[:, ~self.held], null], axis=1)
        held = np.concatenate([white[:, self.held], slacks], axis=1)
        self.width, self.first_null, huge = held.shape[1] - len(own), held.shape[1], int((~self.held).sum())

        sizes = sizes @ np.abs(null)
        lengths = np.sqrt(np.einsum("ij,ij->i", held, held))
        scale = np.where(lengths > 0, lengths, sizes.max(axis=1, initial=0))
        self.scale = _positive(np.maximum(scale, ROW_FLOOR * magnitude))
        shrink = _positive((sizes / self.scale[:, None]).max(axis=0, initial=0))
        shrink[:huge] = np.maximum(shrink[:huge], 2)
        self.null = null / shrink
        self.matrix = np.concatenate([held, matrix @ self.null], axis=1) / self.scale[:, None]
        self.rank, self.basis = of_rows(self.matrix)
        self._unreachable = self.rank.null_projection(np.ones(len(matrix)))
        self._redundant = self.rank.null_projection(1 / self.scale)
        self.floor = SOLVE_ROUNDING * float(np.linalg.norm(magnitude / self.scale))

        self.coupling = self.rank.lower_solve(self.matrix[:, self.first_null :])
        priors = np.eye(len(shrink), huge) / np.sqrt(shrink[:huge] ** 2 - 1)
        self.coupled, _ = of_rows(np.concatenate([self.coupling.T, priors], axis=1))
        self.free = orthonormal(self.null @ self.coupled.null())

    def farkas(self, miss: Floats) -> Floats | None:
        """Multipliers y with A'y = 0 and y . miss < 0, if the rows contradict each other by more than rounding."""
        scaled = miss[self.kept] / self.scale
        left = self._unreachable(scaled)
        if np.linalg.norm(left) <= CANCELLED * (1 + 1e-3 * np.linalg.norm(scaled)) + self.floor:
            return None
        ray = np.zeros(len(miss))
        ray[self.kept] = -np.where(np.abs(left) > SOLVE_ROUNDING * np.abs(scaled).max(), left, 0) / self.scale
        return ray

    def descent(self, residual: Floats, magnitude: Floats) -> Floats | None:
        """A free direction of descent, if the slope along one is more than rounding."""
        slopes = residual @ self.free
        rounding = (1e-12 * magnitude + 1e-6 * np.abs(residual)) @ np.abs(self.free)
        return -self.free @ slopes if (np.abs(slopes) > rounding).any() else None

    def solve(self, residual: Floats, miss: Floats) -> tuple[Floats, Floats]:
        """(z, delta)."""
        if self.folded.any():
            residual = residual + self.qp.matrix.rmatvec(self._spread(miss))
        gradient = np.zeros(self.matrix.shape[1])
        gradient[: self.width] = self.whitening.whiten(residual)[self.held]
        gradient[self.first_null :] = residual @ self.null
        scaled = miss[self.kept] / self.scale
        scaled -= self._unreachable(scaled)

        # Solve as if H were I on its null space too, then find the shift there that cancels that extra curvature.
        along = self.rank.lower_solve(self.matrix @ gradient) if self.basis is None else gradient @ self.basis
        along -= self.rank.lower_solve(scaled)
        shift = self.coupled.upper_solve(self.coupled.lower_solve(along @ self.coupling - gradient[self.first_null :]))
        along -= self.coupling @ shift
        multipliers = self.rank.upper_solve(along)
        white = (multipliers @ self.matrix if self.basis is None else self.basis @ along) - gradient
        held = np.zeros(len(self.held))
        held[self.held] = white[: self.width]
        step = self.whitening.expand(held) + self.null @ (white[self.first_null :] + shift)
        step -= self.free @ (step @ self.free)

        delta = np.zeros(len(miss))
        delta[self.kept] = multipliers / self.scale
        delta -= self.redundant(delta)
        if self.folded.any():
            moved = self.qp.matrix.matvec(step)[self.rows] + miss
            delta[self.folded] = -moved[self.folded] / self.compliance[self.folded]
        return step, delta

    def redundant(self, multipliers: Floats) -> Floats:
        """The part of these multipliers that A' takes to 0."""
        part = np.zeros(len(multipliers))
        part[self.kept] = self._redundant(multipliers[self.kept])
        return part

    def _spread(self, vector: Floats) -> Floats:
        """vector / compliance on the folded rows, among all the QP's rows."""
        weights = vector[self.folded] / self.compliance[self.folded]
        return np.asarray(np.bincount(self.rows[self.folded], weights, self.qp.limits.size), dtype=float)


def plus(matrix: Floats, hessian: Floats) -> Floats:
    """Add a Hessian, or the vector of its diagonal, to a matrix in place."""
    if hessian.ndim == 1:
        matrix[np.diag_indices(len(hessian))] += hessian
    else:
        matrix += hessian
    return matrix


def _positive(scales: Floats) -> Floats:
    return np.where(scales > 0, scales, 1.0)
