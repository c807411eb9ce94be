"""The determinant of a sparse positive definite matrix.

Coordinates that no entry joins are eliminated at once, those with the fewest neighbours first, as group effects would
be by hand. What is left when the Schur complement has filled in is factored as a dense matrix.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.errors import SpecError

SMALL, MOST_DENSE = 500, 10_000  # coordinates
PRODUCTS = 2e8  # the most multiplications of one elimination


def pivots(matrix: Sparse) -> Floats:
    """Their product is the determinant, once the diagonal is scaled to 1. A singular matrix has a tiny one."""
    if not matrix.diagonal().all():
        return np.zeros(1)
    scale = sparse.diags_array(matrix.diagonal() ** -0.5)
    matrix, found = sparse.csr_array(scale @ matrix @ scale), []
    while (size := matrix.shape[0]) > SMALL:
        degrees = np.diff(matrix.indptr)
        if not degrees.all():
            return np.zeros(1)
        rank = degrees + np.random.default_rng(size).random(size)
        alone = np.minimum.reduceat(rank[matrix.indices], matrix.indptr[:-1]) >= rank
        work = np.sum(degrees[alone].astype(float) ** 2)
        if work > PRODUCTS or alone.sum() < size / 200 or matrix.nnz > size**2 / 5:
            break
        found.append(matrix.diagonal()[alone])
        edge = matrix[alone][:, ~alone]
        matrix = sparse.csr_array(matrix[~alone][:, ~alone] - edge.T @ (sparse.diags_array(1 / found[-1]) @ edge))
    if size > MOST_DENSE:
        raise too_many(size)
    factor, failed = lapack.dpotrf(matrix.toarray(), overwrite_a=True)
    return np.zeros(1) if failed else np.concatenate([*found, factor.diagonal() ** 2])


def too_many(size: int) -> SpecError:
    return SpecError(f"this needs the determinant of {size:,} correlated unknowns, and the limit is {MOST_DENSE:,}")
