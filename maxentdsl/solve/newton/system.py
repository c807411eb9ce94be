"""A problem of NormalMean and Curved blocks, laid out over one vector of all the blocks' means."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, consecutive, join
from maxentdsl.problem.blocks.protocol import Block, Curved, NormalMean
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.operators.stacked import LinearMap, Piece, assemble
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.outcome import Point
from maxentdsl.solve.qp.sides import Limits


@record
class Observed:
    term: Term
    cost: Likelihood
    matrix: LinearMap


@record
class Iterate:
    """Until a full step is taken, the thetas and etas need not be those that the multipliers and means give."""

    means: Floats
    multipliers: Floats  # of the Bounds rows
    thetas: Mapping[Curved, Floats]
    log_partitions: Mapping[Curved, float]
    etas: Sequence[Floats]  # where each likelihood is expanded
    costs: Sequence[float]  # its value there
    consistent: bool  # whether the etas are the likelihoods' rows


class System:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.columns = dict(zip(problem.blocks, consecutive([block.size for block in problem.blocks]), strict=True))
        self.size = sum(block.size for block in problem.blocks)
        self.curved = [block for block in problem.blocks if isinstance(block, Curved)]
        self.flat, self.normal = np.zeros((2, self.size), dtype=bool)
        for block, columns in self.columns.items():
            if isinstance(block, NormalMean):
                (self.flat if block.flat else self.normal)[columns] = True

        bounded = {term: term.cost for term in problem.terms if isinstance(term.cost, Bounds)}
        self.limits = Limits(list(bounded.values()))
        self.rows = dict(zip(bounded, self.limits.slices, strict=True))
        self.matrix, self.offset = self.stack(bounded), join([term.offset for term in bounded])
        self.observed = [
            Observed(term, term.cost, self.stack([term])) for term in problem.terms if isinstance(term.cost, Likelihood)
        ]
        self.rewards = {term: self.stack([term]) for term in problem.terms if isinstance(term.cost, Reward)}
        self.reward = sum((each.rmatvec(np.ones(each.shape[0])) for each in self.rewards.values()), np.zeros(self.size))

    def stack(self, terms: Iterable[Term]) -> LinearMap:
        pieces, start = [], 0
        for term in terms:
            rows = slice(start, start := start + term.size)
            pieces += [Piece(rows, self.columns[block], design) for block, design in term.designs.items()]
        return assemble((start, self.size), pieces)

    @cached_property
    def fixed_magnitude(self) -> Floats:
        """The size of each Bounds row's constants."""
        nearer = np.minimum(np.abs(self.limits.lower), np.abs(self.limits.upper))
        return np.abs(self.offset) + np.where(nearer < np.inf, nearer, 0)

    @cached_property
    def norms(self) -> Floats:
        """The root mean square of each mean's column, over all Bounds and likelihoods."""
        matrices = [self.matrix, *(each.matrix for each in self.observed)]
        squares = sum((matrix.column_norms**2 for matrix in matrices), np.zeros(self.size))
        return np.asarray(np.sqrt(squares / max(sum(matrix.shape[0] for matrix in matrices), 1)))

    def begin(self, start: Point) -> Iterate:
        multipliers = join([start.multipliers.get(term, np.zeros(term.size)) for term in self.rows])
        means = join([start.means.get(block, np.zeros(block.size)) for block in self.columns])
        thetas, log_partitions = {}, {}
        for block in self.curved:
            candidates = [start.thetas[block]] if block in start.thetas else []
            if multipliers.any():
                candidates.append((self.matrix.rmatvec(multipliers) + self.reward)[self.columns[block]])
            for theta in [*candidates, block.start()]:
                tilt = block.tilt(theta)
                if np.isfinite(tilt.value):
                    break
            thetas[block], log_partitions[block], means[self.columns[block]] = theta, tilt.value, tilt.mean
        if start.means and (iterate := self.expanded(means, multipliers, thetas, log_partitions)):
            return iterate
        etas = [each.cost.start() for each in self.observed]
        costs = [each.cost.value(eta) for each, eta in zip(self.observed, etas, strict=True)]
        at_offsets = all(np.array_equal(each.term.offset, eta) for each, eta in zip(self.observed, etas, strict=True))
        consistent = not etas or (at_offsets and not means.any())
        return Iterate(means, multipliers, thetas, log_partitions, etas, costs, consistent)

    def expanded(
        self,
        means: Floats,
        multipliers: Floats,
        thetas: Mapping[Curved, Floats],
        log_partitions: Mapping[Curved, float],
    ) -> Iterate | None:
        """The iterate whose etas are the rows at these means, if those are in the likelihoods' domains."""
        etas = [each.matrix.matvec(means) + each.term.offset for each in self.observed]
        costs = [each.cost.value(eta) for each, eta in zip(self.observed, etas, strict=True)]
        valid = np.isfinite(costs).all()
        return Iterate(means, multipliers, thetas, log_partitions, etas, costs, consistent=True) if valid else None

    def by_block(self, vector: Floats) -> dict[Block, Floats]:
        return {block: vector[columns] for block, columns in self.columns.items()}

    def by_term(self, vector: Floats) -> dict[Term, Floats]:
        return {term: vector[rows] for term, rows in self.rows.items()}
