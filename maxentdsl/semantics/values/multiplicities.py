"""How many times each row of a sample counts, in its own table and in everything derived from it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field
from functools import reduce

import numpy as np

from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Labels, take
from maxentdsl.semantics.values.frames import Row
from maxentdsl.semantics.values.graph import Value, dims_of, operation
from maxentdsl.semantics.values.pointwise import compute, multiply, operand


@record
class Multiplicities:
    """A column for each table with a `design`: the factors of one replicate, or else traced ones."""

    tables: dict[str, Array] = field(default_factory=dict)
    replicate: bool = False

    def at(self, places: Iterable[tuple[Labels, Array]]) -> Array | None:
        """Of the iterations that are at these positions in some collections; None if no sample is among them."""
        factors: list[Value] = [
            take(column, {column.axes[0]: Array(np.append(rows, 0)[position.data], position.axes)})
            for labels, position in places
            if labels.lineage and labels.lineage.sampled
            for name, rows in labels.lineage.rows
            if (column := self.tables.get(name))
        ]
        return operand(reduce(multiply, factors)) if factors else None

    def of(self, row: Value) -> Array | None:
        return self.at([(row.frame.labels, row.index)]) if isinstance(row, Row) else None


def is_sample(value: Value) -> bool:
    """Whether it has a component for each of some rows of a table with a `design`."""
    return any(labels.lineage and labels.lineage.sampled for labels in dims_of(value)[:1])


@operation(linear=(slice(1),), componentwise=True, partials=(lambda a, b: 1 / b, lambda a, b: -a / b**2))
def per(amount: Value, units: Value) -> Array:
    """A quotient that is 0 for a row that has no weight."""
    return compute(lambda a, b: np.where(b > 0, a / b, 0), amount, units)
