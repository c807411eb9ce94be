"""Bounded rows on Normal unknowns and Gaussian processes, seen from the dual, with no factor of any kernel matrix.

The duals of the rows' sides tilt each block by theta. A process's values are then K theta and a Normal unknown's mean
is theta, while a Flat unknown is free and its theta must vanish.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.numerics.rank import Whitening
from maxentdsl.numerics.tolerances import NEWTON_TARGET, SOLVE_ROUNDING
from maxentdsl.problem.blocks.process import KernelSpace, processes
from maxentdsl.problem.operators.stacked import Dense
from maxentdsl.records import record
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.qp.centring import centred
from maxentdsl.solve.qp.program import QP
from maxentdsl.solve.working_set.hinges import Hinges, Response


@record
class DualState:
    """Duals and a shift of the Flat unknowns, with the thetas and means that they give."""

    duals: Floats
    shift: Floats
    thetas: Floats
    means: Floats

    def towards(self, other: DualState, length: float) -> DualState:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return DualState(*(old + length * (new - old) for old, new in pairs))


class Kernelised:
    """`flats` are the Flat unknowns' columns among the sides, made orthogonal: the unknowns are `axes @ shift`."""

    def __init__(self, system: System) -> None:
        self.system, self.hinges = system, Hinges.of(system.limits)
        row, count = self.hinges.row, len(self.hinges.row)
        pick = sparse.csr_array((self.hinges.sign, row, np.arange(count + 1)), shape=(count, system.limits.size))
        whole = system.matrix.sparse()
        self.processes: list[tuple[KernelSpace, slice, Sparse]] = []
        for block in processes(system.columns):
            self.processes.append((block.space, system.columns[block], pick @ whole[:, system.columns[block]]))
        matrix, flat = whole[:, ~system.kernel].toarray(), system.flat[~system.kernel]
        self.flat_rows, self.normals = matrix[:, flat], pick @ matrix[:, ~flat]

        variances = np.einsum("ij,ij->i", self.normals, self.normals)
        variances += sum(mix.power(2) @ space.variances for space, _, mix in self.processes)
        self.variances = np.where(variances > 0, variances, variances.max(initial=0) or 1.0)  # a scale for each side
        self.axes = _whitener(pick @ self.flat_rows / np.sqrt(count * self.variances)[:, None])
        self.flats = pick @ self.flat_rows @ self.axes

    @cached_property
    def origin(self) -> DualState:
        return self.at(np.zeros(len(self.flats)), np.zeros(self.flats.shape[1]))

    @cached_property
    def price_ratio(self) -> float:
        """How many times its price a dual would have to be to close a typical surplus by itself; at least 0.01."""
        sd, price = np.sqrt(self.variances), self.hinges.price[self.hinges.slack]
        strength = np.median((price * sd)[price > 0]) if price.any() else np.inf
        return max(float((np.mean(np.abs(self.surplus(self.origin)) / sd) or 1.0) / strength), 0.01)

    def multipliers(self, duals: Floats) -> Floats:
        return np.asarray(np.bincount(self.hinges.row, self.hinges.sign * duals, self.system.limits.size), dtype=float)

    def at(self, duals: Floats, shift: Floats, near: DualState | None = None) -> DualState:
        """From a state `near` it, only the kernel's columns whose theta has changed are formed."""
        system = self.system
        thetas = system.matrix.rmatvec(self.multipliers(duals)) + system.reward
        means, change = thetas * system.normal, thetas - near.thetas if near else thetas
        means[system.flat] = self.axes @ shift
        for space in dict.fromkeys(space for space, _, _ in self.processes):
            members = [columns for own, columns, _ in self.processes if own is space]
            values = space.times(np.stack([change[columns] for columns in members], axis=1))
            for columns, own in zip(members, values.T, strict=True):
                means[columns] = own + near.means[columns] if near else own
        return DualState(duals, shift, thetas, means)

    def values(self, state: DualState) -> Floats:
        return self.system.matrix.matvec(state.means) + self.system.offset

    def surplus(self, state: DualState) -> Floats:
        return self.hinges.sign * (self.values(state)[self.hinges.row] - self.hinges.bound)

    def flat_tilt(self, state: DualState) -> Floats:
        """The theta of the shift, which must vanish."""
        return state.thetas[self.system.flat] @ self.axes

    def respond(self, anchor: DualState, state: DualState, softness: float) -> Response:
        """To the state's surpluses, from the anchor's duals."""
        return self.hinges.respond(anchor.duals, self.surplus(state), softness * self.variances)

    def residual(self, state: DualState) -> float:
        """How far the duals are from their own response, and the Flat unknowns' theta from 0."""
        moves, tilt = self.respond(state, state, 1.0).duals - state.duals, self.flat_tilt(state)
        return float(np.sqrt(moves**2 @ self.variances + tilt @ tilt))

    def converged(self, state: DualState) -> bool:
        """Whether the residual is negligible, or no more than the rounding of the sums that give the surpluses."""
        sd = np.sqrt(self.variances)
        rounding = SOLVE_ROUNDING * (np.abs(state.duals) @ sd) * np.sqrt(np.count_nonzero(state.duals))
        return bool(self.residual(state) <= rounding + NEWTON_TARGET * np.linalg.norm(self.surplus(self.origin) / sd))

    def covariance(self, moves: Sparse) -> Floats:
        """Of these combinations of the sides' surpluses, under the priors."""
        normals = moves @ self.normals
        total: Floats = normals @ normals.T if normals.size else np.zeros((len(normals),) * 2)
        for space, _, mix in self.processes:
            space.add_covariance(total, moves @ mix)
        return total

    def sketch(self, rank: int) -> Floats:
        """Features of the sides, at most `rank` for each process, whose Gram matrix is near their covariance."""
        sketches = {space: space.sketch(rank) for space in {space for space, _, _ in self.processes}}
        return np.hstack([self.normals, *(mix @ sketches[space] for space, _, mix in self.processes)])

    def centred(self, state: DualState) -> DualState:
        """With each Flat unknown that the rows leave an interval at its middle."""
        limits, flat, values = self.system.limits, self.system.flat, self.values(state)
        multipliers, means = self.multipliers(state.duals), state.means.copy()
        zero = np.zeros(np.count_nonzero(flat))
        rows = Dense(self.flat_rows)
        qp = QP(Whitening(zero, zero == 0), zero, rows, values, limits, multipliers, means[flat], np.abs(values), zero)
        means[flat] += centred(qp, zero, limits.to_sides(multipliers), limits.surplus(values))
        return replace(state, means=means)


def _whitener(columns: Floats) -> Floats:
    """T such that columns @ T is an orthonormal basis of their span."""
    norms = np.linalg.norm(columns, axis=0)
    norms[norms == 0] = 1
    _, sizes, axes = np.linalg.svd(columns / norms, full_matrices=False)
    return np.asarray((axes[sizes > 1e-11] / sizes[sizes > 1e-11, None] / norms).T)
