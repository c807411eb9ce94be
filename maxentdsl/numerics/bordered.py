"""Definite matrices of many small diagonal blocks and a border: the Hessian of group effects and common ones.

    H = [D C; C' G] has the inverse T T', with T = [R, -D^-1 C S; 0, S],

where R R' = D^-1 and S S' is the inverse of G - C' D^-1 C. T is as sparse as H.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.numerics.matrices import block_diagonal
from maxentdsl.numerics.tolerances import TRUSTED_PIVOT

BLOCK = 100  # the largest side of a diagonal block
BORDER = 500  # the most columns in the border
ENTRIES = 30_000_000  # of the border's part of T


def inverse_root(matrix: Sparse) -> Sparse | None:
    """T, unless the matrix has another pattern or is nearly singular."""
    from scipy.sparse.csgraph import connected_components

    degrees = np.diff(matrix.indptr)
    for most in (np.inf, 4 * BORDER, BORDER, BLOCK):  # the narrowest border that leaves small blocks
        inner, border = np.flatnonzero(degrees <= most), np.flatnonzero(degrees > most)
        if len(border) > BORDER or len(border) * len(degrees) > ENTRIES or not len(inner):
            return None
        labels = connected_components(matrix[inner][:, inner], directed=False)[1]
        sides = np.bincount(labels)[labels]
        if sides.max() <= BLOCK:
            order = np.lexsort((labels, sides))
            return _root(matrix, inner[order], sides[order], border)
    return None


def _root(matrix: Sparse, inner: Ints, sides: Ints, border: Ints) -> Sparse | None:
    """`inner` runs through the blocks from the smallest up, and `sides` has the side of each index's block."""
    roots = []
    for side in np.unique(sides).tolist():
        own = matrix[inner[sides == side]][:, inner[sides == side]].tocoo()
        blocks = np.zeros((own.shape[0] // side, side, side))
        blocks[own.row // side, own.row % side, own.col % side] = own.data
        if (found := _dense_roots(blocks, np.diagonal(blocks, axis1=1, axis2=2))) is None:
            return None
        roots.append(block_diagonal(found))
    root, edge = sparse.block_diag(roots, format="csr"), matrix[border].toarray()
    crossed, corner = root.T @ edge[:, inner].T, edge[:, border]
    if (last := _dense_roots(corner - crossed.T @ crossed, corner.diagonal())) is None:
        return None
    whole = sparse.block_array([[root, sparse.csr_array(-(root @ crossed) @ last)], [None, sparse.csr_array(last)]])
    return sparse.csr_array(whole)[np.argsort(np.r_[inner, border])]


def _dense_roots(matrices: Floats, diagonals: Floats) -> Floats | None:
    """L^-T for Cholesky's L, if every pivot keeps a trusted share of the original diagonal."""
    try:
        lower = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return None
    trusted = (np.diagonal(lower, axis1=-2, axis2=-1) ** 2 > TRUSTED_PIVOT * diagonals).all()
    return np.asarray(np.linalg.inv(lower).mT, float) if trusted else None
