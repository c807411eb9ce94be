"""A cost is a convex function g of a term's rows r. At an optimum the rows' multipliers are lambda = -g'(r).

Away from it, the Fenchel-Young residual g(r) + g*(-lambda) + lambda . r is positive.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from maxentdsl.arrays import Conic, Floats, Ints
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.costs.conic import CostForm
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record


@record
class Assessment:
    """A cost at some rows and multipliers. Hard bounds add nothing to `value`: they have `misses` instead."""

    value: float
    residual: float
    misses: Floats | None = None


class Cost(ABC):
    @property
    def cone(self) -> Cone:
        return "qp"

    @property
    def hard(self) -> bool:
        """Whether the cost only forbids."""
        return False

    @abstractmethod
    def assess(self, rows: Floats, doubt: Floats, multipliers: Floats, expanded: Floats) -> Assessment:
        """`doubt` is the rows' rounding error, which counts against them. `multipliers` come from `dual`."""

    @abstractmethod
    def dual(self, expanded: Floats, proposed: Floats) -> Floats:
        """Minus the slope at the rows `expanded`; or, for a cost with kinks, the multipliers that a solver proposes."""

    def desired(self, rows: Floats) -> Floats:
        """Rows near these that the cost is content with. Their distance is the problem's own scale."""
        return rows

    @abstractmethod
    def conic_form(self, rows: Conic, spread: Floats) -> CostForm:
        """The cost in cvxpy. `spread` is how far each row can move."""

    def units(self, size: int) -> Ints | None:
        """A number for each row, shared by rows that cannot be parted; None if the cost is linear and joins nothing."""
        return np.zeros(size, np.intp)

    def take(self, rows: Ints) -> Cost:
        """The cost of some whole units."""
        return self

    def curvature(self, rows: Floats, multipliers: Floats) -> Curvature | None:
        """The Hessian, unless it is zero wherever it exists."""
        return None


@record
class Reward(Cost):
    """g(r) = -sum(r)."""

    def assess(self, rows: Floats, doubt: Floats, multipliers: Floats, expanded: Floats) -> Assessment:
        return Assessment(-float(rows.sum()), float(np.linalg.norm(doubt)))

    def dual(self, expanded: Floats, proposed: Floats) -> Floats:
        return np.ones(len(expanded))

    def units(self, size: int) -> None:
        return None

    def conic_form(self, rows: Conic, spread: Floats) -> CostForm:
        return CostForm(-rows.sum())
