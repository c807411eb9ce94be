"""A table in parts, each of which is read by itself where it is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from maxentdsl.errors import DataError
from maxentdsl.records import record
from maxentdsl.tables.arrow_columns import as_text, to_arrow
from maxentdsl.tables.column import Arrow, Column
from maxentdsl.tables.reading.files import is_parquet, parquet_dataset, parts_of, read_file, reading
from maxentdsl.tables.table import Table
from maxentdsl.tables.text_columns import TWIN_RULE

ROWS = 500_000  # the row groups of one Parquet file are joined up to this size
LEVELS = 10_000  # the most texts of a column that are known outside its parts


@dataclass(frozen=True, eq=False, repr=False)
class TablePart(Table):
    """`whole` has the types of the whole table's columns, which a part's own cells may not show."""

    number: int = 0
    whole: Mapping[str, Column | DataError] = field(default_factory=dict)

    @staticmethod
    def of(table: Table, number: int) -> TablePart:
        return replace(TablePart(*(getattr(table, each.name) for each in fields(table))), number=number)

    def opened(self, whole: Mapping[str, Column | DataError]) -> TablePart:
        """A copy to work on, so that the columns typed for one task do not stay in memory."""
        return replace(self, typed={}, whole=whole)

    def _type(self, name: str) -> Column:
        known = self.whole.get(name)
        if not isinstance(known, Column):
            return super()._type(name)
        if not self.size:
            return known
        own = super()._type(name)
        if known.levels is None or has_words(own):
            return own
        # Only other parts have the words or codes that make it text, so it is typed together with their levels.
        cells = as_text(to_arrow(self.originals[self.names.index(name)]), f"{self.name}: column `{name}`")
        pieces = [*getattr(cells, "chunks", [cells]), pa.array(known.levels, cells.type)]
        beside = Table(self.name, 0, (name,), (pa.chunked_array(pieces),), f"{self.name}, row", dialect=self.dialect)
        column = beside.spelt(name)
        return replace(column, values=column.values[: self.size], warnings=own.warnings)

    def floats(self) -> set[str]:
        """The columns that are numbers by their stored type."""
        if isinstance(self.originals, _Stored):
            return {each.name for each in self.originals.schema if pa.types.is_floating(each.type)}
        plain = [isinstance(cells, np.ndarray) and cells.dtype.kind == "f" for cells in self.originals]
        return {name for name, is_float in zip(self.names, plain, strict=True) if is_float}


def has_words(column: Column) -> bool:
    return column.numbers is not None and bool(np.isnan(column.numbers).any())


def column_type(part: TablePart, name: str, known: Column | None) -> Column | None:
    """The type of a part's column, given what is known of the whole table's."""
    whole = {name: known} if known else {}
    return merged_type([part.opened(whole).column(name)], f"{part.name}: column `{name}`") if part.size else None


def spelling_type(part: TablePart, name: str) -> Column | None:
    """The spellings of a part's numbers, if it is a text file and they are few enough to be codes."""
    if not (part.size and part.dialect):
        return None
    column = part.opened({}).spelt(name)
    return replace(column, values=column.values[:0]) if len(column.levels or ()) <= LEVELS else None


def twin_warning(column: Column, what: str) -> str:
    assert column.levels is not None and column.numbers is not None
    numbers, counts = np.unique(column.numbers, return_counts=True)
    first, second = (column.levels[code] for code in np.flatnonzero(column.numbers == numbers[counts.argmax()])[:2])
    return f"{what}: `{second}` is the same number as `{first}`. {TWIN_RULE}"


def merged_type(columns: Sequence[Column], what: str) -> Column:
    """The type of the columns stacked, as a column with no rows. If levels must be cut, words go before numbers."""
    shapes = {column.values.shape[1:] for column in columns} or {()}
    if len(shapes) > 1:
        raise DataError(f"{what} must hold one value, or one vector of numbers of a fixed length, for each row")
    warnings = tuple(dict.fromkeys(text for column in columns for text in column.warnings))
    texts = [(each.levels, each.numbers) for each in columns if each.levels is not None and each.numbers is not None]
    if not texts:
        return Column(np.zeros((0, *shapes.pop())), warnings=warnings)
    spelt = {level: number for pair in texts for level, number in zip(pair[0], pair[1].tolist(), strict=True)}
    levels = tuple(sorted(spelt, key=lambda level: (spelt[level] == spelt[level], level))[:LEVELS])
    return Column(np.zeros(0, np.int32), levels, np.array([spelt[level] for level in levels], float), warnings)


@record
class _Stored(Sequence[Arrow]):
    """The columns of some row groups of a Parquet file, each read when it is asked for."""

    fragment: Any
    schema: Any
    name: str

    def __len__(self) -> int:
        return len(self.schema)

    def __getitem__(self, position: Any) -> Arrow:
        columns = [self.schema.names[position]]
        with reading(self.name):
            return self.fragment.to_table(self.schema, columns=columns, use_threads=False).column(0)


def readers(path: Path, name: str) -> list[Callable[[], Table]]:
    """What opens each part of a folder, a pattern, or a Parquet file of several row groups. Other files have none."""
    with reading(name):
        found = parts_of(path, name)
        files = found or [path]
        if not (files[0].is_file() and is_parquet(files[0])):
            return [partial(read_file, file.absolute(), str(file)) for file in found]
        dataset = parquet_dataset([file.absolute() for file in files], path.absolute(), name)
        fragments = list(dataset.get_fragments())
        if not found and fragments[0].num_row_groups < 2:
            return []
        pairs = zip(files, fragments, strict=True)
        return [opener for file, fragment in pairs for opener in _openers(fragment, dataset.schema, str(file))]


def _openers(fragment: Any, schema: Any, name: str) -> Iterator[Callable[[], Table]]:
    """One for each run of a file's row groups."""
    sizes = [group.num_rows for group in fragment.row_groups]
    step = max(1, ROWS // max([1, *sizes]))
    for start in range(0, len(sizes) or 1, step):
        cells = _Stored(fragment.subset(row_group_ids=list(range(len(sizes))[start : start + step])), schema, name)
        size, first = sum(sizes[start : start + step]), sum(sizes[:start]) + 1
        yield partial(Table, name, size, tuple(schema.names), cells, f"{name}, row", first=first)
