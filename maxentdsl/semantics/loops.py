"""Collections, and the iterations of `for` clauses over them.

Independent clauses are separate axes. A `where`, or a collection that differs between iterations, replaces the axes
that it involves by one flat axis, onto which the variables in scope are lifted.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics import limits, pointwise
from maxentdsl.semantics.array import (
    Array,
    Axes,
    Axis,
    Labels,
    count,
    enumerated,
    show,
    sizes,
    take,
    union,
    unravel,
)
from maxentdsl.semantics.faults import recoded
from maxentdsl.semantics.frames import Frame, Row
from maxentdsl.semantics.pointwise import Arrayable, both, combine, meet, operand
from maxentdsl.semantics.texts import join, joined, ramps
from maxentdsl.semantics.values import (
    Elementwise,
    Indices,
    Lazy,
    NeedsSolution,
    Scattered,
    Value,
    describe,
    dims_of,
    lift,
    specimen,
    undistributed,
)
from maxentdsl.semantics.vectors import along, collect, pick, splice


@record
class Ragged(Arrayable, Elementwise):
    """A collection that differs between iterations: `length` elements of `pool` from `start`.

    Where it is not known which elements there are, `length` has a fault, and is at least 1 for a loop to carry it.
    """

    pool: Value
    start: Array
    length: Array

    noun = "a collection whose length varies"

    @property
    def axes(self) -> Axes:
        return union(self.start.axes, self.length.axes)

    def taken(self, indices: Indices) -> Ragged:
        return Ragged(self.pool, take(self.start, indices), take(self.length, indices))

    @property
    def varies(self) -> bool:
        return bool(self.length.data.size and np.ptp(self.length.data))

    def applied(
        self, operation: Callable[..., Value], arguments: Sequence[Value], options: Mapping[str, Any]
    ) -> Value | None:
        """On each element, beside numbers and collections of the same lengths. Equal lengths make a plain vector."""
        if operation.__module__ != pointwise.__name__ or not self.varies or len(dims_of(self.pool)) != 1:
            return None
        axes, raggeds = union(*(each.axes for each in arguments)), [a for a in arguments if isinstance(a, Ragged)]
        length = self.length.on(axes).inheriting(*(each.length for each in raggeds))
        counts = length.flat(axes)
        if any(map(dims_of, arguments)) or any((each.length.flat(axes) != counts).any() for each in raggeds):
            raise SpecError(f"{self.noun} combines only with numbers, and with collections of the same lengths")
        (run, offset), axis = ramps(np.zeros_like(counts), counts), Axis(int(counts.sum()))
        indices = unravel(axes, Array(run, (axis,)))

        def place(each: Ragged) -> Array:
            return Array(each.start.flat(axes)[run] + offset, (axis,))

        items = [element(a.pool, place(a)) if isinstance(a, Ragged) else lift(a, indices) for a in arguments]
        labels = Labels(axis.size, lambda: operand(pick(labels_of(self.pool).values, place(self))))
        pool = collect(operation(*items, **options), axis=axis, labels=labels)
        return Ragged(pool, Array((np.cumsum(counts) - counts).reshape(sizes(axes)), axes), length)

    def array(self) -> Array:
        lengths = np.unique(self.length.data)
        if self.varies or not isinstance(self.pool, Array):
            self.length.checked()
            raise SpecError(f"{self.noun} can only be looped over or reduced, as by `sum`")
        axis = Axis(int(lengths.sum()))
        at = Array(self.start.data[..., None] + axis.positions.data, (*self.start.axes, axis))
        return operand(collect(pick(self.pool, at), axis=axis, labels=Labels(axis.size))).inheriting(self.length)

    def at(self, position: Array) -> Value:
        """The element at a position from 1."""
        asked, length = meet([position, self.length])
        inside = (asked.data >= 1) & (asked.data <= length.data) & (asked.data == np.floor(asked.data))

        def error(at: int) -> SpecError:
            cause = f"there is no position {show(asked.data.flat[at])}"
            return SpecError(f"{cause}: positions run from 1 to {length.data.flat[at]}")

        sound = replace(asked, data=np.asarray(inside)).inheriting(length).flagged(~inside, error)
        found = combine(lambda ok, start, k: np.where(ok, start + k - 1, 0).astype(int), [sound, self.start, asked])
        return element(self.pool, found, self.start)


def spliced(items: Sequence[Value], names: tuple[str, ...]) -> Ragged | None:
    """`[a, b, v]` for numbers and vectors, if the length of some vector differs between iterations."""
    pools = [item.pool if isinstance(item, Ragged) else item for item in items]
    varies = any(isinstance(item, Ragged) and item.varies for item in items)
    if not varies or not all(isinstance(specimen(pool), Array) and len(dims_of(pool)) <= 1 for pool in pools):
        return None
    axes = union(*(each.axes for each in (*items, *pools)))
    parts, starts, lengths = list[Value](), [], []
    for item, pool, name in zip(items, pools, names, strict=True):
        own = pool if dims_of(pool) else splice(pool, names=(name,))
        width = labels_of(own).size
        start = sum(labels_of(part).size for part in parts) + np.arange(count(axes)) * (width if own.axes else 0)
        starts.append(start + item.start.flat(axes) if isinstance(item, Ragged) else start)
        lengths.append(item.length.flat(axes) if isinstance(item, Ragged) else np.full(count(axes), width))
        parts.append(components(own, np.arange(count(axes) * width), axes) if own.axes else own)
    _, at = ramps(np.ravel(starts, "F"), np.ravel(lengths, "F"))
    total = np.sum(lengths, 0)
    first, length = (Array(each.reshape(sizes(axes)), axes) for each in (np.cumsum(total) - total, total))
    length = length.inheriting(*(item.length for item in items if isinstance(item, Ragged)))
    return Ragged(components(splice(*parts, names=names), at), first, length)


def components(vector: Value, chosen: Ints, axes: Axes = ()) -> Value:
    """Some components with their labels, by flat position among those of all the iterations of `axes`."""
    (item, axis), flat = along(vector), Axis(len(chosen))
    indices = unravel((*axes, axis), Array(chosen, (flat,)))
    labels = Labels(flat.size, lambda: operand(pick(labels_of(vector).values, indices[axis])))
    return collect(lift(item, indices), axis=flat, labels=labels)


def labels_of(collection: Value) -> Labels:
    if isinstance(collection, Frame):
        return collection.labels
    if isinstance(collection, Scattered):
        raise undistributed("this, which needs the whole collection in one place,")
    if not dims_of(collection):
        raise SpecError(f"a collection is needed here, and this is {describe(collection)}")
    return dims_of(collection)[0]


def element(collection: Value, position: Array, before: Array | None = None) -> Value:
    if isinstance(collection, Scattered):  # only a specimen asks
        collection = collection.blank
    if not isinstance(collection, Frame):
        return pick(collection, position)
    return Row(collection, position) if before is None else Row(collection, position, before=before)


def loop_labels(collection: Value) -> Labels:
    """A loop over plain values is labelled by them; any other by the collection's own labels."""
    labels = labels_of(collection)
    if isinstance(collection, Array) and collection.data.ndim == 1:
        keyed = bool(collection.levels and collection.levels.textual)
        return Labels(labels.size, lambda: collection, keyed, place=labels.place)
    return replace(labels, keyed=False, indicator=False) if labels.keyed or labels.indicator else labels


@record
class Segments:
    """A flat axis cut into runs, one for each outer iteration."""

    axis: Axis
    counts: Ints

    @property
    def starts(self) -> Ints:
        starts: Ints = np.cumsum(self.counts) - self.counts
        return starts

    @property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self.counts)), self.counts)


@record
class Loop:
    """The iterations of some `for` clauses."""

    axes: Axes = ()  # its own, in `for` order
    outer: Mapping[Axis, Array] = field(
        default_factory=dict
    )  # enclosing axes that it absorbed, and where it is on each
    places: tuple[tuple[Labels, Array], ...] = ()  # for each clause, where it is in the collection
    mask: Value | None = None  # a `where` that waits for the unknowns, or that has faults
    scattered: Scattered | None = None  # a clause over a partitioned table, which has no axis and no place

    def over(self, collection: Value) -> tuple[Loop, Indices, Value]:
        """The loop with one more clause, what lifts earlier values into it, and the new variable's value."""
        indices: Indices = {}
        loop, before = self, None
        if isinstance(collection, Scattered):
            if self.scattered:
                raise undistributed("a second `for` over its rows")
            rows = collection.entered()
            return replace(self.masked(rows.mask) if rows.mask else self, scattered=rows), indices, rows.item
        if isinstance(collection, Ragged):
            axes = self.among(collection.axes)
            run, position = ramps(collection.start.flat(axes), collection.length.flat(axes))
            if (length := collection.length).faults:
                loop = self.masked(replace(length, data=np.ones(length.data.shape, bool)))
            loop, indices = loop.narrowed(axes, run)
            at, before, collection = Array(position, loop.axes), take(collection.start, indices), collection.pool
        else:
            axis = Axis(labels_of(collection).size)
            loop, at = replace(self, axes=(*self.axes, axis)), axis.positions
        loop = replace(loop, places=(*loop.places, (loop_labels(collection), at)))
        return loop, indices, element(collection, at, before)

    def among(self, axes: Axes) -> Axes:
        """Those of `axes` that enclose the loop, then all of its own."""
        return (*(axis for axis in axes if axis not in self.axes), *self.axes)

    def narrowed(self, axes: Axes, chosen: Ints) -> tuple[Loop, dict[Axis, Array]]:
        """Some iterations of `axes`, by flat position, on one new axis."""
        flat = Axis(len(chosen))
        indices = unravel(axes, Array(chosen, (flat,)))
        outer = {axis: take(at, indices) for axis, at in self.outer.items()}
        outer |= {axis: at for axis, at in indices.items() if axis not in self.axes}
        places = tuple((labels, take(at, indices)) for labels, at in self.places)
        return Loop((flat,), outer, places, self.mask and lift(self.mask, indices), self.scattered), indices

    def where(self, condition: Value) -> tuple[Loop, Indices]:
        if isinstance(condition, Lazy) or self.scattered:
            return self.masked(condition), {}
        test = operand(condition)
        axes = self.among(test.axes)
        keep = test if test.faults is None else replace(test, data=test.data | (test.faults.codes != 0))
        keep = keep.on(axes)
        limits.check(int(np.count_nonzero(keep.data)), limits.PAIRS, "iterations")
        return (self.masked(keep) if test.faults else self).narrowed(axes, np.flatnonzero(keep.data))

    def masked(self, condition: Value) -> Loop:
        return replace(self, mask=condition if self.mask is None else both(self.mask, condition))

    def joined(self, pairs: Sequence[tuple[Array, Array]]) -> tuple[Loop, Indices]:
        """The iterations in which each pair is equal, found without forming the product of the two sides' axes."""
        left, right = (union(*(pair[side].axes for pair in pairs)) for side in (0, 1))
        axes = self.among(left + right)
        rest = tuple(axis for axis in axes if axis not in left + right)
        i, j = join([(a.on(left), b.on(right)) for a, b in pairs])
        limits.check(len(i) * count(rest), limits.PAIRS, "iterations")
        found = Axis(len(i))
        at = unravel(left, Array(i, (found,))) | unravel(right, Array(j, (found,))) | {a: a.positions for a in rest}
        chosen = np.ravel_multi_index([at[axis].flat((found, *rest)) for axis in axes], [s or 1 for s in sizes(axes)])
        return self.narrowed(axes, np.sort(chosen))

    def flattened(self, absorb: Axes = ()) -> Flat:
        """The loop on one axis, grouped by outer iteration; the enclosing axes among `absorb` count as outer."""
        loop, steps = self, []
        axes = self.among(absorb)
        if axes != self.axes or len(axes) != 1:
            limits.check(count(axes), limits.PAIRS, "iterations")
            loop, indices = self.narrowed(axes, np.arange(count(axes)))
            steps.append(indices)
        outer = tuple(loop.outer)
        counts = np.array([loop.axes[0].size])
        if outer:
            owners = take(enumerated(outer), loop.outer).flat(loop.axes)
            counts = np.bincount(owners, minlength=count(outer))
            if (np.diff(owners) < 0).any():
                loop, indices = loop.narrowed(loop.axes, np.argsort(owners, kind="stable"))
                steps.append(indices)
        return Flat(loop, tuple(steps), Segments(loop.axes[0], counts), enumerated(outer))

    def labels(self) -> Labels:
        """One for each iteration, in `for` order."""

        def make() -> Array:
            parts = [operand(pick(labels.values, at)) for labels, at in self.places]
            return joined([Array(part.flat(self.axes), levels=part.levels) for part in parts])

        keyed = len(self.places) == 1 and self.places[0][0].keyed
        return Labels(count(self.axes), make, keyed)

    def place(self, iteration: int) -> str:
        """Where an iteration is, for a message: a file's line, or a loop value."""
        found = [(labels, int(at.flat(self.axes)[iteration])) for labels, at in self.places]
        return "; ".join(labels.place(at) if labels.place else f"at {labels.texts[at]}" for labels, at in found)

    def settled(self, role: str) -> None:
        """Raises unless it is known, here and now, which iterations there are."""
        if self.scattered:
            raise undistributed(f"{role} for each row")
        if isinstance(self.mask, Lazy):
            error = SpecError if self.mask.random else NeedsSolution
            hint = "Put the condition inside the expression: `value if condition else 0`."
            raise error(f"the `where` of {role} cannot depend on an unknown", self.mask.span, hint)
        if self.mask is not None:
            operand(self.mask).checked()


@record
class Flat:
    """A flattened loop. `slot` says which of the segments belongs to each outer iteration."""

    loop: Loop
    steps: tuple[Indices, ...]
    segments: Segments
    slot: Array

    def lift(self, value: Value) -> Value:
        for indices in self.steps:
            value = lift(value, indices)
        return value

    def per_segment(self, values: Ints) -> Array:
        return Array(np.asarray(values[self.slot.data]), self.slot.axes)

    def lengths(self) -> Array:
        """Of the segments, with the faults of a known `where`."""
        lengths, mask = self.per_segment(self.segments.counts), self.loop.mask
        if mask is None or not (faults := operand(mask).on((self.segments.axis,)).faults):
            return lengths
        codes = np.zeros(len(self.segments.counts), np.int64)
        np.maximum.at(codes, self.segments.owners, np.abs(faults.codes))
        return replace(lengths, faults=recoded(codes[self.slot.data], [faults]))


def gather(item: Value, loop: Loop) -> Value:
    """The comprehension `[item for ...]`: a vector, a matrix, a table, or `Ragged` ones."""
    if loop.scattered:
        if loop.axes:
            raise undistributed("a list with a second `for`")
        return loop.scattered.holding(item.array() if isinstance(item, Arrayable) else item, loop.mask)
    if isinstance(item, Scattered):
        raise undistributed("a list of whole columns or tables")
    is_row = isinstance(item.specimen if isinstance(item, Lazy) else item, Row)
    if is_row and isinstance(item, Lazy):
        raise (SpecError if item.random else NeedsSolution)("the rows of a table cannot depend on an unknown")
    if isinstance(item, Arrayable):
        item = item.array()
    if not loop.outer or isinstance(loop.mask, Lazy):
        loop.settled("a list")
    flat = loop.flattened(item.axes if is_row or loop.outer else ())
    item, axis = flat.lift(item), flat.segments.axis
    pool = item.table(axis) if isinstance(item, Row) else collect(item, axis=axis, labels=flat.loop.labels())
    if not flat.slot.axes:
        return pool
    return Ragged(pool, flat.per_segment(flat.segments.starts), flat.lengths())


def integers(first: Array, last: Array) -> Value:
    """`first..last`, whose ends are finite whole numbers or faults."""
    axes = union(first.axes, last.axes)
    low, high = first.on(axes).data, last.on(axes).data
    faults = enumerated(axes).inheriting(first, last).faults if first.faults or last.faults else None
    if faults:
        sound = faults.codes == 0
        low, high = (np.where(sound, end, low[sound][0] if sound.any() else 0) for end in (low, high))
    least, most = (low.min(), high.max()) if low.size else (1, 0)
    limits.check(most - least + 1, limits.RANGE, "integers")
    values = least + np.arange(max(most - least + 1, 0), dtype=float)
    pool = Array(values, (), (Labels(len(values), lambda: Array(values)),))
    if not axes:
        return pool
    length = Array(np.maximum(high - low + 1, 0).astype(int), axes, faults=faults)
    return Ragged(pool, Array((low - least).astype(int), axes), length)
