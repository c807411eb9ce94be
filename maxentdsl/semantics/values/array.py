"""The evaluator's array: one value for every iteration of the enclosing loops.

Each `for` clause is an `Axis`. An `Array` has only the axes that it depends on, followed by the dimensions of the
value itself (none for a number, one for a vector), so whatever a loop does not change is computed once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import MaxentError
from maxentdsl.records import record
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.faults import Cause, Faults, mark, merge, recoded
from maxentdsl.semantics.values.sparse_data import SparseData, as_data
from maxentdsl.tables import spell

Data: TypeAlias = NDArray[Any]
Scalar: TypeAlias = str | float


@record
class Axis:
    size: int

    @cached_property
    def positions(self) -> Array:
        return Array(np.arange(self.size), (self,))


Axes: TypeAlias = tuple[Axis, ...]


@record
class Levels:
    """What the codes of a text array stand for. `numbers` has the number that each item spells, or NaN."""

    items: tuple[Scalar, ...]
    numbers: Floats
    column: str | None = None  # where they were read, as messages say it
    locate: Callable[[int], str] | None = None  # the first cell that holds a level
    codes: tuple[Scalar, ...] | None = None  # if some items are value labels: the code of each, or else the item itself

    @staticmethod
    def of(items: Iterable[Scalar]) -> Levels:
        listed = tuple(items)
        return Levels(listed, np.array([spell(item) if isinstance(item, str) else item for item in listed], float))

    @cached_property
    def textual(self) -> bool:
        return all(isinstance(item, str) for item in self.items)

    @cached_property
    def twins(self) -> dict[float, set[str]]:
        """The spellings of each number that has several, such as `1.1` and `1.10`."""
        numbers, counts = np.unique(self.numbers[~np.isnan(self.numbers)], return_counts=True)
        found: dict[float, set[str]] = {}
        for code in np.flatnonzero(np.isin(self.numbers, numbers[counts > 1])):
            if isinstance(item := self.items[code], str):
                found.setdefault(float(self.numbers[code]), set()).add(item)
        return {value: texts for value, texts in found.items() if len(texts) > 1}


@record
class Lineage:
    """The `data` tables that a collection comes from, and the row of each that is behind each of its elements."""

    find: Callable[[], Sequence[tuple[str, Ints]]]
    sampled: bool = False  # one of them has a `design`

    @cached_property
    def rows(self) -> Sequence[tuple[str, Ints]]:
        return self.find()


@record
class Labels:
    """The labels along one dimension, made on demand; by default the positions from 1."""

    size: int
    make: Callable[[], Array] | None = None
    keyed: bool = False  # text values, by which two vectors meet
    indicator: bool = False  # levels from `onehot`
    place: Callable[[int], str] | None = None  # for a table's rows, the file and line of each
    lineage: Lineage | None = None

    @cached_property
    def values(self) -> Array:
        made = self.make() if self.make else Array(np.arange(1.0, self.size + 1))
        return Array(made.data.reshape(self.size), (), (Labels(self.size),), made.levels)

    @cached_property
    def texts(self) -> list[str]:
        return list(map(show, self.values.scalars().tolist()))


@record
class Array:
    """`data` is numbers, conditions, or codes into `levels`."""

    data: Data
    axes: Axes = ()
    dims: tuple[Labels, ...] = ()
    levels: Levels | None = None
    faults: Faults | None = None
    spellings: Callable[[], Mapping[float, str]] | None = None  # of numbers that come straight from a file's column

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.dims)

    @property
    def saving(self) -> int:
        """How many elements share a cell of memory when it is rearranged: a sparse vector is moved as one number."""
        return data.source.shape[1] if isinstance(data := cast(object, self.data), SparseData) else 1

    @property
    def codes(self) -> Ints:
        """Each element's fault, or 0."""
        return self.faults.codes if self.faults else np.broadcast_to(np.int64(0), self.data.shape)

    def arranged(self, function: Callable[[Data], Data], axes: Axes, dims: tuple[Labels, ...]) -> Array:
        """The elements moved about by `function`, each with its fault."""
        faults = self.faults and Faults(np.asarray(function(self.faults.codes)), self.faults.causes)
        return Array(as_data(function(self.data)), axes, dims, self.levels, faults, self.spellings)

    def on(self, axes: Axes, dims: tuple[Labels, ...] | None = None, saving: int = 1) -> Array:
        """A view broadcast to `axes`, which include its own; a scalar also broadcasts to `dims`.

        `saving` is that of an array which the view is to meet.
        """
        dims = self.dims if dims is None else dims
        if axes == self.axes and len(dims) == len(self.dims):
            return self if dims == self.dims else replace(self, dims=dims)
        order = [self.axes.index(axis) for axis in axes if axis in self.axes]
        order += range(len(self.axes), self.data.ndim)
        padded = [axis.size if axis in self.axes else 1 for axis in axes] + list(self.shape or [1] * len(dims))
        shape = sizes(axes) + tuple(dim.size for dim in dims)
        check_cells(math.prod(shape) // max(saving, self.saving))
        return self.arranged(lambda data: np.broadcast_to(data.transpose(order).reshape(padded), shape), axes, dims)

    def flat(self, axes: Axes) -> Data:
        """The data with one leading dimension for all the iterations of `axes`."""
        return self.on(axes).data.reshape(count(axes), *self.shape)

    def scalars(self) -> Data:
        """The data with codes replaced by what they stand for."""
        if self.levels is None:
            return self.data.astype(float, copy=False)
        return np.asarray(np.array([*self.levels.items, ""], object)[self.data], object)

    def flagged(self, where: Data, error: Callable[[int], MaxentError], *, tolerated: bool = False) -> Array:
        """With a fault at each element of `where`; `error` gets its position in `where`, flattened."""
        faults = mark(np.asarray(where), Cause(error, tolerated))
        if faults is None:
            return self
        padded = faults.codes.reshape(faults.codes.shape + (1,) * (self.data.ndim - faults.codes.ndim))
        return replace(self, faults=merge(self.data.shape, self.faults, Faults(padded, faults.causes)))

    def inheriting(self, *sources: Array) -> Array:
        """With a fault throughout each iteration in which any component of a source has one."""
        marks = []
        for source in sources:
            if source.faults:
                worst = np.abs(source.faults.codes).max(tuple(range(len(source.axes), source.data.ndim)), initial=0)
                marks.append(Faults(Array(worst, source.axes).on(self.axes, self.dims).data, source.faults.causes))
        return replace(self, faults=merge(self.data.shape, self.faults, *marks)) if marks else self

    def computed(self) -> Array:
        """Raises the first fault that is more than a missing cell, which a table or a `param` may hold."""
        replace(self, faults=faults_of(lambda codes: np.maximum(codes, 0), self)).checked()
        return self

    def checked(self) -> Array:
        """Raises the first fault, if there is one."""
        error = self.faults and self.faults.first()
        if error:
            raise error
        return replace(self, faults=None) if self.faults else self


def faults_of(function: Callable[..., Ints], *arrays: Array) -> Faults | None:
    """The faults whose codes are this function of the arrays' codes."""
    faults = [array.faults for array in arrays]
    return recoded(function(*(array.codes for array in arrays)), faults) if any(faults) else None


def sizes(axes: Axes) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def count(axes: Axes) -> int:
    return math.prod(sizes(axes))


def union(*groups: Iterable[Axis]) -> Axes:
    return tuple(dict.fromkeys(axis for group in groups for axis in group))


def check_cells(cells: int) -> None:
    limits.check(cells, limits.CELLS, "numbers at once")


def number(value: float) -> Array:
    return Array(np.asarray(float(value)))


def text(value: str) -> Array:
    return Array(np.asarray(0), levels=Levels.of([value]))


def vector(items: Data | Sequence[Scalar], labels: Labels | None = None) -> Array:
    """A vector, or from more dimensions a matrix, of numbers or of texts."""
    if isinstance(items, np.ndarray) or not any(isinstance(item, str) for item in items):
        data = np.asarray(items, float)
        return Array(data, (), (labels or Labels(len(data)), *map(Labels, data.shape[1:])))
    codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
    return Array(np.array([codes[item] for item in items]), (), (labels or Labels(len(items)),), Levels.of(codes))


def descended(places: Iterable[tuple[Labels, Array]], axes: Axes) -> Lineage | None:
    """Of the iterations of `axes`, which are at these positions in some collections."""
    known = [(labels.lineage, at) for labels, at in places if labels.lineage]

    def lineage() -> list[tuple[str, Ints]]:
        return [(name, np.append(rows, 0)[at.flat(axes)]) for own, at in known for name, rows in own.rows]

    return Lineage(lineage, any(own.sampled for own, _ in known)) if known else None


def show(value: Scalar) -> str:
    return value if isinstance(value, str) else f"{value + 0.0:.15g}"


def enumerated(axes: Axes, dims: tuple[Labels, ...] = ()) -> Array:
    """0, 1, 2, ... through all the iterations and components."""
    shape = sizes(axes) + tuple(dim.size for dim in dims)
    check_cells(math.prod(shape))
    return Array(np.arange(math.prod(shape)).reshape(shape), axes, dims)


def unravel(axes: Axes, flat: Array) -> dict[Axis, Array]:
    """For `take`: the position on each of `axes` of the iterations that `flat` numbers."""
    if len(axes) <= 1:
        return dict.fromkeys(axes, flat)
    positions = np.unravel_index(flat.data, [max(size, 1) for size in sizes(axes)])
    return {axis: Array(np.asarray(at), flat.axes) for axis, at in zip(axes, positions, strict=True)}


def take(array: Array, indices: Mapping[Axis, Array]) -> Array:
    """Indexing by arrays: each axis in `indices` is replaced by the axes of its index."""
    used = tuple(axis for axis in array.axes if axis in indices)
    if not used:
        return array
    new = union(*(indices[axis].axes for axis in used))
    shared = tuple(axis for axis in array.axes if axis in new and axis not in indices)
    rest = tuple(axis for axis in array.axes if axis not in used + shared)
    if (
        len(used) == len(new) == 1
        and not shared
        and new[0].size == used[0].size
        and indices[used[0]] is new[0].positions
    ):
        return replace(array, axes=tuple(new[0] if axis is used[0] else axis for axis in array.axes))
    check_cells(count(new + rest) * math.prod(array.shape) // array.saving)
    key = tuple((indices[axis] if axis in used else axis.positions).on(new).data for axis in used + shared)
    source = array.on(used + shared + rest)
    if 0 in sizes(used):  # the array is empty, so every index is a fault
        shape = sizes(new + rest) + array.shape
        return source.arranged(lambda data: np.zeros(shape, data.dtype), new + rest, array.dims)
    return source.arranged(lambda data: data[key], new + rest, array.dims)


def unfolded(array: Array, axis: Axis, dim: int = 0) -> Array:
    """A view in which a dimension of the value has become `axis`."""
    rank = len(array.axes)
    dims = array.dims[:dim] + array.dims[dim + 1 :]
    return array.arranged(lambda data: np.moveaxis(data, rank + dim, rank), (*array.axes, axis), dims)


def folded(array: Array, axis: Axis, labels: Labels) -> Array:
    """A view in which `axis` has become the value's first dimension."""
    outer = tuple(other for other in array.axes if other is not axis)
    return replace(array.on((*outer, axis)), axes=outer, dims=(labels, *array.dims))
