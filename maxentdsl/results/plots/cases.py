"""The iterations of a fitted statement, as points to plot, and the same statement at inputs that no row has.

A spec does not say which columns are its inputs. They are found by watching what an expression reads of its row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import TypeAlias

import numpy as np

from maxentdsl.arrays import Floats, Ints, consecutive
from maxentdsl.errors import MaxentError
from maxentdsl.records import record
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.values import floats
from maxentdsl.semantics.evaluate.evaluator import iterate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Axis, count, show, unravel
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import Value
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.syntax import tree

MOST_POINTS, MOST_CLASSES = 800, 30
LEAST_DEFINED = 0.1  # share of a grid; with less, an input is a code that has no values between its levels
Function: TypeAlias = Callable[[Scope], Value]


@record
class Watched(Frame):
    read: dict[str, None] = field(default_factory=dict)

    def cells(self, name: str, index: Array) -> Array:
        self.read[name] = None
        return super().cells(name, index)


@record
class InputColumns:
    """The numeric columns that a function reads, side by side; a column of vectors gives several."""

    columns: dict[str, Array]
    names: list[str]
    values: Floats


@record
class Cases:
    """At most MOST_POINTS iterations, drawn at random, along `axis`."""

    scope: Scope
    axis: Axis
    chosen: Ints
    total: int
    variable: str | None  # the loop variable that is a table's row

    @staticmethod
    def of(solved: SolvedSpec, statement: tree.Statement, clauses: tuple[tree.For, ...] | None = None) -> Cases:
        """Of the statement's own clauses, or of some within it."""
        clauses = clauses or getattr(statement, "clauses", ())
        context = replace(solved.context, warnings={})  # what a plot asks is no matter for the user's warnings
        loop, scope = iterate(clauses, context.scope(solved.compiled.spec.statements.index(statement)))
        total = count(loop.axes)
        chosen = np.sort(np.random.default_rng(0).choice(total, min(total, MOST_POINTS), replace=False))
        axis, names = Axis(len(chosen)), (clause.variable.name for clause in clauses)
        scope = scope.within(unravel(loop.axes, Array(chosen, (axis,))))
        return Cases(scope, axis, chosen, total, next((n for n in names if isinstance(scope.lookup(n), Row)), None))

    @property
    def note(self) -> str:
        return f" The points are a random {self.axis.size:,} of {self.total:,}." * (self.axis.size < self.total)

    @property
    def row(self) -> Row:
        row = self.scope.lookup(self.variable) if self.variable else Row()
        assert isinstance(row, Row)
        return row

    def array(self, function: Function) -> Array:
        self.scope.context.steps = 0
        return operand(function(self.scope)).on((self.axis,))

    def numbers(self, function: Function) -> Floats:
        """NaN where there is no value."""
        return floats(self.array(function))

    def read_by(self, function: Function) -> dict[str, Array]:
        if self.variable is None:
            return {}
        row = self.row
        frame = Watched(row.frame.axis, row.frame.source, row.frame.rows, row.frame.extra)
        replace(self, scope=self.scope.within({}, {self.variable: replace(row, frame=frame)})).array(function)
        return {name: row.cell(name).on((self.axis,)) for name in frame.read}

    def inputs(self, function: Function) -> InputColumns:
        columns = {name: array for name, array in self.read_by(function).items() if array.levels is None}
        names = [
            f"{name}[{k + 1}]" if array.dims else name
            for name, array in columns.items()
            for k in range(array.data[0].size)
        ]
        values = [floats(array).reshape(self.axis.size, -1) for array in columns.values()]
        return InputColumns(columns, names, np.hstack([np.zeros((self.axis.size, 0)), *values]))

    def moved(self, inputs: InputColumns, points: Floats) -> Cases:
        """Copies of the first case, with these values of the inputs."""
        axis, pieces = Axis(len(points)), consecutive([array.data[0].size for array in inputs.columns.values()])
        extra = {
            name: Array(points[:, own].reshape(len(points), *array.shape), (axis,), array.dims)
            for (name, array), own in zip(inputs.columns.items(), pieces, strict=True)
        }
        first = replace(self, scope=self.scope.within({self.axis: Array(np.asarray(0))}), axis=axis)
        names = {self.variable: replace(first.row, extra=extra)} if self.variable else {}
        return replace(first, scope=first.scope.within({}, names))

    def over(self, function: Function, inputs: InputColumns, sides: Sequence[Floats]) -> Floats | None:
        """The function on a grid with these sides; None if more than the inputs sets its values at the cases."""
        grid = np.stack(np.meshgrid(*sides), axis=-1)
        try:
            true, copied = self.numbers(function), self.moved(inputs, inputs.values).numbers(function)
            if not np.allclose(copied, true, 1e-9, 1e-9 * np.nanmax(np.abs(true), initial=0), equal_nan=True):
                return None
            values = self.moved(inputs, grid.reshape(-1, len(sides))).numbers(function)
        except MaxentError:  # an input that may only be whole, such as an index
            return None
        defined = np.isfinite(values).mean() >= LEAST_DEFINED
        return values.reshape(grid.shape[:-1] + values.shape[1:]) if defined else None


def classes_of(labels: Array) -> tuple[Array, list[str], Ints] | None:
    """The distinct labels along a new axis, their names, and each case's position among them; if they are few."""
    values, truth = np.unique(labels.data, return_inverse=True)
    if labels.dims or not 1 < len(values) <= MOST_CLASSES:
        return None
    classes = Array(values, (Axis(len(values)),), (), labels.levels)
    return classes, list(map(show, classes.scalars().tolist())), truth


def spans(inputs: InputColumns, size: int, margin: float) -> list[Floats] | None:
    """Points across each input's range, if every input has one."""
    if not np.isfinite(inputs.values).all() or not (ranges := np.ptp(inputs.values, axis=0)).all():
        return None
    lows, highs = inputs.values.min(axis=0) - margin * ranges, inputs.values.max(axis=0) + margin * ranges
    return [np.linspace(low, high, size) for low, high in zip(lows, highs, strict=True)]
