"""The reductions in their order. After them every block is a NormalMean, a Curved block or a continuum."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce

from maxentdsl.problem.blocks.process import processes
from maxentdsl.problem.blocks.protocol import Block, BlockFit
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.outcome import Outcome, Point
from maxentdsl.solve.presolve.cells import collapse
from maxentdsl.solve.presolve.substitution import Substitution, substitute


def in_features(problem: Problem, fits: Mapping[Block, BlockFit] | None = None) -> Substitution:
    """Each Gaussian process as the Normal coefficients of its features: those that its fit has, if there is one."""
    new = {block: block.coefficients(fits[block] if fits else None) for block in processes(problem.blocks)}
    return substitute(problem, new, {block: each.factor.features for block, each in new.items()})


def in_cells(problem: Problem) -> Substitution:
    """Each table as its distinct outcomes."""
    return substitute(problem, {block: cells for block in problem.blocks if (cells := collapse(block)) is not block})


REDUCTIONS: tuple[Callable[[Problem], Substitution], ...] = (in_features, in_cells)


@record
class Chain:
    steps: tuple[Substitution, ...]

    @property
    def problem(self) -> Problem:
        return self.steps[-1].problem

    @property
    def blocks(self) -> dict[Block, Block]:
        """From the last problem's to the first's."""
        return {new: reduce(lambda b, step: step.blocks[b], self.steps[::-1], new) for new in self.problem.blocks}

    @property
    def terms(self) -> dict[Term, Term]:
        return {new: reduce(lambda t, step: step.terms[t], self.steps[::-1], new) for new in self.problem.terms}

    def lower(self, start: Point) -> Point:
        return reduce(lambda point, step: step.lower(point), self.steps, start)

    def lift(self, outcome: Outcome) -> Outcome:
        return reduce(lambda found, step: step.lift(found), self.steps[::-1], outcome)


def reduced(problem: Problem) -> Chain:
    steps: list[Substitution] = []
    for reduction in REDUCTIONS:
        steps.append(reduction(steps[-1].problem if steps else problem))
    return Chain(tuple(steps))
