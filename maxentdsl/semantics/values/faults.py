"""Faults that travel with values.

Whole columns are evaluated at once, so both branches of an `if` are computed for every row. A missing cell or a
bad index therefore does not raise: it marks its element, the mark follows the element through each operation, and
a guard discards it with the branch not taken. A mark that reaches a result becomes the error.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import field

import numpy as np

from maxentdsl.arrays import Ints, Mask
from maxentdsl.errors import MaxentError
from maxentdsl.records import record

_POSITION_BITS = 32
_serial = itertools.count(1)


def serial() -> int:
    """A number that no cause in this process has yet."""
    return next(_serial)


@record
class Cause:
    """Builds the error for a flat position. A prediction turns a `tolerated` one into a missing value."""

    error: Callable[[int], MaxentError]
    tolerated: bool = False
    serial: int = field(default_factory=serial)


@record
class Faults:
    """One code for each element: 0 if sound, else a cause and a position.

    The code is negative while the element is a missing cell that nothing has yet computed with.
    """

    codes: Ints
    causes: frozenset[Cause]

    def cause(self, code: int) -> Cause:
        return next(cause for cause in self.causes if cause.serial == abs(code) >> _POSITION_BITS)

    def error(self, code: int) -> MaxentError:
        return self.cause(code).error(abs(code) % (1 << _POSITION_BITS))

    def first(self) -> MaxentError | None:
        marked = self.codes[self.codes != 0]
        return self.error(int(marked[0])) if marked.size else None

    def intolerable(self) -> Faults:
        serials = [cause.serial for cause in self.causes if not cause.tolerated]
        return Faults(np.where(np.isin(np.abs(self.codes) >> _POSITION_BITS, serials), self.codes, 0), self.causes)


def mark(where: Mask, cause: Cause, *, missing: bool = False) -> Faults | None:
    if not where.any():
        return None
    codes = (np.arange(where.size).reshape(where.shape) + (cause.serial << _POSITION_BITS)) * where
    return Faults(np.asarray(-codes if missing else codes), frozenset({cause}))


def recoded(codes: Ints, sources: Iterable[Faults | None]) -> Faults | None:
    """Faults with new codes, drawn from those of `sources`."""
    causes = frozenset(cause for source in sources if source for cause in source.causes)
    return Faults(np.asarray(codes), causes) if np.any(codes) else None


def merge(shape: tuple[int, ...], *sources: Faults | None) -> Faults | None:
    """The faults of a value computed from `sources`, whose codes broadcast to `shape`."""
    present = [source for source in sources if source]
    if not present:
        return None
    codes = np.zeros(shape, np.int64)
    for source in present:
        codes = np.where(codes != 0, codes, np.abs(source.codes))
    return recoded(codes, present)
