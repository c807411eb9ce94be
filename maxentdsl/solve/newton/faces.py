"""Targets on the edge of what is reachable.

There the multipliers run off to infinity, and each Newton step divides the mass of some outcomes by about e. The
optimum lies on the face without those outcomes. A far outlier looks the same for a while, so a face's solution
counts only if its objective meets the dual bound of the whole problem.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.tolerances import NEWTON_TARGET
from maxentdsl.problem.blocks.protocol import Curved
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.newton.stopping import measure, measure_at
from maxentdsl.solve.outcome import Outcome, Solved
from maxentdsl.solve.presolve.substitution import substitute

NAMED = 5  # the most rows that a warning names


def faces_ahead(model: LocalModel, step: Step) -> dict[Curved, Curved]:
    faces = {block: block.face(theta, step.thetas[block] - theta) for block, theta in model.iterate.thetas.items()}
    return {block: face for block, face in faces.items() if face}


def solve_on(
    faces: Mapping[Curved, Curved],
    solver: StepSolver,
    model: LocalModel,
    step: Step,
    solve: Callable[[Problem], Outcome],
) -> Solved | None:
    problem, tolerance = model.system.problem, solver.settings.tolerance
    smaller = substitute(problem, faces)
    outcome = smaller.lift(solve(smaller.problem))
    if not isinstance(outcome, Solved):
        return None
    whole = measure_at(type(solver)(solver.system, solver.settings), outcome.point)
    if whole.error <= min(max(NEWTON_TARGET, 10 * outcome.certificate.error), tolerance):
        # The dropped outcomes were outliers, which theta itself removes.
        return replace(outcome, certificate=whole, restricted={}, witness={}, edges={}, warnings=())
    here = measure(solver, model, step)
    excess = (outcome.certificate.objective - here.objective) / max(1.0, abs(here.objective))
    if not (excess <= 10 * here.gap + NEWTON_TARGET and excess + here.gap <= tolerance):
        return None
    names = ", ".join(f"`{block.name}`" for block in faces)
    edges = _edges(solver, model, step)
    warning = (
        f"{_named(edges)}: the target is on the boundary of what is reachable, "
        f"so some outcomes of {names} get probability exactly 0"
    )
    edges = {term: np.where(signs, signs, outcome.edges.get(term, 0)) for term, signs in edges.items()}
    return replace(outcome, witness=model.point().multipliers, edges=edges, warnings=(warning, *outcome.warnings))


def _edges(solver: StepSolver, model: LocalModel, step: Step) -> dict[Term, Floats]:
    """The signs of the multipliers that run away; of them, only those whose rows have stopped varying, if any have."""
    system, change = model.system, step.multipliers - model.iterate.multipliers
    before = model.spreads({block: solver.hessian(block, block.start()) for block in system.curved})
    running = np.abs(change) * before
    edge = (running > 1e-3 * running.max(initial=0)) & system.limits.hard
    frozen = edge & (model.spreads({}) < 1e-2 * before)
    return system.by_term(np.sign(change) * (frozen if frozen.any() else edge))


def _named(marked: Mapping[Term, Floats]) -> str:
    rows = ((term, row) for term, marks in marked.items() for row in np.flatnonzero(marks)[: NAMED + 1].tolist())
    names = list(dict.fromkeys(term.origin.instance(row) for term, row in rows))
    return ", ".join(names[:NAMED]) + (" and others" if len(names) > NAMED else "")
