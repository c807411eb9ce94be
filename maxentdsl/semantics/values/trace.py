"""Numbers that remember how they were computed from a sample, so that they can be differentiated.

A `Traced` array is an ordinary one whose elements each know their place in the result of a `Step`. The steps lead back
to the rows' multiplicities and to solutions. `results/sampling` walks them; nothing else needs to know of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import Span
from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Axes, Data, Labels


class Step:
    """One with no inputs is where a derivative ends."""

    size: int  # of its result
    span: Span | None = None

    @property
    def inputs(self) -> Sequence[Traced]:
        return ()


@record
class Traced(Array):
    step: Step = field(kw_only=True)
    places: Ints = field(kw_only=True)  # of each element in the step's result, flattened

    def arranged(self, function: Callable[[Data], Data], axes: Axes, dims: tuple[Labels, ...]) -> Array:
        return traced(super().arranged(function, axes, dims), self.step, np.asarray(function(self.places)))


def traced(array: Array, step: Step, places: Ints | None = None) -> Traced:
    """By default the array is the step's result."""
    places = np.arange(array.data.size).reshape(array.data.shape) if places is None else places
    parts = array.data, array.axes, array.dims, array.levels, array.faults, array.spellings
    return Traced(*parts, step=step, places=places)


def plain(array: Array) -> Array:
    if not isinstance(array, Traced):
        return array
    return Array(array.data, array.axes, array.dims, array.levels, array.faults, array.spellings)


@dataclass(eq=False)
class Applied(Step):
    """An `Operation` whose traits give its derivative."""

    operation: Any
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    result: Array

    def __post_init__(self) -> None:
        self.size = self.result.data.size

    @property
    def inputs(self) -> list[Traced]:
        return [each for each in self.arguments if isinstance(each, Traced)]


@record
class Summand:
    """`matrix @ source`, or with no matrix the source itself, added to some `rows` of a result."""

    rows: Ints
    matrix: Floats | Sparse | None
    source: Traced


@dataclass(eq=False)
class LinearMap(Step):
    """A result whose changes are a sum of summands, which are found only if a derivative is wanted."""

    size: int
    find: Callable[[], Sequence[Summand]]

    @cached_property
    def summands(self) -> Sequence[Summand]:
        return self.find()

    @property
    def inputs(self) -> list[Traced]:
        return [each.source for each in self.summands]


@dataclass(eq=False)
class Rough(Step):
    """A result that has no derivative in its `causes`; or, if there are none, in the solution that it reads."""

    causes: Sequence[Traced] = ()
    size: int = 1

    @property
    def inputs(self) -> Sequence[Traced]:
        return self.causes


def rough(array: Array, causes: Sequence[Traced] = ()) -> Traced:
    return traced(array, Rough(causes), np.broadcast_to(0, array.data.shape))


def changing_as(array: Array, find: Callable[[], Array]) -> Traced:
    """The array, with the trace of a costlier way to compute it."""

    def summands() -> list[Summand]:
        found = find().on(array.axes, array.dims)
        return [Summand(np.arange(array.data.size), None, found)] if isinstance(found, Traced) else []

    return traced(array, LinearMap(array.data.size, summands))


def end_to_end(whole: Array, parts: Sequence[Array]) -> Array:
    """With the traces of the equal parts that it was made of."""
    summands = [
        Summand(k * part.data.size + np.arange(part.data.size), None, part)
        for k, part in enumerate(parts)
        if isinstance(part, Traced) and whole.data.size
    ]
    if any(isinstance(part, Traced) for part in parts):
        return traced(whole, LinearMap(whole.data.size, lambda: summands))
    return whole


@dataclass(eq=False)
class Multiplicity(Step):
    """Of each row of the table that has a `design`."""

    table: str
    size: int


@dataclass(eq=False)
class Solved(Step):
    """What a fit makes of one block: its moments or, if there is a `Law`, the probabilities of its outcomes."""

    beliefs: Any
    block: Any
    size: int
    law: Any = None
