"""Feasibility trials on parts of a problem's hard constraints.

An unbounded trial is feasible, and a stalled one proves nothing.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import field
from typing import TypeVar

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.numerics.tolerances import RARE
from maxentdsl.problem.blocks.divergence import divergences
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.terms import Event, Problem, Term, tilts
from maxentdsl.records import record
from maxentdsl.solve.outcome import Outcome, Refuted, Solved, Stalled
from maxentdsl.solve.presolve.cells import collapse
from maxentdsl.solve.presolve.substitution import substitute

Item = TypeVar("Item", bound=Hashable)


@record
class Demands:
    """Hard terms, the events that must stay possible, and the names of ratio bounds."""

    terms: tuple[Term, ...]
    events: tuple[Event, ...] = ()
    ratios: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(t.origin.name for t in self.terms if not t.origin.implied), *self.ratios]))

    def only(self, names: Collection[str]) -> Demands:
        return Demands(
            tuple(term for term in self.terms if term.origin.name in names or term.origin.implied),
            tuple(event for event in self.events if event.origin.name in names),
            tuple(name for name in self.ratios if name in names),
        )


@record
class Verdict:
    """`feasible` is None if unknown. If it is False, `ray` or the instance whose event `vanishes` says why."""

    feasible: bool | None
    ray: Mapping[Term, Floats] = field(default_factory=dict)
    vanishes: str | None = None


@record
class Trials:
    blocks: tuple[Block, ...]
    attempt: Callable[[Problem], Outcome]
    _loosened: dict[tuple[Block, frozenset[str]], Block] = field(default_factory=dict)

    def under(self, block: Block, ratios: Collection[str]) -> Block:
        """The block with only these of its ratio bounds."""
        dropped = frozenset(block.bound_names).difference(ratios)
        if (block, dropped) not in self._loosened:
            self._loosened[block, dropped] = collapse(block.without(dropped) if dropped else block)
        return self._loosened[block, dropped]

    def ratio_fault(self, ratios: Collection[str]) -> str | None:
        """Why these ratio bounds are impossible by themselves, if they are."""
        bounded = (self.under(block, ratios) for block in self.blocks if set(block.bound_names) & set(ratios))
        return next(filter(None, (block.bounds_fault() for block in bounded)), None)

    def judge(self, demands: Demands) -> Verdict:
        if self.ratio_fault(demands.ratios):
            return Verdict(False)
        if not demands.terms:
            return Verdict(True)
        rows: list[Term | Event] = [*demands.terms, *demands.events]
        blocks = {block: self.under(block, demands.ratios) for each in rows for block in each.designs}
        blocks |= {each.of: self.under(each.of, demands.ratios) for each in divergences(blocks)}
        trial = substitute(Problem(tuple(blocks), demands.terms), blocks)
        outcome = trial.lift(self.attempt(trial.problem))
        if isinstance(outcome, Refuted):
            return Verdict(False, outcome.ray)
        if isinstance(outcome, Solved):  # the optimum makes possible every outcome that any solution does
            for event in demands.events:
                if len(vanished := event.vanishing(outcome.point.means)) and not self._rare(demands, event, vanished):
                    return Verdict(False, vanishes=event.origin.instance(int(vanished[0])))
        return Verdict(None if isinstance(outcome, Stalled) else True)

    def _rare(self, demands: Demands, event: Event, rows: Ints) -> bool:
        """Whether these rows can be made probable, and so vanished only in the optimum's rounding."""
        floor = Bounds(np.full(len(event.offset), 10 * RARE), np.full(len(event.offset), np.inf))
        term = Term(event.origin, event.designs, event.offset, floor).take(rows)
        return self.judge(Demands((*demands.terms, term), (), demands.ratios)).feasible is True

    def reach(self, weights: Mapping[Term, Floats], ratios: Collection[str] = ()) -> float:
        """An upper bound on the weighted sum of the rows."""
        total = sum(float(each @ term.offset) for term, each in weights.items())
        moved = ((block, direction) for block, direction in tilts(weights).items() if direction.any())
        return total + sum(self.under(block, ratios).support(direction) for block, direction in moved)


def irreducible(
    items: Sequence[Item], narrow: Callable[[list[Item]], Collection[Item] | None], deadline: float = np.inf
) -> list[Item]:
    """A deletion filter, which drops the last items first, in runs that grow while they can be spared.

    `narrow` gives those of some items that conflict, or None if they are not known to.
    """
    needed: list[Item] = []
    rest, run = list(items), 1
    while rest and len(needed) + len(rest) > 1 and time.monotonic() < deadline:
        run = min(run, max(1, len(rest) // 2))
        if (culprits := narrow(rest[:-run] + needed)) is not None:
            needed, rest = ([item for item in each if item in culprits] for each in (needed, rest[:-run]))
            run *= 2
        elif run > 1:
            run //= 2
        else:
            needed.insert(0, rest.pop())
    return rest + needed
