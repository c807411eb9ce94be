"""Removes `max`, `min` and `eigmin` from rows that must not be negative.

rest + a min(p_1, ..., p_k) >= 0 with a > 0 holds when every rest + a p_i >= 0, and likewise for max with a < 0;
rest + a eigmin(M) >= 0 holds when rest I + a M is positive semidefinite. The new rows remember the old one.

Writing out a sum of n such terms takes k^n rows. Where that grows too fast, each term becomes a free variable t, with
the rows p_i - t >= 0 for a min and t - p_i >= 0 for a max.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from types import UnionType

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import AtomBatch, Atoms, Bending, Extremes
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.text_keys import ramps

GROWTH = 16  # the most rows that writing out may make, for each that free variables would need


@record
class Pieces:
    rows: Rows
    owners: Ints  # for each row or matrix, the row from which it came
    side: int = 1
    defining: bool = False  # they bound free variables by the pieces of the terms that those stand for


def placeholders(rows: Rows, atoms: Atoms, kind: type | UnionType) -> Iterator[tuple[AtomBatch, Ints, Ints]]:
    """Each batch of a kind that the rows have, with its entries in their matrix and those atoms' numbers in it."""
    if any(isinstance(batch, kind) for batch in atoms.starts):
        yield from (found for found in atoms.split(rows.matrix.indices) if isinstance(found[0], kind))


def scalar_extremes(rows: Rows, atoms: Atoms) -> list[tuple[Extremes, Ints, Ints]]:
    """Outer terms come last, since their pieces were linearised before them."""
    found = placeholders(rows, atoms, Extremes)
    return [(batch, at, local) for batch, at, local in found if isinstance(batch, Extremes) and batch.side == 1]


def epigraph(rows: Rows, atoms: Atoms, free_variables: Callable[[int], Ints]) -> list[Pieces]:
    """`free_variables` makes so many, and gives their atoms."""
    if written := written_out(rows, atoms):
        return [with_matrices(written, atoms)]
    parts = [Pieces(rows, np.arange(len(rows)))]
    while True:
        whole, ends = Rows.stack([part.rows for part in parts]), np.cumsum([len(part.rows) for part in parts])
        if not (found := scalar_extremes(whole, atoms)):
            return [with_matrices(part, atoms) for part in parts]
        batch, entries, local = found[-1]
        terms, first, which = np.unique(local, return_index=True, return_inverse=True)
        free, columns = free_variables(len(terms)), whole.matrix.indices.astype(int)
        columns[entries] = free[which]
        matrix = sparse.csr_array((whole.matrix.data, (whole.entry_rows, columns)), shape=(len(whole), atoms.size))
        owners = np.concatenate([part.owners for part in parts])[whole.entry_rows[entries[first]]]
        term, piece = ramps(batch.starts[terms], batch.lengths[terms])
        gaps = (Rows.of_atoms(free[term]) + batch.pieces[piece] * -1.0) * (1.0 if batch.largest else -1.0)
        spans = np.split(np.arange(len(whole)), ends[:-1])
        parts = [replace(part, rows=Rows(matrix, whole.constant)[at]) for part, at in zip(parts, spans, strict=True)]
        parts.append(Pieces(gaps, owners[term], defining=True))


def written_out(rows: Rows, atoms: Atoms) -> Pieces | None:
    """With each `max` and `min` replaced by its pieces in turn, unless that takes too many rows."""
    owners, given, met = np.arange(len(rows)), len(rows), set[Extremes]()
    while found := scalar_extremes(rows, atoms):
        met |= {batch for batch, _, _ in found}
        most = min(GROWTH * (given + sum(len(batch.pieces) for batch in met)), limits.PIECES)
        batch, entries, local = found[-1]
        first = np.unique(rows.entry_rows[entries], return_index=True)[1]
        if len(rows) + (batch.lengths[local[first]] - 1).sum() > most:
            return None
        rows, origin = substituted(rows, batch, entries, local, np.ones(1))
        owners = owners[origin]
    return Pieces(rows, owners)


def with_matrices(pieces: Pieces, atoms: Atoms) -> Pieces:
    """With a matrix in place of each row, if any has an `eigmin`."""
    rows = pieces.rows
    matrices = list(placeholders(rows, atoms, Extremes))
    if not matrices:
        return pieces
    batch, entries, local = matrices[0]
    assert isinstance(batch, Extremes)
    side = batch.side
    if len(matrices) > 1 or len(np.unique(rows.entry_rows[entries])) < len(entries):
        raise SpecError("a constraint can have only one `eigmin`", batch.span)
    rows, _ = substituted(rows, batch, entries, local, np.eye(side).ravel())
    transposed = np.arange(len(rows)).reshape(-1, side, side).swapaxes(1, 2).ravel()
    if any(placeholders(batch.pieces, atoms, Bending)) or not same(rows, rows[transposed]):
        raise SpecError("`eigmin` needs a symmetric matrix that is affine in the expectations", batch.span)
    return replace(pieces, rows=rows, side=side)


def substituted(rows: Rows, batch: Extremes, entries: Ints, local: Ints, identity: Floats) -> tuple[Rows, Ints]:
    """In each row, one of these entries replaced by each of its pieces in turn; and the row that each came from."""
    having, first = np.unique(rows.entry_rows[entries], return_index=True)
    entries, local = entries[first], local[first]
    coefficients, starts = np.zeros(len(rows)), np.zeros(len(rows), int)
    coefficients[having], starts[having] = rows.matrix.data[entries], batch.starts[local]
    if batch.side > 1 and (coefficients < 0).any():
        raise SpecError("`eigmin` of expectations is convex only on the larger side of an inequality", batch.span)
    lengths = np.full(len(rows), len(identity))
    lengths[having] = batch.lengths[local]
    limits.check(int(lengths.sum()), limits.PIECES, "rows for its `eigmin`")
    keep = np.ones(rows.matrix.nnz, bool)
    keep[entries] = False
    kept = (rows.matrix.data[keep], (rows.entry_rows[keep], rows.matrix.indices[keep]))
    origin, piece = ramps(starts, lengths)
    rest = Rows(sparse.csr_array(kept, shape=rows.matrix.shape), rows.constant)[origin]
    result = rest * np.resize(identity, len(origin)) + batch.pieces[piece] * coefficients[origin]
    result.matrix.eliminate_zeros()
    return result, origin


def same(left: Rows, right: Rows) -> bool:
    """Whether two sets of rows agree but for rounding."""
    scale = np.abs(left.matrix.data).max(initial=0)
    difference = np.abs((left + right * -1.0).matrix.data).max(initial=0)
    return bool(difference <= 1e-12 * scale) and np.allclose(left.constant, right.constant, rtol=1e-12, atol=0)
