"""One attempt at one problem: the reductions that leave only NormalMean and Curved blocks, then a back end."""

from __future__ import annotations

from maxentdsl.problem.blocks import Block, NormalMean
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.process import Process
from maxentdsl.problem.tabulated import Tabulated
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.cells import collapse
from maxentdsl.solve.newton import newton
from maxentdsl.solve.outcome import Outcome
from maxentdsl.solve.refine import refine
from maxentdsl.solve.substitution import Substitution, substitute


def attempt(problem: Problem, settings: Settings) -> Outcome:
    """In the outcome, the mean of a Process is in the coordinates of its features."""
    reduction = reduced(problem)
    return reduction.lift(refine(reduction.problem, lambda each, start: newton(each, settings, start), settings))


def reduced(problem: Problem) -> Substitution:
    """Each Process as the Normal coefficients of its features, and each table as its cells."""
    bases = {block: block.space.features for block in problem.blocks if isinstance(block, Process)}
    new: dict[Block, Block] = {block: NormalMean(block.name, basis.shape[1]) for block, basis in bases.items()}
    new |= {block: collapse(block) for block in problem.blocks if isinstance(block, Tabulated)}
    return substitute(problem, new, dict(bases.items()))
