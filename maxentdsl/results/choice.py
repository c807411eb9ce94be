"""What `maximise` tried, and what it chose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from maxentdsl.records import record
from maxentdsl.results.text import cell, counted, printable
from maxentdsl.results.values import elements
from maxentdsl.semantics.statements.tunings import Tuning
from maxentdsl.semantics.values.array import Array


@record
class Trial:
    params: Mapping[str, Array]
    score: float


@record
class Choice:
    tuning: Tuning
    trials: Sequence[Trial]
    chosen: Trial
    skipped: int
    starts: int  # of searches in the intervals

    def lines(self) -> Iterator[str]:
        solves = counted(len(self.trials) + self.skipped, "candidate")
        yield printable(f"chose {spelt(self.chosen.params)}, with the score {self.chosen.score:.8g}, among {solves}")
        if self.tuning.intervals:
            reach = f"the best peak that searches from {counted(self.starts, 'start')} found"
            yield f"The fit is certified for these values. They are {reach}, and there may be a higher one."


def shown(value: Array) -> str:
    return cell(elements(value)[(slice(9),) * len(value.dims)].tolist() if value.dims else elements(value).item())


def spelt(params: Mapping[str, Array]) -> str:
    return ", ".join(f"{name} = {shown(value)}" for name, value in params.items())
