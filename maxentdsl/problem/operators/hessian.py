"""A block's Hessian A''(theta), which is the covariance of its features, as an operator."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.records import record


class Hessian(ABC):
    resolved: bool = True  # whether its products are accurate enough to tell the features apart

    @abstractmethod
    def times(self, vector: Floats) -> Floats: ...

    @abstractmethod
    def diagonal(self) -> Floats: ...

    def variances(self, rows: Sparse) -> Floats:
        """Of each of these combinations of the features. They only set scales, so they may ignore correlations."""
        return np.asarray(rows.power(2) @ self.diagonal())

    def energy(self, change: Floats) -> float:
        """The squared length of a change of theta, in the Hessian's norm."""
        return max(float(change @ self.times(change)), 0.0)


@record
class FactoredHessian(Hessian):
    """R'R."""

    factor: Floats

    def times(self, vector: Floats) -> Floats:
        return (self.factor @ vector) @ self.factor

    def diagonal(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", self.factor, self.factor))

    def variances(self, rows: Sparse) -> Floats:
        return np.asarray(np.sum((rows @ self.factor.T) ** 2, axis=1))

    def energy(self, change: Floats) -> float:
        return float(np.sum((self.factor @ change) ** 2))
