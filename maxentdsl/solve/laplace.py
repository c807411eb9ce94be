"""Laplace's approximation to the posterior of Normal and Flat unknowns, from the objective's Hessian at the fit."""

from __future__ import annotations

from functools import reduce

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.numerics.rank import Whitening
from maxentdsl.numerics.tolerances import NULL_ENTRY, WELL_CONDITIONED
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Fit, Spread
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.stacked import Dense, LinearMap
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.solve.newton.conditioning import MAX_ENTRIES
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.presolve.chain import in_features
from maxentdsl.solve.presolve.parts import split

ROUNDS = 3  # of whitening, each of which gains a factor of a million or more in the condition of the columns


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
    reduction = in_features(Problem(blocks, tuple(curvatures)), fit.blocks)
    system = System(reduction.problem)
    weighted = [(system.rows_of(term), curvatures[original]) for term, original in reduction.terms.items()]
    return _dense(blocks, system, weighted)


def _dense(blocks: tuple[Block, ...], system: System, rows: list[tuple[LinearMap, Curvature]]) -> Spread:
    """H = diag(not flat) + sum of A' W A squares the condition of the columns, and so may keep no digit.

    So the columns are whitened by its factor and H is formed again, which is the QR factorisation by repeated Cholesky.
    """
    flat, change = system.flat, system.change.matrix if system.change else None
    hessian = sum((matrix.gram(weights) for matrix, weights in rows), np.diag((~flat).astype(float)))
    steps = [Whitening(hessian, flat)]

    def white(loadings: Floats) -> Floats:
        return reduce(lambda done, step: step.whiten(done), steps, loadings)

    def root(loadings: Floats) -> Floats:
        return white(loadings if change is None else loadings @ change)

    affordable = len(flat) * sum(matrix.shape[0] for matrix, _ in rows) <= MAX_ENTRIES
    while affordable and len(steps) < ROUNDS and steps[-1].least_pivot < WELL_CONDITIONED:
        prior = white(np.eye(len(flat))[~flat])
        hessian = prior.T @ prior + sum(Dense(white(matrix.array())).gram(weights) for matrix, weights in rows)
        steps.append(Whitening(hessian, np.zeros(len(hessian), bool)))
    null = steps[0].null
    loose = np.where(np.abs(null / steps[0].units[:, None]) > NULL_ENTRY, null, 0)
    return Spread(blocks, len(flat), root, loose if change is None else change @ loose)
