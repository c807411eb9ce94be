"""Finding a table's file, and choosing its reader by its first bytes."""

from __future__ import annotations

import glob
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from maxentdsl.errors import DataError, did_you_mean
from maxentdsl.tables.delimited import read_delimited
from maxentdsl.tables.table import Table

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zipped (xlsx, ods) and binary (xls)


def read_file(path: Path, name: str) -> Table:
    try:
        return _read(path, name)
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror or error}") from None


def _read(path: Path, name: str) -> Table:
    sheet = None
    if not path.exists() and (named := re.fullmatch(r"(?i)(.+\.(?:xls[xmb]?|ods))#(.+)", str(path))):
        path, sheet = Path(named[1]), named[2]
    if path.is_dir():
        parts = [part for part in path.rglob("*") if part.suffix in (".parquet", ".pq") and part.name[0] not in "._"]
        if not parts:
            raise DataError(f"{name} is a folder with no Parquet files in it")
        return _read_parquet([part for part in parts if part.is_file()], path, name)
    if not path.exists():
        if found := glob.glob(str(path), recursive=True):
            return _read_parquet([Path(part) for part in found], path, name)
        neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise DataError(f"{name}: there is no such file (looked for {path})", hint=did_you_mean(path.name, neighbours))
    content = path.read_bytes()
    if content[:4] == b"PAR1" == content[-4:] or path.suffix.lower() == ".parquet":
        return _read_parquet([path], path, name)
    if content.startswith(WORKBOOKS):
        from maxentdsl.tables.sheets import read_workbook

        return replace(read_workbook(content, name, sheet), path=path)
    return replace(read_delimited(content, name), path=path)


def _read_parquet(parts: list[Path], path: Path, name: str) -> Table:
    """The parts' rows, part 2 before part 10. Folders named `key=value` give columns."""
    import pyarrow.dataset as ds

    files = sorted(map(str, parts), key=lambda file: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), file))
    options = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    try:
        dataset = ds.dataset(files, format="parquet", **options)
        schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
        for file, schema in zip(files, schemas, strict=True):
            if odd := set(schema.names) ^ set(schemas[0].names):
                raise DataError(f"{name}: only one of {files[0]} and {file} has the column `{min(odd)}`")
        schema = pa.unify_schemas([dataset.schema, *schemas], promote_options="permissive")
        cells = ds.dataset(files, schema, format="parquet", **options).to_table()
    except pa.ArrowException as error:
        raise DataError(f"{name} cannot be read as Parquet: {error}") from None
    return Table(name, len(cells), tuple(cells.column_names), tuple(cells.columns), f"{name}, row", path=path)
