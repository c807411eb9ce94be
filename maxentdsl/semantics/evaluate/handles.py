"""How a spec's text reaches an unknown: by its name, an index or a `dot`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import SpecError
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import Entity, plain_indices
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.tuples.splitting import narrowed
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, count, sizes
from maxentdsl.semantics.values.graph import (
    Indices,
    Lazy,
    Value,
    applies,
    dims_of,
    is_open,
    known_array,
    lift,
    operation,
    rewrite,
)
from maxentdsl.semantics.values.pointwise import choose
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import distinct_rows
from maxentdsl.semantics.values.vectors import collect
from maxentdsl.semantics.variables.unknowns import Space, Unknown, draw, leaves
from maxentdsl.syntax import tree


@record
class Handle(Entity):
    """An unknown's name."""

    unknown: Unknown

    @property
    def noun(self) -> str:
        return f"the whole family `{self.unknown.name}`, which needs an index"

    def read(self, scope: Scope) -> Value:
        return self if self.unknown.keys else self.at(Array(np.asarray(0)))

    def at(self, member: Value) -> Value:
        self.unknown.shapeless_uses += self.unknown.domain is None
        return self.unknown.kind.value(self.unknown, member)

    def index(self, node: tree.Index, scope: Scope) -> Value:
        indices = plain_indices(node, scope)
        if not any(map(is_open, indices)):
            return self.at(self.unknown.find(indices))
        for index in indices:
            if isinstance(index, Lazy) and (index.random or index.expected):
                raise SpecError("an index must be a constant, and this depends on an unknown", index.span)
        return self.at(member_named(*indices, family=self.unknown))

    def call(self, node: tree.Call, scope: Scope) -> Value:
        own = self.at(Array(np.asarray(0)))
        if not isinstance(own, Entity):
            raise SpecError(f"`{self.unknown.name}` cannot be called")
        if self.unknown.keys:
            raise SpecError(f"`{self.unknown.name}` cannot be called without an index")
        return own.call(node, scope)


@operation()
def member_named(*indices: Value, family: Unknown) -> Array:
    """For indices that wait for the entries of a tuple."""
    return family.find(indices)


@record
class Member(Entity):
    """A member that is no value by itself, such as a function or a model."""

    unknown: Unknown
    member: Value

    @property
    def axes(self) -> Axes:
        return self.member.axes

    def taken(self, indices: Indices) -> Member:
        return replace(self, member=lift(self.member, indices))


def members_of(value: Value, role: str) -> tuple[Unknown, Array | None]:
    """The unknown that an argument names, and its member; None for a whole family."""
    if isinstance(value, Handle | Member):
        return value.unknown, known_array(value.member, "this index") if isinstance(value, Member) else None
    if applies(value, draw):
        return value.options["unknown"], known_array(value.arguments[0], "this index")
    raise SpecError(f"`{role}` takes the name of an unknown", hint="Declare one with `random` or `prior`.")


def variables_named(value: Value, role: str) -> tuple[Unknown, list[Ints], Array]:
    """The unknown that an argument names, the distinct sets of its members, and each iteration's set.

    Besides a family or a member, it may be a list of members, as a tuple or a tree is.
    """
    if isinstance(value, Ragged) and applies(value.pool, collect):
        unknown, (members,), _ = variables_named(value.pool, role)
        axes = value.axes
        starts, lengths = value.start.flat(axes), value.length.flat(axes)
        first, which = distinct_rows([starts, lengths], len(starts))
        sets = [members[starts[k] : starts[k] + lengths[k]] for k in first]
        return unknown, sets, Array(which.reshape(sizes(axes)), axes).inheriting(value.length)
    item, inner = narrowed(value), list[Axis]()
    while applies(item, collect):
        inner.append(item.options["axis"])
        item = item.arguments[0]
    if applies(item, choose) and len(inner) == 2 and any(leaf.options["unknown"].kind.whole for leaf in leaves(item)):
        item = item.arguments[1]  # a tree's edges, without the zeros of its diagonal
    unknown, member = members_of(item, role)
    if member is None:
        unknown = unknown.kind.parts or unknown
        return unknown, [np.arange(unknown.axis.size)], Array(np.asarray(0))
    axes = tuple(axis for axis in member.axes if axis not in inner)
    rows = (member.checked() if inner else member).flat((*axes, *inner)).reshape(count(axes), count(tuple(inner)))
    first, which = distinct_rows([rows], len(rows))
    found = Array(which.reshape(sizes(axes)), axes)
    return unknown, [np.unique(rows[k]) for k in first], found if inner else found.inheriting(member)


def shaped_like(value: Value, labels: Labels, scope: Scope) -> Value:
    """An argument of `dot` that is a number so far: its shapeless unknowns become vectors with these labels."""
    found = [leaf.options["unknown"] for leaf in leaves(value)]
    open_ = {unknown for unknown in found if unknown.domain is None and unknown.kind.has_prior}
    if dims_of(value) or not open_ or scope.context.fitted:
        return value
    for unknown in open_:
        limits.check(labels.size * unknown.axis.size, limits.COORDINATES, "components in one unknown")
        unknown.domain = Space((labels,))
        scope.context.reshaped |= scope.context.reused or unknown.shapeless_uses > found.count(unknown)
    for memo in (scope.context.named, scope.calls or {}):
        memo.clear()
    return rewrite(value, lambda node: None)
