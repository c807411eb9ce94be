"""Cheaper curvature for big problems: from a sample while far from the optimum, and the last one while near it."""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks import Curved
from maxentdsl.problem.terms import Curvature
from maxentdsl.solve.linear import Dense
from maxentdsl.solve.model import Hessian, Model
from maxentdsl.solve.rank import Whitening, of_gram
from maxentdsl.solve.system import Iterate, System
from maxentdsl.solve.wide import WideModel

COSTLY_SIZE = 200  # of a block
COSTLY_WORK = 1e8  # of a Gram matrix: its rows times its columns squared
QUICK = 0.1  # curvature is kept while each decrement is below this share of the last
FAR = 0.03  # the decrement above which a sample will do


class Modeller:
    def __init__(self, system: System, huge: set[Curved], wide: bool = False) -> None:
        self.system, self.wide = system, wide
        self.costly = {block for block in system.curved if block in huge or block.size >= COSTLY_SIZE}
        work = sum(each.term.size for each in system.observed) * system.size**2
        self.tall = self.sampling = work >= COSTLY_WORK and not system.curved
        self.last: Model | None = None
        self.keep = False

    def model(self, iterate: Iterate, ridge: float) -> Model:
        if self.wide:
            return WideModel(self.system, iterate, ridge)
        kept = self.last if self.keep and not ridge else None
        factors: dict[Curved, Floats] = {
            block: kept.factors[block] if kept and block in self.costly else block.factor(theta)
            for block, theta in iterate.thetas.items()
        }
        model = Model(self.system, iterate, factors, ridge)
        if self.tall and not ridge:
            if self.sampling and (sampled := _sampled(model) if iterate.consistent else None):
                model.hessian = sampled
            elif self.sampling:
                self.sampling = False
            elif self.last and (kept or _same_curvature(model, self.last)):
                model.hessian = self.last.hessian
        self.last, self.keep = None if ridge else model, False
        return model

    def stepped(self, length: float, decrement: float, previous: float) -> None:
        self.keep = length == 1 and decrement < QUICK * min(previous, 1) and not self.sampling
        if self.sampling and (length < 1 or not FAR < decrement < previous):
            self.sampling, self.last = False, None


def _same_curvature(model: Model, last: Model) -> bool:
    return all(
        new.blocks.ndim == 1 and new.low_rank is None and np.array_equal(new.blocks, old.blocks)
        for (_, new), (_, old) in zip(model.derivatives, last.derivatives, strict=True)
    )


def _sampled(model: Model) -> Hessian | None:
    """The Hessian from a sample of very many observations, if the sample has seen every direction well."""
    system = model.system
    hessian, expected = np.diag(system.normal.astype(float)), np.zeros(system.size)
    for each, (_, weights) in zip(system.observed, model.derivatives, strict=True):
        stride = each.term.size // max(10_000, 400 * system.size)
        if stride < 4 or weights.blocks.ndim > 1 or weights.low_rank is not None:
            return None
        rows = np.arange(0, each.term.size - stride, stride)
        rows += np.random.default_rng(0).integers(stride, size=len(rows))
        hessian += Dense(each.matrix.array(rows)).gram(Curvature(stride * weights.blocks[rows]))
        expected += each.matrix.column_norms**2 * weights.blocks.mean()
    if not (hessian.diagonal() > expected / 10).all():
        return None
    units = hessian.diagonal() ** -0.5
    deficient = len(of_gram(hessian * units * units[:, None], 1e-5).others)
    return None if deficient else Hessian(Whitening(hessian, system.flat))
