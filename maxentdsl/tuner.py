"""The outer loop of `maximise`. Each candidate is a whole certified solve, which starts from the one before.

Only where the score is an evidence with a closed form is the solve left until the choice has been made.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from maxentdsl.arrays import Floats, consecutive
from maxentdsl.errors import Inaccurate, MaxentError, SpecError
from maxentdsl.numerics.box_search import FINE, search_cube
from maxentdsl.problem.fit import Settings
from maxentdsl.results.choice import Choice, Trial, spelt
from maxentdsl.results.estimate import Estimate
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.text import cell
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.statements.tunings import Tuning
from maxentdsl.semantics.values.array import Array
from maxentdsl.solve.gaussian_evidence import gaussian_evidence

NAMED = 3  # skipped candidates that get a warning each


class Candidate(Protocol):
    @property
    def compiled(self) -> Compiled: ...

    def fitted(self, settings: Settings, start: Estimate | None) -> SolvedSpec: ...


@dataclass(eq=False)
class Tuner:
    tuning: Tuning
    candidate: Callable[[Mapping[str, Array]], Candidate]
    settings: Settings
    start: Estimate | None
    trials: list[Trial] = field(default_factory=list)
    faults: list[tuple[str, MaxentError]] = field(default_factory=list)
    best: tuple[Trial, SolvedSpec | None] | None = None

    def scored(self, params: Mapping[str, Array]) -> tuple[float, SolvedSpec | None]:
        candidate = self.candidate(params)
        if self.tuning.by_evidence and (score := gaussian_evidence(candidate.compiled.assembly.problem)) is not None:
            return score, None
        solved = candidate.fitted(replace(self.settings, solver="auto", progress=Settings().progress), self.start)
        self.start = solved.estimate
        return self.tuning.score(solved.scope()), solved

    def score(self, params: Mapping[str, Array]) -> float:
        """Tries a candidate, and keeps it if it is strictly the best so far. One with no solution scores -inf."""
        number = len(self.trials) + len(self.faults) + 1
        self.settings.progress(f"candidate {number:,}: {spelt(params)}")
        try:
            score, solved = self.scored(params)
            if np.isnan(score):
                raise SpecError("the score is not a number", self.tuning.statement.score.span)
        except MaxentError as error:
            self.faults.append((spelt(params), error.with_traceback(None)))
            score = -np.inf
        else:
            self.trials.append(trial := Trial(params, score))
            if self.best is None or score > self.best[0].score:
                self.best = trial, solved
        if time.monotonic() > self.settings.deadline:
            raise Inaccurate(f"the time limit ended the search at candidate {number:,}", self.tuning.statement.span)
        return score

    def in_intervals(self, listed: Mapping[str, Array], shares: Floats) -> float:
        intervals = self.tuning.intervals
        pieces = consecutive([each.declared.data.size for each in intervals.values()])
        own = {name: each.value(shares[at]) for (name, each), at in zip(intervals.items(), pieces, strict=True)}
        return self.score({**listed, **own})

    def run(self) -> SolvedSpec:
        lists, intervals, starts = self.tuning.lists, self.tuning.intervals, 0
        for members in itertools.product(*lists.values()):
            listed = dict(zip(lists, members, strict=True))
            if intervals:
                first = np.concatenate([each.shares(each.declared) for each in intervals.values()])
                starts += search_cube(partial(self.in_intervals, listed), first)
            else:
                self.score(listed)
        if self.best is None:
            params, error = self.faults[0]
            error.add_note(f"That is with {params}. None of the {len(self.faults):,} candidates has a score.")
            raise error
        trial, solved = self.best
        if solved is None or self.settings.solver != "auto":
            solved = self.candidate(trial.params).fitted(self.settings, solved.estimate if solved else None)
        warnings = (*solved.fit.warnings, *self.warnings(trial))
        status = "local" if intervals and solved.fit.status == "optimal" else solved.fit.status
        fit = replace(solved.fit, warnings=warnings, status=status)
        choice = Choice(self.tuning, self.trials, trial, len(self.faults), starts)
        return replace(solved, fit=fit, settings=self.settings, choice=choice)

    def warnings(self, chosen: Trial) -> Iterator[str]:
        for params, error in self.faults[:NAMED]:
            yield f"`maximise` skipped {params}: {error.cause}"
        if len(self.faults) > NAMED:
            yield f"`maximise` skipped {len(self.faults) - NAMED:,} more candidates"
        if len(self.trials) > 1 and len({trial.score for trial in self.trials}) == 1:
            yield f"every candidate of `maximise` has the score {cell(chosen.score)}, so the first was kept"
            return
        for name, stretch in self.tuning.intervals.items():
            shares = stretch.shares(chosen.params[name])
            for end, distance, value in (("lower", shares, stretch.lower), ("upper", 1 - shares, stretch.upper)):
                if (at := distance < 10 * FINE).any():
                    which = f"component {at.argmax() + 1} of " * bool(stretch.declared.dims)
                    yield f"{which}`{name}` is at the {end} end of its interval, {cell(value)}; try a wider one"
