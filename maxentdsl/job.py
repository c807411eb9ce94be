"""A spec with what its caller adds: the common ground of the Python interface, the command line and the estimators."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maxentdsl.cluster import is_dask_frame, open_partitioned, shared_client
from maxentdsl.errors import Source, SpecError
from maxentdsl.problem.fit import Settings
from maxentdsl.results.solved import Solved, solved
from maxentdsl.results.values import from_python
from maxentdsl.semantics.compiler import Compiled, Inputs, lower, read
from maxentdsl.semantics.outline import Outline
from maxentdsl.semantics.partitioned import partitions_of
from maxentdsl.semantics.values import undistributed
from maxentdsl.syntax import parse
from maxentdsl.tables import Table, open_table

SOLVERS = ("auto", "newton", "clarabel", "scs")
Functions = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True, eq=False)
class Job:
    source: Source
    inputs: Inputs
    compiled: Compiled
    protected: list[Path]  # the files that it read, which no output may replace

    @staticmethod
    def of(source: Source, inputs: Inputs, path: Path | None = None) -> Job:
        compiled = lower(read(parse(source), inputs))
        files = [path, *(each.table.path for each in compiled.spec.sources.values())]
        return Job(source, inputs, compiled, list(filter(None, files)))

    def solve(self, settings: Settings) -> Solved:
        if settings.solver not in ("auto", "newton"):
            require_in_memory(self.compiled, f"the solver `{settings.solver}`")
        result = solved(self.source, self.compiled, settings)
        _ = result.reports  # a fault in a report is a fault of the solve
        return result


def is_partitioned(compiled: Compiled) -> bool:
    return any(isinstance(source.table, Outline) for source in compiled.spec.sources.values())


def require_in_memory(compiled: Compiled, what: str) -> None:
    """Refuses what needs the rows of every distribution in one place."""
    if any(map(partitions_of, compiled.assembly.layout.joints)):
        raise undistributed(what)


def settings_of(solver: str, tol: float, time_limit: float | None) -> Settings:
    if solver not in SOLVERS:
        raise SpecError(f"`{solver}` is not a solver", hint=f"The solvers are {', '.join(SOLVERS)}.")
    if not 0 < tol < 1:
        raise SpecError(f"the tolerance must be between 0 and 1, not {tol}")
    if time_limit is not None and not time_limit >= 0:
        raise SpecError(f"the time limit must be a number of seconds, not {time_limit}")
    return Settings(solver, tol, float("inf") if time_limit is None else time.monotonic() + time_limit)


def inputs_of(
    folder: Path,
    data: Mapping[str, Any] | None,
    params: Mapping[str, Any] | None,
    functions: Functions | None,
    cluster: object = None,
) -> Inputs:
    """With a `cluster` or a Dask data frame, a table that comes in parts stays in them."""
    given = dict(data or {})
    client = shared_client(cluster) if cluster is not None or any(map(is_dask_frame, given.values())) else None

    def table(name: str, path: str | None) -> Table:
        source, title = (given[name], name) if path is None else (folder / path, path)
        partitioned = is_dask_frame(source) or cluster is not None
        return open_partitioned(source, title, client) if partitioned else open_table(source, title)

    values = {name: from_python(name, value) for name, value in (params or {}).items()}
    return Inputs(table, list(given), values, dict(functions or {}))
