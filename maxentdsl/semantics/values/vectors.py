"""Building, indexing and multiplying vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from maxentdsl.arrays import as_dense
from maxentdsl.errors import DataError, MaxentError, SpecError, did_you_mean
from maxentdsl.semantics.values.array import (
    Array,
    Axis,
    Data,
    Labels,
    Levels,
    Scalar,
    check_cells,
    count,
    faults_of,
    folded,
    show,
    sizes,
    take,
    unfolded,
    union,
    vector,
)
from maxentdsl.semantics.values.frames import stacked
from maxentdsl.semantics.values.graph import (
    EVERY,
    FIRST,
    SECOND,
    Curvature,
    Lazy,
    Over,
    Scattered,
    Value,
    applies,
    describe,
    dims_of,
    known_array,
    operation,
)
from maxentdsl.semantics.values.pointwise import by_label, equal, extreme, meet, multiply, operand
from maxentdsl.semantics.values.sparse_data import as_matrix, is_sparse_data
from maxentdsl.semantics.values.text_keys import coded, common, listing, locate, numeric, quoted
from maxentdsl.semantics.values.value_labels import names_levels

MOST_DIMENSIONS = 4


@operation(linear=(EVERY,), moves=True, lists=True)
def splice(*items: Value, names: tuple[str, ...]) -> Array:
    """`[a, b, v]`: a number is labelled by its name, and a vector brings its own labels."""
    arrays = [operand(item) for item in items]
    if any(len(array.dims) > 1 for array in arrays):
        raise SpecError("a matrix cannot stand inside `[...]`", hint="Write a matrix as `matrix([1, 2], [3, 4])`.")
    if not arrays:
        return vector([])
    inner = [array.dims[0] for array in arrays if array.dims]
    size = sum(math.prod(array.shape) for array in arrays)

    def labels() -> Array:
        parts = [
            array.dims[0].values if array.dims else vector([name]) for array, name in zip(arrays, names, strict=True)
        ]
        return replace(common(parts)[0], data=np.concatenate([part.data for part in common(parts)]))

    keyed = len(inner) == len(arrays) and all(dim.keyed for dim in inner)
    dims = (Labels(size, labels, keyed, any(dim.indicator for dim in inner)),)
    axes = union(*(array.axes for array in arrays))
    check_cells(count(axes) * sum(math.prod(array.shape) // array.saving for array in arrays))
    parts = [array.on(axes) for array in common(arrays)]

    def end_to_end(*each: Data) -> Data:  # components first in memory, so that each column is copied in one piece
        columns = [np.moveaxis(data, -1, 0) if data.ndim > len(axes) else data[None] for data in each]
        return np.moveaxis(np.concatenate(columns), 0, -1)

    return Array(end_to_end(*(part.data for part in parts)), axes, dims, parts[0].levels, faults_of(end_to_end, *parts))


@operation(linear=(FIRST,), moves=True, lists=True)
def collect(item: Value, *, axis: Axis, labels: Labels) -> Array:
    """The item of every iteration of `axis`, as one more dimension."""
    if len(dims_of(item)) >= MOST_DIMENSIONS:
        raise SpecError(f"a value can have at most {MOST_DIMENSIONS} dimensions")
    return folded(operand(item), axis, labels)


@operation(linear=(EVERY,), moves=True)
def matrix(*rows: Value) -> Array:
    if not rows or any(len(dims_of(row)) != 1 for row in rows):
        raise SpecError("`matrix` takes one vector for each row", hint="For example `matrix([1, 2], [3, 4])`.")
    axis, arrays = Axis(len(rows)), meet(rows)
    result = folded(stacked(arrays, axis), axis, Labels(axis.size))
    return result if result.dims[1].keyed else replace(result, dims=(result.dims[0], Labels(result.shape[1])))


@operation(linear=(FIRST,), moves=True)
def pick(value: Value, position: Array, *, dim: int = 0) -> Array:
    """The component at a position, from 0, along one dimension."""
    array = operand(value)
    axis = Axis(array.shape[dim])
    return take(unfolded(array, axis, dim), {axis: position}).inheriting(position)


@operation()
def entry(value: Value, *positions: Value) -> Array:
    """`pick` along the first dimensions at once, so that no row of a matrix is copied for each iteration."""
    array, at = (
        operand(value),
        {Axis(labels.size): operand(each) for labels, each in zip(dims_of(value), positions, strict=False)},
    )
    return take(reduce(unfolded, at, array), at).inheriting(*at.values())


@operation()
def position_in(index: Value, *, labels: Labels) -> Array:
    """From 0: a number counts from 1, and a text is looked up among the labels."""
    array = operand(index)
    if array.dims:
        raise SpecError(f"an index must be a number or a text, and this is {describe(array)}")
    if array.levels and array.levels.codes and not names_levels(labels):
        array = numeric(array)
    if array.levels:
        found = locate([(array, labels.values)])
    else:
        with np.errstate(invalid="ignore"):
            found = array.data.astype(int)
        whole = (found == array.data) & (found >= 1) & (found <= labels.size)
        found = found - 1 if whole.all() else np.where(whole, found - 1, -1)
    positions = Array(np.asarray(np.maximum(found, 0)), array.axes).inheriting(array)
    return positions.flagged(found < 0, lambda at: no_component(array.scalars().flat[at], labels))


def no_component(index: Scalar, labels: Labels) -> SpecError:
    if isinstance(index, str):
        hint = did_you_mean(index, labels.texts) or f"The labels are {listing(labels.texts)}."
        return SpecError(f"no component is labelled {quoted(index)}", hint=hint)
    return SpecError(f"there is no position {show(index)}: positions run from 1 to {labels.size}")


def index(value: Value, indices: Sequence[Value]) -> Value:
    dims = dims_of(value)
    if len(indices) > len(dims):
        raise SpecError(f"{describe(value)} cannot take {len(indices)} {'index' if len(indices) == 1 else 'indices'}")
    positions = [position_in(each, labels=labels) for labels, each in zip(dims, indices, strict=False)]
    if applies(value, pick) and not value.options.get("dim") and isinstance(value.arguments[1], Lazy):
        positions.insert(0, value.arguments[1])  # `m[x][y]` is `m[x, y]`
        value = value.arguments[0]
    if len(positions) > 1 and not isinstance(value, Lazy):
        return entry(value, *positions)
    return reduce(pick, positions, value)


def along(value: Value, dim: int = 0) -> tuple[Value, Axis]:
    """Each component along a dimension in turn, on a new axis."""
    axis = Axis(dims_of(value)[dim].size)
    return pick(value, axis.positions, dim=dim), axis


@operation(linear=(FIRST, SECOND), over=Over.COMPONENTS)
def inner(left: Value, right: Value) -> Array:
    a, b = numeric(operand(left)), numeric(operand(right))
    b = by_label(b, 0, a.dims[0])
    if a.shape != b.shape:
        raise SpecError(f"`dot` needs equal lengths, and these are {a.shape[0]} and {b.shape[0]}")
    axes = union(a.axes, b.axes)
    check_cells(count(axes))
    if is_sparse_data(a.data) or is_sparse_data(b.data):
        return _sparse_inner(a, b).on(axes).inheriting(a, b)
    last = len(axes)
    with np.errstate(all="ignore"):
        data = np.einsum(
            *(a.data, [*map(axes.index, a.axes), last], b.data, [*map(axes.index, b.axes), last], list(range(last))),
            optimize=a.data.size + b.data.size > 10_000 and not set(a.axes) & set(b.axes),
        )
    return Array(np.asarray(data), axes).inheriting(a, b)


def _sparse_inner(a: Array, b: Array) -> Array:
    """One matrix product, unless the two vary along the same loop."""
    if not set(a.axes) & set(b.axes):
        product = as_matrix(a.data, count(a.axes)) @ as_matrix(b.data, count(b.axes)).T
        return Array(as_dense(product).reshape(sizes(a.axes + b.axes)), a.axes + b.axes)
    terms = operand(multiply(replace(a, faults=None), replace(b, faults=None)))
    return Array(as_matrix(terms.data, count(terms.axes)).sum(axis=1).reshape(sizes(terms.axes)), terms.axes)


def dot(left: Value, right: Value) -> Value:
    """Sums over the left's last dimension and the right's first."""
    a, b = dims_of(left), dims_of(right)
    if not a or not b:
        raise SpecError(f"`dot` needs vectors or matrices, and these are {describe(left)} and {describe(right)}")
    if len(a) > 1:
        row, axis = along(left)
        return collect(dot(row, right), axis=axis, labels=a[0])
    if len(b) > 1:
        column, axis = along(right, 1)
        return collect(dot(left, column), axis=axis, labels=b[1])
    return inner(left, right)


def outer(left: Value, right: Value) -> Value:
    if len(dims_of(left)) != 1 or len(dims_of(right)) != 1:
        raise SpecError(f"`outer` needs two vectors, and these are {describe(left)} and {describe(right)}")
    component, axis = along(left)
    return collect(multiply(component, right), axis=axis, labels=dims_of(left)[0])


def square_side(value: Value, role: str) -> int:
    dims = dims_of(value)
    if len(dims) != 2 or dims[0].size != dims[1].size or not dims[0].size:
        raise SpecError(f"`{role}` needs a square matrix, and this is {describe(value)}")
    return dims[0].size


def trace(value: Value) -> Value:
    axis = Axis(square_side(value, "trace"))
    diagonal = collect(pick(pick(value, axis.positions), axis.positions), axis=axis, labels=Labels(axis.size))
    return inner(diagonal, vector(np.ones(axis.size)))


@extreme(over=Over.COMPONENTS, increasing=False, curvature=Curvature.CONCAVE)
def eigmin(value: Value) -> Array:
    square_side(value, "eigmin")
    array = numeric(operand(value))
    finite = np.asarray(np.isfinite(array.data).all((-1, -2)))
    data = np.where(finite[..., None, None], array.data, 0)
    skew = np.abs(data - data.swapaxes(-1, -2)).max((-1, -2)) > 1e-9 * np.abs(data).max((-1, -2))
    result = Array(np.where(finite, np.linalg.eigvalsh(data)[..., 0], np.nan), array.axes).inheriting(array)
    return result.flagged(skew, lambda _: SpecError("`eigmin` needs a symmetric matrix"))


def sorted_levels(column: Value) -> Array:
    """The distinct values but for missing ones: numbers in order, then texts."""
    array = column.distinct() if isinstance(column, Scattered) else known_array(column, "the column of levels")
    if len(array.dims) != 1:
        raise SpecError(f"levels need a column or a vector, and this is {describe(array)}")
    if array.axes:
        hint = "Loop over `levels(...)`, and compare the value with each."
        raise SpecError("the levels of `onehot` cannot differ from one iteration to the next", hint=hint)
    if array.faults:
        array = replace(array.computed(), data=array.data[array.codes == 0], faults=None)
    if array.levels is None:
        values = replace(vector(np.unique(array.data)), spellings=array.spellings)
    else:
        codes, levels = coded(array)
        present = np.flatnonzero(np.bincount(codes, minlength=len(levels.items))).tolist()
        ranks = levels.codes or levels.items
        present.sort(key=lambda code: (isinstance(ranks[code], str), ranks[code]))
        items, labelled = (each and tuple(each[code] for code in present) for each in (levels.items, levels.codes))
        own = Levels(items or (), levels.numbers[present], levels.column, codes=labelled)
        values = Array(np.arange(len(present)), (), (Labels(len(present)),), own)
    return replace(values, dims=(Labels(values.shape[0], lambda: values),))


@operation()
def among(value: Value, *, levels: Array) -> Array:
    """The value, with a fault where it is not one of the levels."""
    array = operand(value)
    array = replace(array, spellings=array.spellings or dict)  # a bare 1.1 is the level `1.1`, and not `1.10` too

    def error(position: int) -> MaxentError:
        stray, known = array.scalars().flat[position], levels.dims[0].texts
        cause = f"{quoted(stray)} is not among the levels of `onehot`"
        if array.levels and array.levels.locate:
            cause = f"{array.levels.locate(int(array.data.flat[position]))}: {cause}"
        return DataError(cause, hint=did_you_mean(show(stray), known) or f"The levels are {listing(known)}.")

    return array.flagged(locate([(array, levels)]) < 0, error)


def onehot(value: Value, column: Value) -> Value:
    if dims_of(value):
        raise SpecError(f"`onehot` takes one value and a column, and its first argument is {describe(value)}")
    levels = sorted_levels(column)
    level, axis = along(levels)
    labels = replace(levels.dims[0], keyed=bool(levels.levels and levels.levels.textual), indicator=True)
    return collect(equal(among(value, levels=levels), level), axis=axis, labels=labels)
