"""The evaluator's values as Python objects and as columns, and the caller's as the evaluator's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError
from maxentdsl.semantics.values.array import Array, Axis, Labels, show, text, vector
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import Lazy, Value, describe
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.value_labels import is_mixed
from maxentdsl.tables import Column, side_by_side
from maxentdsl.tables.column import library


def reportable(value: Value) -> Array | Frame | Row:
    if isinstance(value, Lazy):
        raise SpecError(
            "this is random, so it has no single value", hint="Take `E[...]`, `P[...]` or a `quantile` of it."
        )
    if not isinstance(value, Array | Frame | Row):
        raise SpecError(f"{describe(value)} cannot be reported")
    for array in [value] if isinstance(value, Array) else value.extra.values():
        array.computed()
    return value


def to_python(value: Array | Frame | Row) -> Any:
    """A number, a text, a numpy array, a dict for a row, or a list of dicts for a table. What is missing is None."""
    if isinstance(value, Row):
        return {name: to_python(value.cell(name)) for name in value.names}
    if isinstance(value, Frame):
        return [dict(zip(value.names, row, strict=True)) for row in rows_of(value, value.axis)]
    data = elements(value)
    return data.item() if not value.dims else data


def rows_of(frame: Frame, head: Axis) -> list[tuple[Any, ...]]:
    """The cells of as many of the first rows as `head` has."""
    columns = [elements(frame.cells(name, head.positions).on((head,))).tolist() for name in frame.names]
    return list(zip(*columns, strict=True))


def elements(array: Array) -> Any:
    data = array.scalars()
    return np.where(array.codes != 0, np.array(None), data) if array.codes.any() else np.array(data)


def to_json(value: Any) -> Any:
    """Strict JSON: what is not finite becomes a text, and a whole number an integer."""
    if isinstance(value, np.ndarray | np.generic):
        plain = value.dtype == float and value.size > 1000 and np.isfinite(value).all()
        return value.tolist() if plain else to_json(value.tolist())
    if isinstance(value, Mapping):
        return {key: to_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    if isinstance(value, float):
        return (
            str(value)
            if not math.isfinite(value)
            else int(value)
            if value.is_integer() and abs(value) < 2**53
            else value
        )
    return value


def floats(array: Array) -> Floats:
    """With NaN for each fault."""
    array = numeric(array)
    return np.where(array.codes != 0, np.nan, array.data).astype(float, copy=False)


def to_columns(name: str, array: Array, axis: Axis) -> dict[str, Column]:
    """One column, or one for each label of a vector or matrix. A fault becomes a missing value."""
    array, names = array.on((axis,)), [name]
    for dim in array.dims:
        labels = dim.texts if len(set(dim.texts)) == dim.size else [f"{k}_{t}" for k, t in enumerate(dim.texts, 1)]
        names = [f"{prefix}_{label}" for prefix in names for label in labels]
    if (levels := array.levels) is None:
        data = floats(array).reshape(axis.size, len(names))
        return side_by_side(*({each: Column(data[:, k])} for k, each in enumerate(names)))
    texts, first, codes = np.unique(
        np.array(list(map(show, levels.items)), object), return_index=True, return_inverse=True
    )
    data = np.where(array.codes != 0, -1, np.append(codes, -1)[array.data]).astype(np.int32)
    data = data.reshape(axis.size, len(names))
    labelled = tuple(levels.codes[k] for k in first) if levels.codes and not is_mixed(levels) else None
    kind = tuple(texts), levels.numbers[first], (), labelled
    return side_by_side(*({each: Column(data[:, k], *kind)} for k, each in enumerate(names)))


def from_python(name: str, given: Any) -> Array:
    """A `param`: a number, a text, a list or array of them, or a dict, whose keys become labels."""
    if isinstance(given, str):
        return text(given)
    if library(given) == "pandas" and type(given).__name__ == "Series" and all(isinstance(k, str) for k in given.index):
        given = given.to_dict()  # a series by level, as from `value_counts`, is in no order that the spec knows
    try:
        if isinstance(given, Mapping):
            keys = vector([key if isinstance(key, str) else float(key) for key in given])
            values = from_python(name, list(given.values()))
            labels = Labels(len(given), lambda: keys, keyed=bool(keys.levels and keys.levels.textual))
            return values.on((), (labels, *values.dims[1:]))
        data = np.array(given, object if isinstance(given, list | tuple) else None)
        if data.ndim == 1 and any(isinstance(item, str) for item in data):
            return vector([str(item) if isinstance(item, str) else float(item) for item in data])
        if data.dtype.kind not in "biufO" or given is None:
            raise TypeError
        return Array(data.astype(float, copy=False), (), tuple(map(Labels, data.shape)))
    except (TypeError, ValueError, OverflowError):
        raise SpecError(f"the param `{name}` must be a number, a text, a list, an array or a dict") from None
