"""Operations on each component: arithmetic, comparison, logic and choice."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.numerics.special import digamma, gammaln
from maxentdsl.semantics.values import value_labels
from maxentdsl.semantics.values.array import Array, Data, Labels, faults_of, number, show, union
from maxentdsl.semantics.values.faults import merge
from maxentdsl.semantics.values.frames import Row, identities
from maxentdsl.semantics.values.graph import (
    EVERY,
    FIRST,
    SECOND,
    Curvature,
    Elementwise,
    Operation,
    Over,
    Value,
    describe,
    operation,
)
from maxentdsl.semantics.values.sparse_data import as_data
from maxentdsl.semantics.values.text_keys import coded, common, in_terms_of, keys, listing, locate, numeric
from maxentdsl.semantics.values.trace import Traced, rough

ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}

componentwise = functools.partial(operation, componentwise=True)
extreme = functools.partial(operation, increasing=True, pieces=lambda *values: values)


def operand(value: Value) -> Array:
    if isinstance(value, Elementwise):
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
        dims = tuple(
            max(each, key=lambda labels: (labels.keyed, bool(labels.lineage), bool(labels.make))) for each in rivals
        )
        for dim, labels in enumerate(dims):
            arrays = [by_label(array, dim, labels) if array.dims else array for array in arrays]
    for array in shaped:
        if array.shape != shaped[0].shape:
            raise SpecError(f"{describe(shaped[0])} cannot be combined with {describe(array)}")
    axes = union(*(array.axes for array in arrays))
    saving = max(array.saving for array in arrays)
    return [array.on(axes, dims, saving) for array in arrays]


def combine(function: Callable[..., Data], values: Sequence[Value]) -> Array:
    arrays = meet(values)
    with np.errstate(all="ignore"):
        data = as_data(function(*(array.data for array in arrays)))
    result = Array(data, arrays[0].axes, arrays[0].dims, None, merge(data.shape, *(array.faults for array in arrays)))
    causes = [array for array in arrays if isinstance(array, Traced)]
    return rough(result, causes) if causes else result


def compute(function: Callable[..., Data], *values: Value) -> Array:
    return combine(function, [numeric(operand(value)) for value in values])


def differences(*values: Value, **_: Any) -> list[Value]:
    """Of every two; a comparison or an extreme changes where one of them is 0."""
    return list(itertools.starmap(subtract, itertools.combinations(values, 2)))


def zero_at_integers(value: Value) -> list[Value]:
    return [sin(multiply(number(np.pi), value))]


@componentwise(linear=(EVERY,), over=Over.ARGUMENTS, increasing=True)
def add(*terms: Value) -> Array:
    return compute(lambda *data: functools.reduce(np.add, data), *terms)


@componentwise(linear=(FIRST, SECOND), factors=lambda *sides: sides, partials=(lambda a, b: b, lambda a, b: a))
def multiply(left: Value, right: Value) -> Array:
    return compute(np.multiply, left, right)


@componentwise(linear=(FIRST,), factors=lambda a, b: [a], partials=(lambda a, b: 1 / b, lambda a, b: -a / b**2))
def divide(left: Value, right: Value) -> Array:
    return compute(np.divide, left, right)


@componentwise(kinks=lambda left, right: zero_at_integers(divide(left, right)))
def modulo(left: Value, right: Value) -> Array:
    return compute(np.mod, left, right)


@componentwise(partials=(lambda a, b: b * a ** (b - 1), lambda a, b: a**b * np.log(a)))
def power(base: Value, exponent: Value) -> Array:
    return compute(np.power, base, exponent)


def negate(value: Value) -> Value:
    return multiply(number(-1), value)


def subtract(left: Value, right: Value) -> Value:
    return add(left, negate(right))


def elementary(name: str, function: Callable[[Data], Data], *partials: Callable[..., Data], **traits: Any) -> Operation:
    """A function of one number, which this module holds under `name`."""
    return Operation(lambda x: compute(function, x), f"{__name__}:{name}", True, partials=partials, **traits)


exp = elementary("exp", np.exp, np.exp, increasing=True, curvature=Curvature.CONVEX)
log = elementary("log", np.log, np.reciprocal, increasing=True, curvature=Curvature.CONCAVE)
sqrt = elementary("sqrt", np.sqrt, lambda x: 0.5 / x**0.5, increasing=True, curvature=Curvature.CONCAVE)
cos = elementary("cos", np.cos, lambda x: -np.sin(x))
sin = elementary("sin", np.sin, np.cos)
tanh = elementary("tanh", np.tanh, lambda x: np.cosh(x) ** -2, increasing=True)
lgamma = elementary("lgamma", gammaln, digamma)
sign = elementary("sign", np.sign, kinks=lambda x: [x], increasing=True)
floor = elementary("floor", np.floor, kinks=zero_at_integers, increasing=True)
absolute = elementary(
    "absolute", np.abs, np.sign, kinks=sign.kinks, curvature=Curvature.CONVEX, pieces=lambda x: (x, negate(x))
)
FUNCTIONS = {
    "exp": exp, "log": log, "sqrt": sqrt, "abs": absolute, "sign": sign,
    "sin": sin, "cos": cos, "tanh": tanh, "floor": floor, "lgamma": lgamma,
}  # fmt: skip


@extreme(componentwise=True, over=Over.ARGUMENTS, curvature=Curvature.CONVEX, kinks=differences)
def maximum(*values: Value) -> Array:
    return compute(lambda *data: functools.reduce(np.maximum, data), *values)


@extreme(componentwise=True, over=Over.ARGUMENTS, curvature=Curvature.CONCAVE, kinks=differences)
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
    same = combine(np.equal, keyed if sides[0] is left else keyed[::-1])
    if by_code := value_labels.by_code(*sides):
        return combine(np.logical_or, [same, combine(np.equal, by_code if sides[0] is left else by_code[::-1])])
    return same


@componentwise(kinks=differences)
def ordered(left: Value, right: Value, *, operator: str) -> Array:
    """Numbers by value; two texts, unless all spell numbers, alphabetically, which suits ISO dates."""
    sides = [operand(left), operand(right)]
    sides = [in_terms_of(side, other) if side.levels else side for side, other in (sides, sides[::-1])]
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
    yes, no = operand(then), operand(otherwise)
    test, yes, no = meet([truth(condition), *common([in_terms_of(yes, no), in_terms_of(no, yes)])])
    faults = faults_of(lambda own, *branches: np.where(own != 0, own, np.where(test.data, *branches)), test, yes, no)
    return Array(np.where(test.data, yes.data, no.data), test.axes, test.dims, yes.levels, faults)


@componentwise(factors=lambda *sides: sides)
def both(left: Value, right: Value) -> Value:
    return choose(left, truth(right), Array(np.asarray(False)))


@componentwise()
def either(left: Value, right: Value) -> Value:
    return choose(left, Array(np.asarray(True)), truth(right))


@componentwise(steady=True)
def missing(value: Value) -> Array:
    array = operand(value)
    others = faults_of(lambda codes: np.maximum(codes, 0), array)
    return Array(np.asarray(array.codes < 0), array.axes, array.dims, None, others)
