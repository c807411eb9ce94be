"""A nonlinear function of Normal unknowns, rewritten over one or two standard Normal variables."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from maxentdsl.errors import Source, Span, SpecError
from maxentdsl.numerics.quadrature.normal_averages import Normals
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.normals import covariance_of, is_normal
from maxentdsl.semantics.values.array import Array, Axis, number, sizes, union
from maxentdsl.semantics.values.graph import Lazy, Value, dims_of, rewrite, walk
from maxentdsl.semantics.values.pointwise import add, multiply, power
from maxentdsl.semantics.values.vectors import collect, pick
from maxentdsl.semantics.variables.unknowns import LogPrior, auxiliary, draw, unknowns_in

MOST_PARTS = 20


def standard_normal(rank: int) -> Lazy:
    span = Span(Source("", ""), 0, 0)
    unknown = auxiliary("a Normal unknown", span, rank=rank)
    leaf = draw(Array(np.asarray(0)), unknown=unknown)
    log = add(multiply(number(-0.5), power(leaf, number(2))), number(-math.log(2 * math.pi) / 2))
    unknown.densities.append(LogPrior(np.zeros(1, int), Axis(1), log, span, np.array([[0.0, 1.0]])))
    return leaf


STANDARD = (standard_normal(1), standard_normal(2))


def standardised(node: Lazy, mean: Callable[[Value], Array], beliefs: Beliefs) -> Lazy:
    """Each largest linear part becomes its mean plus its loadings on the standard variables."""
    for unknown in unknowns_in(node):
        if not (unknown.kind.tabulated or unknown.kind.normal):
            raise SpecError(f"of the Conjugate model `{unknown.name}`, only the mean of `logp` is available")
    if dims_of(node):
        axis, labels = Axis(dims_of(node)[0].size), dims_of(node)[0]

        def component(each: Value) -> Value | None:
            if not dims_of(each):
                return each
            if isinstance(each, Lazy) and each.operation.componentwise:
                return None
            return pick(
                add(Array(np.zeros([dim.size for dim in dims_of(node)]), (), dims_of(node)), each), axis.positions
            )

        single = rewrite(node, component)
        assert isinstance(single, Lazy)
        result = collect(standardised(single, mean, beliefs), axis=axis, labels=labels)
    else:
        result = substituted(node, mean, beliefs)
    assert isinstance(result, Lazy)
    return result


def substituted(node: Lazy, mean: Callable[[Value], Array], beliefs: Beliefs) -> Value:
    found = walk(node, lambda each: () if is_normal(each) else each.arguments)
    parts = [each for each in found if isinstance(each, Lazy) and is_normal(each)]
    too_many = SpecError("a nonlinear function can involve at most two independent Normal quantities")
    axes = union(*(part.axes for part in parts))
    if len(parts) > MOST_PARTS or any(map(dims_of, parts)) or not set(axes) <= set(node.axes):
        raise too_many
    matrix = np.array([[covariance_of(a, b, beliefs).flat(axes) for a in parts] for b in parts]).T
    loadings = Normals(np.zeros(matrix.shape[:2]), matrix, np.zeros(len(parts), bool)).root
    if (rank := loadings.shape[2]) > len(STANDARD):
        raise too_many
    replacements: dict[Value, Value] = {}
    for k, part in enumerate(parts):
        columns = [Array(loadings[:, k, j].reshape(sizes(axes)), axes) for j in range(rank)]
        replacements[part] = add(mean(part), *map(multiply, columns, STANDARD))
    return rewrite(node, replacements.get)
