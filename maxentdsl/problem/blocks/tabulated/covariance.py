"""A factor R'R of the features' weighted covariance, accurate however nearly collinear they are.

A Gram matrix squares the condition number, so its pivoted Cholesky factor is kept only down to a safe pivot. What the
other features have left, after regression on the pivots, is then computed outcome by outcome and factored in the same
way. That is a QR decomposition of sqrt(weights) (F - centre) in rounds of four digits each. Throughout,

    f - centre = R' (whitening' (f - centre)) + loadings' (residuals' (f - centre)).

A residual at the level of the features' rounding is collinearity, and gets no row in R.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.numerics.tolerances import MEAN_ERROR, ROUNDING, TRUSTED_PIVOT, TRUSTED_SINGLE_PIVOT
from maxentdsl.problem.blocks.tabulated.outcomes import Shards
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.records import record

SINGLE_FROM = 1 << 28  # multiplications in a Gram matrix, from which it is taken in single precision
PROBE_FROM = 3  # residuals, from which one random combination first tests whether they all vanish
MAX_ROUNDS = 8


@record
class Weighted:
    """A shard's features, with weights that sum to 1 over all shards."""

    features: Features
    weights: Floats


@record
class SparseCovariance(Hessian):
    """gram - centre centre', for when a factor would be too large.

    It is `resolved` unless dense features are nearly, but not quite, collinear, which a Gram matrix cannot show.
    """

    gram: Sparse
    centre: Floats
    resolved: bool = True

    @staticmethod
    def of(shards: Shards[Weighted], centre: Floats, dense: int, mass: float) -> SparseCovariance:
        first, *others = shards.map(_sparse_gram, centre)
        gram = sum(others, first)
        gram *= mass
        corner = gram[:dense, :dense].toarray()
        rank = len(_cholesky(corner, np.sqrt(corner.diagonal()), TRUSTED_PIVOT)[0])
        resolved = rank == dense or len(_factor(shards.derive(_dense_part), centre[:dense], dense, False)) <= rank
        return SparseCovariance(gram, np.sqrt(mass) * np.where(np.arange(len(centre)) < dense, 0, centre), resolved)

    def times(self, vector: Floats) -> Floats:
        product: Floats = self.gram @ vector - self.centre * (self.centre @ vector)
        return product

    def diagonal(self) -> Floats:
        return np.asarray(np.maximum(self.gram.diagonal() - self.centre**2, 0))

    def variances(self, rows: Sparse) -> Floats:
        single = np.diff(rows.indptr).max(initial=0) <= 1
        squares = rows.power(2) @ self.gram.diagonal() if single else (rows @ self.gram * rows).sum(axis=1)
        return np.asarray(np.maximum(squares - (rows @ self.centre) ** 2, 0))


@record
class RoughCovariance(Hessian):
    """Of dense features, summed in single precision, which halves the work and finds no rank."""

    matrix: Floats
    resolved: bool = True

    @staticmethod
    def of(shards: Shards[Weighted], centre: Floats, mass: float) -> RoughCovariance:
        matrix = mass * np.sum(shards.map(_gram, centre, np.float32), axis=0)
        return RoughCovariance(matrix, bool(np.isfinite(matrix).all()))

    def times(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def diagonal(self) -> Floats:
        return self.matrix.diagonal()


def _dense_part(shard: Weighted) -> Weighted:
    return Weighted(Features(shard.features.dense), shard.weights)


def _sparse_gram(shard: Weighted, centre: Floats) -> Sparse:
    return shard.features.sparse_gram(shard.weights, centre)


def _gram(shard: Weighted, centre: Floats, precision: type[np.floating]) -> Floats:
    return shard.features.gram(shard.weights, centre, precision)


def _projected_gram(shard: Weighted, centre: Floats, directions: Floats) -> tuple[Floats, Floats, Floats]:
    return shard.features.projected_gram(shard.weights, centre, directions)


def _project(shards: Shards[Weighted], centre: Floats, directions: Floats) -> list[Floats]:
    return [sum(parts[1:], parts[0]) for parts in zip(*shards.map(_projected_gram, centre, directions), strict=True)]


def covariance_factor(shards: Shards[Weighted], centre: Floats, dense: int, outcomes: int) -> Floats:
    """R, with as many rows as the covariance has rank. `centre` is the weighted mean; `dense` features come first."""
    return _factor(shards, centre, dense, dense == len(centre) and outcomes * dense * dense >= SINGLE_FROM)


def _factor(shards: Shards[Weighted], centre: Floats, dense: int, single: bool) -> Floats:
    size = len(centre)
    gram = np.sum(shards.map(_gram, centre, np.float32 if single else np.float64), axis=0)
    spread = np.sqrt(gram.diagonal())
    magnitude = np.abs(centre) + spread
    gram[dense:, dense:] -= np.outer(centre[dense:], centre[dense:])
    if single:  # what single precision has no range for is left to the next round
        lost = ~((spread > 1e-12) & (spread < 1e15))
        gram[lost], gram[:, lost], spread[lost], magnitude[lost] = 0, 0, np.inf, np.abs(centre[lost])

    factor, whitening = np.zeros((0, size)), np.zeros((size, 0))
    residuals, loadings, pivot = np.eye(size), np.eye(size), TRUSTED_SINGLE_PIVOT if single else TRUSTED_PIVOT
    noise = MEAN_ERROR * np.abs(centre)
    for round_ in range(MAX_ROUNDS):
        kept, rest, upper, inverse = _cholesky(gram, np.maximum(spread, noise / np.sqrt(pivot)), pivot)
        if round_ == 0:  # the bases are still identities, and there may be thousands of features
            factor, whitening = upper, np.zeros((size, len(kept)))
            whitening[kept] = inverse
            fitted = whitening @ upper[:, rest]
        elif single and len(kept):  # not collinear, but too nearly so for single precision
            return _factor(shards, centre, dense, False)
        else:
            whitened = residuals[:, kept] @ inverse
            factor, whitening = np.vstack([factor, upper @ loadings]), np.hstack([whitening, whitened])
            fitted = whitened @ upper[:, rest]
        if not len(rest):
            break
        left = np.maximum(gram.diagonal()[rest] - (upper[:, rest] ** 2).sum(axis=0), 0)
        residuals, loadings = residuals[:, rest] - fitted, loadings[rest]
        noise = ROUNDING * magnitude @ np.abs(residuals)
        real = np.sqrt(left + 1e-2 * pivot * spread[rest] ** 2) > noise
        residuals, loadings, noise = residuals[:, real], loadings[real], noise[real]
        if not len(noise) or (len(noise) >= PROBE_FROM and _all_vanish(shards, centre, residuals, noise, whitening)):
            break
        sums, gram, cross = _project(shards, centre, residuals)
        spread, overlap, pivot = np.sqrt(gram.diagonal()), whitening.T @ cross, TRUSTED_PIVOT
        if single:  # the whitening is then good to about 1e-4, and so is the overlap
            spread = np.hypot(spread, 1e3 * np.linalg.norm(overlap, axis=0))
        gram = gram - np.outer(sums, sums) - overlap.T @ overlap
        factor, residuals = factor + overlap @ loadings, residuals - whitening @ overlap
    return factor


def _cholesky(gram: Floats, scale: Floats, pivot: float) -> tuple[Ints, Ints, Floats, Floats]:
    """The columns whose pivots exceed pivot * scale^2, the others, the factor's rows, and its triangle's inverse."""
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1.0)
    scaled = gram / scale / scale[:, None]
    if scaled.diagonal().max(initial=0) <= pivot:
        return np.arange(0), np.arange(len(gram)), np.zeros((0, len(gram))), np.zeros((0, 0))
    triangle, order, rank, _ = lapack.dpstrf(scaled, tol=pivot)
    order, triangle = order - 1, np.triu(triangle[:rank])
    upper = np.empty_like(triangle)
    upper[:, order] = triangle * scale[order]
    inverse = lapack.dtrtri(triangle[:, :rank])[0] / scale[order[:rank], None]
    return order[:rank], order[rank:], upper, inverse


def _all_vanish(shards: Shards[Weighted], centre: Floats, residuals: Floats, noise: Floats, whitening: Floats) -> bool:
    mix = np.random.default_rng(0).uniform(1, 2, len(noise)) / np.where(noise > 0, noise, 1.0)
    sums, gram, cross = _project(shards, centre, residuals @ mix[:, None])
    explained = sums[0] ** 2 + np.sum((whitening.T @ cross) ** 2)
    return bool(gram[0, 0] * (1 + 1e-2 * TRUSTED_PIVOT) - explained <= len(noise))
