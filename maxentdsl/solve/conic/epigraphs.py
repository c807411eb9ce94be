"""Convex curves for cvxpy: each becomes a Flat block, and a term that holds that block above the function."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.protocol import Block, NormalMean
from maxentdsl.problem.costs.conic import CostForm
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.curves.protocol import Function
from maxentdsl.problem.curves.surprise import Surprise
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Origin, Problem, Term
from maxentdsl.records import record


@record
class Epigraph(Reward):
    """The rows are the function's inputs and then its outputs. Only cvxpy can impose it."""

    function: Function

    def conic_form(self, rows: Conic, spread: Floats) -> CostForm:
        return CostForm(0.0, self.function.conic(rows[-self.function.size :], rows[: -self.function.size]))


def lifted(problem: Problem) -> Problem:
    if problem.local:
        cause = "this spec is not convex, so it is no cone program: `approximate local` solves a sequence of them"
        raise SpecError(cause, hint="Use `solve()`.")
    blocks, terms = list(problem.blocks), list(problem.terms)
    for curve in (curve for curve in reversed(problem.curves) if not curve.bound):
        users, origin = [term for term in terms if curve in term.designs], Origin(curve.name, implied=True)
        free: Block = NormalMean(f"bound {len(blocks)}", curve.size, flat=True)
        if isinstance(curve.function, Surprise) and all(type(term.cost) is Reward for term in users):
            weights = -sum((term.designs[curve].rmatvec(np.ones(term.size)) for term in users), np.zeros(curve.size))
            terms.append(Term(origin, curve.designs, curve.offset, curve.function.cost(weights)))
        else:
            size, count = len(curve.offset), curve.size
            above = sparse.eye_array(size + count, size, format="csr")
            designs = {block: Design(above @ each.mix, each.basis) for block, each in curve.designs.items()}
            designs[free] = Design(sparse.eye_array(size + count, count, k=-size, format="csr"))
            terms.append(Term(origin, designs, above @ curve.offset, Epigraph(curve.function)))
            blocks.append(free)
        for term in users:
            designs = {free if block is curve else block: each for block, each in term.designs.items()}
            terms[terms.index(term)] = replace(
                term, designs={b: each for b, each in designs.items() if b in blocks or b is not free}
            )
    return Problem(tuple(blocks), tuple(terms), problem.events)
