"""A solution in the spec's own terms: what one solve hands to another, and what a saved file keeps of a fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Fit
from maxentdsl.problem.terms import Term
from maxentdsl.records import record
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.layout.homes import Home
from maxentdsl.solve.outcome import Point


@record
class Estimate:
    """Arrays by the names of constraints and unknowns, whatever blocks and terms those become.

    A constraint has a multiplier for each instance. An unknown has its members' moments and natural parameters, one
    member after another; a tabulated one has neither, since the multipliers determine it.
    """

    multipliers: Mapping[str, Floats]
    means: Mapping[str, Floats]
    thetas: Mapping[str, Floats]

    @staticmethod
    def of(compiled: Compiled, fit: Fit) -> Estimate:
        multipliers, by_term = {}, dict(fit.multipliers)
        by_term |= {
            term: np.where(signs, np.copysign(np.inf, signs), by_term[term]) for term, signs in fit.edges.items()
        }
        for constraint in compiled.constraints:
            total = multipliers[constraint.relation.name] = np.zeros(constraint.instances.labels.size)
            for draft, instances, weights in constraint.shares:
                rows = compiled.assembly.gathered(draft, by_term)
                total += np.bincount(instances, weights * np.where(weights, rows, 0), len(total))
        means, thetas = {}, {}
        for unknown, home in compiled.assembly.layout.homes.items():
            fits, order = [fit.blocks[block] for block in home.blocks], member_order(home)
            means[unknown.name] = np.concatenate([each.mean for each in fits])[order]
            thetas[unknown.name] = np.concatenate([each.theta for each in fits])[order]
        return Estimate(multipliers, means, thetas)

    def point(self, compiled: Compiled) -> Point:
        """A start for this program's problem, which leaves out whatever has another name or size there."""
        multipliers: dict[Term, Floats] = {}
        for constraint in compiled.constraints:
            given, size = self.multipliers.get(constraint.relation.name), constraint.instances.labels.size
            if given is None or given.shape != (size,):
                continue
            squares = sum(np.bincount(instances, weights**2, size) for _, instances, weights in constraint.shares)
            each = np.where(np.isfinite(given), given, 0) / np.maximum(squares, 1)  # an instance's rows share equally
            for draft, instances, weights in constraint.shares:
                multipliers |= {term: weights[at] * each[instances[at]] for term, at in compiled.assembly.pieces[draft]}
        return Point(multipliers, dict(by_block(self.means, compiled)), dict(by_block(self.thetas, compiled)))


def member_order(home: Home) -> Ints:
    """The permutation that sorts a home's concatenated moments by member. Each member's moments are contiguous."""
    starts = np.cumsum([0, *(block.size for block in home.blocks)])
    members = np.lexsort((home.offset, home.block_of))
    counts = np.diff((starts[home.block_of] + home.offset)[members], append=starts[-1])
    return np.argsort(np.repeat(members, counts), kind="stable")


def by_block(arrays: Mapping[str, Floats], compiled: Compiled) -> Iterator[tuple[Block, Floats]]:
    for unknown, home in compiled.assembly.layout.homes.items():
        given, ends = arrays.get(unknown.name), np.cumsum([block.size for block in home.blocks])
        if given is not None and given.shape == (ends[-1],) and np.isfinite(given).all():
            yield from zip(home.blocks, np.split(given[np.argsort(member_order(home))], ends[:-1]), strict=True)
