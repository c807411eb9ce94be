"""A problem with some blocks replaced by others that have the same moments, and the way back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from maxentdsl.problem.blocks import Block
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.outcome import Point, Solved

Key = TypeVar("Key")
Value = TypeVar("Value")
Old = TypeVar("Old", bound=Block)


@dataclass(frozen=True, eq=False)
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

    def lift(self, solved: Solved) -> Solved:
        used = {old: solved.restricted.get(new, new) for new, old in self.blocks.items()}
        return replace(
            solved,
            point=self.lift_point(solved.point),
            values=_rekeyed(solved.values, self.terms),
            divergences=_rekeyed(solved.divergences, self.blocks),
            restricted={old: new for old, new in used.items() if new is not old},
        )


def substitute(problem: Problem, replacements: Mapping[Old, Block]) -> Substitution:
    new: dict[Block, Block] = {block: block for block in problem.blocks}
    new.update(replacements.items())
    terms = {replace(t, designs={new[block]: design for block, design in t.designs.items()}): t for t in problem.terms}
    return Substitution(Problem(tuple(new.values()), tuple(terms)), {now: old for old, now in new.items()}, terms)


def _rekeyed(mapping: Mapping[Key, Value], keys: Mapping[Key, Key]) -> dict[Key, Value]:
    return {keys[key]: value for key, value in mapping.items()}
