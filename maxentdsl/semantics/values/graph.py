"""What an expression can evaluate to, besides an `Array`."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from maxentdsl.errors import Span, SpecError
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, take

Indices: TypeAlias = Mapping[Axis, Array]

NOWHERE = Axis(0)  # the outcomes on which a specimen is computed: none


class Thing(ABC):
    """A value that is not an array: a row, a table, a model, a function."""

    @property
    @abstractmethod
    def noun(self) -> str: ...

    @property
    def axes(self) -> Axes:
        return ()

    def taken(self, indices: Indices) -> Thing:
        return self


class Elementwise(Thing):
    """A collection that is no array, and applies operations to its elements itself."""

    @abstractmethod
    def applied(
        self, operation: Callable[..., Value], arguments: Sequence[Value], options: Mapping[str, Any]
    ) -> Value | None:
        """An operation that has this among its arguments, unless that is left to the operation."""


class Scattered(Elementwise):
    """`[item for ... where mask]` over rows that stay in the parts of a partitioned table."""

    item: Value
    mask: Value | None

    @property
    @abstractmethod
    def blank(self) -> Value:
        """An ordinary collection of the same type, with no elements."""

    @abstractmethod
    def entered(self) -> Scattered:
        """The same elements, with an `item` that can be a new loop's variable."""

    @abstractmethod
    def holding(self, item: Value, mask: Value | None) -> Scattered:
        """The list that such a loop makes."""

    @abstractmethod
    def reduced(self, value: Value, function: np.ufunc) -> Value:
        """The sum, minimum or maximum of a value over such a loop, whatever the mask."""

    @abstractmethod
    def distinct(self) -> Array:
        """A vector with each value at least once."""


def undistributed(what: str, hint: str | None = None) -> SpecError:
    return SpecError(f"{what} cannot run on a partitioned table", hint=hint)


@dataclass(eq=False)
class Lazy:
    """An operation that waits for the unknowns: a node of an expression graph.

    `specimen` is its result on no outcomes at all, which has the right type, shape and labels.
    """

    operation: Callable[..., Any]
    arguments: tuple[Value, ...]
    options: Mapping[str, Any]
    specimen: Array | Thing
    random: bool  # it has an unknown outside any E[...]
    expected: bool  # it has an E[...]
    span: Span | None = None

    @property
    def axes(self) -> Axes:
        return tuple(axis for axis in self.specimen.axes if axis is not NOWHERE)

    def rebuilt(self, arguments: list[Value]) -> Value:
        result: Value = self.operation(*arguments, **self.options)
        if isinstance(result, Lazy) and result.span is None:
            result.span = self.span
        return result


Value: TypeAlias = Array | Lazy | Thing


class NeedsSolution(SpecError):
    """Something that a report may do, met before the solution exists."""


def deferrable(function: Callable[..., Value]) -> Callable[..., Value]:
    """An operation on known values, which builds a `Lazy` node if an argument is one. Options go by keyword."""

    @functools.wraps(function)
    def operation(*arguments: Value, **options: Any) -> Value:
        for argument in arguments:
            if isinstance(argument, Elementwise) and (applied := argument.applied(operation, arguments, options)):
                return applied
        waiting = [argument for argument in arguments if isinstance(argument, Lazy)]
        if not waiting:
            return function(*arguments, **options)
        result = specimen(function(*map(specimen, arguments), **options))
        random, expected = any(lazy.random for lazy in waiting), any(lazy.expected for lazy in waiting)
        return Lazy(operation, arguments, options, result, random, expected)

    return operation


def specimen(value: Value) -> Array | Thing:
    return value.specimen if isinstance(value, Lazy) else value


def blank(axes: Axes, dims: tuple[Labels, ...] = ()) -> Array:
    """The specimen of a numeric unknown."""
    return Array(np.zeros((0, *(axis.size for axis in axes), *(dim.size for dim in dims))), (NOWHERE, *axes), dims)


def dims_of(value: Value) -> tuple[Labels, ...]:
    known = specimen(value)
    return known.dims if isinstance(known, Array) else ()


def rewrite(value: Value, rule: Callable[[Value], Value | None]) -> Value:
    """The graph with each topmost node that `rule` answers for replaced, and all above it computed again."""
    done: dict[int, Value] = {}

    def visit(node: Value) -> Value:
        if id(node) not in done:
            result = rule(node)
            if result is None and isinstance(node, Lazy):
                result = node.rebuilt([visit(argument) for argument in node.arguments])
            done[id(node)] = node if result is None else result
        return done[id(node)]

    try:
        return visit(value)
    finally:
        done.clear()  # `visit` refers to itself, and the cycle would keep large arrays alive


def walk(value: Value, below: Callable[[Lazy], Sequence[Value]] = lambda node: node.arguments) -> Iterator[Value]:
    """Every node of the graph that `below` leads to, once."""
    seen, stack = set(), [value]
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            if isinstance(node, Lazy):
                stack.extend(reversed(below(node)))


def lift(value: Value, indices: Indices) -> Value:
    """`take` for any value. In a graph it sinks to the constants at the leaves."""

    def rule(node: Value) -> Value | None:
        if isinstance(node, Array):
            return take(node, indices)
        if isinstance(node, Thing):
            return node.taken(indices)
        return None if any(axis in indices for axis in node.axes) else node

    return rewrite(value, rule) if indices else value


def describe(value: Value) -> str:
    known = specimen(value)
    if isinstance(known, Thing):
        return known.noun
    if len(known.dims) == 1:
        return f"a vector of {known.shape[0]}"
    if known.dims:
        return f"a {' by '.join(map(str, known.shape))} matrix"
    return "a number" if known.levels is None else "a text"


def known_array(value: Value, role: str) -> Array:
    """The value as an array that does not wait for the unknowns."""
    if isinstance(value, Lazy):
        error = SpecError if value.random else NeedsSolution
        raise error(f"{role} must be a constant, and this depends on an unknown", value.span)
    if not isinstance(value, Array):
        raise SpecError(f"{role} cannot be {describe(value)}")
    return value
