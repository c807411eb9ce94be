"""Bounded rows as the dual sees them: a force on each side, and the forces that given rooms call for."""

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

    def load(self, forces: Floats | Mask) -> Floats:
        return np.asarray(np.bincount(self.slack, forces, len(self.price)), dtype=float)

    @cached_property
    def _least(self) -> Floats:
        """The least value of each slack."""
        return np.where(self.load(self.signed) > 0, -np.inf, 0)

    def respond(self, last: Floats, room: Floats, softness: Floats) -> Response:
        """f = max(last - (room + s) / softness, 0), where each slack s is such that its cost's slope is its load.

        This is the proximal map of the dual cost: forces are optimal if they are their own response. Counting a side
        that does not bind can only understate s, so such sides are dropped until none is left.
        """
        wanted, rate = last - room / softness, 1 / softness
        binding = self.signed | (wanted > 0)
        while True:
            excess, firmness = self.load(wanted * binding) - self.price, self.load(rate * binding) + self.stiffness
            slacks, bend = np.fmax(excess / firmness, self._least), self.stiffness
            if self.barrier.any():
                root = np.sqrt(excess**2 + 4 * firmness * self.barrier)
                barred = np.where(excess > 0, (excess + root) / (2 * firmness), 2 * self.barrier / (root - excess))
                slacks = np.where(self.barrier > 0, barred, slacks)
                bend = bend + np.where(self.barrier > 0, self.barrier / slacks**2, 0)
            forces = wanted - rate * slacks[self.slack]
            dropped = binding & ~self.signed & (forces <= 0)
            if not dropped.any():
                give = np.where((slacks > 0) | (bend > 0), 1 / bend, 0)
                return Response(self, forces * binding, binding, slacks, give)
            binding &= ~dropped


@record
class Response:
    """A saturated slack's load stays at its price, so one of its sides leads: it makes up for what the others do."""

    hinges: Hinges
    forces: Floats
    binding: Mask
    slacks: Floats
    give: Floats  # each slack's growth for a unit of load; inf where a linear one is saturated

    @cached_property
    def leaders(self) -> Ints:
        """For each saturated slack its side with the largest force, and -1 for the others."""
        slack = self.hinges.slack
        sides = np.flatnonzero(self.binding & np.isinf(self.give)[slack])
        if len(self.give) < len(slack):
            sides = sides[np.argsort(self.forces[sides])]
        leaders = np.full(len(self.give), -1)
        leaders[slack[sides]] = sides
        return leaders

    @cached_property
    def loose(self) -> Ints:
        """The sides whose forces are free to move."""
        return np.flatnonzero(self.binding & (self.leaders[self.hinges.slack] != np.arange(len(self.forces))))

    def moves(self, sides: Ints) -> Sparse:
        """A row for each of some loose sides: the change in all the forces when its own grows by 1."""
        leaders, each = self.leaders[self.hinges.slack[sides]], np.arange(len(sides))
        led = leaders >= 0
        places = np.append(each, each[led]), np.append(sides, leaders[led])
        entries = np.append(np.ones(len(sides)), -np.ones(np.count_nonzero(led)))
        return sparse.csr_array((entries, places), shape=(len(sides), len(self.forces)))

    def members(self, sides: Ints, weights: Floats) -> Sparse:
        """G, with a row for each side, such that G G' has a slack's weight wherever two sides share that slack."""
        slacks = self.hinges.slack[sides]
        layout = np.sqrt(weights[slacks]), slacks, np.arange(len(sides) + 1)
        return sparse.csr_array(layout, shape=(len(sides), len(self.give)))

    def pinned(self, forces: Floats) -> Floats:
        """These forces on the loose sides, with exact zeros and exact loads elsewhere."""
        forces, saturated = np.where(self.binding, forces, 0), self.leaders >= 0
        forces[self.leaders[saturated]] = 0
        forces[self.leaders[saturated]] = (self.hinges.price - self.hinges.load(forces))[saturated]
        return forces

    def changes_from(self, other: Response) -> int:
        """How many sides and slacks are in another state."""
        saturating = np.isinf(self.give) != np.isinf(other.give)
        return int(np.count_nonzero(self.binding != other.binding) + np.count_nonzero(saturating))
