"""Tables and their rows, as a spec sees them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Ints
from maxentdsl.errors import DataError, MaxentError, SpecError, did_you_mean, nearest
from maxentdsl.records import record
from maxentdsl.semantics.values.array import (
    Array,
    Axes,
    Axis,
    Labels,
    Levels,
    Lineage,
    check_cells,
    count,
    descended,
    faults_of,
    folded,
    show,
    take,
    union,
    vector,
)
from maxentdsl.semantics.values.faults import Cause, mark
from maxentdsl.semantics.values.graph import Indices, Thing, Value, describe, known_array, operation
from maxentdsl.semantics.values.sparse_data import SparseData
from maxentdsl.semantics.values.text_keys import common, distinct_rows, joined, listing
from maxentdsl.semantics.values.trace import end_to_end
from maxentdsl.semantics.values.value_labels import labelled
from maxentdsl.tables import Table
from maxentdsl.threads import chunks, in_parallel

CODED_ROWS = 10_000  # a longer table is taken for data, not for a list of levels


@record
class Source:
    """A table that was read, with those of its columns that the spec has used, as arrays on `axis`."""

    table: Table
    columns: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def axis(self) -> Axis:
        return Axis(self.table.size)

    @property
    def warnings(self) -> list[str]:
        return [*self.table.warnings, *(text for name in self.columns for text in self.table.column(name).warnings)]

    def column(self, name: str) -> Array:
        if name not in self.columns:
            self.columns[name] = self.read(name)
        return self.columns[name]

    def read(self, name: str) -> Array:
        table, column = self.table, self.table.column(name)
        if sparse.issparse(column.values):
            return Array(SparseData.of(column.values), (self.axis,), (Labels(column.values.shape[1]),))
        data, width = column.values, column.values[:1].size

        def cell(position: int) -> str:
            return f"{table.place(position // width)}, column `{name}`"

        def missing(position: int) -> MaxentError:
            field = f"r.{name}" if name.isidentifier() else f'r["{name}"]'
            hint = (
                f"Fill the cell in, leave such rows out with `[r for r in ... where not missing({field})]`,"
                " or guard the value with `0 if missing(...) else ...`."
            )
            return DataError(f"{cell(position)}: the value is missing", hint=hint)

        levels = None
        if column.levels is not None and column.numbers is not None:
            place = f"column `{name}` of {table.name}"
            levels = Levels(column.levels, column.numbers, place, lambda code: cell(int(np.argmax(data == code))))
            levels = labelled(levels, column.codes) if column.codes else levels
        least = np.min(in_parallel(lambda rows: data[rows].min(initial=0), chunks(len(data), width)), initial=0)
        faults = None
        if least < 0 if levels else np.isnan(least):
            faults = mark(data < 0 if levels else np.isnan(data), Cause(missing, tolerated=True), missing=True)
        spellings = partial(table.spellings, name) if table.dialect and not levels else None
        return Array(data, (self.axis,), tuple(map(Labels, data.shape[1:])), levels, faults, spellings)


@record
class Frame(Thing):
    """A table: some `rows` of a source (all, if None) and `extra` columns. Columns are arrays on `axis`."""

    axis: Axis
    source: Source | None = None
    rows: Ints | None = None
    extra: Mapping[str, Array] = field(default_factory=dict)
    lineage: Lineage | None = None

    noun = "a table"

    @staticmethod
    def of(table: Table) -> Frame:
        return Frame(Axis(table.size), Source(table))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*(self.source.table.names if self.source else ()), *self.extra]))

    @cached_property
    def labels(self) -> Labels:
        """A row is labelled by its text fields, or else by its number."""

        def make() -> Array:
            texts = list(self.text_columns.values())
            return joined(texts) if texts else Array(np.arange(1.0, self.axis.size + 1))

        return Labels(self.axis.size, make, place=self.cited, lineage=self.lineage)

    def cited(self, position: int) -> str:
        """A row's place, after its coded label if it has one."""
        if self.coded_labels is None:
            return self.place(position)
        return f"{self.coded_labels.texts[position]} ({self.place(position)})"

    @cached_property
    def coded_labels(self) -> Labels | None:
        """The text fields and a code that the spec reads right after them, if only both tell rows apart: `sex, 2`."""
        if self.source is None or self.axis.size > CODED_ROWS:
            return None
        texts = self.text_columns
        name = next((after for before, after in pairwise(self.names) if before in texts and after not in texts), None)
        if name not in self.source.columns or len(set(self.labels.texts)) == self.axis.size:
            return None
        code = self.cells(name, self.axis.positions)
        if code.dims or (code.data % 1 != 0).any():
            return None
        labels = Labels(self.axis.size, lambda: joined([*texts.values(), code]))
        return labels if len(set(labels.texts)) == labels.size else None

    @cached_property
    def text_columns(self) -> dict[str, Array]:
        """Numbers that keep their spellings may be measurements, so they count only as far as they tell rows apart."""
        texts = {name: column for name in self.names if (column := self.text_column(name))}
        doubtful = [
            name
            for name in texts
            if name not in self.extra and self.source and self.source.table.column(name).has_twins
        ]
        for count_kept in range(len(doubtful) + 1) if doubtful else ():
            kept = {name: column for name, column in texts.items() if name not in doubtful[count_kept:]}
            if len(distinct_rows([column.data for column in kept.values()], self.axis.size)[0]) == self.axis.size:
                return kept
        return {name: column for name, column in texts.items() if name not in doubtful}

    def text_column(self, name: str) -> Array | None:
        try:
            if self.source and name not in self.extra and self.source.table.column(name).levels is None:
                return None
        except DataError:  # a column that the spec does not use may be unreadable
            return None
        column = self.cells(name, self.axis.positions)
        return column if column.levels and not column.dims else None

    def origin(self, index: Array) -> Array:
        """The source's positions of some rows."""
        return index if self.rows is None else Array(np.append(self.rows, 0)[index.data], index.axes)

    def cells(self, name: str, index: Array) -> Array:
        if name in self.extra:
            return take(self.extra[name].on((self.axis,)), {self.axis: index})
        if self.source is None or name not in self.names:
            raise self.no_column(name)
        return take(self.source.column(name), {self.source.axis: self.origin(index)})

    def no_column(self, name: str, more: Sequence[str] = ()) -> MaxentError:
        names = [*self.names, *more]
        hint = did_you_mean(name, names) or f"Its columns are {listing(names, 20)}."
        if (match := nearest(name, names)) and not match.isidentifier():
            hint += f' In place of a dot, write `["{match}"]`.'
        if self.source and self.source.table.dialect and len(names) == 1 and " " in names[0]:
            hint = f"Its one column is `{names[0][:80]}`. Separate cells by commas, semicolons, tabs or bars."
        if self.source:
            return DataError(f"{self.source.table.name} has no column `{name}`", hint=hint)
        return SpecError(f"there is no field `{name}`", hint=hint)

    def place(self, position: int) -> str:
        if self.source is None:
            return f"row {position + 1}"
        return self.source.table.place(position if self.rows is None else int(self.rows[position]))

    def row(self) -> Row:
        """Each row in turn, along a new axis."""
        return Row(self, Axis(self.axis.size).positions)


NO_TABLE = Frame(Axis(1))


@record
class Row(Thing):
    """The row `index` of a frame, with `extra` fields. `before` rows of the frame precede the row's own table."""

    frame: Frame = NO_TABLE
    index: Array = field(default_factory=lambda: Array(np.asarray(0)))
    extra: Mapping[str, Array] = field(default_factory=dict)
    before: Array = field(default_factory=lambda: Array(np.asarray(0)))

    noun = "a row"

    @property
    def axes(self) -> Axes:
        return union(self.index.axes, self.before.axes, *(value.axes for value in self.extra.values()))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.frame.names, *self.extra]))

    def taken(self, indices: Indices) -> Row:
        extra = {name: take(value, indices) for name, value in self.extra.items()}
        return Row(self.frame, take(self.index, indices), extra, take(self.before, indices))

    def cell(self, name: str) -> Array:
        if name not in self.names:
            raise self.frame.no_column(name, list(self.extra))
        return self.extra[name] if name in self.extra else self.frame.cells(name, self.index).inheriting(self.index)

    def table(self, axis: Axis, lineage: Lineage | None = None) -> Frame:
        """The table of this row in every iteration of `axis`, its only one. `lineage` is that of the iterations."""
        index, frame = self.index.on((axis,)).checked(), self.frame
        extra = {name: frame.cells(name, index) for name in frame.extra} | dict(self.extra)
        whole = frame.rows is None and axis.size == frame.axis.size and index is axis.positions
        rows = None if whole or frame.source is None else frame.origin(index).data
        lineage = lineage or descended([(frame.labels, index)], (axis,))
        return Frame(axis, frame.source, rows, {name: value.on((axis,)) for name, value in extra.items()}, lineage)


@operation()
def field_of(target: Row | Frame, name: Array) -> Array:
    """A row's field or a table's column. The name may differ from one iteration to the next."""
    if isinstance(target, Frame):
        row = target.row()
        return folded(known_array(field_of(row, name), "a column"), row.index.axes[0], target.labels)
    if not name.axes:
        if (title := show(name.checked().scalars().item())) not in target.names:
            raise unknown_field(target, name, 0)
        return target.cell(title)
    _, first, which = np.unique(name.data, return_index=True, return_inverse=True)
    order = np.argsort(first)
    names = list(map(show, replace(name, data=name.data.ravel()[first[order]]).scalars().tolist()))
    found = [target.cell(each) for each in names if each in target.names]
    filler = found[0] if found else Array(np.asarray(0.0))
    if any(cell.shape != filler.shape for cell in found):
        raise SpecError("these fields differ in shape")
    stack, axis = iter(found), Axis(len(names))
    cells = stacked([next(stack) if each in target.names else filler for each in names] or [filler], axis)
    which = np.argsort(order)[which].reshape(name.data.shape)
    in_order = len(name.axes) == 1 and len(names) == name.data.size
    absent = np.array([each not in target.names for each in names], bool)[which]
    unknown = Array(absent, name.axes).flagged(absent, partial(unknown_field, target, name))
    cells = take(cells, {axis: name.axes[0].positions if in_order else Array(which, name.axes)})
    return cells.inheriting(name, unknown)


def unknown_field(row: Row, name: Array, position: int) -> MaxentError:
    """A name that was read from a table is that table's fault as likely as the row's, so its cell is named too."""
    error = row.frame.no_column(show(name.scalars().flat[position]), list(row.extra))
    if name.levels and name.levels.locate:
        return DataError(f"{name.levels.locate(int(name.data.flat[position]))}: {error.cause}", hint=error.hint)
    return error


def stacked(arrays: Sequence[Array], axis: Axis) -> Array:
    """Arrays of one shape along a new first axis, each contiguous."""
    axes = union(*(array.axes for array in arrays))
    check_cells(axis.size * count(axes) * int(np.prod(arrays[0].shape)))
    parts = [array.on(axes) for array in common(arrays)]
    faults = faults_of(lambda *codes: np.stack(codes)[: axis.size], *parts)
    data = np.empty((axis.size, *parts[0].data.shape), np.result_type(*{part.data.dtype for part in parts}))

    def fill(members: slice) -> None:
        np.stack([part.data for part in parts[members]], out=data[members])

    in_parallel(fill, chunks(axis.size, parts[0].data.size, least=1))
    result = Array(data, (axis, *axes), parts[0].dims, parts[0].levels, faults)
    return end_to_end(result, parts)


@operation()
def make_row(*entries: Value, names: tuple[str | None, ...]) -> Row:
    row = Row()
    for name, entry in zip(names, entries, strict=True):
        if name is not None:
            row = replace(row, extra={**row.extra, name: known_array(entry, f"the field `{name}`")})
        elif not isinstance(entry, Row):
            raise SpecError(f"an entry with no name must be a row, and this is {describe(entry)}")
        elif row.frame is NO_TABLE:
            row = replace(entry, extra={**row.extra, **entry.extra})
        else:
            row = replace(row, extra={**row.extra, **{each: entry.cell(each) for each in entry.names}})
    return row


def table_of(rows: Sequence[Row]) -> Frame:
    """The table `[{a = 1}, {a = 2}]`."""
    if any(row.axes for row in rows):
        raise SpecError("a list of rows cannot depend on a loop variable or an unknown")
    names, axis = rows[0].names, Axis(len(rows))
    if any(
        set(row.names) != set(names) or any(row.cell(n).shape != rows[0].cell(n).shape for n in names) for row in rows
    ):
        raise SpecError("the rows of a table must all have the same fields")
    return Frame(axis, extra={name: stacked([row.cell(name) for row in rows], axis) for name in names})


@operation()
def rownum(row: Value) -> Array:
    if not isinstance(row, Row) or row.frame is NO_TABLE:
        raise SpecError(f"`rownum` needs a row of a table, and this is {describe(row)}")
    axes = union(row.index.axes, row.before.axes)
    index, before = row.index.on(axes), row.before.on(axes)
    return Array(np.asarray(index.data - before.data + 1.0), axes).inheriting(index, before)


def identities(left: Row, right: Row) -> list[tuple[Array, Array]]:
    """What must be equal for two rows to be: their place, if they come from one table, or else every field."""
    if left.frame is right.frame and left.frame is not NO_TABLE:
        return [(left.index, right.index)]
    if left.frame.source and left.frame.source is right.frame.source:
        return [(left.frame.origin(left.index), right.frame.origin(right.index))]
    shared = [name for name in left.names if name in right.names]
    if not shared:
        raise SpecError("these rows have no field in common, so they cannot be compared")
    return [(left.cell(name), right.cell(name)) for name in shared]


def column_names(target: Row | Frame) -> Array:
    return vector(target.names, Labels(len(target.names), lambda: vector(target.names)))
