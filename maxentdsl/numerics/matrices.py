"""Factors of symmetric matrices, one at a time or in batches."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Mask, Sparse

_SINGULAR = 1e-15  # a pivot below this share of its diagonal entry is rounding


def cholesky(matrices: Floats) -> Floats:
    """Lower triangular L with L L' = A, on the last two axes; all NaN where A is not positive definite."""
    entries = _batch_last(matrices)
    lower = np.zeros(entries.shape)
    with np.errstate(all="ignore"):
        for j in range(len(entries)):
            column = entries[j:, j] - np.einsum("ik...,k...->i...", lower[j:, :j], lower[j, :j])
            lower[j:, j] = column / np.sqrt(np.where(column[0] > _SINGULAR * np.abs(entries[j, j]), column[0], np.nan))
    return _batch_first(np.where(np.isfinite(lower).all(axis=(0, 1)), lower, np.nan))


def invert_lower(lower: Floats) -> Floats:
    """The inverse of what `cholesky` gives, NaN included, by substitution."""
    entries = _batch_last(lower)
    inverse = np.zeros(entries.shape)
    with np.errstate(all="ignore"):
        for i in range(len(entries)):
            inverse[i] = -np.einsum("k...,kj...->j...", entries[i, :i], inverse[:i])
            inverse[i, i] += 1
            inverse[i] /= entries[i, i]
    return _batch_first(inverse)


def _batch_last(matrices: Floats) -> Floats:
    """Small matrices are quickest with each entry's batch together in memory."""
    return np.ascontiguousarray(matrices.transpose(-2, -1, *range(matrices.ndim - 2)))


def _batch_first(entries: Floats) -> Floats:
    return entries.transpose(*range(2, entries.ndim), 0, 1)


def is_finite(matrices: Floats) -> Mask:
    return np.asarray(np.isfinite(matrices).all(axis=(-2, -1)))


def log_diagonal(triangles: Floats) -> Floats:
    """The log-determinant of triangular matrices."""
    result: Floats = np.log(np.diagonal(triangles, axis1=-2, axis2=-1)).sum(axis=-1)
    return result


def apply(matrices: Floats, vectors: Floats) -> Floats:
    result: Floats = np.einsum("...ij,...j->...i", matrices, vectors)
    return result


def distinct(batch: Floats) -> Floats:
    """A batch of one in place of a broadcast view, so that a constant is factored once."""
    return batch[:1] if batch.strides[0] == 0 else batch


def block_diagonal(blocks: Floats) -> Sparse:
    """The sparse matrix with these (n, rows, columns) blocks on its diagonal."""
    n, rows, columns = blocks.shape
    indices = np.broadcast_to(np.arange(n * columns).reshape(n, 1, columns), blocks.shape).flatten()
    starts = np.arange(n * rows + 1) * columns
    return sparse.csr_array((blocks.flatten(), indices, starts), shape=(n * rows, n * columns))


def congruence(matrix: Floats) -> Floats:
    """K[ab, ij] = M_ai M_bj + M_aj M_bi over the pairs a <= b and i <= j, in the order of np.triu_indices."""
    i, j = np.triu_indices(len(matrix))
    result: Floats = matrix[np.ix_(i, i)]
    result *= matrix[np.ix_(j, j)]
    result += matrix[np.ix_(i, j)] * matrix[np.ix_(j, i)]
    return result
