"""Damped proximal Newton.

Each step solves a QP in which the smooth parts are quadratic and the bounds' costs are exact. For Curved blocks that
is Newton's method on the dual, for likelihoods on the primal, and a QP takes one step. The loop ends with an optimum,
with a ray, or with neither.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from maxentdsl.numerics.tolerances import EPSILON, NEWTON_TARGET, SOLVE_ROUNDING
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton import faces, rays
from maxentdsl.solve.newton.dense import DenseSolver
from maxentdsl.solve.newton.feasibility import phase_one
from maxentdsl.solve.newton.line_search import search
from maxentdsl.solve.newton.matrix_free import MatrixFreeSolver
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.newton.primal import PrimalSolver
from maxentdsl.solve.newton.stopping import divergences, measure
from maxentdsl.solve.newton.system import Iterate, System
from maxentdsl.solve.outcome import Certificate, Divergent, Outcome, Point, Refuted, Solved, Stalled
from maxentdsl.solve.presolve.substitution import substitute
from maxentdsl.solve.qp.program import NoAnswer, QPSolver
from maxentdsl.threads import blas_for

ITERATIONS = 300
ROUGH = 3e-3  # the error to aim at on a subsample, whose own error is larger
NEAR = 3e-5  # the decrement from which a point is worth measuring
SLOW = 0.3  # a decrement that keeps this share of the last one is not converging quadratically
RIDGE = 1e-3
CIRCLING = 20  # steps in which the decrement must fall, unless it is large beside the objective
REFINING = 6  # the same for a QP, whose steps after the first only mend rounding
FAILURES = 12
PATIENCE = 3  # iterations without gain after which an acceptable point is returned
SEARCHED = 3_000  # the most Flat coordinates among which a ray is sought, by a dense QP
FACTORED = 20_000  # the most Normal and Flat coordinates where there is no way but to factor their Hessian
DENSE = 10_000  # the most features whose Hessian is factored after conjugate gradients have failed


def newton(
    problem: Problem, settings: Settings, start: Point | None = None, solve_qp: QPSolver | None = None
) -> Outcome:
    """With `solve_qp`, that solver takes the steps until they are small, and the built-in one polishes."""
    size = sum(block.size for block in problem.blocks)
    rows = sum(term.size for term in problem.terms)
    with np.errstate(all="ignore"), blas_for((size + rows) * size**2):
        system = System(problem)
        if solve_qp is None and (kind := next((k for k in (MatrixFreeSolver, PrimalSolver) if k.suits(system)), None)):
            with blas_for():
                outcome = _matrix_free(kind(system, settings), start)
            if not isinstance(outcome, Stalled) or system.size > DENSE or problem.batched:
                return outcome
            if time.monotonic() > settings.deadline:
                return outcome
        if problem.batched:
            return Stalled(Point(), "a batch of distributions takes only scalar bounds and rewards")
        if (count := system.mean_only.sum()) > FACTORED and (system.observed or len(system.limits.row) > FACTORED / 10):
            cause = "a matrix constraint, `soft exponential` or a constraint shared with another kind of unknown"
            return Stalled(
                Point(), f"{count:,} Normal or Flat components are too many for {cause}; the limit is {FACTORED:,}"
            )
        return _dense(NewtonRun(DenseSolver(system, settings, solve_qp)), start)


def _dense(run: NewtonRun, start: Point | None) -> Outcome:
    """Rows that have lost their curvature no longer tell columns apart, so a stalled run is conditioned anew."""
    outcome = run.solve(start)
    if isinstance(outcome, Stalled) and run.system.observed and run.nearest and run.nearest.iterate.consistent:
        near = run.nearest.point()
        if (system := System(run.system.problem, near)).change:
            again = NewtonRun(DenseSolver(system, run.settings), iterations=run.iterations).solve(near)
            return again if isinstance(again, Solved) else outcome
    return outcome


def _matrix_free(solver: StepSolver, start: Point | None) -> Outcome:
    """Conjugate gradients leave what is redundant anywhere, so the least optimum is found last, and measured anew."""
    outcome = NewtonRun(solver).solve(start)
    if not isinstance(outcome, Solved) or outcome.restricted or not (least := solver.tidied(outcome.point)):
        return outcome
    tidy = NewtonRun(solver, limit=10, face_tried_at=0).solve(least)
    return replace(tidy, iterations=outcome.iterations + tidy.iterations) if isinstance(tidy, Solved) else outcome


@dataclass
class NewtonRun:
    solver: StepSolver
    limit: int = ITERATIONS
    target: float = NEWTON_TARGET
    face_tried_at: float = np.inf  # the decrement at the last try
    cone_searched: bool = False
    phase_one_done: bool = False
    iterations: int = 0
    best: Solved | None = None
    least_error: float = np.inf
    least_decrement: float = np.inf
    nearest: LocalModel | None = None  # where it was
    since_gain: int = 0  # steps since the decrement was least
    failures: int = 0  # of the step solver
    waited: int = 0  # measured points since the error last fell

    def __post_init__(self) -> None:
        self.system, self.settings = self.solver.system, self.solver.settings

    def solve(self, start: Point | None) -> Outcome:
        system, iterate = self.system, self.begin(start)
        if not np.isfinite([*iterate.log_partitions.values(), *iterate.costs]).all():
            impossible = any(block.support(np.zeros(block.size)) == -np.inf for block in system.curved)
            return Refuted({}) if impossible else Stalled(Point(), "the cost is not finite at the start")
        last, ridge, next_ridge = np.inf, 0.0, RIDGE
        for _ in range(self.limit):
            if time.monotonic() > self.settings.deadline:
                return self.best or Stalled(Point(), "the time limit was reached")
            model = self.solver.model(iterate, ridge)
            step = self.solver.solve(model)
            if isinstance(step, Step):
                decrement = model.decrement(step)
                self.settings.progress(f"Newton step {self.iterations + 1}: decrement {decrement:.1e}")
                if outcome := self.conclude(model, step, decrement, last):
                    return outcome
                if found := search(model, step):
                    iterate, length = found
                    self.iterations += 1
                    self.solver.stepped(length, decrement, last)
                    if ridge:  # the next one is smaller if this one held the step back
                        next_ridge = max(ridge / 4, 1e-10) if length == 1 else min(4 * ridge, RIDGE)
                    last, ridge = decrement, next_ridge if length < 1e-4 and not ridge else 0.0
                    continue
                step = NoAnswer("no step along Newton's direction lowers the cost")
            elif proof := self.explain(model, step):
                return proof
            self.failures += 1
            if ridge or self.failures > FAILURES or not (step.retry and (system.curved or system.observed)):
                return self.give_up(model, step.reason)
            ridge = next_ridge
        return self.give_up(model, f"no convergence in {self.limit} iterations")

    def begin(self, start: Point | None) -> Iterate:
        """With no start, a huge block's comes from a subsample, if that represents it well."""
        system = self.system
        if start is None and (samples := {block: sample for block in system.curved if (sample := block.subsample())}):
            small = substitute(system.problem, samples)
            solver = type(self.solver)(System(small.problem), replace(self.settings, tolerance=ROUGH))
            if isinstance(outcome := NewtonRun(solver, 25, ROUGH, face_tried_at=0).solve(None), Solved):
                iterate = system.begin(small.lift_point(outcome.point))
                sampled = {block: sample.tilt(iterate.thetas[block]).value for block, sample in samples.items()}
                if all(abs(value - iterate.log_partitions[block]) < 0.5 for block, value in sampled.items()):
                    self.solver.sampled(samples)
                    return iterate
        return system.begin(start or self.solver.start())

    def conclude(self, model: LocalModel, step: Step, decrement: float, last: float) -> Outcome | None:
        """The outcome, if this iterate and the step from it settle it."""
        system, tolerance, slow = self.system, self.settings.tolerance, not decrement < SLOW * last
        # Lifting from conditioned coordinates magnifies the error, so there the steps go on until they gain nothing.
        target = min(self.target, tolerance, SOLVE_ROUNDING if system.change else 1.0)
        target = min(target, EPSILON) if self.settings.thorough else target
        self.since_gain = 0 if decrement < 0.8 * self.least_decrement else self.since_gain + 1
        if decrement < self.least_decrement:
            self.least_decrement, self.nearest = decrement, model
        if decrement < max(NEAR, tolerance) and not (self.solver.approximate or model.ridge):
            if slow and not self.settings.thorough and (solved := self.on_face(model, step, decrement)):
                return solved
            if decrement <= target or slow or not (system.curved or system.observed):
                certificate = measure(self.solver, model, step)
                self.waited = 0 if certificate.error < 0.8 * self.least_error else self.waited + 1
                if certificate.error <= min(max(self.least_error, target), tolerance):
                    self.best = self.solved(model, certificate)
                self.least_error = min(self.least_error, certificate.error)
                centred = self.iterations > 0 or not step.means[system.flat].any()
                if self.best and centred and (self.least_error <= target or self.waited >= PATIENCE):
                    return self.best
                # An outlier takes long to lose its mass.
                if self.waited >= (60 if system.curved else 2 * PATIENCE) and decrement >= 0.8 * last:
                    return self.give_up(model, f"rounding stops progress at an error of {self.least_error:.1e}")
        circling = self.since_gain >= (CIRCLING if system.observed else REFINING)
        if circling and not system.curved and (self.least_decrement < 0.1 or not system.observed):
            return self.give_up(model, "rounding stops progress")
        return self.disprove(model, step, decrement) if slow and not self.best else None

    def on_face(self, model: LocalModel, step: Step, decrement: float) -> Solved | None:
        if not (decrement < self.face_tried_at / 100 and (ahead := faces.faces_ahead(model, step))):
            return None
        self.face_tried_at = decrement
        if not (solved := faces.solve_on(ahead, self.solver, model, step, lambda face: newton(face, self.settings))):
            return None
        steps = self.iterations + solved.iterations
        return replace(solved, iterations=steps, polish=steps - self.solver.guest_steps)

    def explain(self, model: LocalModel, failure: NoAnswer) -> Refuted | Divergent | None:
        """A ray of the problem, from a model that has no optimum."""
        for ray in (failure.farkas, model.iterate.multipliers):
            if ray is not None and (proof := rays.refute(self.system, ray)):
                return proof
        found = self.phase_one() or (failure.descent is not None and rays.diverge(self.system, failure.descent))
        return found or self.search_cone()

    def disprove(self, model: LocalModel, step: Step, decrement: float) -> Refuted | Divergent | None:
        """A ray of the problem, from iterates that may be running away along one."""
        for ray in (step.multipliers - model.iterate.multipliers, step.multipliers) if self.system.curved else ():
            if proof := rays.refute(self.system, ray):
                return proof
        if self.iterations < 8:
            return None
        leading = np.abs(step.means) > np.abs(step.means).max(initial=0) / 10  # a few members of a family may run away
        found = rays.diverge(self.system, step.means) or rays.diverge(self.system, step.means * leading)
        if self.iterations >= 20 and (proof := self.phase_one()):
            return proof
        return found or (self.search_cone() if decrement < 1e-3 or self.iterations >= 40 else None)

    def phase_one(self, tables: bool = False) -> Refuted | None:
        if self.phase_one_done and not (tables and self.system.curved):
            return None
        self.phase_one_done = True
        return phase_one(self.system, self.settings.deadline, tables)

    def search_cone(self) -> Divergent | None:
        if self.cone_searched or not 0 < self.system.flat.sum() <= SEARCHED:
            return None
        self.cone_searched = True
        ray = rays.steepest_ray(self.system, self.settings.deadline)
        return None if ray is None else rays.diverge(self.system, ray)

    def give_up(self, model: LocalModel, reason: str) -> Outcome:
        if time.monotonic() > self.settings.deadline:
            reason = "the time limit was reached"
        elif not model.iterate.consistent:
            names = ", ".join(dict.fromkeys(each.term.origin.name for each in self.system.observed))
            reason = f"no values of the unknowns were found that give valid parameters in {names}"
        return self.best or self.phase_one(tables=True) or self.search_cone() or Stalled(model.point(), reason)

    def solved(self, model: LocalModel, certificate: Certificate) -> Solved:
        system, point = self.system, model.point()
        values = system.by_term(model.values) | {term: term.rows(point.means) for term in system.problem.rewards}
        values |= {each.term: eta for each, eta in zip(system.observed, model.iterate.etas, strict=True)}
        polish = self.iterations - self.solver.guest_steps
        return Solved(point, certificate, values, divergences(model), self.iterations, polish=polish)
