"""`tuples(values, n)` and `trees(items)`, and the list `y` whose entries are symbolic while a score is evaluated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, take, union
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.graph import (
    Elementwise,
    Indices,
    Lazy,
    Operation,
    Thing,
    Value,
    blank,
    constructor,
    describe,
    dims_of,
    known_array,
    specimen,
)
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import joined, numeric
from maxentdsl.semantics.values.vectors import collect, pick


@record
class Tuples(Elementwise):
    """All lists of `length` of the `values`, whose pool is a vector. Both may differ between iterations."""

    values: Ragged
    length: Array

    noun = "a set of tuples"

    @staticmethod
    def of(values: Value, n: Value) -> Tuples:
        pool = values.pool if isinstance(values, Ragged) else values
        if isinstance(pool, Frame) or len(dims_of(pool)) != 1:
            hint = "Let the values be positions, as in `tuples(1..count(t), n)`, and read `t[y[i]]`."
            raise SpecError(f"`tuples` needs a list of numbers or texts, and this is {describe(pool)}", hint=hint)
        known_array(pool, "the values of `tuples`")
        length = numeric(known_array(n, "the length of a tuple"))
        if length.dims:
            raise SpecError(f"the length of a tuple must be a number, and this is {describe(length)}")
        whole = (length.data >= 0) & (length.data == np.floor(length.data))
        length = length.flagged(~whole, lambda _: SpecError("the length of a tuple must be a whole number"))
        data = np.where(length.faults.codes == 0, length.data, 1) if length.faults else length.data
        limits.check(data.max(initial=0), limits.RANGE, "entries in a tuple")
        length = replace(length, data=np.asarray(data, int))
        return Tuples(
            values if isinstance(values, Ragged) else Ragged.of(values), length if length.axes else length.checked()
        )

    @property
    def axes(self) -> Axes:
        return union(self.values.axes, self.length.axes)

    def taken(self, indices: Indices) -> Tuples:
        return Tuples(self.values.taken(indices), take(self.length, indices))

    @property
    def pool(self) -> Array:
        return operand(self.values.pool)

    @property
    def varies(self) -> bool:
        """Whether the tuples are longer in some iterations than in others."""
        return bool(self.length.data.size and np.ptp(self.length.data))

    def applied(self, operation: Operation, arguments: Sequence[Value], options: Mapping[str, Any]) -> None:
        return None

    def array(self) -> Array:
        """A matrix with a row for each tuple, the last entry running fastest."""
        hint = "`Softmax`, `max`, `min`, `argmax` and `logsumexp`, with a single `for`, need no list of the tuples."
        if self.varies or self.values.varies:
            raise SpecError("tuples whose size differs between iterations cannot be listed", hint=hint)
        values, length = self.values.array(), int(self.length.data.max(initial=0))
        size = values.shape[0]
        limits.check(2.0 ** min(length * np.log2(max(size, 1)), 1000) * length, limits.RANGE, "listed entries", hint)
        codes = digits(size, length)
        place, outcome = Axis(length), Axis(codes.shape[1])
        named = values.axes == () and length > 0
        labels = Labels(outcome.size, (lambda: joined([_at(values, row) for row in codes])) if named else None)
        listed = collect(pick(values, Array(codes, (place, outcome))), axis=place, labels=Labels(length))
        whole = operand(collect(listed, axis=outcome, labels=labels))
        return whole.on(union(whole.axes, self.length.axes)).inheriting(self.length)


@record
class Trees(Thing):
    items: Array

    noun = "a set of trees, which only `random` takes"

    @staticmethod
    def of(items: Value) -> Trees:
        if not isinstance(items, Array) or len(dims_of(items)) != 1 or items.axes:
            raise SpecError(f"`trees` needs one fixed list of numbers or texts, and this is {describe(items)}")
        if items.checked().shape[0] < 2 or len(np.unique(items.data)) < items.shape[0]:
            raise SpecError("`trees` needs two items or more, all different")
        limits.check(items.shape[0], limits.TREE_ITEMS, "items in a tree")
        return Trees(items)


def _at(vector: Array, positions: Ints) -> Array:
    return Array(vector.data[positions], levels=vector.levels)


def digits(size: int, length: int) -> Ints:
    """By entry and tuple: all the tuples of 0 to `size - 1`, the last entry running fastest."""
    return np.arange(size**length) // size ** np.arange(length - 1, -1, -1)[:, None] % max(size, 1)


@record
class OpenTuple:
    """The variable of one `for y in tuples(...)`. Its entries are leaves of the score's graph."""

    name: str
    domain: Tuples

    def value(self) -> Value:
        length = self.domain.length
        axis = Axis(int(length.data.max(initial=0)))
        longest = collect(entry(axis.positions, entry_of=self), axis=axis, labels=Labels(axis.size))
        return Ragged(longest, Array(np.asarray(0)), length) if self.domain.varies else longest

    def owns(self, node: Lazy) -> bool:
        return node.operation is entry and node.options["entry_of"] is self


@constructor
def entry(position: Array, *, entry_of: OpenTuple) -> Lazy:
    """The entry at a position, from 0."""
    shown = blank(position.axes)
    shown = replace(shown, data=shown.data.astype(int))
    return Lazy(
        entry,
        (position,),
        {"entry_of": entry_of},
        specimen(pick(entry_of.domain.pool, shown)),
        random=False,
        expected=False,
    )
