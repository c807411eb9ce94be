"""Each block as cvxpy variables of about unit size, with a gauge of how far its moments can move."""

from __future__ import annotations

from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.conjugate.base import Conjugate
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.protocol import Block, ConicForm, Curved, NormalMean
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Problem
from maxentdsl.records import record
from maxentdsl.solve.classify import pinned_weight

PRIOR_RANGE = 14.0  # in logs: the gauge of a table lifts rarer outcomes to this far below the likeliest


@record
class Gauged:
    """Typical moments are `reference + directions @ z`, for z of unit size."""

    form: ConicForm
    reference: Floats
    directions: Sparse

    @property
    def magnitude(self) -> Floats:
        return np.asarray(np.abs(self.reference) + np.sqrt(self.directions.power(2).sum(axis=1)))


def matrix_of(design: Design) -> Sparse:
    return sparse.csr_array(design.mix if design.basis is None else design.mix @ design.basis)


def lower_block(block: Block, problem: Problem) -> Gauged:
    if isinstance(block, NormalMean):
        return _normal(block, problem)
    if isinstance(block, Tabulated):
        return _table(block)
    if isinstance(block, Gaussian):
        scale = _coordinate_scales(block, problem)
        centre = block.prior[0] if block.prior else np.zeros(block.dimension)
        return _gauged(block.conic(scale), replace(block, prior=(centre, np.diag(scale**2))))
    if isinstance(block, Conjugate) and (weight := pinned_weight(problem, block)) is not None:
        return _gauged(block.conic_at(weight), block)
    if isinstance(block, Curved):
        return _gauged(block.conic(), block)
    raise SpecError(f"`{block.name}` has no conic form")


def _gauged(form: ConicForm, gauge: Curved) -> Gauged:
    theta = gauge.start()
    return Gauged(form, gauge.tilt(theta).mean, sparse.csr_array(gauge.factor(theta).T))


def _table(block: Tabulated) -> Gauged:
    # cvxpy evaluates the objective anew at the answer, where a probability of -1e-12 would make the entropy infinite.
    form, cost = block.conic(), cp.Variable()
    form = ConicForm(form.mean, cost, [cost >= form.cost, *form.constraints])
    # Under a very uneven prior, features that differ only on rare outcomes would look collinear.
    return _gauged(form, replace(block, shards=block.shards.derive(_evened), log_total=None))


def _evened(outcomes: Outcomes) -> Outcomes:
    logs = outcomes.log_prior
    lifted = np.maximum(logs, logs.max(initial=-np.inf) - PRIOR_RANGE)
    return Outcomes(np.where(logs > -np.inf, lifted, logs), outcomes.features)


def _normal(block: NormalMean, problem: Problem) -> Gauged:
    """A unit of each variable moves the rows by about 1, and is at most the prior's standard deviation."""
    if not block.size:
        return Gauged(ConicForm(np.zeros(0), 0.0, []), np.zeros(0), sparse.csr_array((0, 0)))
    squares, count = np.zeros(block.size), 0
    for term in problem.terms:
        if block in term.designs and isinstance(term.cost, Bounds | Likelihood):
            weights = np.ones(term.size)
            if isinstance(term.cost, Likelihood):
                weights = term.cost.derivatives(term.cost.start())[1].sparse_blocks().diagonal()
            squares, count = squares + weights @ matrix_of(term.designs[block]).power(2), count + term.size
    sizes = np.sqrt(squares / max(count, 1))
    units = 1 / (np.where(sizes > 0, sizes, 1) if block.flat else np.maximum(sizes, 1))
    variable = cp.Variable(block.size)
    mean = cp.multiply(units, variable)
    # cvxpy gives no value to a variable that the program does not mention.
    cost = 0 * cp.sum(variable) if block.flat else cp.quad_form(variable, sparse.diags_array(units**2), True) / 2
    return Gauged(ConicForm(mean, cost, []), np.zeros(block.size), sparse.diags_array(units, format="csr"))


def _coordinate_scales(block: Gaussian, problem: Problem) -> Floats:
    """Standard deviations as the bounds on the squares suggest them, or else as the prior does."""
    first, second = np.triu_indices(block.dimension)
    squares = block.dimension + np.flatnonzero(first == second)
    logs, counts = np.zeros(block.dimension), np.zeros(block.dimension)
    for term in problem.terms:
        if block in term.designs and isinstance(term.cost, Bounds):
            targets = np.abs(np.where(np.isfinite(term.cost.upper), term.cost.upper, term.cost.lower) - term.offset)
            entries = matrix_of(term.designs[block])[:, squares].tocoo()
            used = (entries.data != 0) & (targets[entries.row] > 0) & np.isfinite(targets[entries.row])
            np.add.at(logs, entries.col[used], np.log(targets[entries.row[used]] / np.abs(entries.data[used])))
            np.add.at(counts, entries.col[used], 1)
    default = np.diag(block.prior[1]) if block.prior else 1.0
    return np.asarray(np.sqrt(np.where(counts > 0, np.exp(logs / np.maximum(counts, 1)), default)))
