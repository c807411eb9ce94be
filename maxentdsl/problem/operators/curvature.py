"""The Hessian of a cost in its own rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.numerics.matrices import apply, block_diagonal


@dataclass(frozen=True)
class Curvature:
    """The Hessian `blocks - low_rank' @ low_rank` of a likelihood.

    `blocks` is a diagonal's vector, a sparse matrix, or a batch of equal blocks along the diagonal.
    """

    blocks: Floats | Sparse
    low_rank: Sparse | None = None

    explicit: ClassVar[bool] = True  # False if only `times` is exact, and `blocks` is a rough diagonal

    def diagonal(self) -> Floats:
        blocks = self.blocks
        own = (
            blocks if blocks.ndim == 1 else blocks.diagonal() if blocks.ndim == 2 else blocks.diagonal(0, 1, 2).ravel()
        )
        return own if self.low_rank is None else np.maximum(own - (self.low_rank * self.low_rank).sum(axis=0), 0)

    def times(self, vector: Floats) -> Floats:
        product = self.blocks * vector if self.blocks.ndim == 1 else self.blocks_times(vector)
        return product if self.low_rank is None else product - (self.low_rank @ vector) @ self.low_rank

    def blocks_times(self, right: Floats) -> Floats:
        """`blocks @ right`, unless they are a diagonal."""
        if self.blocks.ndim == 2:
            return np.asarray(self.blocks @ right)
        parts = right.reshape(*self.blocks.shape[:2], *right.shape[1:])
        return (apply(self.blocks, parts) if right.ndim == 1 else self.blocks @ parts).reshape(right.shape)

    def sparse_blocks(self) -> Sparse:
        if self.blocks.ndim == 3:
            return block_diagonal(self.blocks)
        return sparse.csr_array(sparse.diags_array(self.blocks) if self.blocks.ndim == 1 else self.blocks)
