"""Minus the Normal log-likelihood.

With a known spread it is a quadratic. With information h, precision P and r = h - P y, an observation costs

    r' P^-1 r / 2 - logdet(P) / 2 + d log(2 pi) / 2

whose gradient and Hessian in (h, P) are the mean, less its observed value, and the covariance of (y, -y y' / 2).
The conic forms measure y in units of its spread and give h and P variables of their own, which cone solvers need.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.numerics.matrices import apply, block_diagonal, cholesky, invert_lower
from maxentdsl.problem.cones import Cone, one_sided
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.records import record

LOG_TAU = math.log(2 * math.pi)
MAX_HESSIAN_ENTRIES = 100_000_000


@record
class LocationLikelihood(Likelihood):
    """(r - target)' H (r - target) / 2 + constant, where H has one number or one matrix for each observation."""

    target: Floats
    hessians: Floats
    constant: float

    @classmethod
    def of(cls, target: Floats, curvature: Floats, weight: Floats, constant: float) -> LocationLikelihood:
        return cls(target, (weight * curvature.T).T, constant)

    @property
    def cone(self) -> Cone:
        return "qp"

    def start(self) -> Floats:
        return self.target.flatten()

    def _gradient(self, rows: Floats) -> Floats:
        miss = rows.reshape(self.target.shape) - self.target
        return self.hessians * miss if miss.ndim == 1 else apply(self.hessians, miss).ravel()

    def value(self, rows: Floats) -> float:
        return float(self._gradient(rows) @ (rows - self.target.ravel())) / 2 + self.constant

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        return self._gradient(rows), Curvature(self.hessians)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        matrices = self.hessians[:, None, None] if self.target.ndim == 1 else self.hessians
        whitened = block_diagonal(cholesky(matrices).mT) @ (rows - self.target.ravel())
        return cp.sum_squares(whitened) / 2 + self.constant, []

    def recession(self) -> tuple[Sparse, Sparse, int]:
        return one_sided(np.zeros(self.target.size))


@record
class PrecisionLikelihood(Likelihood):
    """An observation's rows are h and then P, by rows. If `centred`, h is 0 and they are P alone."""

    y: Floats
    weight: Floats
    centred: bool

    @property
    def _vectors(self) -> Floats:
        return self.y.reshape(len(self.y), -1)

    @property
    def _kept(self) -> slice:
        """The part of (h, P) that the rows hold."""
        return slice(self._vectors.shape[1] if self.centred else 0, None)

    def _split(self, rows: Floats) -> tuple[Floats, Floats]:
        n, d = self._vectors.shape
        table = rows.reshape(n, -1)
        return np.zeros((n, d)) if self.centred else table[:, :d], table[:, -d * d :].reshape(n, d, d)

    def _scales(self) -> tuple[Floats, Floats]:
        """Each component's mean and spread; the mean's size, or 1, stands in for a spread that is only rounding."""
        y = self._vectors
        mean = np.zeros(y.shape[1]) if self.centred else np.average(y, axis=0, weights=self.weight)
        spread = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=self.weight))
        return mean, np.where(spread > 1e-13 * np.abs(mean), spread, np.where(mean == 0, 1.0, np.abs(mean)))

    def _residual_map(self, y: Floats) -> Floats:
        """For each observation, the matrix that takes (h, P) to h - P y."""
        n, d = y.shape
        products = (np.eye(d)[:, :, None] * y[:, None, None, :]).reshape(n, d, d * d)
        return np.dstack([np.broadcast_to(np.eye(d), (n, d, d)), -products])

    def start(self) -> Floats:
        mean, spread = self._scales()
        return np.tile(np.append(mean / spread**2, np.diag(spread**-2))[self._kept], len(self.y))

    def recession(self) -> tuple[Sparse, Sparse, int]:
        """The precision grows while the mean tends to y."""
        n, d = self._vectors.shape
        precisions = sparse.kron(sparse.eye_array(n), np.eye(d + d * d)[d:, self._kept], format="csr")
        fixed = block_diagonal(self._residual_map(self._vectors)[:, :, self._kept])
        for matrix in (fixed, precisions):
            matrix.eliminate_zeros()
        return fixed, precisions, d

    def positive(self, size: int) -> tuple[Ints, int]:
        _, precisions, side = self.recession()
        return precisions.indices, side

    def _conic_parts(self, rows: Conic) -> tuple[Conic, Conic, float, list[Conic]]:
        """In y's own units: r, the upper triangle of each P, the cost's constant, and what ties them to the rows."""
        import cvxpy as cp

        n, d = self._vectors.shape
        _, spread = self._scales()
        i, j = np.triu_indices(d)
        # `spell` takes (h, upper triangle of P) to (h, P), and `read` takes the rows to the former, rescaled.
        spell = np.zeros((d + d * d, d + len(i)))
        spell[np.arange(d), np.arange(d)] = 1
        spell[d + i * d + j, d + np.arange(len(i))] = spell[d + j * d + i, d + np.arange(len(i))] = 1
        read = (spell * np.append(spread, spread[i] * spread[j]) / spell.sum(axis=0)).T[:, self._kept]
        own = cp.Variable(n * len(read))
        residuals = block_diagonal(self._residual_map(self._vectors / spread) @ spell)
        residuals.eliminate_zeros()
        triangles = own[np.arange(own.size).reshape(n, -1)[:, d:].ravel()]
        constant = float(self.weight.sum() * (np.log(spread).sum() + d * LOG_TAU / 2))
        tie = own == sparse.kron(sparse.eye_array(n), sparse.csr_array(read), format="csr") @ rows
        return residuals @ own, triangles, constant, [tie]


class ScalarLikelihood(PrecisionLikelihood):
    @property
    def cone(self) -> Cone:
        return "exp"

    def value(self, rows: Floats) -> float:
        h, precision = (part.ravel() for part in self._split(rows))
        if not (precision > 0).all():
            return np.inf
        return float(self.weight @ ((h - precision * self.y) ** 2 / precision - np.log(precision) + LOG_TAU)) / 2

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        h, precision = (part.ravel() for part in self._split(rows))
        variance, mean, kept = 1 / precision, h / precision, self._kept
        gradient = self.weight * np.array([mean - self.y, ((self.y - mean) * (self.y + mean) - variance) / 2])
        hessians = self.weight * variance * np.array([[np.ones(len(h)), -mean], [-mean, mean**2 + variance / 2]])
        return gradient[kept].T.ravel(), Curvature(hessians[kept, kept].T)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        import cvxpy as cp

        residual, precision, constant, ties = self._conic_parts(rows)
        square = cp.Variable(len(self.y))  # at least r^2 / P
        bound = cp.SOC(square + precision, cp.vstack([2 * residual, square - precision]), axis=0)
        return self.weight @ (square - cp.log(precision)) / 2 + constant, [*ties, bound]


class MatrixLikelihood(PrecisionLikelihood):
    def __init__(self, y: Floats, weight: Floats, centred: bool) -> None:
        n, d = y.shape
        if n * (d + d * d) ** 2 > MAX_HESSIAN_ENTRIES:
            raise SpecError(
                f"{n:,} observations of {d} components are too many for a Normal with an unknown precision matrix: "
                f"the limit is {MAX_HESSIAN_ENTRIES // (d + d * d) ** 2:,}",
                hint="Observations that share one precision are pooled first, so let it vary by group and not by row.",
            )
        super().__init__(y, weight, centred)
        self._columns = y.T.copy()
        self._last: tuple[Floats, Floats, Floats] = (np.zeros(0),) * 3  # some rows, and their factors

    @property
    def cone(self) -> Cone:
        return "sdp"

    def _factored(self, rows: Floats) -> tuple[Floats, Floats]:
        """L^-1 and L^-1 (h - P y), for P = L L'. The observations' axis comes last, so that the inner loops are long.

        A solver asks for the derivatives where it last asked for the value.
        """
        seen, root, white = self._last
        if not np.array_equal(seen, rows):
            h, precision = self._split(rows)
            precision = precision.T.copy()
            precision = (precision + precision.swapaxes(0, 1)) / 2
            root = invert_lower(cholesky(precision.T)).transpose(1, 2, 0)
            residual = h.T - np.einsum("ijn,jn->in", precision, self._columns)
            white = np.einsum("ijn,jn->in", root, residual)
            self._last = rows.copy(), root, white
        return root, white

    def value(self, rows: Floats) -> float:
        root, white = self._factored(rows)
        costs = (white * white + LOG_TAU) / 2 + np.log(root.diagonal().T)
        total = float((costs @ self.weight).sum())
        return np.inf if math.isnan(total) else total

    def derivatives(self, rows: Floats) -> tuple[Floats, Curvature]:
        (n, d), kept, y = self.y.shape, self._kept, self._columns
        root, white = self._factored(rows)
        cov, miss = np.einsum("kin,kjn->ijn", root, root), np.einsum("kin,kn->in", root, white)
        mean = y + miss
        outer = mean[:, None] * mean
        gradient = self.weight * np.concatenate([miss, (y[:, None] * y - outer - cov).reshape(-1, n) / 2])

        mixed = cov[:, :, None] * mean
        quartic = cov[:, None, :, None] * (cov / 8 + outer / 4)[:, None]
        quartic = quartic + quartic.swapaxes(0, 1)
        hessians = np.empty((d + d * d, d + d * d, n))
        hessians[:d, :d] = cov
        hessians[:d, d:] = (mixed + mixed.swapaxes(1, 2)).reshape(d, -1, n) / -2
        hessians[d:, :d] = hessians[:d, d:].swapaxes(0, 1)
        hessians[d:, d:] = (quartic + quartic.swapaxes(2, 3)).reshape(d * d, -1, n)
        hessians *= self.weight
        return gradient[kept].T.ravel(), Curvature(hessians[kept, kept].T)

    def conic(self, rows: Conic) -> tuple[Conic, list[Conic]]:
        """[[P, r], [r', t]] >= 0 bounds r' P^-1 r by t. With Z lower triangular, [[P, Z], [Z', diag Z]] >= 0
        bounds logdet P from below by the sum of log diag Z."""
        import cvxpy as cp

        n, d = self.y.shape
        residual, precision, constant, ties = self._conic_parts(rows)
        square, triangle = cp.Variable(n), cp.Variable(precision.size)
        parts = [precision, residual, square, triangle]
        pool = cp.hstack([np.zeros(1), *parts])

        # Both batches of matrices are laid out as positions in `pool`, where position 0 holds a zero.
        ends = np.cumsum([1] + [part.size for part in parts])
        p, r, t, z = (np.arange(ends[k], ends[k + 1]).reshape(n, -1) for k in range(4))
        i, j = np.triu_indices(d)
        bordered, doubled = np.zeros((n, d + 1, d + 1), dtype=np.intp), np.zeros((n, 2 * d, 2 * d), dtype=np.intp)
        bordered[:, i, j] = doubled[:, i, j] = p
        bordered[:, :, d] = np.hstack([r, t])
        doubled[:, j, d + i] = z
        doubled[:, d + np.arange(d), d + np.arange(d)] = diagonal = z[:, i == j]

        def semidefinite(upper: Ints) -> Conic:
            return cp.reshape(pool[np.maximum(upper, upper.mT).ravel()], upper.shape, order="C") >> 0

        cost = (self.weight @ square - np.repeat(self.weight, d) @ cp.log(pool[diagonal.ravel()])) / 2 + constant
        return cost, [*ties, semidefinite(bordered), semidefinite(doubled)]
