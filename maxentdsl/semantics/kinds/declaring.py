"""What a `random` or `prior` statement hands to a kind of unknown."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import DataError, Span, SpecError, located
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import evaluate, iterate
from maxentdsl.semantics.evaluate.handles import Handle
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, Labels, folded, unravel
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.graph import Lazy, Thing, Value, known_array, undistributed
from maxentdsl.semantics.values.loops import Loop, labels_of
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import distinct_rows
from maxentdsl.semantics.variables.partitioned import Partitioned
from maxentdsl.semantics.variables.unknowns import Finite, Interval, Kind, Space, Unknown, scalar_index
from maxentdsl.syntax import tree


@record
class Members:
    """A statement's iterations on one axis, each of which names a member."""

    loop: Loop
    scope: Scope
    axis: Axis
    indices: list[Array]

    @staticmethod
    def of(statement: tree.Random | tree.Prior, scope: Scope) -> Members:
        loop, scope = iterate(statement.clauses, scope)
        loop.settled("a declaration")
        axis = Axis(int(np.prod([each.size for each in loop.axes], dtype=float)))
        limits.check(axis.size, limits.COORDINATES, "unknowns in one family")
        if not axis.size:
            raise SpecError("the `for` clauses have no iterations, so this declares nothing")
        scope = scope.within(unravel(loop.axes, axis.positions))
        indices = []
        for index in statement.indices:
            with located(index.span):
                indices.append(scalar_index(evaluate(index, scope)).checked().on((axis,)))
        if len(distinct_rows([index.data for index in indices], axis.size)[0]) < axis.size:
            hint = "Give it an index for each `for` variable, as in `w[c] ... for c in classes`."
            raise SpecError(f"this names the same `{statement.name.name}` more than once", hint=hint)
        return Members(loop, scope, axis, indices)

    def declare(self, name: tree.Name, kind: Kind, unknowns: list[Unknown]) -> Unknown:
        first = unknowns[-1].first + unknowns[-1].axis.size if unknowns else 0
        keys = tuple(folded(index, self.axis, Labels(self.axis.size)) for index in self.indices)
        unknowns.append(Unknown(name.name, name.span, first, keys, self.axis, kind))
        self.scope.context.declared[name.name] = (self.scope.position, Handle(unknowns[-1]))
        return unknowns[-1]

    def flat(self, array: Array) -> Floats:
        return array.flat((self.axis,))


def as_ragged(collection: Value) -> Ragged:
    """A collection for each member, in one pool."""
    if isinstance(collection, Lazy):
        known_array(collection, "this collection")
    if isinstance(collection, Array) and collection.dims:
        return Ragged.of(collection)
    if isinstance(collection, Ragged):
        return Ragged(collection.pool, collection.start, collection.length.checked())
    return Ragged(collection, Array(np.asarray(0)), Array(np.asarray(labels_of(collection).size)))


def domain_of(value: Value, members: Members) -> Finite | Interval | Space:
    if isinstance(value, Space):
        return Space(value.dims)
    if isinstance(value, Interval):
        ends = [end.on((members.axis,)) for end in (value.lower, value.upper)]
        if not (ends[0].data < ends[1].data).all():
            raise SpecError("this domain is empty")
        return Interval(ends[0], ends[1], value.integer)
    if isinstance(value, Partitioned):
        if not value.is_table:
            raise undistributed("a domain that is a column", "Take its table, or its `levels`.")
        lengths = [sum(value.member(members.axis, k).counts) for k in range(members.axis.size)]
        ragged = Ragged(value, Array(np.asarray(0)), Array(np.array(lengths), (members.axis,)))
    else:
        ragged = as_ragged(value)
    is_table = isinstance(ragged.pool, Frame | Partitioned)
    if not ragged.length.data.all():
        if isinstance(ragged.pool, Frame) and (source := ragged.pool.source) and not source.table.size:
            raise DataError(f"{source.table.name} has no rows")
        raise SpecError("this domain is empty", hint="Check the `where` that selects it." if is_table else None)
    pool = ragged.pool if is_table else known_array(ragged.pool, "a domain").checked()
    return Finite(pool, ragged.start.flat((members.axis,)), ragged.length.flat((members.axis,)))


def on_whole_space(unknown: Unknown) -> bool:
    domain = unknown.domain
    if isinstance(domain, Interval):
        return not domain.integer and bool(np.isinf(domain.lower.data).all() and np.isinf(domain.upper.data).all())
    return not isinstance(domain, Finite)


def require_all_members(unknown: Unknown, chosen: Ints) -> None:
    if len(chosen) < unknown.axis.size:
        raise SpecError(f"this prior must be given for every member of `{unknown.name}` in one statement")


class DeclaredPrior(Thing):
    """What may follow `prior x ~`, besides a model."""

    noun = "a prior"
    own_domain: ClassVar[bool] = False  # the unknown has no `random` line

    @abstractmethod
    def declare(self, unknown: Unknown, members: Members, chosen: Ints, span: Span) -> None:
        """Gives the unknown its kind. `chosen` is the member that each iteration of the statement names."""
