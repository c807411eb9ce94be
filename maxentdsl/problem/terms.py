"""A term is a batch of rows `r = sum over blocks of design @ mu + offset` with a convex cost g(r).

Each row has a multiplier, lambda = -g'(r), and each block is tilted by theta = sum of design' @ lambda.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.numerics.matrices import apply, block_diagonal
from maxentdsl.problem.blocks.protocol import Block, Cone
from maxentdsl.problem.costs.penalties import Penalty
from maxentdsl.problem.operators.design import Design
from maxentdsl.records import record


@record
class Bounds:
    """Each row belongs in [lower, upper]; a miss is forbidden, or costs `penalty`.

    With `side` d > 1, every d * d rows are a symmetric matrix, by rows, whose eigenvalues belong in [0, inf).
    With `groups` (sorted, counting from 0, one for each row or matrix), `upper` is inf and a group pays once,
    for its worst miss. The penalty has one strength for each group, or without groups for each row or matrix.
    """

    lower: Floats
    upper: Floats
    penalty: Penalty | None = None
    groups: Ints | None = None
    side: int = 1


@dataclass(frozen=True)
class Reward:
    """g(r) = -sum(r)."""


@dataclass(frozen=True)
class Curvature:
    """The Hessian `blocks - low_rank' @ low_rank` of a likelihood.

    `blocks` is a diagonal's vector, a sparse matrix, or a batch of equal blocks along the diagonal.
    """

    blocks: Floats | Sparse
    low_rank: Sparse | None = None

    def times(self, vector: Floats) -> Floats:
        product = self.blocks * vector if self.blocks.ndim == 1 else self.blocks_times(vector)
        return product if self.low_rank is None else product - (self.low_rank @ vector) @ self.low_rank

    def blocks_times(self, right: Floats) -> Floats:
        """`blocks @ right`, unless they are a diagonal."""
        if self.blocks.ndim == 2:
            return np.asarray(self.blocks @ right)
        parts = right.reshape(*self.blocks.shape[:2], *right.shape[1:])
        return (apply(self.blocks, parts) if right.ndim == 1 else self.blocks @ parts).reshape(right.shape)

    def sparse_blocks(self) -> Sparse:
        if self.blocks.ndim == 3:
            return block_diagonal(self.blocks)
        return sparse.csr_array(sparse.diags_array(self.blocks) if self.blocks.ndim == 1 else self.blocks)


class Likelihood(ABC):
    """A smooth convex cost: minus the log-likelihood, with all constants, of observations at natural parameters r."""

    @property
    @abstractmethod
    def cone(self) -> Cone: ...

    @abstractmethod
    def start(self) -> Floats:
        """Rows inside the cost's domain, on the scale of the observations."""

    @abstractmethod
    def value(self, rows: Floats) -> float:
        """The cost; inf outside its domain."""

    @abstractmethod
    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]: ...

    @abstractmethod
    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        """The cost as a cvxpy expression, with its constraints."""

    @abstractmethod
    def recession(self) -> tuple[Sparse, Sparse, int]:
        """The cone of directions d along which the cost never rises, as (Z, N, side): Z d = 0 and N d >= 0.

        With side > 1, every side * side entries of N d are a matrix that must be positive semidefinite.
        Along such a direction the cost falls for ever if N d is not 0.
        """


@record
class Origin:
    """How messages speak of a term. The terms of one statement share a name."""

    name: str  # margin
    label: Callable[[int], str] = lambda row: ""  # region, islands
    subject: str = "its value"  # the text of what a row computes: E[face]
    remark: Callable[[int], str | None] = lambda row: None  # why a row cannot move: no row has this level

    def instance(self, row: int) -> str:
        label = self.label(row)
        return f"{self.name}[{label}]" if label else self.name


@record
class Term:
    origin: Origin
    designs: Mapping[Block, Design]
    offset: Floats
    cost: Bounds | Reward | Likelihood

    @property
    def size(self) -> int:
        return len(self.offset)


@record
class Event:
    """Probabilities, one a row, that must not be zero: the conditions of a conditional expectation."""

    origin: Origin
    designs: Mapping[Block, Design]
    offset: Floats


@record
class Problem:
    """Minimise the blocks' KL plus the terms' costs."""

    blocks: tuple[Block, ...]
    terms: tuple[Term, ...]
    events: tuple[Event, ...] = ()
