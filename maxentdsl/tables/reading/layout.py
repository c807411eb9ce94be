"""Finding the table in a grid of text cells: its header, its rows, and what does not belong."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import DataError
from maxentdsl.tables.column import Arrow
from maxentdsl.tables.spelling import Dialect, is_number
from maxentdsl.tables.table import Table
from maxentdsl.tables.text_columns import BLANKS, NO_NUMBER, PLACEHOLDER, blank, matches, numbers_in, shown_mark, tidy

HEAD_ROWS = 100  # the rows that show a file's layout
FOOT_ROWS = 8  # the last rows, which may be statistics of those above
MARK_CELLS = 20_000  # the cells that show a file's decimal mark
TOTAL_WORDS = "(?:grand |sub-? ?)?totals?|sum|summe|gesamt|insgesamt|totale|totaal|somme|suma"
TOTAL = rf"(?i)^\s*(?:{TOTAL_WORDS})\s*(?:[:(].*)?$"
SUMMARY = rf"(?i)^(?:.* )?(?:{TOTAL_WORDS})\b|^(?:all|overall|average|mean):?$"
AVERAGE = r"(?i)^(?:(?:grand|overall) )?(?:mean|average|avg\.?|mittelwert|moyenne|promedio):?$"
NOTE = r"(?i)^(?:[#*©]|(?:sources?|notes?|quelle|generated|exported|downloaded)\b)"
ONE_HEADER = "Keep one row of column names: delete a row of units or question texts, or join the two rows."
Rows = Sequence[Sequence[str]]


def filled(row: Sequence[str]) -> list[int]:
    return [i for i, cell in enumerate(row) if cell.strip(BLANKS)]


def find_header(rows: Rows, name: str) -> int:
    """The index of the header among a file's first rows. Those above it are a title."""
    if not any(map(filled, rows)):
        raise DataError(f"{name} is empty")
    top = _first_wide_row(rows)
    if any(map(is_number, rows[top])):  # perhaps a row of data, made wide by side calculations next to the table
        block = _tallest_block(rows)
        above = _first_wide_row(block)
        if above < top and len(filled(block[above])) >= max(2, len(filled(block[top]))):
            return above
    return top


def _tallest_block(rows: Rows) -> list[Sequence[str]]:
    """Empty columns divide a sheet into blocks; this is the one with the most rows that are not blank."""
    used = np.unique([i for row in rows for i in filled(row)])
    runs = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
    blocks = ([row[run[0] : run[-1] + 1] for row in rows] for run in runs)
    return max(blocks, key=lambda block: sum(bool(filled(row)) for row in block))


def _first_wide_row(rows: Rows) -> int:
    """The first row with over half of the usual number of filled cells, unless it is a title above a full row."""
    cells = [filled(row) for row in rows]
    counts = sorted(len(row) for row in cells if row)
    width = counts[-1] if counts[-1] == 2 and counts.count(2) > 1 else counts[(3 * len(counts)) // 4]
    left = min(row[0] for row in cells if row)
    # R and pandas leave the first column unnamed.
    named = [len(row) + (row[0] == left + 1) if row else 0 for row in cells]
    first = next(i for i, count in enumerate(named) if 2 * count > width)
    if named[first] < width:  # a title of several cells, or a header with gaps
        full = next(i for i, count in enumerate(named) if count >= width)
        numeric = [any(map(is_number, row)) for row in rows[: full + 2]]
        if not numeric[full] and (numeric[-1] or not cells[full - 1]):
            return full
    return first


def lay_out(name: str, unit: str, head: Rows, columns: Sequence[Arrow], numbers: Ints, dialect: Dialect) -> Table:
    """`head` has the rows down to the header, and `numbers` the place of the header and of each row of `columns`."""
    titles = tidy(pa.array([*head[-1], *[""] * len(columns)][: len(columns)], pa.string())).to_pylist()
    used = [i for i, title in enumerate(titles) if title or not blank(columns[i]).all()]
    names = tuple(titles[i] or f"column{n}" for n, i in enumerate(used, 1))
    columns = [columns[i] for i in used]
    skipped = f"{name}: the header is on {unit} {numbers[0]}; the title above is skipped"
    if len(head) > 1 and len(filled(head[-2])) > 1:
        skipped += f". If {unit} {numbers[0] - 1} is part of a header of two rows, join them into one"
    warnings, numbers = [skipped] if any(map(filled, head[:-1])) else [], numbers[1:]
    if all(is_number(title) for title in titles if title):
        warnings.append(f"{name}: the column names are all numbers; is the header missing?")

    keep = np.ones(len(numbers), dtype=bool)
    keep[_blank_rows(columns)] = False
    if asked := _question_rows(columns):
        where = f"{unit} {numbers[0]}" if asked == 1 else f"{unit}s {numbers[0]} and {numbers[1]}"
        warnings.append(f"{name}, {where}: the question texts under the header are skipped")
        columns, numbers, keep = [cells[asked:] for cells in columns], numbers[asked:], keep[asked:]
    if len(columns) == 1 and keep.any():  # only here can a blank line be a row
        last = np.flatnonzero(keep)[-1]
        if not keep[:last].all():
            place = f"{name}, {unit} {numbers[keep.argmin()]}"
            warnings.append(f"{place} is blank, which in a table of one column is read as a missing value")
        keep[:last] = True
    if not keep.all():
        columns, numbers = [cells.filter(pa.array(keep)) for cells in columns], numbers[keep]

    mark = dialect.mark or shown_mark(cells.slice(0, max(20, MARK_CELLS // len(columns))) for cells in columns)
    table = Table(name, len(numbers), names, columns, f"{name}, {unit}", numbers, replace(dialect, mark=mark))
    if table.size:
        warnings += _repeated_header(table, [titles[i] for i in used])
        _refuse_split_header(table, [titles[i] for i in used])
        warnings += _second_header(table) + _footer(table, numbers) + _totals(table) + _averages(table)
    else:
        warnings.append(f"{name} has a header but no rows")
    return replace(table, warnings=tuple(warnings))


def _blank_rows(columns: Sequence[Arrow]) -> Ints:
    rows = np.flatnonzero(blank(columns[0]))
    for cells in columns[1:]:
        if rows.size:
            rows = rows[blank(cells.take(rows))]
    return rows


def _row(table: Table, row: int) -> list[str]:
    return list(tidy(pa.array([cells[row].as_py() for cells in table.originals], pa.string())).to_pylist())


def _repeated_header(table: Table, titles: list[str]) -> list[str]:
    position = filled(titles)[-1]
    row = pc.index(pc.ascii_trim_whitespace(table.originals[position]), titles[position]).as_py()
    if row < 0 or [cell.lower() for cell in _row(table, row)] != [title.lower() for title in titles]:
        return []
    cause = f"{table.place(row)} repeats the header"
    if len(titles) == 1 or all(map(is_number, titles)):
        return [f"{cause}, and is read as data"]
    raise DataError(cause, hint="Delete that row.")


def _question_rows(columns: Sequence[Arrow]) -> int:
    """How many rows under a survey's header describe its columns, where that is beyond doubt."""
    heads = [tidy(cells[:HEAD_ROWS]) for cells in columns]
    if len(heads[0]) < 2:
        return 0
    for row in (0, 1):
        if all(cells[row].as_py().startswith('{"ImportId":') for cells in heads):  # Qualtrics ends its header so
            return row + 1
    if not all(map(_stands_out, heads)):
        return 0
    asks = [matches(cells, r"\pL.*[?\x{ff1f}]") for cells in heads]
    questions = [bool(each[0] and not each[1:].any()) for each in asks]
    signs = sum(question or _heads_numbers(cells) for question, cells in zip(questions, heads, strict=True))
    return int(any(questions) and signs >= min(2, len(heads)))


def _stands_out(cells: Arrow) -> bool:
    """Whether a column's first cell is a text that the column does not repeat."""
    first = cells[0].as_py()
    return bool(first) and not is_number(first) and pc.index(cells[1:], first).as_py() < 0


def _heads_numbers(cells: Arrow) -> bool:
    """Whether a column is a text and then numbers. Some exports have two rows of text."""
    below = [cell for cell in cells[1 + (len(cells) > 4) :].to_pylist() if cell and not re.match(NO_NUMBER, cell)]
    return len(below) > 1 and all(map(is_number, below)) and not re.match(f"^$|{NO_NUMBER}", cells[0].as_py())


def _heads_levels(cells: Arrow) -> bool:
    """Whether a column is a phrase and then a few shorter levels."""
    first, levels = cells[0].as_py(), pc.unique(cells[1:]).to_pylist()
    return 2 * len(levels) < len(cells) and " " in first and len(first) > max(map(len, levels))


def _refuse_split_header(table: Table, titles: list[str]) -> None:
    """Catches a name that spans several columns, whose own names are in the next row, as years often are."""
    first = _row(table, 0)
    spanned = [i for i in range(1, len(titles)) if titles[i] in ("", titles[i - 1]) and any(titles[:i])]
    if table.size < 2 or first[0] or not spanned or blank(table.originals[0][1:HEAD_ROWS]).any():
        return
    if all(first[i] and first[i - 1] and not blank(table.originals[i][1:2]).any() for i in spanned):
        raise DataError(f"{table.place(0)} looks like the second row of a header of two rows", hint=ONE_HEADER)


def _second_header(table: Table) -> list[str]:
    """Catches a row of units or descriptions: one with no number, over columns that go on with numbers or levels."""
    first = _row(table, 0)
    if table.size < 3 or any(map(is_number, first)):
        return []
    heads = {i: tidy(table.originals[i][:HEAD_ROWS]) for i in filled(first)}
    numeric = [i for i, cells in heads.items() if _heads_numbers(cells)]
    labels = [i for i in heads if i not in numeric and not re.match(PLACEHOLDER, first[i])]
    if not all(_stands_out(heads[i]) for i in labels):
        return []  # a row that shares a level with later rows is data
    described = numeric or [i for i in labels if _heads_levels(heads[i])]
    if not described:
        return []
    below = "numbers" if numeric else "shorter levels"
    cause = (
        f"{table.place(0)} looks like a second header: it has `{first[described[0]][:60]}` above a column of {below}"
    )
    if table.size >= 5 and sum(not re.match(PLACEHOLDER, first[i]) for i in numeric) > 1:
        raise DataError(cause, hint=ONE_HEADER)
    return [f"{cause}; it is read as data"]


def _footer(table: Table, numbers: Ints) -> list[str]:
    """Refuses a last row with a lone text that is set apart or worded as a note; warns of any other lone text."""
    last = table.size - 1
    cells = _row(table, last)
    if len(cells) == 1 or not last or filled(cells) != [0] or is_number(cells[0]):
        return []
    cause = f"{table.place(last)}: `{cells[0][:60]}` looks like a note below the table, not a row of it"
    if numbers[-1] > numbers[-2] + 1 or re.match(NOTE, cells[0]) or is_number(_row(table, 0)[0]):
        raise DataError(cause, hint="Delete that row.")
    return [f"{cause}, but is read as data"] if len(cells) > 2 or " " in cells[0] else []


def _totals(table: Table) -> list[str]:
    """Refuses a first or last row that sums up the others; warns of any other row that is labelled as a total."""
    for row in {0, table.size - 1} if table.size > 2 else ():
        cells = _row(table, row)
        # A word in an unnamed column on the right belongs to a side calculation.
        labels = [cell for i, cell in enumerate(cells) if i < 2 or table.names[i] != f"column{i + 1}"]
        labelled = any(re.match(SUMMARY, cell) for cell in labels)
        unlabelled = row > 3 and not cells[0] and all(is_number(cell) for cell in cells if cell)
        if not (labelled or unlabelled):
            continue
        sums = [_sums_up(_numbers(table, i), row) for i in filled(cells) if is_number(cells[i])]
        gaps = row > 0 and "" in cells and any(re.match(TOTAL, cell) for cell in labels) and "" not in _row(table, 0)
        if gaps or (any(sums) and (labelled or all(sums))):
            raise DataError(f"{table.place(row)} is a total row, which would count as data", hint="Delete that row.")
    for cells in table.originals[:2]:
        distinct = pc.unique(cells.filter(pc.or_(pc.less(cells, "!"), pc.greater(cells, "A"))))  # no numbers
        if (totals := matches(distinct, TOTAL)).any():
            row = pc.index(cells, distinct[int(totals.argmax())]).as_py()
            return [f"{table.place(row)}: `{cells[row].as_py().strip()}` looks like a total row, but is read as data"]
    return []


def _averages(table: Table) -> list[str]:
    """Catches a row near the end that is labelled as the mean of those above, and is. `Average` may be a level too."""
    for row in range(max(3, table.size - FOOT_ROWS), table.size):
        cells = _row(table, row)
        if not any(re.match(AVERAGE, cell) for cell in cells):
            continue
        for i in (i for i in filled(cells) if is_number(cells[i])):
            values = _numbers(table, i)[: row + 1]
            # A row of totals may lie between the data and their mean.
            spans = (span[np.isfinite(span)] for span in (values[:-1], values[:-2]))
            if any(s.size > 2 and np.ptp(s) and np.isclose(s.mean(), values[-1], rtol=1e-3, atol=0) for s in spans):
                if "" in cells and "" not in _row(table, 0):
                    cause = f"{table.place(row)} is a row of averages, which would count as data"
                    raise DataError(cause, hint="Delete that row.")
                return [f"{table.place(row)} looks like a row of averages, but is read as data"]
    return []


def _numbers(table: Table, position: int) -> Floats:
    return numbers_in(tidy(table.originals[position]), (table.dialect and table.dialect.mark) or ".")


def _sums_up(values: Floats, row: int) -> bool:
    """Whether a value is the sum of the others, to within a display's rounding."""
    rest = np.delete(values, row)
    return bool((np.abs(rest) > 0).sum() > 1 and np.isclose(np.nansum(rest), values[row], rtol=1e-3, atol=0))
