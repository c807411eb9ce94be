"""A likelihood's open domain as hard rows, to prove that no values of the unknowns give a model valid parameters."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.terms import Problem, Term, bounds_of
from maxentdsl.solve.diagnose.trials import Trials

MARGIN = 1e-4  # how far inside the domain the rows are asked to be, relative to the likelihood's start
ROUNDING = 1e-11


def domains(problem: Problem) -> dict[Term, Floats]:
    """Terms that keep each parameter that must be positive at least a margin above 0, with those margins."""
    found = ((term, cost, cost.positive(term.size)) for term, cost in problem.observed.items())
    return dict(_domain(term, cost, *positive) for term, cost, positive in found if positive)


def _domain(term: Term, cost: Likelihood, rows: Ints, side: int) -> tuple[Term, Floats]:
    margins = MARGIN * cost.start()[rows]
    origin = replace(term.origin, label=lambda row: term.origin.label(int(rows[row])))
    designs = {block: design.take(rows) for block, design in term.designs.items()}
    bounds = Bounds(np.zeros(len(rows)), np.full(len(rows), np.inf), side=side)
    return Term(origin, designs, term.offset[rows] - margins, bounds), margins


def holds_without(
    margins: Mapping[Term, Floats], ray: Mapping[Term, Floats], trials: Trials, ratios: Collection[str]
) -> bool:
    """Whether a checked Farkas ray, with the margins taken away, still leaves some parameter at 0 or below."""
    weights, bound, size = {}, 0.0, 0.0
    for term, each in ray.items():
        # The ray is known not to tilt any Normal mean.
        designs = {block: design for block, design in term.designs.items() if not block.mean_only}
        offset, bounds = term.offset + margins.get(term, 0), bounds_of(term)
        leaned_on = np.where(each > 0, bounds.lower, np.where(np.isfinite(bounds.upper), bounds.upper, 0))
        weights[replace(term, designs=designs, offset=offset)] = each
        bound += float(each @ leaned_on)
        size += float(np.abs(each) @ (np.abs(offset) + np.abs(leaned_on)))
    return not margins.keys().isdisjoint(ray) and trials.reach(weights, ratios) <= bound + ROUNDING * size
