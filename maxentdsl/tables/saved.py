"""A table inside a saved solution: a JSON header and plain arrays, with no pickle.

The typed columns are stored, faults included, so that no later reading rule can change a saved solution. Original
cells that differ from them are stored as compressed Arrow data, which keeps their types.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maxentdsl.errors import DataError
from maxentdsl.tables.column import Arrow, Column
from maxentdsl.tables.table import Dialect, Table


def pack(table: Table) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    arrays: dict[str, NDArray[Any]] = {} if table.row_numbers is None else {"rows": table.row_numbers}
    columns: list[dict[str, Any]] = []
    for i, (name, cells) in enumerate(zip(table.names, table.originals, strict=True)):
        try:
            column = table.column(name)
        except DataError as fault:
            columns.append({"cause": fault.cause, "hint": fault.hint})
        else:
            columns.append({"levels": column.levels, "warnings": column.warnings})
            arrays[f"values{i}"] = column.values
            if column.numbers is not None:
                arrays[f"numbers{i}"] = column.numbers
        if not (isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"):
            arrays[f"arrow{i}"] = _to_bytes(cells)
        elif cells is not arrays.get(f"values{i}"):
            arrays[f"cells{i}"] = cells
    header = {
        "name": table.name,
        "size": table.size,
        "names": table.names,
        "row_prefix": table.row_prefix,
        "dialect": table.dialect and asdict(table.dialect),
        "warnings": table.warnings,
        "columns": columns,
    }
    return header, arrays


def unpack(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Table:
    typed: dict[str, Column | DataError] = {}
    originals = []
    for i, (name, entry) in enumerate(zip(header["names"], header["columns"], strict=True)):
        values = arrays.get(f"values{i}")
        if values is None:
            typed[name] = DataError(entry["cause"], hint=entry["hint"])
        else:
            levels = None if entry["levels"] is None else tuple(entry["levels"])
            typed[name] = Column(values, levels, arrays.get(f"numbers{i}"), tuple(entry["warnings"]))
        originals.append(_from_bytes(arrays[f"arrow{i}"]) if f"arrow{i}" in arrays else arrays.get(f"cells{i}", values))
    return Table(
        name=header["name"],
        size=header["size"],
        names=tuple(header["names"]),
        originals=tuple(originals),
        row_prefix=header["row_prefix"],
        row_numbers=arrays.get("rows"),
        dialect=header["dialect"] and Dialect(**header["dialect"]),
        warnings=tuple(header["warnings"]),
        typed=typed,
    )


def _to_bytes(cells: Any) -> NDArray[np.uint8]:
    import pyarrow as pa

    from maxentdsl.tables.convert import to_arrow

    table, sink = pa.table({"cells": to_arrow(cells)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), dtype=np.uint8)


def _from_bytes(data: NDArray[np.uint8]) -> Arrow:
    import pyarrow as pa

    try:
        table = pa.ipc.open_stream(data.tobytes()).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"a saved table is damaged: {error}") from None
    return table.column(0)
