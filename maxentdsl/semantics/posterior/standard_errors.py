"""The standard error of an expectation over reweighted rows.

Raising the log of row i's prior weight moves p_j directly by p_i [i = j] - q_i p_j, and the multipliers then restore
the active constraints through the rows that no ratio bound holds. So the estimate moves by
u_i = p_i e_i - q_i sum_j p_j e_j, where e is the residual of the expression on the active constraints' features,
regressed over those free rows; a quadratic softening adds its variance to the regression's diagonal.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Mask, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.operators.columns import is_full
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.terms import Term
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import FeatureMeans
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.posterior.beliefs import Beliefs, Fitted
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.values.array import Array, check_cells
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.graph import Lazy, Value, dims_of, rewrite
from maxentdsl.semantics.values.pointwise import add, compute, divide, multiply, operand
from maxentdsl.semantics.variables.linearity import is_linear
from maxentdsl.semantics.variables.sampling import sample
from maxentdsl.semantics.variables.tabulate import restricted, tabulate
from maxentdsl.semantics.variables.unknowns import Finite, conditional, expect, only_tabulated

TABLES_ONLY = "`se` is for expectations over reweighted tables, one table in each term"


@record
class WeightedValues:
    """A reweighted table, with the values (estimates, rows) whose means are estimated."""

    law: Law
    values: Floats

    @property
    def features(self) -> Features:
        return self.law.joint.table[0].features

    @property
    def free(self) -> Floats:
        """The probabilities of the rows that no ratio bound holds."""
        outcomes = self.law.joint.table[0]
        logs = self.law.log_tilt(outcomes) + self.law.state["log_prior_total"]
        lower, upper = outcomes.log_limits
        return self.law.probabilities * ((logs > lower + 1e-12) & (logs < upper - 1e-12))

    def covariances(self) -> tuple[Floats, Floats]:
        """Over the free rows: of the features with themselves, and with the values."""
        weights, features = self.free, self.features
        total, split = weights.sum() or 1.0, len(features.dense)
        centre = features.sums(weights) / total
        uncentred = np.append(np.zeros(split), centre[split:])  # `gram` centres only the dense features
        centred = self.values - (self.values @ weights / total)[:, None]
        cross = np.array([features.sums(weights * each) for each in centred]).T
        cross -= np.outer(centre, centred @ weights)  # 0 but for rounding, which features far from 0 would magnify
        return features.gram(weights, centre) - total * np.outer(uncentred, uncentred), cross

    def influences(self, slopes: Floats) -> Floats:
        weights, probabilities = self.free, self.law.probabilities
        residuals = self.values - np.array([self.features.scores(each) for each in slopes.T])
        residuals -= (residuals @ weights / (weights.sum() or 1.0))[:, None]
        prior = np.exp(self.law.joint.table[0].log_prior - self.law.state["log_prior_total"])
        influences: Floats = probabilities * residuals - np.outer(residuals @ probabilities, prior)
        return influences


def first_order(estimate: Value, expectations: Expectations) -> Value:
    """The delta method: a random expression whose mean moves as this function of expectations does."""

    def rule(node: Value) -> Value | None:
        if not isinstance(node, Lazy) or is_linear(node):
            return None
        if node.operation is expect:
            return node.arguments[0]
        if not (partials := (divide if node.operation is conditional else node.operation).partials):
            raise SpecError("`se` takes expectations, and smooth functions of them", node.span)
        at = [expectations.resolved(each) for each in node.arguments]
        varying = [(d, each) for d, each in zip(partials, node.arguments, strict=True) if isinstance(each, Lazy)]
        return add(*(multiply(compute(partial, *at), rewrite(each, rule)) for partial, each in varying))

    return rewrite(estimate, rule)


def standard_error(value: Value, cluster: Value | None, beliefs: Beliefs) -> Array:
    """Independent tables add their variances."""
    if not isinstance(value, Lazy) or not only_tabulated(value):
        raise SpecError(TABLES_ONLY, hint="Write `se(unit.score)` for the standard error of `E[unit.score]`.")
    ids, values = tabulated(value, beliefs := beliefs.apart())
    size = ids.data.max(initial=-1) + 1
    if not size:
        return replace(ids, data=ids.data.astype(float))
    terms = coupled(values, beliefs) if isinstance(beliefs, Fitted) else []
    samples: dict[Block, WeightedValues] = {law.joint.block: WeightedValues(law, each) for law, each in values.items()}
    slopes = regression(samples, terms, beliefs)
    variance = sum(variance_of(each.influences(slopes[block]), each.law, cluster) for block, each in samples.items())
    return replace(ids, data=np.asarray(np.sqrt(variance)[ids.data]))


def tabulated(value: Lazy, beliefs: Beliefs) -> tuple[Array, dict[Law, Floats]]:
    """The row of each element of the value, and each table's part in those rows."""
    linearise = Lineariser()
    affine = linearise(value, Place.EXPECTATION)
    matrix = affine.rows.widened(linearise.atoms.size)
    values: dict[Law, Floats] = {}
    for batch, start in linearise.atoms.starts.items():
        assert isinstance(batch, FeatureMeans)
        for laws, iterations in Expectations(beliefs).groups(batch.node):
            law = of_one_table(laws)
            check_cells(matrix.shape[0] * law.joint.points.axis.size)
            table = tabulate(*restricted(batch.node, iterations), law.joint.points)
            table.marks.checked()
            columns = start + (iterations[:, None] * batch.width + np.arange(batch.width)).ravel()
            features: Sparse = table.matrix
            part = matrix[:, columns] @ (np.asarray(features) if is_full(features) else features.tocsr())
            values[law] = values.get(law, 0) + (part.toarray() if sparse.issparse(part) else part)
    return affine.ids, values


def of_one_table(laws: list[Law]) -> Law:
    variables = [variable for law in laws for variable in law.joint.variables]
    domain = variables[0].unknown.domain
    if (
        len(variables) > 1
        or not laws[0].fitted_alone
        or not isinstance(domain, Finite)
        or not isinstance(domain.pool, Frame)
    ):
        raise SpecError(TABLES_ONLY)
    return laws[0]


def coupled(values: dict[Law, Floats], fitted: Fitted) -> list[Term]:
    """The terms on these tables. A table that shares one moves the estimate too, and is added to `values`."""
    variables = {joint.block: joint.variables[0] for joint in fitted.assembly.layout.joints.values()}
    estimates = len(next(iter(values.values())))
    while True:
        blocks = {law.joint.block for law in values}
        terms = [term for term in fitted.assembly.problem.terms if blocks & term.designs.keys()]
        others = {block for term in terms for block in term.designs} - blocks
        if not others:
            return terms
        for block in others:
            if block not in variables:
                raise SpecError(f"{TABLES_ONLY}; here a constraint ties the table to `{block.name}`")
            law = of_one_table([fitted.law(variables[block])])
            values[law] = np.zeros((estimates, law.joint.points.axis.size))


def compliances(term: Term, multipliers: Floats) -> tuple[Mask, Floats]:
    """The rows whose multipliers respond, and the miss of each for a unit of its multiplier."""
    cost = term.cost
    if cost.units(term.size) is None:  # a reward
        return np.zeros(term.size, bool), np.zeros(term.size)
    if not isinstance(cost, Bounds) or cost.groups is not None or cost.side > 1:
        raise SpecError(f"`se` cannot take account of {term.origin.name}")
    size = np.abs(multipliers)
    active = (cost.lower == cost.upper) | (size > 0)
    if cost.penalty is None:
        return active, np.zeros(term.size)
    price, stiffness, barrier = cost.penalty.coefficients()
    with np.errstate(all="ignore"):
        curvature = stiffness + np.nan_to_num(barrier / cost.penalty.slack(size) ** 2)
        return active & ((curvature > 0) | (size < price * (1 - 1e-9))), np.where(curvature > 0, 1 / curvature, 0)


def regression(samples: dict[Block, WeightedValues], terms: list[Term], beliefs: Beliefs) -> dict[Block, Floats]:
    """For each table, the slopes (features, estimates) of its values on the active constraints."""
    if not terms or not isinstance(beliefs, Fitted):
        return {block: np.zeros((each.features.size, len(each.values))) for block, each in samples.items()}
    active, compliance = map(
        np.concatenate, zip(*(compliances(t, beliefs.fit.multipliers[t]) for t in terms), strict=True)
    )

    def design(block: Block) -> Sparse:
        parts = [t.designs[block].mix if block in t.designs else sparse.csr_array((t.size, block.size)) for t in terms]
        return sparse.vstack(parts, format="csr")[active]

    designs, gram, cross = {block: design(block) for block in samples}, np.diag(compliance[active]), 0.0
    for block, each in samples.items():
        own, with_values = each.covariances()
        gram, cross = gram + designs[block] @ own @ designs[block].T, cross + designs[block] @ with_values
    scale = np.sqrt(np.where(np.diag(gram) > 1e-300, np.diag(gram), np.inf))[:, None]
    slopes = np.linalg.pinv(gram / scale / scale.T, rcond=1e-12, hermitian=True) @ (cross / scale) / scale
    return {block: designs[block].T @ slopes for block in samples}


def variance_of(influences: Floats, law: Law, cluster: Value | None) -> Floats:
    if cluster is not None:
        points = law.joint.points
        found = sample(cluster, points)
        if isinstance(found, Lazy) or dims_of(found) or set(found.axes) - {points.axis}:
            raise SpecError(f"`cluster` must give one value for each row of `{law.joint.name}`")
        which = np.unique(operand(found).checked().flat((points.axis,)), return_inverse=True)[1]
        influences = np.array([np.bincount(which, each) for each in influences])
    draws = influences.shape[1]
    if draws < 2:
        raise SpecError(f"`se` needs at least two {'rows' if cluster is None else 'clusters'}")
    variance: Floats = draws / (draws - 1) * np.sum(influences**2, 1)
    return variance
