"""What `se` and `ci` are given: the variances of a solution's designs, each by its own method."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Span, SpecError
from maxentdsl.records import record
from maxentdsl.results.sampling import variance
from maxentdsl.results.sampling.influence import Influences, influences
from maxentdsl.results.sampling.totals import require_free_totals
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.evaluate.scope import Context
from maxentdsl.semantics.values.array import Array, Labels
from maxentdsl.semantics.values.graph import Value
from maxentdsl.semantics.values.trace import plain
from maxentdsl.semantics.variables.designs import Design

Call = tuple[str, int, int]  # an `se`: its source's name, its offset there, and how often it was evaluated before
STILL = 1e-9  # of an estimate: replicates that differ by less have not moved it


@record
class Replicate:
    """What is kept of one replicate's solution."""

    estimates: dict[Call, Floats]
    weights: dict[str, Floats]  # by distribution


class Solution(Protocol):
    @property
    def stages(self) -> list[tuple[Compiled, Context]]: ...

    @property
    def replicates(self) -> dict[Design, list[Replicate]]: ...


@dataclass(eq=False)
class Errors:
    """In a replicate `solution` is None: each `se` records its argument in `estimates`, and gives 0."""

    designs: list[Design]
    solution: Solution | None
    estimates: dict[Call, Floats] = field(default_factory=dict)
    counts: Counter[tuple[str, int]] = field(default_factory=Counter)

    def error(self, estimate: Array, call: Span, cluster: Value | None) -> tuple[Array, float]:
        place = call.source.name, call.start
        key, known = (*place, self.counts[place]), plain(estimate)
        self.counts[place] += 1
        self.estimates[key] = known.data
        if self.solution is None or not known.data.size:
            return replace(known, data=np.zeros(known.data.shape)), 1
        sound = np.flatnonzero((known.codes == 0) & np.isfinite(known.data))
        variances, freedom = np.full(known.data.size, np.nan), 1
        if len(sound):
            flat = estimate.arranged(lambda data: data.ravel()[sound], (), (Labels(len(sound)),))
            variances[sound], freedom = self.variance(flat, key, sound, cluster)
        return replace(known, data=np.sqrt(variances).reshape(known.data.shape)), freedom

    def variance(self, estimate: Array, key: Call, sound: Ints, cluster: Value | None) -> tuple[Floats, int]:
        assert self.solution is not None
        parts: dict[Design, Floats] = {}
        for design, solved in self.solution.replicates.items():
            assert design.replicates is not None
            replicates = [each.estimates for each in solved]
            if any(key not in each or each[key].shape != self.estimates[key].shape for each in replicates):
                raise SpecError(
                    "with `replicates`, `se` must be in a report, and have the same shape in each replicate"
                )
            moves = np.array([each[key].ravel()[sound] for each in replicates]).reshape(-1, len(sound)) - estimate.data
            if not (np.abs(moves) <= STILL * np.abs(estimate.data)).all():
                parts[design] = design.replicates.scales @ moves**2
        found = Influences()
        if not parts or any(design.replicates is None for design in self.designs):
            try:
                found = influences(estimate, self.solution.stages)
            except SpecError:
                if len(self.solution.replicates) < len(self.designs) or not self.designs:
                    raise
                return np.zeros(len(sound)), sum(design.freedom for design in self.designs)
        for design in (each for each in self.designs if each.table in found.samples and each not in parts):
            if design.replicates is None:
                require_free_totals(design, self.solution.stages)
            parts[design] = (
                np.zeros(len(sound))
                if design.replicates
                else variance.under_design(found.samples[design.table], design)
            )
        if parts and cluster:
            raise SpecError("`cluster` is for a table with no `design`", hint="Give the design a `cluster` field.")
        if parts:
            return sum(parts.values(), np.zeros(len(sound))), sum(design.freedom for design in parts)
        tables = [(law, each) for law, each in found.tables if any(v.unknown.on_rows for v in law.joint.variables)]
        if not tables:
            hint = (
                "A design reaches its rows' priors and observations, and `sum`, `mean`, `var`, `sd` and `count`. "
                "For a sample's quantile, write `random s in TABLE` and `quantile(s.x, q)`."
                if self.designs
                else "For the error of a fit or of a plain mean, say that the rows are a sample: `design TABLE`."
            )
            cause = "this depends on no sample" if self.designs else "`se` is for expectations over reweighted tables"
            raise SpecError(cause, hint=hint)
        return variance.of_draws(tables, cluster)
