"""What is known of a partitioned table outside its parts: their sizes, and the types of the columns in use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Shards
from maxentdsl.semantics.values.array import Array, Axis
from maxentdsl.semantics.values.frames import Source
from maxentdsl.tables import Column, Table

Result = TypeVar("Result")
MOST_WARNINGS = 5  # of a table or a column: each part may give the same


@dataclass(frozen=True, eq=False, repr=False)
class Outline(Table):
    """A table whose cells are in `parts`. Its columns have the whole table's types, and no rows."""

    parts: Shards[Any] = field(default_factory=lambda: LocalShards([]))
    sizes: tuple[int, ...] = ()
    floats: frozenset[str] = frozenset()  # the columns whose type needs no look at their cells
    from_text: bool = False  # whether the parts are text files

    @staticmethod
    def of(name: str, parts: Shards[Any], path: Path | None = None) -> Outline:
        from maxentdsl.tables.reading.files import require_same_columns

        titles, sizes, names, floats, warnings, texts = zip(*parts.map(_describe), strict=True)
        require_same_columns(name, titles, names)
        shown = tuple(text for each in warnings for text in each)[:MOST_WARNINGS]
        known = {
            "parts": parts,
            "sizes": sizes,
            "floats": frozenset(set.intersection(*floats)),
            "from_text": any(texts),
        }
        return Outline(name, sum(sizes), names[0], (), f"{name}, row", path=path, warnings=shown, **known)  # type: ignore[arg-type]

    def derive(self, function: Callable[..., Result], *args: Any) -> Shards[Result]:
        """`function(part, *args)` for each part."""
        return self.parts.derive(self.opened).derive(function, *args)

    def opened(self, part: Any) -> Any:
        return part.opened(self.typed)

    def _type(self, name: str) -> Column:
        from maxentdsl.tables.reading.parts import column_type, has_words, merged_type, spelling_type, twin_warning

        what = f"{self.name}: column `{name}`"
        columns = [] if name in self.floats else list(filter(None, self.parts.map(column_type, name, None)))
        column = merged_type(columns, what)
        if column.levels is None and self.from_text:  # two parts may spell one number in two ways
            spelt = merged_type(list(filter(None, self.parts.map(spelling_type, name))), what)
            column = spelt if spelt.has_twins else column
        if column.levels is not None and not all(map(has_words, columns)):  # some took their texts for numbers
            column = merged_type(list(filter(None, self.parts.map(column_type, name, column))), what)
        twins = (twin_warning(column, what),) if self.from_text and column.has_twins else ()
        return replace(column, warnings=(*twins, *column.warnings)[:MOST_WARNINGS])


def _describe(part: Any) -> tuple[str, int, tuple[str, ...], set[str], tuple[str, ...], bool]:
    return part.name, part.size, part.names, part.floats(), part.warnings if part.size else (), bool(part.dialect)


class Outlined(Source):
    """The source of the specimens of a partitioned table's rows."""

    @cached_property
    def axis(self) -> Axis:
        return Axis(0)

    def read(self, name: str) -> Array:
        from maxentdsl.tables.reading.parts import LEVELS

        array = super().read(name)
        if array.levels and len(array.levels.items) == LEVELS:  # not all of them, so a stray level cannot be told
            return replace(array, levels=replace(array.levels, column=None))
        return array
