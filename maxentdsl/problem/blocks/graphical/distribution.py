"""What reports may ask of finite variables whose joint outcomes are not listed."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.numerics.graphs.scopes import Scopes


class Distribution(ABC):
    """A function of the variables is given as a sum of tables: a row of scores over the cells of some scopes."""

    @abstractmethod
    def marginals(self, scopes: Scopes) -> Floats:
        """The probability of each cell."""

    @abstractmethod
    def covariances(self, scopes: Scopes, left: Sparse, right: Sparse) -> Floats:
        """Of each row of one with the same row of the other."""

    @abstractmethod
    def expected_exp(self, scopes: Scopes, scores: Floats) -> Floats:
        """E[exp(function)] for each row. The scores are complex, so that a product of any signs is such a function."""

    @abstractmethod
    def entropy(self) -> float: ...

    @abstractmethod
    def log_collision(self) -> float:
        """The log of the sum of the squared probabilities."""

    @abstractmethod
    def mode(self) -> Ints:
        """The value of each variable."""

    @abstractmethod
    def draws(self, count: int, generator: np.random.Generator) -> Ints:
        """By draw and variable."""


def row_products(left: Sparse, right: Floats) -> Floats:
    return np.asarray(sparse.csr_array(left).multiply(right).sum(axis=1))


def covariance_root(covariance: Floats) -> Floats:
    """R with R'R = covariance, and no row for a direction whose correlations cancel to rounding."""
    scales = np.sqrt(np.maximum(covariance.diagonal(), 0))
    units = 1 / np.where(scales > 0, scales, 1)
    values, axes = np.linalg.eigh(covariance * units * units[:, None])
    kept = values > 10 * len(values) * np.finfo(float).eps
    return np.asarray((axes[:, kept] * np.sqrt(values[kept])).T * scales)
