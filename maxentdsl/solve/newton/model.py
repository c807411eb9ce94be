"""The problem's local model at an iterate, and the interface of the solvers that find its optimum: the Newton step.

The model replaces each log-partition function and each likelihood by its quadratic, and keeps the bounds exact.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.operators.hessian import Hessian
from maxentdsl.records import record
from maxentdsl.solve.newton.system import Iterate, System
from maxentdsl.solve.outcome import Point
from maxentdsl.solve.qp.program import NoAnswer


@record
class Step:
    means: Floats
    multipliers: Floats  # where they arrive
    thetas: Mapping[Curved, Floats]  # likewise
    etas: Sequence[Floats]
    curved: float  # the step's squared length in the Hessian's norm, over the Curved blocks
    rest: float  # and over the likelihoods and Normal priors


class StepSolver(ABC):
    """One is made for each run of Newton's method, so it may remember its earlier work."""

    approximate = False  # whether the latest Hessians are too rough to judge convergence by
    guest_steps = 0  # those taken by a cone solver

    def __init__(self, system: System, settings: Settings) -> None:
        self.system, self.settings = system, settings

    def hessian(self, block: Curved, theta: Floats) -> Hessian:
        return block.hessian(theta)

    def model(self, iterate: Iterate, ridge: float = 0.0) -> LocalModel:
        hessians = {block: self.hessian(block, theta) for block, theta in iterate.thetas.items()}
        return LocalModel(self.system, iterate, hessians, ridge)

    @abstractmethod
    def solve(self, model: LocalModel) -> Step | NoAnswer: ...

    def start(self) -> Point:
        """For when none is given."""
        return Point()

    def sampled(self, samples: Mapping[Curved, Curved]) -> None:
        """Hear that these subsamples stand for their blocks well at the start."""
        return

    def tidied(self, point: Point) -> Point | None:
        """A start at the optimum of least norm, if there are several and this one may be another."""
        return None

    def stepped(self, length: float, decrement: float, previous: float) -> None:
        """Hear how much of the last step was taken."""
        return


class LocalModel:
    """For where curvature has vanished, `ridge` adds that of a spread of this share of each mean's size."""

    def __init__(self, system: System, iterate: Iterate, hessians: Mapping[Curved, Hessian], ridge: float) -> None:
        self.system, self.iterate, self.hessians, self.ridge = system, iterate, hessians, ridge
        self.values = system.matrix.matvec(iterate.means) + system.offset
        self.sizes = np.abs(iterate.means)  # of the means, for rounding errors
        for block, hessian in hessians.items():
            self.sizes[system.columns[block]] += np.sqrt(hessian.diagonal())
        self.flat_ridge, self.extra_spread = np.zeros((2, system.size))
        if ridge:
            limits, matrix = system.limits, system.matrix
            miss = np.abs(self.values - np.clip(self.values, limits.lower, limits.upper))
            wanted = matrix.absolute.rmatvec(miss) / np.where(matrix.column_norms > 0, matrix.column_norms**2, 1)
            self.extra_spread = ridge * (self.sizes + wanted) * ~system.mean_only
            self.flat_ridge = system.flat * (ridge * system.norms) ** 2 * bool(system.observed)

        self.derivatives = [each.cost.derivatives(eta) for each, eta in zip(system.observed, iterate.etas, strict=True)]
        self.lags = [  # how far the likelihoods' rows are from where they are expanded
            np.zeros(len(eta)) if iterate.consistent else each.matrix.matvec(iterate.means) + each.term.offset - eta
            for each, eta in zip(system.observed, iterate.etas, strict=True)
        ]
        self.tilts = self._tilts(iterate.multipliers, None if iterate.consistent else self.lags)

    def _tilts(self, multipliers: Floats, moves: Sequence[Floats] | None) -> Floats:
        """M' lambda over all the terms, with each likelihood's multipliers at `eta + move`."""
        tilts = self.system.matrix.rmatvec(multipliers) + self.system.reward
        for k, (each, (slope, curvature)) in enumerate(zip(self.system.observed, self.derivatives, strict=True)):
            tilts -= each.matrix.rmatvec(slope if moves is None else slope + curvature.times(moves[k]))
        return tilts

    def energy(self, block: Curved, change: Floats) -> float:
        """The squared length of a change of theta, in the norm of the Hessian with its ridge."""
        return self.hessians[block].energy(change) + float(
            np.sum((self.extra_spread[self.system.columns[block]] * change) ** 2)
        )

    def spreads(self, faces: Mapping[Curved, Hessian]) -> Floats:
        """Each Bounds row's standard deviation under the Curved blocks, some of them cut down to faces."""
        hessians: dict[Block, Hessian] = dict((*self.hessians.items(), *faces.items()))
        variances = np.zeros(self.system.limits.size)
        for term, rows in self.system.rows.items():
            variances[rows] += sum(hessians[b].variances(d.sparse()) for b, d in term.designs.items() if b in hessians)
        return np.sqrt(variances)

    @cached_property
    def magnitude(self) -> Floats:
        """The size of what each Bounds row sums."""
        return self.system.matrix.absolute.matvec(self.sizes) + self.system.fixed_magnitude

    @cached_property
    def units(self) -> Floats:
        """A size for each Normal or Flat coordinate that is positive even where the coordinate is 0."""
        return np.abs(self.iterate.means) + 1 / np.maximum(self.system.norms, 1)

    @cached_property
    def tilt_magnitude(self) -> Floats:
        """The size of what each entry of `tilts` sums."""
        system = self.system
        sizes = system.matrix.absolute.rmatvec(np.abs(self.iterate.multipliers)) + np.abs(system.reward)
        for each, (slope, _) in zip(system.observed, self.derivatives, strict=True):
            sizes += each.matrix.column_norms * np.linalg.norm(slope)
        return sizes

    @cached_property
    def slopes(self) -> Floats:
        """The gradient of each block's KL. A kernel's values are made from the tilts, which are thus its gradient."""
        slopes = np.where(self.system.kernel, self.tilts, self.iterate.means * self.system.normal)
        for block, theta in self.iterate.thetas.items():
            slopes[self.system.columns[block]] = theta
        return slopes

    @cached_property
    def dual_residual(self) -> Floats:
        return self.slopes - self.tilts

    def step(self, means: Floats, multipliers: Floats) -> Step | NoAnswer:
        """The step that makes this change in the means and arrives at these multipliers."""
        system = self.system
        etas = [each.matrix.matvec(means) + lag for each, lag in zip(system.observed, self.lags, strict=True)]
        rest = float(means**2 @ (system.normal + self.flat_ridge))
        rest += sum(float(eta @ weights.times(eta)) for eta, (_, weights) in zip(etas, self.derivatives, strict=True))
        tilts = self._tilts(multipliers, etas) if system.curved or system.kernel.any() else self.tilts
        rest += abs(float((tilts - self.tilts) * means @ system.kernel))
        thetas = {block: tilts[system.columns[block]] for block in system.curved}
        curved = sum(self.energy(block, theta - self.iterate.thetas[block]) for block, theta in thetas.items())
        step = Step(means, multipliers, thetas, etas, curved, max(rest, 0.0))
        return step if np.isfinite(curved + rest) else NoAnswer("the step overflows")

    def decrement(self, step: Step) -> float:
        """As in the certificate, with a rough objective."""
        size = max(
            1.0, abs(sum(self.iterate.costs) + float(self.iterate.means * self.slopes @ self.system.mean_only) / 2)
        )
        return float(np.sqrt(step.curved + step.rest / size))

    def point(self) -> Point:
        system, iterate = self.system, self.iterate
        multipliers = system.by_term(iterate.multipliers) | {t: np.ones(t.size) for t in system.problem.rewards}
        multipliers |= {each.term: -slope for each, (slope, _) in zip(system.observed, self.derivatives, strict=True)}
        means = system.lift(iterate.means)
        return Point(multipliers, system.by_block(means), system.by_block(np.where(system.normal, means, self.slopes)))
