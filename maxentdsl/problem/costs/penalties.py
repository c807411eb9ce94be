"""What a soft constraint pays for a miss v >= 0.

The bound gives way by a slack s >= v, the cheapest under `price * s + stiffness * s^2 / 2 - barrier * log(s)`.
The `load` on a slack is the size of the multipliers that lean on it; at the optimum it is the slope of that cost.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from maxentdsl.arrays import Conic, Floats
from maxentdsl.problem.cones import Cone
from maxentdsl.records import record


@record
class Penalty(ABC):
    strength: Floats

    @property
    def cone(self) -> Cone:
        return "qp"

    @abstractmethod
    def coefficients(self) -> tuple[Floats, Floats, Floats]:
        """The slack's (price, stiffness, barrier)."""

    @abstractmethod
    def value(self, miss: Floats) -> Floats: ...

    @abstractmethod
    def conjugate(self, load: Floats) -> Floats:
        """The largest `load * miss - value(miss)`; inf for a load that the penalty cannot bear."""

    @abstractmethod
    def slack(self, load: Floats) -> Floats:
        """The least slack at which the cost's slope reaches `load`."""

    @abstractmethod
    def conic(self, slack: Conic) -> tuple[Conic, list[Conic]]:
        """The total cost of a cvxpy vector of slacks, with its constraints. The caller adds `slack >= miss`."""


class Linear(Penalty):
    """C v."""

    def coefficients(self) -> tuple[Floats, Floats, Floats]:
        return self.strength, np.zeros_like(self.strength), np.zeros_like(self.strength)

    def value(self, miss: Floats) -> Floats:
        return self.strength * miss

    def conjugate(self, load: Floats) -> Floats:
        return np.where(load <= self.strength * (1 + 1e-12), 0.0, np.inf)  # a group's load is a rounded sum

    def slack(self, load: Floats) -> Floats:
        return np.zeros_like(load)

    def conic(self, slack: Conic) -> tuple[Conic, list[Conic]]:
        return self.strength @ slack, [slack >= 0]


class Quadratic(Penalty):
    """v^2 / (2 s^2)."""

    def coefficients(self) -> tuple[Floats, Floats, Floats]:
        return np.zeros_like(self.strength), self.strength**-2.0, np.zeros_like(self.strength)

    def value(self, miss: Floats) -> Floats:
        return (miss / self.strength) ** 2 / 2

    def conjugate(self, load: Floats) -> Floats:
        return (load * self.strength) ** 2 / 2

    def slack(self, load: Floats) -> Floats:
        return load * self.strength**2

    def conic(self, slack: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(1 / self.strength, slack)) / 2, []


class Exponential(Penalty):
    """c v - 1 - log(c v) beyond v = 1 / c: the KL of a slack with mean v from the prior c exp(-c v)."""

    @property
    def cone(self) -> Cone:
        return "exp"

    def coefficients(self) -> tuple[Floats, Floats, Floats]:
        return self.strength, np.zeros_like(self.strength), np.ones_like(self.strength)

    def value(self, miss: Floats) -> Floats:
        excess = np.maximum(self.strength * miss - 1, 0)
        return excess - np.log1p(excess)

    def conjugate(self, load: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return -np.log1p(-np.minimum(load / self.strength, 1))

    def slack(self, load: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / np.maximum(self.strength - load, 0)

    def conic(self, slack: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        scaled = cp.multiply(self.strength, slack)
        return cp.sum(scaled - 1 - cp.log(scaled)), []


PENALTIES: dict[str, type[Penalty]] = {"linear": Linear, "quadratic": Quadratic, "exponential": Exponential}
