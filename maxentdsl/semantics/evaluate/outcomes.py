"""`mode` and `draws`: outcomes of an unknown, as the values that its name can have."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError
from maxentdsl.semantics.evaluate.evaluator import evaluate, known_number
from maxentdsl.semantics.evaluate.handles import Handle, variables_named
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.layout.cliques import outcomes_at
from maxentdsl.semantics.posterior import outcomes
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, show, take
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import Value, applies, lift, rewrite
from maxentdsl.semantics.values.loops import loop_labels
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import joined
from maxentdsl.semantics.values.vectors import collect
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, draw
from maxentdsl.syntax import tree


def realised(value: Value, unknown: Unknown, members: Ints, coordinates: Floats, axes: Axes = ()) -> Value:
    """The value where the rising `members` have these coordinates, which may differ along some first axes."""
    along = Axis(len(members))
    table = Array(coordinates, (*axes, along), unknown.space.dims)

    def rule(node: Value) -> Value | None:
        if not applies(node, draw):
            return None
        member = operand(node.arguments[0])
        at = np.minimum(np.searchsorted(members, member.data), len(members) - 1)
        found = take(table, {along: replace(member, data=np.asarray(at))})
        if not isinstance(unknown.domain, Finite):
            return found
        return outcomes_at(unknown, member.on(found.axes), found.data.astype(int))

    return replace(value, pool=rewrite(value.pool, rule)) if isinstance(value, Ragged) else rewrite(value, rule)


def mode(scope: Scope, unknown: tree.Expr) -> Value:
    value = evaluate(unknown, scope)
    (family, sets, _), beliefs = variables_named(value, "mode"), scope.solved("`mode`").beliefs
    sets = sets or [np.zeros(1, int)]
    members, order = np.unique(np.concatenate(sets), return_index=True)
    if len(members) < sum(map(len, sets)):
        raise SpecError("these lists of variables overlap", hint="Ask for the `mode` of each in a report of its own.")
    found = np.concatenate([outcomes.mode(family, each, beliefs) for each in sets])[order]
    if not isinstance(value, Handle):
        return realised(value, family, members, found)
    axis, keys = value.unknown.axis, value.unknown.keys
    each = realised(value.at(axis.positions), family, members, found)
    if isinstance(each, Row):
        return each.table(axis)
    each = each.array() if isinstance(each, Ragged) else each
    return collect(
        each, axis=axis, labels=loop_labels(keys[0]) if len(keys) == 1 else Labels(axis.size, lambda: joined(keys))
    )


def draws(scope: Scope, unknown: tree.Expr, n: tree.Expr, seed: tree.Expr | None = None) -> Value:
    value, count = evaluate(unknown, scope), whole_number(n, scope, "the number of draws")
    family, sets, which = variables_named(value, "draws")
    if which.checked().axes:
        raise SpecError("what is drawn cannot depend on a loop variable", hint="Draw the whole family.")
    generator = np.random.default_rng(whole_number(seed, scope, "a seed") if seed else 0)
    limits.check(count * len(sets[0]) * family.space.size, limits.DRAWN, "drawn values")
    found, axis = outcomes.draws(family, sets[0], scope.solved("`draws`").beliefs, count, generator), Axis(count)
    if isinstance(value, Handle):
        whole = value.unknown
        names = [
            ", ".join(map(show, each)) for each in zip(*(key.scalars().tolist() for key in whole.keys), strict=True)
        ]
        every = realised(value.at(whole.axis.positions), family, sets[0], found, (axis,))
        parts = {name: lift(every, {whole.axis: Array(np.asarray(k))}) for k, name in enumerate(names)}
    else:
        parts = {family.name: realised(value, family, sets[0], found, (axis,))}
        if isinstance(row := parts[family.name], Row):
            return row.table(axis)
    fields: dict[str, Array] = {}
    for name, part in parts.items():
        if isinstance(part, Row):
            fields |= {f"{name}_{field}": part.cell(field) for field in part.names}
        else:
            fields[name] = part.array() if isinstance(part, Ragged) else operand(part)
    return Frame(axis, extra={name: each.on((axis,)) for name, each in fields.items()})


def whole_number(node: tree.Expr, scope: Scope, role: str) -> int:
    value = known_number(node, scope, role).checked()
    if value.axes or not 0 <= value.data < 2**53 or value.data != np.floor(value.data):
        raise SpecError(f"{role} must be one whole number that is not negative", node.span)
    return int(value.data)
