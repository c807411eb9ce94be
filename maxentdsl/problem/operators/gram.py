"""The Hessian of Normal and Flat unknowns, diag(prior) + sum of A' W A, as an operator that is never formed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.numerics.bordered import inverse_root
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.problem.operators.stacked import LinearMap
from maxentdsl.records import record

PRODUCTS = 2e8  # the most multiplications that are spent on the sparse matrix


@record
class Gram(Hessian):
    prior: Floats
    rows: Sequence[tuple[LinearMap, Curvature]]

    def times(self, vector: Floats) -> Floats:
        product = self.prior * vector
        for matrix, weights in self.rows:
            product += matrix.rmatvec(weights.times(matrix.matvec(vector)))
        return product

    def diagonal(self) -> Floats:
        """It leaves out the weights that join two rows."""
        return sum((matrix.squared.rmatvec(weights.diagonal()) for matrix, weights in self.rows), self.prior)

    @cached_property
    def root(self) -> Sparse | None:
        """A sparse T for which T T' is the inverse, if the unknowns fall into small groups and a few common ones."""
        return None if (entries := self.entries()) is None else inverse_root(entries)

    def entries(self) -> Sparse | None:
        """The sparse matrix, if it is cheap to form."""
        total = sparse.diags_array(self.prior, format="csr")
        for matrix, weights in self.rows:
            if not weights.explicit or matrix.stored**2 > PRODUCTS * matrix.shape[0]:
                return None
            entries = matrix.sparse()
            if np.sum(np.diff(entries.indptr).astype(float) ** 2) > PRODUCTS:
                return None
            total += entries.T.tocsr() @ (weights.sparse_blocks() @ entries)
            if weights.low_rank is not None:
                reduced = sparse.csr_array(weights.low_rank @ entries)
                if np.sum(np.diff(reduced.indptr).astype(float) ** 2) > PRODUCTS:
                    return None
                total -= reduced.T.tocsr() @ reduced
        return total
