"""Targets on the edge of what is reachable.

There the multipliers run off to infinity, and each Newton step divides the mass of some outcomes by about e. The
optimum lies on the face without those outcomes. A far outlier looks the same for a while, so a face's solution
counts only if its objective meets the dual bound of the whole problem.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.problem.blocks.protocol import Curved
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton.model import Model, Step
from maxentdsl.solve.newton.stopping import certify, measure
from maxentdsl.solve.outcome import Outcome, Point, Solved
from maxentdsl.solve.presolve.substitution import substitute

CLOSE = 1e-9
NAMED = 5  # the most rows that a warning names


def faces_ahead(model: Model, step: Step) -> dict[Curved, Curved]:
    faces = {block: block.face(theta, step.thetas[block] - theta) for block, theta in model.iterate.thetas.items()}
    return {block: face for block, face in faces.items() if face}


def solve_on(
    faces: Mapping[Curved, Curved], model: Model, step: Step, solve: Callable[[Problem], Outcome], tolerance: float
) -> Solved | None:
    problem = model.system.problem
    smaller = substitute(problem, faces)
    outcome = smaller.lift(solve(smaller.problem))
    if not isinstance(outcome, Solved):
        return None
    whole = certify(problem, outcome.point, type(model))
    if whole.error <= min(max(CLOSE, 10 * outcome.certificate.error), tolerance):
        # The dropped outcomes were outliers, which theta itself removes.
        return replace(outcome, certificate=whole, restricted={}, witness={}, warnings=())
    here = measure(model, step)
    excess = (outcome.certificate.objective - here.objective) / max(1.0, abs(here.objective))
    if not (excess <= 10 * here.gap + CLOSE and excess + here.gap <= tolerance):
        return None
    names = ", ".join(f"`{block.name}`" for block in faces)
    warning = (
        f"{_rows_on_edge(model, step)}: the target is on the boundary of what is reachable, "
        f"so some outcomes of {names} get probability exactly 0"
    )
    return replace(outcome, witness=model.point().multipliers, warnings=(warning, *outcome.warnings))


def _rows_on_edge(model: Model, step: Step) -> str:
    """The rows whose multipliers run away; of them, only those that have stopped varying, if any have."""
    system = model.system
    before, now = type(model).at(system, system.begin(Point())).spreads({}), model.spreads({})
    running = np.abs(step.multipliers - model.iterate.multipliers) * before
    edge = running > 1e-3 * running.max(initial=0)
    frozen = edge & (now < 1e-2 * before)
    marked = system.by_term((frozen if frozen.any() else edge).astype(float))
    rows = ((term, row) for term, marks in marked.items() for row in np.flatnonzero(marks)[: NAMED + 1].tolist())
    names = list(dict.fromkeys(term.origin.instance(row) for term, row in rows))
    return ", ".join(names[:NAMED]) + (" and others" if len(names) > NAMED else "")
