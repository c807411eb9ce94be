"""Joins each `Divergence` to its block. It is the last reduction, after a continuous block has its grid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from maxentdsl.problem.blocks.divergence import Tempered, divergences
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.outcome import Divergent, Outcome, Point, Refuted, Solved
from maxentdsl.solve.presolve.substitution import Substitution


def tempered(attempt: Callable[[Problem, Point | None], Outcome], problem: Problem, start: Point | None) -> Outcome:
    pairs = {Tempered(each.of.name, cast(Curved, each.of)): each for each in divergences(problem.blocks)}
    if not pairs:
        return attempt(problem, start)
    joined = {block for each in pairs.values() for block in (each, each.of)}

    def restated(term: Term) -> Term:
        designs = {block: design for block, design in term.designs.items() if block not in joined}
        for new, each in pairs.items():
            if each in term.designs or each.of in term.designs:
                designs[new] = Design(sparse.hstack([term.matrix(each.of), term.matrix(each)], format="csr"))
        return replace(term, designs=designs)

    blocks: dict[Block, Block] = {block: block for block in problem.blocks if block not in joined}
    terms = {restated(term): term for term in problem.terms}
    blocks |= {new: new for new in pairs}
    step = Substitution(Problem(tuple(blocks), tuple(terms)), blocks, terms)
    outcome = step.lift(attempt(step.problem, start and step.lower(start)))
    if isinstance(outcome, Divergent | Refuted):
        return outcome
    means, thetas = dict(outcome.point.means), dict(outcome.point.thetas)
    for new, each in pairs.items():
        if new in thetas:
            thetas[each.of], thetas[each] = new.cooled(thetas[new]), thetas.pop(new)[-1:]
            means[each.of], means[each] = np.split(means.pop(new), [-1])
    outcome = replace(outcome, point=Point(outcome.point.multipliers, means, thetas))
    if not isinstance(outcome, Solved):
        return outcome
    found, restricted = dict(outcome.divergences), dict(outcome.restricted)
    for new, each in pairs.items():
        found[each.of], found[each] = found.pop(new), 0.0
        restricted[each.of] = cast(Tempered, restricted.pop(new, new)).inner
    return replace(outcome, divergences=found, restricted=restricted)
