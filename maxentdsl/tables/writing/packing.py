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
from scipy import sparse

from maxentdsl.errors import DataError
from maxentdsl.tables.codebook import Codebook
from maxentdsl.tables.column import Column
from maxentdsl.tables.spelling import Dialect
from maxentdsl.tables.table import Table

SPARSE_PARTS = ("data", "indices", "indptr")
PLAIN_FIELDS = ("name", "size", "names", "row_prefix", "warnings")


def pack(table: Table) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    arrays: dict[str, NDArray[Any]] = {} if table.row_numbers is None else {"rows": table.row_numbers}
    columns: list[dict[str, Any]] = []
    for i, (name, cells) in enumerate(zip(table.names, table.originals, strict=True)):
        if sparse.issparse(cells):
            columns.append({"width": cells.shape[1]})
            arrays |= {f"{part}{i}": getattr(cells, part) for part in SPARSE_PARTS}
            continue
        try:
            column = table.column(name)
        except DataError as fault:
            columns.append({"cause": fault.cause, "hint": fault.hint})
        else:
            columns.append({"levels": column.levels, "warnings": column.warnings, "codes": column.codes})
            arrays[f"values{i}"] = column.values
            if column.numbers is not None:
                arrays[f"numbers{i}"] = column.numbers
        if not (isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"):
            from maxentdsl.tables.arrow_columns import to_bytes

            arrays[f"arrow{i}"] = to_bytes(cells)
        elif cells is not arrays.get(f"values{i}"):
            arrays[f"cells{i}"] = cells
    header = {name: getattr(table, name) for name in PLAIN_FIELDS}
    header["codebook"] = table.codebook and asdict(table.codebook)
    return header | {"dialect": table.dialect and asdict(table.dialect), "columns": columns}, arrays


def unpack(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Table:
    typed: dict[str, Column | DataError] = {}
    originals = []
    for i, (name, entry) in enumerate(zip(header["names"], header["columns"], strict=True)):
        if "width" in entry:
            parts = tuple(arrays[f"{part}{i}"] for part in SPARSE_PARTS)
            originals.append(matrix := sparse.csr_array(parts, shape=(header["size"], entry["width"])))
            matrix.check_format()
            continue
        values = arrays.get(f"values{i}")
        if values is None:
            typed[name] = DataError(entry["cause"], hint=entry["hint"])
        else:
            levels = None if entry["levels"] is None else tuple(entry["levels"])
            codes = tuple(entry.get("codes") or ()) or None
            typed[name] = Column(values, levels, arrays.get(f"numbers{i}"), tuple(entry["warnings"]), codes)
        if f"arrow{i}" in arrays:
            from maxentdsl.tables.arrow_columns import from_bytes

            values = from_bytes(arrays[f"arrow{i}"])
        originals.append(arrays.get(f"cells{i}", values))
    name, size, names, prefix, warnings = (header[name] for name in PLAIN_FIELDS)
    rows, dialect = arrays.get("rows"), header["dialect"] and Dialect(**header["dialect"])
    codebook = Codebook.of(header["codebook"]) if header.get("codebook") else None
    return Table(name, size, tuple(names), originals, prefix, rows, dialect, None, tuple(warnings), typed, 1, codebook)
