"""From the rows' influences on some estimates to the estimates' variances."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, as_dense, consecutive
from maxentdsl.errors import SpecError
from maxentdsl.results.sampling.derivatives import Gradient, Matrix, scaled
from maxentdsl.semantics.layout.placement import components
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.frames import Row
from maxentdsl.semantics.values.graph import Lazy, Value, applies, dims_of, rewrite
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import common, distinct_rows
from maxentdsl.semantics.variables.designs import Design, indicator
from maxentdsl.semantics.variables.unknowns import Finite, draw

AT_ONCE = 10**6  # influences that are multiplied out
CANCELLED = 1e-6  # a variance this small beside its terms has lost digits to cancellation, and is computed directly


def under_design(gradient: Gradient, design: Design) -> Floats:
    total: Floats = np.zeros(1)
    for stage, factors in design.stages():
        by_row = len(stage.group_of) == len(stage.unit_of)
        terms = [(left, right if by_row else right @ stage.totals) for left, right in gradient]
        total = total + scatter(terms, stage.group_of[stage.unit_of] if by_row else stage.group_of, factors)
    return total


def joined(terms: Sequence[tuple[Floats | None, Matrix]]) -> Sequence[tuple[Floats | None, Matrix]]:
    """Stacks into one sparse product the terms that reach few units, as those of a family's members do."""
    rest, lefts, rights = [], [], []
    for left, right in terms:
        stored = np.count_nonzero(right) if isinstance(right, np.ndarray) else right.size
        if left is None or stored > np.prod(right.shape) / 3:
            rest.append((left, right))
        else:
            lefts.append(left)
            rights.append(sparse.csr_array(right))
    return [*rest, (np.hstack(lefts), sparse.vstack(rights, format="csr"))] if len(lefts) > 1 else terms


def scatter(terms: Sequence[tuple[Floats | None, Matrix]], groups: Ints, factors: Floats) -> Floats:
    """The sum over the groups of a factor times the squared deviations of their units' influences from their mean.

    Many estimates share their right factors, whose own scatter is then cheaper than all the influences.
    """
    terms = joined(terms)
    lefts = [sparse.eye_array(right.shape[0], format="csr") if left is None else left for left, right in terms]
    rights, count, sizes = [right for _, right in terms], lefts[0].shape[0], np.bincount(groups)
    members, weights = indicator(groups, len(sizes)), factors[groups]
    variances, doubtful = np.zeros(count), np.arange(count)
    width, stored = sum(each.shape[0] for each in rights), sum(each.size for each in rights)
    if count * len(groups) > AT_ONCE and width**2 < 10 * AT_ONCE and stored < count * len(groups):
        gram, left = np.zeros((width, width)), np.hstack(list(map(as_dense, lefts)))
        places = consecutive([each.shape[0] for each in rights])
        for i, first in enumerate(rights):
            weighted = scaled(first, weights).T
            weighted = weighted if isinstance(weighted, np.ndarray) else weighted.tocsr()
            for j, second in enumerate(rights[: i + 1]):
                gram[places[j], places[i]] = part = as_dense(second @ weighted)
                gram[places[i], places[j]] = part.T
        sums = left @ np.vstack([as_dense(each @ members) for each in rights])
        variances = ((left @ gram) * left).sum(1) - sums**2 @ (factors / sizes)
        doubtful = np.flatnonzero(~(variances > CANCELLED * (np.abs(left) @ np.sqrt(np.diag(gram))) ** 2))
    for some in np.array_split(doubtful, 1 + len(doubtful) * len(groups) // (10 * AT_ONCE)):
        values = np.asarray(sum(as_dense(left[some] @ right) for left, right in zip(lefts, rights, strict=True)))
        variances[some] = (values - (values @ members / sizes)[:, groups]) ** 2 @ weights
    return variances


def of_draws(tables: Sequence[tuple[Law, Gradient]], cluster: Value | None) -> tuple[Floats, int]:
    """With no design, the rows or clusters of each reweighted table are independent draws, and variables over the same
    ones share them. Also the degrees of freedom."""
    keys = [draw_keys(law, cluster, alone=len(tables) == 1) for law, _ in tables]
    origins = list(dict.fromkeys(origin for origin, _ in keys))
    codes = np.concatenate([each.data for each in common([each for _, each in keys])])
    owners = np.repeat(np.arange(len(keys)), [each.data.size for _, each in keys])
    first, units = distinct_rows([np.array([origins.index(origin) for origin, _ in keys])[owners], codes], len(codes))
    linked = components(len(keys), [(owners, owners[first][units])])
    groups = np.unique(linked, return_inverse=True)[1][owners[first]]
    if (sizes := np.bincount(groups)).min() < 2:
        raise SpecError(f"`se` needs at least two {'rows' if cluster is None else 'clusters'}")
    terms = [
        (left, right @ indicator(units[owners == k], len(first)))
        for k, (_, gradient) in enumerate(tables)
        for left, right in gradient
    ]
    return scatter(terms, groups, sizes / (sizes - 1)), len(first) - len(sizes)


def draw_keys(law: Law, cluster: Value | None, alone: bool) -> tuple[object, Array]:
    """The table that a law's rows come from, and for each its row or its cluster there."""
    points, (variable, *others) = law.joint.points, law.joint.variables
    row = points.values[variable]
    if others or not isinstance(row, Row):
        raise SpecError("`se` is for expectations over reweighted tables, one table in each term")
    origin, rows = row.frame.lineage.rows[0] if row.frame.lineage else (row.frame, np.arange(row.frame.axis.size))
    if cluster is None:
        return origin, Array(points.axis.positions.data if alone else rows[row.index.data], (points.axis,))

    def own_row(node: Value) -> Value | None:
        domain = node.options["unknown"].domain if applies(node, draw) else None
        lineage = getattr(domain.pool, "lineage", None) if isinstance(domain, Finite) else None
        return row if domain is variable.unknown.domain or (lineage and lineage.rows[0][0] == origin) else None

    found = rewrite(cluster, own_row)
    if isinstance(found, Lazy) or dims_of(found) or set(found.axes) - {points.axis}:
        raise SpecError(f"`cluster` must give one value for each row of `{law.joint.name}`")
    return origin, operand(found).checked().on((points.axis,))
