"""Results to hand on: new columns beside the original cells, in a file or in the user's kind of table."""

from __future__ import annotations

import fnmatch
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxentdsl.arrays import Ints
from maxentdsl.errors import DataError
from maxentdsl.tables.column import EXACT, Arrow, Column
from maxentdsl.tables.sources import library
from maxentdsl.tables.table import Table

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")


def build(
    columns: Mapping[str, Column],
    base: Table | None = None,
    rows: Ints | None = None,
    keep: Sequence[str] | None = None,
) -> Arrow:
    """The cells of `base` in the columns `keep` and at `rows` (by default all), then the new columns."""
    import pyarrow as pa

    from maxentdsl.tables.convert import from_column, to_arrow

    names, arrays = [], []
    if base is not None:
        for position in range(len(base.names)) if keep is None else map(base.names.index, keep):
            cells = to_arrow(base.originals[position])
            names.append(base.names[position])
            arrays.append(cells if rows is None else cells.take(rows))
    for name, column in columns.items():
        if name in names:
            while name in names or name in columns:
                name += "_fitted"
        names.append(name)
        arrays.append(from_column(column).cast(pa.int64()) if _is_whole(column) else from_column(column))
    return pa.table(arrays, names=names)


def _is_whole(column: Column) -> bool:
    if column.levels is not None or column.values.ndim > 1:
        return False
    present = column.values[~np.isnan(column.values)]
    return bool(present.size and (np.abs(present) <= EXACT).all() and (present % 1 == 0).all())


def like(given: Any, columns: Mapping[str, Column]) -> object:
    """The columns as the kind of table that `given` is; a path gives Arrow."""
    if isinstance(given, Mapping):
        return {name: _to_numpy(column) for name, column in columns.items()}
    if library(given) == "pandas":
        import pandas as pd

        arrays = {name: _to_numpy(column) for name, column in columns.items()}
        return pd.DataFrame({name: list(a) if a.ndim > 1 else a for name, a in arrays.items()}, index=given.index)

    import pyarrow as pa

    from maxentdsl.tables.convert import from_column

    table = pa.table({name: from_column(column) for name, column in columns.items()})
    if library(given) == "polars":
        import polars as pl

        return pl.from_arrow(table)
    return table


def _to_numpy(column: Column) -> NDArray[Any]:
    return column.values if column.levels is None else np.array([*column.levels, None], dtype=object)[column.values]


def write_table(
    path: str | os.PathLike[str], table: Arrow, base: Table | None = None, inputs: Iterable[Path] = ()
) -> None:
    """Writes a table from `build` in the format of the path's suffix, and in the conventions of `base`."""
    from maxentdsl.tables.writers import write

    inputs = [*inputs, base.path] if base and base.path else list(inputs)
    check_target(path, inputs)
    with atomic_write(path, inputs) as temporary:
        write(temporary, Path(path), table, base)


def check_target(
    path: str | os.PathLike[str], inputs: Iterable[Path] = (), suffixes: Sequence[str] | None = SUFFIXES
) -> None:
    """Refuses a path that cannot or must not be written. With `suffixes` None, any suffix will do."""
    target = Path(os.path.realpath(path))
    if suffixes is not None and Path(path).suffix.lower() not in suffixes:
        raise DataError(f"cannot write {path}: its name must end in one of {', '.join(suffixes)}")
    if not os.path.isdir(target.parent):
        raise DataError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if os.path.exists(target) and not target.is_file():
        raise DataError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not an ordinary file'}")
    if any(is_part_of(target, Path(os.path.realpath(source))) for source in inputs):
        raise DataError(f"cannot write {path}: it is an input", hint="Choose another name.")
    if not os.access(target.parent, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise DataError(f"cannot write {path}: permission denied")


def is_part_of(target: Path, source: Path) -> bool:
    """Whether the target is this input by any name, or would be read with a folder or pattern of Parquet files."""
    if source.is_dir():
        return target.is_relative_to(source) and target.suffix in (".parquet", ".pq")
    if source.exists():
        return os.path.exists(target) and target.samefile(source)
    return fnmatch.fnmatch(str(target), str(source).replace("**" + os.sep, "*"))


@contextmanager
def atomic_write(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Gives a temporary path with the same name, which replaces `path` if the block succeeds."""
    check_target(path, inputs, None)
    target = Path(os.path.realpath(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".maxent-", dir=target.parent) as folder:
            temporary = Path(folder, Path(path).name)
            yield temporary
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror or error}") from None
