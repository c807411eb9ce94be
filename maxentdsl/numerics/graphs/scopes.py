"""Sets of finite variables, each with a table over their values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.numerics.graphs.schedule import Factors
from maxentdsl.records import record


@record
class Scopes:
    """Each row of `variables` rises, and is padded with -1.

    The tables lie end to end in one vector of cells, and in each the last variable runs fastest.
    """

    variables: Ints
    sizes: Ints  # of all the variables

    @staticmethod
    def joined(parts: Sequence[Scopes], sizes: Ints) -> Scopes:
        width = max((part.variables.shape[1] for part in parts), default=1)
        rows = [np.pad(p.variables, ((0, 0), (0, width - p.variables.shape[1])), constant_values=-1) for p in parts]
        return Scopes(np.vstack([np.zeros((0, width), int), *rows]), sizes)

    def __len__(self) -> int:
        return len(self.variables)

    def __getitem__(self, at: Ints | slice) -> Scopes:
        return Scopes(self.variables[at], self.sizes)

    @cached_property
    def widths(self) -> Ints:
        return np.asarray((self.variables >= 0).sum(1))

    @cached_property
    def shapes(self) -> Ints:
        return np.where(self.variables >= 0, self.sizes[self.variables], 1)

    @cached_property
    def lengths(self) -> Ints:
        return np.asarray(self.shapes.prod(1))

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def cells(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def strides(self) -> Ints:
        return np.cumprod(self.shapes[:, ::-1], axis=1)[:, ::-1] // self.shapes

    @cached_property
    def owners(self) -> Ints:
        """The table of each cell."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def values(self, cells: Ints) -> Ints:
        """By cell and place in its scope, the variable's value; 0 in the padding."""
        at = self.owners[cells]
        return np.asarray((cells - self.starts[at])[:, None] // self.strides[at] % self.shapes[at])

    def factors(self, start: int = 0) -> list[Factors]:
        """With their tables from the cell `start` on."""
        groups = [(self.widths == width, width) for width in np.unique(self.widths).tolist()]
        return [Factors(self.variables[at, :n], start + self.starts[at], self.strides[at, :n]) for at, n in groups]
