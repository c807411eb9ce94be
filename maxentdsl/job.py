"""A spec with what its caller adds: the common ground of the Python interface, the command line and the estimators."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from maxentdsl.cluster import is_dask_frame, open_partitioned, shared_client
from maxentdsl.errors import WARNING, BlockError, MaxentError, Source, SpecError
from maxentdsl.numerics.quadrature.adaptive import integrals_until
from maxentdsl.problem.fit import Settings
from maxentdsl.records import record
from maxentdsl.results.solved import SolvedSpec, solved
from maxentdsl.results.values import from_python
from maxentdsl.semantics.compiler import Compiled, lower, read
from maxentdsl.semantics.statements.reading import Inputs
from maxentdsl.semantics.values.graph import undistributed
from maxentdsl.semantics.values.outline import Outline
from maxentdsl.syntax import parse
from maxentdsl.tables import Table, open_table

SOLVERS = ("auto", "newton", "clarabel", "scs")
Functions = Mapping[str, Callable[..., Any]]


@record
class Job:
    source: Source
    inputs: Inputs
    compiled: Compiled
    protected: list[Path]  # the files that it read, which no output may replace

    @staticmethod
    def of(source: Source, inputs: Inputs, path: Path | None = None) -> Job:
        opened: list[Table] = []

        def table(name: str, path: str | None) -> Table:
            opened.append(inputs.table(name, path))
            return opened[-1]

        try:
            compiled = lower(read(parse(source), replace(inputs, table=table)))
        except MaxentError as error:  # a skipped title or a doubtful row may be the true cause
            for text in dict.fromkeys(text for each in opened for text in each.warnings_so_far):
                error.add_note(f"{WARNING}{text}")
            raise
        files = [path, *(each.table.path for each in compiled.spec.sources.values())]
        return Job(source, inputs, compiled, list(filter(None, files)))

    def solve(self, settings: Settings) -> SolvedSpec:
        if settings.solver not in ("auto", "newton"):
            require_in_memory(self.compiled, f"the solver `{settings.solver}`")
        with at_declaration(self.compiled):
            result = solved(self.source, self.compiled, settings)
        with integrals_until(settings.deadline):
            _ = result.reports  # a fault in a report is a fault of the solve
        return result


@contextmanager
def at_declaration(compiled: Compiled) -> Iterator[None]:
    """Places a block's fault at the declaration of its first unknown, or at that unknown's prior."""
    try:
        yield
    except BlockError as error:
        joints = compiled.assembly.layout.joints
        unknown = next(variable.unknown for variable, joint in joints.items() if joint.block.name == error.block)
        error.span = unknown.densities[0].span if error.of_prior and len(unknown.densities) == 1 else unknown.span
        raise


def is_partitioned(compiled: Compiled) -> bool:
    return any(isinstance(source.table, Outline) for source in compiled.spec.sources.values())


def require_in_memory(compiled: Compiled, what: str) -> None:
    """Refuses what needs the rows of every distribution in one place."""
    if compiled.in_parts:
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
    for keyword, value in {"data": data, "params": params, "functions": functions}.items():
        if not isinstance(value, Mapping | None):
            hint = f'Write `{keyword}={{"name": ...}}`, with the names that the spec uses.'
            raise SpecError(f"`{keyword}` must be a dict, and this is {type(value).__name__}", hint=hint)
    given = dict(data or {})
    client = shared_client(cluster) if cluster is not None or any(map(is_dask_frame, given.values())) else None

    def table(name: str, path: str | None) -> Table:
        source, title = (given[name], name) if path is None else (folder / os.path.expanduser(path), path)
        partitioned = is_dask_frame(source) or cluster is not None
        return open_partitioned(source, title, client) if partitioned else open_table(source, title)

    values = {name: from_python(name, value) for name, value in (params or {}).items()}
    return Inputs(table, list(given), values, dict(functions or {}))
