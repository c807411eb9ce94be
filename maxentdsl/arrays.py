"""The array types that all packages share, and vectors laid end to end."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a scipy.sparse.csr_array
Conic: TypeAlias = Any  # a cvxpy expression or constraint; cvxpy is imported only where it is used


def join(vectors: Sequence[Floats]) -> Floats:
    return np.concatenate([np.zeros(0), *vectors])


def consecutive(sizes: Sequence[int]) -> list[slice]:
    slices, start = [], 0
    for size in sizes:
        slices.append(slice(start, start + size))
        start += size
    return slices


def as_dense(matrix: Floats | Sparse) -> Floats:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), dtype=float)


def staggered(count: int, stride: int) -> Ints:
    """One of every `stride` rows, at changing offsets, since rows often take turns among a few kinds."""
    runs = np.arange(count // stride)
    return runs * stride + runs % stride
