"""Features phi with k(x, z) = phi(x) . phi(z) + r(x, z), where the remainder r is a kernel that is tiny at some inputs.

Summands with few features of their own keep them, so that a large polynomial hides nothing that is added to it. The
rest has a pivoted Cholesky factor: if L is its rows at the pivots P, then phi(x) = L^-1 k(P, x) at any x.

Rounding k to 16 digits leaves only 8 of phi. Where observations or constraints are finer than that, the factor is
computed with 32 digits and then rounded, which leaves 14.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from maxentdsl.arrays import Floats, Mask
from maxentdsl.numerics.double_double import DoubleDouble, rounded
from maxentdsl.numerics.tolerances import EPSILON, KERNEL_CUT
from maxentdsl.problem.kernels import Kernel
from maxentdsl.records import record
from maxentdsl.threads import blas_for

Numbers: TypeAlias = Any  # Floats or DoubleDouble

_CHUNK = 1 << 22  # kernel entries formed at once for new inputs
_PRECISE_CHUNK = 1 << 15  # and with 32 digits, whose many temporaries should stay in the cache


@record
class Summands:
    """A kernel's summands, some of which are `explicit`: represented by their own features."""

    kernel: Kernel
    explicit: Mask

    @staticmethod
    def within(kernel: Kernel, dimension: int, count: int) -> Summands:
        """With as many explicit as fit into `count` features, the smallest first."""
        counts = np.array([each.feature_count(dimension) for each in kernel.summands()])
        order = np.argsort(counts, kind="stable")
        return Summands(kernel, (np.cumsum(counts[order]) <= count)[np.argsort(order)])

    def _sum(self, chosen: Mask) -> Kernel | None:
        parts = [each for each, wanted in zip(self.kernel.summands(), chosen, strict=True) if wanted]
        return reduce(operator.add, parts) if parts else None

    @cached_property
    def rest(self) -> Kernel | None:
        return self._sum(~self.explicit)

    def features(self, inputs: Floats) -> Floats:
        finite = self._sum(self.explicit)
        return finite.features(inputs) if finite else np.zeros((len(inputs), 0))


@record
class KernelBasis:
    """phi at any input: the explicit features, then those of the pivots, times an orthogonal `rotation` if any.

    The triangle's type is its precision.
    """

    summands: Summands
    pivots: Floats
    triangle: Numbers
    rotation: Floats | None = None

    @property
    def precise(self) -> bool:
        return isinstance(self.triangle, DoubleDouble)

    def state(self) -> dict[str, Floats]:
        explicit = self.summands.explicit.astype(float)
        state = {"explicit": explicit, "pivots": self.pivots, "triangle": rounded(self.triangle)}
        state |= {} if self.rotation is None else {"rotation": self.rotation}
        return state | ({"triangle_low": self.triangle.low} if self.precise else {})

    @staticmethod
    def of(kernel: Kernel, state: Mapping[str, Floats]) -> KernelBasis:
        """The state of a release before `explicit` has all its summands explicit, or none."""
        explicit = state.get("explicit", np.full(len(kernel.summands()), "pivots" not in state)) > 0
        pivots, triangle = (state.get(key, np.zeros((0, 0))) for key in ("pivots", "triangle"))
        numbers = DoubleDouble(triangle, state["triangle_low"]) if "triangle_low" in state else triangle
        return KernelBasis(Summands(kernel, explicit), pivots, numbers, state.get("rotation"))

    def factor(self, inputs: Floats) -> KernelFactor:
        return _factor(self, inputs, self.at(inputs), self.remainder(inputs, inputs, cut=0))

    def at(self, inputs: Floats) -> Floats:
        """phi(x), of shape (m, r)."""
        features = np.empty((len(inputs), len(self.pivots)))
        for chunk in self._chunks(inputs) if len(self.pivots) else ():
            features[chunk] = rounded(self._solved(inputs[chunk]))
        features = _beside(self.summands.features(inputs), features)
        return features if self.rotation is None else features @ self.rotation

    def function(self, z: Floats, inputs: Floats) -> Floats:
        """phi(x) . z."""
        rest, first = self.summands.rest, len(z) - len(self.pivots)
        values = np.zeros(len(inputs))
        for chunk in self._chunks(inputs, len(z)):
            features = self.at(inputs[chunk]) if self.precise else self.summands.features(inputs[chunk])
            values[chunk] = features @ z[: features.shape[1]]
        if rest and len(self.pivots) and not self.precise:
            values += rest.times(inputs, self.pivots, solve_triangular(self.triangle, z[first:], lower=True, trans="T"))
        return values

    def remainder(self, a: Floats, b: Floats, cut: float = KERNEL_CUT) -> Floats:
        """r(a_i, b_i), which is taken as 0 where it is within the cut."""
        result, rest = np.zeros(len(a)), self.summands.rest
        if rest is None:
            return result
        lift = _lift(self.precise)
        for chunk in self._chunks(a):
            left = rest.paired(lift(a[chunk]), lift(b[chunk]))
            if len(self.pivots):
                mine = self._solved(a[chunk])
                left = left - np.vecdot(mine, mine if np.array_equal(a[chunk], b[chunk]) else self._solved(b[chunk]))
            result[chunk] = rounded(left)
        sizes = np.sqrt(rest.diagonal(a) * rest.diagonal(b))
        return np.where(np.abs(result) > cut ** (1 + self.precise) * sizes, result, 0)

    def _solved(self, inputs: Floats) -> Numbers:
        """L^-1 k(P, x), one input a row."""
        rest, triangle = self.summands.rest, self.triangle
        assert rest is not None
        if not self.precise:
            covariances = rest.matrix(inputs, self.pivots).T
            with blas_for(len(inputs) * len(triangle) ** 2):
                return solve_triangular(triangle, covariances, lower=True, overwrite_b=True, check_finite=False).T
        solved: Numbers = rest.paired(_lift(True)(self.pivots[:, None]), _lift(True)(inputs[None]))
        for j in range(len(triangle)):
            solved[j] = (solved[j] - triangle[j, :j] @ solved[:j]) / triangle[j, j]
        return DoubleDouble(solved.high.T, solved.low.T)

    def _chunks(self, inputs: Floats, width: int = 1) -> list[slice]:
        step = max(1, (_PRECISE_CHUNK if self.precise else _CHUNK) // max(width, len(self.pivots), 1))
        return [slice(first, first + step) for first in range(0, len(inputs), step)]


@record
class KernelFactor:
    """F = phi at some inputs. Each entry of K - F F' is at most `errors[i] * errors[j]`, by the cut and by rounding."""

    basis: KernelBasis
    features: Floats
    errors: Floats

    def left_out(self, theta: Floats) -> float:
        """An upper bound on |theta' (K - F F') theta| / 2."""
        return float(np.abs(theta) @ self.errors) ** 2 / 2

    def separated(self) -> KernelFactor:
        """Rotated by a pivoted QR, so that explicit features of any sizes are far from collinear with the others."""
        if not (self.basis.summands.explicit.any() and self.features.size):
            return self
        rotation = qr(self.features.T, pivoting=True)[0]
        return KernelFactor(replace(self.basis, rotation=rotation), self.features @ rotation, self.errors)

    @property
    def least_variance(self) -> float:
        """The least that an input has given all earlier pivots: 0 if the factor is cut."""
        whole = 0 < len(self.basis.pivots) == len(self.features)
        return float(rounded(self.basis.triangle).diagonal().min() ** 2) if whole else 0.0


def by_columns(summands: Summands, inputs: Floats, max_rank: int, precise: bool = False) -> KernelFactor | None:
    """Cholesky's method on the input with the largest share of its variance left, never forming K."""
    rest, lift = summands.rest, _lift(precise)
    if rest is None or not len(inputs):
        basis = KernelBasis(summands, inputs[:0], lift(np.zeros((0, 0))))
        return KernelFactor(basis, summands.features(inputs), np.zeros(len(inputs)))
    variances = _divisors(rest, inputs)
    left = rest.diagonal(lift(inputs))
    columns: Numbers = lift(np.zeros((min(max_rank, len(inputs)), len(inputs))))
    pivots: list[int] = []
    while (shares := rounded(left) / variances)[pivot := int(shares.argmax())] > KERNEL_CUT ** (1 + precise):
        rank = len(pivots)
        if rank == len(columns):
            return None
        column = rest.paired(lift(inputs), lift(inputs[[pivot]])) - columns[:rank, pivot] @ columns[:rank]
        column[pivots], column[pivot] = 0.0, left[pivot]
        columns[rank] = column / np.sqrt(left[pivot])
        left = left - columns[rank] * columns[rank]
        left[pivot] = 0.0
        pivots.append(pivot)
    features = rounded(columns)[: len(pivots)].T
    triangle: Numbers = features[pivots]
    if precise:
        triangle = DoubleDouble(triangle, columns.low[: len(pivots), pivots].T)
    basis = KernelBasis(summands, inputs[pivots], triangle)
    return _factor(basis, inputs, _beside(summands.features(inputs), features), rounded(left))


def by_lapack(summands: Summands, inputs: Floats) -> KernelFactor:
    """The same from the whole matrix, which is quicker at a high rank."""
    rest = summands.rest
    assert rest is not None
    sd = np.sqrt(_divisors(rest, inputs))
    correlation = rest.matrix(inputs, inputs)
    correlation /= sd
    correlation /= sd[:, None]
    with blas_for(len(inputs) ** 3):
        packed, order, rank, _ = lapack.dpstrf(correlation.T, tol=KERNEL_CUT, lower=0, overwrite_a=1)
    order = order.astype(np.intp) - 1
    ordered = np.tril(packed.T[:, :rank])  # LAPACK leaves the other triangle as it was
    ordered *= sd[order, None]
    features = ordered[np.argsort(order)]
    left = rest.diagonal(inputs) - np.einsum("ij,ij->i", features, features)
    basis = KernelBasis(summands, inputs[order[:rank]], ordered[:rank])
    return _factor(basis, inputs, _beside(summands.features(inputs), features), left)


def _factor(basis: KernelBasis, inputs: Floats, features: Floats, left: Floats) -> KernelFactor:
    """A semidefinite remainder's entries are bounded by its diagonal, `left`. Rounding adds to each."""
    rest = basis.summands.rest
    rounding = (4 * EPSILON) ** (1 + basis.precise) * rest.diagonal(inputs) if rest else 0
    return KernelFactor(basis, features, np.sqrt(np.abs(left) + rounding))


def _lift(precise: bool) -> Callable[[Floats], Numbers]:
    return DoubleDouble if precise else np.asarray


def _divisors(kernel: Kernel, inputs: Floats) -> Floats:
    """The variances, with 1 in place of 0."""
    variances = kernel.diagonal(inputs)
    return np.where(variances > 0, variances, 1.0)


def _beside(left: Floats, right: Floats) -> Floats:
    return np.hstack([left, right]) if left.shape[1] else right
