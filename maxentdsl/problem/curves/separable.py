"""Functions that take each input by itself: the square in a variance, and p log(p / q) in a marginal's KL."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.numerics.special import rel_entr
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.costs.likelihood import PositiveLikelihood
from maxentdsl.problem.curves.protocol import Function, Smooth, Tangent
from maxentdsl.problem.families.normal_costs import LocationLikelihood
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record

TINY = 1e-300  # in place of a probability of 0, at which the slope is infinite


@record
class Separable(Function):
    usual: Floats  # a typical value of each input

    @property
    def size(self) -> int:
        return len(self.usual)

    def take(self, at: Ints) -> Self:
        return replace(self, usual=self.usual[at])

    def rows_of(self, at: Ints) -> Ints:
        return at

    def start(self) -> Floats:
        return self.usual

    def reads(self, option: int = 0) -> Sparse:
        return sparse.eye_array(self.size, format="csr")


class Square(Separable):
    cone: Cone = "qp"

    def at(self, inputs: Floats) -> Tangent:
        return Tangent(inputs, inputs**2, lambda: sparse.diags_array(2 * inputs, format="csr"))

    def weighted(self, tangent: Tangent, weights: Floats) -> Smooth:
        at = np.flatnonzero(weights)
        return Smooth(at, LocationLikelihood(np.zeros(len(at)), 2 * weights[at], 0.0))

    def conic(self, outputs: Conic, inputs: Conic) -> list[Conic]:
        return [outputs >= inputs**2]


class RelativeEntropy(Separable):
    """From the `usual` probabilities."""

    cone: Cone = "exp"

    def at(self, inputs: Floats) -> Tangent:
        slopes = 1 + np.log(inputs.clip(TINY) / self.usual)
        return Tangent(inputs, rel_entr(inputs.clip(0), self.usual), lambda: sparse.diags_array(slopes, format="csr"))

    def weighted(self, tangent: Tangent, weights: Floats) -> Smooth:
        at = np.flatnonzero((weights > 0) & (tangent.inputs > 0))  # a probability that is ruled out stays so
        return Smooth(at, _WeightedEntropy(self.usual[at], weights[at]))

    def conic(self, outputs: Conic, inputs: Conic) -> list[Conic]:
        import cvxpy as cp

        return [outputs >= cp.rel_entr(inputs, self.usual)]


@record
class _WeightedEntropy(PositiveLikelihood):
    usual: Floats
    weights: Floats

    @property
    def cone(self) -> Cone:
        return "exp"

    def start(self) -> Floats:
        return self.usual

    def value(self, rows: Floats) -> float:
        return float(self.weights @ rel_entr(rows, self.usual)) if (rows > 0).all() else np.inf

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        return self.weights * (1 + np.log(rows / self.usual)), Curvature(self.weights / rows)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        return self.weights @ cp.rel_entr(rows, self.usual), []

    def recession(self) -> tuple[Sparse, Sparse, int]:
        return sparse.eye_array(len(self.usual), format="csr"), sparse.csr_array((0, len(self.usual))), 1
