"""A table: its cells as they were given, typed one column at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import DataError, did_you_mean
from maxentdsl.tables.column import Arrow, Column, holds_floats


@dataclass(frozen=True)
class Dialect:
    """The conventions of a file whose cells are all text."""

    delimiter: str = ","
    mark: str | None = None  # the decimal mark, if the file's numbers show it
    bom: bool = False  # whether a copy in UTF-8 needs a byte-order mark to open as the original did


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    name: str
    size: int
    names: tuple[str, ...]
    originals: Sequence[Any]  # for each name a numpy array, an Arrow array, or a pandas or polars series
    row_prefix: str  # a place, but for the row's number
    row_numbers: Ints | None = None  # None counts from 1
    dialect: Dialect | None = None  # None if the columns come with types
    path: Path | None = None
    warnings: tuple[str, ...] = ()
    typed: dict[str, Column | DataError] = field(default_factory=dict)

    def place(self, row: int) -> str:
        """Where the user finds the data row with this 0-based index."""
        return f"{self.row_prefix} {row + 1 if self.row_numbers is None else self.row_numbers[row]}"

    def column(self, name: str) -> Column:
        """The column, typed on first use, so that a fault in an unused one never matters."""
        if name not in self.typed:
            self.typed[name] = self._type(name)
        column = self.typed[name]
        if isinstance(column, DataError):
            raise column
        return column

    @property
    def warnings_so_far(self) -> list[str]:
        """Its own, and those of the columns that have been typed."""
        columns = (column for column in self.typed.values() if isinstance(column, Column))
        return [*self.warnings, *(text for column in columns for text in column.warnings)]

    def cells(self) -> Arrow:
        """Every original column, unchanged."""
        import pyarrow as pa

        from maxentdsl.tables.convert import to_arrow

        return pa.table([to_arrow(cells) for cells in self.originals], names=list(self.names))

    def _type(self, name: str) -> Column:
        positions = [i for i, known in enumerate(self.names) if known == name]
        if not positions:
            raise DataError(f"{self.name} has no column `{name}`", hint=did_you_mean(name, self.names))
        if len(positions) > 1:
            cause = f"{self.name}: columns {positions[0] + 1} and {positions[1] + 1} are both called `{name}`"
            raise DataError(cause, hint="Rename one of them.")
        cells = self.originals[positions[0]]
        if holds_floats(cells):
            return Column(np.asarray(cells, dtype=np.float64))

        from maxentdsl.tables import convert, text

        if self.dialect:
            return text.read_column(cells, name, self.dialect, self.place)
        return convert.to_column(convert.to_arrow(cells), f"{self.name}: column `{name}`")
