"""Between `Column` and columns that come with types: numpy, pandas, polars, Arrow. They are taken as given."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from maxentdsl.errors import DataError
from maxentdsl.tables.column import EXACT, Arrow, Column, library
from maxentdsl.tables.text_columns import absent, encode, numbers_in, text_column

TEXT = (pa.string(), pa.large_string())


def without_views(kind: Any) -> Any:
    """The type with plain strings in place of views, for which Arrow lacks `take` and most functions of text."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def to_arrow(cells: Any) -> Arrow:
    """A table's original column as an Arrow array that can be sliced, gathered and joined."""
    array = _as_array(cells)
    kind = without_views(array.type)
    if pa.types.is_dictionary(kind) and getattr(array, "num_chunks", 1) > 1:  # their joint dictionary may be longer
        kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return array if kind == array.type else array.cast(kind)


def _as_array(cells: Any) -> Arrow:
    if library(cells) == "pyarrow":
        return cells
    if library(cells) == "polars" and not cells.dtype.is_object():
        return cells.to_arrow()
    if getattr(cells, "ndim", 1) == 2:
        return pa.FixedSizeListArray.from_arrays(to_arrow(cells.ravel()), cells.shape[1])
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(cells, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    # Values of several types, or of one that Arrow lacks (the intervals of pandas.cut), are as they print.
    texts = np.frompyfunc(str, 1, 1)(np.asarray(cells, dtype=object))
    return pa.array(texts, pa.string(), mask=np.isin(texts, ["None", "nan", "<NA>", "NaT"]))


def to_column(cells: Arrow, what: str) -> Column:
    kind = cells.type
    if pa.types.is_dictionary(kind) and kind.value_type not in TEXT:
        return to_column(cells.cast(kind.value_type), what)
    if pa.types.is_nested(kind):
        return _vectors(cells, what)
    if pa.types.is_decimal(kind):  # through its digits, since Arrow's own cast is not correctly rounded
        digits = cells.cast(pa.string())
        return to_column(digits if kind.scale == 0 and _too_large(cells) else digits.cast(pa.float64()), what)
    numeric = pa.types.is_floating(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)
    if numeric or (pa.types.is_integer(kind) and not _too_large(cells)):
        return Column(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    codes, levels = encode(cells if pa.types.is_dictionary(kind) else as_text(cells, what))
    numbers = numbers_in(levels, ".")
    return text_column(codes, levels, numbers, absent(levels, numbers))


def from_column(column: Column) -> Arrow:
    """A column as an Arrow array, with nulls for what is missing."""
    if column.levels is None:
        return to_arrow(column.values)
    return pa.array(column.levels, pa.string()).take(pa.array(column.values, mask=column.values < 0))


def to_bytes(cells: Any) -> NDArray[np.uint8]:
    table, sink = pa.table({"cells": to_arrow(cells)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), dtype=np.uint8)


def from_bytes(data: NDArray[np.uint8]) -> Arrow:
    try:
        table = pa.ipc.open_stream(data.tobytes()).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"a saved table is damaged: {error}") from None
    return table.column(0)


def as_text(cells: Arrow, what: str) -> Arrow:
    """Values as text; dates and times in ISO form, as short as is exact."""
    if pa.types.is_duration(cells.type):
        raise DataError(f"{what} holds durations", hint="Convert them to numbers, in the unit that you mean.")
    try:
        texts = cells.cast(pa.large_string())
    except pa.ArrowException:
        raise DataError(f"{what} holds {cells.type}, which is neither numbers nor text") from None
    if pa.types.is_temporal(cells.type):
        texts = pc.replace_substring_regex(texts, r"\.0+($|[-+Z])", r"\1")
        texts = pc.replace_substring_regex(texts, " 00:00:00$", "")
    return texts


def _too_large(integers: Arrow) -> bool:
    return any(abs(end or 0) > EXACT for end in pc.min_max(integers).as_py().values())


def _vectors(cells: Arrow, what: str) -> Column:
    """Lists of numbers, all of one length, as a matrix."""
    if hasattr(cells.type, "value_type") and not cells.null_count and len(pc.unique(pc.list_value_length(cells))) == 1:
        flat = to_column(pc.list_flatten(cells), what)
        if flat.levels is None and flat.values.ndim == 1:
            return Column(flat.values.reshape(len(cells), -1))
    raise DataError(f"{what} must hold one value, or one vector of numbers of a fixed length, for each row")
