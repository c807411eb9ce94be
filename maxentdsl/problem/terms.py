"""A term is a batch of rows `r = sum over blocks of design @ mu + offset` with a convex cost g(r).

Each row has a multiplier, lambda = -g'(r), and each block is tilted by theta = sum of design' @ lambda.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.numerics.tolerances import NO_PROBABILITY
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.costs.protocol import Cost, Reward
from maxentdsl.problem.curves.curve import Curve, Search
from maxentdsl.problem.operators.design import Design, pulled, pushed
from maxentdsl.records import record


@record
class Origin:
    """How messages speak of a term. The terms of one statement share a name."""

    name: str  # margin
    label: Callable[[int], str] = lambda row: ""  # region, islands
    subject: str = "its value"  # the text of what a row computes: E[face]
    remark: Callable[[int], str | None] = lambda row: None  # why a row cannot move: no row has this level
    implied: bool = False  # the rows are part of a block's definition, so no conflict lists them
    observes: bool = False  # the cost is minus a log-likelihood, or its expectation

    def instance(self, row: int) -> str:
        label = self.label(row)
        return f"{self.name}[{label}]" if label else self.name


@record
class Term:
    origin: Origin
    designs: Mapping[Block, Design]
    offset: Floats
    cost: Cost

    @property
    def size(self) -> int:
        return len(self.offset)

    def rows(self, means: Mapping[Block, Floats]) -> Floats:
        return pushed(self.designs, means, self.offset)

    def matrix(self, block: Block) -> Sparse:
        """The block's design, which is zero if the rows do not touch it."""
        return csr_array(self.designs[block].sparse() if block in self.designs else (self.size, block.size))

    def take(self, rows: Ints) -> Term:
        """Some whole units of the cost, under their old labels."""
        old = self.origin
        origin = replace(old, label=lambda k: old.label(int(rows[k])), remark=lambda k: old.remark(int(rows[k])))
        designs = {block: design.take(rows) for block, design in self.designs.items()}
        return Term(origin, designs, self.offset[rows], self.cost.take(rows))


def bounds_of(term: Term) -> Bounds:
    """The cost of a term that is known to be a constraint."""
    assert isinstance(term.cost, Bounds)
    return term.cost


def tilts(multipliers: Mapping[Term, Floats]) -> dict[Block, Floats]:
    """theta = sum of design' @ lambda, for each block that these terms touch."""
    thetas: dict[Block, Floats] = {}
    for term, values in multipliers.items():
        pulled(term.designs, values, thetas)
    return thetas


@record
class Event:
    """Probabilities, one a row, that must not be zero: the conditions of a conditional expectation."""

    origin: Origin
    designs: Mapping[Block, Design]
    offset: Floats

    def vanishing(self, means: Mapping[Block, Floats]) -> Ints:
        """The rows that have probability zero."""
        values, sizes = self.offset.copy(), np.abs(self.offset)
        for block, design in self.designs.items():
            values += design.matvec(means[block])
            sizes += design.absolute().matvec(np.abs(means[block]))
        return np.flatnonzero(values <= NO_PROBABILITY * sizes)


@record
class Problem:
    """Minimise the blocks' KL plus the terms' costs."""

    blocks: tuple[Block, ...]
    terms: tuple[Term, ...]
    events: tuple[Event, ...] = ()
    curves: tuple[Curve, ...] = ()  # inner ones first. Only solve/curves/ takes a problem that has some
    search: Search | None = None

    @property
    def local(self) -> bool:
        return not all(curve.convex for curve in self.curves)

    def bends(self, term: Term) -> bool:
        return any(curve in term.designs for curve in self.curves)

    @property
    def curved(self) -> list[Curved]:
        return [block for block in self.blocks if isinstance(block, Curved)]

    @property
    def batched(self) -> bool:
        return any(block.members > 1 for block in self.blocks)

    @property
    def bounded(self) -> dict[Term, Bounds]:
        return {term: term.cost for term in self.terms if isinstance(term.cost, Bounds)}

    @property
    def observed(self) -> dict[Term, Likelihood]:
        return {term: term.cost for term in self.terms if isinstance(term.cost, Likelihood)}

    @property
    def rewards(self) -> list[Term]:
        return [term for term in self.terms if isinstance(term.cost, Reward)]
