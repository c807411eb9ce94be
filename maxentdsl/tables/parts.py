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
from maxentdsl.tables.column import Arrow, Column
from maxentdsl.tables.convert import as_text, to_arrow
from maxentdsl.tables.files import is_parquet, parquet_dataset, parts_of, read_file, reading
from maxentdsl.tables.table import Table

ROWS = 500_000  # the row groups of one Parquet file are joined up to this size
LEVELS = 10_000  # the most texts of a column that are known outside its parts


@dataclass(frozen=True, eq=False, repr=False)
class Part(Table):
    """`whole` has the types of the whole table's columns, which a part's own cells may not show."""

    number: int = 0
    first: int = 0  # the rows of its file that come before it
    whole: Mapping[str, Column | DataError] = field(default_factory=dict)

    @staticmethod
    def of(table: Table, number: int) -> Part:
        return replace(Part(*(getattr(table, each.name) for each in fields(table))), number=number)

    def opened(self, whole: Mapping[str, Column | DataError]) -> Part:
        """A copy to work on, so that the columns typed for one task do not stay in memory."""
        return replace(self, typed={}, whole=whole)

    def place(self, row: int) -> str:
        return super().place(self.first + row)

    def _type(self, name: str) -> Column:
        known = self.whole.get(name)
        if not isinstance(known, Column):
            return super()._type(name)
        if not self.size:
            return known
        own = super()._type(name)
        if known.levels is None or has_words(own):
            return own
        # It is text only by the words or codes in other parts, so it is read beside those.
        cells = as_text(to_arrow(self.originals[self.names.index(name)]), f"{self.name}: column `{name}`")
        pieces = [*getattr(cells, "chunks", [cells]), pa.array(known.levels, cells.type)]
        beside = Table(self.name, 0, (name,), (pa.chunked_array(pieces),), f"{self.name}, row", dialect=self.dialect)
        column = beside.column(name)
        return replace(column, values=column.values[: self.size], warnings=own.warnings)

    def floats(self) -> set[str]:
        """The columns that are numbers by their stored type."""
        if isinstance(self.originals, _Stored):
            return {each.name for each in self.originals.schema if pa.types.is_floating(each.type)}
        plain = [isinstance(cells, np.ndarray) and cells.dtype.kind == "f" for cells in self.originals]
        return {name for name, is_float in zip(self.names, plain, strict=True) if is_float}


def has_words(column: Column) -> bool:
    return column.numbers is not None and bool(np.isnan(column.numbers).any())


def column_type(part: Part, name: str, known: Column | None) -> Column | None:
    """A part's column on no rows, given what is known of the whole."""
    whole = {name: known} if known else {}
    return merged_type([part.opened(whole).column(name)], f"{part.name}: column `{name}`") if part.size else None


def merged_type(columns: Sequence[Column], what: str) -> Column:
    """The type, on no rows, of columns one below the other. Of many levels it keeps first those that make it text."""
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
        return [
            partial(_parquet_part, fragment.subset(row_group_ids=groups), dataset.schema, str(file), first, size)
            for file, fragment in zip(files, fragments, strict=True)
            for groups, first, size in _runs(fragment.row_groups)
        ]


def _runs(groups: Sequence[Any]) -> Iterator[tuple[list[int], int, int]]:
    """Runs of row groups, each with the number of rows before it and in it."""
    run: list[int] = []
    first = size = 0
    for group in groups:
        if size and size + group.num_rows > ROWS:
            yield run, first, size
            run, first, size = [], first + size, 0
        run.append(group.id)
        size += group.num_rows
    yield run, first, size


def _parquet_part(fragment: Any, schema: Any, name: str, first: int, size: int) -> Part:
    return Part(name, size, tuple(schema.names), _Stored(fragment, schema, name), f"{name}, row", first=first)
