"""The outcomes of a tabulated block, and the shards that hold them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.problem.blocks.tabulated.distances import DISTANCES, KL, Distance
from maxentdsl.problem.operators.features import Features
from maxentdsl.records import record

Shard = TypeVar("Shard", covariant=True)
Result = TypeVar("Result")


@record
class RatioBound:
    """Limits on each outcome's probability over its prior probability: one for all outcomes, or one for each."""

    name: str
    lower: Floats
    upper: Floats

    def take(self, outcomes: Ints | slice) -> RatioBound:
        lower, upper = (side[outcomes] if np.ndim(side) else side for side in (self.lower, self.upper))
        return RatioBound(self.name, lower, upper)


@record
class Outcomes:
    """`log_prior` is not normalised. Where it is -inf, the probability stays exactly zero."""

    log_prior: Floats
    features: Features
    bounds: tuple[RatioBound, ...] = ()
    distance: Distance = KL

    @property
    def plain(self) -> bool:
        """Whether the ratios are the exponentials of the scores."""
        return not self.bounds and self.distance == KL

    def take(self, outcomes: Ints | slice) -> Outcomes:
        bounds = tuple(bound.take(outcomes) for bound in self.bounds)
        return Outcomes(self.log_prior[outcomes], self.features.take(outcomes), bounds, self.distance)

    def without(self, names: Collection[str]) -> Outcomes:
        """Only feasibility is asked of the result, so a distance that needs the bounds may give way."""
        kept = replace(self, bounds=tuple(bound for bound in self.bounds if bound.name not in names))
        return replace(kept, distance=DISTANCES["linear"]) if self.distance.fault(kept.limits) else kept

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """The tightest of the lower and of the upper bounds on the ratio."""
        lower, upper = np.full((), self.distance.floor), np.full((), np.inf)
        for bound in self.bounds:
            lower, upper = np.maximum(lower, bound.lower), np.minimum(upper, bound.upper)
        return lower, upper

    @cached_property
    def log_limits(self) -> tuple[Floats, Floats]:
        lower, upper = self.limits
        with np.errstate(divide="ignore"):
            return np.log(lower), np.log(np.maximum(upper, 0))


class Shards(Protocol[Shard]):
    """Pieces of a table that stay where they are. Each method calls `function(shard, *args)` on every piece."""

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        """The results, which are small, in the shards' order."""

    def derive(self, function: Callable[..., Result], *args: Any) -> Shards[Result]:
        """The results as new shards, which may be computed afresh for each `map`."""

    def kept(self) -> Shards[Shard]:
        """The same shards, computed once and stored: for those much cheaper to hold than to derive."""

    def beside(self, other: Shards[Any]) -> Shards[Any]:
        """Each shard paired with the other's of the same piece."""


@record
class LocalShards(Generic[Shard]):
    """Shards in this process's memory."""

    shards: Sequence[Shard]

    def map(self, function: Callable[..., Result], *args: Any) -> list[Result]:
        return [function(shard, *args) for shard in self.shards]

    def derive(self, function: Callable[..., Result], *args: Any) -> Shards[Result]:
        return LocalShards(self.map(function, *args))

    def kept(self) -> Shards[Shard]:
        return self

    def beside(self, other: Shards[Any]) -> Shards[Any]:
        assert isinstance(other, LocalShards)
        return LocalShards(list(zip(self.shards, other.shards, strict=True)))
