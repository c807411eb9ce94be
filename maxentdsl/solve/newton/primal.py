"""Newton steps from preconditioned conjugate gradients, for Normal and Flat unknowns too many for a factor.

Of a likelihood's curvature it takes only products and a rough diagonal. A step is solved only as well as the last one
promises to repay (an inexact Newton method). Bounds enter by the method of multipliers.
"""

from __future__ import annotations

import time
from contextlib import suppress

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics import conjugate_gradients as cg
from maxentdsl.numerics.tolerances import CANCELLED, NEWTON_TARGET
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.operators.gram import Gram
from maxentdsl.solve.newton.augmented import AugmentedLagrangian
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Point
from maxentdsl.solve.qp.program import NoAnswer

WORTH, WORTH_BOUNDED = 100, 1000  # the products that one dense factorisation must cost, without bounds and with them
LOOSEST = 0.1  # the share of the gradient that a step may leave
SLOW = 40  # products, after which a sparse factor is sought in place of the diagonal


def products_per_factor(system: System) -> float:
    """Roughly, by their operations. A product is bound by memory, and so takes some 15 times longer over each."""
    matrices = [system.matrix, *(each.matrix for each in system.observed)]
    factor = system.size**3 / 3 + sum(each.stored**2 / max(each.shape[0], 1) for each in matrices)
    return factor / (30 * sum(each.stored for each in matrices) + 1e6)


class PrimalSolver(StepSolver):
    def __init__(self, system: System, settings: Settings) -> None:
        super().__init__(system, settings)
        self.augmented = AugmentedLagrangian(system) if system.limits.size else None
        self.first: float | None = None  # the size of the first gradient
        self.factored: bool | None = None  # whether the Hessian has a sparse factor; None until that is asked

    @staticmethod
    def suits(system: System) -> bool:
        limits = system.limits
        if system.curved or system.kernel.any() or limits.matrices or limits.barrier.any():
            return False
        return products_per_factor(system) >= (WORTH_BOUNDED if limits.size else WORTH)

    def _gram(self, model: LocalModel) -> Gram:
        pairs = zip(self.system.observed, model.derivatives, strict=True)
        return Gram(self.system.normal + model.flat_ridge, [(each.matrix, weights) for each, (_, weights) in pairs])

    def solve(self, model: LocalModel) -> Step | NoAnswer:
        gram, multipliers = self._gram(model), model.iterate.multipliers
        try:
            if self.augmented:
                found = self.augmented.solve(model, gram, self._inverse_times)
                return found if isinstance(found, NoAnswer) else model.step(*found)
            size = float(np.linalg.norm(model.dual_residual))
            self.first = self.first or size
            needed = LOOSEST * NEWTON_TARGET * np.sqrt(max(1.0, abs(sum(model.iterate.costs))))
            share = min(LOOSEST, max(np.sqrt(size / self.first), needed / size)) if size else LOOSEST
            return model.step(self._inverse_times(gram, -model.dual_residual, share), multipliers)
        except cg.Exhausted:
            return NoAnswer("conjugate gradients do not converge", retry=False)
        except cg.Singular as failure:
            return NoAnswer("nothing curves the cost along its slope", descent=failure.direction)

    def _inverse_times(self, gram: Gram, right: Floats, share: float) -> Floats:
        """The solution of `gram @ x = right`, to this share of `right`."""
        deadline = self.settings.deadline
        if self.factored is None:
            with suppress(cg.Exhausted):
                return cg.preconditioned(cg.rationed(gram.times, deadline, SLOW), right, jacobi(gram), share)
        if self.factored is not False:
            self.factored = (root := gram.root) is not None
        precondition = (lambda vector: root @ (vector @ root)) if self.factored else jacobi(gram)
        most = int(min(10 * products_per_factor(self.system), cg.PRODUCTS))
        return cg.preconditioned(cg.rationed(gram.times, deadline, most), right, precondition, share)

    def tidied(self, point: Point) -> Point | None:
        """The Flat means less their part that no row sees, which a preconditioner does not keep at 0."""
        system, flat = self.system, self.system.flat
        if flat.sum() < 2 or system.limits.size or time.monotonic() > self.settings.deadline:
            return None
        model = self.model(system.begin(point))
        gram, means = self._gram(model), model.iterate.means
        diagonal = gram.diagonal()
        unit = diagonal[flat].max()
        with suppress(cg.Exhausted):
            times = cg.rationed(lambda vector: gram.times(vector) * flat / unit, self.settings.deadline, 10 * SLOW)
            unseen = cg.flat_part(times, means * flat)
            large = np.linalg.norm(unseen) > CANCELLED * np.linalg.norm(means * flat)
            if large and gram.energy(unseen) <= CANCELLED * float(diagonal @ unseen**2):
                return Point(means=system.by_block(system.lift(means - unseen)))
        return None


def jacobi(gram: Gram) -> cg.Operator:
    diagonal = gram.diagonal()
    inverse = 1 / np.where(diagonal > 0, diagonal, 1)
    return lambda vector: inverse * vector
