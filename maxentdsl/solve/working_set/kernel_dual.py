"""Bounded rows on Normal unknowns and Gaussian processes, seen from the dual, with no factor of any kernel matrix.

Forces on the rows' sides tilt each block by theta. A process's values are then K theta and a Normal unknown's mean
is theta, while a Flat unknown is free and its theta must vanish.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.numerics.rank import Whitening
from maxentdsl.problem.blocks.process import KernelSpace, Process
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.operators.stacked import Dense
from maxentdsl.records import record
from maxentdsl.solve.newton.stopping import ROUNDING, STILL, assess_rows
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Certificate, Point, Solved
from maxentdsl.solve.qp.centring import centred
from maxentdsl.solve.qp.program import QP
from maxentdsl.solve.working_set.hinges import Hinges, Response

HIDDEN = 1e-9  # the most of a row's scale that may pass for rounding


@record
class State:
    """Forces and a shift of the Flat unknowns, with the thetas and means that they give."""

    forces: Floats
    shift: Floats
    thetas: Floats
    means: Floats

    def towards(self, other: State, length: float) -> State:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return State(*(old + length * (new - old) for old, new in pairs))


class Kernelised:
    """`flats` are the Flat unknowns' columns among the sides, made orthogonal: the unknowns are `axes @ shift`."""

    def __init__(self, system: System) -> None:
        self.system, self.hinges = system, Hinges.of(system.limits)
        row, count = self.hinges.row, len(self.hinges.row)
        pick = sparse.csr_array((self.hinges.sign, row, np.arange(count + 1)), shape=(count, system.limits.size))
        self.processes: list[tuple[KernelSpace, slice, Sparse]] = []
        explicit = [np.zeros((system.limits.size, 0))]
        for block, columns in system.columns.items():
            designs = [t.designs.get(block) or Design(sparse.csr_array((t.size, block.size))) for t in system.rows]
            if isinstance(block, Process):
                mix = pick @ sparse.vstack([design.sparse() for design in designs], format="csr")
                self.processes.append((block.space, columns, mix))
            else:
                explicit.append(np.vstack([design.array() for design in designs]))
        matrix, flat = np.hstack(explicit), system.flat[system.flat | system.normal]
        self.flat_rows, self.normals = matrix[:, flat], pick @ matrix[:, ~flat]

        variances = np.einsum("ij,ij->i", self.normals, self.normals)
        variances += sum(mix.power(2) @ space.variances for space, _, mix in self.processes)
        self.variances = np.where(variances > 0, variances, variances.max(initial=0) or 1.0)  # a scale for each side
        self.axes = _whitener(pick @ self.flat_rows / np.sqrt(count * self.variances)[:, None])
        self.flats = pick @ self.flat_rows @ self.axes

    @cached_property
    def rest(self) -> State:
        return self.at(np.zeros(len(self.flats)), np.zeros(self.flats.shape[1]))

    @cached_property
    def weakness(self) -> float:
        """How many times its price a force would have to be to close a typical room by itself; at least 0.01."""
        sd, price = np.sqrt(self.variances), self.hinges.price[self.hinges.slack]
        strength = np.median((price * sd)[price > 0]) if price.any() else np.inf
        return max(float((np.mean(np.abs(self.room(self.rest)) / sd) or 1.0) / strength), 0.01)

    def multipliers(self, forces: Floats) -> Floats:
        return np.asarray(np.bincount(self.hinges.row, self.hinges.sign * forces, self.system.limits.size), dtype=float)

    def at(self, forces: Floats, shift: Floats, near: State | None = None) -> State:
        """From a state `near` it, only the kernel's columns whose theta has changed are formed."""
        system = self.system
        thetas = system.matrix.rmatvec(self.multipliers(forces)) + system.reward
        means, change = thetas * system.normal, thetas - near.thetas if near else thetas
        means[system.flat] = self.axes @ shift
        for space in dict.fromkeys(space for space, _, _ in self.processes):
            members = [columns for own, columns, _ in self.processes if own is space]
            values = space.times(np.stack([change[columns] for columns in members], axis=1))
            for columns, own in zip(members, values.T, strict=True):
                means[columns] = own + near.means[columns] if near else own
        return State(forces, shift, thetas, means)

    def values(self, state: State) -> Floats:
        return self.system.matrix.matvec(state.means) + self.system.offset

    def room(self, state: State) -> Floats:
        return self.hinges.sign * (self.values(state)[self.hinges.row] - self.hinges.bound)

    def imbalance(self, state: State) -> Floats:
        """The force on the shift."""
        return state.thetas[self.system.flat] @ self.axes

    def respond(self, anchor: State, state: State, softness: float) -> Response:
        """To the state's rooms, from the anchor's forces."""
        return self.hinges.respond(anchor.forces, self.room(state), softness * self.variances)

    def residual(self, state: State) -> float:
        """How far the forces are from their own response, and from balance on the Flat unknowns."""
        moves, imbalance = self.respond(state, state, 1.0).forces - state.forces, self.imbalance(state)
        return float(np.sqrt(moves**2 @ self.variances + imbalance @ imbalance))

    def covariance(self, moves: Sparse, precision: type[np.floating]) -> Floats:
        """Of these combinations of the sides' rooms, under the priors."""
        normals = (moves @ self.normals).astype(precision)
        total: Floats = normals @ normals.T if normals.size else np.zeros((len(normals),) * 2, precision)
        for space, _, mix in self.processes:
            space.add_covariance(total, moves @ mix)
        return total

    def sketch(self, rank: int) -> Floats:
        """Features of the sides, at most `rank` for each process, whose Gram matrix is near their covariance."""
        sketches = {space: space.sketch(rank) for space in {space for space, _, _ in self.processes}}
        return np.hstack([self.normals, *(mix @ sketches[space] for space, _, mix in self.processes)])

    def measure(self, state: State) -> Certificate:
        """As `certificate.measure`. The blocks have no residual, since their means are made from the multipliers.

        The KL is strongly convex, so the distance to the optimum, which is the next Newton step, is below sqrt(2 gap).
        """
        system, multipliers, thetas, means = self.system, self.multipliers(state.forces), state.thetas, state.means
        pull = system.matrix.absolute.rmatvec(np.abs(multipliers)) + np.abs(system.reward)
        sizes, spreads = np.where(system.flat, np.abs(means), pull), system.normal.astype(float)
        for space, columns, _ in self.processes:
            spreads[columns] = np.sqrt(space.variances)
            sizes[columns] = spreads[columns] * (spreads[columns] @ pull[columns])
        spreads[system.flat] = 1 / np.maximum(system.norms[system.flat], 1)
        rounding = ROUNDING * (system.matrix.absolute.matvec(sizes) + system.fixed_magnitude)
        scales = system.matrix.absolute.matvec(np.abs(means) + spreads) + STILL * system.fixed_magnitude
        noise = np.minimum(rounding, HIDDEN * scales)
        objective, gap, misses = assess_rows(system.limits, self.values(state), multipliers, noise)
        objective += float((thetas * means) @ ~system.flat) / 2 - float(system.reward @ means)
        objective -= sum(float(term.offset.sum()) for term in system.rewards)
        violation = np.maximum(misses, rounding - noise) / np.where(scales > 0, scales, 1)

        pull = pull[system.flat]
        imbalance = np.maximum(np.abs(thetas[system.flat]) - 10 * ROUNDING * pull, 0)
        gap = (gap + float(imbalance @ np.abs(means[system.flat]))) / max(1.0, abs(objective))
        stationarity = imbalance / np.where(pull > 0, pull, 1)
        worst = float(violation.max(initial=0)), float(stationarity.max(initial=0))
        return Certificate(objective, worst[0], gap, float(np.sqrt(2 * gap)), worst[1])

    def centred(self, state: State) -> State:
        """With each Flat unknown that the rows leave an interval at its middle."""
        limits, flat, values = self.system.limits, self.system.flat, self.values(state)
        multipliers, means = self.multipliers(state.forces), state.means.copy()
        zero = np.zeros(np.count_nonzero(flat))
        rows = Dense(self.flat_rows)
        qp = QP(Whitening(zero, zero == 0), zero, rows, values, limits, multipliers, means[flat], np.abs(values), zero)
        means[flat] += centred(qp, zero, limits.to_sides(multipliers), limits.room(values))
        return replace(state, means=means)

    def solved(self, state: State, iterations: int) -> Solved:
        """The mean of a Process is its values."""
        system = self.system
        multipliers = system.by_term(self.multipliers(state.forces)) | {t: np.ones(t.size) for t in system.rewards}
        values = system.by_term(self.values(state))
        values |= {term: matrix.matvec(state.means) + term.offset for term, matrix in system.rewards.items()}
        energies = system.by_block(state.thetas * state.means * ~system.flat)
        point = Point(multipliers, system.by_block(state.means), system.by_block(state.thetas))
        divergences = {block: float(each.sum()) / 2 for block, each in energies.items()}
        return Solved(point, self.measure(state), values, divergences, iterations)


def _whitener(columns: Floats) -> Floats:
    """T such that columns @ T is an orthonormal basis of their span."""
    norms = np.linalg.norm(columns, axis=0)
    norms[norms == 0] = 1
    _, sizes, axes = np.linalg.svd(columns / norms, full_matrices=False)
    return np.asarray((axes[sizes > 1e-11] / sizes[sizes > 1e-11, None] / norms).T)
