"""Kernels as values of the language."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import add, mul

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.problem.kernels import Kernel
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, scalar
from maxentdsl.semantics.values.array import Array, Axes, count, sizes, take, union
from maxentdsl.semantics.values.graph import (
    Indices,
    Value,
    known_array,
)
from maxentdsl.semantics.values.pointwise import compute
from maxentdsl.semantics.values.text_keys import distinct_rows, numeric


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
