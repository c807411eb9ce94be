"""The alternating direction method of multipliers, for a relaxation, whose rows are too many for Newton's dense steps.

The block's KL is -logdet(X) / 2 for its moment matrix X, so the objective is a sum of costs g of rows r = A mu + b,
less a reward c . mu. Each cost has a cheap proximal map: one eigendecomposition for a matrix, a clip for a bound. In
Douglas and Rachford's form an iteration is

    r = prox(v),    mu = argmin rho |A mu + b - (2 r - v)|^2 / 2 - c . mu,    v += A mu + b - r,

with the multipliers rho (r - v). Anderson's extrapolation speeds it up. An inequality joins only once it is missed.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Mask, consecutive, join
from maxentdsl.numerics.tolerances import NEWTON_TARGET
from maxentdsl.problem.blocks.graphical.relaxation import Relaxation
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem, tilts
from maxentdsl.solve.newton.rays import refute
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Certificate, Outcome, Point, Solved, Stalled
from maxentdsl.threads import blas_for

ROUNDS, ROUND = 400, 25  # between rounds, missed inequalities join
MEMORY = 10  # of the extrapolation
RHO_MATRIX, RHO_SIDE, RHO_EQUALITY = 1.0, 3.0, 100.0  # for rows of unit length


def suits_admm(problem: Problem) -> bool:
    plain = all(
        cost.penalty is None or not (cost.side > 1 or cost.groups is not None or cost.penalty.coefficients()[2].any())
        for cost in problem.bounded.values()
    )
    return plain and not problem.observed and [block.status for block in problem.blocks] == ["relaxed"]


def solve_admm(problem: Problem, settings: Settings) -> Outcome:
    rows = _Stack(problem)
    state, active, iterations = rows.start(), rows.matrices | (rows.lower == rows.upper), 0
    step, last = rows.iteration(active), np.zeros(len(state))
    with blas_for():
        for count in range(ROUNDS):
            state[active], error, used = _extrapolated(step, state[active])
            change, iterations = rows.correction(state, np.ones(len(state), bool)), iterations + used
            multipliers = np.where(active, rows.rho * change, 0)
            mean = rows.means(active)((state + 2 * change)[active])
            state[~active] = (values := rows.matrix @ mean + rows.offset)[~active]
            settings.progress(f"ADMM iteration {iterations}: residual {error:.1e}")
            if (missed := ~active & ((values < rows.lower) | (values > rows.upper))).any():
                step = rows.iteration(active := active | missed)
            elif error <= NEWTON_TARGET:
                return rows.solved(mean, multipliers, error, iterations)
            if count >= 8 and not count % 4:
                for ray in (multipliers, multipliers - last):
                    if proof := refute(rows.system, (rows.units * ray)[rows.side**2 :]):
                        return proof
            if time.monotonic() > settings.deadline:
                return Stalled(Point(), "the time limit was reached")
            last = multipliers
    if error <= settings.tolerance / 10:
        return rows.solved(mean, multipliers, error, iterations)
    return Stalled(Point(), f"no convergence in {iterations:,} iterations")


def _extrapolated(step: Callable[[Floats], Floats], state: Floats) -> tuple[Floats, float, int]:
    """A round of iterations: where it ends, its last residual, and its length. A leap counts only if it gains."""
    changes, moves = np.zeros((2, MEMORY, len(state)))
    residual, kept = step(state), 0
    for count in range(1, ROUND + 1):
        known = slice(min(kept, MEMORY))
        gram = changes[known] @ changes[known].T
        weights = np.linalg.solve(gram + (1e-10 * gram.trace() + 1e-300) * np.eye(len(gram)), changes[known] @ residual)
        move = residual - weights @ moves[known]
        reached = step(state + move)
        if kept and not reached @ reached <= residual @ residual:
            kept = 0
            continue
        changes[kept % MEMORY], moves[kept % MEMORY] = reached - residual, move + reached - residual
        state, residual, kept = state + move, reached, kept + 1
        if np.abs(residual).max() <= NEWTON_TARGET:
            return state, NEWTON_TARGET, count
    return state, float(np.abs(residual).max()), ROUND


class _Stack:
    """The entries of X, and then the bounded terms' rows. Scalar rows are divided by their lengths."""

    def __init__(self, problem: Problem) -> None:
        (block,), self.problem = problem.blocks, problem
        assert isinstance(block, Relaxation)
        self.block, self.side, bounded = block, block.dimension + 1, problem.bounded
        own, constant = block.moment_matrix
        designs = [term.matrix(block) for term in bounded]
        matrix = sparse.vstack([own, *designs], format="csr")
        self.spans = consecutive([self.side**2, *(term.size for term in bounded)])
        sides = [self.side, *(cost.side for cost in bounded.values())]
        self.squares = [(span, side) for span, side in zip(self.spans, sides, strict=True) if side > 1]
        self.matrices = np.repeat(sides, [span.stop - span.start for span in self.spans]) > 1
        lengths = np.sqrt(matrix.power(2).sum(axis=1))
        self.units = units = 1 / np.where(self.matrices | (lengths == 0), 1, lengths)
        self.matrix = sparse.csr_array(sparse.diags_array(units) @ matrix)
        self.offset = units * join([constant, *(term.offset for term in bounded)])
        self.lower, self.upper, self.price, self.stiffness = np.tile([[-np.inf], [np.inf], [np.inf], [0]], len(units))
        for span, cost in zip(self.spans[1:], bounded.values(), strict=True):
            if cost.side == 1:
                self.lower[span], self.upper[span] = units[span] * cost.lower, units[span] * cost.upper
            if cost.penalty:
                price, stiffness, _ = cost.penalty.coefficients()
                self.price[span], self.stiffness[span] = price / units[span], stiffness / units[span] ** 2
        fixed = (self.lower == self.upper) & np.isinf(self.price)
        self.rho = np.where(self.matrices, RHO_MATRIX, np.where(fixed, RHO_EQUALITY, RHO_SIDE))
        self.reward = tilts({term: np.ones(term.size) for term in problem.rewards}).get(block, np.zeros(block.size))
        self._factored: tuple[Mask, Callable[[Floats], Floats]] | None = None

    @cached_property
    def system(self) -> System:
        return System(self.problem)

    def start(self) -> Floats:
        return np.asarray(self.matrix @ self.block.tilt(self.block.start()).mean + self.offset)

    def means(self, active: Mask) -> Callable[[Floats], Floats]:
        """From the values that the active rows should have."""
        from scipy.sparse.linalg import splu

        if self._factored is None or self._factored[0] is not active:
            matrix, offset = self.matrix[active], self.offset[active]
            back = sparse.csr_array(matrix.T @ sparse.diags_array(self.rho[active]))
            factor = splu(sparse.csc_array(back @ matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
            self._factored = active, lambda wanted: factor.solve(back @ (wanted - offset) + self.reward)
        return self._factored[1]

    def correction(self, state: Floats, active: Mask) -> Floats:
        """prox(v) - v, which is exactly 0 where a bound is idle. The state has only the active rows."""
        rho, stiffness = self.rho[active], self.stiffness[active]
        miss = np.clip(state, self.lower[active], self.upper[active]) - state
        size = np.minimum(np.abs(miss), (self.price[active] + stiffness * np.abs(miss)) / (rho + stiffness))
        result = np.sign(miss) * size
        for span, side in self.squares:
            start = int(active[: span.start].sum())
            at = slice(start, start + span.stop - span.start)
            values, axes = np.linalg.eigh(state[at].reshape(-1, side, side))
            rises = np.maximum(-values, 0) if span.start else (np.sqrt(values**2 + 2 / RHO_MATRIX) - values) / 2
            result[at] = ((axes * rises[:, None]) @ axes.mT).ravel()
        return np.asarray(result)

    def iteration(self, active: Mask) -> Callable[[Floats], Floats]:
        """From v to its change."""
        means, matrix, offset = self.means(active), self.matrix[active], self.offset[active]

        def change(state: Floats) -> Floats:
            nearest = state + self.correction(state, active)
            return np.asarray(matrix @ means(2 * nearest - state) + offset - nearest)

        return change

    def solved(self, mean: Floats, multipliers: Floats, error: float, iterations: int) -> Solved:
        block, problem = self.block, self.problem
        theta = block.natural(mean)
        divergence = float(theta @ mean) - block.tilt(theta).value
        by_term = {t: (self.units * multipliers)[span] for t, span in zip(problem.bounded, self.spans[1:], strict=True)}
        by_term |= {term: np.ones(term.size) for term in problem.rewards}
        rows = {term: term.rows({block: mean}) for term in problem.terms}
        objective = divergence + sum(t.cost.assess(rows[t], 0 * rows[t], by_term[t], rows[t]).value for t in rows)
        point, certificate = Point(by_term, {block: mean}, {block: theta}), Certificate(objective, error, error, 0, 0)
        return Solved(point, certificate, rows, {block: divergence}, iterations, solver="admm")
