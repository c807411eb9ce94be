"""The Newton step under scalar bounds, by the method of multipliers, with no factorisation.

With a penalty sigma and the last multipliers y0, a side whose margin is m has the multiplier

    y = max(y0 - sigma m - tau, 0),

where tau / sigma is its slack, at which the slack's sides sum to its marginal cost. A round minimises the quadratic
model plus the smooth cost that has these slopes, by semismooth Newton steps, and then makes y the new y0.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Mask
from maxentdsl.numerics import conjugate_gradients as cg
from maxentdsl.numerics.tolerances import NEWTON_TARGET, ROUNDING
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.gram import Gram
from maxentdsl.solve.newton import rays
from maxentdsl.solve.newton.model import LocalModel
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.qp.program import NoAnswer
from maxentdsl.solve.qp.sides import HARD, padded

ROUNDS, INNER = 60, 40  # the most rounds for a step, and semismooth steps for a round
FIRST, GROWTH, MOST = 3.0, 4.0, 1e6  # of the penalty, in units of a row's own curvature
GAIN = 1e-4  # the share of the first round's change at which the rounds end
LEADING = 1e-3  # the share of the greatest growth from which a multiplier is part of a ray
PROXIMAL = 1e-8  # of a Flat unknown's possible curvature, which it keeps while none of its rows is active


class Response(NamedTuple):
    """The multipliers at some values of the rows."""

    sides: Floats
    equalities: Floats
    slack: Mask  # whether each slack is positive


class AugmentedLagrangian:
    def __init__(self, system: System) -> None:
        self.system, self.limits, self.level = system, system.limits, FIRST
        self.slacks = len(self.limits.price)
        self.slack = self.limits.slack  # HARD reads the 0 that `padded` appends

    def _penalties(self, gram: Gram) -> Floats:
        """For each row, about the inverse of its variance under the model; equal among the rows of a slack."""
        matrix, diagonal, row = self.system.matrix, gram.diagonal(), self.limits.row
        variances = matrix.squared.matvec(1 / np.where(diagonal > 0, diagonal, matrix.column_norms**2 + ROUNDING))
        shared = self.limits.load(variances[row]) / np.maximum(self.limits.load(np.ones(len(row))), 1)
        soft = self.slack != HARD
        variances[row[soft]] = shared[self.slack[soft]]
        return np.asarray(1 / np.where(variances > 0, variances, 1))

    def _softness(self, sigma: Floats) -> Floats:
        own = np.ones(self.slacks + 1)
        own[self.slack] = sigma[self.limits.row]
        return np.asarray(self.limits.stiffness / own[:-1])

    def _response(self, values: Floats, last: Response, sigma: Floats) -> Response:
        """tau rises to its root as the sides that fall below it are left out (Michelot's method)."""
        limits, softness = self.limits, self._softness(sigma)
        wanted = last.sides - sigma[limits.row] * limits.surplus(values)
        active = wanted > 0
        while True:
            counts = limits.load(active.astype(float)) + softness
            tau = np.maximum(limits.load(wanted * active) - limits.price, 0) / np.where(counts > 0, counts, 1)
            sides = np.maximum(wanted - padded(tau)[self.slack], 0)
            if not limits.shared or np.array_equal(active, active := active & (sides > 0)):
                break
        load = limits.load(sides)  # of a hinge with a slack it must be the price, whatever the rounding of tau
        excess = np.divide(load - limits.price, load, out=np.zeros(self.slacks), where=limits.kinked & (tau * load > 0))
        sides -= sides * padded(excess)[self.slack]
        own = sigma[limits.equalities]
        equalities = last.equalities - own * (values[limits.equalities] - limits.targets)
        return Response(sides, equalities / (1 + own * limits.compliance), tau > 0)

    def _curvature(self, at: Response, sigma: Floats) -> Curvature:
        """Minus the multipliers' derivative in the rows."""
        limits, active = self.limits, at.sides > 0
        counts = limits.load(active.astype(float))
        shares = padded(at.slack / np.maximum(counts + self._softness(sigma), 1))[self.slack]
        joined = active & (shares > 0) & (padded(counts)[self.slack] > 1)
        weights = sigma[limits.row] * active
        diagonal = np.bincount(limits.row, weights * (1 - shares * ~joined), limits.size).astype(float)
        diagonal[limits.equalities] = 1 / (1 / sigma[limits.equalities] + limits.compliance)
        if not joined.any():
            return Curvature(diagonal)
        entries = (limits.sign * np.sqrt(weights * shares))[joined], (self.slack[joined], limits.row[joined])
        return Curvature(diagonal, sparse.csr_array(entries, shape=(self.slacks, limits.size)))

    def _balanced(self, growth: Floats) -> Floats:
        """The hard multipliers that grow most, less their part that tilts an unknown: perhaps a Farkas ray."""
        matrix, growth = self.system.matrix, growth * self.limits.hard
        leading = np.abs(growth) > LEADING * np.abs(growth).max()
        units = leading / np.sqrt(matrix.squared.matvec(np.ones(self.system.size)) + ROUNDING)
        times = cg.rationed(lambda vector: units * matrix.matvec(matrix.rmatvec(units * vector)), np.inf, 200)
        with suppress(cg.Exhausted):
            return np.asarray(units * cg.flat_part(times, growth * leading / np.where(leading, units, 1)))
        return growth

    def solve(
        self, model: LocalModel, gram: Gram, inverse_times: Callable[[Gram, Floats, float], Floats]
    ) -> tuple[Floats, Floats] | NoAnswer:
        """The change in the means, and the multipliers that it reaches."""
        system, limits, matrix = self.system, self.limits, self.system.matrix
        multipliers, base = model.iterate.multipliers, self._penalties(gram)
        last = Response(limits.to_sides(multipliers), multipliers[limits.equalities], np.zeros(self.slacks, bool))
        step, values, slope = np.zeros(system.size), model.values, model.dual_residual + matrix.rmatvec(multipliers)
        diagonal = gram.diagonal()
        proximal = PROXIMAL * system.flat * matrix.squared.rmatvec(base)
        units = np.where(diagonal + proximal > 0, diagonal + proximal / PROXIMAL, 1) ** -0.5
        goal, change = None, np.inf
        for _ in range(ROUNDS):
            sigma = self.level * base

            def reached(values: Floats, last: Response = last, sigma: Floats = sigma) -> Floats:
                return limits.to_rows(*self._response(values, last, sigma)[:2])

            for _ in range(INNER):
                at = self._response(values, last, sigma)
                found = limits.to_rows(at.sides, at.equalities)
                gradient = slope - matrix.rmatvec(found)
                moved, error = np.linalg.norm((found - multipliers) / np.sqrt(sigma)), np.linalg.norm(units * gradient)
                floor = 0.01 * NEWTON_TARGET * (1 + np.linalg.norm(units * slope))
                if not error > max(0.2 * moved, floor):
                    break
                curved = Gram(gram.prior + proximal, [*gram.rows, (matrix, self._curvature(at, sigma))])
                direction = inverse_times(curved, -gradient, 0.05)
                moves, bend = matrix.matvec(direction), gram.times(direction)
                length = _line_minimum(float(slope @ direction), float(bend @ direction), values, moves, reached)
                if length == np.inf:
                    return NoAnswer("the cost falls without end", descent=direction)
                step, values, slope = step + length * direction, values + length * moves, slope + length * bend
            before, change = change, float(np.hypot(moved / np.sqrt(self.level), error))
            goal = goal or max(GAIN * float(np.hypot(change, np.linalg.norm(step / units))), floor)
            if change <= goal:
                return step, found
            if change > 0.9 * before and rays.refute(system, ray := self._balanced(found - multipliers)):
                return NoAnswer("the rows contradict each other", farkas=ray)
            if change > before / GROWTH:
                self.level = min(GROWTH * self.level, MOST)
            last, multipliers = at, found
        return NoAnswer("the method of multipliers does not converge", retry=False)


def _line_minimum(
    slope: float, curvature: float, values: Floats, moves: Floats, multipliers: Callable[[Floats], Floats]
) -> float:
    """Near the root of the derivative along a line, which is piecewise linear and rises. inf if it stays below 0."""

    def derivative(length: float) -> float:
        return float(slope + length * curvature - moves @ multipliers(values + length * moves))

    low, high, first = 0.0, 1.0, derivative(0.0)
    while (found := derivative(high)) < 0.1 * first < 0:
        low, high = high, 4 * high
        if high > 1e12:
            return np.inf
    length = high
    while abs(found) > -0.1 * first > 0 and high - low > 1e-12 * high:
        found = derivative(length := (low + high) / 2)
        low, high = (length, high) if found < 0 else (low, length)
    return length
