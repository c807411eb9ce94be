"""How an expectation changes with the distribution that it is taken under, and with the constants inside it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import cast

import numpy as np

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.operators.columns import is_full
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.posterior.beliefs import Beliefs, Fitted
from maxentdsl.semantics.posterior.laws import Law, rule
from maxentdsl.semantics.values.array import Array, Axis, number
from maxentdsl.semantics.values.graph import Lazy, Value, dims_of, is_traced, lift
from maxentdsl.semantics.values.loops import Segments
from maxentdsl.semantics.values.pointwise import add, choose, exp, log, multiply, operand, subtract
from maxentdsl.semantics.values.trace import LinearMap, Solved, Summand, Traced, rough, traced
from maxentdsl.semantics.variables.reductions import log_total, total
from maxentdsl.semantics.variables.sampling import sample
from maxentdsl.semantics.variables.tabulate import dense, restricted, tabulate


def underived(value: Array, beliefs: Beliefs) -> Array:
    """Marks what depends on a solution in a way that has no derivative here, as a Normal unknown's variance does."""
    return rough(value) if beliefs.traced and isinstance(beliefs, Fitted) else value


def of_moments(leaf: Lazy, mean: Array, beliefs: Beliefs) -> Array:
    """The mean of an unknown that is not tabulated."""
    if is_traced(leaf) or (beliefs.traced and not isinstance(beliefs, Fitted) and leaf.options["unknown"].traced_prior):
        return rough(mean)
    if not beliefs.traced or not isinstance(beliefs, Fitted):
        return mean

    def summands() -> list[Summand]:
        linearise, fitted, every = Lineariser(), beliefs.apart(), np.arange(mean.data.size)
        value = linearise(leaf, Place.MODEL)
        matrix = value.at(value.ids).widened(max(linearise.atoms.size, 1))
        return (
            [
                Summand(every, matrix[:, part.atoms] @ part.rows, moments(part.block, part.rows.shape[1], fitted))
                for unknown, uses in linearise.atoms.uses(np.unique(matrix.indices)).items()
                for use in uses
                for part in fitted.home(unknown).loadings(use, fitted.fit_of)
            ]
            if mean.data.size
            else []
        )

    return traced(mean, LinearMap(mean.data.size, summands))


def moments(block: Block, size: int, beliefs: Beliefs) -> Traced:
    """In whitened coordinates. Only their changes are ever read."""
    if block not in beliefs.leaves:
        beliefs.leaves[block] = traced(Array(np.zeros(size), (Axis(size),)), Solved(beliefs, block, size))
    return cast(Traced, beliefs.leaves[block])


def of_table(
    node: Lazy, mean: Array, beliefs: Beliefs, groups: Callable[[Beliefs], Iterable[tuple[list[Law], Ints]]]
) -> Array:
    """The mean of a function of tabulated variables. `groups` sorts its iterations by their laws under some beliefs."""
    if not beliefs.traced:
        return rough(mean) if is_traced(node) else mean
    width = math.prod(dim.size for dim in dims_of(node))

    def summands() -> Iterator[Summand]:
        for laws, iterations in groups(beliefs.apart()):
            rows, (part, axis) = (iterations[:, None] * width + np.arange(width)).ravel(), restricted(node, iterations)
            matrix, source = under(laws, part, axis, beliefs.apart()) or (None, rough(Array(np.zeros(len(rows)))))
            if isinstance(source, Traced):
                yield Summand(rows, matrix, source)

    return traced(mean, LinearMap(mean.data.size, lambda: list(summands())))


def under(laws: list[Law], node: Value, axis: Axis, beliefs: Beliefs) -> tuple[Floats | Sparse | None, Array] | None:
    """The means as a matrix times something traced; None if they have no such form."""
    law = laws[0]
    if not all(map(is_listed, laws)):
        if len(laws) > 1 or is_traced(node) or not is_fixed(law) or law.joint.finite:
            return None
        return (
            (regression(law, node, axis), moments(law.joint.block, len(law.theta), beliefs))
            if law.joint.features
            else (None, number(0))
        )
    points = rule(laws, node)[0]
    if len(laws) == 1 and not is_traced(node):
        matrix: Sparse = tabulate(node, axis, points).matrix
        return np.asarray(matrix) if is_full(matrix) else matrix.tocsr(), masses(law, beliefs)
    positions = np.unravel_index(points.axis.positions.data, [each.joint.points.axis.size for each in laws])
    terms = sample(node, points)
    for each, at in zip(laws, positions, strict=True):
        own = lift(masses(each, beliefs), {each.joint.points.axis: Array(at, (points.axis,))})
        terms = choose(Array(operand(own).data != 0, (points.axis,)), multiply(own, terms), number(0))
    return None, operand(over_outcomes(total, terms, points.axis)).on((axis,))


def is_listed(law: Law) -> bool:
    """Whether the probability of each of its outcomes is at hand."""
    return law.fitted_alone and law.joint.finite and not law.joint.partitions


def is_fixed(law: Law) -> bool:
    """Whether its prior and features depend on no sample, so that it changes only through the features' means."""
    joint = law.joint
    constants = [*(each.node for each in joint.features), *(own for own, _ in joint.priors)]
    sampled = any(each.unknown.traced_prior or each.unknown.multiplicities for each in joint.variables)
    return not (sampled or joint.ratio_limits or any(map(is_traced, constants)))


def deviations(law: Law, *more: tuple[Value, Axis]) -> list[Floats]:
    """Of a density's features, and of other functions: matrices whose products with each other are covariances."""
    coordinates, log_weights, logs = law.nodes([node for node, _ in more])
    weights = np.exp(log_weights + logs)
    coordinates, weights = coordinates[:, weights > 0], weights[weights > 0] / weights.sum()
    sides = [
        law.joint.on_grid(coordinates).features.dense,
        *(dense(*each, law.joint.at(coordinates)).matrix for each in more),
    ]
    return [(each.T - each @ weights) * np.sqrt(weights)[:, None] for each in sides]


def regression(law: Law, node: Value, axis: Axis) -> Floats:
    """A density moves with its features' means alone, so another mean moves as its regression on them does."""
    features, values = deviations(law, (node, axis))
    units = np.maximum(np.linalg.norm(features, axis=0), 1e-300)
    return np.asarray(np.linalg.lstsq(features / units, values, rcond=1e-12)[0].T / units)


def over_outcomes(reduction: Callable[..., Value], item: Value, axis: Axis) -> Value:
    return reduction(item, Array(np.asarray(0)), segments=Segments(axis, np.array([axis.size])))


def masses(law: Law, beliefs: Beliefs) -> Array:
    """The probabilities of a finite joint's outcomes."""
    if law not in beliefs.leaves:
        axis = law.joint.points.axis
        if isinstance(beliefs, Fitted):
            step = Solved(beliefs, law.joint.block, axis.size, law)
            beliefs.leaves[law] = traced(Array(law.probabilities, (axis,)), step)
        else:
            logs = log_weights(law.joint)
            beliefs.leaves[law] = operand(exp(subtract(logs, over_outcomes(log_total, logs, axis))))
    return beliefs.leaves[law]


def log_weights(joint: Joint) -> Array:
    """The logs of a finite joint's prior weights, with its rows' multiplicities."""
    points, counts = joint.points, [(v, v.unknown.multiplicities) for v in joint.variables]
    factors = [found for v, each in counts if each and (found := each.of(points.values[v]))]
    logs = [sample(own, points) for own, _ in joint.priors] + list(map(log, factors))
    return operand(add(number(0), *logs) if len(logs) != 1 else logs[0]).on((points.axis,))
