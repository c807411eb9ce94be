"""The Bounds of terms as cvxpy constraints and costs, in a form that a cone solver can resolve.

Every constraint is `weights @ (rows - bound)` against 0, so the rows' multipliers are `weights' @ dual`. For an
inequality, the weights divide each row by its spread. Hard equalities are whitened together: with their directions
G' = Q R by pivoted QR, the weights are R'^-1. An equality that depends on the others is left out only if its target
agrees with theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from maxentdsl.arrays import Conic, Floats, Ints, Mask, Sparse
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.records import record

ROUNDING = 1e-12  # of a row's magnitude: a smaller spread or miss is none
DEPENDENT = 1e-11  # the share of a row's spread below which the other rows explain it
WELL_CONDITIONED = 1e-2  # the least pivot at which rows stay unmixed, and so sparse


@record
class Rows:
    """Rows as a cvxpy vector. Near a reference point they are `reference + directions @ z`, for z of unit size."""

    expression: Conic
    reference: Floats
    directions: Sparse
    magnitude: Floats  # the size of what each row sums, which sets its rounding error

    @property
    def spread(self) -> Floats:
        """How much each row can move, or its magnitude if it cannot."""
        norms = np.sqrt(self.directions.multiply(self.directions).sum(axis=1))
        return np.where(norms > ROUNDING * self.magnitude, norms, np.where(self.magnitude > 0, self.magnitude, 1.0))


@record
class _Condition:
    """A constraint whose dual, through `weights'`, gives multipliers of the rows from `first` on."""

    constraint: Conic
    weights: Sparse
    first: int


@record
class LoweredBounds:
    cost: Conic
    constraints: list[Conic]
    multipliers: Callable[[], Floats]  # of all the rows in order, once the program is solved


def lower_bounds(batches: Sequence[tuple[Rows, Bounds]]) -> LoweredBounds:
    cost: Conic = 0.0
    constraints: list[Conic] = []
    conditions: list[_Condition] = []
    size = 0
    for rows, bounds in batches:
        relaxed = np.zeros(len(bounds.lower))
        if bounds.penalty:
            owners = _owners(bounds)
            units = owners.T @ rows.spread / np.maximum(owners.sum(axis=0), 1)
            slack = cp.multiply(units, cp.Variable(len(units)))
            price, needs = bounds.penalty.conic(slack)
            cost, constraints, relaxed = cost + price, constraints + needs, owners @ slack
        lower = _semidefinite if bounds.side > 1 else _inequalities
        conditions += [_Condition(*pair, size) for pair in lower(rows, bounds, relaxed)]
        size += len(bounds.lower)
    conditions += _equalities(batches)

    def multipliers() -> Floats:
        result = np.zeros(size)
        for each in conditions:
            result[each.first : each.first + each.weights.shape[1]] += (
                np.ravel(each.constraint.dual_value) @ each.weights
            )
        return result

    constraints += [each.constraint for each in conditions]
    return LoweredBounds(cost, constraints or [cp.Variable() == 0], multipliers)  # SCS needs at least one


def _owners(bounds: Bounds) -> Sparse:
    """The 0-1 matrix that adds each slack to its rows, or to its matrices' diagonals."""
    assert bounds.penalty
    count = len(bounds.lower) // bounds.side**2
    groups = np.arange(count) if bounds.groups is None else bounds.groups
    owners = sparse.csr_array((np.ones(count), (np.arange(count), groups)), (count, len(bounds.penalty.strength)))
    return sparse.kron(owners, sparse.csr_array(np.eye(bounds.side).reshape(-1, 1)), format="csr")


def _is_hard_equality(bounds: Bounds) -> Mask:
    mask: Mask = (bounds.lower == bounds.upper) & (bounds.penalty is None and bounds.side == 1)
    return mask


def _selection(chosen: Ints, weights: Floats) -> Sparse:
    """The matrix that takes the chosen rows, each times its weight."""
    return sparse.csr_array((weights[chosen], (np.arange(len(chosen)), chosen)), (len(chosen), len(weights)))


def _inequalities(rows: Rows, bounds: Bounds, relaxed: Conic) -> list[tuple[Conic, Sparse]]:
    found = []
    for sign, bound in ((1.0, bounds.lower), (-1.0, bounds.upper)):
        chosen = np.flatnonzero(np.isfinite(bound) & ~_is_hard_equality(bounds))
        if len(chosen):
            weights = _selection(chosen, sign / rows.spread)
            found.append((weights @ (rows.expression + sign * relaxed) - weights @ bound >= 0, weights))
    return found


def _semidefinite(rows: Rows, bounds: Bounds, relaxed: Conic) -> list[tuple[Conic, Sparse]]:
    """One batched cone. Each matrix M is scaled to D M D, for a diagonal D."""
    side = bounds.side
    roots = np.sqrt(rows.spread.reshape(-1, side, side).diagonal(axis1=1, axis2=2))
    weights = sparse.diags_array(1 / (roots[:, :, None] * roots[:, None, :]).ravel(), format="csr")
    matrices = cp.reshape(weights @ (rows.expression + relaxed), (len(roots), side, side), order="C")
    return [(matrices >> 0, weights)] if len(roots) else []


def _equalities(batches: Sequence[tuple[Rows, Bounds]]) -> list[_Condition]:
    if not any(_is_hard_equality(bounds).any() for _, bounds in batches):
        return []
    chosen = np.flatnonzero(np.concatenate([_is_hard_equality(bounds) for _, bounds in batches]))
    targets = np.concatenate([bounds.lower for _, bounds in batches])
    scaled = _selection(chosen, 1 / np.concatenate([rows.spread for rows, _ in batches]))
    directions = scaled @ sparse.vstack([rows.directions for rows, _ in batches], format="csr")
    miss = scaled @ (np.concatenate([rows.reference for rows, _ in batches]) - targets)
    noise = ROUNDING * (scaled @ (np.concatenate([rows.magnitude for rows, _ in batches]) + np.abs(targets)))
    weights = _whitening(directions[:, np.unique(directions.indices)].toarray(), miss, noise) @ scaled
    if not weights.shape[0]:
        return []
    expression = cp.hstack([rows.expression - np.where(_is_hard_equality(b), b.lower, 0) for rows, b in batches])
    return [_Condition(weights @ expression == 0, -weights, 0)]


def _whitening(directions: Floats, miss: Floats, noise: Floats) -> Sparse:
    """Combinations of equalities, of unit spread, that are well conditioned and say all that they say."""
    triangle, order = linalg.qr(directions.T, mode="r", pivoting=True)
    pivots = np.abs(triangle.diagonal())
    rank = int(np.sum(pivots > DEPENDENT))
    kept, rest, square = order[:rank], order[rank:], triangle[:rank, :rank]
    combinations = linalg.solve_triangular(square, triangle[:rank, rank:]).T
    disagree = np.abs(miss[rest] - combinations @ miss[kept]) > noise[rest] + np.abs(combinations) @ noise[kept]
    weights = _selection(kept, np.ones(len(miss)))
    if rank and pivots[rank - 1] < WELL_CONDITIONED:
        weights = sparse.csr_array(linalg.solve_triangular(square, weights.toarray(), trans="T"))
    return sparse.vstack([weights, _selection(rest[disagree], np.ones(len(miss)))], format="csr")
