"""One attempt at one problem: the reductions that leave only NormalMean and Curved blocks, then a back end."""

from __future__ import annotations

import time
from dataclasses import replace

from maxentdsl.problem.blocks.process import Process
from maxentdsl.problem.blocks.protocol import Block, NormalMean
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Outcome, Stalled
from maxentdsl.solve.outer.finer_grids import refine
from maxentdsl.solve.presolve.cells import collapse
from maxentdsl.solve.presolve.substitution import Substitution, substitute
from maxentdsl.solve.working_set.method import solve_dual, suits_dual

FALLBACK_ENTRIES = 2_000_000  # the largest problem on which a cone solver is worth a try
FALLBACK_SECONDS = 20.0


def attempt(problem: Problem, settings: Settings) -> Outcome:
    """In the outcome, the mean of a `restricted` Process is in the coordinates of its features."""
    if settings.solver in ("auto", "newton") and suits_dual(problem):
        first = solve_dual(problem, settings)
        if not isinstance(first, Stalled) or time.monotonic() > settings.deadline:
            return first
    reduction = reduced(problem)
    outcome = _run(reduction.problem, settings)
    stalled = isinstance(outcome, Stalled) and time.monotonic() < settings.deadline
    if stalled and settings.solver == "auto" and _entries(reduction.problem) <= FALLBACK_ENTRIES:
        deadline = min(settings.deadline, time.monotonic() + FALLBACK_SECONDS)
        second = _run(reduction.problem, replace(settings, solver="clarabel", deadline=deadline))
        outcome = outcome if isinstance(second, Stalled) else second
    return reduction.lift(outcome)


def _run(problem: Problem, settings: Settings) -> Outcome:
    if settings.solver in ("auto", "newton"):
        return refine(problem, lambda tabulated, start: newton(tabulated, settings, start), settings)
    from maxentdsl.solve.conic.backend import solve_conic

    return refine(problem, lambda tabulated, _: solve_conic(tabulated, settings), settings)


def _entries(problem: Problem) -> int:
    tables = sum(block.outcomes * block.size for block in problem.blocks if isinstance(block, Tabulated))
    return tables + sum(term.size * block.size for term in problem.terms for block in term.designs)


def reduced(problem: Problem) -> Substitution:
    """Each Process as the Normal coefficients of its features, and each table as its cells."""
    bases = {block: block.space.features for block in problem.blocks if isinstance(block, Process)}
    new: dict[Block, Block] = {block: NormalMean(block.name, basis.shape[1]) for block, basis in bases.items()}
    new |= {block: collapse(block) for block in problem.blocks if isinstance(block, Tabulated)}
    return substitute(problem, new, dict(bases.items()))
