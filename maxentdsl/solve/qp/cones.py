"""The cones of the interior-point method, each at one pair of a primal point s and a dual point f.

Linearising the centring condition s f = mu gives `df = target - W ds`.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse


class Orthant:
    """Entries >= 0. Where `barrier` is positive, the product s f tends to it rather than to 0."""

    def __init__(self, primal: Floats, dual: Floats, barrier: Floats) -> None:
        self.primal, self.dual, self.barrier = primal, dual, barrier
        self.weights = dual / primal

    def weigh(self, vector: Floats) -> Floats:
        return self.weights * vector

    def matrix(self) -> Sparse:
        return sparse.diags_array(self.weights)

    def target(self, mu: float, primal_step: Floats, dual_step: Floats) -> Floats:
        return (self.barrier + mu - primal_step * dual_step) / self.primal - self.dual

    def shrinkage(self, primal_step: Floats, dual_step: Floats) -> float:
        """One over the longest step that stays in the cone."""
        return -float(min((primal_step / self.primal).min(initial=0), (dual_step / self.dual).min(initial=0)))


class Semidefinite:
    """A batch of matrices, by rows, with the direction of Helmberg, Kojima and Monteiro: W ds = sym(F ds S^-1)."""

    def __init__(self, primal: Floats, dual: Floats, side: int) -> None:
        self.shape = (-1, side, side)
        self.dual = dual.reshape(self.shape)
        self.roots = [np.linalg.inv(np.linalg.cholesky(each.reshape(self.shape))) for each in (primal, dual)]
        self.inverse = self.roots[0].mT @ self.roots[0]

    def weigh(self, vector: Floats) -> Floats:
        return _symmetric(self.dual @ vector.reshape(self.shape) @ self.inverse)

    def matrix(self) -> Sparse:
        count, side, _ = self.dual.shape
        blocks = np.einsum("nik,njl->nijkl", self.dual, self.inverse)
        blocks = blocks + blocks.transpose(0, 2, 1, 3, 4)
        blocks = (blocks + blocks.transpose(0, 1, 2, 4, 3)).reshape(count, side**2, side**2) / 4
        return sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)))

    def target(self, mu: float, primal_step: Floats, dual_step: Floats) -> Floats:
        second_order = dual_step.reshape(self.shape) @ primal_step.reshape(self.shape)
        return _symmetric(mu * self.inverse - second_order @ self.inverse - self.dual)

    def shrinkage(self, primal_step: Floats, dual_step: Floats) -> float:
        steps = zip(self.roots, (primal_step, dual_step), strict=True)
        return -float(min(np.linalg.eigvalsh(root @ step.reshape(self.shape) @ root.mT).min() for root, step in steps))


def _symmetric(matrices: Floats) -> Floats:
    return ((matrices + matrices.mT) / 2).ravel()
