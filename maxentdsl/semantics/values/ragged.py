"""Collections that differ between iterations, as runs of one pool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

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
from maxentdsl.semantics.values.graph import (
    Elementwise,
    Indices,
    Operation,
    Value,
    dims_of,
    known_array,
    lift,
    specimen,
)
from maxentdsl.semantics.values.pointwise import combine, meet, operand
from maxentdsl.semantics.values.text_keys import coded, locate, numeric, ramps
from maxentdsl.semantics.values.trace import Traced
from maxentdsl.semantics.values.vectors import along, collect, no_component, pick, sorted_levels, splice


@record
class Ragged(Elementwise):
    """`length` elements of `pool` from `start`.

    Where it is not known which elements there are, `length` has a fault, and is at least 1 for a loop to carry it.
    """

    pool: Value
    start: Array
    length: Array

    noun = "a collection whose length varies"

    @staticmethod
    def of(vector: Value) -> Ragged:
        axes, width = vector.axes, dims_of(vector)[0].size
        pool = components(vector, np.arange(count(axes) * width), axes) if axes else vector
        return Ragged(pool, Array(np.asarray(enumerated(axes).data * width), axes), Array(np.asarray(width)))

    @staticmethod
    def packed(pool: Value, length: Array) -> Ragged:
        """With its runs end to end."""
        counts = length.data.ravel()
        return Ragged(pool, Array((np.cumsum(counts) - counts).reshape(length.data.shape), length.axes), length)

    @property
    def axes(self) -> Axes:
        return union(self.start.axes, self.length.axes)

    def taken(self, indices: Indices) -> Ragged:
        return Ragged(self.pool, take(self.start, indices), take(self.length, indices))

    @property
    def traced(self) -> bool:
        return isinstance(self.pool, Traced)

    @property
    def varies(self) -> bool:
        return bool(self.length.data.size and np.ptp(self.length.data))

    def places(self, axes: Axes) -> tuple[Ints, Ints]:
        """Of all the elements in the iterations of `axes`: the iteration, and the place in the pool."""
        return ramps(self.start.flat(axes), self.length.flat(axes))

    def labels_at(self, places: Ints) -> Array:
        values = dims_of(self.pool)[0].values
        return Array(values.data[places], levels=values.levels)

    @cached_property
    def labels(self) -> Labels | None:
        """If they are texts that vectors meet by, and the same in every iteration."""
        if self.varies or not is_keyed(self) or not count(self.axes):
            return None
        found = self.labels_at(self.places(self.axes)[1].reshape(count(self.axes), -1))
        first = replace(found, data=found.data[0])
        return Labels(len(first.data), lambda: first, keyed=True) if (found.data == first.data).all() else None

    def array(self) -> Array:
        if self.varies or not isinstance(self.pool, Array):
            self.length.checked()
            raise self.refusal()
        axis = Axis(int(self.length.data.max(initial=0)))
        at = Array(self.start.data[..., None] + axis.positions.data, (*self.start.axes, axis))
        whole = operand(collect(pick(self.pool, at), axis=axis, labels=self.labels or Labels(axis.size)))
        return whole.on(union(whole.axes, self.axes)).inheriting(self.length)

    def refusal(self) -> SpecError:
        return SpecError(f"{self.noun} cannot be used here", hint="Loop over it, or reduce it, as by `sum`.")

    def position(self, index: Array) -> Array:
        """In the pool, of the element with this label, or at this position from 1."""
        asked, length, owner = meet([index, self.length, enumerated(self.axes)])
        if asked.levels and (not asked.levels.codes or self.labels_at(self.places(self.axes)[1]).levels):
            run, places = self.places(self.axes)
            first = locate([(asked, self.labels_at(places)), (owner, Array(run))])
            found = np.append(places, -1)[first]
        else:
            k = numeric(asked)
            inside = (k.data >= 1) & (k.data <= length.data) & (k.data == np.floor(k.data))
            found = np.where(inside, combine(np.add, [k, self.start]).data - 1, -1).astype(int)

        def error(at: int) -> SpecError:
            places = self.start.flat(asked.axes)[at] + np.arange(length.data.flat[at])
            return no_component(asked.scalars().flat[at], Labels(len(places), lambda: self.labels_at(places)))

        return Array(np.asarray(np.maximum(found, 0)), asked.axes).inheriting(asked, length).flagged(found < 0, error)

    def irregular(self, arguments: Sequence[Value]) -> bool:
        """Whether, beside these, no plain vector can stand for it."""
        sampled = any(labels.lineage and labels.lineage.sampled for labels in dims_of(self.pool))
        return sampled or self.varies or (is_keyed(self) and not self.labels and sum(map(is_keyed, arguments)) > 1)

    def applied(self, operation: Operation, arguments: Sequence[Value], options: Mapping[str, Any]) -> Value | None:
        """On each element, beside numbers and collections of the same lengths."""
        if not operation.componentwise or len(dims_of(self.pool)) != 1 or not self.irregular(arguments):
            return None
        arguments = [Ragged.of(each) if dims_of(each) else each for each in arguments]
        axes, raggeds = union(*(each.axes for each in arguments)), [a for a in arguments if isinstance(a, Ragged)]
        length = self.length.on(axes).inheriting(*(each.length for each in raggeds))
        if any(len(dims_of(a.pool)) != 1 or (a.length.on(axes).data != length.data).any() for a in raggeds):
            raise SpecError(f"{self.noun} combines only with numbers, and with collections of the same lengths")
        lead = max(raggeds, key=is_keyed)
        run, own = lead.places(axes)
        axis = Axis(len(run))
        indices = unravel(axes, Array(run, (axis,)))
        items = [
            pick(each.pool, Array(each.matching(lead, axes), (axis,)))
            if isinstance(each, Ragged)
            else lift(each, indices)
            for each in arguments
        ]
        lineage = descended([(dims_of(lead.pool)[0], Array(own, (axis,)))], (axis,))
        labels = Labels(axis.size, lambda: lead.labels_at(own), is_keyed(lead), lineage=lineage)
        return Ragged.packed(collect(operation(*items, **options), axis=axis, labels=labels), length)

    def matching(self, other: Ragged, axes: Axes) -> Ints:
        """The places of the elements that meet the other's: by label, if both have distinct texts."""
        run, places = self.places(axes)
        if other is self or not (is_keyed(self) and is_keyed(other)):
            return places
        mine, theirs = self.labels_at(places), other.labels_at(other.places(axes)[1])

        def first(sought: Array, known: Array) -> Ints:
            return locate([(sought, known), (Array(run), Array(run))])

        if any((first(each, each) != np.arange(len(run))).any() for each in (mine, theirs)):
            return places
        order = first(theirs, mine)
        if (order < 0).any():
            stray = theirs.scalars()[order.argmin()]
            raise SpecError(f"these vectors meet by label, and their labels differ: only one has {stray}")
        matched: Ints = places[order]
        return matched


def is_keyed(value: Value) -> bool:
    dims = dims_of(value.pool if isinstance(value, Ragged) else value)
    return bool(dims) and dims[0].keyed


def spliced(items: Sequence[Value], names: tuple[str, ...]) -> Ragged | None:
    """`[a, b, v]` for numbers and vectors, if the length of some vector differs between iterations."""
    pools = [item.pool if isinstance(item, Ragged) else item for item in items]
    varies = any(isinstance(item, Ragged) and item.varies for item in items)
    if not varies or not all(isinstance(specimen(pool), Array) and len(dims_of(pool)) <= 1 for pool in pools):
        return None
    parts = [
        item if isinstance(item, Ragged) else Ragged.of(splice(item, names=(name,)))
        for item, name in zip(items, names, strict=True)
    ]
    axes = union(*(part.axes for part in parts))
    offsets = np.cumsum([0, *(dims_of(part.pool)[0].size for part in parts[:-1])])
    starts = np.stack([part.start.flat(axes) for part in parts], 1) + offsets
    lengths = np.stack([part.length.flat(axes) for part in parts], 1)
    pool = components(splice(*(part.pool for part in parts), names=names), ramps(starts.ravel(), lengths.ravel())[1])
    length = Array(lengths.sum(1).reshape(sizes(axes)), axes).inheriting(*(part.length for part in parts))
    return Ragged.packed(pool, length)


def components(vector: Value, chosen: Ints, axes: Axes = ()) -> Value:
    """Some components with their labels, by flat position among those of all the iterations of `axes`."""
    (item, axis), flat, own = along(vector), Axis(len(chosen)), dims_of(vector)[0]
    indices = unravel((*axes, axis), Array(chosen, (flat,)))
    lineage = descended([(own, indices[axis])], (flat,))
    labels = Labels(flat.size, lambda: operand(pick(own.values, indices[axis])), own.keyed, lineage=lineage)
    return collect(lift(item, indices), axis=flat, labels=labels)


def levels(column: Value) -> Value:
    """The distinct values, sorted, of a column that may differ between iterations."""
    if not isinstance(column, Ragged) and not (isinstance(column, Array) and column.axes and len(column.dims) == 1):
        return sorted_levels(column)
    runs = column if isinstance(column, Ragged) else Ragged.of(column)
    pool, axes = known_array(runs.pool, "the column of levels"), runs.axes
    if pool.axes or len(pool.dims) != 1:
        raise SpecError("levels need a column or a vector, and this is a list of vectors")
    runs.length.checked()
    run, places = runs.places(axes)
    cells = pool.arranged(lambda data: data[places], (), (Labels(len(places)),))
    known, present = sorted_levels(cells), cells.codes == 0
    codes, found = coded(replace(cells, data=cells.data[present]))
    rank = {item: position for position, item in enumerate(known.scalars().tolist())}
    ranks, width = np.array([rank.get(item, 0) for item in found.items], int)[codes], max(len(rank), 1)
    run, ranks = np.divmod(np.unique(run[present] * width + ranks), width)
    length = Array(np.bincount(run, minlength=count(axes)).reshape(sizes(axes)), axes)
    return Ragged.packed(components(known, ranks), length)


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
