"""How the rows of a table were drawn, and the variance that this gives to a sum over them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import Span
from maxentdsl.records import record


@record
class Draw:
    """One stage of sampling: units drawn within groups, which are the strata or the units of the stage before."""

    unit_of: Ints  # each row's
    group_of: Ints  # each unit's, rising
    fractions: Floats  # of each group's population that was drawn

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.group_of)

    @cached_property
    def totals(self) -> Sparse:
        """Adds up the rows of each unit."""
        return indicator(self.unit_of, len(self.group_of))


def indicator(codes: Ints, width: int) -> Sparse:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(len(codes), width))


class Replicates:
    """A variance is the sum over the replicates of `scales` times the squared difference from the full estimate."""

    name: str
    scales: Floats

    def __iter__(self) -> Iterator[Floats]:
        """Each replicate's multiplicities."""
        raise NotImplementedError


class Jackknife(Replicates):
    """Each cluster is left out in turn, and the others of its stratum make up for it."""

    name = "jackknife"

    def __init__(self, draw: Draw) -> None:
        self.draw, self.units = draw, np.flatnonzero(draw.fractions[draw.group_of] < 1)
        self.scales = ((1 - draw.fractions) * (1 - 1 / draw.counts))[draw.group_of[self.units]]

    def __iter__(self) -> Iterator[Floats]:
        draw = self.draw
        for unit in self.units:
            size = draw.counts[draw.group_of[unit]]
            factors = np.where(draw.group_of == draw.group_of[unit], size / (size - 1), 1.0)
            factors[unit] = 0
            yield factors[draw.unit_of]


class Bootstrap(Replicates):
    """Rao and Wu's: n - 1 of a stratum's n clusters are drawn again, and the factors shrink to 1 as it is exhausted."""

    name = "bootstrap"

    def __init__(self, draw: Draw, count: int, seed: int) -> None:
        self.draw, self.seed, self.scales = draw, seed, np.full(count, 1 / count)

    def __iter__(self) -> Iterator[Floats]:
        draw, random = self.draw, np.random.default_rng(self.seed)
        sizes, shrink = draw.counts, np.sqrt(1 - draw.fractions)
        starts, spans = (np.repeat(each, sizes - 1) for each in (np.cumsum(sizes) - sizes, sizes))
        base, step = (1 - shrink)[draw.group_of], (shrink * sizes / np.maximum(sizes - 1, 1))[draw.group_of]
        for _ in self.scales:
            picks = starts + (random.random(len(spans)) * spans).astype(int)
            yield (base + step * np.bincount(picks, minlength=len(base)))[draw.unit_of]


class Given(Replicates):
    name = "given"

    def __init__(self, factors: Floats, scales: Floats) -> None:
        self.factors, self.scales = factors, scales

    def __iter__(self) -> Iterator[Floats]:
        return iter(self.factors.T)


@record
class Design:
    table: str
    draws: Sequence[Draw]
    freedom: int
    replicates: Replicates | None = None
    span: Span | None = None

    @property
    def strata(self) -> int:
        return len(self.draws[0].counts)

    @property
    def clusters(self) -> int:
        return len(self.draws[0].group_of)

    def stages(self) -> Iterator[tuple[Draw, Floats]]:
        """Each draw, with what a squared deviation of a unit's total from its group's mean counts for, by group.

        A later stage adds its variance only as far as the earlier ones have exhausted their populations.
        """
        share = np.ones(self.strata)
        for draw in self.draws:
            if share.any():
                yield draw, share * (1 - draw.fractions) * draw.counts / np.maximum(draw.counts - 1, 1)
            share = (share * draw.fractions)[draw.group_of]
