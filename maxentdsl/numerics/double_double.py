"""Arrays of 32 digits, each number the unevaluated sum of two floats (Dekker, 1971).

numpy's operators and the functions in `_UFUNCS` accept them, so one formula serves both precisions.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike

from maxentdsl.arrays import Floats

_SPLITTER = 2.0**27 + 1  # cuts a float into two halves whose products are exact
_HALVINGS, _TERMS = 9, 9  # exp's argument is divided by 2^9, where 9 terms of the series give 32 digits


class DoubleDouble(NDArrayOperatorsMixin):
    """`high` is the nearest float, and `low` the rest."""

    def __init__(self, high: ArrayLike, low: ArrayLike | None = None) -> None:
        self.high = np.asarray(high, dtype=float)
        self.low = np.zeros_like(self.high) if low is None else np.asarray(low, dtype=float)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: DoubleDouble | float) -> None:
        value = _exactly(value)
        self.high[index], self.low[index] = value.high, value.low

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> DoubleDouble:
        result = _UFUNCS[ufunc](*map(_exactly, inputs))
        for target in options.get("out", ()):
            target[...] = result
        return result


def rounded(value: DoubleDouble | Floats) -> Floats:
    return value.high if isinstance(value, DoubleDouble) else value


def _exactly(value: DoubleDouble | ArrayLike) -> DoubleDouble:
    return value if isinstance(value, DoubleDouble) else DoubleDouble(value)


def _normalised(large: Floats, small: Floats) -> DoubleDouble:
    high = large + small
    return DoubleDouble(high, small - (high - large))


def _add(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    total = a.high + b.high
    part = total - a.high
    return _normalised(total, (a.high - (total - part)) + (b.high - part) + (a.low + b.low))


def _halves(a: Floats) -> tuple[Floats, Floats]:
    scaled = _SPLITTER * a
    high = scaled - (scaled - a)
    return high, a - high


def _multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    product, (a1, a2), (b1, b2) = a.high * b.high, _halves(a.high), _halves(b.high)
    error = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    return _normalised(product, error + (a.high * b.low + a.low * b.high))


def _divide(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    first = a.high / b.high
    return _normalised(first, (a - b * first).high / b.high)


def _sqrt(a: DoubleDouble) -> DoubleDouble:
    root = DoubleDouble(np.sqrt(a.high))
    return _normalised(root.high, (a - root * root).high / np.where(root.high > 0, 2 * root.high, 1))


def _exp(a: DoubleDouble) -> DoubleDouble:
    """exp(a) = 2^k (1 + s), where s comes from a short series and then from (1 + s)^2 = 1 + s (2 + s)."""
    k = np.rint(a.high / np.log(2))
    small = (a - DoubleDouble(0.6931471805599453, 2.3190468138462996e-17) * k) * 0.5**_HALVINGS
    series = DoubleDouble(0.0)
    for order in range(_TERMS, 0, -1):
        series = (series + 1) * small / order
    for _ in range(_HALVINGS):
        series = series * (series + 2)
    series, power = series + 1, k.astype(int)
    return DoubleDouble(np.ldexp(series.high, power), np.ldexp(series.low, power))


def _sin(a: DoubleDouble) -> DoubleDouble:
    """For angles within a turn: the series at a / 3^5, and then sin 3x = 3 sin x - 4 sin^3 x."""
    small, series = a / 3**5, DoubleDouble(1.0)
    for order in range(2 * _TERMS, 0, -2):
        series = 1 - series * small * small / (order * (order + 1))
    series = series * small
    for _ in range(5):
        series = series * (3 - 4 * series * series)
    return _exactly(series)


def _minimum(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    return DoubleDouble(np.minimum(a.high, b.high), np.where(a.high <= b.high, a.low, b.low))


def _total(terms: DoubleDouble) -> DoubleDouble:
    """The sum along the first axis, by pairs. It overwrites the terms."""
    if not len(terms):
        return DoubleDouble(np.zeros(terms.shape[1:]))
    while half := len(terms) // 2:
        terms[:half] = terms[:half] + terms[-half:]
        terms = terms[:-half]
    return terms[0]


def _vecdot(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    terms = _multiply(a, b)
    return _total(DoubleDouble(np.moveaxis(terms.high, -1, 0), np.moveaxis(terms.low, -1, 0)))


_UFUNCS: dict[np.ufunc, Callable[..., DoubleDouble]] = {
    np.add: _add,
    np.subtract: lambda a, b: _add(a, -b),
    np.negative: lambda a: DoubleDouble(-a.high, -a.low),
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: lambda a, count: reduce(_multiply, [a] * int(count.high)),  # whole and positive
    np.sqrt: _sqrt,
    np.exp: _exp,
    np.sin: _sin,
    np.fmod: lambda a, b: DoubleDouble(np.fmod(a.high, b.high)) + a.low,
    np.minimum: _minimum,
    np.vecdot: _vecdot,
    np.matmul: lambda vector, matrix: _total(vector[:, None] * matrix),
}
