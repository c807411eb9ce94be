"""Results to hand on: new columns beside the original cells, in a file or in the user's kind of table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from maxentdsl.arrays import Ints
from maxentdsl.tables.column import Arrow, Column, are_whole, library
from maxentdsl.tables.table import Table
from maxentdsl.tables.writing.targets import SUFFIXES, Target, atomic_write

Item = TypeVar("Item")


def side_by_side(*groups: Mapping[str, Item]) -> dict[str, Item]:
    """All the columns. One whose name is taken gets the suffix `_fitted`."""
    taken, columns = {name for group in groups for name in group}, {}
    for name, column in (pair for group in groups for pair in group.items()):
        if name in columns:
            while name in taken:
                name += "_fitted"
            taken.add(name)
        columns[name] = column
    return columns


def build(
    new: Mapping[str, Column], base: Table | None = None, rows: Ints | None = None, keep: Sequence[str] | None = None
) -> Arrow:
    """The cells of `base` in the columns `keep` and at `rows` (by default all), then the new columns.

    Labelled columns hold their codes, and their fields say what those mean.
    """
    import pyarrow as pa

    from maxentdsl.tables.arrow_columns import to_arrow
    from maxentdsl.tables.labelled import described, stored

    names, arrays, variables = [], [], []
    if base is not None:
        for position in range(len(base.names)) if keep is None else map(base.names.index, keep):
            if sparse.issparse(base.originals[position]):  # no file's format holds it
                continue
            cells = to_arrow(base.originals[position])
            names.append(base.names[position])
            arrays.append(cells if rows is None else cells.take(rows))
            variables.append(base.codebook.variables[names[-1]] if base.codebook else None)
    names += list(side_by_side(dict.fromkeys(names), new))[len(set(names)) :]
    for column in new.values():
        cells, variable = stored(column)
        arrays.append(cells.cast(pa.int64()) if _is_whole(column) else cells)
        variables.append(variable)
    return pa.table(arrays, schema=pa.schema(map(described, names, arrays, variables)))


def as_rows(columns: Mapping[str, Column]) -> list[dict[str, Any]]:
    from maxentdsl.tables.labelled import plain

    return list(plain(build(columns)).to_pylist())


def _is_whole(column: Column) -> bool:
    if column.levels is not None or column.values.ndim > 1:
        return False
    return are_whole(column.values) and not np.isnan(column.values).all()


def like(given: Any, columns: Mapping[str, Column]) -> object:
    """The columns as the kind of table that `given` is; a path gives Arrow."""
    columns = {name: _as_shown(column) for name, column in columns.items()}
    if isinstance(given, Mapping):
        return {name: _to_numpy(column) for name, column in columns.items()}

    import pyarrow as pa

    from maxentdsl.tables.arrow_columns import from_column

    table = pa.table({name: from_column(column) for name, column in columns.items()})
    if library(given) == "polars":
        import polars as pl

        return pl.from_arrow(table)
    return table.to_pandas().set_axis(given.index) if library(given) == "pandas" else table


def _as_shown(column: Column) -> Column:
    """Labelled numbers are numbers if some have no label, as in a file."""
    if not column.codes:
        return column

    from maxentdsl.tables.arrow_columns import to_column
    from maxentdsl.tables.labelled import plain

    return to_column(plain(build({"": column}))[0], "")


def _to_numpy(column: Column) -> NDArray[Any]:
    return column.values if column.levels is None else np.array([*column.levels, None], dtype=object)[column.values]


def write_table(path: Target, table: Arrow, base: Table | None = None, inputs: Iterable[Path] = ()) -> None:
    """Writes a table from `build` in the format of the path's suffix, and in the conventions of `base`."""
    from maxentdsl.tables.writing.formats import write

    with atomic_write(path, [*inputs, base.path] if base and base.path else inputs, SUFFIXES) as temporary:
        write(temporary, Path(path), table, base)
