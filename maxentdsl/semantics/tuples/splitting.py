"""Cuts an expression graph at its sums, so that each term reads few of its variables.

Whatever is linear in a sum passes inside it: a product, an `if`, a `dot`, an expectation. A term stands for all the
iterations of a loop at once, so there are as many terms as the spec has written, however long the sums are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from maxentdsl.arrays import Ints, Mask
from maxentdsl.errors import SpecError, located
from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Axis, count, enumerated, number, take, union, unravel
from maxentdsl.semantics.values.graph import (
    FIRST,
    Elementwise,
    Lazy,
    Over,
    Value,
    applies,
    dims_of,
    lift,
    rewrite,
    walk,
)
from maxentdsl.semantics.values.loops import Segments
from maxentdsl.semantics.values.pointwise import add, by_label, choose, is_zero, multiply, negation, operand
from maxentdsl.semantics.values.text_keys import ramps
from maxentdsl.semantics.values.vectors import collect, inner, pick, splice
from maxentdsl.semantics.variables.linearity import is_plain_finite
from maxentdsl.semantics.variables.reductions import total
from maxentdsl.semantics.variables.unknowns import draw, expect, unknowns_in


@record
class Summand:
    """Iteration k of `axis` adds `value` to iteration `origin[k]` of the whole. Origins never fall."""

    value: Value
    axis: Axis
    origin: Ints

    def within(self, origin: Ints) -> Summand:
        return replace(self, origin=origin[self.origin])


@dataclass(eq=False)
class Splitter:
    """`is_leaf` tells the variables. A leaf's first argument says which variable it is in each iteration."""

    is_leaf: Callable[[Lazy], bool]
    varying: dict[Lazy, bool] = field(default_factory=dict)

    def varies(self, value: Value) -> bool:
        """Whether the value reads a variable."""
        if not isinstance(value, Lazy):
            return False
        if value not in self.varying:
            self.varying[value] = self.is_leaf(value) or any(map(self.varies, value.arguments))
        return self.varying[value]

    def below(self, value: Value) -> Iterator[Lazy]:
        """The nodes that read a variable."""
        nodes = walk(value, lambda node: node.arguments if self.varies(node) else ())
        return (node for node in nodes if isinstance(node, Lazy) and self.varies(node))

    def terms(self, value: Value, axis: Axis) -> list[Summand]:
        """The value, along `axis`, is the sum of these. It should have been `narrowed`."""
        whole = [Summand(value, axis, np.arange(axis.size))]
        if not isinstance(value, Lazy) or not self.varies(value) or not _is_numeric(value):
            return whole
        if not (needed := _nonzero(value, axis)).all():
            kept = np.flatnonzero(needed)
            fewer = Axis(len(kept))
            return [each.within(kept) for each in self.terms(lift(value, {axis: Array(kept, (fewer,))}), fewer)]
        operation, arguments = value.operation, value.arguments
        if operation is add:
            found = [each for argument in arguments for each in self.terms(argument, axis)]
            return [replace(each, value=add(_zero(value), each.value)) for each in found] if dims_of(value) else found
        if operation is total and set(arguments[1].axes) <= {axis}:
            segments, slot = value.options["segments"], operand(arguments[1]).flat((axis,))
            run, places = ramps(segments.starts[slot], segments.counts[slot])
            each_item = Axis(len(run))
            item = lift(arguments[0], {axis: Array(run, (each_item,)), segments.axis: Array(places, (each_item,))})
            return [each.within(run) for each in self.terms(item, each_item)]
        if operation is choose and not isinstance(arguments[0], Lazy) and not is_zero(arguments[2]):
            condition, then, otherwise = arguments
            branches = [(condition, then), (negation(condition), otherwise)]
            return self.terms(add(*(value.rebuilt([test, each, number(0)]) for test, each in branches)), axis)
        for group in (FIRST,) if operation is expect else operation.linear:
            whole = [part.within(each.origin) for each in whole for part in self._distributed(each, group)]
        return whole

    def _distributed(self, summand: Summand, group: slice) -> list[Summand]:
        """A node that is linear in a group of its arguments, once for each of their terms."""
        node, axis = summand.value, summand.axis
        whole = [Summand(node, axis, np.arange(axis.size))]
        if not isinstance(node, Lazy):
            return whole
        places = range(len(node.arguments))[group]
        parts = {k: self.terms(node.arguments[k], axis) for k in places if not is_zero(node.arguments[k])}
        if all(len(terms) == 1 and terms[0].axis is axis for terms in parts.values()):
            return whole
        others = [_zero(each) if k in places else each for k, each in enumerate(node.arguments)]
        found = []
        for k, terms in parts.items():
            for term in terms:
                indices = {} if term.axis is axis else {axis: Array(term.origin, (term.axis,))}
                arguments = [term.value if j == k else lift(each, indices) for j, each in enumerate(others)]
                found.append(replace(term, value=node.rebuilt(arguments)))
        return found

    def replaced(self, term: Value, iteration: Array, rule: Callable[[Lazy, Array, Array], Value]) -> Value:
        """With the rule's answer for each leaf, given its position and the term's iteration on the same axes."""
        done: dict[tuple[Lazy, Array], Value] = {}

        def visit(node: Value, iteration: Array) -> Value:
            if not isinstance(node, Lazy) or not self.varies(node):
                return node
            if (node, iteration) not in done:
                with located(node.span):
                    done[node, iteration] = rebuilt(node, iteration)
            return done[node, iteration]

        def rebuilt(node: Lazy, iteration: Array) -> Value:
            axes = union(iteration.axes, node.axes)
            if self.is_leaf(node):
                return rule(node, operand(node.arguments[0]).on(axes), iteration.on(axes))
            if node.operation.over is not Over.ITERATIONS or len(node.arguments) != 2 or len(node.options) > 1:
                return node.rebuilt([visit(each, iteration) for each in node.arguments])
            # Each iteration gets a run of its own, so that it reads only the entries of that run.
            segments, slot = node.options["segments"], operand(node.arguments[1]).flat(axes)
            run, places = ramps(segments.starts[slot], segments.counts[slot])
            own = Segments(Axis(len(run)), segments.counts[slot])
            outer = unravel(axes, Array(run, (own.axis,)))
            item = lift(node.arguments[0], {**outer, segments.axis: Array(places, (own.axis,))})
            return node.operation(visit(item, take(iteration, outer)), enumerated(axes), segments=own)

        return visit(term, iteration)

    def narrowed(self, value: Value) -> Value:
        """The same value, in which a component of a list of variables reads its own variable and not the list."""

        def rule(node: Value) -> Value | None:
            if not isinstance(node, Lazy) or not self.varies(node):
                return node
            if node.operation is pick and isinstance(node.arguments[1], Array) and self._lists(node.arguments[0]):
                found = self._component(node.arguments[0], node.arguments[1], node.options.get("dim", 0))
            elif node.operation is inner and any(map(self._lists, node.arguments)):
                found = _as_sum(*node.arguments)
            else:
                return None
            if isinstance(found, Lazy) and found.span is None:
                found.span = node.span
            return found and self.narrowed(found)

        return rewrite(value, rule)

    def _lists(self, value: Value) -> bool:
        """Whether the value's components read different variables."""
        for node in walk(value, lambda node: [each for each in node.arguments if dims_of(each)]):
            if applies(node, collect):
                for each in self.below(node.arguments[0]):
                    slot = each.arguments[1:] if each.operation.over is Over.ITERATIONS else ()
                    if any(node.options["axis"] in part.axes for part in ([each] if self.is_leaf(each) else slot)):
                        return True
        return False

    def _component(self, value: Value, position: Array, dim: int) -> Value | None:
        """`pick`, moved one step towards the leaves, if it can be."""
        assert isinstance(value, Lazy)
        operation = value.operation
        arguments = [each.array() if isinstance(each, Elementwise) else each for each in value.arguments]
        if operation is collect and dim:
            return value.rebuilt([pick(arguments[0], position, dim=dim - 1)])
        if operation is collect:
            return self._faulted(lift(arguments[0], {value.options["axis"]: position}), position)
        if operation is splice:
            return _spliced_component(arguments, position)
        if operation is pick:
            source = self.narrowed(value)
            return None if applies(source, pick) else pick(source, position, dim=dim)
        labels = dims_of(value)[dim]
        aligned = all(each[dim] is labels or not each[dim].keyed for each in map(dims_of, arguments) if each)
        if aligned and (operation.componentwise or operation is expect or operation is total):
            return value.rebuilt([pick(each, position, dim=dim) if dims_of(each) else each for each in arguments])
        return None

    def _faulted(self, value: Value, position: Array) -> Value:
        """Where the position is a fault, so are the variables, which then join no others."""

        def rule(node: Value) -> Value | None:
            if not isinstance(node, Lazy) or not self.varies(node):
                return node
            if not self.is_leaf(node):
                return None
            which = operand(node.arguments[0])
            return node.rebuilt([which.on(union(which.axes, position.axes)).inheriting(position)])

        return rewrite(value, rule) if position.faults else value


def is_draw(node: Lazy) -> bool:
    return node.operation is draw


def narrowed(value: Value) -> Value:
    """With each entry of a list of finite variables reading its own variable alone."""
    families = {each for each in unknowns_in(value) if each.axis.size > 1 and is_plain_finite(each)}
    if not families:
        return value
    return Splitter(lambda node: is_draw(node) and node.options["unknown"] in families).narrowed(value)


def multiplied_out(node: Lazy) -> Value | None:
    """A function of finite variables as a sum of terms that each read fewer, or that leave out its zeros."""
    axis = Axis(count(node.axes))
    terms = Splitter(is_draw).terms(lift(node, unravel(node.axes, axis.positions)), axis)
    if len(terms) == 1 and terms[0].axis is axis:
        return None
    slots = enumerated(node.axes)
    runs = [(each.value, Segments(each.axis, np.bincount(each.origin, minlength=axis.size))) for each in terms]
    return add(_zero(node).on(node.axes), *(total(value, slots, segments=own) for value, own in runs if own.axis.size))


def _is_numeric(node: Lazy) -> bool:
    return isinstance(node.specimen, Array) and not node.specimen.levels


def _zero(like: Value) -> Array:
    dims = dims_of(like.array() if isinstance(like, Elementwise) else like)
    return Array(np.zeros([dim.size for dim in dims]), (), dims)


def _nonzero(node: Lazy, axis: Axis) -> Mask:
    """The iterations in which no known factor is 0, as an absent edge's is."""
    needed = np.ones(axis.size, bool)
    for each in walk(node, lambda each: each.operation.factors(*each.arguments) if each.operation.factors else ()):
        if isinstance(each, Array) and set(each.axes) <= {axis} and not each.dims and not each.levels:
            needed &= (each.data != 0) | (each.faults.codes != 0 if each.faults else False)
    return needed


def _as_sum(left: Value, right: Value) -> Value:
    """`inner`, as a sum over the components."""
    left, right = (each.array() if isinstance(each, Elementwise) else each for each in (left, right))
    labels = dims_of(left)[0]
    axis = Axis(labels.size)
    order = by_label(Array(np.arange(axis.size), (), dims_of(right)), 0, labels).data
    products = multiply(pick(left, axis.positions), pick(right, Array(order, (axis,))))
    return total(products, Array(np.asarray(0)), segments=Segments(axis, np.array([axis.size])))


def _spliced_component(items: Sequence[Value], position: Array) -> Value:
    """A component of `[a, b, v]`. Each item is a fault where it is not the one, and the `if` discards that."""
    result: Value | None = None
    start = 0
    for item in items:
        size = dims_of(item)[0].size if dims_of(item) else 1
        inside = (position.data >= start) & (position.data < start + size)
        own = replace(position, data=np.asarray(np.where(inside, position.data - start, 0)))
        if dims_of(item):
            item = pick(item, own.flagged(~inside, lambda _: SpecError("there is no such component")))
        result = item if result is None else choose(replace(position, data=np.asarray(inside)), item, result)
        start += size
    assert result is not None
    return result
