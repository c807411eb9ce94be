"""Newton steps for a table with many features, nearly all of them sparse, whose Hessian H is never factored.

With rows M, the step of the multipliers minimises the dual's quadratic, whose Hessian is M H M' plus the softenings'
compliances. A side's multiplier lies between 0 and its price, and an equality's is free.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.numerics import conjugate_gradients as gradients
from maxentdsl.problem.blocks.protocol import Curved
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.covariance import SparseCovariance
from maxentdsl.solve.newton.model import Model, Step
from maxentdsl.solve.newton.system import Iterate, System
from maxentdsl.solve.qp.program import NoAnswer
from maxentdsl.solve.qp.saddle import NOISE
from maxentdsl.solve.qp.sides import padded

WIDE = 300  # features
ROUNDING = 4e-15


def is_wide(system: System) -> bool:
    block, limits = next(iter(system.columns), None), system.limits
    if len(system.columns) != 1 or not isinstance(block, Tabulated) or block.size < max(WIDE, 10 * block.dense):
        return False
    plain = all(design.basis is None for term in system.rows for design in term.designs.values())
    return (
        plain
        and bool(limits.size)
        and not (system.observed or limits.matrices or limits.shared or limits.barrier.any())
    )


class WideModel(Model):
    def __init__(self, system: System, iterate: Iterate, ridge: float = 0.0) -> None:
        ((self.block, theta),) = iterate.thetas.items()
        self.covariance = _covariance(self.block, theta)
        spreads = np.sqrt(self.covariance.variances(sparse.eye_array(system.size, format="csr")))
        self._expand(system, iterate, spreads, ridge)

    @classmethod
    def at(cls, system: System, iterate: Iterate) -> WideModel:
        return cls(system, iterate)

    @cached_property
    def _rows(self) -> Sparse:
        empty = {term: sparse.csr_array((term.size, self.system.size)) for term in self.system.rows}
        parts = [term.designs[self.block].mix if term.designs else empty[term] for term in empty]
        return sparse.vstack(parts, format="csr")

    def _times(self, change: Floats) -> Floats:
        return self.covariance.times(change) + self.extra**2 * change

    def energy(self, block: Curved, change: Floats) -> float:
        return max(float(change @ self._times(change)), 0.0)

    def spreads(self, faces: Mapping[Curved, Curved]) -> Floats:
        covariance = _covariance(faces[self.block], self.iterate.thetas[self.block]) if faces else self.covariance
        return np.asarray(np.sqrt(covariance.variances(self._rows) + self._rows.power(2) @ self.extra**2))

    def _scaled(self, rows: Sparse, spreads: Floats, give: Floats) -> tuple[gradients.Operator, Floats]:
        """rows H rows' + diag(give) in units that make its diagonal 1, and those units."""
        scales = np.sqrt(spreads**2 + give)
        units = 1 / np.where(scales > 0, scales, 1)
        scaled, give = sparse.diags_array(units) @ rows, give * units**2
        back = scaled.T.tocsr()
        return lambda vector: scaled @ self._times(back @ vector) + give * vector, units

    @cached_property
    def _scales(self) -> Floats:
        return np.maximum(self.spreads({}), NOISE * self.magnitude)

    def newton_step(self, deadline: float, refutes: Callable[[Floats], object] = lambda _: None) -> Step | NoAnswer:
        """It ends early at multipliers that `refutes` accepts as a Farkas ray."""
        limits, multipliers = self.system.limits, self.iterate.multipliers
        if not (np.isfinite(self._scales).all() and self.covariance.resolved):
            return NoAnswer("the features are too nearly collinear for conjugate gradients")
        sides, count = len(limits.row), len(limits.equalities)
        row, sign = np.r_[limits.row, limits.equalities], np.r_[limits.sign, np.ones(count)]
        yielding = np.divide(1, limits.stiffness, out=np.zeros(len(limits.price)), where=~limits.kinked)
        give = np.r_[padded(yielding)[limits.slack], limits.compliance]
        most = np.append(np.where(limits.kinked, limits.price, np.inf), np.inf)[limits.slack]
        lower, upper = np.r_[np.zeros(sides), np.full(count, -np.inf)], np.r_[most, np.full(count, np.inf)]
        start = np.clip(sign * multipliers[row], lower, upper)

        times, units = self._scaled(sparse.diags_array(sign) @ self._rows[row], self._scales[row], give)
        lag = self._rows.T @ (limits.to_rows(start[:sides], start[sides:]) - multipliers) - self.imbalance
        values = self.values + self._rows @ self._times(lag)
        slope = units * (sign * (values[row] - np.r_[limits.bound, limits.targets]) + give * start)
        low, high = (lower - start) / units, (upper - start) / units
        distance = float(np.linalg.norm(np.clip(-slope, low, high)))
        tolerance = max(min(distance, 1e-3) * distance, ROUNDING * float(np.linalg.norm(units * self.magnitude[row])))
        twins = np.argsort(limits.row, kind="stable")
        twins = np.array([twins[:-1], twins[1:]])[:, np.diff(limits.row[twins]) == 0]  # the two sides of one row

        def on_rows(vector: Floats) -> Floats:
            return limits.to_rows(vector[:sides], vector[sides:])

        times, box = gradients.rationed(times, deadline), gradients.Box(low, high, twins)
        try:
            found = gradients.minimise(times, slope, box, tolerance, lambda flat: refutes(on_rows(units * flat)))
        except gradients.Exhausted:
            return NoAnswer("conjugate gradients do not converge")
        if isinstance(found, gradients.Ray):
            return NoAnswer("the rows contradict each other", farkas=on_rows(units * found.direction))
        reached = np.where(found <= low, lower, np.where(found >= high, upper, start + units * found))
        multipliers = on_rows(reached)
        theta = self._force(multipliers, None)
        change = theta - self.iterate.thetas[self.block]
        return Step(self._times(change), multipliers, {self.block: theta}, [], self.energy(self.block, change), 0.0)

    def least_multipliers(self, deadline: float) -> Floats:
        """The multipliers, less that part of the hard equalities' which exerts no force.

        With units S and the projection P onto the flat directions, that part is S z, where P S^2 z = P S multipliers.
        """
        limits, multipliers = self.system.limits, self.iterate.multipliers.copy()
        rows = limits.equalities[limits.compliance == 0]
        times, units = self._scaled(self._rows[rows], self._scales[rows], np.zeros(len(rows)))
        times, relative = gradients.rationed(times, deadline), units / units.min(initial=np.inf)
        right = relative * multipliers[rows]
        try:
            idle, _ = gradients.conjugate_gradients(
                lambda z: gradients.flat_part(times, relative**2 * z),
                gradients.flat_part(times, right),
                1e-9 * float(np.linalg.norm(right)),
            )
            multipliers[rows] -= relative * gradients.flat_part(times, idle)
        except gradients.Exhausted:  # they stay as good, only not the smallest
            pass
        return multipliers


def _covariance(block: Curved, theta: Floats) -> SparseCovariance:
    assert isinstance(block, Tabulated)
    return block.sparse_covariance(theta)
