"""A working-set method in the dual, for bounded rows on Gaussian processes of high rank.

Each step pins the duals that belong at 0 or at their price, and moves the loose ones so that their sides just
bind. It forms the kernel among the loose sides, and between those that moved and all, never the whole matrix.

A warm start or a low-rank sketch gives the first duals. Then come whole steps under a falling damping (the
primal-dual active-set method), which mostly ends within ten. If they wander, the proximal point method takes over:
the damping pulls towards an anchor, which makes the same step Newton's on a convex function, so that a line search
ensures convergence.
"""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.process import MAX_ENTRIES, MAX_FULL_RANK, processes
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton.method import NewtonRun
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.newton.rays import refute
from maxentdsl.solve.newton.system import Iterate, System
from maxentdsl.solve.outcome import Outcome, Point
from maxentdsl.solve.qp.program import NoAnswer
from maxentdsl.solve.working_set.hinges import Response
from maxentdsl.solve.working_set.kernel_dual import DualState, Kernelised
from maxentdsl.solve.working_set.sketch import first_duals, line_minimum
from maxentdsl.threads import blas_for

LEAST_DAMPING = 1e-11  # as all damping, over a side's variance
FLAT_DAMPING = 0.01  # that of the Flat unknowns, over that of the duals
PATIENCE = 12  # iterates in which the residual must halve
WANDERING = 10  # a residual this many times the least ends the whole steps
RUNAWAY = 1e-3  # the share of the largest change from which a multiplier may be part of a ray
OVERSHOOT = 100
ANCHORED_STEPS = 60  # the most about one anchor


def suits_dual(problem: Problem) -> bool:
    """Whether the problem is scalar bounds and rewards on Normal unknowns, with a process of high rank among them."""
    costs, kernels = problem.bounded.values(), processes(problem.blocks)
    explicit = sum(block.size for block in problem.blocks) - sum(block.size for block in kernels)
    return (
        all(block.mean_only for block in problem.blocks)
        and not problem.observed
        and all(cost.side == 1 for cost in costs)
        and any(np.isfinite([cost.lower, cost.upper]).any() for cost in costs)
        and explicit * sum(term.size for term in problem.terms) <= MAX_ENTRIES
        and any(block.space.thin_factor is None for block in kernels)
    )


def solve_dual(problem: Problem, settings: Settings, start: Point | None = None) -> Outcome:
    """It refutes only rows that no function can meet, such as two labels for one input; other rays need a factor."""
    with np.errstate(all="ignore"), blas_for():
        return NewtonRun(KernelSolver(System(problem), settings)).solve(start)


class KernelSolver(StepSolver):
    """The problem is its own QP, so one Newton step solves it."""

    def __init__(self, system: System, settings: Settings) -> None:
        super().__init__(system, settings)
        self.rows, self.steps = Kernelised(system), 0
        self.flat_damping = FLAT_DAMPING / max(self.rows.price_ratio, 1) ** 1.5
        self.peak = 0.0  # of the duals' total
        self.outcome: DualState | NoAnswer | None = None

    def solve(self, model: LocalModel) -> Step | NoAnswer:
        if self.outcome is None:
            self.proximal_steps(*self.whole_steps(model.iterate))
        if not isinstance(self.outcome, DualState):
            return self.outcome or NoAnswer("the working-set method does not converge")
        return model.step(self.outcome.means - model.iterate.means, self.rows.multipliers(self.outcome.duals))

    @property
    def late(self) -> bool:
        return time.monotonic() > self.settings.deadline

    def whole_steps(self, start: Iterate) -> tuple[DualState, float]:
        """The best state that they reach, with its damping."""
        rows, damping = self.rows, 0.3 * float(np.sqrt(self.rows.price_ratio))
        if start.multipliers.any():
            shift: Floats = np.linalg.lstsq(rows.axes, start.means[self.system.flat])[0].astype(float)
            state = rows.at(rows.hinges.sign * start.multipliers[rows.hinges.row], shift)
            response = rows.respond(state, state, max(1.0, 3 * damping))
        else:
            state, response = first_duals(rows, self.settings.deadline)
        best, progress = (state, damping), _Residuals()
        while not self.outcome and progress.waited < PATIENCE and (reached := self.step(state, response, damping)):
            last, before = response, progress.last
            response = rows.respond(reached, reached, max(1.0, 3 * damping))
            state = self.checked(state, reached, response)
            if progress.gains(rows.residual(state)):
                best = state, damping
            elif not min(before, progress.last) < WANDERING * progress.least:
                break
            changes = response.changes_from(last)
            settled = 1e-6 if progress.last < before / 100 else 0.004
            damping *= 0.4 if changes > len(last.loose) / 30 else 0.16 if changes else settled
            damping = max(damping, LEAST_DAMPING)
        return best

    def proximal_steps(self, state: DualState, damping: float) -> None:
        progress = _Residuals()
        while not self.outcome and progress.waited < 2 * PATIENCE and not self.late:
            before = self.steps
            if found := self.proximal_step(state, damping):
                state, taken = self.checked(state, *found), self.steps - before
                damping = max(damping * (0.01 if taken == 1 else 0.1 if taken < 6 else 0.4), LEAST_DAMPING)
            else:
                damping *= 30
            progress.gains(self.rows.residual(state))

    def proximal_step(self, anchor: DualState, damping: float) -> tuple[DualState, Response] | None:
        rows, state = self.rows, anchor
        response = rows.respond(anchor, state, damping)
        for _ in range(ANCHORED_STEPS):
            if not (reached := self.step(state, response, damping, anchor)):
                break
            if not (ahead := rows.respond(anchor, reached, damping)).changes_from(response):
                return reached, ahead
            state = self.search(state, reached, damping, anchor)
            response = rows.respond(anchor, state, damping)
        return None

    def search(self, start: DualState, end: DualState, damping: float, anchor: DualState) -> DualState:
        """The best point between two, for the primal cost with its hinges rounded about the anchor."""
        rows = self.rows
        surplus, shift, held = rows.surplus(start), end.shift - start.shift, self.flat_damping * damping
        move = rows.surplus(end) - surplus
        first, last = (  # the slopes of all but the hinges
            float(move @ each.duals + shift @ (held * (each.shift - anchor.shift) - rows.flat_tilt(each)))
            for each in (start, end)
        )
        length = line_minimum(rows.hinges, anchor.duals, damping * rows.variances, surplus, move, first, last - first)
        return start.towards(end, length)

    def step(
        self, state: DualState, response: Response, damping: float, anchor: DualState | None = None
    ) -> DualState | None:
        """Where each loose side has `surplus + slack + damping * variance * (dual - anchor's) = 0`, to first order.

        With no anchor, the damping only resists the loose sides' own move.
        """
        rows, sides = self.rows, response.loose
        if self.late:
            return None
        self.steps += 1
        self.settings.progress(f"step {self.steps}: {len(sides):,} rows in the working set")
        if len(sides) > MAX_FULL_RANK:  # the others wait
            sides = np.sort(np.random.default_rng(self.steps).choice(sides, MAX_FULL_RANK, replace=False))
        pinned = rows.at(response.pinned(state.duals), state.shift, state)
        anchor = anchor or pinned
        moves, relaxation = response.moves(sides), np.where(response.leaders < 0, response.relaxation, 0)
        slacks = response.slacks + relaxation * rows.hinges.load(pinned.duals - response.duals)
        softness, flats = damping * rows.variances, moves @ rows.flats
        miss = rows.surplus(pinned) + slacks[rows.hinges.slack] + softness * (pinned.duals - anchor.duals)
        solved = np.column_stack([moves @ miss, flats])
        if len(sides):
            matrix = rows.covariance(moves)
            members = response.members(sides, relaxation)
            added = (moves.multiply(softness) @ moves.T + members @ members.T).tocoo()
            matrix[added.row, added.col] += added.data
            with blas_for(len(sides) ** 3 / 6):
                _, solved, failed = lapack.dposv(matrix.T, solved, lower=1, overwrite_a=1)
            if failed or not np.isfinite(solved).all():
                return None
        coupling = flats.T @ solved[:, 1:] + self.flat_damping * damping * np.eye(flats.shape[1])
        tilt = (
            rows.flat_tilt(pinned) - self.flat_damping * damping * (state.shift - anchor.shift) - solved[:, 0] @ flats
        )
        try:
            shift = np.linalg.solve(coupling, tilt)
        except np.linalg.LinAlgError:
            return None
        return rows.at(pinned.duals - (solved[:, 0] + solved[:, 1:] @ shift) @ moves, state.shift + shift, pinned)

    def checked(self, last: DualState, state: DualState, response: Response) -> DualState:
        """Accepts an optimal state. After much larger duals, it is first rebuilt without their rounding."""
        rows = self.rows
        duals = response.pinned(np.where(rows.hinges.signed, state.duals, np.maximum(state.duals, 0)))
        self.peak = max(self.peak, size := float(np.abs(duals).sum()))
        if rows.converged(replace(state, duals=duals)):
            state = rows.at(duals, state.shift, state if self.peak < OVERSHOOT * size else None)
            self.outcome = rows.centred(state) if rows.converged(state) else None
        elif self.system.limits.hard.any():
            growth = rows.multipliers(state.duals - last.duals)
            growth *= np.abs(growth) > RUNAWAY * np.abs(growth).max()
            self.outcome = NoAnswer("the rows contradict each other", growth) if refute(self.system, growth) else None
        return state


class _Residuals:
    def __init__(self) -> None:
        self.last = self.least = self.marked = np.inf
        self.waited = 0  # since the residual last halved

    def gains(self, residual: float) -> bool:
        self.last, self.waited = residual, self.waited + 1
        if residual < self.marked / 2:
            self.marked, self.waited = residual, 0
        self.least = min(self.least, residual)
        return residual == self.least
