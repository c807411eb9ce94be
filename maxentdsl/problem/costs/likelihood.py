"""The cost of observations."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.problem.costs.conic import CostForm
from maxentdsl.problem.costs.protocol import Assessment, Cost
from maxentdsl.problem.operators.curvature import Curvature


class Likelihood(Cost):
    """A smooth convex cost: minus the log-likelihood, with all constants, of observations at natural parameters r."""

    @abstractmethod
    def start(self) -> Floats:
        """Rows inside the cost's domain, on the scale of the observations."""

    @abstractmethod
    def value(self, rows: Floats) -> float:
        """The cost; inf outside its domain."""

    @abstractmethod
    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]: ...

    @abstractmethod
    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        """The cost as a cvxpy expression, with its constraints."""

    @abstractmethod
    def recession(self) -> tuple[Sparse, Sparse, int]:
        """The cone of directions d along which the cost never rises, as (Z, N, side): Z d = 0 and N d >= 0.

        With side > 1, every side * side entries of N d are a matrix that must be positive semidefinite.
        Along such a direction the cost falls for ever if N d is not 0.
        """

    def recession_at(self, moves: Floats) -> tuple[Sparse, Sparse, int]:
        """Enough of that cone's faces to judge these moves, for a cost whose `recession` cannot list them all."""
        return self.recession()

    def contrasts(self, rows: Floats, near: Floats | None = None) -> Floats:
        """A matrix's rows, less a part that the cost ignores, chosen to keep its derivatives' digits `near` these."""
        return rows

    def positive(self, size: int) -> tuple[Ints, int] | None:
        """The rows that the domain keeps positive, if any, and the side of the definite matrices that they form."""
        return None

    def conic_form(self, rows: Conic, spread: Floats) -> CostForm:
        return CostForm(*self.conic(rows))

    def dual(self, expanded: Floats, proposed: Floats) -> Floats:
        return -self.derivatives(expanded)[0]

    def assess(self, rows: Floats, doubt: Floats, multipliers: Floats, expanded: Floats) -> Assessment:
        """With the slope at other rows as the multipliers, the residual is the Bregman divergence from those."""
        value = self.value(rows)
        residual = abs(value - self.value(expanded) + float(multipliers @ (rows - expanded)))
        return Assessment(value, residual + float(np.linalg.norm(multipliers * doubt)))

    def desired(self, rows: Floats) -> Floats:
        return self.start()

    def curvature(self, rows: Floats, multipliers: Floats) -> Curvature:
        return self.derivatives(rows)[1]


class PositiveLikelihood(Likelihood):
    """One whose rows are all rates, shapes or concentrations."""

    def positive(self, size: int) -> tuple[Ints, int]:
        return np.arange(size), 1
