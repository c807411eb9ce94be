"""A table's own columns as the rows of a dense matrix, which is never copied whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats


class SeparateRows:
    """It has those operations of an array that a tabulated block needs. Some of its columns are an array."""

    def __init__(self, rows: Sequence[Floats]) -> None:
        self.rows, self.shape = list(rows), (len(rows), len(rows[0]))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Floats]:
        return iter(self.rows)

    def __getitem__(self, key: Any) -> Any:
        """`[row]`, `[rows]` or `[:, columns]`."""
        if isinstance(key, int):
            return self.rows[key]
        if not isinstance(key, tuple):
            return SeparateRows([self.rows[k] for k in np.arange(len(self))[key]])
        return np.concatenate([row[key[1]] for row in self.rows]).reshape(len(self), -1)

    def __matmul__(self, weights: Floats) -> Floats:
        return np.array([row @ weights for row in self.rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.rows, dtype)

    toarray = __array__


def is_full(matrix: object) -> bool:
    return isinstance(matrix, np.ndarray | SeparateRows)


def on_top(matrices: Sequence[Any]) -> Any:
    """Full matrices, one above the other."""
    if any(isinstance(matrix, SeparateRows) for matrix in matrices):
        return SeparateRows([row for matrix in matrices for row in matrix])
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
