"""The cost of a constraint: rows, or the eigenvalues of matrices of rows, belong between bounds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints
from maxentdsl.numerics.tolerances import DEFINITE
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.costs.conic import CostForm, at_least, semidefinite
from maxentdsl.problem.costs.penalties import Penalty
from maxentdsl.problem.costs.protocol import Assessment, Cost
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record


@record
class Bounds(Cost):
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

    @property
    def cone(self) -> Cone:
        return "sdp" if self.side > 1 else self.penalty.cone if self.penalty else "qp"

    @property
    def hard(self) -> bool:
        return self.penalty is None

    def excess(self, rows: Floats) -> Floats:
        """How far each row, or each matrix's least eigenvalue, is outside its bounds; negative inside."""
        if self.side == 1:
            return np.maximum(self.lower - rows, rows - self.upper)
        matrices = rows.reshape(-1, self.side, self.side)
        return np.asarray(-np.linalg.eigvalsh((matrices + matrices.mT) / 2)[:, 0])

    def misses(self, rows: Floats) -> Floats:
        return np.maximum(self.excess(rows), 0)

    def worst(self, misses: Floats) -> Floats:
        """The miss that each slack must cover."""
        if self.groups is None or self.penalty is None:
            return misses
        worst = np.zeros(len(self.penalty.strength))
        np.maximum.at(worst, self.groups, misses)
        return worst

    def assess(self, rows: Floats, doubt: Floats, multipliers: Floats, expanded: Floats) -> Assessment:
        entries, excess = self.side**2, self.excess(rows)
        misses = np.maximum(excess, 0)
        feared = np.maximum(excess + doubt.reshape(-1, entries).max(axis=1), 0)
        products, loads = self._complementarity(rows, multipliers)
        if self.penalty is None:
            # The equalities are one constraint, with one residual, however their rows are combined.
            equal = (self.lower == self.upper)[::entries]
            residual = np.abs(products[~equal]).sum() + abs(products[equal].sum())
            return Assessment(0.0, float(residual), np.repeat(feared, entries))
        if self.groups is not None:
            products, loads = (np.bincount(self.groups, each).astype(float) for each in (products, loads))
        costs = self.penalty.value(self.worst(misses))
        residual = np.abs(costs + self.penalty.conjugate(loads) + products).sum()
        hidden = np.linalg.norm(self.penalty.value(self.worst(feared)) - costs)
        return Assessment(float(costs.sum()), float(residual + hidden))

    def _complementarity(self, rows: Floats, multipliers: Floats) -> tuple[Floats, Floats]:
        """Each multiplier times its row's distance from the bound that its sign chooses, and its size.

        For a matrix these are the inner product and the trace. A multiplier of the wrong sign gives inf.
        """
        if self.side == 1:
            chosen = np.where(multipliers > 0, self.lower, np.where(multipliers < 0, self.upper, rows))
            return multipliers * (rows - chosen), np.abs(multipliers)
        products = (multipliers * rows).reshape(-1, self.side**2).sum(axis=1)
        traces = multipliers.reshape(-1, self.side**2)[:, :: self.side + 1].sum(axis=1)
        return np.where(self.excess(multipliers) > DEFINITE * np.abs(traces), np.inf, products), traces

    def dual(self, expanded: Floats, proposed: Floats) -> Floats:
        return proposed

    def desired(self, rows: Floats) -> Floats:
        return np.clip(rows, self.lower, self.upper) if self.side == 1 else np.zeros(len(rows))

    def units(self, size: int) -> Ints:
        unit: Ints = np.arange(size) // self.side**2
        return unit if self.groups is None else self.groups[unit]

    def take(self, rows: Ints) -> Bounds:
        slacks, groups = rows[:: self.side**2] // self.side**2, None
        if self.groups is not None:
            slacks, groups = np.unique(self.groups[slacks], return_inverse=True)
        penalty = self.penalty and replace(self.penalty, strength=self.penalty.strength[slacks])
        return Bounds(self.lower[rows], self.upper[rows], penalty, groups, self.side)

    def curvature(self, rows: Floats, multipliers: Floats) -> Curvature | None:
        """That of a quadratic penalty, on the rows that pay it."""
        if self.penalty is None or self.side > 1:
            return None
        stiffness = self.penalty.coefficients()[1]
        if not stiffness.any():
            return None
        if self.groups is None:
            return Curvature(stiffness * ((multipliers != 0) | (self.lower == self.upper)))
        loads = np.bincount(self.groups, multipliers)[self.groups]  # tied rows share their slack's curvature
        return Curvature(stiffness[self.groups] * multipliers / np.where(loads > 0, loads, 1))

    def conic_form(self, rows: Conic, spread: Floats) -> CostForm:
        """Each row is divided by its spread, and each slack is measured in its rows' mean spread."""
        import cvxpy as cp

        value, constraints, relaxation = 0.0, list[Conic](), 0.0
        if self.penalty:
            count, slacks = len(self.lower) // self.side**2, len(self.penalty.strength)
            owners = sparse.eye_array(slacks, format="csr")[np.arange(count) if self.groups is None else self.groups]
            owners = sparse.kron(owners, np.eye(self.side).reshape(-1, 1), format="csr")  # onto a matrix's diagonal
            slack = cp.multiply(owners.T @ spread / np.maximum(owners.sum(axis=0), 1), cp.Variable(slacks, "slack"))
            (value, constraints), relaxation = self.penalty.conic(slack), owners @ slack
        if self.side > 1:
            return CostForm(value, constraints, [semidefinite(rows + relaxation, self.side, spread)])
        equal = (self.lower == self.upper) & (self.penalty is None)
        conditions = at_least(rows + relaxation, np.where(equal, np.nan, self.lower), 1 / spread)
        conditions += at_least(rows - relaxation, np.where(equal, np.nan, self.upper), -1 / spread)
        return CostForm(value, constraints, conditions, np.where(equal, self.lower, np.nan))
