"""The numbers that blocks supply to affine values, in batches."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Span
from maxentdsl.problem.curves.protocol import Function
from maxentdsl.problem.curves.separable import Separable
from maxentdsl.problem.curves.surprise import Surprise
from maxentdsl.records import record
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.tuples.scores import Structure
from maxentdsl.semantics.values.graph import Lazy, dims_of
from maxentdsl.semantics.variables.linearity import meeting
from maxentdsl.semantics.variables.unknowns import Unknown

UNIT = np.ones((1, 1))  # the weights of an atom that is a moment itself


class Supplied(ABC):
    """Atoms that the blocks of one unknown supply."""

    unknown: Unknown

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def member(self, atoms: Ints) -> Ints: ...

    def variables(self, atoms: Ints) -> Ints:
        return self.unknown.first + self.member(atoms)

    def column(self, atoms: Ints) -> Ints:
        """The first of its member's moments that each atom takes."""
        return np.zeros(len(atoms), int)

    def weights(self, atoms: Ints) -> tuple[Floats, Ints]:
        """A table, and the row of it by which each atom weights the moments from its `column` on."""
        return UNIT, np.zeros(len(atoms), int)


@record
class Coordinates(Supplied):
    """All the `width` moments of every member."""

    unknown: Unknown
    width: int

    @property
    def size(self) -> int:
        return self.unknown.axis.size * self.width

    def member(self, atoms: Ints) -> Ints:
        return atoms // self.width

    def column(self, atoms: Ints) -> Ints:
        return atoms % self.width


@record
class Projections(Supplied):
    """table[row] . the moments of a member: `dot(w, x)`, or the statistics of a Conjugate model's `logp`."""

    unknown: Unknown
    members: Ints
    rows: Ints
    table: Floats
    points: Floats | None = None  # whose statistics the table's rows are

    @property
    def size(self) -> int:
        return len(self.members)

    def member(self, atoms: Ints) -> Ints:
        return self.members[atoms]

    def weights(self, atoms: Ints) -> tuple[Floats, Ints]:
        return self.table, self.rows[atoms]


@record
class Divergences(Supplied):
    """For each member of some sets, an equal share of its joint's KL. A set must hold its joints whole."""

    unknown: Unknown
    members: Ints
    sets: Ints
    span: Span | None

    @property
    def size(self) -> int:
        return len(self.members)

    def member(self, atoms: Ints) -> Ints:
        return self.members[atoms]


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
    soft: bool = False  # their log-sum-exp instead

    @property
    def sign(self) -> int:
        """By which they are convex."""
        return 1 if self.largest else -1

    @property
    def size(self) -> int:
        return len(self.lengths)

    @property
    def starts(self) -> Ints:
        starts: Ints = np.cumsum(self.lengths) - self.lengths
        return starts


@record
class Quotients:
    """Placeholders for conditional expectations."""

    numerators: Rows
    denominators: Rows
    span: Span | None

    @property
    def size(self) -> int:
        return len(self.numerators)


@record
class TupleReductions:
    """Placeholders: for each row of a factor graph, its largest score or, if `soft`, the log-sum-exp of its scores."""

    cells: Rows
    structure: Structure
    soft: bool
    span: Span | None

    sign = 1

    @property
    def size(self) -> int:
        return self.structure.graph.rows


@record
class Convex:
    """Placeholders for `sign` times a convex function of the inputs. With no function, the inputs are such already."""

    function: Surprise | Separable | None
    inputs: Rows
    span: Span | None
    sign: int
    refusal: str  # of a use on the wrong side
    hint: str

    @property
    def size(self) -> int:
        return self.function.size if self.function else len(self.inputs)


@record
class Outputs:
    """What a curve supplies, in place of placeholders."""

    name: str
    span: Span
    function: Function
    inputs: Rows
    convex: bool

    @property
    def size(self) -> int:
        return self.function.size


Bending = Extremes | TupleReductions | Convex
AtomBatch = Supplied | FeatureMeans | Bending | Quotients | Outputs


@record
class Use:
    """Some atoms of one batch: their numbers among all atoms, and within the batch."""

    batch: Supplied
    atoms: Ints
    local: Ints


@dataclass(eq=False)
class Atoms:
    """Numbers the atoms of all batches in one sequence."""

    starts: dict[AtomBatch, int] = field(default_factory=dict)
    size: int = 0
    by_unknown: dict[Unknown, Coordinates] = field(default_factory=dict)

    def add(self, batch: AtomBatch) -> int:
        self.starts[batch] = self.size
        self.size += batch.size
        return self.starts[batch]

    def span(self, batch: AtomBatch) -> slice:
        return slice(self.starts[batch], self.starts[batch] + batch.size)

    def coordinates(self, unknown: Unknown, width: int) -> int:
        """The number of the unknown's first coordinate."""
        if unknown not in self.by_unknown:
            self.by_unknown[unknown] = Coordinates(unknown, width)
            self.add(self.by_unknown[unknown])
        return self.starts[self.by_unknown[unknown]]

    def split(self, atoms: Ints) -> Iterator[tuple[AtomBatch, Ints, Ints]]:
        """Each batch that has some of the atoms, where those stand in `atoms`, and their numbers within it."""
        batches, starts = list(self.starts), np.fromiter(self.starts.values(), int)
        ends = np.searchsorted(starts, [atoms.min(initial=self.size), atoms.max(initial=0)], side="right") - 1
        if len(atoms) and ends[0] == ends[1]:
            yield batches[ends[0]], np.arange(len(atoms)), atoms - starts[ends[0]]
            return
        for owner, at in grouped(np.searchsorted(starts, atoms, side="right") - 1):
            yield batches[owner], at, atoms[at] - starts[owner]

    def uses(self, atoms: Ints) -> dict[Unknown, list[Use]]:
        return by_unknown((batch, atoms[at], local) for batch, at, local in self.split(atoms))


def by_unknown(batches: Iterable[tuple[AtomBatch, Ints, Ints]]) -> dict[Unknown, list[Use]]:
    """From batches with some of their atoms, and those atoms' numbers within them."""
    found: dict[Unknown, list[Use]] = {}
    for batch, atoms, local in batches:
        if isinstance(batch, Supplied):
            found.setdefault(batch.unknown, []).append(Use(batch, atoms, local))
    return found


def grouped(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct key, rising, with the positions at which it stands."""
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), np.arange(len(keys))
    elif len(keys):
        narrow = keys.min() >= -(2**15) and keys.max() < 2**15  # numpy sorts such keys in linear time
        order = np.argsort(keys.astype(np.int16) if narrow else keys, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[at[0]]), at
