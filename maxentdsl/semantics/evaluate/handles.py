"""How a spec's text reaches an unknown: by its name, an index, a call or a dot."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, evaluate, plain_indices
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axes, Labels, take
from maxentdsl.semantics.values.graph import Indices, Lazy, Value, applies, describe, dims_of, rewrite
from maxentdsl.semantics.values.pointwise import by_label, operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import splice
from maxentdsl.semantics.variables.unknowns import (
    ConjugatePrior,
    Kind,
    NormalPrior,
    Space,
    Unknown,
    Variable,
    draw,
    leaves,
    log_density,
    process_value,
)
from maxentdsl.syntax import tree


@record
class Handle(Entity):
    """An unknown's name; with `member`, a GP or a Conjugate model of the family."""

    unknown: Unknown
    member: Array | None = None

    @property
    def noun(self) -> str:
        name = self.unknown.name
        if self.member is None:
            return f"the whole family `{name}`, which needs an index"
        return f"the function `{name}`, not yet called" if self.unknown.kind is Kind.PROCESS else f"the model `{name}`"

    @property
    def axes(self) -> Axes:
        return self.member.axes if self.member else ()

    def taken(self, indices: Indices) -> Handle:
        return replace(self, member=self.member and take(self.member, indices))

    def read(self, scope: Scope) -> Value:
        return self if self.member or self.unknown.keys else self.at(Array(np.asarray(0)))

    def at(self, member: Array) -> Value:
        if self.unknown.kind in (Kind.PROCESS, Kind.CONJUGATE):
            return Handle(self.unknown, member)
        self.unknown.shapeless_uses += self.unknown.domain is None
        return draw(member, unknown=self.unknown)

    def index(self, node: tree.Index, scope: Scope) -> Value:
        if self.member:
            return super().index(node, scope)
        return self.at(self.unknown.find(plain_indices(node, scope)))

    def call(self, node: tree.Call, scope: Scope) -> Value:
        unknown, own = self.unknown, self.read(scope)
        if unknown.kind is not Kind.PROCESS or not isinstance(own, Handle) or own.member is None:
            raise SpecError(f"`{unknown.name}` cannot be called" + " without an index" * (unknown.kind is Kind.PROCESS))
        if node.keywords or not node.arguments:
            raise SpecError(f"the GP `{unknown.name}` takes its input: a number, several, or a vector")
        values = [evaluate(each, scope) for each in node.arguments]
        at = (
            values[0]
            if len(values) == 1 and len(dims_of(values[0])) == 1
            else splice(*values, names=("",) * len(values))
        )
        length = dims_of(at)[0].size
        if not length or unknown.input_length not in (None, length):
            raise SpecError(
                f"`{unknown.name}` has inputs of length {unknown.input_length or 1}, and this one has {length}"
            )
        unknown.input_length = length
        return process_value(own.member, at if isinstance(at, Lazy) else finite(numeric(operand(at))), unknown=unknown)

    def logp(self, value: Value) -> Value:
        prior = self.unknown.prior
        if not isinstance(prior, ConjugatePrior) or self.member is None:
            raise SpecError(f"`logp` needs a model, and this is {self.noun}")
        if not isinstance(value, Lazy):
            value = numeric(operand(value))
            value = by_label(value, 0, prior.observation[0]) if value.dims and prior.observation else value
        sizes = [[dim.size for dim in dims] or [1] for dims in (dims_of(value), prior.observation)]
        if sizes[0] != sizes[1]:
            expected = f"a vector of {sizes[1][0]}" if prior.observation else "a number"
            raise SpecError(f"an observation of `{self.unknown.name}` is {expected}, and this is {describe(value)}")
        return log_density(self.member, value, unknown=self.unknown)

    def attribute(self, name: str, scope: Scope) -> Value:
        prior = self.unknown.prior
        if not isinstance(prior, ConjugatePrior) or self.member is None:
            return super().attribute(name, scope)
        beliefs = scope.solved(f"`.{name}`").beliefs
        members, which = np.unique(np.append(self.member.data, 0), return_inverse=True)
        thetas = [beliefs.fit_of(beliefs.home(Variable(self.unknown, m)).blocks[0]).theta for m in members.tolist()]
        values = np.array([prior.blocks[m].attribute(theta, name) for m, theta in zip(members, thetas, strict=True)])
        dims = prior.observation * (values.ndim - 1)
        data = values[which[:-1]].reshape(self.member.data.shape + tuple(dim.size for dim in dims))
        return Array(data, self.member.axes, dims).inheriting(self.member)


def finite(array: Array) -> Array:
    return array.flagged(~np.isfinite(array.data), lambda _: SpecError("a GP's input is not a finite number"))


def members_of(value: Value, role: str) -> tuple[Unknown, Array | None]:
    """The unknown that an argument names, and its member; None for a whole family."""
    if isinstance(value, Handle):
        return value.unknown, value.member
    if applies(value, draw):
        return value.options["unknown"], operand(value.arguments[0])
    raise SpecError(f"`{role}` takes the name of an unknown", hint="Declare one with `random` or `prior`.")


def shaped_like(value: Value, labels: Labels, scope: Scope) -> Value:
    """An argument of `dot` that is a number so far: its shapeless unknowns become vectors with these labels."""
    found = [
        leaf
        for leaf in leaves(value)
        if leaf.operation is draw and isinstance(leaf.options["unknown"].prior, NormalPrior)
    ]
    open_ = {leaf.options["unknown"] for leaf in found if leaf.options["unknown"].domain is None}
    if dims_of(value) or not open_ or scope.context.fitted:
        return value
    limits.check(labels.size, limits.DIMENSION, "components in one unknown")
    for unknown in open_:
        unknown.domain = Space((labels,))
        scope.context.reshaped |= unknown.shapeless_uses > sum(leaf.options["unknown"] is unknown for leaf in found)
    scope.context.named.clear()
    return rewrite(value, lambda node: None)
