"""The data of an `Array` whose vectors are rows of a sparse matrix.

It answers numpy's protocols, so the evaluator treats it as any array. What moves whole vectors about, joins them end
to end or keeps zeros at zero gives sparse data again. Anything else sees a dense copy, within the limit on cells.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray
from scipy import sparse

from maxentdsl.arrays import Ints, Sparse
from maxentdsl.semantics.values import limits

Dense = NDArray[Any]

HINT = "`dot`, sums, `[...]` and arithmetic that leaves 0 as 0 keep a sparse vector sparse; this does not."


class SparseData(NDArrayOperatorsMixin):
    """The vector along dimension `along` is the row `index` of `source`. There `index` has length 1."""

    def __init__(self, source: Sparse, index: Ints, along: int) -> None:
        self.source, self.index, self.along = source, index, along
        self.shape = (*index.shape[:along], source.shape[1], *index.shape[along + 1 :])
        self.ndim, self.size, self.dtype = index.ndim, math.prod(self.shape), source.dtype

    @staticmethod
    def of(matrix: Sparse) -> Any:
        return SparseData(matrix, np.arange(matrix.shape[0])[:, None], 1)

    def holding(self, matrix: Sparse) -> SparseData:
        """With other vectors in the same places."""
        return SparseData(matrix, np.arange(self.index.size).reshape(self.index.shape), self.along)

    @property
    def matrix(self) -> Sparse:
        """Each vector in turn."""
        rows = self.index.ravel()
        if len(rows) == self.source.shape[0] and (rows == np.arange(len(rows))).all():
            return self.source
        limits.check(np.diff(self.source.indptr)[rows].sum(), limits.CELLS // 2, "sparse entries at once")
        return self.source[rows]

    def at(self, dense: Dense, vectors: Ints, columns: Ints) -> Dense:
        """The elements of an array of this shape, at some entries of `matrix`."""
        places: list[Any] = list(np.unravel_index(vectors, self.index.shape))
        places[self.along] = columns
        return np.asarray(dense[tuple(places)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Dense:
        limits.check(self.size, limits.CELLS, "numbers at once", HINT)
        outer = np.squeeze(self.index, self.along).shape
        return np.asarray(
            np.moveaxis(self.matrix.toarray().reshape(*outer, self.source.shape[1]), -1, self.along), dtype
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __len__(self) -> int:
        return int(self.shape[0])

    def any(self, *axes: Any, **options: Any) -> Any:
        return np.asarray(self).any(*axes, **options) if axes or options else self.matrix.data.any()

    def astype(self, dtype: Any, copy: bool = True) -> SparseData:
        return SparseData(self.source.astype(dtype, copy=False), self.index, self.along)

    def transpose(self, order: Sequence[int]) -> SparseData:
        return SparseData(self.source, self.index.transpose(order), list(order).index(self.along))

    def reshape(self, *sizes: Any) -> Any:
        shape, before = list(np.ravel(sizes).astype(int)), self.shape[: self.along]
        for along, size in enumerate(shape):
            outer = (*shape[:along], 1, *shape[along + 1 :])
            whole = size == self.source.shape[1] and math.prod(outer) == self.index.size
            if whole and min(shape) >= 0 and (math.prod(shape[:along]) == math.prod(before) or not self.size):
                return SparseData(self.source, self.index.reshape(outer), along)
        return np.asarray(self).reshape(shape)

    def __getitem__(self, key: Any) -> Any:
        """Arrays of positions along the first dimensions choose whole vectors, or else single elements."""
        key = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(each, np.ndarray) and each.dtype.kind in "iu" for each in key):
            return np.asarray(self)[key]
        if len(key) <= self.along:
            index = self.index[key]
            return SparseData(self.source, index, index.ndim - self.ndim + self.along)
        rows = self.index[tuple(0 * each if k == self.along else each for k, each in enumerate(key))]
        columns = key[self.along].reshape(key[self.along].shape + (1,) * (self.ndim - len(key)))
        rows, columns = np.broadcast_arrays(rows, columns)
        return self.source[rows.ravel(), columns.ravel()].reshape(rows.shape) if rows.size else np.zeros(rows.shape)

    def summed(self, counts: Ints) -> Dense:
        """The sum of each run of the first dimension."""
        if self.along == 0 and len(counts) == 1:
            return np.asarray(self.matrix.sum(axis=1)).reshape(self.index.shape)
        runs = sparse.csr_array(
            (np.ones(len(self)), np.arange(len(self)), np.append(0, np.cumsum(counts))), (len(counts), len(self))
        )
        shape = (len(counts), *self.index.shape[1:])
        if self.along == 0:
            return np.asarray((runs @ self.matrix.T).toarray()).reshape(shape)
        sums = sparse.kron(runs, sparse.eye_array(math.prod(shape[1:])), "csr") @ self.matrix
        return np.asarray(SparseData(sums, np.arange(math.prod(shape)).reshape(shape), self.along))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc.signature is None:
            return self._elementwise(ufunc, inputs)
        return getattr(ufunc, method)(*_dense(inputs), **options)

    def __array_function__(self, function: Callable[..., Any], _: Any, inputs: Any, options: Any) -> Any:
        if function is np.where and len(inputs) == 3:
            return self._elementwise(function, inputs)
        if function is np.moveaxis:
            order = [k for k in range(self.ndim) if k != inputs[1] % self.ndim]
            order.insert(inputs[2] % self.ndim, inputs[1] % self.ndim)
            return self.transpose(order)
        if (
            function is np.broadcast_to
            and len(shape := inputs[1]) == self.ndim
            and shape[self.along] == self.shape[self.along]
        ):
            outer = (*shape[: self.along], 1, *shape[self.along + 1 :])
            return SparseData(self.source, np.broadcast_to(self.index, outer), self.along)
        parts = inputs[0]
        if (
            function is np.concatenate
            and len(inputs) == 1
            and not options
            and all(getattr(p, "along", 0) == 0 for p in parts)
        ):
            flat = (p.matrix if isinstance(p, SparseData) else p.reshape(len(p), self.index.size).T for p in parts)
            return self.holding(sparse.hstack(list(map(sparse.csr_array, flat)), format="csr"))
        return function(*_dense(inputs), **options)

    def _elementwise(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """Computed at the stored entries alone, if it is 0 wherever all the sparse inputs are."""
        own = [each for each in inputs if isinstance(each, SparseData)]
        alike = all((each.shape, each.along) == (self.shape, self.along) for each in own)
        others = [each if isinstance(each, SparseData) else np.asarray(each) for each in inputs]
        if not (alike and all(each.shape in ((), self.shape) for each in others)):
            return function(*_dense(inputs))
        zeros = (np.zeros((), each.dtype) if isinstance(each, SparseData) else _compact(each) for each in others)
        if np.any(function(*zeros)):
            return function(*_dense(inputs))
        pattern: Sparse = self.matrix if len(own) == 1 else sum(abs(each.matrix).astype(float) for each in own)
        vectors = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))

        def entries(each: Any) -> Any:
            if not isinstance(each, SparseData):
                return (
                    self.at(each, vectors, pattern.indices)
                    if any(each.strides)
                    else _compact(each).ravel()[: len(vectors)]
                )
            return pattern.data if len(own) == 1 or not len(vectors) else each.matrix[vectors, pattern.indices]

        values = function(*map(entries, others))
        return self.holding(sparse.csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape))


def _compact(array: Dense) -> Dense:
    """Without the repeats of a broadcast."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _dense(inputs: Any) -> Any:
    if isinstance(inputs, list | tuple):
        return type(inputs)(map(_dense, inputs))
    return np.asarray(inputs) if isinstance(inputs, SparseData) else inputs


def is_sparse_data(data: object) -> bool:
    return isinstance(data, SparseData)


def as_data(data: Any) -> Dense:
    """`np.asarray`, but that sparse data stays so."""
    return data if isinstance(data, SparseData) else np.asarray(data)  # type: ignore[return-value]


def as_matrix(data: Any, vectors: int) -> Dense | Sparse:
    """A row for each vector along the last dimension."""
    if isinstance(data, SparseData) and data.along == data.ndim - 1:
        return data.matrix
    return np.asarray(data).reshape(vectors, data.shape[-1])


def as_table(data: Any, vectors: int) -> tuple[Dense | Sparse, Ints]:
    """A matrix, and the row of it that each vector is. A sparse vector that stands in many places is not copied."""
    if isinstance(data, SparseData) and data.along == data.ndim - 1:
        return data.source, data.index.ravel()
    return as_matrix(data, vectors), np.arange(vectors)
