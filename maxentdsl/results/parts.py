"""`--out FOLDER/`: a result as a folder of parts. Those of a partitioned table are written where they are."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maxentdsl.arrays import Floats
from maxentdsl.errors import DataError
from maxentdsl.results.outputs import frame_table, output_table, variables_named
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.values import to_columns
from maxentdsl.semantics.values.array import text
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.variables.partitioned import Partitioned, partitions_of, weighed_parts
from maxentdsl.tables import Column, write_table
from maxentdsl.tables.writing.targets import part_name


def write_parts(solved: SolvedSpec, name: str, folder: Path) -> Iterator[str]:
    """Writes a report or a distribution, and gives the files' names. A family's members follow one another."""
    variables, first = variables_named(solved.compiled, name), 0
    if not any(map(partitions_of, variables)):
        cells, base = output_table(solved, name)
        write_table(folder / part_name(0, base), cells, base)
        yield part_name(0, base)
        return
    for variable in variables:
        pool = partitions_of(variable)
        assert pool is not None
        total = solved.weight_total(variable)
        pairs = weighed_parts(variable, solved.beliefs.law(variable).shards)
        yield from pairs.map(_write_part, pool, variable.name if variable.unknown.keys else None, total, folder, first)
        first += len(pool.counts)


def _write_part(
    pair: tuple[Any, Floats], pool: Partitioned, member: str | None, total: float, folder: Path, first: int
) -> str:
    import pyarrow as pa

    if not folder.is_dir():
        raise DataError(f"a worker cannot see {folder.parent.parent}", hint="Write to a folder that all workers share.")
    part, probabilities = pair
    frame = pool.elements(part)
    assert isinstance(frame, Frame)
    columns = to_columns("distribution", text(member), frame.axis) if member else {}
    cells, base = frame_table(
        frame, columns | {"probability": Column(probabilities), "weight": Column(probabilities * total)}
    )
    originals = len(set(part.names) - set(frame.extra)) if base else 0
    for position in range(originals, cells.num_columns):  # a new column may be whole in this part alone
        if pa.types.is_integer(cells[position].type):
            cells = cells.set_column(position, cells.column_names[position], cells[position].cast(pa.float64()))
    write_table(folder / (name := part_name(first + part.number, base)), cells, base)
    return name
