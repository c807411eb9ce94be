"""A typed column (numbers, or codes into a list of texts), and what can be told of cells without importing pyarrow."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from maxentdsl.arrays import Floats
from maxentdsl.records import record

Arrow: TypeAlias = Any  # a pyarrow array or table

EXACT = 2**53  # a float holds every integer up to this one


@record
class Column:
    """Float64 values with NaN for missing if `levels` is None; else int32 codes into `levels`, with -1 for missing.

    Vectors of numbers may be the rows of a sparse matrix.
    """

    values: NDArray[Any]
    levels: tuple[str, ...] | None = None  # a categorical's may include some that no row has
    numbers: Floats | None = None  # the number that each level spells, else NaN
    warnings: tuple[str, ...] = ()
    codes: tuple[str | float, ...] | None = None  # if the levels are value labels, what each is the label of

    @property
    def has_twins(self) -> bool:
        """Whether every level spells a number, and two spell the same one, as `1.1` and `1.10` do."""
        if self.codes or self.numbers is None or np.isnan(self.numbers).any():
            return False
        return len(np.unique(self.numbers)) < len(self.numbers)


def library(value: object) -> str:
    """The package that a value's class comes from, found without importing any."""
    packages = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
    return next((package for package in packages if package in ("pandas", "polars", "pyarrow")), packages[0])


def holds_floats(cells: object) -> bool:
    """Whether this is a numpy array of numbers that floats hold exactly."""
    if not isinstance(cells, np.ndarray) or cells.dtype.kind not in "biuf":
        return False
    return cells.dtype.kind in "bf" or cells.ndim > 1 or -EXACT <= cells.min(initial=0) <= cells.max(initial=0) <= EXACT


def are_whole(values: Floats, largest: int = EXACT) -> bool:
    """Whether each value is missing, or an integer of at most this size."""
    return bool((np.isnan(values) | ((np.abs(values) <= largest) & (np.floor(values) == values))).all())
