"""Reading delimited text. The first rows show the layout; Arrow reads the rest, every cell as text."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from maxentdsl.arrays import Ints
from maxentdsl.errors import DataError
from maxentdsl.tables.column import Arrow
from maxentdsl.tables.reading.decoding import decode
from maxentdsl.tables.reading.layout import HEAD_ROWS, filled, find_header, lay_out
from maxentdsl.tables.spelling import AMBIGUOUS, Dialect, is_number
from maxentdsl.tables.table import Table
from maxentdsl.tables.text_columns import NO_NUMBER, matches, tidy

DELIMITERS = "\t;,|"  # of two that fit equally well, the first is less likely to be part of a cell
QUOTED_NAMES = r'"[^"]*"(?: "[^"]*")+\n'  # as R's write.table writes; only then do spaces separate cells
COMMENTS = rb'(?:\s*"?#[^\n]*\n)+'  # at the start of a file
Warnings = tuple[str, ...]


def read_delimited(content: bytes, name: str) -> Table:
    data, encoding = _to_utf8(content, name)
    declared = re.match(rb'"?sep=([\t -~])"?[,;]*\n', data, re.IGNORECASE)
    if declared:
        data = data[declared.end() - 1 :]  # the line stays, blank, to be counted
    opening = re.match(COMMENTS, data)
    count = opening[0].count(b"\n") if opening and opening.end() < len(data) else 0
    raw = list(itertools.islice(io.BytesIO(data), count + HEAD_ROWS))
    lines = [line.decode() for line in raw]
    delimiter = declared[1].decode() if declared else _find_delimiter(["\n"] * count + lines[count:], name)
    count -= bool(count and _is_header(lines[count - 1 : count + 20], delimiter, name))
    lines[:count] = ["\n"] * count
    rows, ends = _split(lines, delimiter, name)
    top = find_header(rows, name)
    header, start = rows[top], ends[top]
    widths = Counter(len(row) for row in rows[top + 1 :] if filled(row))
    if set(widths) == {len(header) + 1} and all(line.startswith('"') for line in lines[start - 1 : start + 2]):
        header = [*header, ""] if not rows[top + 1][-1] else ["", *header]  # R's write.table omits the row names' cell
    needed = filled(header)[-1] + 1
    width = next((width for width, _ in widths.most_common() if width >= needed), needed)
    if width > len(header) and any(filled(row[len(header) :]) for row in rows[top + 1 :]):
        width = len(header)

    body = _unpad_quotes(data[sum(map(len, raw[:start])) :], delimiter)
    columns = _read_body(body, delimiter, width, len(header), needed, name, start + 1)
    numbers, warnings = _line_numbers(body, columns, delimiter, name, start + 1)
    dialect = Dialect(delimiter, bom=encoding != "utf-8")
    table = lay_out(name, "line", [["#"] * bool(count), *rows[:top], header], columns, np.r_[start, numbers], dialect)
    if delimiter == "," and table.dialect and not table.dialect.mark:
        warnings += tuple(_grouping_points(table))
    return replace(table, warnings=_encoding_warning(content, data, encoding, name) + table.warnings + warnings)


def _is_header(lines: list[str], delimiter: str, name: str) -> bool:
    """Whether the first line, the last that starts with `#`, names the columns, as in `#,age` or `# of rooms,rent`."""
    names = _split(lines[:1], delimiter, name)[0][0]
    rows = [row for row in _split(lines[1:], delimiter, name)[0] if filled(row)]
    is_prose = f"{delimiter} " in lines[0] and f"{delimiter} " not in lines[1]
    if not rows or is_prose or len(names) != len(rows[0]) or len(filled(names)) < len(filled(rows[0])):
        return False
    numeric = [any(is_number(cell) or re.match(NO_NUMBER, cell) for cell in row) for row in rows]
    if any(numeric):
        return numeric[0] or len(filled(rows[0])) < len(names) - 1 or not all(numeric[1:])
    return not names[0].startswith("# ")


def _encoding_warning(content: bytes, data: bytes, encoding: str, name: str) -> Warnings:
    """One stray byte is enough to make a file in UTF-8 another encoding, so the reader is shown what came of it."""
    if encoding != "cp1252":
        return () if encoding.startswith("utf-8") else (f"{name} is read as UTF-16",)
    if not (start := re.search(rb"[\x80-\xff]", data)):  # ASCII with control characters, which reads the same
        return ()
    at = start.start()
    word = re.search(r"\w*[^\x00-\x7f][^\s,;|\"]*", data[max(0, at - 20) : at + 30].decode(errors="ignore"))
    example = f", which gives `{word[0]}`" if word else ""
    return (f"{name} is read as Windows-1252{example}, since {_stray_byte(content)}",)


def _stray_byte(content: bytes) -> str:
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = len((content[: error.start] + b".").splitlines())
        return f"line {line} has the byte {content[error.start]:#x}, which is not UTF-8"
    return "it is not UTF-8"


def _grouping_points(table: Table) -> Iterator[str]:
    """Warns of `4.421` beside `755` between commas, which is how Google Sheets exports German counts."""
    for title, cells in zip(table.names, table.originals, strict=True):
        texts = tidy(cells.slice(0, HEAD_ROWS))
        dotted = matches(texts, "[.]")
        if dotted.any() and matches(texts, AMBIGUOUS)[dotted].all() and matches(texts, "^[1-9][0-9]{2}$").any():
            row = int(dotted.argmax())
            doubt = f"`{texts[row]}` in column `{title}` could have a thousands separator, but is read as a decimal"
            yield f"{table.place(row)}: {doubt}. Write it without the separator, or with one more decimal place."


def _to_utf8(content: bytes, name: str) -> tuple[bytes, str]:
    """The text in UTF-8 with every line ended by LF, and the encoding that it came in."""
    cause, hint = f"{name} is not text in UTF-8, UTF-16 or Windows-1252", 'Save it as "CSV UTF-8".'
    try:
        text, encoding = decode(content.removesuffix(b"\x1a"))  # the end-of-file mark of DOS
    except UnicodeDecodeError:
        raise DataError(f"{cause}: {_stray_byte(content)}", hint=hint) from None
    if text.startswith("ï»¿"):  # UTF-8's byte-order mark, in a file that is not UTF-8 throughout
        raise DataError(f"{name} is marked as UTF-8, but {_stray_byte(content)}", hint="Retype that character.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"{cause}: line {line} has a NUL character", hint=hint)
    data = text.removeprefix("\ufeff").encode()
    data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    return data if data.endswith(b"\n") else data + b"\n", encoding


def _split(lines: list[str], delimiter: str, name: str) -> tuple[list[list[str]], list[int]]:
    """A few lines as rows of cells, and the line on which each row ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(row, reader.line_num) for row in reader]
    except csv.Error:
        raise DataError(f"{name}, line {reader.line_num}: a cell is too long; is a quote left open?") from None
    return [row for row, _ in rows], [end for _, end in rows]


def _find_delimiter(lines: list[str], name: str) -> str:
    """The delimiter that gives the most rows one width. A single column gets one that it does not use."""
    texts = [line for line in lines if line.strip()]
    if texts and re.fullmatch(QUOTED_NAMES, texts[0]):
        return " "
    numeric = all(is_number(text) or re.match(NO_NUMBER, text) for text in texts[1:])
    if texts and numeric and not set(texts[0]) & set(DELIMITERS):
        return "\t" if any("," in text for text in texts) else ","

    def agreeing(delimiter: str) -> int:
        rows = [row for row in _split(lines, delimiter, name)[0] if filled(row)]
        widths = [len(row) for row in itertools.dropwhile(lambda row: len(row) == 1, rows)]
        count = max(Counter(width for width in widths if width > 1).values(), default=0)
        return count if len(widths) == len(rows) or 2 * count > max(2, len(widths)) else 0

    scores = {delimiter: agreeing(delimiter) for delimiter in DELIMITERS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _unpad_quotes(body: bytes, delimiter: str) -> bytes:
    """Drops the spaces before an opening quote, which would otherwise be read as part of the text."""
    if b'"' not in body or b" " not in body or b' "' not in body:  # a single byte is found much faster
        return body
    return re.sub(rb'(?m)(^|%s) *("[^"]*(?:""[^"]*)*")' % re.escape(delimiter.encode()), rb"\1\2", body)


def _read_body(body: bytes, delimiter: str, width: int, most: int, least: int, name: str, start: int) -> list[Arrow]:
    """`width` columns. A record needs at least `least` cells, and any past the first `most` must be blank."""
    names = [str(i) for i in range(width)]
    if not body:
        return [pa.chunked_array([], pa.string())] * width
    mended: dict[int, list[str]] = {}
    ragged: list[DataError] = []

    def mend(record: Any) -> str:
        cells = next(csv.reader([record.text[: csv.field_size_limit()]], delimiter=delimiter), [])
        if filled(cells[min(most, width) :]) or (len(cells) < least and filled(cells)):
            line = start + _lines_before(body, delimiter, record.number - 1)
            ragged.append(_ragged_error(f"{name}, line {line}", cells, most))
            return "error"
        mended[record.number - 1] = [*cells, *[""] * width][:width]
        return "skip"

    try:
        grid = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            # Only a single thread numbers the records.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=mend
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        raise (ragged or [DataError(f"{name} has a row of more than 16 MB; is a quote left open?")])[0] from None
    if mended:
        extra = pa.table([pa.array(cells, pa.string()) for cells in zip(*mended.values(), strict=True)], names=names)
        records = np.delete(np.arange(len(grid) + len(extra)), list(mended))
        grid = pa.concat_tables([grid, extra]).take(np.argsort(np.concatenate([records, list(mended)])))
    return list(grid.columns)


def _lines_before(body: bytes, delimiter: str, record: int) -> int:
    """The number of lines that the first `record` records take up."""
    quoted = rb'(?:^|(?<=%s))"[^"]*(?:""[^"]*)*"' % re.escape(delimiter.encode())
    records = re.match(rb"(?m)(?:(?:%s|[^\n])*+\n){%d}+" % (quoted, record), body)
    return body.count(b"\n", 0, records.end()) if records else record


def _ragged_error(place: str, cells: list[str], width: int) -> DataError:
    if any("\n" in cell for cell in cells):
        hint = "A quote on this line may be left open."
    elif len(cells) > width:
        hint = "Put quotes around a cell that contains the delimiter, or name the extra column."
    elif len(cells) == 1:
        hint = f"If `{cells[0][:60]}` is a note, delete the line."
    else:
        hint = "Write a missing value as an empty cell; if this is a total or a note, delete the line."
    return DataError(f"{place} has {len(cells)} cell{'s' * (len(cells) != 1)}, but the header has {width}", hint=hint)


def _line_numbers(body: bytes, columns: list[Arrow], delimiter: str, name: str, start: int) -> tuple[Ints, Warnings]:
    """The line on which each record starts, and a warning if a quoted cell seems to have swallowed rows."""
    numbers = np.arange(start, start + len(columns[0]))
    if body.count(b"\n") == len(numbers):
        return numbers, ()
    breaks = np.array([pc.count_substring(cells, "\n").to_numpy() for cells in columns])
    spans = breaks.sum(axis=0)
    numbers[1:] += np.cumsum(spans[:-1])
    if body.count(b"\n") < len(numbers) + spans.sum():  # the last line end is inside a cell
        raise DataError(f"{name}, line {numbers[-1]}: a quote is opened and never closed")
    inner = np.array([pc.count_substring(cells, delimiter).to_numpy() for cells in columns])
    swallowed = ((breaks > 0) & (inner >= breaks * (len(columns) - 1))).any(axis=0)
    doubt = "a quoted cell runs over lines that look like rows; is a quote left open?"
    return numbers, tuple(f"{name}, line {number}: {doubt}" for number in numbers[swallowed][:1])
