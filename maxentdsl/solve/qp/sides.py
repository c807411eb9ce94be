"""The Bounds of many terms in flat arrays.

Each finite bound of a scalar row is a `side`, `sign * (row - bound) + slack >= 0`, with a multiplier >= 0.
That multiplier is its `dual`, and `sign * (row - bound)` is its `surplus`. A soft side has a slack, its own or its
group's, with the cost that `costs.penalties` describes. A slack's `load` is the sum of its sides' duals.
A row with equal bounds, if hard or quadratic, is an `equality` instead: `row - target + compliance * multiplier = 0`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask, consecutive, join
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.records import record

HARD = -1  # in place of a slack's index; arrays over slacks are padded so that it finds a zero


@record
class Matrices:
    """A batch of constraints `matrix + slack * I >= 0` in the semidefinite order."""

    rows: slice
    side: int
    slack: Ints

    def of(self, values: Floats) -> Floats:
        matrices = values[self.rows].reshape(-1, self.side, self.side)
        return (matrices + matrices.mT) / 2


class Limits:
    def __init__(self, bounds: Sequence[Bounds]) -> None:
        self.bounds = tuple(bounds)
        self.slices = consecutive([len(each.lower) for each in bounds])
        self.lower, self.upper = join([each.lower for each in bounds]), join([each.upper for each in bounds])
        self.size = len(self.lower)
        self.hard: Mask = np.zeros(self.size, dtype=bool)
        self.matrices: list[Matrices] = []

        scalar, compliance = np.ones(self.size, dtype=bool), np.zeros(self.size)
        equal = self.lower == self.upper
        slacks = np.full((2, self.size), HARD)  # of each row's lower and upper side
        costs = [np.zeros((3, 0))]
        for each, rows in zip(bounds, self.slices, strict=True):
            count = sum(cost.shape[1] for cost in costs)
            owner = np.full(len(each.lower) // each.side**2, HARD)
            if each.penalty is None:
                self.hard[rows] = True
            elif each.groups is not None or each.side > 1:
                costs.append(np.array(each.penalty.coefficients()))
                owner = count + (np.arange(len(owner)) if each.groups is None else each.groups)
                if each.side == 1:
                    slacks[0, rows] = owner
            else:
                cost = np.array(each.penalty.coefficients())
                equal[rows] &= cost[0] == 0
                compliance[rows] = each.penalty.slack(np.ones(len(owner))) if equal[rows].any() else 0
                sided = np.isfinite([each.lower, each.upper]) & ~equal[rows]
                slacks[:, rows][sided] = count + np.arange(sided.sum())
                costs.append(np.hstack([cost.compress(side, axis=1) for side in sided]))
            if each.side > 1:
                scalar[rows] = equal[rows] = False
                self.lower[rows], self.upper[rows] = 0, np.inf
                self.matrices.append(Matrices(rows, each.side, owner))

        self.scalar = scalar
        self.equalities = np.flatnonzero(equal)
        self.targets, self.compliance = self.lower[equal], compliance[equal]
        both = np.array([self.lower, self.upper])
        sided = np.isfinite(both) & scalar & ~equal
        self.row: Ints = np.concatenate([np.flatnonzero(side) for side in sided])
        self.sign: Floats = np.repeat([1.0, -1.0], sided.sum(axis=1))
        self.bound: Floats = both[sided]
        self.slack: Ints = slacks[sided]
        self.price, self.stiffness, self.barrier = np.concatenate(costs, axis=1)
        self.kinked = (self.stiffness == 0) & (self.barrier == 0)  # the slacks of hinges
        self.unloaded = self.barrier / np.where(self.barrier > 0, self.price, 1)  # each slack under no load
        self.shared = any(each.groups is not None and each.penalty is not None for each in bounds)

    def surplus(self, values: Floats) -> Floats:
        """How far each side is inside its bound, before any slack."""
        return self.sign * (values[self.row] - self.bound)

    def to_rows(self, duals: Floats, equal: Floats | float = 0.0) -> Floats:
        """The rows' multipliers, from the sides' and the equalities'."""
        multipliers = np.bincount(self.row, self.sign * duals, self.size).astype(float, copy=False)
        multipliers[self.equalities] = equal
        return multipliers

    def leaders(self, binding: Mask, duals: Floats) -> Ints:
        """For each slack, its binding side with the largest multiplier, or -1."""
        sides = np.flatnonzero(binding & (self.slack != HARD))
        if self.shared:
            sides = sides[np.argsort(duals[sides])]
        leaders = np.full(len(self.price), -1)
        np.put(leaders, self.slack[sides], sides)
        return leaders

    def to_sides(self, multipliers: Floats) -> Floats:
        return np.maximum(self.sign * multipliers[self.row], 0)

    def load(self, duals: Floats) -> Floats:
        return np.bincount(self.slack + 1, duals, len(self.price) + 1)[1:].astype(float, copy=False)


def padded(values: Floats) -> Floats:
    return np.append(values, 0.0)
