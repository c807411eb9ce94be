"""Files and Dask data frames as partitioned tables."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from maxentdsl.cluster.connect import Client
from maxentdsl.cluster.shards import ClusterShards
from maxentdsl.semantics.values.outline import Outline
from maxentdsl.tables import Table, open_table
from maxentdsl.tables.column import library
from maxentdsl.tables.reading.sources import path_and_title


def is_dask_frame(source: object) -> bool:
    return library(source) == "dask" and hasattr(source, "columns") and hasattr(source, "to_delayed")


def open_partitioned(source: Any, name: str, client: Client) -> Table:
    """An `Outline` if the source comes in parts, and else the whole table."""
    if is_dask_frame(source):
        return Outline.of(name, ClusterShards.made(client, _of_frame, source.to_delayed(), name))
    if isinstance(source, str | os.PathLike):
        from maxentdsl.tables.reading.parts import readers

        path, title = path_and_title(source, name)
        if found := readers(path, title):
            return Outline.of(title, ClusterShards.made(client, _of_file, found), path)
    return open_table(source, name)


def _of_file(read: Callable[[], Table], number: int) -> Table:
    from maxentdsl.tables.reading.parts import TablePart

    return TablePart.of(read(), number)


def _of_frame(frame: Any, number: int, name: str) -> Table:
    from maxentdsl.tables.reading.parts import TablePart

    title = f"partition {number} of table `{name}`"  # Dask counts them from 0
    return TablePart.of(replace(open_table(frame, name), name=title, row_prefix=f"{title}, row"), number)
