"""The covariance of Normal and Flat unknowns that were fitted to observations: the objective's inverse Hessian."""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.rank import Whitening
from maxentdsl.problem.blocks.process import Process
from maxentdsl.problem.blocks.protocol import Block, NormalMean
from maxentdsl.problem.fit import Fit, Spread
from maxentdsl.problem.terms import Bounds, Curvature, Likelihood, Problem, Term
from maxentdsl.solve.backends import reduced
from maxentdsl.solve.newton.collinear import conditioned_hessian
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.presolve.parts import split

ROUNDING = 1e-9  # an entry of a null direction, in the Hessian's units, that counts as 0


def covariance(problem: Problem, fit: Fit, block: Block) -> Spread | None:
    """The Normal and Process blocks of the part that holds `block`, and the covariance of their whitened coordinates.

    The Hessian is that of their priors, the likelihoods and the quadratic softenings. None if there is no likelihood.
    """
    part = next(part for part in split(problem) if block in part.problem.blocks)
    if not any(isinstance(term.cost, Likelihood) for term in part.problem.terms):
        return None
    blocks: tuple[Block, ...] = tuple(each for each in part.problem.blocks if isinstance(each, NormalMean | Process))
    curvatures = {}
    for term, (source, rows) in part.sources.items():
        if (curvature := _curvature(term, fit.values[source][rows], fit.multipliers[source][rows])) is not None:
            designs = {each: term.designs[each] for each in blocks if each in term.designs}
            curvatures[Term(term.origin, designs, term.offset, term.cost)] = curvature
    reduction = reduced(Problem(blocks, tuple(curvatures)))
    system = System(Problem(reduction.problem.blocks, ()))
    weighted = [(system.stack([term]), curvatures[original]) for term, original in reduction.terms.items()]
    hessian, change = conditioned_hessian(system.normal.astype(float), weighted)

    whitening = Whitening(hessian, system.flat)
    change = np.eye(system.size) if change is None else change
    root = whitening.whiten(change)
    loose = np.where(np.abs(whitening.null / whitening.units[:, None]) > ROUNDING, whitening.null, 0)
    return Spread(blocks, root @ root.T, change @ loose)


def _curvature(term: Term, values: Floats, multipliers: Floats) -> Curvature | None:
    cost = term.cost
    if isinstance(cost, Likelihood):
        return cost.derivatives(values)[1]
    if not isinstance(cost, Bounds) or cost.penalty is None or cost.side > 1:
        return None
    stiffness = cost.penalty.coefficients()[1]
    if not stiffness.any():
        return None
    if cost.groups is None:
        return Curvature(stiffness * ((multipliers != 0) | (cost.lower == cost.upper)))
    loads = np.bincount(cost.groups, multipliers)[cost.groups]  # tied rows share their slack's curvature
    return Curvature(stiffness[cost.groups] * multipliers / np.where(loads > 0, loads, 1))
