"""Terms' rows and their costs in cvxpy, conditioned so that a cone solver can resolve them.

Each row is divided by its spread. Hard equalities are also whitened together: with their directions G' = Q R by
pivoted QR, they are multiplied by R'^-1. One that depends on the others is left out only if its target agrees.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from maxentdsl.arrays import Conic, Floats, Sparse, consecutive, join
from maxentdsl.numerics.tolerances import CONE_ROUNDING, DEPENDENT_EQUALITY
from maxentdsl.problem.costs.conic import Condition, CostForm, selection
from maxentdsl.records import record

WELL_CONDITIONED = 1e-2  # the least pivot at which rows stay unmixed, and so sparse


@record
class ConicRows:
    """Rows as a cvxpy vector. Near a reference point they are `reference + directions @ z`, for z of unit size."""

    expression: Conic
    reference: Floats
    directions: Sparse
    magnitude: Floats  # the size of what each row sums, which sets its rounding error

    @cached_property
    def spread(self) -> Floats:
        """How much each row can move, or its magnitude if it cannot."""
        norms, size = np.sqrt(self.directions.power(2).sum(axis=1)), self.magnitude
        return np.where(norms > CONE_ROUNDING * size, norms, np.where(size > 0, size, 1.0))


@record
class Conditioned:
    """The costs of several batches of rows."""

    rows: Sequence[ConicRows]
    forms: Sequence[CostForm]

    @property
    def value(self) -> Conic:
        return sum(form.value for form in self.forms)

    @property
    def constraints(self) -> list[Conic]:
        conditions = [*(each for form in self.forms for each in form.conditions), *self._equalities]
        return [each for form in self.forms for each in form.constraints] + [each.constraint for each in conditions]

    def multipliers(self) -> list[Floats]:
        """Of each batch's bounds, once the program is solved."""

        def total(conditions: Sequence[Condition], start: Floats) -> Floats:
            return sum((np.ravel(each.constraint.dual_value) @ each.weights for each in conditions), start)

        sizes = [len(rows.reference) for rows in self.rows]
        shared = total(self._equalities, np.zeros(sum(sizes)))
        return [total(form.conditions, shared[at]) for form, at in zip(self.forms, consecutive(sizes), strict=True)]

    @cached_property
    def _equalities(self) -> list[Condition]:
        pairs = zip(self.rows, self.forms, strict=True)
        return whitened(self.rows, join([np.broadcast_to(form.targets, len(rows.reference)) for rows, form in pairs]))


def whitened(batches: Sequence[ConicRows], targets: Floats, prune: bool = True) -> list[Condition]:
    """That the rows equal those targets that are not NaN. Unless `prune`, redundant equalities stay."""
    chosen = np.flatnonzero(np.isfinite(targets))
    if not len(chosen):
        return []
    scaled = selection(chosen, 1 / join([rows.spread for rows in batches]))
    directions = scaled @ sparse.vstack([rows.directions for rows in batches], format="csr")
    miss = scaled @ (join([rows.reference for rows in batches]) - targets)
    noise = CONE_ROUNDING * (scaled @ (join([rows.magnitude for rows in batches]) + np.abs(targets)))
    weights = _whitening(directions[:, np.unique(directions.indices)].toarray(), miss, noise, prune) @ scaled
    misses = np.nan_to_num(targets) - cp.hstack([rows.expression for rows in batches])
    return [Condition(weights @ misses == 0, weights)] if weights.shape[0] else []


def _whitening(directions: Floats, miss: Floats, noise: Floats, prune: bool) -> Sparse:
    """Well-conditioned combinations of the equalities, of unit spread, that together are equivalent to them."""
    triangle, order = linalg.qr(directions.T, mode="r", pivoting=True)
    pivots = np.abs(triangle.diagonal())
    rank = int(np.sum(pivots > DEPENDENT_EQUALITY))
    kept, rest, square = order[:rank], order[rank:], triangle[:rank, :rank]
    combinations = linalg.solve_triangular(square, triangle[:rank, rank:]).T
    disagree = np.abs(miss[rest] - combinations @ miss[kept]) > noise[rest] + np.abs(combinations) @ noise[kept]
    weights = selection(kept, np.ones(len(miss)))
    if rank and pivots[rank - 1] < WELL_CONDITIONED:
        weights = sparse.csr_array(linalg.solve_triangular(square, weights.toarray(), trans="T"))
    return sparse.vstack([weights, selection(rest[disagree] if prune else rest, np.ones(len(miss)))], format="csr")
