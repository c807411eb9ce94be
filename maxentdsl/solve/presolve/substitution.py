"""A problem with some blocks replaced by others, and the way back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.outcome import Divergent, Outcome, Point, Refuted, Stalled

Key = TypeVar("Key")
Value = TypeVar("Value")
Old = TypeVar("Old", bound=Block)


@record
class Substitution:
    problem: Problem
    blocks: Mapping[Block, Block]  # from new to old
    terms: Mapping[Term, Term]

    def lift_point(self, point: Point) -> Point:
        return Point(
            _rekeyed(point.multipliers, self.terms),
            _rekeyed(point.means, self.blocks),
            _rekeyed(point.thetas, self.blocks),
        )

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
            divergences=_rekeyed(outcome.divergences, self.blocks),
            restricted={old: new for old, new in used.items() if new is not old},
        )


def substitute(
    problem: Problem, replacements: Mapping[Old, Block], bases: Mapping[Block, Floats] | None = None
) -> Substitution:
    """A replacement has the same moments, or else the old ones are `bases[old] @ new`, and are not lifted."""
    new: dict[Block, Block] = {block: block for block in problem.blocks}
    new.update(replacements.items())

    def restated(term: Term) -> Term:
        if not any(block in replacements for block in term.designs):
            return term
        designs = {
            new[block]: design.through(bases[block]) if bases and block in bases else design
            for block, design in term.designs.items()
        }
        return replace(term, designs=designs)

    terms = {restated(term): term for term in problem.terms}
    return Substitution(Problem(tuple(new.values()), tuple(terms)), {now: old for old, now in new.items()}, terms)


def _rekeyed(mapping: Mapping[Key, Value], keys: Mapping[Key, Key]) -> dict[Key, Value]:
    return {keys[key]: value for key, value in mapping.items()}
