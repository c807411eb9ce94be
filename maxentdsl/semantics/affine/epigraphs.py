"""Removes `max`, `min` and `eigmin` from rows that must not be negative.

rest + a min(p_1, ..., p_k) >= 0 with a > 0 holds when every rest + a p_i >= 0, and likewise for max with a < 0;
rest + a eigmin(M) >= 0 holds when rest I + a M is positive semidefinite. The new rows remember the old one.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import AtomBatch, Atoms, Extremes
from maxentdsl.semantics.affine.rows import Rows
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.text_keys import ramps


@record
class Pieces:
    rows: Rows
    owners: Ints  # for each row or matrix, the row from which it came
    side: int = 1


def placeholders(rows: Rows, atoms: Atoms, kind: type) -> Iterator[tuple[AtomBatch, Ints, Ints]]:
    """Each batch of a kind that the rows have, with its entries in their matrix and those atoms' numbers in it."""
    if any(isinstance(batch, kind) for batch in atoms.starts):
        yield from (found for found in atoms.split(rows.matrix.indices) if isinstance(found[0], kind))


def expanded(rows: Rows, atoms: Atoms) -> Pieces:
    owners = np.arange(len(rows))
    while scalar := [found for found in placeholders(rows, atoms, Extremes) if side_of(found[0]) == 1]:
        rows, origin = substituted(rows, *scalar[-1], np.ones(1))
        owners = owners[origin]
    matrices = list(placeholders(rows, atoms, Extremes))
    if not matrices:
        return Pieces(rows, owners)
    batch, entries, local = matrices[0]
    side = side_of(batch)
    assert isinstance(batch, Extremes)
    if len(matrices) > 1 or len(np.unique(rows.entry_rows[entries])) < len(entries):
        raise SpecError("a constraint can have only one `eigmin`", batch.span)
    rows, _ = substituted(rows, batch, entries, local, np.eye(side).ravel())
    transposed = np.arange(len(rows)).reshape(-1, side, side).swapaxes(1, 2).ravel()
    if any(placeholders(rows, atoms, Extremes)) or not same(rows, rows[transposed]):
        raise SpecError("`eigmin` needs a symmetric matrix that is affine in the expectations", batch.span)
    return Pieces(rows, owners, side)


def side_of(batch: AtomBatch) -> int:
    return batch.side if isinstance(batch, Extremes) else 1


def substituted(rows: Rows, batch: AtomBatch, entries: Ints, local: Ints, identity: Floats) -> tuple[Rows, Ints]:
    """In each row, one of these entries replaced by each of its pieces in turn; and the row that each came from."""
    assert isinstance(batch, Extremes)
    having, first = np.unique(rows.entry_rows[entries], return_index=True)
    entries, local = entries[first], local[first]
    coefficients, starts = np.zeros(len(rows)), np.zeros(len(rows), int)
    coefficients[having], starts[having] = rows.matrix.data[entries], (np.cumsum(batch.lengths) - batch.lengths)[local]
    if (coefficients > 0 if batch.largest else coefficients < 0).any():
        name, side = ("`max` or `abs`", "smaller") if batch.largest else ("`min` or `eigmin`", "larger")
        raise SpecError(f"{name} of expectations is convex only on the {side} side of an inequality", batch.span)
    lengths = np.full(len(rows), len(identity))
    lengths[having] = batch.lengths[local]
    limits.check(int(lengths.sum()), limits.PIECES, "rows for its `max` and `min`")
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
