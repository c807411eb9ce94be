"""Means and covariances of values that are linear in Normal unknowns, GPs and Conjugate models."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse, as_dense
from maxentdsl.errors import SpecError, Unbounded
from maxentdsl.numerics.tolerances import ROUNDING
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.affine.rows import Rows, aligned
from maxentdsl.semantics.layout.homes import Home
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.values.array import Array, check_cells
from maxentdsl.semantics.values.graph import Lazy, Value, walk
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.semantics.variables.linearity import is_linear

WIDE = 1000  # coordinates of a block, from which sparse loadings on it stay sparse


def is_normal(value: Value) -> bool:
    """Whether the value is linear in unknowns that are jointly Normal."""
    nodes = (node for node in walk(value) if isinstance(node, Lazy))
    return all(node.options["unknown"].kind.normal if "unknown" in node.options else is_linear(node) for node in nodes)


def mean_of(node: Lazy, beliefs: Beliefs) -> Array:
    linearise = Lineariser()
    value = linearise(node, Place.MODEL)
    means = np.zeros(max(linearise.atoms.size, 1))
    for unknown, uses in linearise.atoms.uses(np.flatnonzero(np.bincount(value.rows.matrix.indices))).items():
        for use in uses:
            for atoms, found in beliefs.home(unknown).means(use, beliefs.fit_of):
                means[atoms] = found
    matrix, constant = value.rows.widened(len(means)), value.rows.constant
    values = matrix @ means + constant
    # A 0 that a constraint holds, under a prior with a mean or a correlation, comes back as the rounding of a sum.
    values = np.append(np.where(np.abs(values) < ROUNDING * (abs(matrix) @ np.abs(means)), 0, values), 0)
    return replace(value.ids, data=np.asarray(values[value.ids.data]))


def covariance_of(left: Value, right: Value, beliefs: Beliefs) -> Array:
    """Component by component. Each side is A z plus a GP's residual, for whitened coordinates z."""
    linearise = Lineariser()
    values = [linearise(side, Place.MODEL) for side in (left, right)]
    template, ids = aligned([value.ids for value in values])
    width = max(linearise.atoms.size, 1)
    sides = [Rows(value.rows.widened(width), value.rows.constant) for value in values]
    used = np.unique(np.concatenate([side.matrix.indices for side in sides]))
    at = [each.data.ravel() for each in ids]
    result = np.zeros(template.data.size)
    loadings: dict[Block, list[Floats]] = {}
    homes: dict[Block, Home] = {}
    for unknown, uses in linearise.atoms.uses(used).items():
        home = beliefs.home(unknown)
        result += home.residual(uses, sides[0][at[0]], sides[1][at[1]], beliefs.fit_of)
        for part in (part for use in uses for part in home.loadings(use, beliefs.fit_of)):
            wide = sparse.issparse(part.rows) and part.rows.shape[1] > WIDE
            check_cells(0 if wide else max(map(len, sides)) * part.rows.shape[1] * (len(loadings) + 1))
            products = [side.matrix[:, part.atoms] @ part.rows for side in sides]
            homes[part.block] = home
            earlier: list[Sparse] = loadings.get(part.block) or [0, 0]
            loadings[part.block] = [(p if wide else as_dense(p)) + e for p, e in zip(products, earlier, strict=True)]
    while loadings:
        block = next(iter(loadings))
        spread = beliefs.spread(homes[block], block)
        if spread is None:
            a, b = loadings.pop(block)
        else:
            names = [f"`{block.name}`" for block in spread.blocks if block in loadings]
            a, b, columns = joined_loadings(loadings, spread.blocks, beliefs)
            if spread.loose is not None:
                check_cells(max(a.shape[0], b.shape[0]) * spread.size)
                require_estimable(np.vstack([as_dense(a), as_dense(b)]), spread.loose[columns], names)
            place = sparse.eye_array(spread.size, format="csr")[columns]
            placed = (sparse.csr_array(a) if spread.size > WIDE else a) @ place
            a, b = spread.factors(placed, placed if left is right else b @ place)
        result += paired(a, b, *at)
    return replace(template, data=result.reshape(template.data.shape))


def require_estimable(loadings: Floats, loose: Floats, names: list[str]) -> None:
    """A redundant design leaves some directions undetermined. A contrast orthogonal to them still has a variance."""
    if (np.abs(loadings @ loose) > 1e-6 * (np.abs(loadings) @ np.abs(loose))).any():
        raise Unbounded(
            f"the observations do not determine {listing(names)} in every direction, so this variance is infinite",
            hint="Ask for a difference, drop a redundant feature, or use a Normal prior in place of Flat.",
        )


def joined_loadings(
    loadings: dict[Block, list[Floats]], blocks: tuple[Block, ...], beliefs: Beliefs
) -> tuple[Floats, Floats, Ints]:
    """Removes the loadings of correlated blocks, and gives them side by side with their places in the covariance."""
    found, columns, start = [], [], 0
    for block in blocks:
        fit = beliefs.fit_of(block)
        size = loadings[block][0].shape[1] if block in loadings else len(fit.state.get("z", fit.mean))
        if block in loadings:
            found.append(loadings.pop(block))
            columns.append(start + np.arange(size))
        start += size
    if not found:
        raise SpecError("the covariance of these unknowns is not determined")
    a, b = (
        sparse.hstack(list(map(sparse.csr_array, side)), "csr") if any(map(sparse.issparse, side)) else np.hstack(side)
        for side in zip(*found, strict=True)
    )
    return a, b, np.concatenate(columns)


def paired(a: Floats, b: Floats, i: Ints, j: Ints) -> Floats:
    """a[i] . b[j]; by one matrix product where most pairs are wanted."""
    if sparse.issparse(a) or sparse.issparse(b):
        return np.asarray((sparse.csr_array(a)[i] * sparse.csr_array(b)[j]).sum(axis=1))
    products: Floats = (a @ b.T)[i, j] if len(a) * len(b) <= 4 * len(i) else np.einsum("ij,ij->i", a[i], b[j])
    return products
