"""The covariance of Normal and Flat unknowns that were fitted to observations: the objective's inverse Hessian."""

from __future__ import annotations

import numpy as np

from maxentdsl.numerics.rank import Whitening
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Fit, Spread
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.presolve.chain import in_features
from maxentdsl.solve.presolve.parts import split

ROUNDING = 1e-9  # an entry of a null direction, in the Hessian's units, that counts as 0


def covariance(problem: Problem, fit: Fit, block: Block) -> Spread | None:
    """The Normal and Process blocks of the part that holds `block`, and the covariance of their whitened coordinates.

    The Hessian is that of their priors, the likelihoods and the quadratic softenings. None if there is no likelihood.
    """
    part = next(part for part in split(problem) if block in part.problem.blocks)
    if not part.problem.observed:
        return None
    blocks: tuple[Block, ...] = tuple(each for each in part.problem.blocks if each.mean_only)
    curvatures = {}
    for term, (source, rows) in part.sources.items():
        if (curvature := term.cost.curvature(fit.values[source][rows], fit.multipliers[source][rows])) is not None:
            designs = {each: term.designs[each] for each in blocks if each in term.designs}
            curvatures[Term(term.origin, designs, term.offset, term.cost)] = curvature
    reduction = in_features(Problem(blocks, tuple(curvatures)))
    system = System(reduction.problem)
    grams = (system.rows_of(term).gram(curvatures[original]) for term, original in reduction.terms.items())
    whitening = Whitening(sum(grams, np.diag(system.normal.astype(float))), system.flat)
    change = system.lift(np.eye(system.size))
    root = whitening.whiten(change)
    loose = np.where(np.abs(whitening.null / whitening.units[:, None]) > ROUNDING, whitening.null, 0)
    return Spread(blocks, root @ root.T, change @ loose)
