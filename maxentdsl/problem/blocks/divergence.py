"""A block's KL as one more moment, so that rows can bound it.

If t < 1 tilts that moment, the block's KL counts 1 - t times, so the pair has the log-partition function

    (1 - t) A(theta / (1 - t)),

the perspective of A. The distribution is the block's own at theta / (1 - t): a binding bound raises its temperature.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.conic import ConicForm, Gauge, Usage
from maxentdsl.problem.blocks.protocol import Audit, Block, BlockFit, Curved, Residual, Tilt
from maxentdsl.problem.cones import Cone
from maxentdsl.records import record

SCALE = 0.01  # nats, against which a miss is measured: the sd of the log ratio where KL is only 5e-5


@record
class Divergence(Block):
    """Its one moment is the KL of another block. Every use gains by its being smaller."""

    name: str
    of: Block

    size = 1

    @property
    def cone(self) -> Cone:
        return self.of.cone

    @property
    def reads(self) -> Collection[Block]:
        return [self.of]

    def audit(self, fit: BlockFit) -> Audit:
        """`verify` puts the other block's KL in the fit."""
        return Audit(fit.mean, 0.0, lambda theta, _: 0.0, lambda: np.full(1, SCALE))

    def conic(self, usage: Usage) -> ConicForm:
        """The lowering holds it above the other block's cost."""
        import cvxpy as cp

        return ConicForm(cp.Variable(1, self.name), 0.0, [])


def heated(audit: Audit, temperature: float) -> Audit:
    """That of a block whose KL counts so many times."""

    def residual(own: Residual) -> Residual:
        return lambda theta, small: temperature * own(theta / temperature, small / temperature)

    if not temperature > 0:
        return replace(audit, residual=lambda theta, _: np.inf)
    return replace(
        audit, residual=residual(audit.residual), unrestricted=audit.unrestricted and residual(audit.unrestricted)
    )


@record
class Tempered(Curved):
    """A block and its `Divergence` together, as solvers take them."""

    name: str
    inner: Curved

    @property
    def size(self) -> int:
        return self.inner.size + 1

    @property
    def cone(self) -> Cone:
        return self.inner.cone

    @property
    def entries(self) -> int:
        return self.inner.entries

    @staticmethod
    def cooled(theta: Floats) -> Floats:
        return np.asarray(theta[:-1] / (1 - theta[-1]))

    def start(self) -> Floats:
        return np.append(self.inner.start(), 0.0)

    def tilt(self, theta: Floats) -> Tilt:
        if not theta[-1] < 1:
            return Tilt(np.inf, np.full(self.size, np.nan))
        found = self.inner.tilt(own := self.cooled(theta))
        return Tilt((1 - theta[-1]) * found.value, np.append(found.mean, own @ found.mean - found.value))

    def factor(self, theta: Floats) -> Floats:
        """The new moment's feature is the log ratio, which is the other features times their natural parameter."""
        root = self.inner.factor(own := self.cooled(theta))
        return np.column_stack([root, root @ own]) / float(np.sqrt(1 - theta[-1]))

    def scales(self, theta: Floats) -> Floats:
        return np.append(self.inner.scales(self.cooled(theta)), SCALE)

    def support(self, direction: Floats) -> float:
        if direction[-1] >= 0:
            return np.inf if direction[-1] else self.inner.support(direction[:-1])
        return float(-direction[-1] * self.inner.tilt(direction[:-1] / -direction[-1]).value)

    def face(self, theta: Floats, step: Floats, energy: float = np.inf) -> Curved | None:
        if not (theta + step)[-1] < 1:
            return None
        face = self.inner.face(own := self.cooled(theta), self.cooled(theta + step) - own)
        return face and Tempered(self.name, face)

    def conic(self, usage: Usage) -> ConicForm:
        import cvxpy as cp

        coefficients, magnitudes = (
            np.broadcast_to(each, self.size)[:-1] for each in (usage.coefficients, usage.magnitudes)
        )
        form, bound = self.inner.conic(Usage(coefficients, magnitudes)), cp.Variable(1, f"kl({self.name})")
        mean = cp.hstack([form.mean, bound]) if self.inner.size else bound
        return replace(form, mean=mean, cost=bound[0], constraints=[*form.constraints, bound[0] >= form.cost])

    def gauge(self, usage: Usage) -> Gauge:
        own = self.inner.gauge(usage)
        return Gauge(np.append(own.reference, 0.0), sparse.block_diag([own.directions, [[1.0]]], format="csr"))


def divergences(blocks: Collection[Block]) -> list[Divergence]:
    return [block for block in blocks if isinstance(block, Divergence)]
