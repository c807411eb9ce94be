"""Linearity of expectation: which operations commute with `E`, and which variables occur together in the others."""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.semantics.values.array import Array, Axis, check_cells, count, take, union
from maxentdsl.semantics.values.graph import Lazy, Scattered, Value, dims_of
from maxentdsl.semantics.values.limits import LISTED
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, unknowns_in


def is_linear(node: Lazy) -> bool:
    """Whether the node is a linear function of its waiting arguments."""
    waiting = [isinstance(argument, Lazy) for argument in node.arguments]
    if not isinstance(node.specimen, Array) or node.specimen.levels:
        return False
    return any(sum(waiting[group]) == sum(waiting) for group in node.operation.linear)


def passes(node: Lazy) -> bool:
    """Whether E[node] is taken argument by argument. A sum over one tabulated variable stays one feature."""
    if not is_linear(node):
        return False
    if not node.operation.over:
        return True
    first, *others = unknowns_in(node)
    return bool(others) or not first.kind.tabulated or (first.axis.size > 1 and meeting(node).shape[1] > 1)


def distributed(node: Lazy) -> Lazy:
    """`a * [u, v]` as `[a * u, a * v]`, and likewise under a condition, so that indicators stay sparse."""
    shaped = [argument for argument in node.arguments if dims_of(argument)]
    if not node.operation.factors or len(shaped) != 1 or is_linear(node):
        return node
    whole = distributed(shaped[0]) if isinstance(shaped[0], Lazy) else shaped[0]
    if not isinstance(whole, Lazy) or not whole.operation.lists:
        return node
    items = [node.rebuilt([item if each is shaped[0] else each for each in node.arguments]) for item in whole.arguments]
    result = whole.rebuilt(items)
    assert isinstance(result, Lazy)
    return result


def meeting(node: Lazy) -> Ints:
    """For each iteration of the node's axes, the numbers of the variables in it: falling, and padded with -1."""
    done: dict[int, Array | None] = {}

    def visit(value: Value) -> Array | None:
        """The numbers along a last axis."""
        if isinstance(value, Lazy) and id(value) not in done:
            if "unknown" in value.options:
                unknown, member = value.options["unknown"], operand(value.arguments[0])
                done[id(value)] = Array(unknown.first + member.data[..., None], (*member.axes, Axis(1)))
            else:
                parts = [outside(value, found) for found in map(visit, value.arguments) if found]
                done[id(value)] = parts[0] if len(parts) == 1 else distinct(parts)
        return done.get(id(value))

    found = visit(node)
    assert found is not None
    return found.flat((*node.axes, found.axes[-1])).reshape(count(node.axes), found.axes[-1].size)


def is_plain_finite(unknown: Unknown) -> bool:
    """Whether it has finite domains that are in memory."""
    return isinstance(unknown.domain, Finite) and not isinstance(unknown.domain.pool, Scattered)


def log_cells(node: Lazy) -> float:
    """The log of the most joint outcomes that an iteration reads; inf unless its variables are all plain and finite."""
    numbers, logs = meeting(node), 0.0
    for unknown in unknowns_in(node):
        if not (is_plain_finite(unknown) and isinstance(unknown.domain, Finite)):
            return np.inf
        members = numbers - unknown.first
        own = (members >= 0) & (members < unknown.axis.size)
        logs += (np.log(unknown.domain.length[members * own]) * own).sum(1)
    return float(np.max(logs, initial=0))


def may_factorise(unknowns: list[Unknown]) -> bool:
    """Whether these are finite, and have enough members for their joint distribution to be a `Network`."""
    domains = [each.domain for each in unknowns if is_plain_finite(each) and isinstance(each.domain, Finite)]
    if len(domains) < len(unknowns) or sum(each.axis.size for each in unknowns) < 3:
        return False
    return any(each.kind.network for each in unknowns) or sum(np.log(each.length).sum() for each in domains) > np.log(
        LISTED
    )


def outside(node: Lazy, found: Array) -> Array:
    """The numbers as seen from outside a reduction or a comprehension: those of all its iterations."""
    segments = node.options.get("segments")
    axis = segments.axis if segments else node.options.get("axis")
    if axis not in found.axes:
        return found
    if segments and len(segments.counts) > 1 and len(node.arguments) > 1:
        which, step = Axis(len(segments.counts)), Axis(int(segments.counts.max()))
        offsets = np.minimum(step.positions.data, segments.counts[:, None] - 1)
        found = take(found, {axis: Array(segments.starts[:, None] + offsets, (which, step))})
        slot = node.arguments[1]
        assert isinstance(slot, Array)
        found, axis = take(found, {which: slot}), step
    axes = tuple(each for each in found.axes[:-1] if each is not axis)
    both = Axis(axis.size * found.axes[-1].size)
    data = found.on((*axes, axis, found.axes[-1])).data.reshape(*(each.size for each in axes), both.size)
    return distinct([Array(data, (*axes, both))])


def distinct(parts: list[Array]) -> Array:
    axes = union(*(part.axes[:-1] for part in parts))
    check_cells(count(axes) * sum(part.axes[-1].size for part in parts))
    numbers = -np.sort(-np.concatenate([part.on((*axes, part.axes[-1])).data for part in parts], -1), -1)
    numbers[..., 1:][numbers[..., 1:] == numbers[..., :-1]] = -1
    width = Axis(int((numbers >= 0).sum(-1).max(initial=0)))
    return Array(-np.sort(-numbers, -1)[..., : width.size], (*axes, width))
