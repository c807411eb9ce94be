"""Derivatives along a trace: backward from estimates to the leaves, and forward from a change in a solution."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse, as_dense, consecutive
from maxentdsl.results.sampling.chain_rule import change, no_derivative
from maxentdsl.semantics.affine.linearise import Lineariser, Place
from maxentdsl.semantics.affine.rows import Affine, Rows
from maxentdsl.semantics.values.array import Array, Axis, enumerated
from maxentdsl.semantics.values.graph import Lazy, Value, blank
from maxentdsl.semantics.values.pointwise import add, operand
from maxentdsl.semantics.values.trace import Applied, LinearMap, Rough, Solved, Step, Summand, Traced, plain, traced
from maxentdsl.semantics.variables.designs import indicator

Matrix: TypeAlias = Floats | Sparse
DENSE = 2 * 10**7  # the most entries of a derivative that is multiplied out


@dataclass(eq=False)
class Gradient:
    """The derivatives of some estimates in the elements of an array, as a sum of products `left @ right`.

    The right factors stay as sparse as the features are. A left one of None is the identity.
    """

    terms: dict[int, tuple[Floats | None, Matrix]] = field(default_factory=dict)

    def add(self, left: Floats | None, right: Matrix) -> None:
        if id(left) in self.terms:
            right = self.terms[id(left)][1] + right
        self.terms[id(left)] = left, right

    def __iter__(self) -> Iterator[tuple[Floats | None, Matrix]]:
        return iter(self.terms.values())

    def array(self) -> Floats:
        return np.asarray(sum(times(left, right) for left, right in self))

    def dotted(self, weights: Floats) -> Floats:
        """Its product with a vector, as a column."""
        return np.asarray(sum(times(left, (right @ weights)[:, None]) for left, right in self))

    def touched(self, size: int) -> Floats:
        """Positive for each element that matters."""
        sizes = (
            (np.ones(right.shape[0]) if left is None else np.abs(left).sum(0)) @ abs(right) for left, right in self
        )
        return sum(sizes, np.zeros(size))


def times(left: Floats | None, right: Matrix) -> Floats:
    return as_dense(right if left is None else left @ right)


def scaled(matrix: Matrix, columns: Floats) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix * columns
    rows = sparse.csr_array(matrix, dtype=float, copy=True)
    rows.data *= columns[rows.indices]
    return rows


@dataclass(eq=False)
class Backward:
    """Collects the gradients of `count` estimates, step by step, until only the leaves have any."""

    count: int
    gradients: dict[Step, Gradient] = field(default_factory=dict)
    seeds: list[Step] = field(default_factory=list)

    def seed(self, value: Array, left: Floats | None, right: Matrix) -> None:
        """`left @ right` are derivatives in the value's elements."""
        if isinstance(value, Traced) and value.data.size:
            self.seeds.append(value.step)
            self.deposit(value, left, right)

    def seed_sums(self, value: Value, estimates: Axis) -> None:
        """Each estimate changes as the sum of the value's elements in its own iteration of the axis."""
        array = operand(value)
        array = array.on((estimates, *(axis for axis in array.axes if axis is not estimates)))
        owners = np.repeat(np.arange(self.count), array.data.size // self.count)
        self.seed(array, None, indicator(owners, self.count).T.tocsr())

    def deposit(self, value: Traced, left: Floats | None, right: Matrix) -> None:
        places, size = value.places.ravel(), value.step.size
        if len(places) != size or (places != np.arange(size)).any():
            right = right @ indicator(places, size)
        self.gradients.setdefault(value.step, Gradient()).add(left, right)

    def run(self, held: object = None) -> None:
        """The solution of the beliefs that are `held` counts as constant."""
        order: list[Step] = []

        @cache
        def varies(step: Step) -> bool:
            if not step.inputs:
                found = step.beliefs is not held if isinstance(step, Solved) else not isinstance(step, LinearMap)
            else:
                found = any([varies(each.step) for each in step.inputs])  # noqa: C419 (all are to be visited)
            order.append(step)
            return found

        while self.seeds:
            varies(self.seeds.pop())
        for step in order[::-1]:
            if isinstance(step, Applied | LinearMap | Rough) or not varies(step):
                gradient = self.gradients.pop(step, None)
                if gradient and varies(step) and (touched := gradient.touched(step.size) > 0).any():
                    self.through(step, gradient, summands_of(step, varies, touched))

    def through(self, step: Step, gradient: Gradient, summands: Sequence[Summand]) -> None:
        """Passes a gradient to the step's inputs. At a reduction it is factored anew, as gradient times Jacobian."""
        whole = cache(gradient.array)
        for each in summands:
            own = slice(None) if len(each.rows) == step.size and (np.diff(each.rows) > 0).all() else each.rows
            if each.matrix is not None and len(each.rows) < each.matrix.shape[1] and self.count * step.size <= DENSE:
                self.deposit(each.source, whole()[:, own], each.matrix)
                continue
            for left, right in gradient:
                part = right if isinstance(own, slice) else right[:, own]
                self.deposit(each.source, left, part if each.matrix is None else part @ each.matrix)


def summands_of(step: Step, varies: Callable[[Step], bool], touched: Mask) -> list[Summand]:
    """The step's Jacobian: the rows of its result's change, which is a linear graph in its arguments' changes."""
    if isinstance(step, LinearMap):
        return [each for each in step.summands if varies(each.source.step)]
    if not isinstance(step, Applied):
        raise no_derivative(step.span)
    inputs = {k: each for k, each in enumerate(step.arguments) if isinstance(each, Traced) and varies(each.step)}
    columns, linearise, changes = consecutive([each.data.size for each in inputs.values()]), Lineariser(), {}
    for (k, each), own in zip(inputs.items(), columns, strict=True):
        leaf = changes[k] = Lazy(add, (), {}, blank(each.axes, each.dims), random=True, expected=False)
        linearise.done[leaf, Place.MODEL] = Affine(
            enumerated(each.axes, each.dims), Rows.of_atoms(np.arange(own.start, own.stop))
        )
    values = [plain(each) if isinstance(each, Array) else each for each in step.arguments]
    with np.errstate(all="ignore"):
        found = linearise(change(step, values, changes, at_kinks=np.nan), Place.MODEL)
    rows = found.at(found.ids.on(step.result.axes, step.result.dims))
    infinite = ~np.isfinite(rows.matrix.data)
    if touched[rows.entry_rows[infinite]].any():
        raise no_derivative(step.span)
    matrix = rows.widened(columns[-1].stop).copy()
    matrix.data[infinite] = 0
    every = np.arange(step.size)
    return [Summand(every, matrix[:, own], each) for each, own in zip(inputs.values(), columns, strict=True)]


@dataclass(eq=False)
class Forward:
    """Changes along `axis`, given those of the leaves. They are traced in turn, so they can be differentiated."""

    axis: Axis
    of_leaf: Callable[[Solved], Floats | None]
    done: dict[Step, Array | None] = field(default_factory=dict)

    def __call__(self, value: Value) -> Array | None:
        if not isinstance(value, Traced):
            return None
        if value.step not in self.done:
            self.done[value.step] = self.of_step(value.step)
        found = self.done[value.step]
        return found and found.arranged(lambda data: data[:, value.places], (self.axis, *value.axes), value.dims)

    def of_step(self, step: Step) -> Array | None:
        axes, shape = (self.axis, Axis(step.size)), (self.axis.size, step.size)
        if isinstance(step, Solved):
            moved = self.of_leaf(step)
            return None if moved is None else Array(moved, axes)
        if isinstance(step, Applied):
            changes = {k: found for k, each in enumerate(step.arguments) if (found := self(each))}
            if not changes:
                return None
            result = operand(change(step, step.arguments, changes, at_kinks=1.0))
            result = result.on((self.axis, *step.result.axes), step.result.dims)
            return result.arranged(lambda data: data.reshape(shape), axes, ())
        if isinstance(step, Rough) and (not step.causes or any(map(self, step.causes))):
            raise no_derivative(step.span)
        parts = (
            [(each, found) for each in step.summands if (found := self(each.source))]
            if isinstance(step, LinearMap)
            else []
        )
        data, summands = np.zeros(shape), []
        for each, found in parts:
            flat = found.data.reshape(self.axis.size, -1)
            data[:, each.rows] += flat if each.matrix is None else flat @ each.matrix.T
            if isinstance(found, Traced):  # only leaves have a matrix, and their changes are plain
                rows: Ints = (self.axis.positions.data[:, None] * step.size + each.rows).ravel()
                summands.append(Summand(rows, None, found))
        return traced(Array(data, axes), LinearMap(data.size, lambda: summands)) if parts else None
