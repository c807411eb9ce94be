"""A function f takes a vector of inputs to a vector of outputs, each of which is convex in them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.records import record


@record
class Tangent:
    """f(z) >= values + jacobian @ (z - inputs)."""

    inputs: Floats
    values: Floats
    find_jacobian: Callable[[], Sparse]
    shortcut: Callable[[Floats], Floats] | None = None  # to `pull`

    @cached_property
    def jacobian(self) -> Sparse:
        return self.find_jacobian()

    def pull(self, weights: Floats) -> Floats:
        """The gradient of weights . f."""
        return self.shortcut(weights) if self.shortcut else np.asarray(weights @ self.jacobian)


@record
class Smooth:
    """weights . f(z) = cost(z[rows]) + linear . z, but for a constant."""

    rows: Ints
    cost: Likelihood
    linear: Floats | float = 0.0


class Function(ABC):
    kinked = False

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of outputs."""

    @property
    @abstractmethod
    def cone(self) -> Cone: ...

    @abstractmethod
    def start(self) -> Floats:
        """Inputs inside its domain."""

    @abstractmethod
    def at(self, inputs: Floats) -> Tangent:
        """Outside its domain the values are NaN."""

    @abstractmethod
    def weighted(self, tangent: Tangent, weights: Floats) -> Smooth:
        """The outputs with positive weights, unless it is `kinked`."""

    @abstractmethod
    def conic(self, outputs: Conic, inputs: Conic) -> list[Conic]:
        """cvxpy's constraints for outputs >= f(inputs)."""

    @abstractmethod
    def reads(self, option: int = 0) -> Sparse:
        """The inputs that each output reads if all its choices take this option."""


class Choice(Function):
    """The largest score, or the log-sum-exp of the scores, over the options of some *sites*.

    It rises with every input. Its tangent is a distribution over the options.
    """

    @property
    def cone(self) -> Cone:
        return "qp" if self.kinked else "exp"

    @property
    @abstractmethod
    def options(self) -> Ints:
        """How many each site has."""

    @abstractmethod
    def site_reads(self, option: int = 0) -> Sparse:
        """The inputs that each site reads if all take this option."""

    @abstractmethod
    def expected(self, chances: Floats) -> Sparse:
        """The Jacobian where the sites choose independently. The chances run through each site's options in turn."""
