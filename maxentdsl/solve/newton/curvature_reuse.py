"""Cheaper curvature for big problems: from a sample while far from the optimum, and the last one while near it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.numerics.rank import Whitening, of_gram
from maxentdsl.problem.blocks.protocol import Curved
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.stacked import Dense, LinearMap
from maxentdsl.solve.newton.matrix_free import WideModel
from maxentdsl.solve.newton.model import Hessian, Model
from maxentdsl.solve.newton.system import Iterate, System

COSTLY_SIZE = 200  # of a block
COSTLY_WORK = 1e8  # of a Gram matrix: its rows times its columns squared
QUICK = 0.1  # curvature is kept while each decrement is below this share of the last
FAR = 0.03  # the decrement above which a sample will do

Sample: TypeAlias = tuple[Ints | slice, int, LinearMap]  # some rows, how many each stands for, and their matrix


class Modeller:
    def __init__(self, system: System, huge: set[Curved], wide: bool = False) -> None:
        self.system, self.wide = system, wide
        self.costly = {block for block in system.curved if block in huge or block.size >= COSTLY_SIZE}
        work = sum(each.term.size for each in system.observed) * system.size**2
        self.tall = self.sampling = work >= COSTLY_WORK and not system.curved
        self.single = False  # whether a sample has shown the Hessian to be well enough conditioned for that precision
        self.last: Model | None = None
        self.keep = False
        self.first: dict[Curved, Floats] = {}  # factors from subsamples, for the first step alone
        self.exact = True  # whether the latest model has none of those

    def borrow(self, samples: Mapping[Curved, Curved], iterate: Iterate) -> None:
        """A subsample's curvature is as good as the start that it gave, if it has seen every direction."""
        factors = {} if self.wide else {block: each.factor(iterate.thetas[block]) for block, each in samples.items()}
        self.first = {block: factor for block, factor in factors.items() if len(factor) == block.size}

    def model(self, iterate: Iterate, ridge: float) -> Model:
        if self.wide:
            return WideModel(self.system, iterate, ridge)
        kept = self.last if self.keep and not ridge else None
        known = {block: kept.factors[block] for block in self.costly} if kept else self.first
        self.exact, self.first = not self.first, {}
        factors: dict[Curved, Floats] = {
            block: known[block] if block in known else block.factor(theta) for block, theta in iterate.thetas.items()
        }
        model = Model(self.system, iterate, factors, ridge)
        if self.tall and not ridge:
            if self.sampling and (sampled := _rough(model, self.samples) if iterate.consistent else None):
                model.hessian, self.single = sampled, True
            elif self.sampling:
                self.sampling = self.single = False
            elif self.last and (kept or _same_curvature(model, self.last)):
                model.hessian = self.last.hessian
            elif self.single and (whole := _rough(model, [(slice(None), 1, o.matrix) for o in self.system.observed])):
                model.hessian = whole
        self.last, self.keep = None if ridge else model, False
        return model

    @cached_property
    def samples(self) -> list[Sample]:
        """Of each likelihood, if all have very many rows."""
        samples: list[Sample] = []
        for each in self.system.observed:
            if (stride := each.term.size // max(10_000, 400 * self.system.size)) < 4:
                return []
            starts = np.arange(0, each.term.size - stride, stride)
            rows = starts + np.random.default_rng(0).integers(stride, size=len(starts))
            samples.append((rows, stride, Dense(each.matrix.array(rows))))
        return samples

    def stepped(self, length: float, decrement: float, previous: float) -> None:
        self.keep = length == 1 and decrement < QUICK * min(previous, 1) and self.exact and not self.sampling
        if self.sampling and (length < 1 or not FAR < decrement < previous):
            self.sampling, self.last = False, None


def _same_curvature(model: Model, last: Model) -> bool:
    return all(
        new.blocks.ndim == 1 and new.low_rank is None and np.array_equal(new.blocks, old.blocks)
        for (_, new), (_, old) in zip(model.derivatives, last.derivatives, strict=True)
    )


def _rough(model: Model, samples: Sequence[Sample]) -> Hessian | None:
    """The Hessian from these rows in single precision, if they have seen every direction well."""
    system = model.system
    if not samples or any(w.blocks.ndim > 1 or w.low_rank is not None for _, w in model.derivatives):
        return None
    hessian, expected = np.diag(system.normal.astype(float)), np.zeros(system.size)
    for each, (_, weights), (rows, stride, matrix) in zip(system.observed, model.derivatives, samples, strict=True):
        hessian += stride * matrix.gram(Curvature(weights.blocks[rows].astype(np.float32)))
        expected += each.matrix.column_norms**2 * weights.blocks.mean()
    if not (np.isfinite(hessian).all() and (hessian.diagonal() > expected / 10).all()):
        return None
    units = hessian.diagonal() ** -0.5
    deficient = len(of_gram(hessian * units * units[:, None], 1e-5).others)
    return None if deficient else Hessian(Whitening(hessian, system.flat))
