"""Newton steps from conjugate gradients, for Curved blocks whose Hessian H is too large to factor.

With rows M, the step of the multipliers minimises the dual's quadratic, whose Hessian is M H M' plus the softenings'
compliances. A side's multiplier lies between 0 and its price, and an equality's is free.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse, join
from maxentdsl.numerics import conjugate_gradients as cg
from maxentdsl.numerics.tolerances import NEWTON_TARGET, ROUNDING, ROW_FLOOR
from maxentdsl.problem.blocks.protocol import Curved
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.solve.newton import rays
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Point
from maxentdsl.solve.qp.program import NoAnswer
from maxentdsl.solve.qp.sides import padded

WIDE = 200  # dense features, from which soft rows take a rough Hessian
SOFT = 1e-5  # the least compliance for that, as a share of the row's variance
SWEEPS = 5  # of proportional fitting, before the first Newton step


class MatrixFreeSolver(StepSolver):
    @staticmethod
    def suits(system: System) -> bool:
        limits = system.limits
        other = system.mean_only.any() or system.observed or limits.matrices or limits.shared or limits.barrier.any()
        return not other and (_rough(system) or not all(block.cheap_factor for block in system.curved))

    def hessian(self, block: Curved, theta: Floats) -> Hessian:
        return block.rough_hessian(theta) if _rough(self.system) else block.hessian(theta)

    @cached_property
    def _matrix(self) -> Sparse:
        return self.system.matrix.sparse()

    def start(self) -> Point:
        """Sweeps of proportional fitting, one term at a time, for as long as they raise the dual.

        A strong reward leaves margins that are out by many powers of e, and Newton's method gains one in each step.
        """
        system, limits = self.system, self.system.limits
        if not all(block.scalable for block in system.curved):
            return Point()
        shares = np.where(limits.hard & (limits.lower == limits.upper), limits.lower - system.offset, 0)

        def dual(multipliers: Floats) -> tuple[float, Floats]:
            thetas = system.by_block(multipliers @ self._matrix + system.reward)
            tilts = [block.tilt(thetas[block]) for block in system.curved]
            return float(multipliers @ shares) - sum(t.value for t in tilts), self._matrix @ join(
                [t.mean for t in tilts]
            )

        best, values = dual(multipliers := np.zeros(limits.size))
        for rows in limits.slices * SWEEPS:
            trial, moved = multipliers.copy(), np.log(shares[rows] / np.maximum(values[rows], 1e-300))
            trial[rows] += np.where(np.isfinite(moved), moved, 0)
            for share in (1, 0.5):  # a term that has both margins would correct the total twice
                if (found := dual(reached := multipliers + share * (trial - multipliers)))[0] > best:
                    multipliers, (best, values) = reached, found
                    break
        return Point(system.by_term(multipliers))

    def _scaled(self, model: LocalModel, row: Ints, sign: Floats, compliance: Floats) -> tuple[cg.Operator, Floats]:
        """The dual's Hessian over some signed rows, in units that make its diagonal 1; and those units."""
        variances = model.spreads({}) ** 2 + self._matrix.power(2) @ model.extra_spread**2
        scales = np.sqrt(np.maximum(variances, (ROW_FLOOR * model.magnitude) ** 2)[row] + compliance)
        units = 1 / np.where(scales == 0, 1, scales)
        scaled, compliance = sparse.diags_array(sign * units) @ self._matrix[row], compliance * units**2
        back = scaled.T.tocsr()
        return lambda vector: scaled @ _times(model, back @ vector) + compliance * vector, units

    def solve(self, model: LocalModel) -> Step | NoAnswer:
        """It ends early at multipliers that are a Farkas ray."""
        limits, multipliers, matrix = self.system.limits, model.iterate.multipliers, self._matrix
        sides, count = len(limits.row), len(limits.equalities)
        row, sign = np.r_[limits.row, limits.equalities], np.r_[limits.sign, np.ones(count)]
        compliance = np.divide(1, limits.stiffness, out=np.zeros(len(limits.price)), where=~limits.kinked)
        compliance = np.r_[padded(compliance)[limits.slack], limits.compliance]
        most = np.append(np.where(limits.kinked, limits.price, np.inf), np.inf)[limits.slack]
        lower, upper = np.r_[np.zeros(sides), np.full(count, -np.inf)], np.r_[most, np.full(count, np.inf)]
        start = np.clip(sign * multipliers[row], lower, upper)
        times, units = self._scaled(model, row, sign, compliance)
        if not ((units > 0).all() and all(hessian.resolved for hessian in model.hessians.values())):
            return NoAnswer("the features are too nearly collinear for conjugate gradients", retry=False)
        if _rough(self.system) and (compliance * units**2).min() < SOFT:
            return NoAnswer("the softenings are too stiff for a rough Hessian", retry=False)

        def on_rows(vector: Floats) -> Floats:
            return limits.to_rows(vector[:sides], vector[sides:])

        values = model.values + matrix @ _times(model, (on_rows(start) - multipliers) @ matrix - model.dual_residual)
        slope = units * (sign * (values[row] - np.r_[limits.bound, limits.targets]) + compliance * start)
        low, high = (lower - start) / units, (upper - start) / units
        distance = float(np.linalg.norm(np.clip(-slope, low, high)))
        share = 0.05 if all(block.scalable for block in self.system.curved) else 1e-3  # products then cost the most
        floor = max(ROUNDING * float(np.linalg.norm(units * model.magnitude[row])), NEWTON_TARGET / 100)
        tolerance = max(min(distance, share) * distance, floor)
        twins = np.argsort(limits.row, kind="stable")
        twins = np.array([twins[:-1], twins[1:]])[:, np.diff(limits.row[twins]) == 0]  # the two sides of one row
        times, box = cg.rationed(times, self.settings.deadline), cg.Box(low, high, twins)
        try:
            found = cg.minimise(
                times, slope, box, tolerance, lambda ray: rays.refute(self.system, on_rows(units * ray))
            )
        except cg.Exhausted:
            return NoAnswer("conjugate gradients do not converge", retry=False)
        if isinstance(found, cg.Ray):
            return NoAnswer("the rows contradict each other", farkas=on_rows(units * found.direction))
        reached = on_rows(np.where(found <= low, lower, np.where(found >= high, upper, start + units * found)))
        return model.step(np.zeros(self.system.size), reached)

    def tidied(self, point: Point) -> Point | None:
        """The multipliers, less that part of the hard equalities' which changes no distribution.

        With units S and the projection P onto the flat directions, that part is S z, where P S^2 z = P S multipliers.
        """
        system, limits = self.system, self.system.limits
        if not len(rows := limits.equalities[limits.compliance == 0]):
            return None
        iterate = system.begin(point)
        model = LocalModel(system, iterate, {b: b.plain_hessian(theta) for b, theta in iterate.thetas.items()}, 0.0)
        multipliers = iterate.multipliers.copy()
        times, units = self._scaled(model, rows, np.ones(len(rows)), np.zeros(len(rows)))
        project, relative = (
            partial(cg.flat_part, cg.rationed(times, self.settings.deadline)),
            units / units.min(initial=np.inf),
        )
        right = relative * multipliers[rows]
        with suppress(cg.Exhausted):  # they stay as good, only not the smallest
            tolerance = NEWTON_TARGET * float(np.linalg.norm(right))
            redundant, _ = cg.conjugate_gradients(lambda z: project(relative**2 * z), project(right), tolerance)
            multipliers[rows] -= relative * project(redundant)
        return Point(self.system.by_term(multipliers))


def _rough(system: System) -> bool:
    """Whether every row's compliance keeps the dual curved, so that many dense features need no factor and no rank."""
    limits = system.limits
    wide = any(block.cheap_factor and block.size >= WIDE for block in system.curved)
    return wide and bool(limits.size) and not (limits.hard.any() or limits.kinked.any())


def _times(model: LocalModel, change: Floats) -> Floats:
    product = model.extra_spread**2 * change
    for block, hessian in model.hessians.items():
        product[model.system.columns[block]] += hessian.times(change[model.system.columns[block]])
    return product
