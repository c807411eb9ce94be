"""From a problem to a certified fit: split it into parts, reduce each, run a back end, and gather the answers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from maxentdsl.errors import Inaccurate, Unbounded
from maxentdsl.problem.blocks.process import Process
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.fit import BlockFit, Fit, Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.backends import attempt
from maxentdsl.solve.classify import cone_of
from maxentdsl.solve.diagnose.conflict import explain, invalid_models
from maxentdsl.solve.diagnose.trials import vanishing
from maxentdsl.solve.outcome import Divergent, Outcome, Refuted, Solved, Stalled
from maxentdsl.solve.presolve.parts import Part, split


@np.errstate(all="ignore")  # what overflows is judged by the certificate
def solve(problem: Problem, settings: Settings) -> Fit:
    """The certified optimum. Raises Infeasible, Unbounded or Inaccurate."""
    parts = split(problem)
    solutions, failures = [], []
    for part in parts:
        outcome = attempt(part.problem, settings)
        if isinstance(outcome, Refuted):
            raise explain(part.problem, outcome.ray, _trial(settings))
        if isinstance(outcome, Solved):
            solutions.append(outcome)
        elif conflict := invalid_models(part.problem, _trial(settings)):
            raise conflict
        else:
            failures.append(outcome)  # a later part may yet be infeasible, which says more
    for failure in failures:
        if isinstance(failure, Divergent):
            raise Unbounded(failure.cause)
    for failure in failures:
        if isinstance(failure, Stalled):
            raise Inaccurate(f"no solver reached the tolerance {settings.tolerance:g}: {failure.reason}")
    fit = _gather(problem, parts, solutions)
    if fit.gap > settings.tolerance:
        raise Inaccurate(f"the gaps of the {len(parts):,} independent parts add up to {fit.gap:.1e}")
    means = {block: each.mean for block, each in fit.blocks.items()}
    if any(len(vanishing(event, means)) for event in problem.events):
        raise explain(problem, {}, _trial(settings))
    return fit


def _gather(problem: Problem, parts: Sequence[Part], solutions: Sequence[Solved]) -> Fit:
    values = {term: np.zeros(term.size) for term in problem.terms}
    multipliers = {term: np.zeros(term.size) for term in problem.terms}
    blocks: dict[Block, BlockFit] = {}
    for part, solved in zip(parts, solutions, strict=True):
        for term, (source, rows) in part.sources.items():
            values[source][rows] += solved.values[term]
            multipliers[source][rows] = solved.point.multipliers[term]
        blocks |= {block: _block_fit(block, part.problem, solved) for block in part.problem.blocks}
    certificates = [solved.certificate for solved in solutions]
    objective = sum(each.objective for each in certificates)
    return Fit(
        {block: blocks[block] for block in problem.blocks},
        values,
        multipliers,
        objective,
        gap=sum(each.gap * max(1, abs(each.objective)) for each in certificates) / max(1, abs(objective)),
        violation=max(each.violation for each in certificates),
        cone=cone_of(problem),
        solver=", ".join(dict.fromkeys(solved.solver for solved in solutions)),
        iterations=max(solved.iterations for solved in solutions),
        polish=max(solved.polish if solved.solver != "newton" else 0 for solved in solutions),
        warnings=tuple(dict.fromkeys(warning for solved in solutions for warning in solved.warnings)),
    )


def _block_fit(block: Block, problem: Problem, solved: Solved) -> BlockFit:
    mean, theta = solved.point.means[block], solved.point.thetas[block]
    if isinstance(block, Process) and block not in solved.restricted:
        return block.fit_dual(theta, mean)
    if isinstance(block, Process):
        terms = [term for term in problem.terms if block in term.designs]
        forces = (term.designs[block].rmatvec(solved.point.multipliers[term]) for term in terms)
        return block.fit(mean, sum(forces, np.zeros(block.size)))
    used = solved.restricted.get(block, block)
    return BlockFit(mean, theta, solved.divergences[block], used.state(theta) if isinstance(used, Curved) else {})


def _trial(settings: Settings) -> Callable[[Problem], Outcome]:
    quick = replace(settings, solver="newton")
    return lambda problem: attempt(problem, quick)
