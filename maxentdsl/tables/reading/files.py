"""Finding a table's file, and choosing its reader by its first bytes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from maxentdsl.errors import DataError, near_file
from maxentdsl.tables.arrow_columns import without_views
from maxentdsl.tables.codebook import PROGRAMS
from maxentdsl.tables.patterns import files_of
from maxentdsl.tables.reading.delimited import read_delimited
from maxentdsl.tables.reading.statistical import program_of, read_statistical
from maxentdsl.tables.table import Table

WHOLE_KEY = re.compile("0|-?[1-9][0-9]{0,8}|1[0-9]{9}|__HIVE_DEFAULT_PARTITION__")  # fits 32 bits, or is missing
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zipped (xlsx, ods) and binary (xls)
FOREIGN = {  # by their first bytes, since an export called .xls is often a web page
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an Arrow or Feather file": rb"ARROW1\x00",
    "compressed, or an R data file": rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|RD[AX][23]\n",
    "a PDF file": rb"%PDF-",
    "a web page or XML": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|table|\?xml)\b",
    "JSON": rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"[^"\n]*"\s*:',
}


@dataclass(frozen=True, eq=False, repr=False)
class _Stacked(Table):
    """Text files one below the other."""

    files: Sequence[Table] = ()

    def place(self, row: int) -> str:
        ends = np.cumsum([file.size for file in self.files])
        at = int(np.searchsorted(ends, row, side="right"))
        return self.files[at].place(row - int(ends[at]) + self.files[at].size)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror or error}") from None
    except pa.ArrowException as error:
        raise DataError(f"{name} cannot be read as Parquet: {error}") from None


def parts_of(path: Path, name: str) -> list[Path]:
    """The files of a folder or a pattern. Any other path has none."""
    if not (found := files_of(path)) and path.is_dir():
        raise DataError(f"{name} is a folder with no Parquet files in it")
    if program := next(filter(None, (PROGRAMS.get(part.suffix.lower()) for part in found)), None):
        cause = f"{name}: a pattern cannot join {program} files, since each has its own labels"
        raise DataError(cause, hint=f"Name one file, or append them in {program}.")
    return found


def is_parquet(path: Path) -> bool:
    if path.suffix.lower() == ".parquet" or not path.is_file():  # a pipe can be read only once
        return path.suffix.lower() == ".parquet"
    with path.open("rb") as stream:
        return stream.read(5) == b"PAR1\x15"  # the magic number and the tag of Thrift's first field


def read_file(path: Path, name: str) -> Table:
    sheet = None
    with reading(name):
        if not path.exists() and (named := re.fullmatch(r"(?i)(.+\.(?:xls[xmb]?|ods))#(.+)", str(path))):
            path, sheet = Path(named[1]), named[2]
        parts = parts_of(path, name)
        if not (parts or path.exists()):
            raise DataError(f"there is no file {path}", hint=near_file(path))
        if is_parquet(parts[0] if parts else path):
            cells = parquet_dataset(parts or [path], path, name).to_table()
            return Table(name, len(cells), tuple(cells.column_names), cells.columns, f"{name}, row", path=path)
        return replace(_read_texts(parts, name) if parts else _read_bytes(path.read_bytes(), name, sheet), path=path)


def _read_bytes(content: bytes, name: str, sheet: str | None) -> Table:
    if program := program_of(content):
        return read_statistical(content, name, program)
    if kind := next((kind for kind, start in FOREIGN.items() if re.match(start, content)), None):
        raise DataError(f"{name} cannot be read: it is {kind}", hint="Give the table as CSV, xlsx or Parquet.")
    if content.startswith(WORKBOOKS):
        from maxentdsl.tables.reading.sheets import read_workbook

        return read_workbook(content, name, sheet)
    return read_delimited(content, name)


def require_same_columns(name: str, files: Sequence[object], columns: Sequence[Sequence[str]]) -> None:
    for file, own in zip(files, columns, strict=True):
        if odd := set(own) ^ set(columns[0]):
            raise DataError(f"{name}: only one of {files[0]} and {file} has the column `{min(odd)}`")


def _read_texts(parts: list[Path], name: str) -> Table:
    files = [read_delimited(part.read_bytes(), str(part)) for part in parts]
    require_same_columns(name, parts, [file.names for file in files])
    first, marks = files[0], {file.dialect.mark for file in files if file.dialect} - {None}
    if len(marks) > 1:
        raise DataError(f"{name}: some of the files have decimal commas, and some decimal points")
    names, tables = list(first.names), (pa.table(list(file.originals), names=file.names) for file in files)
    cells = pa.concat_tables(each if each.schema.names == names else each.select(names) for each in tables)
    warnings = tuple(text for file in files if file.size for text in file.warnings)
    dialect = first.dialect and replace(first.dialect, mark=next(iter(marks), None))
    return _Stacked(name, len(cells), first.names, cells.columns, "", dialect=dialect, warnings=warnings, files=files)


def parquet_dataset(parts: Sequence[Path], path: Path, name: str) -> Any:
    """The parts under one schema. Folders named `key=value` give columns."""
    import pyarrow.dataset as ds

    files = list(map(str, parts))
    schemas = [fragment.physical_schema for fragment in ds.dataset(files, format="parquet").get_fragments()]
    require_same_columns(name, files, [schema.names for schema in schemas])
    # Some writers, such as polars, store the keys in the parts too, and there they have their types.
    keys = [key for key in _partition_keys(parts, path) if key.name not in schemas[0].names] if path.is_dir() else []
    schema = pa.schema([*_common_schema(schemas), *keys], schemas[0].metadata)
    folders = ds.partitioning(pa.schema(keys), flavor="hive") if keys else None
    return ds.dataset(files, schema, format="parquet", partitioning=folders, partition_base_dir=str(path))


def _common_schema(schemas: Sequence[Any]) -> Any:
    """Each part has its own dictionary for a categorical column, so together they may need wider codes."""
    if len(schemas) == 1:
        return schemas[0]
    plain = {each.name for schema in schemas for each in schema if not pa.types.is_dictionary(each.type)}

    def widened(column: Any) -> Any:
        kind = without_views(column.type)
        if not pa.types.is_dictionary(kind):
            return column.with_type(kind)
        return column.with_type(kind.value_type if column.name in plain else pa.dictionary(pa.int32(), kind.value_type))

    return pa.unify_schemas([pa.schema(map(widened, schema)) for schema in schemas], promote_options="permissive")


def _partition_keys(parts: Sequence[Path], folder: Path) -> list[Any]:
    """A field for each key: integers if that loses nothing of their spelling, else text."""
    values: dict[str, set[str]] = {}
    for name in (name for part in parts for name in part.relative_to(folder).parent.parts if "=" in name):
        key, _, value = name.partition("=")
        values.setdefault(unquote(key), set()).add(value)
    whole = {key for key, texts in values.items() if all(map(WHOLE_KEY.fullmatch, texts))}
    return [pa.field(key, pa.int32() if key in whole else pa.string()) for key in values]
