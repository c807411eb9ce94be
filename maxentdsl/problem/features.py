"""The matrix F of a tabulated block: a row for each feature and a column for each outcome.

Every pass over the dense part goes in chunks that stay in the processor's cache, and copies no more than a chunk.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.problem.indicators import Indicators

Result = TypeVar("Result")

CHUNK = 1 << 18  # entries
THREADED_FROM = 16  # chunks
_PASS = threading.Lock()  # one threaded pass at a time: each takes every core, and changes BLAS's global setting


def chunks(outcomes: int, height: int) -> list[slice]:
    width = max(1024, CHUNK // max(height, 4))
    return [slice(start, start + width) for start in range(0, outcomes, width)]


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _in_threads(function: Callable[[list[slice]], Result], pieces: list[slice]) -> list[Result]:
    """Share the chunks among as many threads as BLAS may use, which is faster than BLAS threading each chunk."""
    run = np.errstate(over="ignore", invalid="ignore")(function)
    count = 1 if len(pieces) < THREADED_FROM else min((each["num_threads"] for each in _blas().info()), default=1)
    if count == 1:
        return [run(pieces)]
    with _PASS, _blas().limit(limits=1), ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, [pieces[first::count] for first in range(count)]))


@dataclass(frozen=True, eq=False)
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


@dataclass(frozen=True, eq=False)
class Features:
    """`dense` may have any strides, and `sparse` is compressed by rows or by columns. Dense features come first."""

    dense: Floats
    sparse: Sparse | Indicators | None = None

    @property
    def size(self) -> int:
        return len(self.dense) + (0 if self.sparse is None else int(self.sparse.shape[0]))

    @property
    def outcomes(self) -> int:
        return int(self.dense.shape[1])

    def take(self, outcomes: Ints) -> Features:
        return Features(self.dense[:, outcomes], None if self.sparse is None else self.sparse[:, outcomes])

    def scores(self, theta: Floats) -> Floats:
        """theta' F."""
        split = len(self.dense)
        if self.sparse is None:
            return theta @ self.dense if split else np.zeros(self.outcomes)
        scores: Floats = theta[split:] @ self.sparse
        if split:
            scores += theta[:split] @ self.dense
        return scores

    def sums(self, weights: Floats) -> Floats:
        """F weights."""
        dense: Floats = (
            np.dot(self.dense, weights) if self.dense.flags.forc else self.dense @ weights
        )  # dot frees the GIL
        return dense if self.sparse is None else np.concatenate([dense, self.sparse @ weights])

    def tilted(self, theta: Floats, log_prior: Floats) -> tuple[Floats, Sums]:
        """The scores, and the sums under the weights exp(log_prior + scores), from one reading of each chunk."""
        if self.sparse is not None or self.dense.size <= CHUNK:
            scores = self.scores(theta)
            return scores, self._exponential_sums(log_prior + scores)
        scores = np.empty(self.outcomes)

        def add_up(pieces: list[slice]) -> Sums:
            parts = []
            for chunk in pieces:
                part = Features(self.dense[:, chunk])
                np.matmul(theta, part.dense, out=scores[chunk])
                parts.append(part._exponential_sums(log_prior[chunk] + scores[chunk]))
            return Sums.merge(parts, self.size)

        return scores, Sums.merge(_in_threads(add_up, chunks(self.outcomes, self.size)), self.size)

    def _exponential_sums(self, logs: Floats) -> Sums:
        shift = float(logs.max(initial=-np.inf))
        if shift == -np.inf:
            return Sums(shift, 0.0, np.zeros(self.size))
        logs -= shift
        weights = np.exp(logs, out=logs)
        return Sums(shift, float(weights.sum()), self.sums(weights))

    def gram(self, weights: Floats, centre: Floats, precision: type[np.floating] = np.float64) -> Floats:
        """The sum of weight * g g', where g is an outcome's features less `centre` in the dense part only."""
        corner = self._dense_gram(weights, centre, precision)
        return corner if self.sparse is None else self._bordered(corner, weights, centre).toarray()

    def sparse_gram(self, weights: Floats, centre: Floats) -> Sparse:
        """`gram` as a sparse matrix, for features of which some are sparse."""
        return self._bordered(self._dense_gram(weights, centre, np.float64), weights, centre)

    def _dense_gram(self, weights: Floats, centre: Floats, precision: type[np.floating]) -> Floats:
        split = len(self.dense)

        def add_up(pieces: list[slice]) -> Floats:
            total = np.zeros((split, split))
            for chunk in pieces:
                dense = self.dense[:, chunk]
                scaled = np.subtract(dense, centre[:split, None], out=np.empty_like(dense, dtype=precision))
                scaled *= np.sqrt(weights[chunk]).astype(precision, copy=False)
                total += np.dot(scaled, scaled.T)
            return total

        return np.asarray(sum(_in_threads(add_up, chunks(self.outcomes if split else 0, split))))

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
