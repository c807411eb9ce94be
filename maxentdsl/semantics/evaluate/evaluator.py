"""Evaluates expressions, once for all the iterations of the loops around them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from maxentdsl.errors import SpecError, did_you_mean, located, nearest
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values import limits, pointwise, value_labels, vectors
from maxentdsl.semantics.values.array import Array, count, faults_of, number, show, text, union
from maxentdsl.semantics.values.frames import Frame, Row, field_of, make_row, table_of
from maxentdsl.semantics.values.graph import (
    Lazy,
    Scattered,
    Thing,
    Value,
    describe,
    dims_of,
    is_open,
    known_array,
    lift,
    operation,
    specimen,
    undistributed,
)
from maxentdsl.semantics.values.loops import Loop, element, gather
from maxentdsl.semantics.values.pointwise import (
    add,
    both,
    choose,
    either,
    equal,
    negate,
    negation,
    operand,
    ordered,
    truth,
)
from maxentdsl.semantics.values.ragged import Ragged, integers, spliced
from maxentdsl.semantics.values.text_keys import locate, numeric
from maxentdsl.semantics.values.trace import Traced, rough
from maxentdsl.semantics.variables.reductions import summed
from maxentdsl.semantics.variables.unknowns import Interval
from maxentdsl.syntax import tree

PRODUCTS = {"*": pointwise.multiply, "/": pointwise.divide, "%": pointwise.modulo, "^": pointwise.power}


class Entity(Thing):
    """A value with its own meaning for some of the language's syntax."""

    def read(self, scope: Scope) -> Value:
        """What its name alone evaluates to."""
        return self

    def call(self, node: tree.Call, scope: Scope) -> Value:
        raise SpecError(f"{self.noun} cannot be called", hint="To multiply, write `*`.")

    def index(self, node: tree.Index, scope: Scope) -> Value:
        raise SpecError(f"{self.noun} cannot be indexed")

    def attribute(self, name: str, scope: Scope) -> Value:
        raise SpecError(f"{self.noun} has no `.{name}`")

    def arithmetic(self, operator: str, other: Value) -> Value:
        """`self + other` or `self * other`."""
        raise SpecError(f"a number is needed here, and this is {self.noun}")


def evaluate(node: tree.Expr, scope: Scope) -> Value:
    context = scope.context
    context.steps += 1
    outer, context.asked = context.asked, False
    with located(node.span):
        limits.check(context.steps, limits.STEPS, "operations or more")
        value = RULES[type(node)](node, scope)
    if context.asked and type(value) is Array:  # what does not say how it depends on the solution has no derivative
        value = rough(value)
    context.asked = outer
    if isinstance(value, Traced):
        context.traces += 1
        value.step.span = value.step.span or node.span
    if isinstance(value, Lazy) and value.span is None:
        value.span = node.span
    return value


def evaluate_name(node: tree.Name, scope: Scope) -> Value:
    value = scope.lookup(node.name)
    return value.read(scope) if isinstance(value, Entity) else value


def evaluate_unary(node: tree.Unary, scope: Scope) -> Value:
    value = evaluate(node.operand, scope)
    return negation(value) if node.operator == "not" else negate(value) if node.operator == "-" else add(value)


def decided(condition: Value) -> bool | None:
    """The truth of a condition that is the same everywhere; the branch that it rules out is not even evaluated."""
    if isinstance(condition, Array) and condition.data.ndim == 0 and (test := truth(condition)).faults is None:
        return bool(test.data)
    return None


def evaluate_chain(node: tree.Chain, scope: Scope) -> Value:
    result = evaluate(node.operands[0], scope)
    if node.operators[0] in ("and", "or"):
        for operator, each in zip(node.operators, node.operands[1:], strict=True):
            if decided(result) is (operator == "or"):
                return truth(result)
            result = (either if operator == "or" else both)(result, evaluate(each, scope))
        return result
    rest = [(operator, evaluate(each, scope)) for operator, each in zip(node.operators, node.operands[1:], strict=True)]
    if node.operators[0] in "+-" and not isinstance(result, Entity):
        return add(result, *(value if operator == "+" else negate(value) for operator, value in rest))
    for operator, value in rest:
        if isinstance(result, Entity):
            result = result.arithmetic(operator, value)
        elif isinstance(value, Entity) and operator == "*":
            result = value.arithmetic(operator, result)
        else:
            result = PRODUCTS[operator](result, value)
    return result


def evaluate_comparison(node: tree.Comparison, scope: Scope) -> Value:
    values = [evaluate(each, scope) for each in node.operands]
    tests = [compare(*step, scope) for step in zip(node.operators, values, values[1:], strict=False)]
    return functools.reduce(both, tests)


def compare(operator: str, left: Value, right: Value, scope: Scope) -> Value:
    if operator in ("==", "!="):
        warn_of_stray_level(left, right, scope)
        return equal(left, right) if operator == "==" else negation(equal(left, right))
    if operator in ("in", "not in"):
        return member(left, right) if operator == "in" else negation(member(left, right))
    return ordered(left, right, operator=operator)


def warn_of_stray_level(left: Value, right: Value, scope: Scope) -> None:
    for column, word in ((specimen(left), right), (specimen(right), left)):
        if isinstance(column, Array) and column.levels and column.levels.column and isinstance(word, Array):
            sought = word.scalars().item() if word.data.ndim == 0 and word.levels and not word.levels.column else None
            if (
                isinstance(sought, str)
                and not value_labels.names_one(sought, column.levels)
                and scope.context.fitted is None
            ):
                hint = did_you_mean(sought, map(show, column.levels.items[:10_000])) or ""
                scope.context.warnings[f'"{sought}" is not a value in {column.levels.column}. {hint}'.strip()] = None


@operation()
def listed_in(value: Value, *, known: Array) -> Array:
    array = operand(value)
    return Array(np.asarray(locate([(array, known)]) >= 0), array.axes, array.dims, None, faults_of(np.abs, array))


def member(value: Value, collection: Value) -> Value:
    if isinstance(value, Scattered):
        rows = value.entered()
        return rows.holding(member(rows.item, collection), rows.mask)
    if isinstance(collection, Interval):
        inside = both(ordered(value, collection.lower, operator=">="), ordered(value, collection.upper, operator="<="))
        return both(inside, equal(value, pointwise.floor(value))) if collection.integer else inside
    if isinstance(collection, Array) and collection.data.ndim == len(collection.dims) == 1:
        return listed_in(value, known=collection.checked())
    loop, indices, item = Loop().over(collection)
    flat = loop.flattened()
    return ordered(summed(flat.lift(equal(lift(value, indices), item)), flat), number(0), operator=">")


def evaluate_choice(node: tree.Choice, scope: Scope) -> Value:
    condition = evaluate(node.condition, scope)
    if (known := decided(condition)) is not None:
        return evaluate(node.then if known else node.otherwise, scope)
    return choose(condition, evaluate(node.then, scope), evaluate(node.otherwise, scope))


def evaluate_range(node: tree.Range, scope: Scope) -> Value:
    ends = [known_number(end, scope, "an end of a range", guarded=True) for end in (node.first, node.last)]
    sound = [end.data[end.codes == 0] for end in ends]
    if any((each != np.floor(each)).any() for each in sound):
        raise SpecError("the ends of `a..b` must be whole numbers", hint="For others use `linspace` or `interval`.")
    finite = all(np.isfinite(each).all() for each in sound)
    return integers(*ends) if finite else Interval(ends[0].checked(), ends[1].checked(), True)


def known_number(node: tree.Expr, scope: Scope, role: str, *, guarded: bool = False) -> Array:
    with located(node.span):
        return scalar(evaluate(node, scope), role, guarded=guarded)


def scalar(value: Value, role: str, *, guarded: bool = False) -> Array:
    """If `guarded`, one that differs between iterations keeps its faults, for a guard to discard."""
    array = known_array(value, role)
    if array.dims:
        raise SpecError(f"{role} must be a number, and this is {describe(array)}")
    return numeric(array) if guarded and array.axes else numeric(array).checked()


def evaluate_field(node: tree.Field, scope: Scope) -> Value:
    chain = [node]
    while isinstance(chain[0].target, tree.Field):
        chain.insert(0, chain[0].target)
    target = evaluate(chain[0].target, scope)
    for position, link in enumerate(chain):
        refuse_dotted_name(target, [each.name for each in chain[position:]], link.target)
        with located(link.span):
            target = attribute(target, link.name, scope)
    return target


def refuse_dotted_name(target: Value, names: list[str], written: tree.Expr) -> None:
    """A cell has no fields, so `s.sch.wide` can only have meant the column `sch.wide`."""
    if len(names) < 2 or isinstance(target, Entity):
        return
    shown: Value = specimen(target)
    shown = shown.pool if isinstance(shown, Ragged) else shown.blank if isinstance(shown, Scattered) else shown
    if isinstance(shown, Row | Frame):
        dotted = [".".join(names[:count]) for count in range(len(names), 1, -1)]
        exact = next((name for name in dotted if name in shown.names), None)
        if name := exact or nearest(dotted[0], [name for name in shown.names if "." in name]):
            owner = written.name if isinstance(written, tree.Name) else "..."
            cause = f"a dot cannot reach the column `{name}`, since its name has a dot"
            raise SpecError(cause, hint=f'Write `{owner}["{name}"]`.')


def attribute(target: Value, name: str, scope: Scope) -> Value:
    if isinstance(target, Entity):
        scope.context.attributes += scope.beliefs is not None
        return target.attribute(name, scope)
    if not isinstance(specimen(target), Row | Frame | Ragged | Scattered):
        raise SpecError(f"this is {describe(target)}, so it has no `.{name}`")
    return field(target, text(name))


def field(target: Value, name: Array) -> Value:
    if isinstance(target, Ragged) and isinstance(target.pool, Frame) and not name.axes:
        return Ragged(field_of(target.pool, name), target.start, target.length)
    if isinstance(target, Ragged):
        raise target.refusal()
    return field_of(target, name)


def evaluate_index(node: tree.Index, scope: Scope) -> Value:
    target = evaluate(node.target, scope)
    if isinstance(target, Entity):
        return target.index(node, scope)
    indices = plain_indices(node, scope)
    if isinstance(target, Ragged) and isinstance(first := indices[0], Array) and not first.dims:
        if first.levels and isinstance(target.pool, Frame):
            return field(target, first)
        return vectors.index(element(target.pool, target.position(first), target.start), indices[1:])
    if not isinstance(specimen(target), Row | Frame | Scattered):
        return vectors.index(target.array() if isinstance(target, Ragged) else target, indices)
    role, key = "a column's name" + " or a row's position" * isinstance(target, Frame), indices[0]
    shown = known_array(specimen(key) if is_open(key) else key, role)
    if isinstance(target, Scattered) and shown.levels is None:
        raise undistributed("taking a row by its position")
    if len(indices) > 1 or shown.dims:
        raise SpecError(f"{describe(target)} takes one name in brackets")
    if isinstance(target, Frame) and shown.levels is None:
        return row_at(target, vectors.position_in(key, labels=target.labels))
    return field_of(target, key) if is_open(key) else field(target, shown)


@operation()
def row_at(table: Frame, position: Array) -> Value:
    return element(table, position)


def plain_indices(node: tree.Index, scope: Scope) -> list[Value]:
    if node.given:
        raise SpecError("a condition after `|` belongs in `E[...]` or `P[...]`", node.given.span)
    return [evaluate(each, scope) for each in node.indices]


def evaluate_call(node: tree.Call, scope: Scope) -> Value:
    function = (
        scope.lookup(node.function.name) if isinstance(node.function, tree.Name) else evaluate(node.function, scope)
    )
    if not isinstance(function, Entity):
        raise SpecError(f"this is {describe(function)}, so it cannot be called", hint="To multiply, write `*`.")
    return function.call(node, scope)


def evaluate_vector(node: tree.Vector, scope: Scope) -> Value:
    items = [evaluate(item, scope) for item in node.items]
    rows = [item for item in items if isinstance(item, Row)]
    if rows and len(rows) == len(items):
        return table_of(rows)
    if any(isinstance(item, Lazy) and isinstance(item.specimen, Row) and item.expected for item in items):
        known_array(items[0] if isinstance(items[0], Lazy) else items[-1], "a row of a table")
    names = tuple(item.value if isinstance(item, tree.Text) else item.span.text for item in node.items)
    return spliced(items, names) or vectors.splice(*items, names=names)


def evaluate_comprehension(node: tree.Comprehension, scope: Scope) -> Value:
    loop, inner = iterate(node.clauses, scope)
    return gather(evaluate(node.element, inner), loop)


def evaluate_row(node: tree.RowLiteral, scope: Scope) -> Value:
    names, values = zip(*node.entries, strict=True) if node.entries else ((), ())
    return make_row(*(evaluate(value, scope) for value in values), names=names)


def iterate(clauses: Sequence[tree.For], scope: Scope, first: Value | None = None) -> tuple[Loop, Scope]:
    """The iterations of the clauses, and the scope in which their variables are bound.

    `first` is the first clause's collection, if the caller has evaluated it.
    """
    loop = Loop()
    for clause in clauses:
        with located(clause.collection.span):
            collection = first if first and clause is clauses[0] else evaluate(clause.collection, scope)
            loop, indices, item = loop.over(collection)
        scope = scope.within(indices, {clause.variable.name: item})
        if clause.where:
            with located(clause.where.span):
                loop, scope = filtered(loop, clause.where, scope)
    limits.check(count(loop.axes), limits.PAIRS, "iterations")
    return loop, scope


def filtered(loop: Loop, condition: tree.Expr, scope: Scope) -> tuple[Loop, Scope]:
    """Equalities between two tables' fields are a join, and the rest of the condition sees only what they leave."""
    is_conjunction = isinstance(condition, tree.Chain) and condition.operators[0] == "and"
    parts = condition.operands if isinstance(condition, tree.Chain) and is_conjunction else (condition,)
    pairs: list[tuple[Array, Array]] = []
    for left, right in filter(None, (join_sides(part, scope) for part in parts)):
        if pairs and set(left.axes) & set(union(*(known.axes for _, known in pairs))):
            left, right = right, left
        if not set(union(left.axes, *(p[0].axes for p in pairs))) & set(union(right.axes, *(p[1].axes for p in pairs))):
            pairs.append((left, right))
    if pairs:
        loop, indices = loop.joined(pairs)
        scope = scope.within(indices)
    if len(pairs) < len(parts):
        test = evaluate(condition, scope)
        if dims_of(test) or not isinstance(specimen(test), Array):
            raise SpecError(f"`where` needs one condition, and this is {describe(test)}")
        if isinstance(test, Traced) and scope.context.designs:
            cause = f"line {condition.span.line}: this `where` depends on the sample, and linearisation holds it fixed"
            scope.context.warnings[f"{cause}; `replicates` in the `design` would let it vary"] = None
        loop, indices = loop.where(test if isinstance(test, Lazy) else truth(test))
        scope = scope.within(indices)
    return loop, scope


def join_sides(condition: tree.Expr, scope: Scope) -> tuple[Array, Array] | None:
    if not isinstance(condition, tree.Comparison) or condition.operators != ("==",):
        return None
    if any(isinstance(side, tree.Number | tree.Text) for side in condition.operands):
        return None
    left, right = (evaluate(side, scope) for side in condition.operands)
    if isinstance(left, Array) and isinstance(right, Array) and not set(left.axes) & set(right.axes):
        plain = all(side.axes and not side.dims and not side.faults for side in (left, right))
        return (left, right) if plain else None
    return None


RULES: dict[type, Callable[[Any, Scope], Value]] = {
    tree.Number: lambda node, scope: number(node.value),
    tree.Text: lambda node, scope: text(node.value),
    tree.Name: evaluate_name,
    tree.Unary: evaluate_unary,
    tree.Chain: evaluate_chain,
    tree.Comparison: evaluate_comparison,
    tree.Choice: evaluate_choice,
    tree.Range: evaluate_range,
    tree.Field: evaluate_field,
    tree.Index: evaluate_index,
    tree.Call: evaluate_call,
    tree.Vector: evaluate_vector,
    tree.Comprehension: evaluate_comprehension,
    tree.RowLiteral: evaluate_row,
}
