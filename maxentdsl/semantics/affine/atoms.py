"""The numbers that blocks supply to affine values, in batches."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Span
from maxentdsl.records import record
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.values.graph import Lazy, dims_of
from maxentdsl.semantics.variables.linearity import meeting
from maxentdsl.semantics.variables.unknowns import Unknown


@record
class Coordinates:
    """The whitened coordinates z of every member of a Normal unknown; if `second`, then z_i z_j for i <= j too."""

    unknown: Unknown
    second: bool

    @property
    def width(self) -> int:
        width = self.unknown.space.width
        return width + self.second * width * (width + 1) // 2

    @property
    def size(self) -> int:
        return self.unknown.axis.size * self.width

    def variables(self, atoms: Ints) -> Ints:
        return self.unknown.first + atoms // self.width


@record
class Projections:
    """table[row] . the moments of a member: `dot(w, x)`, or the statistics of a Conjugate model's `logp`."""

    unknown: Unknown
    members: Ints
    rows: Ints
    table: Floats

    @property
    def size(self) -> int:
        return len(self.members)

    def variables(self, atoms: Ints) -> Ints:
        return self.unknown.first + self.members[atoms]


@record
class ProcessValues:
    """Each coordinate of a GP of unit sd, for each pair of a member and an input."""

    unknown: Unknown
    members: Ints
    inputs: Floats

    @property
    def width(self) -> int:
        return self.unknown.space.width

    @property
    def size(self) -> int:
        return len(self.members) * self.width

    def variables(self, atoms: Ints) -> Ints:
        return self.unknown.first + self.members[atoms // self.width]


@record
class FeatureMeans:
    """The expectation of a function of tabulated variables, for each iteration and component."""

    node: Lazy
    span: Span | None

    @cached_property
    def meeting(self) -> Ints:
        return meeting(self.node)

    @property
    def width(self) -> int:
        return math.prod(dim.size for dim in dims_of(self.node))

    @property
    def size(self) -> int:
        return len(self.meeting) * self.width

    def variables(self, atoms: Ints) -> Ints:
        variables: Ints = self.meeting[atoms // self.width, 0]
        return variables


@record
class Extremes:
    """Placeholders: the largest or least of each run of pieces; with `side` > 1, the least eigenvalue of each run."""

    pieces: Rows
    lengths: Ints
    largest: bool
    span: Span | None
    side: int = 1

    @property
    def size(self) -> int:
        return len(self.lengths)


@record
class Quotients:
    """Placeholders for conditional expectations."""

    numerators: Rows
    denominators: Rows
    span: Span | None

    @property
    def size(self) -> int:
        return len(self.numerators)


Supplied = Coordinates | Projections | ProcessValues | FeatureMeans
Batch = Supplied | Extremes | Quotients


@dataclass(eq=False)
class Atoms:
    """Numbers the atoms of all batches in one sequence."""

    starts: dict[Batch, int] = field(default_factory=dict)
    size: int = 0
    by_unknown: dict[Unknown, Coordinates] = field(default_factory=dict)

    def add(self, batch: Batch) -> int:
        self.starts[batch] = self.size
        self.size += batch.size
        return self.starts[batch]

    def coordinates(self, unknown: Unknown, second: bool) -> tuple[Coordinates, int]:
        if unknown not in self.by_unknown:
            self.by_unknown[unknown] = Coordinates(unknown, second)
            self.add(self.by_unknown[unknown])
        return self.by_unknown[unknown], self.starts[self.by_unknown[unknown]]

    def split(self, atoms: Ints) -> Iterator[tuple[Batch, Ints, Ints]]:
        """Each batch that has some of the atoms, where those stand in `atoms`, and their numbers within it."""
        batches, starts = list(self.starts), np.fromiter(self.starts.values(), int)
        ends = np.searchsorted(starts, [atoms.min(initial=self.size), atoms.max(initial=0)], side="right") - 1
        if len(atoms) and ends[0] == ends[1]:
            yield batches[ends[0]], np.arange(len(atoms)), atoms - starts[ends[0]]
            return
        for owner, at in grouped(np.searchsorted(starts, atoms, side="right") - 1):
            yield batches[owner], at, atoms[at] - starts[owner]


def grouped(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, rising, with the positions at which it stands."""
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), np.arange(len(keys))
    elif len(keys):
        narrow = keys.min() >= -(2**15) and keys.max() < 2**15  # numpy sorts such keys in linear time
        order = np.argsort(keys.astype(np.int16) if narrow else keys, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[at[0]]), at
