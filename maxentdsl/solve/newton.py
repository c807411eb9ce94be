"""Damped proximal Newton, for problems of NormalMean and Curved blocks.

Each step solves a QP in which the smooth parts are quadratic and the bounds' costs are exact. For Curved blocks that
is Newton's method on the dual, for likelihoods on the primal, and a QP takes one step. The loop ends with a
certificate, with a ray, or with neither.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks import Curved
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve import interior, rays
from maxentdsl.solve.certificate import certify, divergences, measure
from maxentdsl.solve.model import Model, Step
from maxentdsl.solve.outcome import Certificate, Divergent, Outcome, Point, Refuted, Solved, Stalled
from maxentdsl.solve.qp import QP, NoAnswer, QPSolver
from maxentdsl.solve.search import search
from maxentdsl.solve.substitution import substitute
from maxentdsl.solve.system import Iterate, System

ITERATIONS = 300
TARGET = 1e-9  # iterate to this error, where rounding allows
NEAR = 3e-5  # the decrement from which a point is worth measuring
SLOW = 0.3  # a decrement that keeps this share of the last one is not converging quadratically
PATIENCE = 3  # iterations without gain after which an acceptable point is returned
COSTLY = 200  # the size of a block from which its factor is worth reusing


def newton(
    problem: Problem, settings: Settings, start: Point | None = None, solve_qp: QPSolver | None = None
) -> Outcome:
    """With `solve_qp`, that solver takes the steps until they are small, and the built-in one polishes."""
    with np.errstate(all="ignore"):
        return _Run(System(problem), settings, solve_qp).solve(start)


@dataclass
class _Run:
    system: System
    settings: Settings
    guest: QPSolver | None = None
    limit: int = ITERATIONS
    iterations: int = 0
    guest_steps: int = 0
    costly: set[Curved] = field(default_factory=set)
    first: Model | None = None
    face_tried_at: float = np.inf
    cone_searched: bool = False

    def solve(self, start: Point | None) -> Outcome:
        system, settings = self.system, self.settings
        iterate = self.begin(start)
        if not np.isfinite([*iterate.log_partitions.values(), *iterate.costs]).all():
            impossible = any(block.support(np.zeros(block.size)) == -np.inf for block in system.curved)
            return Refuted({}) if impossible else Stalled(Point(), "the cost is not finite at the start")
        factors: dict[Curved, Floats] = {}
        best: Solved | None = None
        reason, last, waited, ridge = f"no convergence in {self.limit} iterations", np.inf, 0, False
        for _ in range(self.limit):
            if time.monotonic() > settings.deadline:
                return best or Stalled(Point(), "the time limit was reached")
            factors = {
                block: factors[block] if block in factors else block.factor(theta)
                for block, theta in iterate.thetas.items()
            }
            model = Model(system, iterate, factors, ridge)
            self.first = self.first or model
            step = self.step(model)
            if isinstance(step, Refuted | Divergent):
                return step
            if isinstance(step, NoAnswer):
                if ridge or not (system.curved or system.observed):
                    reason = step.reason
                    break
                ridge, factors = True, {block: factors[block] for block in factors.keys() - self.costly}
                continue
            decrement = float(np.sqrt(step.curved + step.rest / self.size(iterate)))
            slow = not decrement < SLOW * last
            settings.progress(f"Newton step {self.iterations + 1}: decrement {decrement:.1e}")

            if self.guest and (decrement < 10 * NEAR or self.iterations > 50):
                self.guest = None
                continue
            if decrement < max(NEAR, settings.tolerance) and not ridge:
                if slow and (solved := self.on_face(model, step, decrement)):
                    return solved
                if decrement <= min(TARGET, settings.tolerance) or slow or not (system.curved or system.observed):
                    certificate = measure(model, step)
                    waited = 0 if best is None or certificate.error < 0.8 * best.certificate.error else waited + 1
                    if certificate.error <= (best.certificate.error if best else settings.tolerance):
                        best = self.solved(model, certificate)
                    if best and (best.certificate.error <= TARGET or waited >= PATIENCE):
                        return best
                    if decrement == 0 == last:
                        reason = f"rounding stops progress at an error of {certificate.error:.1e}"
                        break
            if slow and not best and (proof := self.disprove(model, step, decrement)):
                return proof

            if (found := search(model, step)) is None:
                if ridge:
                    reason = "no step along Newton's direction lowers the cost"
                    break
                ridge = True
                continue
            iterate, length = found
            self.iterations += 1
            self.guest_steps += self.guest is not None
            quick = length == 1 and decrement < 0.1 * min(last, 1)
            factors = {block: factors[block] for block in self.costly if quick}
            last, ridge = decrement, length < 1e-4 and not ridge
        return best or self.search_cone() or Stalled(model.point(), reason)

    def begin(self, start: Point | None) -> Iterate:
        """With no start, a huge block's comes from a subsample, if that represents it well."""
        system = self.system
        samples = {block: sample for block in system.curved if (sample := block.subsample())}
        self.costly = {block for block in system.curved if block in samples or block.size >= COSTLY}
        if start is None and samples:
            small = substitute(system.problem, samples)
            outcome = _Run(System(small.problem), self.settings, limit=25, face_tried_at=0).solve(None)
            if isinstance(outcome, Solved):
                iterate = system.begin(small.lift_point(outcome.point))
                errors = [
                    sample.tilt(iterate.thetas[block]).value - iterate.log_partitions[block]
                    for block, sample in samples.items()
                ]
                if all(-0.5 < error < 0.5 for error in errors):
                    return iterate
        return system.begin(start or Point())

    def size(self, iterate: Iterate) -> float:
        """Roughly the objective, which sets the rounding error of the likelihoods and Normal priors."""
        return max(1.0, abs(sum(iterate.costs) + float(iterate.means**2 @ self.system.normal) / 2))

    def step(self, model: Model) -> Step | Refuted | Divergent | NoAnswer:
        qp = model.qp(self.settings.deadline)
        if not all(np.isfinite(each).all() for each in (qp.hessian, qp.residual, qp.values, qp.magnitude)):
            return NoAnswer("the numbers overflow")
        answer = (self.guest or interior.solve_qp)(qp)
        if isinstance(answer, NoAnswer):
            return self.explain(model, qp, answer) or answer
        step = model.step(answer)
        return step if np.isfinite(step.curved + step.rest) else NoAnswer("the step overflows")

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

    def on_face(self, model: Model, step: Step, decrement: float) -> Solved | None:
        """The solution without the outcomes that the steps are removing, if leaving them out costs nothing."""
        problem, thetas = self.system.problem, model.iterate.thetas
        if not decrement < self.face_tried_at / 100:
            return None
        faces = {
            block: face for block, theta in thetas.items() if (face := block.face(theta, step.thetas[block] - theta))
        }
        if not faces:
            return None
        self.face_tried_at = decrement
        smaller = substitute(problem, faces)
        outcome = _Run(System(smaller.problem), self.settings, limit=self.limit).solve(None)
        if not isinstance(outcome, Solved):
            return None
        outcome = smaller.lift(outcome)
        steps = self.iterations + outcome.iterations
        outcome = replace(outcome, iterations=steps, polish=steps - self.guest_steps)
        whole = certify(problem, outcome.point)
        if whole.error <= min(max(TARGET, 10 * outcome.certificate.error), self.settings.tolerance):
            return replace(outcome, certificate=whole, restricted={}, warnings=())  # outliers, which theta removes
        here = measure(model, step)
        excess = (outcome.certificate.objective - here.objective) / max(1.0, abs(here.objective))
        if not (excess <= 10 * here.gap + TARGET and excess + here.gap <= self.settings.tolerance):
            return None
        return replace(outcome, warnings=(self.edge_warning(model, step, faces), *outcome.warnings))

    def edge_warning(self, model: Model, step: Step, faces: Mapping[Curved, Curved]) -> str:
        """Names the rows whose multipliers run away: those that have stopped varying, if any have."""
        assert self.first
        before, now = (np.linalg.norm(each.qp().matrix.array(), axis=1) for each in (self.first, model))
        running = np.abs(step.multipliers - model.iterate.multipliers) * before
        edge = running > 1e-3 * running.max(initial=0)
        frozen = edge & (now < 1e-2 * before)
        marked = self.system.by_term((frozen if frozen.any() else edge).astype(float))
        names = list(
            dict.fromkeys(
                term.origin.instance(row) for term in marked for row in np.flatnonzero(marked[term])[:6].tolist()
            )
        )
        return (
            f"{', '.join(names[:5])}{', ...' if len(names) > 5 else ''}: the target is on the boundary of what is "
            f"reachable, so some outcomes of {', '.join(f'`{block.name}`' for block in faces)} get probability exactly 0"
        )

    def solved(self, model: Model, certificate: Certificate) -> Solved:
        system, iterate = self.system, model.iterate
        values = system.by_term(model.values)
        values |= {each.term: eta for each, eta in zip(system.observed, iterate.etas, strict=True)}
        values |= {term: matrix.matvec(iterate.means) + term.offset for term, matrix in system.rewards.items()}
        polish = self.iterations - self.guest_steps
        return Solved(model.point(), certificate, values, divergences(model), self.iterations, polish=polish)
