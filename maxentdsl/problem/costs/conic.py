"""What a cost answers when a problem is written for a cone solver, and the parts from which bounds are written."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.records import record


@record
class Condition:
    """`weights @ (rows - bound)` against 0, so that the rows' multipliers are `weights' @ dual`."""

    constraint: Conic
    weights: Sparse


@record
class CostForm:
    """The cost is the least `value` under the constraints, the conditions and `rows == targets`.

    A free row's target is NaN. The caller writes those equalities, since it may combine them with other terms'.
    """

    value: Conic
    constraints: Sequence[Conic] = ()
    conditions: Sequence[Condition] = ()
    targets: Floats | float = np.nan


def selection(chosen: Ints, weights: Floats) -> Sparse:
    """The matrix that takes the chosen rows, each times its weight."""
    return sparse.csr_array((weights[chosen], (np.arange(len(chosen)), chosen)), (len(chosen), len(weights)))


def at_least(rows: Conic, bound: Floats, weights: Floats) -> list[Condition]:
    """Where the bound is finite. A negative weight makes it an upper bound."""
    chosen = selection(np.flatnonzero(np.isfinite(bound)), weights)
    return [Condition(chosen @ rows >= chosen @ bound, chosen)] if chosen.shape[0] else []


def semidefinite(rows: Conic, side: int, spread: Floats) -> Condition:
    """One batched cone. Each matrix M is scaled to D M D, for a diagonal D, which keeps it definite."""
    import cvxpy as cp

    roots = np.sqrt(spread.reshape(-1, side, side).diagonal(axis1=1, axis2=2))
    weights = sparse.diags_array(1 / (roots[:, :, None] * roots[:, None, :]).ravel(), format="csr")
    return Condition(cp.reshape(weights @ rows, (len(roots), side, side), order="C") >> 0, weights)
