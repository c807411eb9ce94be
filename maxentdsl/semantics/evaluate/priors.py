"""The priors that are no family: `Weights`, `Flat`, `GP` with its kernels, and `Conjugate`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import add, mul

import numpy as np

from maxentdsl.errors import DataError, SpecError
from maxentdsl.problem.families import Family
from maxentdsl.problem.kernels import Kernel
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, scalar
from maxentdsl.semantics.evaluate.models import FamilyName
from maxentdsl.semantics.values.array import Array, Axes, count, number, show, sizes, take, union
from maxentdsl.semantics.values.frames import Row, field_of
from maxentdsl.semantics.values.graph import (
    Indices,
    Thing,
    Value,
    applies,
    describe,
    dims_of,
    known_array,
    operation,
    specimen,
    walk,
)
from maxentdsl.semantics.values.pointwise import compute, exp, operand
from maxentdsl.semantics.values.text_keys import distinct_rows, listing, numeric
from maxentdsl.semantics.variables.unknowns import Space, draw


class Prior(Thing):
    noun = "a prior"


class Flat(Prior):
    pass


@record
class Weights(Prior):
    log: Value

    @staticmethod
    def of(weight: Value) -> Weights:
        if dims_of(weight):
            raise SpecError(f"a weight must be a number, and this is {describe(weight)}")
        if applies(weight, exp):
            return Weights(weight.arguments[0])  # exact where the weight itself would underflow
        fields = [node for node in walk(weight) if applies(node, field_of)]
        cells = [node.arguments for node in fields if isinstance(specimen(node.arguments[0]), Row)]
        names = [show(name.scalars().item()) for _, name in cells if isinstance(name, Array) and not name.axes]
        rows = [row for row, _ in cells if applies(row, draw)]
        return Weights(log_weight(weight, *rows[:1], columns=tuple(dict.fromkeys(names))))


@operation()
def log_weight(weight: Value, row: Row | None = None, *, columns: tuple[str, ...]) -> Array:
    """`row` is the one whose `columns` the weight was computed from, if any."""
    array = numeric(operand(weight))
    array = array.on(union(array.axes, row.index.axes)) if row else array

    def error(position: int) -> DataError:
        value = show(array.data.flat[position])
        if row is None:
            return DataError(f"a weight cannot be negative, and that of outcome {position + 1} is {value}")
        place = row.frame.place(int(row.index.on(array.axes).data.flat[position]))
        place += f", column{'s' * (len(columns) > 1)} {listing([f'`{name}`' for name in columns])}" * bool(columns)
        return DataError(f"{place}: a weight cannot be negative, and this one is {value}")

    return compute(np.log, array.flagged(array.data < 0, error))


@record
class Kernels(Entity):
    """A kernel for each iteration: `which` of `choices`."""

    choices: Sequence[Kernel]
    which: Array

    noun = "a kernel"

    @property
    def axes(self) -> Axes:
        return self.which.axes

    def taken(self, indices: Indices) -> Kernels:
        return replace(self, which=take(self.which, indices))

    @staticmethod
    def of(make: Callable[..., Kernel], *arguments: Array) -> Kernels:
        """`make` gets each distinct combination of the arguments, as numbers or tuples."""
        axes = union(*(argument.axes for argument in arguments))
        columns = [argument.flat(axes) for argument in arguments]
        first, which = distinct_rows(columns, count(axes))
        choices = [
            make(*(tuple(c[at].ravel().tolist()) if c.ndim > 1 else c[at].item() for c in columns)) for at in first
        ]
        return Kernels(choices, Array(which.reshape(sizes(axes)), axes))

    def arithmetic(self, operator: str, other: Value) -> Value:
        if isinstance(other, Kernels) and operator in "+*":
            pair = add if operator == "+" else mul
            return Kernels.of(lambda i, j: pair(self.choices[i], other.choices[j]), self.which, other.which)
        if isinstance(other, Array) and operator in "*/":
            factor = scalar(other, "a kernel's multiple")
            factor = factor if operator == "*" else compute(np.reciprocal, factor)
            return Kernels.of(lambda i, c: self.choices[i].scaled(c), self.which, factor)
        raise SpecError("kernels can be added, multiplied, and scaled by a positive number")


def kernel_function(make: Callable[..., Kernel]) -> Callable[..., Value]:
    return lambda *settings: Kernels.of(
        make, *(numeric(known_array(s, "a kernel's setting")).checked() for s in settings)
    )


@record
class GaussianProcess(Prior):
    kernel: Kernels
    sd: Array
    values: Space

    @staticmethod
    def of(kernel: Value, sd: Value | None = None, values: Value | None = None) -> GaussianProcess:
        if not isinstance(kernel, Kernels):
            raise SpecError(f"`GP` needs a kernel, and this is {describe(kernel)}", hint="For example `GP(rbf(1))`.")
        if not isinstance(values, Space | None):
            raise SpecError("the `values` of a GP are `reals(d)` or `symmetric(d)`")
        spread = scalar(sd or number(1), "the `sd` of a GP")
        if not ((spread.data > 0) & (spread.data < np.inf)).all():
            raise SpecError("the `sd` of a GP must be positive and finite")
        return GaussianProcess(kernel, spread, Space(values.dims if values else ()))


@record
class ConjugateModel(Prior):
    family: type[Family]
    observations: Value
    strength: Array

    @staticmethod
    def of(family: Value, observations: Value, strength: Value | None = None) -> ConjugateModel:
        if not isinstance(family, FamilyName):
            raise SpecError(
                "`Conjugate` takes a family's bare name first", hint="For example `Conjugate(Poisson, [2, 3])`."
            )
        return ConjugateModel(family.family, observations, scalar(strength or number(1), "`strength`"))
