"""Mehrotra's interior-point method for a QP, finished by the active-set method.

The cones' entries are `s = E rows + J slacks - bounds`: first the sides, then the slacks that must be positive, then
the matrices. Each iteration eliminates s, its multipliers f and the slacks, which leaves one weighted Gram matrix
of the size of z.
"""

from __future__ import annotations

import time

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, consecutive, join
from maxentdsl.numerics.tolerances import SOLVE_ROUNDING
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record
from maxentdsl.solve.qp.active_set import PASSES, Guess, last_guess, settle
from maxentdsl.solve.qp.cones import Orthant, Semidefinite
from maxentdsl.solve.qp.program import QP, Answer, NoAnswer
from maxentdsl.solve.qp.saddle import Saddle, plus
from maxentdsl.solve.qp.screening import is_tall, screen
from maxentdsl.solve.qp.sides import HARD, padded
from maxentdsl.threads import blas_for

ITERATIONS = 150
BOOSTS = (1.0, 1e3, 1e7, 1e12)
CHEAP = 1e6  # rows times variables squared, up to which the active set may be mended a side at a time
FINISH = 1e-6  # the error from which the active-set method is tried
CENTRE = 1e-11  # the gap at which matrices are centred, since off the central path the error is the gap's root


def solve_qp(qp: QP) -> Answer | NoAnswer:
    """By the active set that the last multipliers imply, else by screening, else by the interior-point method."""
    tall, guess = is_tall(qp), last_guess(qp)
    # Multipliers from other prices make far more sides look binding than can be.
    stale = tall and np.count_nonzero(guess.binding) - np.count_nonzero(guess.saturated) > 2 * len(qp.residual)
    if stale and (screened := screen(qp, interior_point)):
        return screened
    answer = settle(qp, guess, 1 if tall else PASSES)
    if isinstance(answer, Answer) or answer.farkas is not None or not (len(qp.limits.row) or qp.limits.matrices):
        return answer
    return (tall and not stale and screen(qp, interior_point)) or interior_point(qp)


def interior_point(qp: QP) -> Answer | NoAnswer:
    """The method jams if it starts much nearer to 0 than the solution is, so it may start again from further out."""
    method = Interior(qp)
    with blas_for(qp.limits.size * len(qp.residual) ** 2):
        for boost in BOOSTS:
            if answer := method.run(boost, patient=boost == BOOSTS[-1]):
                return answer
    return NoAnswer("the interior-point method does not converge")


@record
class PrimalDual:
    """An iterate, a step, or the residuals of the equations that determine these."""

    step: Floats
    slacks: Floats
    primal: Floats
    dual: Floats
    equal: Floats  # the equalities' multipliers

    def moved(self, by: PrimalDual, length: float) -> PrimalDual:
        return PrimalDual(
            *(old + length * new for old, new in zip(vars(self).values(), vars(by).values(), strict=True))
        )


class Interior:
    def __init__(self, qp: QP) -> None:
        self.qp, self.limits, self.gradient = qp, qp.limits, qp.gradient
        limits = qp.limits
        self.positive = np.flatnonzero(limits.price > 0)
        sizes = [len(limits.row), len(self.positive), *(m.rows.stop - m.rows.start for m in limits.matrices)]
        self.sides, self.floors, *self.batches = consecutive(sizes)
        self.orthant = slice(0, self.floors.stop)
        self.identity = join(
            [np.ones(self.floors.stop), *(np.tile(np.eye(m.side).ravel(), len(m.slack)) for m in limits.matrices)]
        )
        owners = np.concatenate(
            [limits.slack, self.positive, *(np.repeat(m.slack, m.side**2) for m in limits.matrices)]
        )
        self.slack, self.owner = owners, np.where(self.identity > 0, owners, HARD)
        self.barrier = np.zeros(len(self.owner))
        self.barrier[self.floors] = limits.barrier[self.positive]
        self.vanishing = (self.barrier == 0).astype(float)
        self.degree = float(self.identity @ self.vanishing)
        self.constant = self.pick(qp.values)
        self.constant[self.sides] = (
            limits.surplus(qp.values) + SOLVE_ROUNDING * qp.magnitude[limits.row]
        )  # leaves an interior

    def pick(self, rows: Floats) -> Floats:
        """E rows."""
        limits = self.limits
        matrices = [batch.of(rows).ravel() for batch in limits.matrices]
        return join([limits.sign * rows[limits.row], np.zeros(len(self.positive)), *matrices])

    def multipliers(self, dual: Floats, equal: Floats | float = 0.0) -> Floats:
        """E' dual, with the equalities' multipliers."""
        rows = self.limits.to_rows(dual[self.sides], equal)
        for batch, entries in zip(self.limits.matrices, self.batches, strict=True):
            rows[batch.rows] = dual[entries]
        return rows

    def share(self, slacks: Floats) -> Floats:
        """J slacks."""
        return padded(slacks)[self.owner]

    def load(self, dual: Floats) -> Floats:
        """J' dual."""
        return np.asarray(np.bincount(self.owner + 1, dual, len(self.limits.price) + 1)[1:], dtype=float)

    def start(self, boost: float) -> PrimalDual:
        """A point well inside the cones, with each entry on its own scale."""
        qp, limits = self.qp, self.limits
        size = len(qp.residual)
        units = 1 / np.maximum(qp.matrix.column_norms / np.sqrt(limits.size), 1)
        reach = np.abs(self.pick(qp.matrix.absolute.matvec(units))) / np.sqrt(max(size, 1))
        scale = np.abs(self.constant) + reach
        for batch, entries in zip(limits.matrices, self.batches, strict=True):
            scale[entries] = np.repeat(
                batch.side * scale[entries].reshape(len(batch.slack), -1).max(axis=1), batch.side**2
            )
        scale[scale == 0] = 1
        scale[self.floors] = 0
        members = self.load(np.ones(len(scale)))
        slacks = self.load(scale) / np.maximum(members - (limits.price > 0), 1)
        slacks += 2 * limits.unloaded
        slacks *= boost
        primal = boost * scale + self.share(slacks)
        distance = np.maximum(-self.constant * self.identity, 0)[reach > 0] / reach[reach > 0]
        mu = max(1.0, float(distance.max(initial=0) ** 2), float(np.abs(self.gradient) @ units) / self.degree)
        priced = self.share(limits.price / np.maximum(members, 1))
        dual = np.where(priced > 0, priced, boost**2 * mu / primal)
        return PrimalDual(np.zeros(size), slacks, primal * self.identity, dual * self.identity, 0 * limits.targets)

    def run(self, boost: float, patient: bool) -> Answer | None:
        qp, limits = self.qp, self.limits
        state = previous = self.start(boost)
        best, least, waited, left, tried = state, np.inf, 0, 1.0, b""
        guess: Guess | None = None
        lengths: list[float] = []
        for _ in range(ITERATIONS):
            values = qp.matrix.matvec(state.step)
            curved = qp.curve(state.step)
            residuals = PrimalDual(
                curved + self.gradient - qp.matrix.rmatvec(self.multipliers(state.dual, state.equal)),
                limits.price + limits.stiffness * state.slacks - self.load(state.dual),
                self.pick(values) + self.constant + self.share(state.slacks) - state.primal,
                state.dual,
                (values + qp.values)[limits.equalities] - limits.targets + limits.compliance * state.equal,
            )
            products = state.primal * state.dual
            gap = float(products @ self.vanishing)
            cost = float(state.step @ curved + np.abs(self.gradient @ state.step) + limits.price @ state.slacks)
            cost += float(limits.stiffness @ state.slacks**2)
            off_centre = float(np.abs(products - self.barrier) @ (1 - self.vanishing))
            error = max(
                (gap + off_centre) / max(cost, 1), left * boost
            )  # `left` is the first residuals' remaining share
            if not np.isfinite(error) or time.monotonic() > qp.deadline:
                break
            waited = 0 if error < 0.9 * least else waited + 1
            if error < 2 * least:
                best, least = state, min(error, least)
            if error < FINISH:
                guess = self.guess(previous, state)
                if (pattern := guess.binding.tobytes() + guess.saturated.tobytes()) != tried or limits.barrier.any():
                    tried = pattern
                    if isinstance(answer := settle(qp, guess), Answer):
                        return answer
            if error < 1e-22 or waited > (4 if least < FINISH else 20):
                break
            floor = CENTRE * max(cost, 1) / self.degree if limits.matrices else 0.0
            try:
                direction, length = self.direction(state, residuals, gap / self.degree, floor)
            except np.linalg.LinAlgError:
                break
            previous, state, left = state, state.moved(direction, length), left * (1 - length)
            lengths.append(length)
            if not patient and left > FINISH and len(lengths) >= 4 and sum(lengths[-4:]) < 0.3:
                return None
        if least < FINISH:
            # Beside huge multipliers, ordinary ones look like 0 to the end.
            if guess and limits.size * len(qp.residual) ** 2 <= CHEAP:
                answer = settle(qp, guess, PASSES + 3 * len(qp.residual), singly=True)
                if isinstance(answer, Answer):
                    return answer
            excess = np.where(limits.kinked, np.maximum(self.load(best.dual) / limits.price, 1) - 1, 0)
            return Answer(best.step, self.multipliers(best.dual / (1 + padded(excess)[self.slack]), best.equal))
        return None

    def guess(self, previous: PrimalDual, state: PrimalDual) -> Guess:
        """Of each pair s and f, the one that fell faster is taken to vanish."""
        entries = self.orthant
        binds = state.primal[entries] * previous.dual[entries] < state.dual[entries] * previous.primal[entries]
        saturated = self.limits.kinked.copy()
        saturated[self.positive] &= ~binds[self.floors]
        duals = self.limits.to_sides(self.multipliers(state.dual))  # net, where a row has two sides
        return Guess(duals, state.equal, binds[self.sides] & (duals > 0), saturated, state.slacks)

    def direction(self, state: PrimalDual, residuals: PrimalDual, mu: float, floor: float) -> tuple[PrimalDual, float]:
        """The predictor's step as corrected, and how much of it to take."""
        qp, limits = self.qp, self.limits
        orthant = Orthant(state.primal[self.orthant], state.dual[self.orthant], self.barrier[self.orthant])
        cones: list[tuple[slice, Orthant | Semidefinite]] = [(self.orthant, orthant)]
        for batch, entries in zip(limits.matrices, self.batches, strict=True):
            cones.append((entries, Semidefinite(state.primal[entries], state.dual[entries], batch.side)))

        def weigh(vector: Floats) -> Floats:
            return join([cone.weigh(vector[entries]) for entries, cone in cones])

        def shrinkage(step: PrimalDual) -> float:
            return max(cone.shrinkage(step.primal[entries], step.dual[entries]) for entries, cone in cones)

        coupling = weigh(self.share(np.ones(len(limits.price))))  # W J, whose columns do not overlap
        pivots = limits.stiffness + self.load(coupling)
        gram = qp.matrix.gram(self.row_weights([cone for _, cone in cones], orthant.weights, coupling, pivots))
        if not np.isfinite(gram).all():
            raise np.linalg.LinAlgError
        saddle = Saddle(qp, plus(gram, qp.hessian), limits.equalities, limits.compliance)
        weighted = weigh(residuals.primal)

        def towards(mu: float, primal: Floats, dual: Floats) -> PrimalDual:
            aim = join([cone.target(mu, primal[entries], dual[entries]) for entries, cone in cones]) - weighted
            slacks = (self.load(aim) - residuals.slacks) / pivots
            gradient = qp.matrix.rmatvec(self.multipliers(aim - weigh(self.share(slacks))))
            step, equal = saddle.solve(residuals.step - gradient, residuals.equal)
            moved = self.pick(qp.matrix.matvec(step))
            slacks -= self.load(weigh(moved)) / pivots
            moved += self.share(slacks)
            return PrimalDual(step, slacks, moved + residuals.primal, aim - weigh(moved), equal)

        nothing = np.zeros(len(self.owner))
        step = towards(floor, nothing, nothing)
        if mu > 2 * floor:
            length = 1 / max(shrinkage(step), 1)
            reached = ((state.primal + length * step.primal) * (state.dual + length * step.dual)) @ self.vanishing
            centring = min(max(reached, 0) / (mu * self.degree), 1) ** 3
            step = towards(max(centring * mu, floor), min(2 * length, 1) * step.primal, step.dual)
        return step, 1 / max(shrinkage(step) / (0.95 if limits.matrices else 0.995), 1)

    def row_weights(
        self, cones: list[Orthant | Semidefinite], weights: Floats, coupling: Floats, pivots: Floats
    ) -> Curvature:
        """E' (W - W J J' W / pivots) E."""
        limits = self.limits
        if not (limits.shared or limits.matrices):  # then a side's weight and its slack's combine harmonically
            own = limits.stiffness.copy()
            own[self.positive] += weights[self.floors]
            combined = weights[self.sides] * np.append(own / pivots, 1)[limits.slack]
            return Curvature(np.asarray(np.bincount(limits.row, combined, limits.size), dtype=float))
        rows = np.concatenate([limits.row, *(np.arange(m.rows.start, m.rows.stop) for m in limits.matrices)])
        entries = np.r_[self.sides, self.floors.stop : len(self.owner)]
        signs = np.concatenate([limits.sign, np.ones(len(rows) - len(limits.row))])
        pick = sparse.csr_array((signs, (entries, rows)), shape=(len(self.owner), limits.size))
        blocks = pick.T @ sparse.block_diag([cone.matrix() for cone in cones], format="csr") @ pick
        owners = np.concatenate([limits.slack, *(np.repeat(m.slack, m.side**2) for m in limits.matrices)])
        soft = owners != HARD
        reduced = (signs * coupling[entries])[soft] / np.sqrt(pivots[owners[soft]])
        low_rank = sparse.csr_array((reduced, (owners[soft], rows[soft])), shape=(len(pivots), limits.size))
        return Curvature(blocks.tocsr(), low_rank)
