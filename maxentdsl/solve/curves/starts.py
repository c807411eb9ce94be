"""Solves any problem. With curves, that is the best of some descents; one is enough if they are all convex."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from maxentdsl.errors import Inaccurate, Infeasible, Unbounded
from maxentdsl.problem.blocks.process import Process
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.curves.curve import Search
from maxentdsl.problem.fit import Fit, Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve import driver
from maxentdsl.solve.classify import cone_of
from maxentdsl.solve.curves.descent import Descent, Visit
from maxentdsl.solve.curves.expansion import Expansion
from maxentdsl.solve.curves.seeds import Seeder
from maxentdsl.solve.outcome import Point
from maxentdsl.threads import blas_for

ROUGH = 0.1  # of the tolerance: the gain of a round at which a start that is not the best is left
CUTS = 40  # rounds of tangents by which convex constraints may be shown to conflict


@np.errstate(all="ignore")
def solve(problem: Problem, settings: Settings, start: Point | None = None) -> Fit:
    """Raises Infeasible, Unbounded or Inaccurate. A local optimum is sought from `start` alone, if that is whole.

    Of one that is not, every start keeps the hidden choices that it settles.
    """
    if all(curve.bound for curve in problem.curves):
        return driver.solve(replace(problem, curves=()), settings, start)
    seeder = Seeder(problem, start.means if start else {})
    if start and not all(block in start.means or _is_bound(block, problem) for block in _read(problem)):
        start = None
    try:
        with blas_for():
            fit = (start and _as_given(problem, settings, start)) or _best(problem, settings, start, seeder)
    except (Inaccurate, Unbounded):
        if not problem.local:
            _refute(problem, settings)
        raise
    if not problem.local:
        return replace(fit, cone=cone_of(problem), starts=(), rounds=())
    return replace(fit, cone=cone_of(problem), status="local")


def _read(problem: Problem) -> set[Block]:
    return {block for curve in problem.curves for block in curve.designs} - set(problem.curves)


def _is_bound(block: Block, problem: Problem) -> bool:
    return any(curve.bound is block for curve in problem.curves)


def _as_given(problem: Problem, settings: Settings, start: Point) -> Fit | None:
    """The start itself if it is certified, so that a saved solution opens as it was."""
    if any(block not in start.thetas or isinstance(block, Process) for block in problem.blocks):
        return None
    blocks = {block: block.fitted(block, start.means[block], start.thetas[block], 0.0) for block in problem.blocks}
    expansion = Expansion.at(problem, start.means)
    values = {term: term.rows(expansion.means) for term in problem.terms}
    multipliers = {term: start.multipliers.get(term, np.zeros(term.size)) for term in problem.terms}
    fit = Fit(blocks, values, multipliers, 0.0, 0.0, 0.0, "qp", "newton", 0)
    found = Visit(fit, expansion, 0.0, 0.0).certified(settings.tolerance) if expansion.finite else ""
    if isinstance(found, str) or found.gap > settings.tolerance * ROUGH:
        return None
    return replace(found, starts=(found.objective,), rounds=(found.objective,))


def _best(problem: Problem, settings: Settings, start: Point | None, seeder: Seeder) -> Fit:
    search = problem.search if problem.search and problem.local and not start else Search()
    tolerance = settings.tolerance
    best: Fit | None = None
    objectives, failures, steps = list[float](), list[Inaccurate | Unbounded](), 0
    for number in range(search.starts):
        head = f"start {number + 1} of {search.starts}, " * problem.local
        descent = Descent(problem, settings, lambda text, head=head: settings.progress(head + text))  # type: ignore[misc]
        try:
            given = start and Expansion.at(problem, start.means)
            descent.begin(
                [given] if given and given.finite else seeder.expansions(number, search.seed), start or Point()
            )
            if best:
                descent.settle(ROUGH * tolerance, certify=False)
            objective = descent.visit.objective
            if not best or objective < best.objective:
                found = descent.settle(tolerance**2, certify=True)
                assert found
                best, objective = min(found, best or found, key=lambda each: each.objective), found.objective
                best = replace(best, rounds=tuple(descent.rounds)) if best is found else best
            objectives.append(objective)
        except (Inaccurate, Unbounded) as failure:
            if time.monotonic() > settings.deadline:
                break
            failures.append(failure)
        finally:
            steps += descent.steps
    ran = len(objectives) + len(failures)
    if best is None:
        if ran < search.starts:
            raise Inaccurate("the time limit was reached before the rounds had settled")
        worst = next((each for each in failures if isinstance(each, Unbounded)), failures[0])
        ended = "collapsed or ran away" if isinstance(worst, Unbounded) else "failed"
        raise type(worst)(f"{'every' if ran > 1 else 'the'} start {ended}: " * problem.local + worst.cause)
    warnings = seeder.warnings if problem.local and not start else []
    if failures:
        warnings.append(f"dropped {len(failures)} of {ran} starts, of which the first ended so: {failures[0].cause}")
    if ran < search.starts:
        warnings.append(f"the time limit was reached after {ran} of {search.starts} starts")
    return replace(best, starts=tuple(objectives), iterations=steps, warnings=(*best.warnings, *warnings))


def _refute(problem: Problem, settings: Settings) -> None:
    """Kelley's cutting planes. Convex constraints imply their tangents, so a conflict among those is their own."""
    hard = [term for term in problem.terms if term.cost.hard]
    bent, cuts = list(filter(problem.bends, hard)), [term for term in hard if not problem.bends(term)]
    expansion, quiet = Seeder(problem, {}).expansions(0, 0)[0], replace(settings, progress=lambda _: None)
    with suppress(Inaccurate, Unbounded):
        for _ in range(CUTS if bent else 0):
            cuts += map(expansion.straightened, bent)
            try:
                fit = driver.solve(Problem(problem.blocks, tuple(cuts)), quiet)
            except Infeasible as conflict:
                raise conflict from None
            if not (expansion := Expansion.at(problem, Point.of(fit).means)).finite:
                return
