"""The Python interface."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from maxentdsl import archive
from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError, one_of
from maxentdsl.job import (
    Functions,
    Job,
    inputs_of,
    is_partitioned,
    named,
    page_module,
    params_of,
    require_in_memory,
    settings_of,
)
from maxentdsl.problem.fit import Settings
from maxentdsl.results.outputs import predictions
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.terminal import describe_solution
from maxentdsl.results.text import printable
from maxentdsl.results.values import reportable, to_python
from maxentdsl.semantics.values.graph import undistributed
from maxentdsl.syntax import read_spec, spec_source
from maxentdsl.tables import like, open_table

if TYPE_CHECKING:
    from maxentdsl.export import Export

PathLike = str | os.PathLike[str]


class Solution:
    """A certified answer. `status` says what is certified."""

    def __init__(self, result: SolvedSpec, protected: list[Path]) -> None:
        self._solved, self._protected, fit = result, protected, result.fit
        self.objective, self.gap, self.violation = fit.objective, fit.gap, fit.violation
        self.status, self.cone, self.solver = fit.status, fit.cone, fit.solver
        self.starts = list(fit.starts)

    @cached_property
    def reports(self) -> dict[str, Any]:
        """Numbers, texts, numpy arrays, and lists of dicts for tables."""
        return {name: to_python(value) for name, value in self._solved.reports.items()}

    @cached_property
    def params(self) -> dict[str, Any]:
        """The value of each param, whether the spec, the caller or `maximise` gave it."""
        return self._solved.params

    @property
    def warnings(self) -> list[str]:
        return self._solved.warnings

    def probabilities(self, name: str) -> Floats:
        """Of each outcome of a variable with a finite domain, in its order. A member is named as in `d[2]`."""
        known = self._solved.distributions
        variable = known.get(name) or known.get(name.replace('"', ""))
        if variable is None:
            raise SpecError(f"`{name}` is not a variable with a finite domain", hint=one_of(name, known))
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
        if is_partitioned(self._solved.compiled):
            raise undistributed("`save`")
        archive.save(self._solved, Path(os.path.expanduser(path)), self._protected)

    def __repr__(self) -> str:
        return "\n".join([describe_solution(self._solved), *(f"warning: {printable(text)}" for text in self.warnings)])

    def _repr_html_(self) -> str | None:
        return None if is_partitioned(self._solved.compiled) else page_module().fragment(self._solved)


class Program:
    """A spec with its data, checked and lowered."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def solve(
        self,
        solver: str = "auto",
        *,
        tol: float = 1e-6,
        time_limit: float | None = None,
        params: Mapping[str, Any] | None = None,
        start: Solution | None = None,
    ) -> Solution:
        """Raises `Infeasible`, `Unbounded` or `Inaccurate` unless the certificate holds to `tol`.

        `params` hold for this solve alone, and nothing is read or parsed again. `start` is an earlier solution.
        """
        if not isinstance(start, Solution | None):
            raise SpecError(f"`start` must be a Solution, and this is {type(start).__name__}")
        settings, values = settings_of(solver, tol, time_limit), params_of(params)
        job = self._job.with_params(values) if values else self._job
        return Solution(job.solve(settings, start._solved.estimate if start else None), job.protected)

    def export(self) -> Export:
        """The cvxpy program, with the means to add to it. If the spec has a `maximise`, that is run first."""
        from maxentdsl.export import Export

        require_in_memory(self._job.compiled, "`export` or `to_cvxpy`")
        return Export((self._job.tuned(Settings()) if self._job.tuning else self._job).compiled.apart)

    def to_cvxpy(self) -> Any:
        """A `cvxpy.Problem` whose optimal value is the objective."""
        return self.export().problem


def compile(
    text: str,
    *,
    data: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    cluster: Any = None,
) -> Program:
    """The program of a spec's text, whose paths are relative to the working directory.

    `cluster` is "local", a Dask scheduler's address or a Dask client. On it, a table in parts stays in its parts.
    """
    if not isinstance(text, str) or re.fullmatch(r"[^#\n=]*\.med", text):
        raise SpecError("`compile` takes the text of a spec", hint="Use `load` for a file.")
    return Program(Job.of(spec_source("<spec>", text), inputs_of(Path(), data, params, functions, cluster)))


def load(
    path: PathLike,
    *,
    data: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    functions: Functions | None = None,
    cluster: Any = None,
) -> Program:
    """The program of a .med file, whose paths are relative to it."""
    path = Path(os.path.expanduser(path))
    return Program(Job.of(read_spec(path), inputs_of(path.parent, data, params, functions, cluster), path))


def load_solution(path: PathLike, *, functions: Functions | None = None) -> Solution:
    """A solution that `save` wrote. Python functions are not saved, so a spec that uses some needs them again."""
    solved, doubts = archive.load(Path(os.path.expanduser(path)), named("functions", functions))
    for text in doubts:
        warnings.warn(text, stacklevel=2)
    return Solution(solved, [])
