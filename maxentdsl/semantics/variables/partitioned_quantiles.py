"""Quantiles over a partitioned table, with no sort across its parts.

Each part sorts its own values. The answer's 64 bits are then found a byte at a time, from the weight that all the
parts together have at or below each of 256 candidates.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.tabulated.outcomes import Shards
from maxentdsl.semantics.values.array import Array, Axis, count, sizes, unravel
from maxentdsl.semantics.values.graph import Value, dims_of, undistributed
from maxentdsl.semantics.variables.partitioned import Partitioned, points_of, weighed_parts
from maxentdsl.semantics.variables.tabulate import dense
from maxentdsl.semantics.variables.unknowns import Variable

Keys: TypeAlias = NDArray[np.uint64]
Ranked: TypeAlias = tuple[Keys, Floats]  # rising keys, and the weight below each of them and in all

SIGN = np.uint64(1 << 63)


def weighted_quantiles(variable: Variable, node: Value, axis: Axis, weights: Shards[Floats], masses: Floats) -> Floats:
    """For each mass, the least value of a scalar node with that much weight at or below it."""
    return _search(_ranked_parts(variable, node, axis, weights), masses)


def column_quantiles(column: Partitioned, level: Array) -> Array:
    """Linear interpolation between the order statistics, in each iteration."""
    if column.is_table or dims_of(column.item):
        raise undistributed("`quantile` of rows or vectors", "Take one column at a time.")
    axes = (*column.axes, *(axis for axis in level.axes if axis not in column.axes))
    levels = level.flat(axes).reshape(count(column.axes), -1)
    result = np.zeros(levels.shape)
    for iteration, wanted in enumerate(levels):
        rows = column.taken(unravel(column.axes, Array(np.asarray(iteration)))).entered()
        assert rows.cursor is not None
        rank = wanted * (sum(rows.counts) - 1)
        masses = np.concatenate([np.floor(rank), np.ceil(rank)]) + 1
        low, high = _search(_ranked_parts(rows.cursor, rows.item, Axis(1), None), masses).reshape(2, -1)
        with np.errstate(invalid="ignore"):
            result[iteration] = np.where(low == high, low, low + (rank - np.floor(rank)) * (high - low))
    return Array(result.reshape(sizes(axes)), axes)


def _ranked_parts(variable: Variable, node: Value, axis: Axis, weights: Shards[Floats] | None) -> Shards[Ranked]:
    return weighed_parts(variable, weights).derive(_ranked, variable, node, axis).kept()


def _ranked(pair: tuple[Any, Floats | None], variable: Variable, node: Value, axis: Axis) -> Ranked:
    table = dense(node, axis, points_of(pair[0], variable))
    table.marks.checked()
    values = table.matrix[0]
    weights = np.ones(len(values)) if pair[1] is None else pair[1]
    bits = np.where(np.isnan(values), np.nan, values)[weights > 0].view(np.uint64)  # NaN sorts last
    keys = np.where(bits & SIGN, ~bits, bits | SIGN)
    order = np.argsort(keys)
    return keys[order], np.append(0, np.cumsum(weights[weights > 0][order]))


def _weight_up_to(ranked: Ranked, candidates: Keys) -> tuple[Floats, Keys]:
    """The weight and the number of the values at or below each candidate."""
    at = np.searchsorted(ranked[0], candidates, side="right")
    return ranked[1][at], at.astype(np.uint64)


def _search(shards: Shards[Ranked], masses: Floats) -> Floats:
    """A mass of 0 gives the least value, and one beyond the total the largest."""
    keys = np.zeros(len(masses), np.uint64)
    for shift in range(56, -1, -8):
        digits = np.arange(256, dtype=np.uint64) << shift
        candidates = keys[:, None] | digits | np.uint64((1 << shift) - 1)
        weight, below = (np.sum(each, 0) for each in zip(*shards.map(_weight_up_to, candidates), strict=True))
        keys |= digits[((weight >= masses[:, None]) & (below > 0) | (below == below[:, -1:])).argmax(1)]
    return np.where(keys & SIGN, keys ^ SIGN, ~keys).view(np.float64)
