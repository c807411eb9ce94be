"""A problem with some blocks replaced by others, and the way back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace
from typing import TypeVar

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.divergence import divergences
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.terms import Problem, Term, tilts
from maxentdsl.records import record
from maxentdsl.solve.outcome import Divergent, Outcome, Point, Refuted, Stalled

Key = TypeVar("Key")
Value = TypeVar("Value")
Old = TypeVar("Old", bound=Block)


@record
class Substitution:
    """The one form of a reduction. One that changes coordinates overrides `lower` and `lift_point`."""

    problem: Problem
    blocks: Mapping[Block, Block]  # from new to old
    terms: Mapping[Term, Term]
    bases: Mapping[Block, Floats] = field(default_factory=dict)  # of old blocks, whose moments are `basis @ new`

    def lower(self, point: Point) -> Point:
        """A start for the new problem. At an optimum, coordinates with a standard Normal prior are their own theta."""
        blocks, terms = _inverse(self.blocks), _inverse(self.terms)
        changed = {old: point.thetas[old] @ basis for old, basis in self.bases.items() if old in point.thetas}
        means = {old: mean for old, mean in point.means.items() if old not in self.bases} | changed
        thetas = {**point.thetas, **changed}
        return Point(_rekeyed(point.multipliers, terms), _rekeyed(means, blocks), _rekeyed(thetas, blocks))

    def lift_point(self, point: Point) -> Point:
        """The mean of a block with a basis stays in the new coordinates, from which the block rebuilds itself."""
        multipliers, thetas = _rekeyed(point.multipliers, self.terms), _rekeyed(point.thetas, self.blocks)
        if self.bases:
            found = tilts({term: each for term, each in multipliers.items() if self.bases.keys() & term.designs})
            thetas |= {old: found.get(old, np.zeros(old.size)) for old in self.bases if old in thetas}
        return Point(multipliers, _rekeyed(point.means, self.blocks), thetas)

    def lift(self, outcome: Outcome) -> Outcome:
        match outcome:
            case Refuted(ray):
                return Refuted(_rekeyed(ray, self.terms))
            case Divergent(cause, ray):
                return Divergent(cause, _rekeyed(ray, self.blocks))
            case Stalled(point, reason):
                return Stalled(self.lift_point(point), reason)
        used = {old: outcome.restricted.get(new, new) for new, old in self.blocks.items()}
        return replace(
            outcome,
            point=self.lift_point(outcome.point),
            values=_rekeyed(outcome.values, self.terms),
            witness=_rekeyed(outcome.witness, self.terms),
            edges=_rekeyed(outcome.edges, self.terms),
            divergences=_rekeyed(outcome.divergences, self.blocks),
            restricted={old: new for old, new in used.items() if new is not old},
        )


def substitute(
    problem: Problem, replacements: Mapping[Old, Block], bases: Mapping[Block, Floats] | None = None
) -> Substitution:
    """A replacement has the same moments, or else the old ones are `bases[old] @ new`."""
    new: dict[Block, Block] = {block: block for block in problem.blocks}
    new.update(replacements.items())
    new |= {each: replace(each, of=new[each.of]) for each in divergences(problem.blocks) if each.of in replacements}

    def restated(term: Term) -> Term:
        if all(new[block] is block for block in term.designs):
            return term
        designs = {
            new[block]: design.through(bases[block]) if bases and block in bases else design
            for block, design in term.designs.items()
        }
        return replace(term, designs=designs)

    terms = {restated(term): term for term in problem.terms}
    return Substitution(Problem(tuple(new.values()), tuple(terms)), _inverse(new), terms, bases or {})


def _inverse(mapping: Mapping[Key, Key]) -> dict[Key, Key]:
    return {value: key for key, value in mapping.items()}


def _rekeyed(mapping: Mapping[Key, Value], keys: Mapping[Key, Key]) -> dict[Key, Value]:
    return {keys[key]: value for key, value in mapping.items() if key in keys}
