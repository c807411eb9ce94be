"""The QP that approximates a problem at an iterate, and the Newton step that its answer means.

A Curved block becomes its Gaussian approximation, mu = mu0 + R'u with the cost theta . R'u + |u|^2 / 2, where
R'R = A''(theta). A likelihood becomes its quadratic at eta. The QP's variables are u and the NormalMeans' steps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, consecutive
from maxentdsl.numerics.rank import Whitening
from maxentdsl.problem.blocks.protocol import Curved
from maxentdsl.problem.operators.stacked import Dense, LinearMap
from maxentdsl.records import record
from maxentdsl.solve.newton.collinear import conditioned_hessian
from maxentdsl.solve.newton.system import Iterate, System
from maxentdsl.solve.outcome import Point
from maxentdsl.solve.qp.program import QP, Answer


@record
class Step:
    means: Floats
    multipliers: Floats  # where they arrive
    thetas: Mapping[Curved, Floats]  # likewise
    etas: Sequence[Floats]
    curved: float  # the step's squared length in the Hessian's norm, over the Curved blocks
    rest: float  # and over the likelihoods and Normal priors


@record
class Hessian:
    whitening: Whitening
    change: Floats | None = None  # from the variables in which it is stated to u and the steps


class Model:
    """For where curvature has vanished, `ridge` adds that of a spread of this share of each mean's size."""

    def __init__(self, system: System, iterate: Iterate, factors: Mapping[Curved, Floats], ridge: float = 0.0) -> None:
        spreads = np.zeros(system.size)
        for block, factor in factors.items():
            spreads[system.columns[block]] = np.sqrt(np.einsum("ij,ij->j", factor, factor))
        self._expand(system, iterate, spreads, ridge)
        self.factors = {
            block: np.concatenate([factor, np.diag(self.extra[system.columns[block]])]) if ridge else factor
            for block, factor in factors.items()
        }
        widths = [len(self.factors[block]) if isinstance(block, Curved) else block.size for block in system.columns]
        self.width = sum(widths)
        self.maps = [
            (columns, own, self.factors[block].T if isinstance(block, Curved) else None)
            for (block, columns), own in zip(system.columns.items(), consecutive(widths), strict=True)
        ]

    @classmethod
    def at(cls, system: System, iterate: Iterate) -> Model:
        return cls(system, iterate, {block: block.factor(theta) for block, theta in iterate.thetas.items()})

    def _expand(self, system: System, iterate: Iterate, spreads: Floats, ridge: float) -> None:
        """All that needs no more of the Curved blocks' covariances than their diagonals' roots."""
        self.system, self.iterate = system, iterate
        self.values = system.matrix.matvec(iterate.means) + system.offset
        self.sizes = np.abs(iterate.means) + spreads  # of the means, for rounding errors
        self.ridge, self.extra = np.zeros((2, system.size))  # for Flat unknowns, and the spread for Curved blocks
        if ridge:
            limits, matrix = system.limits, system.matrix
            miss = np.abs(self.values - np.clip(self.values, limits.lower, limits.upper))
            wanted = matrix.absolute.rmatvec(miss) / np.where(matrix.column_norms > 0, matrix.column_norms**2, 1)
            self.extra = ridge * (self.sizes + wanted)
            self.ridge = system.flat * (ridge * system.norms) ** 2 * bool(system.observed)

        self.derivatives = [each.cost.derivatives(eta) for each, eta in zip(system.observed, iterate.etas, strict=True)]
        self.lags = [
            np.zeros(len(eta)) if iterate.consistent else each.matrix.matvec(iterate.means) + each.term.offset - eta
            for each, eta in zip(system.observed, iterate.etas, strict=True)
        ]
        self.force = self._force(iterate.multipliers, None if iterate.consistent else self.lags)

    def energy(self, block: Curved, change: Floats) -> float:
        """The squared length of a change of theta, in the Hessian's norm."""
        return float(np.sum((self.factors[block] @ change) ** 2))

    def spreads(self, faces: Mapping[Curved, Curved]) -> Floats:
        """Each Bounds row's standard deviation under the Curved blocks, some of them cut down to these faces."""
        maps, width = [], 0
        for block, columns in self.system.columns.items():
            lift = np.zeros((block.size, 0))
            if isinstance(block, Curved):
                lift = (faces[block].factor(self.iterate.thetas[block]) if block in faces else self.factors[block]).T
            maps.append((columns, slice(width, width := width + lift.shape[1]), lift))
        return np.asarray(np.linalg.norm(self.system.matrix.through(maps, width).array(), axis=1))

    def _force(self, multipliers: Floats, moves: Sequence[Floats] | None) -> Floats:
        """M' lambda over all the terms, with each likelihood's multipliers at `eta + move`."""
        force = self.system.matrix.rmatvec(multipliers) + self.system.reward
        for k, (each, (slope, curvature)) in enumerate(zip(self.system.observed, self.derivatives, strict=True)):
            force -= each.matrix.rmatvec(slope if moves is None else slope + curvature.times(moves[k]))
        return force

    @cached_property
    def magnitude(self) -> Floats:
        """The size of what each Bounds row sums."""
        return self.system.matrix.absolute.matvec(self.sizes) + self.system.fixed_magnitude

    @cached_property
    def units(self) -> Floats:
        """A size for each NormalMean coordinate that is positive even where the coordinate is 0."""
        return np.abs(self.iterate.means) + 1 / np.maximum(self.system.norms, 1)

    @cached_property
    def pull(self) -> Floats:
        """The size of what the force on each mean sums."""
        system = self.system
        pull = system.matrix.absolute.rmatvec(np.abs(self.iterate.multipliers)) + np.abs(system.reward)
        for each, (slope, _) in zip(system.observed, self.derivatives, strict=True):
            pull += each.matrix.column_norms * np.linalg.norm(slope)
        return pull

    @cached_property
    def imbalance(self) -> Floats:
        """The gradient of each block's KL less the force on it: 0 at the optimum."""
        slope = self.iterate.means * self.system.normal
        for block, theta in self.iterate.thetas.items():
            slope[self.system.columns[block]] = theta
        return slope - self.force

    def _restate(self, matrix: LinearMap) -> LinearMap:
        return matrix.through(self.maps, self.width) if self.factors else matrix

    def _gather(self, vector: Floats) -> Floats:
        """The NormalMeans' entries of a vector, among the QP's variables."""
        result = np.zeros(self.width)
        for columns, own, lift in self.maps:
            if lift is None:
                result[own] = vector[columns]
        return result

    def qp(self, deadline: float = np.inf) -> QP:
        system, whitening, change = self.system, self.hessian.whitening, self.hessian.change
        residual = self._gather(self.imbalance)
        for columns, own, lift in self.maps:
            if lift is not None:
                residual[own] = self.imbalance[columns] @ lift
        pull = self._gather(self.pull + 1e-6 / self.units) if system.flat.any() else np.zeros(self.width)
        position, matrix = self._gather(self.iterate.means * system.flat), self._restate(system.matrix)
        if change is not None:
            residual, pull, matrix = residual @ change, pull @ np.abs(change), Dense(matrix.array() @ change)
            position = np.linalg.solve(change, position).astype(float)
        multipliers = self.iterate.multipliers
        return QP(
            whitening,
            residual,
            matrix,
            self.values,
            system.limits,
            multipliers,
            position,
            self.magnitude,
            pull,
            deadline,
        )

    @cached_property
    def hessian(self) -> Hessian:
        """The true one, unless a cheaper one has been assigned."""
        system = self.system
        flat = self._gather(system.flat.astype(float)) > 0
        rows = [(self._restate(each.matrix), w) for each, (_, w) in zip(system.observed, self.derivatives, strict=True)]
        hessian, change = conditioned_hessian(~flat + self._gather(self.ridge), rows)
        return Hessian(Whitening(hessian, flat), change)

    def lift(self, step: Floats) -> Floats:
        """The change in the means that a step of the QP's variables makes."""
        means, change = np.empty(self.system.size), self.hessian.change
        step = step if change is None else change @ step
        for columns, own, lift in self.maps:
            means[columns] = step[own] if lift is None else lift @ step[own]
        return means

    def step(self, answer: Answer) -> Step:
        system, means = self.system, self.lift(answer.step)
        etas = [each.matrix.matvec(means) + lag for each, lag in zip(system.observed, self.lags, strict=True)]
        rest = float(means**2 @ (system.normal + self.ridge))
        rest += sum(
            float(eta @ curvature.times(eta)) for eta, (_, curvature) in zip(etas, self.derivatives, strict=True)
        )
        thetas, curved = {}, 0.0
        if self.factors:
            force = self._force(answer.multipliers, etas)
            thetas = {block: force[system.columns[block]] for block in self.factors}
            curved = sum(self.energy(block, theta - self.iterate.thetas[block]) for block, theta in thetas.items())
        return Step(means, answer.multipliers, thetas, etas, curved, max(rest, 0.0))

    def point(self) -> Point:
        system, iterate = self.system, self.iterate
        multipliers = system.by_term(iterate.multipliers) | {term: np.ones(term.size) for term in system.rewards}
        multipliers |= {each.term: -slope for each, (slope, _) in zip(system.observed, self.derivatives, strict=True)}
        thetas = system.by_block(self.force)
        thetas.update(iterate.thetas.items())
        return Point(multipliers, system.by_block(iterate.means), thetas)
