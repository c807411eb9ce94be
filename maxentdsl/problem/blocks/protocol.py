"""A block is an unknown with its prior, seen through a vector `mu` of its moments."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from maxentdsl.arrays import Conic, Floats
from maxentdsl.records import record

Cone: TypeAlias = Literal["qp", "exp", "sdp", "smooth"]


class Block(ABC):
    """Blocks compare and hash by identity."""

    name: str  # as the spec writes it, for messages

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of moments."""

    @property
    def cone(self) -> Cone:
        return "qp"


@record
class NormalMean(Block):
    """A Normal unknown in whitened coordinates, where KL = |mu|^2 / 2; if `flat`, KL = 0."""

    name: str
    dimension: int
    flat: bool = False

    @property
    def size(self) -> int:
        return self.dimension


@dataclass(frozen=True)
class Tilt:
    """The log-partition function A and its gradient at one natural parameter. Outside A's domain, `value` is inf."""

    value: float
    mean: Floats


@dataclass(frozen=True)
class ConicForm:
    """KL as a convex function of the moments: minimising `cost` under `constraints` at fixed `mean` gives it."""

    mean: Conic
    cost: Conic
    constraints: list[Conic]


class Curved(Block):
    """A block known by its log-partition function A(theta) = log E_prior[exp(theta . f)].

    The tilted prior has moments mu = A'(theta), covariance A''(theta) and KL = theta . mu - A(theta).
    """

    def start(self) -> Floats:
        """A natural parameter inside A's domain."""
        return np.zeros(self.size)

    @abstractmethod
    def tilt(self, theta: Floats) -> Tilt: ...

    @abstractmethod
    def factor(self, theta: Floats) -> Floats:
        """A matrix R, with `size` columns, such that A''(theta) = R'R; accurate where A'' is ill-conditioned."""

    @abstractmethod
    def support(self, direction: Floats) -> float:
        """An upper bound, perhaps inf, on direction . mu over all the moments that a distribution can have."""

    @abstractmethod
    def conic(self) -> ConicForm: ...

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> Curved | None:
        """The block without the outcomes that Newton's steps are driving to probability 0, if there are any.

        `energy` is step' A'' step, where that is known.
        """
        return None

    def subsample(self) -> Curved | None:
        """A much cheaper block with nearly the same A, if this one is costly."""
        return None

    def state(self, theta: Floats) -> Mapping[str, Floats]:
        """What a saved solution needs, beside theta, to rebuild the distribution."""
        return {}
