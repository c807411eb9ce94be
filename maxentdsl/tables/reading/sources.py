"""Opening whatever a user gives as a table."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from maxentdsl.errors import DataError
from maxentdsl.tables.column import library
from maxentdsl.tables.table import Table


def open_table(source: object, name: str) -> Table:
    """The table in a file, a dict of arrays or a data frame, which messages call `name`."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        from maxentdsl.tables.reading.files import read_file

        return read_file(*path_and_title(source, name))
    columns = [(str(key), _as_cells(cells, f"table `{name}`: column `{key}`")) for key, cells in _items(source, name)]
    size = _length(columns[0][1]) if columns else 0
    for key, cells in columns:
        if _length(cells) != size:
            raise DataError(
                f"table `{name}`: column `{key}` has {_length(cells)} rows, but `{columns[0][0]}` has {size}"
            )
    names, originals = tuple(key for key, _ in columns), tuple(cells for _, cells in columns)
    return Table(name, size, names, originals, f"table `{name}`, row")


def path_and_title(source: str | os.PathLike[str], name: str) -> tuple[Path, str]:
    """Messages call a file `name` if that is its path as the spec wrote it, and else by the whole path."""
    path = Path(os.path.expanduser(source))
    return path, name if Path(name).name == path.name else str(path)


def _length(cells: Any) -> int:
    return int(cells.shape[0]) if sparse.issparse(cells) else len(cells)


def _items(source: Any, name: str) -> list[tuple[object, Any]]:
    if isinstance(source, Mapping) or (library(source) == "pandas" and source.ndim == 2):
        return list(source.items())
    if library(source) == "polars" and hasattr(source, "get_columns"):
        return [(series.name, series) for series in source.get_columns()]
    if library(source) == "pyarrow" and hasattr(source, "column_names"):
        return list(zip(source.column_names, source.columns, strict=True))
    if library(source) == "dask" or (library(source) == "polars" and hasattr(source, "collect")):
        kind, method = ("a Dask collection", "compute") if library(source) == "dask" else ("a lazy frame", "collect")
        raise DataError(f"table `{name}` cannot be {kind}", hint=f"Give `.{method}()` of it.")
    hint = "Give a path, a dict of arrays, or a pandas, polars or Arrow table."
    raise DataError(f"table `{name}` is given as {type(source).__name__}, which is not a table", hint=hint)


def _as_cells(cells: Any, what: str) -> Any:
    """A column in a form that `Table` keeps. Arrays are not copied."""
    if library(cells) in ("pandas", "polars", "pyarrow") and getattr(cells, "ndim", 1) == 1:
        dtype = getattr(cells, "dtype", None)
        return cells.to_numpy() if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else cells
    if sparse.issparse(cells):
        if cells.ndim != 2 or cells.dtype.kind not in "biuf" or not cells.shape[1]:
            raise DataError(f"{what} is sparse, so it must be a matrix of real numbers, with a vector for each row")
        matrix = sparse.csr_array(cells, dtype=np.float64)
        return matrix if matrix.has_canonical_format else matrix.tocoo().tocsr()  # the user's own is left as it is
    if isinstance(cells, np.ma.MaskedArray):
        cells = np.where(np.ma.getmaskarray(cells), np.nan if cells.dtype.kind == "f" else np.array(None), cells.data)
    try:
        array = np.asarray(cells)
    except ValueError:
        raise DataError(f"{what} has rows of different lengths") from None
    if array.dtype.kind in "US" and not isinstance(cells, np.ndarray):
        array = np.asarray(cells, dtype=object)  # numpy would spell a NaN among texts as "nan"
    if array.ndim != 1 and (array.ndim != 2 or array.dtype.kind not in "biuf" or not array.shape[1]):
        raise DataError(f"{what} must hold one value, or one vector of numbers, for each row")
    return array
