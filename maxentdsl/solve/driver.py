"""From a problem to a certified fit: split it into parts, reduce each, run a back end, and verify the whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import Inaccurate, Unbounded
from maxentdsl.problem.blocks.protocol import Block, BlockFit
from maxentdsl.problem.fit import Fit, Settings
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.backends import attempt
from maxentdsl.solve.classify import cone_of
from maxentdsl.solve.diagnose.conflict import explain, feasibility, invalid_models
from maxentdsl.solve.diagnose.members import suspects
from maxentdsl.solve.outcome import Divergent, Outcome, Point, Refuted, Solved, Stalled
from maxentdsl.solve.presolve.parts import Part, split
from maxentdsl.solve.snapping import snapped
from maxentdsl.solve.verify import Claim, Findings, verify
from maxentdsl.threads import blas_for


@np.errstate(all="ignore")  # what overflows is judged by the certificate
def solve(problem: Problem, settings: Settings, start: Point | None = None) -> Fit:
    """The certified optimum. Raises Infeasible, Unbounded or Inaccurate. A `start` changes only the time taken."""
    parts = split(problem)
    solutions, failures = [], []
    for part in parts:
        outcome = attempt(part.problem, settings, start and part.lower(start))
        if isinstance(outcome, Refuted | Stalled):
            large = outcome.ray if isinstance(outcome, Refuted) else outcome.point.multipliers
            for member in suspects(part.problem, large):
                if isinstance(alone := _trial(settings)(member), Refuted):
                    raise explain(member, alone.ray, _trial(settings))
        if isinstance(outcome, Refuted):
            raise explain(part.problem, outcome.ray, _trial(settings))
        if isinstance(outcome, Solved):
            solutions.append(outcome)
        else:
            failures.append(_diagnosed(part.problem, outcome, settings))  # a later part may yet be infeasible
    for failure in failures:
        if isinstance(failure, Divergent):
            raise Unbounded(failure.cause)
    for failure in failures:
        if isinstance(failure, Stalled):
            raise Inaccurate(f"no solver reached the tolerance {settings.tolerance:g}: {failure.reason}")
    found = _verified(problem, claim := _gather(parts, solutions), settings.tolerance)
    if cause := found.failure(settings.tolerance):
        if problem.events and not settings.thorough:
            return solve(problem, replace(settings, thorough=True))
        raise Inaccurate(f"the solver's answer fails the certificate at the tolerance {settings.tolerance:g}: {cause}")
    means = {block: each.mean for block, each in found.blocks.items()}
    for event in problem.events:
        if len(vanished := event.vanishing(means)):
            if feasibility(problem, _trial(settings), problem.events).feasible is False:
                raise explain(problem, {}, _trial(settings))
            if not settings.thorough:
                return solve(problem, replace(settings, thorough=True))
            name = event.origin.instance(int(vanished[0]))
            raise Inaccurate(f"the condition of `{name}` is possible, but too improbable at the optimum to be checked")
    edges: dict[Term, Floats] = {}
    for part, solved in zip(parts, solutions, strict=True):
        part.lift(solved.edges, edges)
    return Fit(
        found.blocks,
        found.values,
        found.multipliers,
        found.objective,
        found.gap,
        found.violation,
        edges=edges,
        witness=claim.witness,
        cone=cone_of(problem),
        solver=", ".join(dict.fromkeys(solved.solver for solved in solutions)),
        iterations=max(solved.iterations for solved in solutions),
        polish=max(solved.polish if solved.solver != "newton" else 0 for solved in solutions),
        status=next((block.status for block in problem.blocks if block.status != "optimal"), "optimal"),
        warnings=tuple(dict.fromkeys(warning for solved in solutions for warning in solved.warnings)),
    )


@blas_for()
def _verified(problem: Problem, claim: Claim, tolerance: float) -> Findings:
    if exact := snapped(problem, claim.blocks):
        found = verify(problem, replace(claim, blocks={**claim.blocks, **exact}), tolerance)
        if not found.failure(tolerance):
            return found
    return verify(problem, claim, tolerance)


def _diagnosed(problem: Problem, failure: Divergent | Stalled, settings: Settings) -> Divergent | Stalled:
    """Feasibility is decided by itself, on the hard constraints alone: an infeasible problem can have a ray too."""
    verdict = feasibility(problem, _trial(settings))
    if verdict.feasible is False:
        raise explain(problem, verdict.ray, _trial(settings))
    if conflict := invalid_models(problem, _trial(settings)):
        raise conflict
    if verdict.feasible is None and isinstance(failure, Divergent):
        return Stalled(Point(), f"the constraints may not be feasible; if they are, {failure.cause}")
    return failure


def _gather(parts: Sequence[Part], solutions: Sequence[Solved]) -> Claim:
    blocks: dict[Block, BlockFit] = {}
    multipliers, expanded, witness = (dict[Term, Floats]() for _ in range(3))
    for part, solved in zip(parts, solutions, strict=True):
        point = solved.point
        part.lift(point.multipliers, multipliers)
        part.lift(solved.values, expanded)
        part.lift(solved.witness or point.multipliers, witness)
        for block in part.problem.blocks:
            used = solved.restricted.get(block, block)
            blocks[block] = block.fitted(used, point.means[block], point.thetas[block], solved.divergences[block])
    return Claim(blocks, multipliers, expanded, witness)


def _trial(settings: Settings) -> Callable[[Problem], Outcome]:
    quick = replace(settings, solver="newton")
    return lambda problem: attempt(problem, quick)
