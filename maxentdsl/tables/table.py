"""A table: its cells as they were given, typed one column at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Ints
from maxentdsl.errors import DataError, did_you_mean
from maxentdsl.tables.codebook import Codebook
from maxentdsl.tables.column import Column, holds_floats
from maxentdsl.tables.spelling import Dialect


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    name: str
    size: int
    names: tuple[str, ...]
    originals: Sequence[Any]  # for each name a numpy or sparse array, an Arrow array, or a pandas or polars series
    row_prefix: str  # what stands before a row's number in a message: `sample.csv, line`
    row_numbers: Ints | None = None  # the line or sheet row of each; None counts from `first`
    dialect: Dialect | None = None  # None if the columns come with types
    path: Path | None = None
    warnings: tuple[str, ...] = ()
    typed: dict[str, Column | DataError] = field(default_factory=dict)
    first: int = 1
    codebook: Codebook | None = None  # of an SPSS or a Stata file

    def place(self, row: int) -> str:
        """Where the user finds the data row with this 0-based index."""
        return f"{self.row_prefix} {self.first + row if self.row_numbers is None else self.row_numbers[row]}"

    def column(self, name: str) -> Column:
        """The column, typed on first use, so that a fault in an unused one never matters."""
        if name not in self.typed:
            self.typed[name] = self._type(name)
        column = self.typed[name]
        if isinstance(column, DataError):
            raise column
        return column

    def spelt(self, name: str) -> Column:
        """The column, with the spellings of a file's numbers as its levels."""
        column = self.column(name)
        if column.levels is not None or not self.dialect:
            return column

        from maxentdsl.tables.text_columns import with_spellings

        return replace(with_spellings(self.originals[self.names.index(name)], column.values), warnings=column.warnings)

    def spellings(self, name: str) -> dict[float, str]:
        """How the column spells each of its numbers."""
        column = self.spelt(name)
        return {} if column.numbers is None else dict(zip(column.numbers.tolist(), column.levels or (), strict=True))

    def coded_as(self, others: Iterable[Table]) -> Table:
        """A copy whose columns keep their spellings if their namesakes in the other tables had to."""
        typed = [pair for other in others for pair in other.typed.items() if pair[0] in self.names]
        kept = dict(self.typed)
        for name in {name for name, column in typed if isinstance(column, Column) and column.has_twins}:
            with suppress(DataError):  # it is raised again if the column is used
                kept[name] = self.spelt(name)
        return replace(self, typed=kept)

    @property
    def warnings_so_far(self) -> list[str]:
        """Its own, and those of the columns that have been typed."""
        columns = (column for column in self.typed.values() if isinstance(column, Column))
        return [*self.warnings, *(text for column in columns for text in column.warnings)]

    def _type(self, name: str) -> Column:
        positions = [i for i, known in enumerate(self.names) if known == name]
        if not positions:
            raise DataError(f"{self.name} has no column `{name}`", hint=did_you_mean(name, self.names))
        if len(positions) > 1:
            cause = f"{self.name}: columns {positions[0] + 1} and {positions[1] + 1} are both called `{name}`"
            raise DataError(cause, hint="Rename one of them.")
        cells = self.originals[positions[0]]
        if sparse.issparse(cells):
            if not (finite := np.isfinite(cells.data)).all():
                row = int(np.searchsorted(cells.indptr, finite.argmin(), "right")) - 1
                raise DataError(f"{self.place(row)}, column `{name}`: a sparse column must hold finite numbers")
            return Column(cells)
        if holds_floats(cells):
            return Column(np.asarray(cells, dtype=np.float64))

        from maxentdsl.tables.arrow_columns import to_arrow, to_column
        from maxentdsl.tables.labelled import labelled_column
        from maxentdsl.tables.text_columns import read_column

        if self.dialect:
            return read_column(cells, name, self.dialect, self.place)
        if self.codebook:
            return labelled_column(cells, self.codebook.variables[name], f"{self.name}: column `{name}`")
        return to_column(to_arrow(cells), f"{self.name}: column `{name}`")
