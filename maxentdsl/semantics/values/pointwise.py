"""Operations on each component: arithmetic, comparison, logic and choice."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.numerics.special import gammaln
from maxentdsl.semantics.values.array import Array, Data, Labels, number, show, union
from maxentdsl.semantics.values.faults import merge, recoded
from maxentdsl.semantics.values.frames import Row, identities
from maxentdsl.semantics.values.graph import (
    EVERY,
    FIRST,
    SECOND,
    Curvature,
    Operation,
    Over,
    Thing,
    Value,
    describe,
    operation,
)
from maxentdsl.semantics.values.text_keys import coded, common, keys, listing, locate, numeric

ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}

componentwise = functools.partial(operation, componentwise=True)


class Arrayable(Thing):
    """A value that can stand for an array."""

    def array(self) -> Array:
        raise NotImplementedError


def operand(value: Value) -> Array:
    if isinstance(value, Arrayable):
        return value.array()
    if not isinstance(value, Array):
        hint = f"Take one of its fields: {listing(value.names)}." if isinstance(value, Row) else None
        raise SpecError(f"a number is needed here, and this is {describe(value)}", hint=hint)
    return value


def by_label(array: Array, dim: int, labels: Labels) -> Array:
    """The array with one dimension put in the order of `labels`, if both are distinct text values."""
    own = array.dims[dim]
    if own is labels or not (own.keyed and labels.keyed) or own.texts == labels.texts:
        return array
    mine, theirs = set(own.texts), set(labels.texts)
    if len(mine) < own.size or len(theirs) < labels.size:
        return array
    if mine != theirs:
        sides = [f"only the {side} has {listing(sorted(only))}" for side, only in
                 (("first", theirs - mine), ("second", mine - theirs)) if only]  # fmt: skip
        raise SpecError(f"these vectors meet by label, and their labels differ: {'; '.join(sides)}")
    order = locate([(labels.values, own.values)])
    dims = (*array.dims[:dim], labels, *array.dims[dim + 1 :])
    return array.arranged(lambda data: data.take(order, len(array.axes) + dim), array.axes, dims)


def meet(values: Sequence[Value]) -> list[Array]:
    """The values broadcast to the same iterations and components."""
    arrays = [operand(value) for value in values]
    shaped = [array for array in arrays if array.dims]
    dims: tuple[Labels, ...] = ()
    if shaped and all(len(array.dims) == len(shaped[0].dims) for array in shaped):
        rivals = zip(*(array.dims for array in shaped), strict=True)
        dims = tuple(max(each, key=lambda labels: (labels.keyed, labels.make is not None)) for each in rivals)
        for dim, labels in enumerate(dims):
            arrays = [by_label(array, dim, labels) if array.dims else array for array in arrays]
    for array in shaped:
        if array.shape != shaped[0].shape:
            raise SpecError(f"{describe(shaped[0])} cannot be combined with {describe(array)}")
    axes = union(*(array.axes for array in arrays))
    return [array.on(axes, dims) for array in arrays]


def combine(function: Callable[..., Data], values: Sequence[Value]) -> Array:
    arrays = meet(values)
    with np.errstate(all="ignore"):
        data = np.asarray(function(*(array.data for array in arrays)))
    return Array(data, arrays[0].axes, arrays[0].dims, None, merge(data.shape, *(array.faults for array in arrays)))


def compute(function: Callable[..., Data], *values: Value) -> Array:
    return combine(function, [numeric(operand(value)) for value in values])


def differences(*values: Value, **_: Any) -> list[Value]:
    return list(itertools.starmap(subtract, itertools.combinations(values, 2)))


def zero_at_integers(value: Value) -> list[Value]:
    return [sin(multiply(number(np.pi), value))]


@componentwise(linear=(EVERY,), over=Over.ARGUMENTS)
def add(*terms: Value) -> Array:
    return compute(lambda *data: functools.reduce(np.add, data), *terms)


@componentwise(linear=(FIRST, SECOND), factors=lambda *sides: sides)
def multiply(left: Value, right: Value) -> Array:
    return compute(np.multiply, left, right)


@componentwise(
    linear=(FIRST,), factors=lambda top, _: [top], advice="Multiply out: `E[a] / E[b] == c` is `E[a] == c * E[b]`."
)
def divide(left: Value, right: Value) -> Array:
    return compute(np.divide, left, right)


@componentwise(kinks=lambda left, right: zero_at_integers(divide(left, right)))
def modulo(left: Value, right: Value) -> Array:
    return compute(np.mod, left, right)


@componentwise()
def power(base: Value, exponent: Value) -> Array:
    if isinstance(exponent, Array) and exponent.data.ndim == 0 and not exponent.levels and not exponent.faults:
        return compute(lambda data: data ** float(exponent.data), base)  # numpy squares much faster than it powers
    return compute(np.power, base, exponent)


def negate(value: Value) -> Value:
    return multiply(number(-1), value)


def subtract(left: Value, right: Value) -> Value:
    return add(left, negate(right))


def elementary(name: str, function: Callable[[Data], Data], **traits: Any) -> Operation:
    """A function of one number, which this module holds under `name`."""
    advice = "Apply the inverse function to the other side instead."
    return Operation(lambda x: compute(function, x), f"{__name__}:{name}", componentwise=True, advice=advice, **traits)


exp = elementary("exp", np.exp)
log = elementary("log", np.log)
sqrt = elementary("sqrt", np.sqrt)
sin = elementary("sin", np.sin)
cos = elementary("cos", np.cos)
tanh = elementary("tanh", np.tanh)
lgamma = elementary("lgamma", gammaln)
sign = elementary("sign", np.sign, kinks=lambda x: [x])
floor = elementary("floor", np.floor, kinks=zero_at_integers)
absolute = elementary("absolute", np.abs, kinks=sign.kinks, curvature=Curvature.CONVEX, pieces=lambda x: (x, negate(x)))
FUNCTIONS = {
    "exp": exp, "log": log, "sqrt": sqrt, "abs": absolute, "sign": sign,
    "sin": sin, "cos": cos, "tanh": tanh, "floor": floor, "lgamma": lgamma,
}  # fmt: skip


@componentwise(over=Over.ARGUMENTS, curvature=Curvature.CONVEX, kinks=differences)
def maximum(*values: Value) -> Array:
    return compute(lambda *data: functools.reduce(np.maximum, data), *values)


@componentwise(over=Over.ARGUMENTS, curvature=Curvature.CONCAVE, kinks=differences)
def minimum(*values: Value) -> Array:
    return compute(lambda *data: functools.reduce(np.minimum, data), *values)


@componentwise(kinks=differences)
def equal(left: Value, right: Value) -> Value:
    if isinstance(left, Row) and isinstance(right, Row):
        return functools.reduce(both, (equal(*pair) for pair in identities(left, right)))
    sides = sorted((operand(left), operand(right)), key=lambda array: -array.data.size)
    if not (sides[0].levels or sides[1].levels):
        return combine(np.equal, [left, right])
    sought, known, _ = keys(*sides)
    keyed = [replace(side, data=np.asarray(key), levels=None) for side, key in zip(sides, (sought, known), strict=True)]
    return combine(np.equal, keyed if sides[0] is left else keyed[::-1])


@componentwise(kinks=differences)
def ordered(left: Value, right: Value, *, operator: str) -> Array:
    """Numbers by value; two texts, unless all spell numbers, alphabetically, which suits ISO dates."""
    sides = [operand(left), operand(right)]
    levels = [side.levels for side in sides if side.levels and side.levels.textual]
    if len(levels) < 2 or any(np.isfinite(each.numbers).all() for each in levels):
        return compute(ORDERS[operator], *sides)
    sides = common(sides)
    ranks = np.append(np.argsort(np.argsort(np.array(list(map(show, coded(sides[0])[1].items))))), -1)
    return combine(ORDERS[operator], [replace(side, data=np.asarray(ranks[side.data]), levels=None) for side in sides])


def truth(value: Value) -> Array:
    array = operand(value)
    return combine(np.asarray, [array]) if array.data.dtype == bool else compute(lambda data: data != 0, array)


@componentwise()
def negation(value: Value) -> Array:
    return combine(np.logical_not, [truth(value)])


def is_zero(value: Value) -> bool:
    return isinstance(value, Array) and not (value.levels or value.faults or value.data.any())


@componentwise(linear=(slice(1, 3),), moves=True, factors=lambda *parts: parts[:2] if is_zero(parts[2]) else ())
def choose(condition: Value, then: Value, otherwise: Value) -> Value:
    """Only the branch that is taken passes on its faults."""
    if isinstance(then, Row) and isinstance(otherwise, Row):
        if then.frame is otherwise.frame and then.extra.keys() == otherwise.extra.keys():
            extra = {name: operand(choose(condition, then.extra[name], otherwise.extra[name])) for name in then.extra}
            return replace(then, index=operand(choose(condition, then.index, otherwise.index)), extra=extra)
        raise SpecError("the two rows of an `if` must come from one table and have the same fields")
    test, yes, no = meet([truth(condition), *common([operand(then), operand(otherwise)])])
    faults = None
    if test.faults or yes.faults or no.faults:
        first, *branches = (array.faults.codes if array.faults else np.int64(0) for array in (test, yes, no))
        codes = np.where(first != 0, first, np.where(test.data, *branches))
        faults = recoded(codes, (test.faults, yes.faults, no.faults))
    return Array(np.where(test.data, yes.data, no.data), test.axes, test.dims, yes.levels, faults)


@componentwise(factors=lambda *sides: sides)
def both(left: Value, right: Value) -> Value:
    return choose(left, truth(right), Array(np.asarray(False)))


@componentwise()
def either(left: Value, right: Value) -> Value:
    return choose(left, Array(np.asarray(True)), truth(right))


@componentwise()
def missing(value: Value) -> Array:
    array = operand(value)
    if array.faults is None:
        return Array(np.zeros(array.data.shape, bool), array.axes, array.dims)
    codes = array.faults.codes
    return Array(np.asarray(codes < 0), array.axes, array.dims, None, recoded(np.maximum(codes, 0), [array.faults]))
