"""Where names are looked up."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

from maxentdsl.errors import Span, SpecError
from maxentdsl.records import record
from maxentdsl.semantics.posterior.beliefs import Beliefs, Fitted
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.graph import Indices, Lazy, NeedsSolution, Value, lift
from maxentdsl.semantics.values.multiplicities import Multiplicities
from maxentdsl.semantics.variables.designs import Design
from maxentdsl.syntax import tree

Memo: TypeAlias = dict[Hashable, tuple[Value, int]]  # values, each with the attributes that it has read


class Sampling(Protocol):
    def error(self, estimate: Array, call: Span, cluster: Value | None) -> tuple[Array, float]:
        """The standard error, and its degrees of freedom."""


class Stages(Protocol):
    def solved(self, expression: tree.Expr, scope: Scope) -> Value: ...


@dataclass(eq=False)
class Context:
    """What all the statements of a spec share."""

    builtins: Mapping[str, Value]
    declared: dict[str, tuple[int, Value]] = field(default_factory=dict)  # each with its statement's position
    priors: Beliefs = field(default_factory=Beliefs)
    fitted: Fitted | None = None
    multipliers: Mapping[str, Array] = field(default_factory=dict)
    named: Memo = field(default_factory=dict)  # named expressions, once evaluated
    warnings: dict[str, None] = field(default_factory=dict)
    resolution: int = 0  # of the quadrature of a Softmax on an interval
    observed_ranges: dict[Any, tuple[float, float]] = field(default_factory=dict)  # of each such Softmax
    reshaped: bool = False  # an unknown that was used as a number has turned out to be a vector
    reused: bool = False  # `once` has handed out a graph again, so uses of its unknowns went uncounted
    steps: int = 0
    attributes: int = 0  # how often one of a fitted model has been read
    multiplicities: Multiplicities = field(default_factory=Multiplicities)
    designs: dict[str, Design] = field(default_factory=dict)
    sampling: Sampling | None = None  # with a solution
    stages: Stages | None = None
    traces: int = 0  # how often an expression has had a traced value
    asked: bool = False  # the expression being evaluated has read a solution that is traced

    def scope(self, position: int) -> Scope:
        """The scope of a statement, with a fresh budget of steps."""
        self.steps = 0
        return Scope(self, position, self.fitted)

    def once(self, memo: Memo, key: Hashable, compute: Callable[[], Value]) -> Value:
        before = self.attributes
        if key in memo:
            self.reused |= isinstance(memo[key][0], Lazy)
        else:
            value = compute()
            memo[key] = value, min(self.attributes - before, 1)
        value, read = memo[key]
        self.attributes = before + read
        return value


@record
class Scope:
    """Local names, over those declared above a statement. With no `beliefs`, expectations wait for the solution.

    The names of `parent` are lifted by `indices` when they are first used.
    """

    context: Context
    position: int
    beliefs: Beliefs | None
    names: dict[str, Value] = field(default_factory=dict)
    parent: Scope | None = None
    indices: Indices = field(default_factory=dict)
    calls: Memo | None = None  # within a definition: the latest calls since the outermost one began

    def within(self, indices: Indices, names: Mapping[str, Value] | None = None) -> Scope:
        return replace(self, names=dict(names or {}), parent=self, indices=indices)

    def local(self, name: str) -> Value | None:
        if name not in self.names and self.parent and (found := self.parent.local(name)) is not None:
            self.names[name] = lift(found, self.indices)
        return self.names.get(name)

    def local_names(self) -> set[str]:
        return set(self.names) | (self.parent.local_names() if self.parent else set())

    def lookup(self, name: str) -> Value:
        if (found := self.local(name)) is not None:
            return found
        position, value = self.context.declared.get(name, (self.position, None))
        if value is not None and position < self.position:
            return value
        if name not in self.context.builtins:
            raise SpecError(f"`{name}` is not declared")
        return self.context.builtins[name]

    def solved(self, what: str, hint: str | None = None) -> Expectations:
        if self.beliefs is None:
            raise NeedsSolution(f"{what} depends on the solution, so only a report can use it", hint=hint)
        self.context.asked |= self.beliefs.traced and isinstance(self.beliefs, Fitted)
        return Expectations(self.beliefs)
