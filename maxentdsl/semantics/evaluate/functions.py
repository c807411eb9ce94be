"""What can be called: a spec's own definitions, built-in functions and the caller's Python functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Labels, count, sizes, union
from maxentdsl.semantics.values.frames import Row
from maxentdsl.semantics.values.graph import EVERY, Lazy, NeedsSolution, Value, operation
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.syntax import tree

REMEMBERED = 64  # of the latest calls, whose values may be whole columns


def bind(name: str, signature: inspect.Signature, node: tree.Call) -> inspect.BoundArguments:
    """The call's argument expressions, by parameter."""
    try:
        return signature.bind(*node.arguments, **{keyword.name: value for keyword, value in node.keywords})
    except TypeError:
        shown = [
            f"{each.name}..."
            if each.kind is each.VAR_POSITIONAL
            else each.name + " = ..." * (each.default is not each.empty)
            for each in signature.parameters.values()
        ]
        raise SpecError(f"this call does not fit `{name}({', '.join(shown)})`") from None


@record
class Builtin(Entity):
    """A function of evaluated arguments. A `special` one gets the scope, and its arguments as syntax."""

    name: str
    function: Callable[..., Value]
    special: bool = False

    @property
    def noun(self) -> str:
        return f"the function `{self.name}`"

    @cached_property
    def signature(self) -> inspect.Signature:
        parameters = list(inspect.signature(self.function).parameters.values())
        return inspect.Signature(parameters[self.special :])

    def call(self, node: tree.Call, scope: Scope) -> Value:
        bound = bind(self.name, self.signature, node)
        if self.special:
            return self.function(scope, *bound.args, **bound.kwargs)
        keywords = {name: evaluate(each, scope) for name, each in bound.kwargs.items()}
        return self.function(*(evaluate(each, scope) for each in bound.args), **keywords)

    def index(self, node: tree.Index, scope: Scope) -> Value:
        raise SpecError(f"{self.noun} takes round brackets", hint=f"Write `{self.name}(...)`.")


@record
class Defined(Entity):
    """A feature, discriminant, model or prediction. Its body sees the names declared above it."""

    definition: tree.Definition
    position: int

    @property
    def noun(self) -> str:
        return (
            f"the {self.definition.kind.replace('predict', 'prediction')} `{self.definition.name.name}`, not yet called"
        )

    def read(self, scope: Scope) -> Value:
        if self.definition.parameters is not None:
            return self
        return scope.context.once(scope.context.named, (self, scope.beliefs), lambda: self.apply([], scope))

    def call(self, node: tree.Call, scope: Scope) -> Value:
        name, parameters = self.definition.name.name, self.definition.parameters
        if parameters is None:
            value = self.read(scope)
            if not node.arguments and not node.keywords:
                return value
            if not isinstance(value, Entity):
                raise SpecError(f"`{name}` takes no arguments")
            return value.call(node, scope)
        names = [parameter.name for parameter in parameters]
        given = dict(zip(names, node.arguments, strict=False)) | {key.name: value for key, value in node.keywords}
        optional = names[1:] if self.definition.kind == "predict" else []
        if len(given) < len(node.arguments) + len(node.keywords) or {*given, *optional} != set(names):
            raise SpecError(f"this call does not fit `{name}({', '.join(names)})`")
        # A repeated call is not made again, or a chain of features that each use the last twice would explode.
        once, calls = scope.context.once, {} if scope.calls is None else scope.calls

        def value_of_call() -> Value:
            arguments = [evaluate(given[each], scope) for each in names if each in given]
            return once(calls, (self, scope.beliefs, *arguments), lambda: self.apply(arguments, scope))

        value = once(calls, (scope, node.span.text), value_of_call)
        for key in list(calls)[:-REMEMBERED]:
            del calls[key]
        return value

    def apply(self, arguments: list[Value], scope: Scope) -> Value:
        names = [parameter.name for parameter in self.definition.parameters or ()]
        if len(arguments) < len(names):  # a prediction's whole table is by default its row's own
            if not isinstance(arguments[0], Row):
                raise SpecError(f"this call does not fit `{self.definition.name.name}({', '.join(names)})`")
            arguments = [*arguments, arguments[0].frame]
        local = dict(zip(names, arguments, strict=True))
        calls = {} if scope.calls is None else scope.calls
        return evaluate(self.definition.body, Scope(scope.context, self.position, scope.beliefs, local, calls=calls))


@record
class Reported(Entity):
    """A report, which is a constant wherever it is used."""

    statement: tree.Report
    position: int

    noun = "a report"

    def read(self, scope: Scope) -> Value:
        context, own = scope.context, Scope(scope.context, self.position, scope.context.fitted)
        value = context.once(context.named, self, lambda: evaluate(self.statement.value, own))
        if isinstance(value, Lazy) and value.random:
            hint = "Report `E[...]`, `P[...]`, `Var[...]` or a `quantile` of it."
            raise SpecError("this is random, so it has no single value to report", self.statement.value.span, hint)
        if isinstance(value, Lazy):
            raise NeedsSolution(f"`{self.statement.name.name}` depends on the solution, so only a report can use it")
        return value


@operation(accepts=EVERY)
def python_call(*arguments: Value, name: str, function: Callable[..., Any]) -> Array:
    """The function gets each argument with one leading dimension for all the iterations, and returns the same."""
    arrays = [operand(argument) for argument in arguments]
    axes = union(*(array.axes for array in arrays))
    size = count(axes)
    inputs = [Array(array.scalars(), array.axes, array.dims).flat(axes) for array in arrays]
    if not size:  # only the shape of its value is wanted
        inputs = [
            np.full((1, *a.shape), a.levels.items[0] if a.levels else 1.0, x.dtype)
            for a, x in zip(arrays, inputs, strict=True)
        ]
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*inputs), float)
    except Exception as error:
        raise SpecError(f"the Python function `{name}` failed: {type(error).__name__}: {error}") from error
    if not arrays or (not axes and result.shape[:1] != (1,)):
        result = result[None]
    if result.shape[:1] != (max(size, 1),):
        raise SpecError(f"the Python function `{name}` got {size} values and returned an array of shape {result.shape}")
    shape = result.shape[1:]
    return Array(result[:size].reshape(sizes(axes) + shape), axes, tuple(map(Labels, shape))).inheriting(*arrays)


def python_function(name: str, function: Callable[..., Any]) -> Builtin:
    return Builtin(name, lambda *arguments: python_call(*arguments, name=name, function=function))
