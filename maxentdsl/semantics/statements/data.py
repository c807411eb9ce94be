"""The `data` statement."""

from __future__ import annotations

from maxentdsl.errors import DataError, SpecError, located
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.statements.designs import with_lineage
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.graph import describe
from maxentdsl.semantics.values.outline import Outline, Outlined
from maxentdsl.semantics.variables.partitioned import Partitioned
from maxentdsl.syntax import tree


def declare_data(statement: tree.Data, scope: Scope, reading: Reading) -> Frame | Partitioned:
    name, path, inputs, sources = statement.name.name, None, reading.inputs, reading.sources
    if name not in inputs.supplied:
        if statement.value is None:
            raise DataError(
                f"the table `{name}` must be supplied", hint=f"Pass `--data {name}=FILE`, or `data={{...}}` in Python."
            )
        value = evaluate(statement.value, scope)
        if isinstance(value, Partitioned) and value.is_table:
            _ = value.counts  # so that a fault in the `where` shows here
            return value
        if isinstance(value, Frame):
            for column in value.extra.values():
                column.computed()
            return with_lineage(name, value, scope, reading)
        if not isinstance(value, Array) or value.levels is None or value.dims:
            raise SpecError(
                f"`data` needs a file's name or a list of rows, and this is {describe(value)}", statement.value.span
            )
        path = str(value.checked().scalars().item())
    with located(statement.value.span if statement.value and path else statement.span):
        table = inputs.table(name, path)
    if isinstance(table, Outline):
        sources[name] = Outlined(table)
        return Partitioned.of(sources[name])
    frame = Frame.of(table)
    assert frame.source is not None
    sources[name] = frame.source
    return with_lineage(name, frame, scope, reading)
