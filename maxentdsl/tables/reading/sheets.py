"""Reading a workbook. Its cells become text, so that a sheet and its CSV copy follow the same rules."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol, xl_range

from maxentdsl.errors import DataError
from maxentdsl.tables.reading.layout import HEAD_ROWS, find_header, lay_out
from maxentdsl.tables.spelling import AMBIGUOUS, Dialect, is_number
from maxentdsl.tables.table import Table
from maxentdsl.tables.text_columns import matches, shown_mark

Corners = tuple[tuple[int, int], tuple[int, int]]  # the row and column of two corners


def read_workbook(content: bytes, name: str, wanted: str | None) -> Table:
    """The sheet called `wanted`, or else the first visible one that holds a table."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        title, warnings = _choose_sheet(book, name, wanted)
        try:
            sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        except MergedCellsNotSupported:  # in OpenDocument
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False)
        xml, stale = _sheet_xml(content, title)
        errors = list(_error_cells(xml))
        warnings += _uncomputed(xml, stale, name)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        hint = "If it is a zip archive, unpack it; if it has a password, save a copy without one."
        raise DataError(f"{name} cannot be read as a workbook: {error}", hint=hint) from None
    stored = np.array(rows, dtype=object)
    grid = np.frompyfunc(_cell_text, 1, 1)(stored)
    for row, column, text in errors:
        if row < len(grid) and column < grid.shape[1]:
            grid[row, column] = text
    head = grid[:HEAD_ROWS].tolist()
    top = find_header(head, name)
    doubts = tuple(_settle_points(stored[top + 1 :], grid[top + 1 :], head[top], name, top + 2))
    doubts += _unmerge(grid, sheet.merged_cell_ranges or [], top, name)
    columns = [pa.chunked_array([cells], pa.string()) for cells in grid[top + 1 :].T]
    table = lay_out(name, "row", head[: top + 1], columns, np.arange(top, len(grid)) + 1, Dialect())
    warnings += table.warnings + doubts + _hidden(xml, table)
    # `_cell_text` writes numbers with a point, which says nothing of the decimal mark in the sheet's text cells.
    return replace(table, dialect=Dialect(), warnings=warnings)


def _settle_points(
    stored: NDArray[np.object_], grid: NDArray[np.object_], header: list[str], name: str, start: int
) -> Iterator[str]:
    """Warns of columns of text like `1.689`, and drops their points if other text cells show a decimal comma."""
    sample = ([cell for cell in cells if isinstance(cell, str)] for cells in stored[:HEAD_ROWS].T)
    grouped = shown_mark(pa.array(cells, pa.string()) for cells in sample) == ","
    for title, kept, cells in zip(header, stored.T, grid.T, strict=True):
        texts = pa.array(cells, pa.string())
        dotted = np.flatnonzero(matches(texts, "[.]"))
        if not (dotted.size and matches(texts, AMBIGUOUS)[dotted].all()):
            continue
        rows = dotted[np.vectorize(isinstance)(kept[dotted], str)]
        if rows.size:
            doubt = f"the text `{cells[rows[0]]}` in column `{title}` could have a thousands separator"
            reading = "and is read so, since other cells have decimal commas" if grouped else "but is read as a decimal"
            yield f"{name}, row {start + rows[0]}: {doubt}, {reading}. Store it as a number."
            if grouped:
                cells[rows] = np.strings.replace(cells[rows].astype(str), ".", "")


def _unmerge(grid: NDArray[np.object_], ranges: list[Corners], top: int, name: str) -> tuple[str, ...]:
    """Gives a merged label to each row that it spans. A merged number may be each row's or their sum, so it stays."""
    numbers = []
    for (first, column), (last, right) in sorted(ranges):
        if top < first < min(last, len(grid)) and column < grid.shape[1]:
            if is_number(grid[first, column]):
                numbers.append(xl_range(first, column, last, right))
            else:
                grid[first : last + 1, column] = grid[first, column]
    doubt = "are merged, and only their first row gets the number. Unmerge them and fill in each row."
    return (f"{name}: the cells {numbers[0]} {doubt}",) if numbers else ()


def _choose_sheet(book: CalamineWorkbook, name: str, wanted: str | None) -> tuple[str, tuple[str, ...]]:
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise DataError(f"{name}: there is no such sheet", hint=f"The sheets are {', '.join(book.sheet_names)}.")
        return wanted, ()
    sheets = [
        book.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise DataError(f"{name} is empty")
    chosen = next((sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1), sheets[0]).name
    others = [sheet.name for sheet in sheets if sheet.name != chosen]
    doubt = f"{name} has several sheets, and `{chosen}` is read"
    return chosen, tuple(f'{doubt}; for another, write "{name}#{other}"' for other in others[:1])


def _sheet_xml(content: bytes, title: str) -> tuple[bytes, bool]:
    """An xlsx sheet's XML, for what Calamine leaves out, and whether the workbook asks to be computed on opening."""
    if not (content.startswith(b"PK") and b"xl/workbook.xml" in content):  # an xls, xlsb or ods file
        return b"", False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == title)
        key = next(value for attribute, value in sheet.items() if attribute.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        part = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
        return archive.read(posixpath.join("/xl", part).lstrip("/")), stale


def _error_cells(xml: bytes) -> Iterator[tuple[int, int, str]]:
    """The row, column and text of each error, such as #DIV/0!. Calamine gives them as empty."""
    if b't="e"' in xml:
        for cell in ElementTree.fromstring(xml).iterfind(".//{*}c[@t='e'][@r]"):
            row, column = xl_cell_to_rowcol(cell.attrib["r"])
            yield row, column, cell.findtext("{*}v") or "#N/A"


def _uncomputed(xml: bytes, stale: bool, name: str) -> tuple[str, ...]:
    """Warns of formulas that a script wrote: openpyxl stores no value for them, and XlsxWriter stores 0."""
    value = rb"(?:<v ?/>|<v>(%s)</v>)?" % (b"0?" if stale else b"")
    pattern = rb'<c r="(\w+)"(?![^>]* t="str")[^>]*><f[^>]*>[^<]*</f>%s</c>' % value
    if b"</f>" not in xml or not (found := re.search(pattern, xml)):
        return ()
    doubt = f"the formula in {found[1].decode()} seems never to have been computed"
    remedy = "Recalculate the workbook in a spreadsheet and save it."
    return (f"{name}: {doubt}, and is read as {'0' if found[2] else 'missing'}. {remedy}",)


def _hidden(xml: bytes, table: Table) -> tuple[str, ...]:
    """Warns of rows that are hidden or filtered out, since whoever saved the sheet may take them for gone."""
    assert table.row_numbers is not None
    hiding = b'hidden="1"' in xml or b'hidden="true"' in xml
    found = re.findall(rb'<row r="([0-9]+)"[^>]* hidden="(?:1|true)"', xml) if hiding else []
    hidden = np.isin(table.row_numbers, np.array(found, dtype=bytes).astype(np.int64))
    if not hidden.any():
        return ()
    count = f"{hidden.sum():,} of {table.size:,} rows"
    return (f"{table.place(int(hidden.argmax()))} is hidden or filtered out, but is read as data (in all, {count})",)


def _cell_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
