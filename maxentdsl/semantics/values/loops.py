"""Collections, and the iterations of `for` clauses over them.

Independent clauses are separate axes. A `where`, or a collection that differs between iterations, replaces the axes
that it involves by one flat axis, onto which the variables in scope are lifted.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import (
    Array,
    Axes,
    Axis,
    Labels,
    count,
    descended,
    enumerated,
    sizes,
    take,
    union,
    unravel,
)
from maxentdsl.semantics.values.faults import recoded
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import (
    Elementwise,
    Indices,
    Lazy,
    NeedsSolution,
    Scattered,
    Value,
    describe,
    dims_of,
    lift,
    undistributed,
)
from maxentdsl.semantics.values.pointwise import both, operand
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import join, joined
from maxentdsl.semantics.values.vectors import collect, pick


def labels_of(collection: Value) -> Labels:
    if isinstance(collection, Frame):
        return collection.labels
    if isinstance(collection, Scattered):
        raise undistributed("this, which needs the whole collection in one place,")
    if not dims_of(collection):
        raise SpecError(f"a collection is needed here, and this is {describe(collection)}")
    return dims_of(collection)[0]


def element(collection: Value, position: Array, before: Array | None = None) -> Value:
    if isinstance(collection, Scattered):  # only its type is wanted, for the specimen of a random row
        collection = collection.blank
    if not isinstance(collection, Frame):
        return pick(collection, position)
    return Row(collection, position) if before is None else Row(collection, position, before=before)


def loop_labels(collection: Value) -> Labels:
    """A loop over plain values is labelled by them; any other by the collection's own labels."""
    labels = labels_of(collection)
    if isinstance(collection, Array) and collection.data.ndim == 1:
        keyed = bool(collection.levels and collection.levels.textual)
        return Labels(labels.size, lambda: collection, keyed, place=labels.place, lineage=labels.lineage)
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
    outer: Mapping[Axis, Array] = field(default_factory=dict)  # its position on each enclosing axis merged into it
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
            run, position = collection.places(axes)
            if (length := collection.length).faults:
                loop = self.masked(replace(length, data=np.ones(length.data.shape, bool)))
            loop, indices = loop.narrowed(axes, run)
            at, before, collection = Array(position, loop.axes), take(collection.start, indices), collection.pool
        else:
            collection = collection.array() if isinstance(collection, Elementwise) else collection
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
        keep = (replace(test, data=test.data | (test.codes != 0)) if test.faults else test).on(axes)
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
        return Labels(count(self.axes), make, keyed, lineage=descended(self.places, self.axes))

    def place(self, iteration: int) -> str:
        """Where an iteration is, for a message: a file's line, or a loop value."""
        found = [(labels, int(at.flat(self.axes)[iteration])) for labels, at in self.places]
        return "; ".join(labels.place(at) if labels.place else f"at {labels.texts[at]}" for labels, at in found)

    def settled(self, role: str) -> None:
        """Raises unless the iterations can be listed: no unknown decides them, and no table is in parts."""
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
    weights: Array | None = None  # how many times each iteration counts in a sum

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
    if isinstance(item, Ragged):
        item = item.array()
    if loop.scattered:
        if loop.axes:
            raise undistributed("a list with a second `for`")
        return loop.scattered.holding(item, loop.mask)
    if isinstance(item, Scattered):
        raise undistributed("a list of whole columns or tables")
    is_row = isinstance(item.specimen if isinstance(item, Lazy) else item, Row)
    if is_row and isinstance(item, Lazy):
        raise (SpecError if item.random else NeedsSolution)("the rows of a table cannot depend on an unknown")
    if not loop.outer or isinstance(loop.mask, Lazy):
        loop.settled("a list")
    flat = loop.flattened(item.axes if is_row or loop.outer else ())
    item, axis = flat.lift(item), flat.segments.axis
    labels = flat.loop.labels()
    pool = item.table(axis, labels.lineage) if isinstance(item, Row) else collect(item, axis=axis, labels=labels)
    if not flat.slot.axes:
        return pool
    return Ragged(pool, flat.per_segment(flat.segments.starts), flat.lengths())
