"""A component that a binding row holds at a value is set to exactly that value, so that a lasso's zeros are 0."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.tolerances import HELD
from maxentdsl.problem.blocks.protocol import Block, BlockFit, NormalMean
from maxentdsl.problem.terms import Problem


def snapped(problem: Problem, fits: Mapping[Block, BlockFit]) -> dict[Block, BlockFit]:
    """The fits that change. They have yet to be verified: a component may be tiny because its column is huge."""
    means: dict[Block, Floats] = {}
    for term, bounds in problem.bounded.items():
        for block, design in term.designs.items():
            if not isinstance(block, NormalMean):
                continue
            mean = means.setdefault(block, fits[block].mean.copy())
            reach = HELD * np.abs(mean).max(initial=1)
            mean[np.abs(mean) <= reach] = 0  # several rows may hold it there together, as in a bound on a sum of `abs`
            if len(term.designs) == 1 and design.basis is None:
                rows = np.flatnonzero(np.diff(design.mix.indptr) == 1)
                columns, slopes = (each[design.mix.indptr[rows]] for each in (design.mix.indices, design.mix.data))
                for bound in (bounds.lower[rows], bounds.upper[rows]):
                    values = _root(slopes, term.offset[rows], bound)
                    held = np.abs(values - mean[columns]) <= reach
                    mean[columns[held]] = values[held]
    return {block: replace(fits[block], mean=mean) for block, mean in means.items() if (mean != fits[block].mean).any()}


def _root(slopes: Floats, offsets: Floats, targets: Floats) -> Floats:
    """Of slope * x + offset = target, or the neighbouring float where that meets it exactly."""
    root = (targets - offsets) / slopes + 0.0
    for neighbour in (np.nextafter(root, -np.inf), np.nextafter(root, np.inf)):
        root = np.where(
            (slopes * root + offsets != targets) & (slopes * neighbour + offsets == targets), neighbour, root
        )
    return root
