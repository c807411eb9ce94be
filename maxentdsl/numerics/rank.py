"""Rank-revealing factors: a Gram matrix G = A A' is U'U on its `basic` rows, and the others depend on those."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, qr

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.numerics.tolerances import COLUMN_RANK, GRAM_RANK, ROUNDING, ROW_RANK, SOLVE_ROUNDING
from maxentdsl.records import record

LARGE = 150  # the rank from which QR is worth avoiding


@record
class Rank:
    basic: Ints
    others: Ints
    upper: Floats  # U
    weights: Floats  # A[others] = weights' A[basic]

    def lower_solve(self, vector: Floats) -> Floats:
        """U'^-1 vector[basic]."""
        return _triangular(self.upper, vector[self.basic], transposed=True)

    def upper_solve(self, vector: Floats) -> Floats:
        """U^-1 vector on the basic rows, and 0 on the others."""
        result = np.zeros(len(self.basic) + len(self.others))
        result[self.basic] = _triangular(self.upper, vector)
        return result

    def null(self) -> Floats:
        """A basis of the combinations y with y'A = 0."""
        basis = np.zeros((len(self.basic) + len(self.others), len(self.others)))
        basis[self.basic], basis[self.others] = -self.weights, np.eye(len(self.others))
        return basis

    def null_projection(self, units: Floats) -> Callable[[Floats], Floats]:
        """Onto the span of `units * y`, over all y with y'A = 0."""
        if not len(self.others):
            return np.zeros_like
        used, tied = self.weights.any(axis=1), self.weights.any(axis=0)
        weights, rows = self.weights[used][:, tied], np.concatenate([self.basic[used], self.others[tied]])
        few = weights.shape[1] <= weights.shape[0]  # then a basis of the span is smaller than one of its complement
        if few:
            basis = orthonormal(np.concatenate([-weights, np.eye(weights.shape[1])]) * units[rows, None])
        else:
            basis = orthonormal(np.concatenate([np.eye(len(weights)), weights.T]) / units[rows, None])

        def project(vector: Floats) -> Floats:
            part, inside = np.zeros(len(vector)), basis @ (vector[rows] @ basis)
            part[self.others] = vector[self.others]
            part[rows] = inside if few else vector[rows] - inside
            return part

        return project


@record
class Whitening:
    """z = T y + null f, where T' H T = I and H null = 0. Only `flat` coordinates can lose their rank."""

    hessian: Floats  # or the vector of its diagonal
    flat: Mask

    @cached_property
    def units(self) -> Floats:
        if self.hessian.ndim == 1:
            return 1 / np.sqrt(np.where(self.hessian > 0, self.hessian, 1))
        diagonal = self.hessian.diagonal()
        return np.where(self.flat, 1, 8) / np.sqrt(np.where(diagonal > 0, diagonal, 1))

    @cached_property
    def _rank(self) -> Rank:
        """Coordinates with a prior are scaled up, so that they pivot first, and are kept above the tolerance."""
        scaled = self.hessian * self.units
        scaled *= self.units[:, None]
        scaled[~self.flat, ~self.flat] += 2 * GRAM_RANK * np.sqrt(len(scaled))
        return of_gram(scaled)

    @cached_property
    def null(self) -> Floats:
        if self.hessian.ndim == 1:
            return np.asarray(np.arange(len(self.flat))[:, None] == np.flatnonzero(self.hessian <= 0), dtype=float)
        return self.units[:, None] * self._rank.null()

    @property
    def least_pivot(self) -> float:
        """The least share of a coordinate's curvature that the earlier ones leave, among those that keep their rank."""
        if self.hessian.ndim == 1:
            return 1.0
        scaled = (self.hessian.diagonal() * self.units**2)[self._rank.basic]
        return float((self._rank.upper.diagonal() ** 2 / scaled).min(initial=1))

    @property
    def log_determinant(self) -> float:
        """Of a whole matrix H."""
        if self.null.shape[1]:
            return -np.inf
        return 2 * float(np.log(self._rank.upper.diagonal()).sum() - np.log(self.units).sum())

    def whiten(self, gradients: Floats) -> Floats:
        """gradients @ T."""
        scaled = gradients * self.units
        return scaled[..., self.hessian > 0] if self.hessian.ndim == 1 else self._rank.lower_solve(scaled.T).T

    def expand(self, white: Floats) -> Floats:
        """T @ white."""
        if self.hessian.ndim > 1:
            return self.units * self._rank.upper_solve(white)
        step = np.zeros(len(self.flat))
        step[self.hessian > 0] = white
        return self.units * step


def of_gram(gram: Floats, tolerance: float = GRAM_RANK) -> Rank:
    """By pivoted Cholesky. The diagonal should be about 1."""
    if not gram.size:
        return _cut(gram, np.arange(0), 0)
    tolerance *= np.sqrt(len(gram))
    factor, order, rank, _ = lapack.dpstrf(gram, tol=tolerance)
    return _cut(factor, order - 1, rank if gram.diagonal().max() > tolerance else 0)


def of_rows(rows: Floats) -> tuple[Rank, Floats | None]:
    """The factors of rows no longer than about 1, with Q = A[basic]' U^-1 unless that formula is itself accurate."""
    if not rows.size:
        return _cut(np.zeros((0, len(rows))), np.arange(len(rows)), 0), np.zeros((rows.shape[1], 0))
    if min(rows.shape) > LARGE and len(rows) <= 2 * rows.shape[1]:
        rank = of_gram(rows @ rows.T)
        missed = rows[rank.others] - rank.weights.T @ rows[rank.basic]
        if rank.upper.diagonal().min(initial=1) > 1e-4 and np.abs(missed).max(initial=0) < ROW_RANK:
            return rank, None
    basis, factor, order = qr(rows.T, mode="economic", pivoting=True, check_finite=False)
    count = int(np.count_nonzero(np.abs(factor.diagonal()) > ROW_RANK))
    return _cut(factor, order, count), basis[:, :count]


def of_columns(columns: Floats) -> Rank:
    """By pivoted QR, for columns of length 1."""
    _, factor, order = qr(columns, mode="raw", pivoting=True, check_finite=False)
    pivots = np.abs(factor.diagonal())
    rank = _cut(factor, order, count := int(np.count_nonzero(pivots > COLUMN_RANK)))
    # Nearly dependent columns magnify the weights' rounding. Those that a column can do without are dropped.
    small = np.abs(rank.weights) < ROUNDING / pivots[:count].min(initial=1)
    for k in np.flatnonzero((small & (rank.weights != 0)).any(axis=0)):
        kept, wanted, weights = ~small[:, k], factor[:count, count + k], np.zeros(count)
        weights[kept] = np.linalg.lstsq(rank.upper[:, kept], wanted)[0]
        if np.linalg.norm(rank.upper @ weights - wanted) < ROUNDING:
            rank.weights[:, k] = weights
    return rank


def orthonormal(columns: Floats) -> Floats:
    return np.asarray(np.linalg.qr(columns)[0]) if columns.size else columns


def _cut(factor: Floats, order: Ints, rank: int) -> Rank:
    upper = np.asfortranarray(factor[:rank, :rank])
    weights = _triangular(upper, factor[:rank, rank:])
    weights[np.abs(weights) < SOLVE_ROUNDING] = 0  # rounding, which a change of units would magnify
    return Rank(order[:rank], order[rank:], upper, weights)


def _triangular(upper: Floats, right: Floats, transposed: bool = False) -> Floats:
    return np.asarray(lapack.dtrtrs(upper, right, trans=int(transposed))[0]) if right.size else right.copy()
