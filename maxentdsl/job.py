"""A spec with what its caller adds: the common ground of the Python interface, the command line and the estimators."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from maxentdsl.cluster import is_dask_frame, open_partitioned, shared_client
from maxentdsl.errors import WARNING, BlockError, Inaccurate, Infeasible, MaxentError, Source, SpecError
from maxentdsl.numerics.quadrature.adaptive import integrals_until
from maxentdsl.problem.fit import Settings
from maxentdsl.records import record
from maxentdsl.results.estimate import Estimate
from maxentdsl.results.sampling.totals import implied_totals
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.values import from_python
from maxentdsl.semantics.compiler import Compiled, Spec, lower, read
from maxentdsl.semantics.evaluate.models.softmax import FINEST
from maxentdsl.semantics.evaluate.scope import Context
from maxentdsl.semantics.repricing import repriced
from maxentdsl.semantics.statements.reading import Inputs
from maxentdsl.semantics.statements.tunings import Tuning
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.graph import undistributed
from maxentdsl.semantics.values.outline import Outline
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.solve import solve
from maxentdsl.syntax import parse, tree
from maxentdsl.tables import Table, open_table
from maxentdsl.tuner import Tuner

SOLVERS = ("auto", "newton", "clarabel", "scs")
Functions = Mapping[str, Callable[..., Any]]


@record
class Job:
    """Frozen: it can be solved any number of times, and `with_params` gives another."""

    source: Source
    inputs: Inputs
    compiled: Compiled
    path: Path | None = None  # of the spec

    @staticmethod
    def of(source: Source, inputs: Inputs, path: Path | None = None) -> Job:
        return Job(source, inputs, compiled_from(source, parse(source), inputs), path)

    def with_params(self, params: Mapping[str, Array]) -> Job:
        inputs = replace(self.inputs, params={**self.inputs.params, **params})
        if compiled := repriced(self.compiled, set(params), inputs):
            return replace(self, inputs=inputs, compiled=compiled)
        return self.with_inputs(inputs)

    def with_inputs(self, inputs: Inputs) -> Job:
        return replace(self, inputs=inputs, compiled=compiled_from(self.source, self.compiled.spec.statements, inputs))

    def refitted(self, inputs: Inputs, settings: Settings, start: Estimate) -> SolvedSpec:
        return self.with_inputs(inputs).fitted(settings, start)

    @property
    def protected(self) -> list[Path]:
        """The files that it read, which no output may replace."""
        return list(filter(None, [self.path, *(each.table.path for each in self.compiled.spec.sources.values())]))

    def fitted(self, settings: Settings, start: Estimate | None = None) -> SolvedSpec:
        """Solves on finer quadratures of the Softmax models on intervals, until their normalisers settle."""
        compiled = self.compiled
        if settings.solver not in ("auto", "newton"):
            require_in_memory(compiled, f"the solver `{settings.solver}`")
            compiled = compiled.apart
        if not start and compiled.assembly.problem.local and (earlier := compiled.spec.stages.solutions):
            start = earlier[-1].estimate  # the local optimum that `solved` has read
        while True:
            try:
                with at_declaration(compiled):
                    fit = solve(compiled.assembly.problem, settings, start.point(compiled) if start else None)
            except Infeasible as error:
                error.hint = error.hint or self.missing_totals(compiled, settings)
                raise
            except Inaccurate:
                if not compiled.assembly.problem.batched or time.monotonic() > settings.deadline:
                    raise
                compiled = compiled.apart
                continue
            result = SolvedSpec(self.source, self.inputs, compiled, settings, fit, self.refitted)
            if not result.unsettled():
                return result
            if compiled.resolution == FINEST:
                raise Inaccurate("the normaliser of a Softmax does not settle on finer and wider grids: it may diverge")
            compiled = lower(compiled.spec, compiled.resolution + 1, compiled.assembly.problem.batched)

    def missing_totals(self, compiled: Compiled, settings: Settings) -> str | None:
        """The `total`s that the counts imply, if the spec has a solution with them."""
        totals = implied_totals(compiled.apart)
        if not totals:
            return None
        by_name = {variable.unknown.name: total for variable, total in totals.items()}
        if any(variable.unknown.keys for variable in totals):
            listed = listing([f"`total {total:.12g}` for `{variable.name}`" for variable, total in totals.items()])
            return f"The counts fix what the weights add up to, so the `random` line needs a `total`: {listed}."
        statements = [
            replace(each, total=tree.Number(each.span, by_name[each.name.name]))
            if isinstance(each, tree.Random) and each.name.name in by_name
            else each
            for each in compiled.spec.statements
        ]
        try:
            replace(self, compiled=compiled_from(self.source, statements, self.inputs)).fitted(settings)
        except MaxentError:
            return None
        remedies = [f"add `total {total:.12g}` to the `random` line of `{name}`" for name, total in by_name.items()]
        return f"The counts fix what the weights add up to: {listing(remedies)}."

    @property
    def tuning(self) -> Tuning | None:
        """That of `maximise`, unless the caller has set all its params."""
        tuning = self.compiled.spec.tuning
        return tuning if tuning and (tuning.lists or tuning.intervals) else None

    def tuned(self, settings: Settings, start: Estimate | None = None) -> SolvedSpec:
        if self.tuning is None:
            return self.fitted(settings, start)
        return Tuner(self.tuning, self.with_params, settings, start).run()

    def solve(self, settings: Settings, start: Estimate | None = None, written: Sequence[str] = ()) -> SolvedSpec:
        """The replicates that an `se` solves keep the weights of the variables that are to be `written`."""
        with integrals_until(settings.deadline):
            result = replace(self.tuned(settings, start), written=written)
            _ = result.reports  # a fault in a report is a fault of the solve
        return result


def compiled_from(source: Source, statements: Sequence[tree.Statement], inputs: Inputs) -> Compiled:
    opened: list[Table] = []

    def table(name: str, path: str | None) -> Table:
        opened.append(inputs.table(name, path))
        return opened[-1]

    def solve_stage(spec: Spec) -> Context:
        spec.stages.solutions.append(solved := Job(source, inputs, lower(spec)).fitted(Settings()))
        return solved.context

    try:
        return lower(read(statements, replace(inputs, table=table), solve_stage))
    except MaxentError as error:  # a skipped title or a doubtful row may be the true cause
        for text in dict.fromkeys(text for each in opened for text in each.warnings_so_far):
            error.add_note(f"{WARNING}{text}")
        raise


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


def page_module() -> Any:
    """It loads matplotlib, which is slow to load, and reads the user's settings as it does."""
    try:
        return import_module("maxentdsl.results.page")
    except (ValueError, OSError) as error:
        raise SpecError(f"matplotlib does not load: {error}", hint="Check MPLBACKEND and matplotlibrc.") from None


def settings_of(solver: str, tol: float, time_limit: float | None) -> Settings:
    if solver not in SOLVERS:
        raise SpecError(f"`{solver}` is not a solver", hint=f"The solvers are {', '.join(SOLVERS)}.")
    if not 0 < tol < 1:
        raise SpecError(f"the tolerance must be between 0 and 1, not {tol}")
    if time_limit is not None and not time_limit >= 0:
        raise SpecError(f"the time limit must be a number of seconds, not {time_limit}")
    return Settings(solver, tol, float("inf") if time_limit is None else time.monotonic() + time_limit)


def named(keyword: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        hint = f'Write `{keyword}={{"name": ...}}`, with the names that the spec uses.'
        raise SpecError(f"`{keyword}` must be a dict, and this is {type(given).__name__}", hint=hint)
    return dict(given or {})


def params_of(params: Mapping[str, Any] | None) -> dict[str, Array]:
    return {name: from_python(name, value) for name, value in named("params", params).items()}


def inputs_of(
    folder: Path,
    data: Mapping[str, Any] | None,
    params: Mapping[str, Any] | None,
    functions: Functions | None,
    cluster: object = None,
) -> Inputs:
    """With a `cluster` or a Dask data frame, a table that comes in parts stays in them."""
    given, values, functions = named("data", data), params_of(params), named("functions", functions)
    client = shared_client(cluster) if cluster is not None or any(map(is_dask_frame, given.values())) else None

    @cache
    def table(name: str, path: str | None) -> Table:
        source, title = (given[name], name) if path is None else (folder / os.path.expanduser(path), path)
        partitioned = is_dask_frame(source) or cluster is not None
        return open_partitioned(source, title, client) if partitioned else open_table(source, title)

    return Inputs(table, list(given), values, functions)
