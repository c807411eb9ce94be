"""Means and covariances of values that are linear in Normal unknowns, GPs and Conjugate models."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import SpecError, Unbounded
from maxentdsl.problem.blocks.process import Process
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Coordinates, ProcessValues, Projections, grouped
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.affine.rows import Rows, aligned
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.values.array import Array, check_cells
from maxentdsl.semantics.values.graph import Lazy, Value, walk
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.semantics.variables.linearity import is_linear
from maxentdsl.semantics.variables.unknowns import Kind, Variable


def is_normal(value: Value) -> bool:
    """Whether the value is linear in unknowns that are jointly Normal."""
    nodes = (node for node in walk(value) if isinstance(node, Lazy))
    return all(
        node.options["unknown"].kind not in (Kind.TABULATED, Kind.CONJUGATE)
        if "unknown" in node.options
        else is_linear(node)
        for node in nodes
    )


@record
class Taken:
    """Some atoms of one block: a GP's values at `inputs`, or else `rows` times the block's moments."""

    block: Block
    atoms: Ints
    rows: Sparse = None  # or dense
    inputs: Floats | None = None


def taken(atoms: Atoms, used: Ints, beliefs: Beliefs) -> Iterator[Taken]:
    for batch, positions, local in atoms.split(used):
        assert isinstance(batch, Coordinates | Projections | ProcessValues)
        for number, at in grouped(batch.variables(local)):
            home = beliefs.home(Variable(batch.unknown, number - batch.unknown.first))
            mine, numbers, block = local[at], used[positions[at]], home.blocks[0]
            if isinstance(batch, ProcessValues):
                for coordinate, each in grouped(mine % batch.width):
                    yield Taken(home.blocks[coordinate], numbers[each], inputs=batch.inputs[mine[each] // batch.width])
            elif isinstance(batch, Coordinates):
                rows = Rows.of_atoms(home.offset + mine % batch.width).widened(block.size)
                yield Taken(block, numbers, rows)
            else:
                table = batch.table[batch.rows[mine]]
                shift = sparse.eye_array(table.shape[1], block.size, k=home.offset, format="csr")
                yield Taken(block, numbers, table if table.shape[1] == block.size else sparse.csr_array(table) @ shift)


def mean_of(node: Lazy, beliefs: Beliefs) -> Array:
    linearise = Lineariser()
    value = linearise(node, Place.MODEL)
    means = np.zeros(max(linearise.atoms.size, 1))
    for part in taken(linearise.atoms, np.unique(value.rows.matrix.indices), beliefs):
        found = beliefs.fit_of(part.block)
        if isinstance(part.block, Process) and part.inputs is not None:
            means[part.atoms] = part.block.predict(found, part.inputs)
        else:
            means[part.atoms] = part.rows @ found.mean
    values = np.append(value.rows.widened(len(means)) @ means + value.rows.constant, 0)
    return replace(value.ids, data=np.asarray(values[value.ids.data]))


def covariance_of(left: Value, right: Value, beliefs: Beliefs) -> Array:
    """Component by component. Each side is A z plus a GP's residual, for whitened coordinates z."""
    linearise = Lineariser()
    values = [linearise(side, Place.MODEL) for side in (left, right)]
    template, ids = aligned([value.ids for value in values])
    width = max(linearise.atoms.size, 1)
    sides = [Rows(value.rows.widened(width), value.rows.constant) for value in values]
    used = np.unique(np.concatenate([side.matrix.indices for side in sides]))
    loadings: dict[Block, list[Floats]] = {}
    inputs: dict[Process, list[Taken]] = {}
    for part in taken(linearise.atoms, used, beliefs):
        rows = part.rows
        if isinstance(part.block, Process) and part.inputs is not None:
            inputs.setdefault(part.block, []).append(part)
            rows = part.block.coordinates(beliefs.fit_of(part.block), part.inputs)
        check_cells(max(map(len, sides)) * rows.shape[1] * (len(loadings) + 1))
        products = [side.matrix[:, part.atoms] @ rows for side in sides]
        earlier = loadings.get(part.block, [0, 0])
        loadings[part.block] = [
            (p.toarray() if sparse.issparse(p) else p) + e for p, e in zip(products, earlier, strict=True)
        ]

    at = [each.data.ravel() for each in ids]
    result = np.zeros(template.data.size)
    while loadings:
        spread = beliefs.spread(next(iter(loadings)))
        if spread is None:
            a, b = loadings.pop(next(iter(loadings)))
        else:
            names = [f"`{block.name}`" for block in spread.blocks if block in loadings]
            a, b, columns = joined_loadings(loadings, spread.blocks, beliefs)
            if spread.loose is not None:
                require_estimable(np.vstack([a, b]), spread.loose[columns], names)
            a = a @ spread.covariance[np.ix_(columns, columns)]
        result += paired(a, b, *at)
    for process, parts in inputs.items():
        result += residual(process, parts, sides[0][at[0]], sides[1][at[1]], beliefs)
    return replace(template, data=result.reshape(template.data.shape))


def require_estimable(loadings: Floats, loose: Floats, names: list[str]) -> None:
    """A redundant design leaves some directions loose. A contrast that is blind to them still has a variance."""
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
        size = len(beliefs.fit_of(block).state["z"]) if isinstance(block, Process) else getattr(block, "dimension", 0)
        if block in loadings:
            found.append([side[:, :size] for side in loadings.pop(block)])
            columns.append(start + np.arange(size))
        start += size
    if not found:
        raise SpecError("the covariance of these unknowns is not determined")
    a, b = (np.hstack(side) for side in zip(*found, strict=True))
    return a, b, np.concatenate(columns)


def paired(a: Floats, b: Floats, i: Ints, j: Ints) -> Floats:
    """a[i] . b[j]; by one matrix product where most pairs are wanted."""
    products: Floats = (a @ b.T)[i, j] if len(a) * len(b) <= 4 * len(i) else np.einsum("ij,ij->i", a[i], b[j])
    return products


def residual(process: Process, parts: list[Taken], a: Rows, b: Rows, beliefs: Beliefs) -> Floats:
    """The covariance through the part of a GP that its features leave out."""
    atoms, inputs = np.concatenate([part.atoms for part in parts]), np.concatenate([part.inputs for part in parts])
    a, b = (Rows(side.matrix[:, atoms], side.constant) for side in (a, b))
    rows, mine, theirs = a.entry_pairs(b)
    pairs = inputs[a.matrix.indices[mine]], inputs[b.matrix.indices[theirs]]
    covariances = process.residual_covariance(beliefs.fit_of(process), *pairs)
    return np.bincount(rows, a.matrix.data[mine] * b.matrix.data[theirs] * covariances, len(a)).astype(float)
