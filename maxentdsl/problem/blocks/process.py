"""A Gaussian process, seen at the inputs that a problem touches.

With K = F F' at those inputs, its values are F z for a standard Normal z, so KL = |z|^2 / 2. `kernel_factors` makes F,
and extends it to any other input.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.numerics.tolerances import EPSILON
from maxentdsl.problem.blocks.protocol import Audit, Block, BlockFit, NormalMean
from maxentdsl.problem.kernel_factors import KernelBasis, KernelFactor, Summands, by_columns, by_lapack
from maxentdsl.problem.kernels import Kernel
from maxentdsl.records import record

LOW_RANK = 200
MAX_FULL_RANK = 12_000  # the most inputs whose whole kernel matrix is formed
MAX_ENTRIES = MAX_FULL_RANK**2
MAX_COLUMN_WORK = 4e10  # inputs times rank squared, for a factor built column by column
MAX_PRECISE_WORK = 3e8  # and with 32 digits
MAX_SHARPENED = 30_000  # the most inputs for which a factor's error is computed, and not only bounded


@record
class KernelSpace:
    """A kernel with its distinct inputs (n, d). All the processes that use both share one factor."""

    kernel: Kernel
    inputs: Floats
    precise: bool = False  # whether the factor is computed with 32 digits

    @property
    def features(self) -> Floats:
        """F, of shape (n, r)."""
        return self.factor.features

    @cached_property
    def finer(self) -> KernelSpace:
        return replace(self, precise=True)

    @cached_property
    def refinable(self) -> bool:
        """Whether the finer factor is within the limit of work."""
        return len(self.inputs) * len(self.factor.basis.pivots) ** 2 <= MAX_PRECISE_WORK and bool(
            self.finer.thin_factor
        )

    @cached_property
    def summands(self) -> Summands:
        n = len(self.variances)
        return Summands.within(self.kernel, self.inputs.shape[1], min(max(n, LOW_RANK), MAX_ENTRIES // n) if n else -1)

    @cached_property
    def thin_factor(self) -> KernelFactor | None:
        """The factor if it is cheap: with at most LOW_RANK pivots. None spares a solver the full one."""
        n = len(self.inputs)
        if self.precise:
            factor = by_columns(self.summands, self.inputs, math.isqrt(int(MAX_PRECISE_WORK / max(n, 1))), precise=True)
            return factor and factor.separated()
        if self.summands.rest and n > 3 * LOW_RANK and len(self._sample(LOW_RANK + 50).pivots) > LOW_RANK:
            return None
        return by_columns(self.summands, self.inputs, min(LOW_RANK, MAX_ENTRIES // max(n, 1)))

    def _sample(self, count: int) -> KernelBasis:
        """The basis of some inputs drawn at random."""
        drawn = np.random.default_rng(0).permutation(len(self.inputs))[:count]
        return by_lapack(self.summands, self.inputs[drawn]).basis

    def sketch(self, rank: int) -> Floats:
        """Features F, of at most so many pivots, with F F' near K and below it (Nystrom's approximation)."""
        return self._sample(rank).at(self.inputs) if self.summands.rest else self.features

    @cached_property
    def factor(self) -> KernelFactor:
        n = len(self.inputs)
        if self.thin_factor:
            return self.thin_factor
        if n <= MAX_FULL_RANK:
            return by_lapack(self.summands, self.inputs)
        rank = min(MAX_ENTRIES // n, int(math.sqrt(MAX_COLUMN_WORK / n)))
        if factor := by_columns(self.summands, self.inputs, rank):
            return factor
        raise SpecError(
            f"a GP on {n:,} distinct inputs needs more than {rank:,} basis functions, the limit for so many inputs",
            hint=f"Use a longer length or a smoother kernel, or at most {MAX_FULL_RANK:,} distinct inputs.",
        )

    def span(self) -> Floats | Sparse:
        """Columns whose span holds every vector of values that the process can take. No cut enters them."""
        n, dimension = self.inputs.shape
        if self.kernel.feature_count(dimension) * n <= MAX_ENTRIES / 16:
            return self.kernel.features(self.inputs)
        return sparse.eye_array(n, format="csr")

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


@record
class Coefficients(NormalMean):
    """The z of a process whose values are `factor.features @ z`."""

    factor: KernelFactor = field(kw_only=True)


@record
class Process(Block):
    """One scalar GP, whose moments are its values at the space's inputs.

    A fit's state predicts with the kernel alone: `z` with its basis, or else `centres` and `coefficients`.
    """

    name: str
    space: KernelSpace
    mean_only = True

    @property
    def size(self) -> int:
        return len(self.space.inputs)

    def factor(self, fit: BlockFit | None = None) -> KernelFactor:
        """The one in which a fit has its z. A saved fit's may differ from what the space would make now."""
        if fit is None or "z" not in fit.state:
            return self.space.factor
        basis = KernelBasis.of(self.space.kernel, fit.state)
        own = (self.space.finer if basis.precise else self.space).factor
        same = np.array_equal(own.basis.state()["triangle"], basis.state()["triangle"])
        return own if same and np.array_equal(own.basis.pivots, basis.pivots) else basis.factor(self.space.inputs)

    def coefficients(self, fit: BlockFit | None = None) -> Coefficients:
        factor = self.factor(fit)
        return Coefficients(self.name, factor.features.shape[1], factor=factor)

    def audit(self, fit: BlockFit) -> Audit:
        """The residual is half the squared distance of the fit from K theta, in the kernel's own norm.

        With z, that is |z - F' theta|^2 + theta' (K - F F') theta, so whatever the factor leaves out counts.
        """
        if "z" not in fit.state:
            mean = self.predict(fit, self.space.inputs)
            return Audit(mean, float(fit.theta @ mean) / 2, lambda theta, small: self._energy(theta - fit.theta, small))
        z, factor = fit.state["z"], self.factor(fit)

        def residual(theta: Floats, negligible: float) -> float:
            explained, left_out = theta @ factor.features, factor.left_out(theta)
            if left_out > negligible and self.size <= MAX_SHARPENED:  # the bound takes all the errors to be of one sign
                rounding = EPSILON * float(theta**2 @ self.space.variances)
                left_out = min(left_out, abs(self._energy(theta, 0.0) - float(explained @ explained) / 2) + rounding)
            return float(np.sum((z - explained) ** 2)) / 2 + left_out

        return Audit(factor.features @ z, float(z @ z) / 2, residual)

    def _energy(self, theta: Floats, negligible: float) -> float:
        """theta' K theta / 2, or an upper bound that is negligible."""
        bound = float(np.abs(theta) @ np.sqrt(self.space.variances)) ** 2 / 2
        return bound if bound <= negligible else abs(float(theta @ self.space.times(theta[:, None])[:, 0])) / 2

    def fitted(self, solved_as: Block, mean: Floats, theta: Floats, divergence: float) -> BlockFit:
        return (
            self.fit(mean, theta, solved_as.factor)
            if isinstance(solved_as, Coefficients)
            else self.fit_dual(theta, mean)
        )

    def fit(self, z: Floats, theta: Floats, factor: KernelFactor) -> BlockFit:
        """The fit whose values are F z."""
        return BlockFit(factor.features @ z, theta, float(z @ z) / 2, {"z": z} | factor.basis.state())

    def fit_dual(self, theta: Floats, values: Floats) -> BlockFit:
        """The fit whose values are K @ theta."""
        used = theta != 0
        state = {"centres": self.space.inputs[used], "coefficients": theta[used]}
        return BlockFit(values, theta, float(theta @ values) / 2, state)

    def predict(self, fit: BlockFit, inputs: Floats) -> Floats:
        """The posterior mean at any inputs."""
        state, kernel = fit.state, self.space.kernel
        if "centres" in state:
            return kernel.times(inputs, state["centres"], state["coefficients"])
        return KernelBasis.of(kernel, state).function(state["z"], inputs)

    def coordinates(self, fit: BlockFit, inputs: Floats) -> Floats:
        """phi(x), of shape (m, r): the process at x is phi(x) . z plus a residual that is independent of z.

        After `fit_dual` there is no z, so r is 0 and the residual has the prior's whole covariance.
        """
        if "z" not in fit.state:
            return np.zeros((len(inputs), 0))
        return KernelBasis.of(self.space.kernel, fit.state).at(inputs)

    def residual_covariance(self, fit: BlockFit, a: Floats, b: Floats) -> Floats:
        """k(a_i, b_i) - phi(a_i) . phi(b_i)."""
        if "z" not in fit.state:
            return self.space.kernel.paired(a, b)
        return KernelBasis.of(self.space.kernel, fit.state).remainder(a, b)


def processes(blocks: Iterable[Block]) -> list[Process]:
    return [block for block in blocks if isinstance(block, Process)]
