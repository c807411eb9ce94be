"""A working-set method in the dual, for bounded rows on Gaussian processes of high rank.

Each step pins the forces that want to be at 0 or at their price, and moves the loose ones so that their sides just
bind. It forms the kernel among the loose sides, and between those that moved and all, never the whole matrix.

A low-rank sketch gives the first forces. Then come whole steps under a falling damping (the primal-dual active-set
method), which mostly ends within ten. If they wander, the proximal point method takes over: the damping pulls
towards an anchor, which makes the same step Newton's on a convex function, so that a line search ensures convergence.
"""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np
from scipy.linalg import get_lapack_funcs

from maxentdsl.problem.blocks.process import MAX_ENTRIES, MAX_FULL_RANK, Process
from maxentdsl.problem.blocks.protocol import NormalMean
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton.rays import refute
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Point, Refuted, Solved, Stalled
from maxentdsl.solve.working_set.hinges import Response
from maxentdsl.solve.working_set.kernel_dual import Kernelised, State
from maxentdsl.solve.working_set.sketch import bottom, first_forces
from maxentdsl.threads import blas_for

LEAST_DAMPING = 1e-11  # as all damping, over a side's variance
FLAT_DAMPING = 0.01  # that of the Flat unknowns, over that of the forces
SINGLE_FROM, SINGLE_DAMPING = 600, 1e-3  # the loose sides and the damping from which single precision pays and will do
PATIENCE = 12  # iterates in which the residual must halve
WANDERING = 10  # a residual this many times the least ends the whole steps
RUNAWAY = 1e-3  # the share of the largest change from which a multiplier may be part of a ray
ANCHORED_STEPS = 60  # the most about one anchor


def suits_dual(problem: Problem) -> bool:
    """Whether the problem is scalar bounds and rewards on Normal unknowns, with a process of high rank among them."""
    costs = [term.cost for term in problem.terms if not isinstance(term.cost, Reward)]
    explicit = sum(block.size for block in problem.blocks if not isinstance(block, Process))
    return (
        all(isinstance(block, Process | NormalMean) for block in problem.blocks)
        and all(isinstance(cost, Bounds) and cost.side == 1 for cost in costs)
        and any(isinstance(cost, Bounds) and np.isfinite([cost.lower, cost.upper]).any() for cost in costs)
        and explicit * sum(term.size for term in problem.terms) <= MAX_ENTRIES
        and any(block.space.thin_factor is None for block in problem.blocks if isinstance(block, Process))
    )


def solve_dual(problem: Problem, settings: Settings) -> Solved | Refuted | Stalled:
    """It refutes only rows that no function can meet, such as two labels for one input; other rays need a factor."""
    with np.errstate(all="ignore"), blas_for():
        run = _Run(Kernelised(System(problem)), settings)
        state, damping = run.whole_steps()
        run.proximal_steps(state, damping)
    reason = "the time limit was reached" if run.late else "the working-set method does not converge"
    return run.outcome or Stalled(Point(), reason)


class _Run:
    def __init__(self, rows: Kernelised, settings: Settings) -> None:
        self.rows, self.settings, self.steps = rows, settings, 0
        self.flat_damping = FLAT_DAMPING / max(rows.weakness, 1) ** 1.5
        self.outcome: Solved | Refuted | None = None

    @property
    def late(self) -> bool:
        return time.monotonic() > self.settings.deadline

    def whole_steps(self) -> tuple[State, float]:
        """The best state that they reach, with its damping."""
        rows, damping = self.rows, 0.3 * float(np.sqrt(self.rows.weakness))
        state, response = first_forces(rows, self.settings.deadline)
        best, progress = (state, damping), _Progress()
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

    def proximal_steps(self, state: State, damping: float) -> None:
        progress = _Progress()
        while not self.outcome and progress.waited < 2 * PATIENCE and not self.late:
            before = self.steps
            if found := self.proximal_step(state, damping):
                state, taken = self.checked(state, *found), self.steps - before
                damping = max(damping * (0.01 if taken == 1 else 0.1 if taken < 6 else 0.4), LEAST_DAMPING)
            else:
                damping *= 30
            progress.gains(self.rows.residual(state))

    def proximal_step(self, anchor: State, damping: float) -> tuple[State, Response] | None:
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

    def search(self, start: State, end: State, damping: float, anchor: State) -> State:
        """The best point between two, for the primal cost with its hinges rounded about the anchor."""
        rows = self.rows
        room, shift, held = rows.room(start), end.shift - start.shift, self.flat_damping * damping
        move = rows.room(end) - room
        first, last = (  # the slopes of all but the hinges
            float(move @ each.forces + shift @ (held * (each.shift - anchor.shift) - rows.imbalance(each)))
            for each in (start, end)
        )
        length = bottom(rows.hinges, anchor.forces, damping * rows.variances, room, move, first, last - first)
        return start.towards(end, length)

    def step(self, state: State, response: Response, damping: float, anchor: State | None = None) -> State | None:
        """Where each loose side has `room + slack + damping * variance * (force - anchor's) = 0`, to first order.

        With no anchor, the damping only resists the loose sides' own move.
        """
        rows, sides = self.rows, response.loose
        if self.late:
            return None
        self.steps += 1
        self.settings.progress(f"step {self.steps}: {len(sides):,} rows in the working set")
        if len(sides) > MAX_FULL_RANK:  # the others wait
            sides = np.sort(np.random.default_rng(self.steps).choice(sides, MAX_FULL_RANK, replace=False))
        pinned = rows.at(response.pinned(state.forces), state.shift, state)
        anchor = anchor or pinned
        moves, give = response.moves(sides), np.where(response.leaders < 0, response.give, 0)
        slacks = response.slacks + give * rows.hinges.load(pinned.forces - response.forces)
        softness, flats = damping * rows.variances, moves @ rows.flats
        miss = rows.room(pinned) + slacks[rows.hinges.slack] + softness * (pinned.forces - anchor.forces)
        solved = np.column_stack([moves @ miss, flats])
        if len(sides):
            variances = rows.variances[sides]
            single = len(sides) >= SINGLE_FROM and damping >= SINGLE_DAMPING and np.abs(np.log10(variances)).max() < 8
            matrix = rows.covariance(moves, np.float32 if single else np.float64)
            if single:
                matrix += 1e-9 * float(variances.min())  # keeps products away from slow subnormal numbers
            members = response.members(sides, give)
            added = (moves.multiply(softness) @ moves.T + members @ members.T).tocoo()
            matrix[added.row, added.col] += added.data
            with blas_for(len(sides) ** 3 / 6):
                _, solved, failed = get_lapack_funcs("posv", [matrix])(matrix.T, solved, lower=1, overwrite_a=1)
            if failed or not np.isfinite(solved).all():
                return None
        coupling = flats.T @ solved[:, 1:] + self.flat_damping * damping * np.eye(flats.shape[1])
        force = (
            rows.imbalance(pinned) - self.flat_damping * damping * (state.shift - anchor.shift) - solved[:, 0] @ flats
        )
        try:
            shift = np.linalg.solve(coupling, force)
        except np.linalg.LinAlgError:
            return None
        return rows.at(pinned.forces - (solved[:, 0] + solved[:, 1:] @ shift) @ moves, state.shift + shift, pinned)

    def checked(self, last: State, state: State, response: Response) -> State:
        """A state that looks optimal is rebuilt without the rounding of all its updates, and certified if it is."""
        rows, tolerance = self.rows, self.settings.tolerance
        forces = response.pinned(np.where(rows.hinges.signed, state.forces, np.maximum(state.forces, 0)))
        if rows.measure(replace(state, forces=forces)).error <= tolerance:
            state = rows.at(forces, state.shift)
            solved = rows.solved(rows.centred(state), self.steps)
            self.outcome = solved if solved.certificate.error <= tolerance else None
        elif rows.system.limits.hard.any():
            growth = rows.multipliers(state.forces - last.forces)
            self.outcome = refute(rows.system, growth * (np.abs(growth) > RUNAWAY * np.abs(growth).max()))
        return state


class _Progress:
    def __init__(self) -> None:
        self.last = self.least = self.marked = np.inf
        self.waited = 0  # since the residual last halved

    def gains(self, residual: float) -> bool:
        self.last, self.waited = residual, self.waited + 1
        if residual < self.marked / 2:
            self.marked, self.waited = residual, 0
        self.least = min(self.least, residual)
        return residual == self.least
