"""Minus `logp` of some observations. The inputs are each observation's natural arguments in turn."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse, consecutive
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.curves.protocol import Function, Smooth, Tangent
from maxentdsl.problem.families import Family
from maxentdsl.records import record


@record
class Surprise(Function):
    family: type[Family]
    unknown: tuple[str, ...]  # the arguments that hold unknowns
    constants: Mapping[str, Floats]  # the others, by observation
    shapes: Mapping[str, tuple[int, ...]]  # of the arguments among an observation's inputs, in order
    y: Floats

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def width(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes.values())

    def take(self, at: Ints) -> Surprise:
        return replace(self, constants={name: each[at] for name, each in self.constants.items()}, y=self.y[at])

    def rows_of(self, at: Ints) -> Ints:
        return (at[:, None] * self.width + np.arange(self.width)).ravel()

    def cost(self, weights: Floats) -> Likelihood:
        return self.family.likelihood(self.unknown, self.constants, self.y, weights)[0]

    @cached_property
    def _unweighted(self) -> Likelihood:
        return self.cost(np.ones(self.size))

    @property
    def cone(self) -> Cone:
        return self._unweighted.cone

    def start(self) -> Floats:
        return self._unweighted.start()

    def at(self, inputs: Floats) -> Tangent:
        table, columns = inputs.reshape(self.size, -1), consecutive([int(np.prod(s)) for s in self.shapes.values()])
        given = {
            name: table[:, at].reshape(-1, *self.shapes[name]) for name, at in zip(self.shapes, columns, strict=True)
        }
        values = -self.family.of({**self.constants, **given}).logp(self.y)
        return Tangent(inputs, values, lambda: self._by_output(self._unweighted.derivatives(inputs)[0]))

    def _by_output(self, entries: Floats) -> Sparse:
        layout = entries, np.arange(len(entries)), np.arange(self.size + 1) * self.width
        return sparse.csr_array(layout, shape=(self.size, len(entries)))

    def reads(self, option: int = 0) -> Sparse:
        return self._by_output(np.ones(self.size * self.width))

    def weighted(self, tangent: Tangent, weights: Floats) -> Smooth:
        at = np.flatnonzero(weights)
        return Smooth(self.rows_of(at), self.take(at).cost(weights[at]))

    def conic(self, outputs: Conic, inputs: Conic) -> list[Conic]:
        constraints = []
        for at in np.arange(self.size)[:, None]:
            value, own = self.take(at).cost(np.ones(1)).conic(inputs[self.rows_of(at)])
            constraints += [*own, outputs[at[0]] >= value]
        return constraints
