"""Damped proximal Newton, for problems of NormalMean and Curved blocks.

Each step solves a QP in which the smooth parts are quadratic and the bounds' costs are exact. For Curved blocks that
is Newton's method on the dual, for likelihoods on the primal, and a QP takes one step. The loop ends with a
certificate, with a ray, or with neither.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton import faces as boundary
from maxentdsl.solve.newton import rays
from maxentdsl.solve.newton.curvature_reuse import Modeller
from maxentdsl.solve.newton.line_search import search
from maxentdsl.solve.newton.matrix_free import WideModel, is_wide
from maxentdsl.solve.newton.model import Model, Step
from maxentdsl.solve.newton.stopping import divergences, measure
from maxentdsl.solve.newton.system import Iterate, System
from maxentdsl.solve.outcome import Certificate, Divergent, Outcome, Point, Refuted, Solved, Stalled
from maxentdsl.solve.presolve.substitution import substitute
from maxentdsl.solve.qp import interior_point as interior
from maxentdsl.solve.qp.program import QP, NoAnswer, QPSolver
from maxentdsl.threads import blas_for

ITERATIONS = 300
TARGET = 1e-9  # iterate to this error, where rounding allows
ROUGH = 3e-3  # and on a subsample, whose own error is larger, to this
NEAR = 3e-5  # the decrement from which a point is worth measuring
SLOW = 0.3  # a decrement that keeps this share of the last one is not converging quadratically
RIDGE = 1e-3
PATIENCE = 3  # iterations without gain after which an acceptable point is returned
DENSE = 10_000  # the most features whose Hessian is factored after conjugate gradients have failed


def newton(
    problem: Problem, settings: Settings, start: Point | None = None, solve_qp: QPSolver | None = None
) -> Outcome:
    """With `solve_qp`, that solver takes the steps until they are small, and the built-in one polishes."""
    size = sum(block.size for block in problem.blocks)
    rows = sum(term.size for term in problem.terms)
    with np.errstate(all="ignore"), blas_for((size + rows) * size**2):
        system = System(problem)
        if solve_qp is None and is_wide(system):
            outcome = _wide(system, settings, start)
            if not isinstance(outcome, Stalled) or system.size > DENSE or time.monotonic() > settings.deadline:
                return outcome
        return _Run(system, settings, solve_qp).solve(start)


def _wide(system: System, settings: Settings, start: Point | None) -> Outcome:
    """Conjugate gradients leave redundant multipliers anywhere, so the smallest are found last, and certified anew."""
    outcome = _Run(system, settings, wide=True).solve(start)
    if not isinstance(outcome, Solved) or outcome.restricted:
        return outcome
    least = WideModel(system, system.begin(outcome.point)).least_multipliers(settings.deadline)
    tidy = _Run(system, settings, limit=10, face_tried_at=0, wide=True).solve(Point(system.by_term(least)))
    return replace(tidy, iterations=outcome.iterations + tidy.iterations) if isinstance(tidy, Solved) else outcome


@dataclass
class _Run:
    system: System
    settings: Settings
    guest: QPSolver | None = None
    limit: int = ITERATIONS
    face_tried_at: float = np.inf  # the decrement at the last try
    wide: bool = False  # whether steps come from conjugate gradients
    target: float = TARGET
    cone_searched: bool = False
    iterations: int = 0
    guest_steps: int = 0
    best: Solved | None = None
    least_error: float = np.inf
    waited: int = 0  # measured points since the error last fell

    def solve(self, start: Point | None) -> Outcome:
        system = self.system
        iterate, modeller = self.begin(start)
        if not np.isfinite([*iterate.log_partitions.values(), *iterate.costs]).all():
            impossible = any(block.support(np.zeros(block.size)) == -np.inf for block in system.curved)
            return Refuted({}) if impossible else Stalled(Point(), "the cost is not finite at the start")
        reason, last, ridge = f"no convergence in {self.limit} iterations", np.inf, 0.0
        next_ridge = RIDGE
        for _ in range(self.limit):
            if time.monotonic() > self.settings.deadline:
                return self.best or Stalled(Point(), "the time limit was reached")
            model = modeller.model(iterate, ridge)
            step = self.step(model)
            if isinstance(step, Step):
                decrement = self.decrement(iterate, step)
                self.settings.progress(f"Newton step {self.iterations + 1}: decrement {decrement:.1e}")
                if self.guest and (decrement < 10 * NEAR or self.iterations >= 50):
                    self.guest = None
                    continue
                slow, exact = not decrement < SLOW * last, modeller.exact and not ridge
                if outcome := self.conclude(model, step, decrement, slow, exact):
                    return outcome
                if found := search(model, step):
                    iterate, length = found
                    self.iterations += 1
                    self.guest_steps += self.guest is not None
                    modeller.stepped(length, decrement, last)
                    if ridge:  # the next one is smaller if this one held the step back
                        next_ridge = max(ridge / 4, 1e-10) if length == 1 else min(4 * ridge, RIDGE)
                    last, ridge = decrement, next_ridge if length < 1e-4 and not ridge else 0.0
                    continue
                step = NoAnswer("no step along Newton's direction lowers the cost")
            if not isinstance(step, NoAnswer):
                return step
            if ridge or not (system.curved or system.observed):
                reason = step.reason
                break
            ridge = next_ridge
        return self.give_up(model, reason)

    def begin(self, start: Point | None) -> tuple[Iterate, Modeller]:
        """With no start, a huge block's comes from a subsample, if that represents it well."""
        system = self.system
        samples = {block: sample for block in system.curved if (sample := block.subsample())}
        modeller = Modeller(system, set(samples), self.wide)
        if start is None and samples and not self.guest:
            small = substitute(system.problem, samples)
            rough = replace(self.settings, tolerance=ROUGH)
            run = _Run(System(small.problem), rough, limit=25, face_tried_at=0, wide=self.wide, target=ROUGH)
            outcome = run.solve(None)
            if isinstance(outcome, Solved):
                iterate = system.begin(small.lift_point(outcome.point))
                sampled = {block: sample.tilt(iterate.thetas[block]).value for block, sample in samples.items()}
                if all(abs(value - iterate.log_partitions[block]) < 0.5 for block, value in sampled.items()):
                    modeller.borrow(samples, iterate)
                    return iterate, modeller
        return system.begin(start or Point()), modeller

    def step(self, model: Model) -> Step | Outcome | NoAnswer:
        if isinstance(model, WideModel):
            found = model.newton_step(self.settings.deadline, lambda ray: rays.refute(self.system, ray))
            if isinstance(found, Step):
                return found
            if found.farkas is not None:
                return rays.refute(self.system, found.farkas) or found
            return self.best or rays.refute(self.system, model.iterate.multipliers) or Stalled(Point(), found.reason)
        qp = model.qp(self.settings.deadline)
        if not all(np.isfinite(each).all() for each in (qp.hessian, qp.residual, qp.values, qp.magnitude)):
            return NoAnswer("the numbers overflow")
        answer = (self.guest or interior.solve_qp)(qp)
        if isinstance(answer, NoAnswer):
            return self.explain(model, qp, answer) or answer
        step = model.step(answer)
        return step if np.isfinite(step.curved + step.rest) else NoAnswer("the step overflows")

    def decrement(self, iterate: Iterate, step: Step) -> float:
        """As in the certificate, with a rough objective."""
        size = max(1.0, abs(sum(iterate.costs) + float(iterate.means**2 @ self.system.normal) / 2))
        return float(np.sqrt(step.curved + step.rest / size))

    def conclude(self, model: Model, step: Step, decrement: float, slow: bool, exact: bool) -> Outcome | None:
        """The outcome, if this iterate and the step from it settle it."""
        system, tolerance = self.system, self.settings.tolerance
        target = min(self.target, tolerance)
        if exact and decrement < max(NEAR, tolerance):
            if slow and (solved := self.on_face(model, step, decrement)):
                return solved
            if decrement <= target or slow or not (system.curved or system.observed):
                certificate = measure(model, step)
                self.waited = 0 if certificate.error < 0.8 * self.least_error else self.waited + 1
                if certificate.error <= min(max(self.least_error, target), tolerance):
                    self.best = self.solved(model, certificate)
                self.least_error = min(self.least_error, certificate.error)
                centred = self.iterations > 0 or not step.means[system.flat].any()
                if self.best and centred and (self.least_error <= target or self.waited >= PATIENCE):
                    return self.best
                if self.waited >= (60 if system.curved else 2 * PATIENCE):  # an outlier takes long to lose its mass
                    return self.give_up(model, f"rounding stops progress at an error of {self.least_error:.1e}")
        return self.disprove(model, step, decrement) if slow and not self.best else None

    def on_face(self, model: Model, step: Step, decrement: float) -> Solved | None:
        if not (decrement < self.face_tried_at / 100 and (faces := boundary.faces_ahead(model, step))):
            return None
        self.face_tried_at, settings = decrement, self.settings
        solved = boundary.solve_on(faces, model, step, lambda face: newton(face, settings), settings.tolerance)
        if solved is None:
            return None
        steps = self.iterations + solved.iterations
        return replace(solved, iterations=steps, polish=steps - self.guest_steps)

    def explain(self, model: Model, qp: QP, failure: NoAnswer) -> Refuted | Divergent | None:
        """A ray of the problem, from a QP that has no solution."""
        system = self.system
        if failure.farkas is not None and (proof := rays.refute(system, failure.farkas)):
            return proof
        for ray in (rays.least_miss(qp), model.iterate.multipliers):
            if ray is not None and (proof := rays.refute(system, ray)):
                return proof
        found = None if failure.descent is None else rays.diverge(system, model.lift(failure.descent))
        return found or self.search_cone()

    def disprove(self, model: Model, step: Step, decrement: float) -> Refuted | Divergent | None:
        """A ray of the problem, from iterates that may be running away along one."""
        system = self.system
        if system.curved:
            for ray in (step.multipliers - model.iterate.multipliers, step.multipliers):
                if proof := rays.refute(system, ray):
                    return proof
        if self.iterations < 8:
            return None
        found = rays.diverge(system, step.means)
        return found or (self.search_cone() if decrement < 1e-3 or self.iterations >= 40 else None)

    def search_cone(self) -> Divergent | None:
        if self.cone_searched or not self.system.flat.any():
            return None
        self.cone_searched = True
        ray = rays.steepest_ray(self.system, self.settings.deadline)
        return None if ray is None else rays.diverge(self.system, ray)

    def give_up(self, model: Model, reason: str) -> Outcome:
        if time.monotonic() > self.settings.deadline:
            reason = "the time limit was reached"
        elif not model.iterate.consistent:
            names = ", ".join(dict.fromkeys(each.term.origin.name for each in self.system.observed))
            reason = f"no values of the unknowns were found that give valid parameters in {names}"
        return self.best or self.search_cone() or Stalled(model.point(), reason)

    def solved(self, model: Model, certificate: Certificate) -> Solved:
        system, iterate = self.system, model.iterate
        values = system.by_term(model.values)
        values |= {each.term: eta for each, eta in zip(system.observed, iterate.etas, strict=True)}
        values |= {term: matrix.matvec(iterate.means) + term.offset for term, matrix in system.rewards.items()}
        polish = self.iterations - self.guest_steps
        return Solved(model.point(), certificate, values, divergences(model), self.iterations, polish=polish)
