"""What a certified answer may still hide: a tiny sample, rows with no weight, a part with no data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from maxentdsl.arrays import Ints, Mask
from maxentdsl.problem.fit import Fit
from maxentdsl.records import record
from maxentdsl.results.text import counted
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.layout.clues import emptied
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.laws import probabilities
from maxentdsl.semantics.posterior.summaries import effective_size
from maxentdsl.semantics.statements.fitting.coverage import uncovered_levels
from maxentdsl.semantics.values.array import Array, Axis, Levels
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.text_keys import coded, listing, quoted
from maxentdsl.semantics.variables.partitioned import Partitioned
from maxentdsl.semantics.variables.unknowns import Finite, Variable, variables_numbered
from maxentdsl.solve.curves.expansion import Expansion
from maxentdsl.solve.outcome import Point

NAMED = 5  # distributions that get the same kind of warning
TINY_SAMPLE = 0.1  # of the prior's effective sample size
MOST_CODES = 100  # a numeric column with more distinct values has no levels to speak of


def dropped_warning(name: str, frame: Frame, rows: Ints, dropped: Mask, kept: Mask) -> str:
    """Which rows lose all their weight, and which levels they have in common.

    Shares that add up to 1 leave nothing for a level that has no target, such as a slip or "Don't know". The solver
    sees only a target on the boundary; the user needs the cell.

    `rows` are the outcomes' positions in the frame. One that its prior rules out is neither dropped nor kept.
    """
    text = f"`{name}` gives weight 0 to {dropped.sum():,} of {len(rows):,} rows"
    text += f", the first at {frame.place(int(rows[dropped.argmax()]))}"
    unexplained, causes = dropped.copy(), []
    for column, codes, levels in sorted(_categories(frame, rows), key=lambda each: len(each[2].items)):
        lost = unexplained & (codes >= 0) & ~np.isin(codes, codes[kept])
        if lost.any():
            values = [quoted(levels.items[code]) for code in np.unique(codes[lost])]
            causes.append(f"{listing(values, 5)} in column `{column}`")
            unexplained &= ~lost
    if unexplained.any():
        return text
    return f"{text}: every row with {' or '.join(causes)}. If that is not meant, correct the cells or add a target."


def _categories(frame: Frame, rows: Ints) -> Iterator[tuple[str, Ints, Levels]]:
    """The columns in use that have levels, as codes."""
    index = Array(rows, (Axis(len(rows)),))
    for name in dict.fromkeys([*(frame.source.columns if frame.source else ()), *frame.extra]):
        cells = frame.cells(name, index)
        if not cells.dims:
            codes, levels = coded(cells)
            if cells.levels or len(levels.items) <= MOST_CODES:
                yield name, codes, levels


@record
class Cautions:
    compiled: Compiled
    fit: Fit
    beliefs: Beliefs
    priors: Beliefs

    @property
    def sample_warnings(self) -> list[str]:
        joints = self.compiled.assembly.layout.joints
        found = [text for each in self.compiled.constraints for text in uncovered_levels(each, joints)]
        small, dropped = list[str](), list[str]()
        for variable in self.compiled.assembly.layout.tabulated:
            name, domain = variable.name, variable.unknown.domain
            if (
                isinstance(domain, Finite)
                and isinstance(domain.pool, Frame | Partitioned)
                and self.beliefs.law(variable).joint.finite
            ):
                after, before = (effective_size([variable], each, each) for each in (self.beliefs, self.priors))
                if after < TINY_SAMPLE * before or after < 2 <= before / 2:
                    rows = domain.length[variable.member]
                    small.append(f"the effective sample size of `{name}` is only {after:.3g}, from {rows:,} rows")
                dropped += self.dropped_warnings(variable, domain)
                found += self.negative_warnings(variable)
        for texts, what in ((small, "have a tiny effective sample"), (dropped, "give some rows weight 0")):
            more = len(texts) - NAMED
            found += [*texts[:NAMED], f"{more:,} more distributions {what}"] if more > 1 else texts
        return found

    @property
    def part_warnings(self) -> list[str]:
        assembly = self.compiled.assembly
        if not assembly.problem.local:
            return []
        tangents = Expansion.at(assembly.problem, Point.of(self.fit).means).tangents
        hidden = {each: tangents[curve] for each, curve in assembly.curves.items() if not curve.convex}
        numbers = emptied(hidden, assembly.layout.atoms, assembly.layout.size)
        names = [f"`{each.name}`" for each in variables_numbered(numbers[:NAMED].tolist(), assembly.layout.unknowns)]
        more = f" and {len(numbers) - NAMED:,} more" * (len(numbers) > NAMED)
        advice = "the data say nothing of an empty part, so try fewer parts or more starts"
        return [f"next to no data went to {', '.join(names)}{more}: {advice}"] * bool(names)

    def negative_warnings(self, variable: Variable) -> list[str]:
        law = self.beliefs.law(variable)
        count = sum(law.shards.map(lambda p: int((p < 0).sum()))) if variable.unknown.distance.floor < 0 else 0
        remedy = f"`constraint: weight({variable.name}) >= 0` would prevent that"
        return [f"`{variable.name}` gives {counted(count, 'row')} a negative weight; {remedy}"] if count else []

    def dropped_warnings(self, variable: Variable, domain: Finite) -> list[str]:
        """Spells out the solver's warning of a target on the boundary."""
        if not self.fit.warnings or not isinstance(domain.pool, Frame):
            return []
        kept = probabilities(variable, self.beliefs.law(variable)) != 0
        dropped = ~kept & (probabilities(variable, self.priors.law(variable)) > 0)
        rows = domain.start[variable.member] + np.arange(len(kept))
        return [dropped_warning(variable.name, domain.pool, rows, dropped, kept)] if dropped.any() else []
