"""A matrix made of designs, each at its own rows and columns, and the weighted Gram matrix A' W A."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import TypeAlias
from weakref import WeakKeyDictionary, ref

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse, as_dense, consecutive
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.design import Design, left_product, right_product
from maxentdsl.problem.operators.observation_gram import OuterProducts
from maxentdsl.records import record
from maxentdsl.threads import chunks, in_parallel, in_shares

SMALL = 2**17  # entries of a matrix that is cheaper dense, whatever its structure
KEPT = 2**23  # entries of the largest dense matrix that is kept for the next solve


@record
class Piece:
    rows: slice
    columns: slice
    design: Design


@record
class Dense:
    entries: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    def matvec(self, vector: Floats) -> Floats:
        return right_product(self.entries, vector)

    def rmatvec(self, vector: Floats) -> Floats:
        return left_product(vector, self.entries)

    def array(self, rows: Ints | None = None) -> Floats:
        return self.entries if rows is None else self.entries[rows]

    def sparse(self) -> Sparse:
        return sparse.csr_array(self.entries)

    @cached_property
    def absolute(self) -> Dense:
        return Dense(np.abs(self.entries))

    @cached_property
    def squared(self) -> Dense:
        return Dense(self.entries**2)

    @property
    def stored(self) -> int:
        return self.entries.size

    @cached_property
    def column_norms(self) -> Floats:
        parts = [self.entries[rows] for rows in chunks(*self.shape)]
        return np.sqrt(sum(in_parallel(lambda part: np.einsum("ij,ij->j", part, part), parts), np.zeros(self.shape[1])))

    def gram(self, weights: Curvature) -> Floats:
        if weights.blocks.ndim == 1:
            gram = _scaled_gram(self.entries, weights.blocks)
        else:
            gram = self.entries.T @ weights.blocks_times(self.entries)
        if weights.low_rank is not None:
            reduced = weights.low_rank @ self.entries
            return _less(gram, reduced.T @ reduced)
        return gram

    def through(self, maps: Sequence[tuple[slice, slice, Floats | None]], width: int) -> Dense:
        """The product with a block-diagonal matrix, given as (its rows, its columns, the block or None for I)."""
        entries = np.empty((len(self.entries), width))
        for old, new, block in maps:
            entries[:, new] = self.entries[:, old] if block is None else self.entries[:, old] @ block
        return Dense(entries)


@record
class Factored:
    """The same operations as Dense, on designs that are never multiplied out."""

    shape: tuple[int, int]
    pieces: Sequence[Piece]

    def matvec(self, vector: Floats) -> Floats:
        result = np.zeros(self.shape[0])
        for piece in self.pieces:
            result[piece.rows] += piece.design.matvec(vector[piece.columns])
        return result

    def rmatvec(self, vector: Floats) -> Floats:
        result = np.zeros(self.shape[1])
        for piece in self.pieces:
            result[piece.columns] += piece.design.rmatvec(vector[piece.rows])
        return result

    def array(self, rows: Ints | None = None) -> Floats:
        result = np.zeros((self.shape[0] if rows is None else len(rows), self.shape[1]))
        for piece in self.pieces:
            if rows is None:
                result[piece.rows, piece.columns] = _entries(piece.design)
            else:
                inside = np.flatnonzero((rows >= piece.rows.start) & (rows < piece.rows.stop))
                result[inside, piece.columns] = piece.design.take(rows[inside] - piece.rows.start).array()
        return result

    def sparse(self) -> Sparse:
        parts = [(piece, piece.design.sparse().tocoo()) for piece in self.pieces]
        entries = np.hstack(
            [[own.data, own.row + at.rows.start, own.col + at.columns.start] for at, own in parts] or [[[]] * 3]
        )
        return sparse.csr_array((entries[0], tuple(entries[1:].astype(np.intp))), shape=self.shape)

    @cached_property
    def absolute(self) -> Factored:
        """An upper bound on the absolute entries."""
        return Factored(self.shape, [Piece(p.rows, p.columns, p.design.absolute()) for p in self.pieces])

    @cached_property
    def squared(self) -> Factored:
        return Factored(self.shape, [Piece(p.rows, p.columns, p.design.squared()) for p in self.pieces])

    @property
    def stored(self) -> int:
        """How many numbers a product reads."""
        return sum(p.design.mix.nnz + (0 if p.design.basis is None else p.design.basis.size) for p in self.pieces)

    @cached_property
    def column_norms(self) -> Floats:
        """As if nothing cancelled between the rows of a basis."""
        squares = np.zeros(self.shape[1])
        for piece in self.pieces:
            mix, basis = piece.design.mix, piece.design.basis
            mixed = np.bincount(mix.indices, mix.data**2, mix.shape[1])
            squares[piece.columns] += mixed if basis is None else (basis**2).T @ mixed
        return np.sqrt(squares)

    def gram(self, weights: Curvature) -> Floats:
        """The weights must not join the rows of different terms."""
        if not weights.explicit:
            return Dense(self.array()).gram(weights)
        gram, removed = np.zeros((2, self.shape[1], self.shape[1]))
        if (
            weights.blocks.ndim == 3
            and weights.low_rank is None
            and (products := self._outer_products(len(weights.blocks)))
        ):
            columns = np.r_[tuple(piece.columns for piece in self.pieces)]
            gram[np.ix_(columns, columns)] = products.gram(weights.blocks)
            return gram
        blocks = weights.sparse_blocks()
        for rows, pieces, mix, spans in self._terms:
            middle = mix.T.tocsr() @ (blocks[rows, rows] @ mix)
            for k, (piece, span) in enumerate(zip(pieces, spans, strict=True)):
                half = _times(middle[span, span.start :].T, piece.design.basis)
                for other, part in zip(pieces[k:], spans[k:], strict=True):
                    basis, right = other.design.basis, half[part.start - span.start : part.stop - span.start]
                    block = as_dense(right if basis is None else basis.T @ right)
                    gram[other.columns, piece.columns] += block
                    if other is not piece:
                        gram[piece.columns, other.columns] += block.T
            if weights.low_rank is not None:
                low_rank = (sparse.csr_array(weights.low_rank)[:, rows] @ mix).tocsc()
                parts = [_times(low_rank[:, span], p.design.basis) for p, span in zip(pieces, spans, strict=True)]
                dense = sum(part.size for part in parts) * 8 > low_rank.shape[0] * self.shape[1]
                reduced = (
                    np.hstack([as_dense(part) for part in parts])
                    if dense
                    else sparse.hstack([sparse.csr_array(part) for part in parts])
                )
                columns = np.r_[tuple(piece.columns for piece in pieces)]
                removed[np.ix_(columns, columns)] += as_dense(reduced.T @ reduced)
        return gram if weights.low_rank is None else _less(gram, removed)

    @cached_property
    def _outer_products(self) -> Callable[[int], OuterProducts | None]:
        """For a number of observations. A batch of blocks is the curvature of one likelihood, with all the rows."""
        return cache(partial(OuterProducts.of, [piece.design for piece in self.pieces]))

    @cached_property
    def _terms(self) -> list[tuple[slice, list[Piece], Sparse, list[slice]]]:
        """For each range of rows: its pieces, their mixes side by side, and where each mix is."""
        grouped: dict[tuple[int, int], list[Piece]] = {}
        for piece in self.pieces:
            grouped.setdefault((piece.rows.start, piece.rows.stop), []).append(piece)
        mixes = {rows: [piece.design.mix for piece in pieces] for rows, pieces in grouped.items()}
        return [
            (slice(*rows), grouped[rows], sparse.hstack(own, format="csr"), consecutive([mix.shape[1] for mix in own]))
            for rows, own in mixes.items()
        ]

    def through(self, maps: Sequence[tuple[slice, slice, Floats | None]], width: int) -> LinearMap:
        by_start = {(old.start, old.stop): (new, block) for old, new, block in maps}
        pieces = []
        for piece in self.pieces:
            columns, block = by_start[piece.columns.start, piece.columns.stop]
            pieces.append(Piece(piece.rows, columns, piece.design if block is None else piece.design.through(block)))
        return assemble((self.shape[0], width), pieces)


LinearMap: TypeAlias = Dense | Factored
_KEPT: WeakKeyDictionary[Design, tuple[object, Dense]] = WeakKeyDictionary()  # by the first piece's, with the layout


def assemble(shape: tuple[int, int], pieces: Sequence[Piece]) -> LinearMap:
    """The matrix in its cheaper form: dense, unless the factors are much smaller.

    A dense one lasts as long as its designs do, so a program that is solved again does not multiply them out again.
    A basis may be the caller's own array, so one product checks that it has not been edited since.
    """
    factored = Factored(shape, [piece for piece in pieces if piece.design.mix.nnz])
    if shape[0] * shape[1] > max(SMALL, 2 * factored.stored):
        return factored
    if not pieces or shape[0] * shape[1] > KEPT:
        return _multiplied_out(factored)
    probe = factored.matvec(np.cos(np.arange(shape[1]))).tobytes()
    layout = shape, [(piece.rows, piece.columns, ref(piece.design)) for piece in pieces], probe
    if not (kept := _KEPT.get(pieces[0].design)) or kept[0] != layout:
        kept = _KEPT[pieces[0].design] = layout, _multiplied_out(factored)
    return kept[1]


def _multiplied_out(factored: Factored) -> Dense:
    pieces, whole = factored.pieces, tuple(slice(0, size) for size in factored.shape)
    alone = len(pieces) == 1 and (pieces[0].rows, pieces[0].columns) == whole
    return Dense(_entries(pieces[0].design) if alone else factored.array())


def _entries(design: Design) -> Floats:
    """The design's basis itself, with no copy, where its mix is the identity."""
    mix, basis, each = design.mix, design.basis, np.arange(design.mix.shape[0] + 1)
    identity = np.array_equal(mix.indptr, each) and np.array_equal(mix.indices, each[:-1]) and (mix.data == 1).all()
    if identity and isinstance(basis, np.ndarray) and len(basis) == mix.shape[0] and basis.flags.forc:
        return np.asarray(basis, dtype=float)
    return design.array()


def _scaled_gram(entries: Floats, weights: Floats) -> Floats:
    """A' diag(weights) A, for weights >= 0, in chunks that stay in the cache."""
    roots, width = np.sqrt(np.maximum(weights, 0))[:, None], entries.shape[1]

    def add_up(pieces: Sequence[slice]) -> Floats:
        gram, buffer = np.zeros((width, width)), np.empty_like(entries[pieces[0]] if pieces else entries)
        for rows in pieces:
            scaled = np.multiply(entries[rows], roots[rows], out=buffer[: rows.stop - rows.start])
            gram += scaled.T @ scaled
        return gram

    return np.asarray(sum(in_shares(add_up, chunks(len(weights), width))))


def _less(gram: Floats, removed: Floats) -> Floats:
    """gram - removed, with exact zeros for the columns of which only rounding is left."""
    left = gram - removed
    gone = left.diagonal() <= 1e-14 * gram.diagonal()
    left[gone] = left[:, gone] = 0
    return left


def _times(mix: Sparse, basis: Floats | Sparse | None) -> Floats | Sparse:
    return mix if basis is None else mix @ basis
