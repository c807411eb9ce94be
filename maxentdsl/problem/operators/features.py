"""The matrix F of a tabulated block: a row for each feature and a column for each outcome.

Every pass over the dense part goes in chunks that stay in the processor's cache, and copies no more than a chunk.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import scipy.sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.problem.operators.columns import SeparateRows
from maxentdsl.problem.operators.indicators import Indicators
from maxentdsl.records import record
from maxentdsl.threads import chunks, in_parallel, in_shares

LONG_RUN = 16384  # outcomes, among which the cost of many calls is small: one for each separate row, say


@record
class Sums:
    """The sums of the weights, and of the weighted features, both over exp(`shift`)."""

    shift: float
    total: float
    features: Floats

    @staticmethod
    def merge(parts: list[Sums], size: int) -> Sums:
        parts = [part for part in parts if part.total != 0]
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return Sums(-np.inf, 0.0, np.zeros(size))
        shifts = np.array([part.shift for part in parts])
        scales = np.exp(shifts - shifts.max())
        total = scales @ [part.total for part in parts]
        return Sums(float(shifts.max()), float(total), scales @ np.array([part.features for part in parts]))


def _product(matrix: Floats, vector: Floats) -> Floats:
    """`dot` lets other threads run where `@` may not, but it copies a matrix that is not contiguous."""
    return np.asarray(np.dot(matrix, vector) if matrix.flags.forc else matrix @ vector)


def _exponential_sums(logs: Floats, sums: Callable[[Floats], Floats]) -> Sums:
    shift = float(logs.max(initial=-np.inf))
    logs -= shift if shift > -np.inf else 0
    weights = np.exp(logs, out=logs)
    return Sums(shift, float(weights.sum()), sums(weights))


@record
class Features:
    """`dense` may have any strides, and `sparse` is compressed by rows or by columns. Dense features come first."""

    dense: Floats  # or SeparateRows
    sparse: Sparse | Indicators | None = None

    @property
    def size(self) -> int:
        return len(self.dense) + (0 if self.sparse is None else int(self.sparse.shape[0]))

    @property
    def outcomes(self) -> int:
        return int(self.dense.shape[1])

    def take(self, outcomes: Ints | slice) -> Features:
        if isinstance(outcomes, slice) and outcomes == slice(None):
            return self
        return Features(self.dense[:, outcomes], None if self.sparse is None else self.sparse[:, outcomes])

    @property
    def _chunks(self) -> list[slice]:
        return chunks(self.outcomes, len(self.dense), LONG_RUN if isinstance(self.dense, SeparateRows) else None)

    @property
    def runs(self) -> list[slice]:
        """Of outcomes whose features stay in the outer cache. Sparse ones of many levels are slow to cut."""
        few = isinstance(self.sparse, Indicators) and self.sparse.small
        runs = chunks(self.outcomes, len(self.dense), LONG_RUN) if self.sparse is None or few else []
        return runs or [slice(None)]

    def scores(self, theta: Floats) -> Floats:
        """theta' F."""
        split = len(self.dense)
        scores = np.zeros(self.outcomes) if self.sparse is None else theta[split:] @ self.sparse

        def add(chunk: slice) -> None:
            scores[chunk] += _product(self.dense[:, chunk].T, theta[:split])

        in_parallel(add, self._chunks if split else [])
        return scores

    def sums(self, weights: Floats) -> Floats:
        """F weights."""
        if isinstance(self.dense, SeparateRows):
            dense = np.array(in_parallel(partial(np.dot, weights), self.dense.rows))
        else:
            parts = in_parallel(lambda chunk: _product(self.dense[:, chunk], weights[chunk]), self._chunks)
            dense = sum(parts, np.zeros(len(self.dense)))
        return dense if self.sparse is None else np.concatenate([dense, self.sparse @ weights])

    def tilted(self, theta: Floats, log_prior: Floats) -> tuple[Floats, Sums]:
        """The scores, and the sums under the weights exp(log_prior + scores), from one reading of each chunk."""
        if self.sparse is not None:
            scores = self.scores(theta)
            return scores, _exponential_sums(log_prior + scores, self.sums)
        scores = np.empty(self.outcomes)

        def add_up(chunk: slice) -> Sums:
            dense = self.dense[:, chunk]
            scores[chunk] = _product(dense.T, theta)
            return _exponential_sums(log_prior[chunk] + scores[chunk], partial(_product, dense))

        return scores, Sums.merge(in_parallel(add_up, self._chunks), self.size)

    def gram(self, weights: Floats, centre: Floats, precision: type[np.floating] = np.float64) -> Floats:
        """The sum of weight * g g', where g is an outcome's features less `centre` in the dense part only."""
        corner = self._dense_gram(weights, centre, precision)
        return corner if self.sparse is None else self._bordered(corner, weights, centre).toarray()

    def sparse_gram(self, weights: Floats, centre: Floats) -> Sparse:
        """`gram` as a sparse matrix, for features of which some are sparse."""
        return self._bordered(self._dense_gram(weights, centre, np.float64), weights, centre)

    def _dense_gram(self, weights: Floats, centre: Floats, precision: type[np.floating]) -> Floats:
        split = len(self.dense)

        def add_up(pieces: Sequence[slice]) -> Floats:
            total = np.zeros((split, split))
            for chunk in pieces:
                dense = self.dense[:, chunk]
                scaled = np.subtract(dense, centre[:split, None], out=np.empty_like(dense, dtype=precision))
                scaled *= np.sqrt(weights[chunk]).astype(precision, copy=False)
                total += np.dot(scaled, scaled.T)
            return total

        return np.asarray(sum(in_shares(add_up, self._chunks if split else [])))

    def _bordered(self, corner: Floats, weights: Floats, centre: Floats) -> Sparse:
        """The whole Gram matrix, given that of the dense features."""
        sparse: Sparse = self.sparse
        if isinstance(sparse, Indicators):
            gram = sparse.gram(weights)
        else:
            by_feature = sparse.tocsr()
            weighted = (by_feature.data * weights[by_feature.indices], by_feature.indices, by_feature.indptr)
            gram = scipy.sparse.csr_array(weighted, shape=by_feature.shape) @ sparse.T.tocsr()
        if not len(corner):
            return gram
        cross = np.array([sparse @ (weights * (row - mean)) for row, mean in zip(self.dense, centre, strict=False)])
        return scipy.sparse.block_array([[corner, cross], [cross.T, gram]], format="csr")

    def projected_gram(self, weights: Floats, centre: Floats, directions: Floats) -> tuple[Floats, Floats, Floats]:
        """The weighted sums of r, of r r' and of (f - centre) r', where r = directions' (f - centre)."""
        split, count = len(self.dense), directions.shape[1]
        sums, gram, cross = np.zeros(count), np.zeros((count, count)), np.zeros((self.size, count))
        by_outcome = self.sparse if isinstance(self.sparse, Indicators | None) else self.sparse.tocsc()
        for chunk in chunks(self.outcomes, split + count):
            dense = self.dense[:, chunk] - centre[:split, None]
            sparse = None if by_outcome is None else by_outcome[:, chunk]
            projected = dense.T @ directions[:split]
            if sparse is not None:
                projected += (directions[split:].T @ sparse).T - centre[split:] @ directions[split:]
            weighted = projected * weights[chunk, None]
            sums += weights[chunk] @ projected
            gram += weighted.T @ projected
            cross[:split] += dense @ weighted
            if sparse is not None:
                cross[split:] += sparse @ weighted
        cross[split:] -= np.outer(centre[split:], sums)
        return sums, gram, cross
