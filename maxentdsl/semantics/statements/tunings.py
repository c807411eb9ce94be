"""The `maximise` statement: a score, and the values among which each param is to be chosen."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError, located
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.functions import Builtin, Reported
from maxentdsl.semantics.evaluate.queries import evidence
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.graph import Lazy, NeedsSolution, describe, known_array
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import pick
from maxentdsl.semantics.variables.unknowns import Interval
from maxentdsl.syntax import tree

MOST_COMBINATIONS = 10_000  # of the lists' members
MOST_COORDINATES = 30  # that range over intervals


@record
class Stretch:
    """An interval for each component of a param. It is laid on [0, 1], by logarithms if it is positive."""

    declared: Array
    lower: float
    upper: float

    def value(self, shares: Floats) -> Array:
        low, high = self.lower, self.upper
        inside = low ** (1 - shares) * high**shares if low > 0 else low * (1 - shares) + high * shares
        return replace(self.declared, data=inside.clip(low, high).reshape(self.declared.shape))

    def shares(self, value: Array) -> Floats:
        numbers = np.r_[self.lower, self.upper, value.data.ravel().clip(self.lower, self.upper)]
        (low, high), at = np.split(np.log(numbers) if self.lower > 0 else numbers, [2])
        return np.asarray((at - low) / (high - low), float)


@record
class Tuning:
    """It leaves out the params that the caller has set."""

    statement: tree.Maximise
    position: int
    lists: Mapping[str, list[Array]]
    intervals: Mapping[str, Stretch]
    by_evidence: bool  # whether the score is `evidence()` itself

    def score(self, scope: Scope) -> float:
        node = self.statement.score
        with located(node.span):
            value = score_in(node, scope.context.scope(self.position))
            return float(numeric(value).checked().data)


def score_in(node: tree.Expr, scope: Scope) -> Array:
    value = evaluate(node, scope)
    if isinstance(value, Lazy) and value.random:
        raise SpecError("a score must be a number, and this is random", node.span, "Write `E[...]`.")
    if isinstance(value, Lazy):
        raise NeedsSolution("the score depends on the solution")
    if not isinstance(value, Array) or value.dims:
        raise SpecError(f"a score must be one number, and this is {describe(value)}", node.span, "Write `sum(...)`.")
    return value


def try_score(statement: tree.Maximise, scope: Scope) -> None:
    with suppress(NeedsSolution):
        score_in(statement.score, scope)


def tuning_of(statement: tree.Maximise, scope: Scope, given: Collection[str]) -> Tuning:
    lists, intervals = {}, {}
    for param, node in zip(statement.params, statement.ranges, strict=True):
        if param.name not in given:
            with located(node.span):
                values = evaluate(node, scope)
                if isinstance(values, Interval) and not values.integer:
                    intervals[param.name] = stretch_of(param, values, scope)
                else:
                    lists[param.name] = members_of(values.array() if isinstance(values, Ragged) else values)
    if (count := math.prod(map(len, lists.values()))) > MOST_COMBINATIONS:
        cause = f"these lists have {count:,} combinations, and each takes a solve; the limit is {MOST_COMBINATIONS:,}"
        raise SpecError(cause, hint="Search `interval(lo, hi)` in place of a long list.")
    if (count := sum(each.declared.data.size for each in intervals.values())) > MOST_COORDINATES:
        raise SpecError(f"this searches intervals for {count:,} numbers, and the limit is {MOST_COORDINATES}")
    return Tuning(statement, scope.position, lists, intervals, is_evidence(statement.score, scope))


def is_evidence(node: tree.Expr, scope: Scope) -> bool:
    head = node.function if isinstance(node, tree.Call) else node
    named = scope.lookup(head.name) if isinstance(head, tree.Name) else None
    if isinstance(named, Reported):
        return is_evidence(named.statement.value, scope.context.scope(named.position))
    return isinstance(named, Builtin) and named.function is evidence and head is not node


def stretch_of(param: tree.Name, interval: Interval, scope: Scope) -> Stretch:
    declared = scope.lookup(param.name)
    if not isinstance(declared, Array) or declared.levels is not None or declared.data.dtype == bool:
        raise SpecError(f"an interval holds numbers, and `{param.name}` is {describe(declared)}", param.span)
    lower, upper = (float(end.checked().data) for end in (interval.lower, interval.upper))
    if not -np.inf < lower < upper < np.inf:
        raise SpecError("an interval that is searched needs two finite ends, the lower one first")
    return Stretch(declared, lower, upper)


def members_of(values: object) -> list[Array]:
    if not isinstance(values, Array | Lazy) or not (known := known_array(values, "a param's range")).dims:
        raise SpecError("a param is searched over a list or an interval", hint="Write `[1, 10]` or `interval(1, 10)`.")
    if not 0 < (size := known.checked().shape[0]) <= MOST_COMBINATIONS:
        raise SpecError(f"this list has {size:,} members, and one that is searched has 1 to {MOST_COMBINATIONS:,}")
    return [operand(pick(known, Array(np.asarray(k)))) for k in range(size)]
