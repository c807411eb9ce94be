"""The duals of bounded rows, and the proximal map that gives them from the rows' surpluses. See `qp.sides`."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.records import record
from maxentdsl.solve.qp.sides import HARD, Limits


@record
class Hinges:
    """The sides of `Limits`, then its equalities as `signed` sides. All have a slack, of infinite stiffness if hard."""

    row: Ints
    sign: Floats
    bound: Floats
    signed: Mask
    slack: Ints
    price: Floats
    stiffness: Floats
    barrier: Floats

    @staticmethod
    def of(limits: Limits) -> Hinges:
        slack = np.append(limits.slack, np.full(len(limits.equalities), HARD))
        signed, added = np.arange(len(slack)) >= len(limits.row), slack == HARD
        compliance = np.append(np.zeros(len(limits.row)), limits.compliance)[added]
        slack[added] = len(limits.price) + np.arange(len(compliance))
        return Hinges(
            np.append(limits.row, limits.equalities),
            np.append(limits.sign, np.ones(len(limits.equalities))),
            np.append(limits.bound, limits.targets),
            signed,
            slack,
            np.append(limits.price, 0 * compliance),
            np.append(limits.stiffness, 1 / compliance),
            np.append(limits.barrier, 0 * compliance),
        )

    def load(self, duals: Floats | Mask) -> Floats:
        return np.asarray(np.bincount(self.slack, duals, len(self.price)), dtype=float)

    @cached_property
    def _least(self) -> Floats:
        """The least value of each slack."""
        return np.where(self.load(self.signed) > 0, -np.inf, 0)

    def respond(self, last: Floats, surplus: Floats, softness: Floats) -> Response:
        """f = max(last - (surplus + s) / softness, 0), where each slack s is such that its cost's slope is its load.

        This is the proximal map of the dual cost: duals are optimal if they are their own response. Counting a side
        that does not bind can only understate s, so such sides are dropped until none is left.
        """
        wanted, rate = last - surplus / softness, 1 / softness
        binding = self.signed | (wanted > 0)
        while True:
            excess, stiffness = self.load(wanted * binding) - self.price, self.load(rate * binding) + self.stiffness
            slacks, curvature = np.fmax(excess / stiffness, self._least), self.stiffness
            if self.barrier.any():
                root = np.sqrt(excess**2 + 4 * stiffness * self.barrier)
                barred = np.where(excess > 0, (excess + root) / (2 * stiffness), 2 * self.barrier / (root - excess))
                slacks = np.where(self.barrier > 0, barred, slacks)
                curvature = curvature + np.where(self.barrier > 0, self.barrier / slacks**2, 0)
            duals = wanted - rate * slacks[self.slack]
            dropped = binding & ~self.signed & (duals <= 0)
            if not dropped.any():
                relaxation = np.where((slacks > 0) | (curvature > 0), 1 / curvature, 0)
                return Response(self, duals * binding, binding, slacks, relaxation)
            binding &= ~dropped


@record
class Response:
    """The proximal map's duals. A saturated slack's load stays at its price, so its leading side takes the rest."""

    hinges: Hinges
    duals: Floats
    binding: Mask
    slacks: Floats
    relaxation: Floats  # each slack's growth for a unit of load; inf where a linear one is saturated

    @cached_property
    def leaders(self) -> Ints:
        """For each saturated slack its side with the largest dual, and -1 for the others."""
        slack = self.hinges.slack
        sides = np.flatnonzero(self.binding & np.isinf(self.relaxation)[slack])
        if len(self.relaxation) < len(slack):
            sides = sides[np.argsort(self.duals[sides])]
        leaders = np.full(len(self.relaxation), -1)
        leaders[slack[sides]] = sides
        return leaders

    @cached_property
    def loose(self) -> Ints:
        """The working set: sides whose duals are at neither 0 nor a price."""
        return np.flatnonzero(self.binding & (self.leaders[self.hinges.slack] != np.arange(len(self.duals))))

    def moves(self, sides: Ints) -> Sparse:
        """A row for each of some loose sides: the change in all the duals when its own grows by 1."""
        leaders, each = self.leaders[self.hinges.slack[sides]], np.arange(len(sides))
        led = leaders >= 0
        places = np.append(each, each[led]), np.append(sides, leaders[led])
        entries = np.append(np.ones(len(sides)), -np.ones(np.count_nonzero(led)))
        return sparse.csr_array((entries, places), shape=(len(sides), len(self.duals)))

    def members(self, sides: Ints, weights: Floats) -> Sparse:
        """G, with a row for each side, such that G G' has a slack's weight wherever two sides share that slack."""
        slacks = self.hinges.slack[sides]
        layout = np.sqrt(weights[slacks]), slacks, np.arange(len(sides) + 1)
        return sparse.csr_array(layout, shape=(len(sides), len(self.relaxation)))

    def pinned(self, duals: Floats) -> Floats:
        """These duals on the loose sides, with exact zeros and exact loads elsewhere."""
        duals, saturated = np.where(self.binding, duals, 0), self.leaders >= 0
        duals[self.leaders[saturated]] = 0
        duals[self.leaders[saturated]] = (self.hinges.price - self.hinges.load(duals))[saturated]
        return duals

    def changes_from(self, other: Response) -> int:
        """How many sides and slacks are in another state."""
        saturating = np.isinf(self.relaxation) != np.isinf(other.relaxation)
        return int(np.count_nonzero(self.binding != other.binding) + np.count_nonzero(saturating))
