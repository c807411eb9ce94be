"""The evidence of a Gaussian process under Normal noise, which needs no fit. `maximise` ranks its candidates by it.

In units of the noise, the observations are y ~ Normal(A z, C), where z is the Flat and Normal unknowns and the features
of kernels of low rank, and C is I plus the other kernels' matrices. Cholesky's factor of C whitens the rest.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from maxentdsl.arrays import Floats, join
from maxentdsl.numerics.tolerances import TRUSTED_PIVOT
from maxentdsl.problem.blocks.process import KernelSpace, processes
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.families.normal_costs import LocationLikelihood
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.evidence import flat_volume
from maxentdsl.threads import blas_for

MOST_ROWS, MOST_COLUMNS = 5000, 500


@blas_for()
def gaussian_evidence(problem: Problem) -> float | None:
    """None if the problem has another form, or if the result would have few digits."""
    costs = [t.cost for t in problem.terms if isinstance(t.cost, LocationLikelihood) and t.cost.hessians.ndim == 1]
    blocks = list(dict.fromkeys(block for term in problem.terms for block in term.designs))
    spaces: dict[Block, KernelSpace] = {each: each.space for each in processes(blocks)}
    if len(costs) < len(problem.terms) or not spaces or not all(block.mean_only for block in blocks):
        return None
    whole = [block for block, space in spaces.items() if space.thin_factor is None]
    roots = np.sqrt(join([cost.hessians for cost in costs]))
    if (whole and len(roots) > MOST_ROWS) or sum(b.size for b in blocks if b not in spaces) > MOST_COLUMNS:
        return None
    y = roots * join([cost.target - term.offset for term, cost in zip(problem.terms, costs, strict=True)])
    columns, prior, cov = [y[:, None]], [np.zeros(0)], np.eye(len(y) * bool(whole))
    for block in blocks:
        parts = [term.matrix(block) for term in problem.terms]
        mix = sparse.diags_array(roots, format="csr") @ sparse.vstack(parts, format="csr")
        if block in whole:
            spaces[block].add_covariance(cov, mix)
        else:
            columns.append(mix @ spaces[block].features if block in spaces else mix.toarray())
            prior.append(np.full(columns[-1].shape[1], float(not block.flat)))
    table, precision, total = np.hstack(columns), join(prior), -sum(cost.constant for cost in costs)
    if whole:
        if (lower := _factor(cov)) is None:
            return None
        table, total = solve_triangular(lower, table, lower=True, check_finite=False), total - _log_root(lower)
    y, design = table[:, 0], table[:, 1:]
    if design.size:
        if (lower := _factor(design.T @ design + np.diag(precision))) is None:
            return None
        mode = lapack.dpotrs(lower, y @ design, lower=True)[0]
        y, total = y - design @ mode, total - _log_root(lower) - precision @ mode**2 / 2
    total += flat_volume(blocks)
    return float(total - y @ y / 2 + np.count_nonzero(precision == 0) * math.log(2 * math.pi) / 2)


def _factor(matrix: Floats) -> Floats | None:
    least = TRUSTED_PIVOT * matrix.diagonal().max()
    with blas_for(len(matrix) ** 3):
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    return None if failed or not lower.diagonal().min() ** 2 > least else np.asarray(lower)


def _log_root(lower: Floats) -> float:
    return float(np.log(lower.diagonal()).sum())
