"""A problem laid out over one vector of all the blocks' means, in well-conditioned coordinates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Mask, consecutive, join
from maxentdsl.problem.blocks.process import processes
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.operators.stacked import SMALL, Dense, LinearMap, Piece, assemble
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.newton.conditioning import conditioning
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
    """Each mean is `flat`, or `normal` with a standard prior, or a `kernel`'s value, or a Curved block's."""

    def __init__(self, problem: Problem, around: Point | None = None) -> None:
        self.problem, self.curved = problem, problem.curved
        self.columns = dict(zip(problem.blocks, consecutive([block.size for block in problem.blocks]), strict=True))
        self.size = sum(block.size for block in problem.blocks)
        self.flat = self._mask(block for block in problem.blocks if block.flat)
        self.kernel = self._mask(processes(problem.blocks))
        self.mean_only = ~self._mask(self.curved)
        self.normal = self.mean_only & ~self.flat & ~self.kernel

        bounded, observed, rewards = problem.bounded, problem.observed, problem.rewards
        self.limits = Limits(list(bounded.values()))
        self.rows = dict(zip(bounded, self.limits.slices, strict=True))
        self.offset = join([term.offset for term in bounded])
        stacks: list[LinearMap] = [
            self._stack(bounded),
            self._stack(rewards),
            *(self._stack([term]) for term in observed),
        ]
        etas = {term: term.rows(around.means) for term in observed} if around else {}
        for k, (term, cost) in enumerate(observed.items(), 2):
            if stacks[k].shape[0] * self.size <= SMALL:  # a Gram matrix would lose the priors along what a cost ignores
                stacks[k] = Dense(cost.contrasts(stacks[k].array(), etas.get(term)))
        weights = None
        if around:
            pulls = [np.abs(around.multipliers[term]) for term in bounded] + [np.zeros(stacks[1].shape[0])]
            weights = join(pulls + [cost.derivatives(etas[term])[1].diagonal() for term, cost in observed.items()])
        self.change = None if self.kernel.any() else conditioning(stacks, self.flat, self.normal, weights)
        stacks = [self.change.of_rows(each) if self.change else each for each in stacks]
        self.matrix, rewarded, *others = stacks
        self.observed = [Observed(*pair, matrix) for pair, matrix in zip(observed.items(), others, strict=True)]
        self.reward = rewarded.rmatvec(np.ones(rewarded.shape[0]))

    def _mask(self, blocks: Iterable[Block]) -> Mask:
        mask = np.zeros(self.size, dtype=bool)
        for block in blocks:
            mask[self.columns[block]] = True
        return mask

    def _stack(self, terms: Iterable[Term]) -> LinearMap:
        pieces, start = [], 0
        for term in terms:
            rows = slice(start, start := start + term.size)
            pieces += [Piece(rows, self.columns[block], design) for block, design in term.designs.items()]
        return assemble((start, self.size), pieces)

    def rows_of(self, term: Term) -> LinearMap:
        return self.change.of_rows(self._stack([term])) if self.change else self._stack([term])

    def lift(self, means: Floats) -> Floats:
        """In the problem's own coordinates."""
        return self.change.matrix @ means if self.change else means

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
        means = self.change.lower(means) if self.change and means.any() else means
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
        etas = [each.cost.start() for each in self.observed]
        costs = [each.cost.value(eta) for each, eta in zip(self.observed, etas, strict=True)]
        at_offsets = all(np.array_equal(each.term.offset, eta) for each, eta in zip(self.observed, etas, strict=True))
        consistent = not etas or (at_offsets and not means.any())
        iterate = Iterate(means, multipliers, thetas, log_partitions, etas, costs, consistent)
        return self.made_consistent(iterate) if start.means else iterate

    def made_consistent(self, iterate: Iterate) -> Iterate:
        """With the rows at its means as its etas, if those are in the likelihoods' domains."""
        etas = [each.matrix.matvec(iterate.means) + each.term.offset for each in self.observed]
        costs = [each.cost.value(eta) for each, eta in zip(self.observed, etas, strict=True)]
        return replace(iterate, etas=etas, costs=costs, consistent=True) if np.isfinite(costs).all() else iterate

    def by_block(self, vector: Floats) -> dict[Block, Floats]:
        return {block: vector[columns] for block, columns in self.columns.items()}

    def by_term(self, vector: Floats) -> dict[Term, Floats]:
        return {term: vector[rows] for term, rows in self.rows.items()}
