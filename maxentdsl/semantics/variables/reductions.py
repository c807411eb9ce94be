"""Reductions over the iterations of a loop, component by component."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.semantics.values.array import Array, Axis, Data, Labels, number, take
from maxentdsl.semantics.values.faults import recoded
from maxentdsl.semantics.values.graph import (
    FIRST,
    Curvature,
    Lazy,
    Operation,
    Over,
    Value,
    lift,
    operation,
    specimen,
    undistributed,
)
from maxentdsl.semantics.values.loops import Flat, Loop, Segments
from maxentdsl.semantics.values.pointwise import (
    add,
    choose,
    compute,
    divide,
    equal,
    extreme,
    floor,
    multiply,
    operand,
    power,
    sqrt,
    subtract,
)
from maxentdsl.semantics.values.sparse_data import SparseData
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.trace import plain
from maxentdsl.semantics.values.vectors import pick
from maxentdsl.semantics.variables.partitioned import Partitioned
from maxentdsl.semantics.variables.partitioned_quantiles import column_quantiles


def fold(function: np.ufunc, data: Data, segments: Segments, empty: float) -> Data:
    """Reduces each segment of the first dimension."""
    if function is np.add and isinstance(stored := cast(object, data), SparseData):
        return stored.summed(segments.counts)
    if len(segments.counts) == 1:
        return np.asarray(function.reduce(data, 0, initial=empty, keepdims=True))
    filled = segments.counts > 0
    result = np.full((len(filled), *data.shape[1:]), empty, data.dtype)
    result[filled] = function.reduceat(data, segments.starts[filled], 0)
    return result


def by_segment(item: Value, slot: Array, segments: Segments, function: Callable[[Data], Data]) -> Array:
    """`function` turns a first dimension of iterations into one of segments."""
    array = numeric(operand(item))
    others = tuple(axis for axis in array.axes if axis is not segments.axis)
    array, axis = array.on((segments.axis, *others)), Axis(len(segments.counts))
    faults = None
    if array.faults:  # each segment keeps its earliest
        codes = np.abs(array.faults.codes)
        sound = int(codes.max()) + 1
        faults = recoded(fold(np.minimum, np.where(codes, codes, sound), segments, sound) % sound, [array.faults])
    with np.errstate(all="ignore"):
        return take(Array(function(array.data), (axis, *others), array.dims, None, faults), {axis: slot})


def gaps(item: Value, _: Array, *, segments: Segments, **options: Any) -> list[Value]:
    """The difference between the items of every two iterations."""
    return [subtract(item, lift(item, {segments.axis: Axis(segments.axis.size).positions}))]


@operation(linear=(FIRST,), over=Over.ITERATIONS, identity=0.0, increasing=True)
def total(item: Value, slot: Array, *, segments: Segments) -> Array:
    return by_segment(item, slot, segments, lambda data: fold(np.add, data, segments, 0.0))


@extreme(over=Over.ITERATIONS, identity=-np.inf, curvature=Curvature.CONVEX, kinks=gaps)
def greatest(item: Value, slot: Array, *, segments: Segments) -> Value:
    result = by_segment(item, slot, segments, lambda data: fold(np.maximum, data, segments, -np.inf))
    return nonempty(result, Array(np.asarray(segments.counts[slot.data]), slot.axes))


@extreme(over=Over.ITERATIONS, identity=np.inf, curvature=Curvature.CONCAVE, kinks=gaps)
def least(item: Value, slot: Array, *, segments: Segments) -> Value:
    result = by_segment(item, slot, segments, lambda data: fold(np.minimum, data, segments, np.inf))
    return nonempty(result, Array(np.asarray(segments.counts[slot.data]), slot.axes))


@operation(over=Over.ITERATIONS, identity=-np.inf, curvature=Curvature.CONVEX, increasing=True)
def log_total(item: Value, slot: Array, *, segments: Segments) -> Array:
    return by_segment(item, slot, segments, lambda data: fold(np.logaddexp, data.astype(float), segments, -np.inf))


@operation(over=Over.ITERATIONS, kinks=gaps)
def best(item: Value, slot: Array, *, segments: Segments, labels: Labels) -> Array:
    """The label of the first largest item."""

    def first_best(data: Data) -> Data:
        largest = fold(np.maximum, data, segments, -np.inf)[segments.owners]
        positions = np.arange(len(data)).reshape(-1, *[1] * (data.ndim - 1))
        return fold(np.minimum, np.where(data == largest, positions, len(data)), segments, len(data))

    found, values = by_segment(item, slot, segments, first_best), labels.values
    named = replace(found, data=np.asarray(np.append(values.data, -1)[found.data]), levels=values.levels)
    return named.flagged(found.data == labels.size, lambda _: SpecError("`argmax` has no numbers to choose from"))


@operation(over=Over.ITERATIONS)
def order_statistic(item: Value, *, segments: Segments) -> Array:
    """The items of each segment in rising order, as a vector that runs through all the segments."""
    array = numeric(operand(item))
    others = tuple(axis for axis in array.axes if axis is not segments.axis)
    array = array.on((*others, segments.axis))
    data = np.moveaxis(array.data, len(others), -1)
    order = np.lexsort((data, np.broadcast_to(segments.owners, data.shape)))
    data = np.moveaxis(np.take_along_axis(data, order, -1), -1, len(others))
    return Array(data, others, (Labels(segments.axis.size), *array.dims))


@operation()
def nonempty(value: Value, size: Value) -> Value:
    empty = operand(size).data == 0
    mark = plain(operand(size)).flagged(empty, lambda _: SpecError("this collection is empty"))
    return choose(replace(mark, data=np.ones(empty.shape, bool)), value, value) if mark.faults else value


def over_all(item: Value, flat: Flat, over_axes: Operation, function: np.ufunc) -> Value:
    """Reduces over the loop's axes, and then over the rows of its partitioned table, if it has one."""
    rows = flat.loop.scattered
    if rows is None or flat.loop.places or flat.loop.outer:
        item = over_axes(item, flat.slot, segments=flat.segments)
    return item if rows is None else rows.reduced(item, function)


def summed(item: Value, flat: Flat) -> Value:
    if weights := flat.weights:
        item, present = multiply(weights, item), Array(weights.data != 0, weights.axes)
        item = item if present.data.all() else choose(present, item, number(0))
    kept = item if flat.loop.mask is None else choose(flat.loop.mask, item, number(0))
    return over_all(kept, flat, total, np.add)


def counted(item: Value, flat: Flat) -> Value:
    known = specimen(item)
    if isinstance(known, Array) and known.data.dtype == bool:
        raise SpecError("`count` would count false conditions too", hint="Use `sum` to count the true ones.")
    return size_of(flat)


def size_of(flat: Flat) -> Value:
    known = flat.loop.mask is None and flat.loop.scattered is None and flat.weights is None
    return numeric(flat.per_segment(flat.segments.counts)) if known else summed(number(1), flat)


def average(item: Value, flat: Flat) -> Value:
    size = size_of(flat)
    return divide(summed(item, flat), nonempty(size, size))


def variance(item: Value, flat: Flat) -> Value:
    centre = lift(average(item, flat), flat.loop.outer)
    size = size_of(flat)
    return divide(summed(power(subtract(item, centre), number(2)), flat), add(nonempty(size, size), number(-1)))


def limit(item: Value, flat: Flat, largest: bool) -> Value:
    if flat.loop.mask is not None:
        item = choose(flat.loop.mask, item, number(-np.inf if largest else np.inf))
    found = over_all(item, flat, *((greatest, np.maximum) if largest else (least, np.minimum)))
    return nonempty(found, size_of(flat)) if flat.loop.scattered or isinstance(flat.loop.mask, Lazy) else found


def logsumexp(item: Value, flat: Flat) -> Value:
    kept = item if flat.loop.mask is None else choose(flat.loop.mask, item, number(-np.inf))
    return over_all(kept, flat, log_total, np.logaddexp)


def argmax(item: Value, flat: Flat, labels: Labels | None = None) -> Value:
    if flat.loop.scattered:
        raise undistributed("`argmax`")
    if flat.loop.mask is not None:
        item = choose(flat.loop.mask, item, number(-np.inf))
    found = best(item, flat.slot, segments=flat.segments, labels=labels or flat.loop.labels())
    return nonempty(found, size_of(flat)) if isinstance(flat.loop.mask, Lazy) else found


def quantile(item: Value, loop: Loop, level: Array) -> Value:
    """Linear interpolation between the order statistics; `level` is a number in each iteration."""
    if isinstance(loop.scattered, Partitioned):
        sizes = size_of(loop.flattened())
        operand(nonempty(sizes, sizes)).checked()
        return column_quantiles(loop.scattered.holding(item, loop.mask), level)
    if not isinstance(loop.mask, Array):
        loop.settled("`quantile`")
    flat = loop.flattened()
    item, sizes = flat.lift(item), size_of(flat)
    rank = multiply(level, add(nonempty(sizes, sizes), number(-1)))
    below, start = floor(rank), flat.per_segment(flat.segments.starts)
    ranked, last = order_statistic(item, segments=flat.segments), flat.segments.axis.size - 1

    def at(rounded: np.ufunc) -> Value:
        return pick(
            ranked, compute(lambda r, s: np.clip(np.nan_to_num(rounded(r) + s), 0, last).astype(int), rank, start)
        )

    low, high = at(np.floor), at(np.ceil)
    value = choose(equal(low, high), low, add(low, multiply(subtract(rank, below), subtract(high, low))))
    if isinstance(item, Lazy) or operand(item).faults is None:
        return value
    return operand(value).inheriting(operand(summed(item, flat)))


REDUCTIONS: dict[str, Callable[[Value, Flat], Value]] = {
    "sum": summed,
    "mean": average,
    "var": variance,
    "sd": lambda item, flat: sqrt(variance(item, flat)),
    "min": partial(limit, largest=False),
    "max": partial(limit, largest=True),
    "logsumexp": logsumexp,
    "count": counted,
    "argmax": argmax,
}
