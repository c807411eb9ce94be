"""Writing an Arrow table as delimited text, a workbook, Parquet, or an SPSS or a Stata file."""

from __future__ import annotations

import codecs
import datetime
import decimal
import io
import math
import traceback
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from maxentdsl.errors import DataError
from maxentdsl.tables.arrow_columns import TEXT, as_text, from_column, to_column
from maxentdsl.tables.codebook import PROGRAMS
from maxentdsl.tables.column import Arrow
from maxentdsl.tables.labelled import plain
from maxentdsl.tables.spelling import AMBIGUOUS, Dialect
from maxentdsl.tables.table import Table
from maxentdsl.tables.writing.statistical import write_statistical

SHEET_ROWS, SHEET_COLUMNS, CELL_LENGTH, CELL_DIGITS = 1_048_576, 16_384, 32_767, 15  # Excel's limits


def write(file: Path, target: Path, table: Arrow, base: Table | None) -> None:
    """Writes to `file` what is to become `target`."""
    suffix = target.suffix.lower()
    table = table if suffix in PROGRAMS else plain(table)
    if suffix in PROGRAMS:
        write_statistical(file, target, _flatten(_with_numbers(table, base), target), base)
    elif suffix == ".parquet":
        import pyarrow.parquet as pq

        if len(set(table.column_names)) < table.num_columns:
            raise DataError(f"cannot write {target}: two columns have the same name, which Parquet does not allow")
        pq.write_table(_with_numbers(table, base), file)
    elif suffix == ".xlsx":
        from xlsxwriter.exceptions import FileCreateError

        try:
            _write_workbook(file, target, _flatten(_with_numbers(table, base), target))
        except FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # closes the unfinished zip before its buffer
            raise error.args[0] from None  # the OSError that it wraps
    else:
        dialect = (base and base.dialect) or Dialect()
        delimiter = "\t" if suffix == ".tsv" else ";" if dialect.delimiter == ";" else ","
        mark = dialect.mark or ("," if dialect.delimiter == ";" else ".")
        _write_delimited(file, target, _flatten(table, target), Dialect(delimiter, mark, dialect.bom))


def _with_numbers(table: Arrow, base: Table | None) -> Arrow:
    """The table with the cells of a text file's numeric columns as numbers, and its empty cells as nulls."""
    for position, name in enumerate(table.column_names):
        if base and base.dialect and name in base.names and table[position].type in TEXT:
            table = table.set_column(position, name, _typed_cells(table[position], name, base))
    return table


def _typed_cells(cells: Arrow, name: str, base: Table) -> Arrow:
    try:
        column = base.column(name)
    except DataError:  # a column that the spec did not use is handed on as it is
        return cells
    if column.levels is None:
        numbers, original = from_column(column), base.originals[base.names.index(name)]
        if cells.equals(original):
            return numbers
        if not (rows := pc.index_in(cells, original)).null_count:
            return numbers.take(rows)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _flatten(table: Arrow, target: Path) -> Arrow:
    """The table with plain values only: a column of vectors becomes one column for each component."""
    fields, arrays = [], []
    for field, cells in zip(table.schema, table.columns, strict=True):
        if pa.types.is_nested(cells.type):
            components = to_column(cells, f"cannot write {target}: column `{field.name}`").values.T
            fields += [pa.field(f"{field.name}[{i}]", pa.float64()) for i in range(1, len(components) + 1)]
            arrays += [pa.array(component, from_pandas=True) for component in components]
        else:
            arrays.append(cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells)
            fields.append(field.with_type(arrays[-1].type))
    return pa.table(arrays, schema=pa.schema(fields))


def _write_delimited(file: Path, target: Path, table: Arrow, dialect: Dialect) -> None:
    """Arrow's own writer would quote every original cell, and has no decimal comma."""

    def fields(cells: Arrow, name: str) -> Arrow:
        texts = as_text(cells, f"cannot write {target}: column `{name}`").cast(pa.string()).fill_null("")
        if pa.types.is_floating(cells.type) and (dialect.delimiter, dialect.mark) != (",", "."):
            texts = pc.replace_substring_regex(texts, AMBIGUOUS, r"\00")  # 1.2340 cannot be read as 1234
            texts = pc.replace_substring(texts, ".", dialect.mark)
        special = f'["\r\n{dialect.delimiter}]' if table.num_columns > 1 else '["\r\n,;|\t]|^$'
        if not pc.any(quoted := pc.match_substring_regex(texts, special)).as_py():
            return texts
        escaped = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        return pc.if_else(quoted, escaped, texts)

    with file.open("wb") as stream:
        stream.write(codecs.BOM_UTF8 if dialect.bom else b"")
        header = fields(pa.array(table.column_names, pa.string()), "").to_pylist()
        stream.write(dialect.delimiter.join(header).encode() + b"\n")
        for batch in table.to_batches(max_chunksize=65_536):
            if batch.num_rows:
                lines = pc.binary_join_element_wise(*map(fields, batch.columns, table.column_names), dialect.delimiter)
                stream.write("\n".join(lines.to_pylist()).encode() + b"\n")


def _write_workbook(file: Path, target: Path, table: Arrow) -> None:
    import xlsxwriter

    if table.num_rows >= SHEET_ROWS or table.num_columns > SHEET_COLUMNS:
        cause = f"cannot write {target}: a sheet holds {SHEET_ROWS - 1:,} rows and {SHEET_COLUMNS:,} columns at most"
        raise DataError(cause, hint="Write CSV or Parquet.")
    columns = [list(map(_sheet_value, cells.to_pylist())) for cells in table.columns]
    options = {"constant_memory": True, "remove_timezone": True, "tmpdir": str(file.parent)}
    # It is zipped in memory, since a zip file that met a full disk raises again when it is collected.
    with xlsxwriter.Workbook(zipped := io.BytesIO(), options) as book:
        sheet = book.add_worksheet()
        day, moment = (book.add_format({"num_format": form}) for form in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"))
        # Text is never taken for a formula or a link.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.add_write_handler(datetime.date, lambda sheet, *cell: sheet.write_datetime(*cell[:3], day))
        sheet.add_write_handler(datetime.datetime, lambda sheet, *cell: sheet.write_datetime(*cell[:3], moment))
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, table.num_columns - 1, 18)
        for row, cells in enumerate([table.column_names, *zip(*columns, strict=True)]):
            if sheet.write_row(row, 0, cells):
                raise DataError(f"cannot write {target}: row {row + 1} has a text of over {CELL_LENGTH:,} characters")
    file.write_bytes(zipped.getbuffer())


def _sheet_value(value: Any) -> object:
    """A value that a sheet holds without loss, or else its text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, int | decimal.Decimal):
        return value if abs(value) < 10**CELL_DIGITS else str(value)
    if isinstance(value, datetime.datetime) and not getattr(value, "nanosecond", 0):  # perhaps pandas' Timestamp
        value = datetime.datetime.combine(value.date(), value.timetz())
    is_day = type(value) in (datetime.date, datetime.datetime) and value.year >= 1900
    return value if value is None or is_day else str(value)
