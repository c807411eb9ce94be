"""What an expression can evaluate to, besides an `Array`, and the operations from which graphs are made."""

from __future__ import annotations

import inspect
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeGuard, TypeVar

import numpy as np

from maxentdsl.errors import Span, SpecError
from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Axes, Axis, Data, Labels, take
from maxentdsl.semantics.values.trace import Applied, Traced, plain, rough, traced

Indices: TypeAlias = Mapping[Axis, Array]
Result = TypeVar("Result", bound="Value")

NOWHERE = Axis(0)  # an empty axis of outcomes, on which a node's type and shape are found at no cost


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

    @property
    def traced(self) -> bool:
        return False

    def array(self) -> Array:
        """The array that can stand for it."""
        raise SpecError(f"a number is needed here, and this is {self.noun}")

    @abstractmethod
    def applied(self, operation: Operation, arguments: Sequence[Value], options: Mapping[str, Any]) -> Value | None:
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

    operation: Operation
    arguments: tuple[Value, ...]
    options: Mapping[str, Any]
    specimen: Array | Thing
    random: bool  # it has an unknown outside any E[...]
    expected: bool  # it has an E[...]
    span: Span | None = None

    @property
    def axes(self) -> Axes:
        return tuple(axis for axis in self.specimen.axes if axis is not NOWHERE)

    @cached_property
    def open(self) -> bool:
        """Whether it reads an entry of a tuple that has not yet been given values."""
        return "entry_of" in self.options or any(map(is_open, self.arguments))

    def rebuilt(self, arguments: list[Value]) -> Value:
        result = self.operation(*arguments, **self.options)
        if isinstance(result, Lazy) and result.span is None:
            result.span = self.span
        return result


Value: TypeAlias = Array | Lazy | Thing


class NeedsSolution(SpecError):
    """Something that a report may do, met before the solution exists."""


class Over(Enum):
    """What an operation sums, or takes an extreme, over."""

    ARGUMENTS = auto()
    ITERATIONS = auto()  # of a loop; the node has the option `segments`
    COMPONENTS = auto()


class Curvature(Enum):
    CONVEX = auto()
    CONCAVE = auto()


EVERY, FIRST, SECOND = slice(None), slice(1), slice(1, 2)  # of an operation's arguments


@record
class Operation:
    """A function of known values, with the traits that the analyses of a graph read. Options go by keyword.

    Called with a `Lazy` argument, it builds a node. A linear one's rows follow from its traits: it `moves` components
    about, or it scales its one waiting argument by the known ones, and then perhaps sums `over` something.
    """

    function: Callable[..., Any]
    path: str  # `module:name`, by which it is pickled
    componentwise: bool = False
    linear: tuple[slice, ...] = ()  # each group of arguments in which it is linear while the others are known
    moves: bool = False  # each component of the result is a component of those arguments
    lists: bool = False  # the result is a vector of those arguments, so it commutes with componentwise operations
    over: Over | None = None
    accepts: slice | None = None  # arguments in which no number is a fault, if it is neither componentwise nor linear
    identity: float | None = None  # of a reduction over iterations, the item that changes nothing
    curvature: Curvature | None = None
    increasing: bool = False  # it never falls as an argument rises
    pieces: Callable[..., Sequence[Value]] | None = None  # of which it is the largest (convex) or the least (concave)
    partials: tuple[Callable[..., Data], ...] = ()  # if it is smooth, its derivative in each argument, on plain numbers
    smooth: bool = False  # it has no `partials`, but takes each iteration by itself and can be differenced
    steady: bool = False  # no small change in the numbers changes it
    factors: Callable[..., Sequence[Value]] | None = None  # the arguments at whose zeros it is 0
    kinks: Callable[..., Iterable[Value]] | None = None  # values that change sign where it jumps or bends

    def __call__(self, *arguments: Value, **options: Any) -> Value:
        for argument in arguments:
            if isinstance(argument, Elementwise) and (applied := argument.applied(self, arguments, options)):
                return applied
        waiting = [argument for argument in arguments if isinstance(argument, Lazy)]
        result = self.applied(list(map(specimen, arguments)), options)
        if not waiting:
            return result
        random, expected = any(lazy.random for lazy in waiting), any(lazy.expected for lazy in waiting)
        return Lazy(self, arguments, options, specimen(result), random, expected)

    def applied(self, arguments: Sequence[Value], options: Mapping[str, Any]) -> Value:
        """On known values. If some are traced, so is the result: by the operation's traits, or else as it comes."""
        function: Callable[..., Value] = self.function
        if not any(isinstance(each, Traced) or (isinstance(each, Elementwise) and each.traced) for each in arguments):
            return function(*arguments, **options)
        arguments = [each.array() if isinstance(each, Elementwise) else each for each in arguments]
        if not (self.linear or self.partials or self.smooth or self.steady or self.increasing):
            result, causes = function(*arguments, **options), [a for a in arguments if isinstance(a, Traced)]
            return rough(result, causes) if type(result) is Array else result
        result = function(*(plain(each) if isinstance(each, Array) else each for each in arguments), **options)
        if self.steady or not isinstance(result, Array):
            return result
        return traced(result, Applied(self, arguments, options, result))

    @property
    def bilinear(self) -> bool:
        return self.linear == (FIRST, SECOND)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.path,)


class Constructor(Operation, Generic[Result]):
    """An operation that builds its own node, as a leaf does."""

    def __call__(self, *arguments: Value, **options: Any) -> Result:
        result: Result = self.function(*arguments, **options)
        return result


def operation(**traits: Any) -> Callable[[Callable[..., Value]], Operation]:
    return lambda function: Operation(function, f"{function.__module__}:{function.__name__}", **traits)


def constructor(function: Callable[..., Result]) -> Constructor[Result]:
    return Constructor(function, f"{function.__module__}:{function.__name__}")


def applies(value: Value | None, operation: Operation) -> TypeGuard[Lazy]:
    """Whether the value is a node of this operation."""
    return isinstance(value, Lazy) and value.operation is operation


def is_open(value: Value) -> TypeGuard[Lazy]:
    return isinstance(value, Lazy) and value.open


def specimen(value: Value) -> Array | Thing:
    return value.specimen if isinstance(value, Lazy) else value


def blank(axes: Axes, dims: tuple[Labels, ...] = ()) -> Array:
    """The specimen of a numeric unknown."""
    return Array(np.zeros((0, *(axis.size for axis in axes), *(dim.size for dim in dims))), (NOWHERE, *axes), dims)


def dims_of(value: Value) -> tuple[Labels, ...]:
    known = specimen(value)
    return known.dims if isinstance(known, Array) else ()


def postponed(function: Callable[[Value], Value], value: Value, *, linear: bool = False) -> Value:
    """`function(value)`, which must be numbers of the value's shape, once no entry of a tuple is open in the value."""
    if not is_open(value):
        return function(value)
    later = Constructor[Value](lambda each: postponed(function, each, linear=linear), "", linear=(FIRST,) * linear)
    return Lazy(later, (value,), {}, blank(value.axes, dims_of(value)), random=False, expected=False)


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


def is_traced(value: Value) -> bool:
    """Whether it, or a constant in its graph, depends on a sample."""
    return any(isinstance(specimen(node), Traced) for node in walk(value))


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
    if is_open(value):
        raise SpecError(f"{role} cannot depend on the entries of a tuple", value.span)
    if isinstance(value, Lazy):
        error = SpecError if value.random else NeedsSolution
        raise error(f"{role} must be a constant, and this depends on an unknown", value.span)
    if not isinstance(value, Array):
        raise SpecError(f"{role} cannot be {describe(value)}")
    return value
