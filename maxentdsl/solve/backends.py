"""One attempt at one problem: the reductions that leave only NormalMean and Curved blocks, then a back end."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.admm import solve_admm, suits_admm
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Outcome, Point, Stalled
from maxentdsl.solve.outer.finer_grids import refine
from maxentdsl.solve.outer.finer_kernels import refine_kernels
from maxentdsl.solve.presolve.chain import reduced
from maxentdsl.solve.presolve.tempering import tempered
from maxentdsl.solve.working_set.method import solve_dual, suits_dual

FALLBACK_ENTRIES = 2_000_000  # the largest problem on which a cone solver is worth a try
FALLBACK_SECONDS = 20.0


def attempt(problem: Problem, settings: Settings, start: Point | None = None) -> Outcome:
    """In the outcome, the mean of a `restricted` Process is in the coordinates of its features."""
    if settings.solver in ("auto", "newton") and (suits_dual(problem) or suits_admm(problem)):
        first = solve_dual(problem, settings, start) if suits_dual(problem) else solve_admm(problem, settings)
        if not isinstance(first, Stalled) or time.monotonic() > settings.deadline:
            return first

    def run(each: Problem) -> Outcome:
        return _reduce_and_run(each, settings, start if each is problem else None)

    return refine_kernels(problem, run, settings)


def _reduce_and_run(problem: Problem, settings: Settings, start: Point | None) -> Outcome:
    reduction = reduced(problem)
    outcome = _run(reduction.problem, settings, start and reduction.lower(start))
    if start and isinstance(outcome, Stalled):  # a start may only save time
        outcome = _run(reduction.problem, settings)
    stalled = isinstance(outcome, Stalled) and time.monotonic() < settings.deadline and not problem.batched
    if stalled and settings.solver == "auto" and _entries(reduction.problem) <= FALLBACK_ENTRIES:
        deadline = min(settings.deadline, time.monotonic() + FALLBACK_SECONDS)
        second = _run(reduction.problem, replace(settings, solver="clarabel", deadline=deadline), failed=outcome)
        outcome = outcome if isinstance(second, Stalled) else second
    return reduction.lift(outcome)


def _run(problem: Problem, settings: Settings, start: Point | None = None, failed: Outcome | None = None) -> Outcome:
    if settings.solver in ("auto", "newton"):
        return refine(problem, partial(tempered, lambda each, point: newton(each, settings, point)), settings, start)
    from maxentdsl.solve.conic.backend import solve_conic

    return refine(problem, partial(tempered, lambda each, _: solve_conic(each, settings, failed)), settings)


def _entries(problem: Problem) -> int:
    tables = sum(block.entries for block in problem.blocks)
    return tables + sum(term.size * block.size for term in problem.terms for block in term.designs)
