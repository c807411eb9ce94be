"""The problem that one Newton step solves, with the bounds' costs exact:

    minimise over z   z' hessian z / 2 + gradient . z + sum of the costs of the rows `matrix @ z + values`.

At its optimum `hessian @ z + gradient = matrix' @ multipliers`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.numerics.rank import Whitening
from maxentdsl.problem.operators.stacked import LinearMap
from maxentdsl.records import record
from maxentdsl.solve.qp.sides import Limits


@record
class QP:
    """`limits.bounds[k]` is the cost of the rows `limits.slices[k]`. `matrix.array()` is the dense matrix."""

    whitening: Whitening
    residual: Floats  # gradient - matrix' @ multipliers, computed without that cancellation
    matrix: LinearMap
    values: Floats
    limits: Limits
    multipliers: Floats  # the last ones
    position: Floats  # the point from which z is a step, for the flat coordinates
    magnitude: Floats  # the size of what each value sums, which sets its rounding error
    gradient_magnitude: Floats  # the same for the flat entries of `residual`
    deadline: float = float("inf")
    reach: float = 1.0  # how many prior standard deviations the iterate is from the priors' means, if more than 1

    @property
    def hessian(self) -> Floats:
        """Positive semidefinite, or the vector of its diagonal."""
        return self.whitening.hessian

    @property
    def flat(self) -> Mask:
        """The coordinates that no prior holds."""
        return self.whitening.flat

    @cached_property
    def gradient(self) -> Floats:
        return self.residual + self.matrix.rmatvec(self.multipliers)

    def curve(self, step: Floats) -> Floats:
        """hessian @ step."""
        return np.asarray(self.hessian * step if self.hessian.ndim == 1 else self.hessian @ step)


@record
class Answer:
    step: Floats
    multipliers: Floats  # one for each row: positive on a lower bound, negative on an upper one


@record
class NoAnswer:
    """Why the QP was not solved, with unchecked rays if the solver has any."""

    reason: str
    farkas: Floats | None = None  # multipliers that may show the rows to be infeasible
    descent: Floats | None = None  # a step along which the cost may fall for ever
    retry: bool = True  # whether more curvature might help


QPSolver: TypeAlias = Callable[[QP], Answer | NoAnswer]
