"""The Python interface."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from maxentdsl.arrays import Floats
from maxentdsl.errors import Source, SpecError, did_you_mean
from maxentdsl.problem.fit import Settings
from maxentdsl.results import archive
from maxentdsl.results.outputs import predictions
from maxentdsl.results.solved import Solved, solved
from maxentdsl.results.terminal import describe_solution, printable
from maxentdsl.results.values import from_python, reportable, to_python
from maxentdsl.semantics.compiler import Inputs, lower, read
from maxentdsl.syntax import parse, read_spec, spec_source
from maxentdsl.tables import Table, like, open_table

SOLVERS = ("auto", "newton", "clarabel", "scs")
PathLike = str | os.PathLike[str]
Functions = Mapping[str, Callable[..., Any]]


class Solution:
    """A certified optimum."""

    def __init__(self, result: Solved, inputs: Inputs, protected: list[Path]) -> None:
        self._solved, self._inputs, self._protected = result, inputs, protected
        fit = result.fit
        self.objective, self.gap, self.violation = fit.objective, fit.gap, fit.violation
        self.cone, self.solver = fit.cone, fit.solver
        _ = result.reports  # a fault in a report is a fault of the solve

    @cached_property
    def reports(self) -> dict[str, Any]:
        """Numbers, texts, numpy arrays, and lists of dicts for tables."""
        return {name: to_python(value) for name, value in self._solved.reports.items()}

    @property
    def warnings(self) -> list[str]:
        return self._solved.warnings

    def probabilities(self, name: str) -> Floats:
        """Of each outcome of a variable with a finite domain, in its order. A member is named as in `d[2]`."""
        known = self._solved.distributions
        variable = known.get(name) or known.get(name.replace('"', ""))
        if variable is None:
            raise SpecError(f"`{name}` is not a variable with a finite domain", hint=did_you_mean(name, known))
        return self._solved.probabilities(variable).copy()

    def evaluate(self, expression: str) -> Any:
        """Anything that a `report` could ask for."""
        return to_python(reportable(self._solved.evaluate(spec_source("<expression>", expression))))

    def predict(self, table: Any) -> Any:
        """The `predict` columns for new rows, as the kind of table that was given."""
        columns, cautions = predictions(self._solved, open_table(table, "new"))
        for text in cautions:
            warnings.warn(text, stacklevel=2)
        return like(table, columns)

    def save(self, path: PathLike) -> None:
        archive.save(self._solved, self._inputs, Path(path), self._protected)

    def __repr__(self) -> str:
        return "\n".join([describe_solution(self._solved), *(f"warning: {printable(text)}" for text in self.warnings)])


class Program:
    """A spec with its data, checked and lowered."""

    def __init__(self, source: Source, inputs: Inputs, protected: list[Path]) -> None:
        self._source, self._inputs = source, inputs
        self._compiled = lower(read(parse(source), inputs))
        tables = [each.table.path for each in self._compiled.spec.sources.values()]
        self._protected = [*protected, *filter(None, tables)]

    def solve(self, solver: str = "auto", *, tol: float = 1e-6, time_limit: float | None = None) -> Solution:
        """Raises `Infeasible`, `Unbounded` or `Inaccurate` unless the certificate holds to `tol`."""
        return self._solve(settings_of(solver, tol, time_limit))

    def _solve(self, settings: Settings) -> Solution:
        return Solution(solved(self._source, self._compiled, settings), self._inputs, self._protected)

    def to_cvxpy(self) -> Any:
        """A `cvxpy.Problem` whose optimal value is the objective."""
        from maxentdsl.solve import to_cvxpy

        return to_cvxpy(self._compiled.assembly.problem)


def settings_of(solver: str, tol: float, time_limit: float | None) -> Settings:
    if solver not in SOLVERS:
        raise SpecError(f"`{solver}` is not a solver", hint=f"The solvers are {', '.join(SOLVERS)}.")
    if not 0 < tol < 1:
        raise SpecError(f"the tolerance must be between 0 and 1, not {tol}")
    if time_limit is not None and not time_limit >= 0:
        raise SpecError(f"the time limit must be a number of seconds, not {time_limit}")
    return Settings(solver, tol, float("inf") if time_limit is None else time.monotonic() + time_limit)


def inputs_of(
    folder: Path, data: Mapping[str, Any] | None, params: Mapping[str, Any] | None, functions: Functions | None
) -> Inputs:
    given = dict(data or {})

    def table(name: str, path: str | None) -> Table:
        return open_table(given[name], name) if path is None else open_table(folder / path, path)

    values = {name: from_python(name, value) for name, value in (params or {}).items()}
    return Inputs(table, list(given), values, dict(functions or {}))


def compile(
    text: str,
    *,
    data: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
) -> Program:
    """The program of a spec's text, whose paths are relative to the working directory."""
    return Program(spec_source("<spec>", text), inputs_of(Path(), data, params, functions), [])


def load(
    path: PathLike,
    *,
    data: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
) -> Program:
    """The program of a .med file, whose paths are relative to it."""
    return Program(read_spec(Path(path)), inputs_of(Path(path).parent, data, params, functions), [Path(path)])


def load_solution(path: PathLike, *, functions: Functions | None = None) -> Solution:
    """A solution that `save` wrote. Python functions are not saved, so a spec that uses some needs them again."""
    return Solution(*archive.load(Path(path), functions or {}), [])
