"""A Gaussian process, seen at the inputs that a problem touches.

With K = F F' at those inputs, its values are F z for a standard Normal z, so KL = |z|^2 / 2. F holds the kernel's
own features where they are few, and otherwise a pivoted Cholesky factor: if L is F's rows at the pivots P, any
input x has the features phi(x) = L^-1 k(P, x), and keeps the prior variance k(x, x) - |phi(x)|^2 beyond them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.protocol import Audit, Block, BlockFit
from maxentdsl.problem.kernels import Kernel
from maxentdsl.records import record

TOLERANCE = 1e-12  # the share of an input's prior variance that a factor may leave out
LOW_RANK = 200
MAX_FULL_RANK = 12_000  # the most inputs whose whole kernel matrix is formed
MAX_ENTRIES = MAX_FULL_RANK**2
MAX_COLUMN_WORK = 4e10  # inputs times rank squared, for a factor built column by column
_CHUNK = 1 << 22  # kernel entries formed at once for new inputs


@record
class Factor:
    features: Floats
    pivots: Ints | None = None  # None for a kernel's own features


@record
class KernelSpace:
    """A kernel with its distinct inputs (n, d). All the processes that use both share one factor."""

    kernel: Kernel
    inputs: Floats

    @property
    def features(self) -> Floats:
        """F, of shape (n, r)."""
        return self.factor.features

    @cached_property
    def thin_factor(self) -> Factor | None:
        """The factor if it is cheap: explicit, or of rank at most LOW_RANK. None spares a solver the full one."""
        n = len(self.inputs)
        if n == 0:
            return Factor(np.zeros((0, 0)), np.zeros(0, dtype=np.intp))
        if self.kernel.feature_count(self.inputs.shape[1]) <= min(max(n, LOW_RANK), MAX_ENTRIES // n):
            self._variances()
            return Factor(self.kernel.features(self.inputs))
        if n > 2 * LOW_RANK and len(self._sample(LOW_RANK + 50)[0]) > LOW_RANK:
            return None
        return self._by_columns(min(LOW_RANK, MAX_ENTRIES // n))

    def _sample(self, count: int) -> tuple[Floats, Floats]:
        """The pivots among some inputs drawn at random, and the factor's rows at those."""
        drawn = np.random.default_rng(0).permutation(len(self.inputs))[:count]
        factor = KernelSpace(self.kernel, self.inputs[drawn])._by_lapack()
        return self.inputs[drawn[factor.pivots]], factor.features[factor.pivots]

    def sketch(self, rank: int) -> Floats:
        """At most so many features F, with F F' near K and below it (Nystrom's approximation)."""
        pivots, triangle = self._sample(rank)
        covariances = self.kernel.matrix(self.inputs, pivots)
        return np.asarray(solve_triangular(triangle, covariances.T, lower=True, overwrite_b=True, check_finite=False).T)

    @cached_property
    def factor(self) -> Factor:
        n = len(self.inputs)
        if self.thin_factor:
            return self.thin_factor
        if n <= MAX_FULL_RANK:
            return self._by_lapack()
        rank = min(MAX_ENTRIES // n, int(math.sqrt(MAX_COLUMN_WORK / n)))
        if factor := self._by_columns(rank):
            return factor
        raise SpecError(
            f"a GP on {n:,} distinct inputs needs more than {rank:,} basis functions, the limit for so many inputs",
            hint=f"Use a longer length or a smoother kernel, or at most {MAX_FULL_RANK:,} distinct inputs.",
        )

    def times(self, coefficients: Floats) -> Floats:
        """K @ coefficients, from the columns of K that they need."""
        used = np.flatnonzero(coefficients.any(axis=1))
        return self.kernel.times(self.inputs, self.inputs[used], coefficients[used])

    def add_covariance(self, total: Floats, mix: Sparse) -> None:
        """Adds mix @ K @ mix', from the entries of K that it needs."""
        counts = np.diff(mix.indptr)
        if (counts == 1).all():
            inputs = self.inputs[mix.indices]

            def add(rows: slice, block: Floats) -> None:
                block *= mix.data
                block *= mix.data[rows, None]
                total[rows] += block

            self.kernel.visit(inputs, inputs, add)
        else:
            used, touched = np.unique(mix.indices), np.flatnonzero(counts)
            own, inputs = mix[touched][:, used], self.inputs[used]
            total[np.ix_(touched, touched)] += own @ self.kernel.times(inputs, inputs, own.T)

    @cached_property
    def variances(self) -> Floats:
        """k(x, x)."""
        with np.errstate(over="ignore", invalid="ignore"):
            variances = self.kernel.diagonal(self.inputs)
        if not np.isfinite(variances).all():
            raise SpecError("the kernel is not finite at some of the GP's inputs", hint="Rescale the inputs.")
        return variances

    def _variances(self) -> Floats:
        """With 1 in place of 0, so that they can divide."""
        return np.where(self.variances > 0, self.variances, 1.0)

    def _by_columns(self, max_rank: int) -> Factor | None:
        """Cholesky's method on the input with the largest share of its variance left, never forming K."""
        variances = self._variances()
        left = self.kernel.diagonal(self.inputs) / variances
        columns = np.empty((min(max_rank, len(left)), len(left)))
        pivots: list[int] = []
        while left[pivot := int(left.argmax())] > TOLERANCE:
            rank = len(pivots)
            if rank == len(columns):
                return None
            column = self.kernel.matrix(self.inputs, self.inputs[[pivot]])[:, 0]
            column -= columns[:rank, pivot] @ columns[:rank]
            column[pivots] = 0.0
            column[pivot] = left[pivot] * variances[pivot]
            columns[rank] = column / math.sqrt(column[pivot])
            left -= columns[rank] ** 2 / variances
            left[pivot] = 0.0
            pivots.append(pivot)
        return Factor(columns[: len(pivots)].T, np.array(pivots, dtype=np.intp))

    def _by_lapack(self) -> Factor:
        sd = np.sqrt(self._variances())
        correlation = self.kernel.matrix(self.inputs, self.inputs)
        correlation /= sd
        correlation /= sd[:, None]
        packed, order, rank, _ = lapack.dpstrf(correlation.T, tol=TOLERANCE, lower=0, overwrite_a=1)
        order = order.astype(np.intp) - 1
        features = packed.T[np.argsort(order), :rank]
        features *= np.argsort(order)[:, None] >= np.arange(rank)  # LAPACK leaves the other triangle as it was
        features *= sd[:, None]
        return Factor(features, order[:rank])


@record
class Process(Block):
    """One scalar GP, whose moments are its values at the space's inputs.

    A fit's state predicts with the kernel alone. It is `z` (with `pivots` and `triangle`, unless the features are
    explicit), or else `centres` and `coefficients`.
    """

    name: str
    space: KernelSpace
    mean_only = True

    @property
    def size(self) -> int:
        return len(self.space.inputs)

    def audit(self, fit: BlockFit) -> Audit:
        """The residual is half the squared distance of the fit from K theta, in the kernel's own norm.

        With z, that includes theta' (K - F F') theta, so whatever the factor leaves out counts.
        """
        space, z = self.space, fit.state.get("z")
        if z is None:
            mean, own = self.predict(fit, space.inputs), fit.theta
            divergence, left_out = float(own @ mean) / 2, space.variances
        else:
            mean, own, divergence = space.features @ z, np.zeros(self.size), float(z @ z) / 2
            left_out = np.abs(space.variances - np.einsum("ij,ij->i", space.features, space.features))

        def residual(theta: Floats, negligible: float) -> float:
            change, explained = theta - own, np.zeros(0) if z is None else theta @ space.features
            rest = float(np.abs(change) @ np.sqrt(left_out)) ** 2 * (fit.state.keys() != {"z"})  # by Cauchy-Schwarz
            if rest > negligible:
                rest = abs(float(change @ space.times(change[:, None])[:, 0] - explained @ explained))
            return (rest + (0.0 if z is None else float(np.sum((z - explained) ** 2)))) / 2

        return Audit(mean, divergence, residual)

    def fitted(self, solved_as: Block, mean: Floats, theta: Floats, divergence: float) -> BlockFit:
        return self.fit_dual(theta, mean) if solved_as is self else self.fit(mean, theta)

    def fit(self, z: Floats, theta: Floats) -> BlockFit:
        """The fit whose values are features @ z."""
        factor = self.space.factor
        state = {"z": z}
        if factor.pivots is not None:
            state |= {"pivots": self.space.inputs[factor.pivots], "triangle": factor.features[factor.pivots]}
        return BlockFit(factor.features @ z, theta, float(z @ z) / 2, state)

    def fit_dual(self, theta: Floats, values: Floats) -> BlockFit:
        """The fit whose values are K @ theta."""
        used = theta != 0
        state = {"centres": self.space.inputs[used], "coefficients": theta[used]}
        return BlockFit(values, theta, float(theta @ values) / 2, state)

    def predict(self, fit: BlockFit, inputs: Floats) -> Floats:
        """The posterior mean at any inputs."""
        state, kernel = fit.state, self.space.kernel
        if "centres" in state:
            centres, weights = state["centres"], state["coefficients"]
        elif "pivots" in state:
            centres, weights = state["pivots"], solve_triangular(state["triangle"], state["z"], lower=True, trans="T")
        else:
            centres, weights = None, state["z"]
        result = np.zeros(len(inputs))
        for chunk in _chunks(len(inputs), len(weights)):
            basis = kernel.features(inputs[chunk]) if centres is None else kernel.matrix(inputs[chunk], centres)
            result[chunk] = basis @ weights
        return result

    def coordinates(self, fit: BlockFit, inputs: Floats) -> Floats:
        """phi(x), of shape (m, r): the process at x is phi(x) . z plus a residual that is independent of z.

        After `fit_dual` there is no z, so r is 0 and the residual has the prior's whole covariance.
        """
        state, kernel = fit.state, self.space.kernel
        if not len(state.get("z", ())):
            return np.zeros((len(inputs), 0))
        if "pivots" not in state:
            return kernel.features(inputs)
        covariances = kernel.matrix(inputs, state["pivots"])
        solved: Floats = solve_triangular(state["triangle"], covariances.T, lower=True, check_finite=False)
        return solved.T

    def residual_covariance(self, fit: BlockFit, a: Floats, b: Floats) -> Floats:
        """k(a_i, b_i) - phi(a_i) . phi(b_i); 0 where the features explain either input to within the tolerance."""
        if fit.state.keys() == {"z"}:
            return np.zeros(len(a))
        kernel = self.space.kernel
        result = kernel.paired(a, b)
        for chunk in _chunks(len(a), len(fit.state.get("z", ()))):
            left = self.coordinates(fit, a[chunk])
            right = left if np.array_equal(a[chunk], b[chunk]) else self.coordinates(fit, b[chunk])
            result[chunk] -= np.einsum("ij,ij->i", left, right)
            for inputs, phi in ((a[chunk], left), (b[chunk], right)):
                result[chunk][np.einsum("ij,ij->i", phi, phi) >= (1 - TOLERANCE) * kernel.diagonal(inputs)] = 0.0
        return result


def processes(blocks: Iterable[Block]) -> list[Process]:
    return [block for block in blocks if isinstance(block, Process)]


def _chunks(rows: int, width: int) -> list[slice]:
    """Slices that cover a matrix of this shape; none if it is empty."""
    step = max(1, _CHUNK // max(width, 1))
    return [slice(first, first + step) for first in range(0, rows if width else 0, step)]
