"""Newton steps from a QP with a factored Hessian.

A Curved block becomes its Gaussian approximation, mu = mu0 + R'u with the cost theta . R'u + |u|^2 / 2, where
R'R = A''(theta). The QP's variables are u and the steps of the Normal and Flat unknowns. In a big problem the Hessian
comes from a sample while far from the optimum, and is kept from the last step while near it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints, consecutive
from maxentdsl.numerics.rank import Whitening, of_gram
from maxentdsl.numerics.tolerances import STILL
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.hessian import FactoredHessian, Hessian
from maxentdsl.problem.operators.stacked import Dense, LinearMap
from maxentdsl.solve.newton import rays
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.newton.system import Iterate, System
from maxentdsl.solve.qp import interior_point
from maxentdsl.solve.qp.program import QP, NoAnswer, QPSolver
from maxentdsl.solve.qp.saddle import plus

COSTLY_SIZE = 200  # of a block
COSTLY_WORK = 1e8  # of a Gram matrix: its rows times its columns squared
QUICK = 0.1  # curvature is kept while each decrement is below this share of the last
LONG, SETTLED = 100_000, 3e-4  # a block of so many entries keeps its curvature after a step as short as this
FAR = 0.03  # the decrement above which a sample will do
GUEST_STEPS, GUEST_DECREMENT = 50, 3e-4  # when the built-in QP solver takes over


class DenseSolver(StepSolver):
    def __init__(self, system: System, settings: Settings, guest: QPSolver | None = None) -> None:
        super().__init__(system, settings)
        self.guest = guest
        self.costly = {block for block in system.curved if block.size >= COSTLY_SIZE}
        work = sum(each.term.size for each in system.observed) * system.size**2
        self.tall = self.sampling = work >= COSTLY_WORK and not system.curved
        self.factors: dict[Block, Floats] = {}  # the latest
        self.whitening: Whitening | None = None  # the latest that is neither sampled nor has a ridge
        self.weights: list[Curvature] = []  # of the likelihoods, from which that was made
        self.keep = False
        self.stand_ins: Mapping[Curved, Curved] = {}  # for the first step alone

    def hessian(self, block: Curved, theta: Floats) -> Hessian:
        return FactoredHessian(block.factor(theta))

    def sampled(self, samples: Mapping[Curved, Curved]) -> None:
        self.stand_ins, self.costly = samples, self.costly | set(samples)

    def model(self, iterate: Iterate, ridge: float = 0.0) -> LocalModel:
        self.keep &= not ridge
        rough = {block: sample.factor(iterate.thetas[block]) for block, sample in self.stand_ins.items()}
        known = {block: factor for block, factor in rough.items() if len(factor) == block.size}  # has seen everything
        self.approximate, self.stand_ins = bool(known), {}
        known |= {block: self.factors[block] for block in self.costly if self.keep}
        factors = {b: known[b] if b in known else b.factor(theta) for b, theta in iterate.thetas.items()}
        self.factors = dict(factors.items())
        return LocalModel(
            self.system, iterate, {block: FactoredHessian(each) for block, each in factors.items()}, ridge
        )

    def stepped(self, length: float, decrement: float, previous: float) -> None:
        self.guest_steps += self.guest is not None
        self.keep = length == 1 and decrement < QUICK * min(previous, 1) and not (self.approximate or self.sampling)
        if self.keep and decrement < SETTLED:
            self.costly |= {block for block in self.system.curved if block.entries >= LONG}
        self.sampling &= length == 1 and FAR < decrement < previous

    def solve(self, model: LocalModel) -> Step | NoAnswer:
        variables = _Variables(model, self.factors)
        qp = variables.qp(self._whitening(model, variables), self.settings.deadline)
        if not all(np.isfinite(each).all() for each in (qp.hessian, qp.residual, qp.values, qp.magnitude)):
            return NoAnswer("the numbers overflow")
        answer = (self.guest or interior_point.solve_qp)(qp)
        if isinstance(answer, NoAnswer):
            refutes = answer.farkas is not None and rays.refute(self.system, answer.farkas)
            descent = None if answer.descent is None else variables.lift(answer.descent)
            return replace(answer, farkas=answer.farkas if refutes else rays.least_miss(qp), descent=descent)
        step = model.step(variables.lift(answer.step), answer.multipliers)
        small = self.guest and isinstance(step, Step) and model.decrement(step) < GUEST_DECREMENT
        if small or (self.guest and self.guest_steps >= GUEST_STEPS):
            self.guest = None
            return self.solve(model)
        return step

    def _whitening(self, model: LocalModel, variables: _Variables) -> Whitening:
        weights = [each for _, each in model.derivatives]
        if self.tall and not model.ridge:
            if self.sampling and model.iterate.consistent and (rough := self._from_samples(weights)):
                return rough
            self.sampling = False
            if self.whitening and (self.keep or all(map(_same, weights, self.weights))):
                return self.whitening
        flat = variables.gather(self.system.flat.astype(float)) > 0
        hessian = ~flat + variables.gather(model.flat_ridge)
        for each, curvature in zip(self.system.observed, weights, strict=True):
            hessian = plus(variables.restate(each.matrix).gram(curvature), hessian)
        whitening = Whitening(hessian, flat)
        self.whitening, self.weights = None if model.ridge else whitening, weights
        return whitening

    @cached_property
    def _samples(self) -> list[tuple[Ints, int, LinearMap]]:
        """Some rows of each likelihood, how many each stands for, and their matrix; if all have very many rows."""
        samples: list[tuple[Ints, int, LinearMap]] = []
        for each in self.system.observed:
            if (stride := each.term.size // max(10_000, 400 * self.system.size)) < 4:
                return []
            starts = np.arange(0, each.term.size - stride, stride)
            rows = starts + np.random.default_rng(0).integers(stride, size=len(starts))
            samples.append((rows, stride, Dense(each.matrix.array(rows))))
        return samples

    def _from_samples(self, weights: list[Curvature]) -> Whitening | None:
        """Unless they have missed some direction."""
        system = self.system
        if not (all(map(_diagonal, weights)) and self._samples):
            return None
        hessian, expected = np.diag(system.normal.astype(float)), np.zeros(system.size)
        for each, own, (rows, stride, matrix) in zip(system.observed, weights, self._samples, strict=True):
            hessian += stride * matrix.gram(Curvature(own.blocks[rows]))
            expected += each.matrix.column_norms**2 * own.blocks.mean()
        if not (np.isfinite(hessian).all() and (hessian.diagonal() > expected / 10).all()):
            return None
        units = hessian.diagonal() ** -0.5
        return None if len(of_gram(hessian * units * units[:, None], 1e-5).others) else Whitening(hessian, system.flat)


def _diagonal(weights: Curvature) -> bool:
    return weights.blocks.ndim == 1 and weights.low_rank is None


def _same(new: Curvature, old: Curvature) -> bool:
    return _diagonal(new) and np.array_equal(new.blocks, old.blocks)


class _Variables:
    """For each block: its columns, its variables in the QP, and R', or None where the variables are the means' step."""

    def __init__(self, model: LocalModel, factors: Mapping[Block, Floats]) -> None:
        self.model, self.identity, columns = model, not factors, model.system.columns
        if model.ridge:
            factors = {b: np.vstack([each, np.diag(model.extra_spread[columns[b]])]) for b, each in factors.items()}
        widths = [len(factors[block]) if block in factors else block.size for block in columns]
        self.width = sum(widths)
        self.maps = [
            (old, new, factors[block].T if block in factors else None)
            for (block, old), new in zip(columns.items(), consecutive(widths), strict=True)
        ]

    def restate(self, matrix: LinearMap) -> LinearMap:
        return matrix if self.identity else matrix.through(self.maps, self.width)

    def gather(self, gradient: Floats) -> Floats:
        """A gradient with respect to the means, as one with respect to the variables."""
        result = np.zeros(self.width)
        for old, new, lift in self.maps:
            result[new] = gradient[old] if lift is None else gradient[old] @ lift
        return result

    def lift(self, step: Floats) -> Floats:
        means = np.empty(self.model.system.size)
        for old, new, lift in self.maps:
            means[old] = step[new] if lift is None else lift @ step[new]
        return means

    def qp(self, whitening: Whitening, deadline: float) -> QP:
        model, system = self.model, self.model.system
        sizes = (
            (model.tilt_magnitude + STILL / model.units) * system.flat if system.flat.any() else np.zeros(system.size)
        )
        residual, position, sizes = map(self.gather, (model.dual_residual, model.iterate.means * system.flat, sizes))
        rows = self.restate(system.matrix), model.values, system.limits, model.iterate.multipliers
        reach = max(1.0, float(np.linalg.norm(model.iterate.means * system.normal)))
        return QP(whitening, residual, *rows, position, model.magnitude, sizes, deadline, reach)
