"""Reading a workbook. Its cells become text, so that a sheet and its CSV copy follow the same rules."""

from __future__ import annotations

import io
import posixpath
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from maxentdsl.errors import DataError
from maxentdsl.tables.layout import HEAD_ROWS, find_header, lay_out, title_warnings
from maxentdsl.tables.spelling import AMBIGUOUS
from maxentdsl.tables.table import Dialect, Table
from maxentdsl.tables.text import matches


def read_workbook(content: bytes, name: str, wanted: str | None) -> Table:
    """The sheet called `wanted`, or else the first visible one that holds a table."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        title, warnings = _choose_sheet(book, name, wanted)
        rows = book.get_sheet_by_name(title).to_python(skip_empty_area=False)
        errors = list(_error_cells(content, title))
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise DataError(f"{name} cannot be read as a workbook: {error}") from None
    stored = np.array(rows, dtype=object)
    grid = np.frompyfunc(_cell_text, 1, 1)(stored)
    for row, column, text in errors:
        if row < len(grid) and column < grid.shape[1]:
            grid[row, column] = text
    head = grid[:HEAD_ROWS].tolist()
    top = find_header(head, name)
    columns = [pa.chunked_array([cells], pa.string()) for cells in grid[top + 1 :].T]
    table = lay_out(name, f"{name}, row", head[top], columns, np.arange(top + 1, len(grid)) + 1, Dialect())
    warnings += title_warnings(name, head[:top], f"row {top + 1}") + table.warnings
    for position, cells in enumerate(columns):
        dotted = np.flatnonzero(matches(cells, "[.]")) + top + 1
        if dotted.size and matches(cells, AMBIGUOUS)[dotted - top - 1].all():
            row, cell = dotted[0], stored[dotted[0], position]
            if isinstance(cell, str):
                doubt = f"the text `{cell}` in column `{head[top][position]}` could have a thousands separator"
                warnings += (f"{name}, row {row + 1}: {doubt}, but is read as a decimal. Store it as a number.",)
    # Number cells were spelt with a point just now, so they and the text cells say nothing of each other's mark.
    return replace(table, dialect=Dialect(), warnings=warnings)


def _choose_sheet(book: CalamineWorkbook, name: str, wanted: str | None) -> tuple[str, tuple[str, ...]]:
    if wanted is not None:
        if wanted not in book.sheet_names:
            raise DataError(f"{name}: there is no such sheet", hint=f"The sheets are {', '.join(book.sheet_names)}.")
        return wanted, ()
    sheets = [
        book.get_sheet_by_name(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise DataError(f"{name} is empty")
    chosen = next((sheet for sheet in sheets if sheet.height > 1 and sheet.width > 1), sheets[0]).name
    others = [sheet.name for sheet in sheets if sheet.name != chosen]
    if not others:
        return chosen, ()
    return chosen, (f'{name} has several sheets, and `{chosen}` is read; for another, write "{name}#{others[0]}"',)


def _error_cells(content: bytes, title: str) -> Iterator[tuple[int, int, str]]:
    """The row, column and text of each error, such as #DIV/0!, in an xlsx sheet. Calamine gives them as empty."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == title)
        key = next(value for attribute, value in sheet.items() if attribute.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        part = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        xml = archive.read(posixpath.join("/xl", part).lstrip("/"))
    if b't="e"' in xml:
        for cell in ElementTree.fromstring(xml).iterfind(".//{*}c[@t='e'][@r]"):
            row, column = xl_cell_to_rowcol(cell.attrib["r"])
            yield row, column, cell.findtext("{*}v") or "#N/A"


def _cell_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
