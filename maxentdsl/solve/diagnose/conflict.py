"""From a proof that a problem is infeasible to constraints that conflict, none of which can be dropped, and why."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import Infeasible
from maxentdsl.problem.terms import Event, Problem, Term, tilts
from maxentdsl.solve.diagnose.reach import listing, rows_out_of_reach, sums_out_of_reach
from maxentdsl.solve.diagnose.remedies import SEARCH_SECONDS, few_instances, remedies
from maxentdsl.solve.diagnose.trials import Demands, Trials, Verdict, irreducible
from maxentdsl.solve.diagnose.validity import domains, holds_without
from maxentdsl.solve.outcome import Outcome


def explain(problem: Problem, ray: Mapping[Term, Floats], attempt: Callable[[Problem], Outcome]) -> Infeasible:
    """`ray` may be empty, where ratio bounds alone are impossible or one of the problem's events has vanished."""
    found = _explain(problem, ray, attempt)
    name = problem.blocks[0].name if len(problem.curved) == len(problem.blocks) == 1 else ""
    if "[" in name and name not in found.cause:  # a member of a family
        return Infeasible(f"{found.cause}\nThe distribution at fault is `{name}`.", found.conflict)
    return found


def _explain(problem: Problem, ray: Mapping[Term, Floats], attempt: Callable[[Problem], Outcome]) -> Infeasible:
    trials = Trials(problem.blocks, attempt)
    hard, ratios = _hard(problem)
    demands = Demands(hard, problem.events, ratios)
    for name in ratios:
        if fault := trials.ratio_fault([name]):
            return Infeasible(f"{name}: {fault}", [name])
    for check in (rows_out_of_reach, sums_out_of_reach):
        if faults := check(trials, Demands(hard), ray):
            return Infeasible(_lines([fault.text for fault in faults]), faults[0].names)
    demands, verdict = _conflict(trials, demands, Verdict(False, ray))
    return Infeasible(_message(trials, demands, verdict), demands.names)


def feasibility(problem: Problem, attempt: Callable[[Problem], Outcome], events: tuple[Event, ...] = ()) -> Verdict:
    hard, ratios = _hard(problem)
    return Trials(problem.blocks, attempt).judge(Demands(hard, events, ratios))


def invalid_models(problem: Problem, attempt: Callable[[Problem], Outcome]) -> Infeasible | None:
    """The conflict, if the hard constraints provably leave some observed model no valid parameters."""
    if not (margins := domains(problem)):
        return None
    trials, (hard, ratios) = Trials(problem.blocks, attempt), _hard(problem)
    demands = Demands((*margins, *hard), (), ratios)
    if not (verdict := trials.judge(demands)).ray:
        return None
    demands, verdict = _conflict(trials, demands, verdict)
    if not holds_without(margins, verdict.ray, trials, demands.ratios):
        return None
    observed = list(dict.fromkeys(term.origin.name for term in demands.terms if term in margins))
    given = listing([f"`{name}`" for name in demands.names if name not in observed])
    lines = [
        f"{given and f'under {given}, '}no values of the unknowns give valid parameters in {listing(observed)}",
        *few_instances(trials, demands, verdict.ray),
        "At every observation, a rate, shape or concentration must be positive, and a precision positive definite.",
    ]
    return Infeasible("\n".join(lines), demands.names)


def _hard(problem: Problem) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """The hard terms, and the names of the ratio bounds."""
    terms = tuple(term for term in problem.terms if term.cost.hard)
    return terms, tuple(dict.fromkeys(name for block in problem.blocks for name in block.bound_names))


def _conflict(trials: Trials, demands: Demands, first: Verdict) -> tuple[Demands, Verdict]:
    """An irreducible part of the demands, with the verdict on it; one constraint alone, if any is impossible."""
    verdicts = [first]

    def leaned_on(names: list[str], verdict: Verdict) -> list[str]:
        used = {term.origin.name for term in verdict.ray}.union(demands.ratios)
        return [name for name in names if name in used or not verdict.ray]

    def narrow(names: list[str]) -> list[str] | None:
        verdict = trials.judge(demands.only(names))
        if verdict.feasible is not False:
            return None
        verdicts.append(verdict)
        return leaned_on(names, verdict)

    names = irreducible(leaned_on(demands.names, first), narrow)
    deadline = time.monotonic() + SEARCH_SECONDS
    for name in demands.names:
        if len(names) > 1 and name not in names and time.monotonic() < deadline:
            names = narrow([name]) or names
    demands = demands.only(names)
    return demands, verdicts[-1] if verdicts[-1].ray else trials.judge(demands)


def _message(trials: Trials, demands: Demands, verdict: Verdict) -> str:
    names = [f"`{name}`" for name in demands.names]
    verdict_text = f"{listing(names)} cannot hold" + (" together" if len(names) > 1 else "")
    if fault := trials.ratio_fault(demands.ratios):
        return f"{verdict_text}: {fault}"
    if verdict.vanishes:
        return f"{verdict_text}: {verdict.vanishes} is met only if its condition has probability 0"
    conditions = {block.moment_condition for term in verdict.ray for block in term.designs}
    if len(conditions) == 1 and all(conditions) and _bends(verdict.ray):
        verdict_text += f": {conditions.pop()}"
    faults = []
    if demands.ratios:
        faults = rows_out_of_reach(trials, demands, verdict.ray) or sums_out_of_reach(trials, demands, verdict.ray)
    details = [fault.text for fault in faults] or few_instances(trials, demands, verdict.ray)
    return "\n".join([verdict_text, *([_lines(details)] if details else []), *remedies(trials, demands)])


def _bends(ray: Mapping[Term, Floats]) -> bool:
    """Whether the proof needs the blocks at all, or else the rows cancel one another."""
    largest = max(np.abs(each).max() for each in ray.values())
    return any(np.abs(theta).max() > 1e-9 * largest for theta in tilts(ray).values())


def _lines(faults: list[str], most: int = 8) -> str:
    return "\n".join(faults[:most] + [f"and at least {len(faults) - most:,} more"] * (len(faults) > most))
