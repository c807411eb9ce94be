"""Each operation's derivative, from its traits: the change in its result, as operations on its arguments' changes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import Span, SpecError
from maxentdsl.numerics.differences import derivative
from maxentdsl.numerics.tolerances import TIED
from maxentdsl.semantics.values.array import Array, Axis, take
from maxentdsl.semantics.values.graph import Operation, Over, Value, operation
from maxentdsl.semantics.values.pointwise import add, compute, exp, multiply, operand, subtract
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.trace import Applied, plain
from maxentdsl.semantics.values.vectors import pick
from maxentdsl.semantics.variables.reductions import total
from maxentdsl.solve.response import REPLICATES_HINT


def no_derivative(span: Span | None, what: str = "this") -> SpecError:
    return SpecError(
        f"{what} has no derivative in the sample's weights, so `se` cannot linearise it", span, REPLICATES_HINT
    )


def change(step: Applied, values: Sequence[Value], changes: Mapping[int, Value], at_kinks: float) -> Value:
    """The step's directional derivative, given the `changes` of some arguments, by position.

    Where pieces of a `max` or `min` tie, the slope is `at_kinks` times their mean slope: NaN marks it as undefined.
    """
    applied, terms, rest = step.operation, [], dict(changes)
    for group in applied.linear:
        members = range(len(values))[group]
        if own := {k: rest.pop(k) for k in members if k in rest}:
            arguments = [own.get(k) or zeros(each) if k in members else each for k, each in enumerate(values)]
            terms.append(applied(*arguments, **step.options))
    for k, moved in rest.items():
        terms += nonlinear(step, values, k, moved, at_kinks)
    return add(*terms) if len(terms) > 1 else terms[0]


def zeros(value: Value) -> Array:
    array = operand(value)
    return Array(np.broadcast_to(0.0, array.data.shape), array.axes, array.dims)


def nonlinear(step: Applied, values: Sequence[Value], k: int, moved: Value, at_kinks: float) -> Iterator[Value]:
    applied, options = step.operation, step.options
    if k < len(applied.partials):
        yield multiply(partial_of(*values[: len(applied.partials)], function=applied.partials[k]), moved)
    elif applied.smooth:
        for at in itertools.product(*map(range, operand(values[k]).shape)):
            component = reduce(pick, (Array(np.asarray(each)) for each in at), moved)
            yield multiply(slope(*values, of=applied, options=options, position=k, component=at), component)
    elif applied.over is Over.ARGUMENTS and applied.pieces:
        ties = [compute(is_tied, plain(operand(each)), step.result) for each in values]
        yield multiply(compute(lambda tie, count: shares(tie, count, at_kinks), ties[k], add(*ties)), moved)
    elif applied.over is Over.ITERATIONS and applied.increasing and not k:
        (item, slot), segments = values, options["segments"]
        every = Axis(len(segments.counts))

        def shared(reduction: Operation, value: Value) -> Array:
            """What the reduction makes of each iteration's segment."""
            found = operand(reduction(value, every.positions, segments=segments))
            return take(found, {every: Array(segments.owners, (segments.axis,))})

        if applied.pieces:
            tied = compute(is_tied, plain(operand(item)), plain(shared(applied, item)))
            share: Value = compute(lambda tie, count: shares(tie, count, at_kinks), tied, shared(total, tied))
        else:  # a log-sum-exp
            share = exp(subtract(item, shared(applied, item)))
        yield total(multiply(share, moved), slot, segments=segments)
    else:
        raise no_derivative(step.span)


def is_tied(piece: Floats, extreme: Floats) -> Floats:
    return 1.0 * np.isclose(piece, extreme, TIED, 0)


def shares(tied: Floats, count: Floats, at_kinks: float) -> Floats:
    return np.where(tied * count > 1, at_kinks / count, tied)


@operation(smooth=True)
def partial_of(*arguments: Value, function: Any) -> Array:
    return compute(function, *arguments)


@operation(smooth=True)
def slope(
    *arguments: Value, of: Operation, options: Mapping[str, Any], position: int, component: tuple[int, ...]
) -> Array:
    """A partial derivative by finite differences, in one component of one argument. A matrix stays symmetric."""
    argument, result = numeric(operand(arguments[position])), operand(of(*arguments, **options))
    direction = np.zeros(argument.shape)
    direction[component] += 0.5
    direction[component[::-1]] += 0.5
    own = argument.data[(slice(None),) * len(argument.axes) + component]
    unit = Array(np.asarray(np.maximum(np.abs(own), 1)), argument.axes)
    step = unit.on(argument.axes, argument.dims).data * direction

    def moved(by: float) -> Floats:
        shifted = [
            *arguments[:position],
            replace(argument, data=np.asarray(argument.data + by * step)),
            *arguments[position + 1 :],
        ]
        found = operand(of(*shifted, **options))
        return np.where(found.codes == 0, found.data, np.nan)

    return compute(np.divide, replace(result, data=derivative(moved)), unit)
