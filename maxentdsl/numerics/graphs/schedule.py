"""The order in which a pass visits a junction tree, in steps that each take many cliques at once.

A step has all the cliques of one shape at one depth, along a last axis. Whatever enters them, factors and their
children's messages alike, is first added up in *slots*: one table for each subset of the clique's variables. All the
slots lie in one buffer, which starts with each row's total, the slot of its roots' messages.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.numerics.graphs.junction_tree import JunctionTree
from maxentdsl.records import record

SHARED = 4  # cliques in a step, from which a table that all of them take is kept once
STORED = 2**27  # numbers that a pass may keep


class TooLarge(Exception):
    """Each clique is within the limit, but a pass would keep more than `STORED` numbers."""

    def __init__(self, numbers: float) -> None:
        self.numbers = numbers


@record
class Factors:
    """Factor f scores the values x by the cell `starts[f] + strides[f] . x[scopes[f]]`.

    A scope has one variable or more, all of one row. It may name one twice.
    """

    scopes: Ints
    starts: Ints
    strides: Ints

    @staticmethod
    def consecutive(scopes: Ints, sizes: Ints, start: int = 0) -> Factors:
        """With their tables end to end from the cell `start`, and the last variable running fastest in each."""
        spans = np.cumprod(sizes[scopes][:, ::-1], axis=1)[:, ::-1]
        return Factors(scopes, start + np.cumsum(spans[:, 0]) - spans[:, 0], spans // sizes[scopes])

    def without_constants(self, sizes: Ints) -> Factors:
        """The same scores, in which a variable with one value is no other's neighbour."""
        constant = sizes[self.scopes] == 1
        other = np.take_along_axis(self.scopes, constant.argmin(1)[:, None], 1)
        return Factors(np.where(constant, other, self.scopes), self.starts, np.where(constant, 0, self.strides))


@record
class Slot:
    """Its `shape` is the step's, with 1 along the `absent` axes, which count from the end."""

    span: slice
    shape: tuple[int, ...]
    absent: tuple[int, ...]

    def of(self, buffer: Floats) -> Floats:
        return buffer[..., self.span].reshape(buffer.shape[:-1] + self.shape)


@record
class Batch:
    """One step. Its tables have an axis for each variable of a clique, the eliminated one first, then the cliques'.

    The `own` slots differ between cliques, and involve only the first `reach` variables; the `shared` ones do not.
    """

    shape: tuple[int, ...]
    variables: Ints  # by axis and clique
    own: Sequence[Slot]
    shared: Sequence[Slot]
    reach: int
    targets: Ints  # where in the buffer each entry of the messages goes

    @property
    def slots(self) -> list[Slot]:
        return [*self.shared, *self.own]

    def table(self, buffer: Floats) -> Floats:
        return np.broadcast_to(added(self.slots, buffer), buffer.shape[:-1] + self.shape)

    def separator_entries(self, values: Ints) -> Ints:
        """The entry of each clique's message at these values of all the variables, which lie along a last axis."""
        entries = np.zeros((*values.shape[:-1], self.shape[-1]), int)
        for size, variables in zip(self.shape[1:-1], self.variables[1:], strict=True):
            entries = entries * size + values[..., variables]
        return np.asarray(entries * self.shape[-1] + np.arange(self.shape[-1]))


def added(slots: Sequence[Slot], buffer: Floats) -> Floats:
    return reduce(np.add, [slot.of(buffer) for slot in slots])


@record
class Schedule:
    batches: Sequence[Batch]  # children before their parents
    placement: Sparse  # from the cells to the buffer
    rows: int
    variables: int


@record
class _Inputs:
    """What enters some cliques: the subset of each one's variables, as bits, and whether its whole step shares it."""

    cliques: Ints
    subsets: Ints
    shared: Mask


def schedule(tree: JunctionTree, factors: Sequence[Factors], cells: int, owners: Ints, rows: int) -> Schedule:
    count = len(tree.order)
    if not count:
        return Schedule([], sparse.csr_array((rows, cells)), rows, 0)
    steps = _Steps(tree)
    entering = [steps.entering(each) for each in factors]
    inputs = [steps.messages(), steps.leaves(), *(each for each, _, _ in entering)]
    cliques, subsets, shared = (np.concatenate(each) for each in zip(*(vars(i).values() for i in inputs), strict=True))

    first, slot_of = _distinct([steps.step_of[cliques], subsets, shared])
    slot_step, slot_shared = steps.step_of[cliques[first]], shared[first]
    present = (subsets[first, None] >> np.arange(steps.shapes.shape[1]) & 1).astype(bool)
    slot_shapes = np.where(present, steps.shapes[cliques[first]], 1)
    breadths = np.where(slot_shared, 1, steps.breadths[slot_step])
    ends = rows + np.cumsum(lengths := slot_shapes.prod(1) * breadths)
    reaches = np.zeros(len(steps.breadths), int)
    np.maximum.at(reaches, slot_step[~slot_shared], present.shape[1] - present[~slot_shared, ::-1].argmax(1))
    kept = np.where(np.arange(present.shape[1]) < reaches[steps.step_of, None], steps.shapes, 1).prod(1).sum()
    if kept + ends[-1] > STORED:
        raise TooLarge(kept + ends[-1])

    # An input's k-th entry goes to `bases + k * strides` in the buffer.
    cuts = np.cumsum([len(each.cliques) for each in inputs])
    bases = np.split((ends - lengths)[slot_of] + np.where(shared, 0, steps.place_of[cliques]), cuts)
    strides = np.split(breadths[slot_of], cuts)
    pairs = [np.zeros((2, 0), int)]
    for (found, starts, by_axis), base, stride in zip(entering, bases[2:], strides[2:], strict=False):
        for at in _groups([steps.shape_of[found.cliques], found.subsets, *by_axis.T]):
            shape = steps.shapes[found.cliques[at[0]]]
            axes = [axis for axis in range(len(shape)) if found.subsets[at[0]] >> axis & 1]
            offsets = reduce(np.add.outer, [np.arange(shape[a]) * by_axis[at[0], a] for a in axes]).reshape(-1, 1)
            places = base[at] + np.arange(len(offsets))[:, None] * stride[at]
            pairs.append(np.array([places.ravel(), (starts[at] + offsets).ravel()]))
    places, sources = np.hstack(pairs)
    placement = sparse.csr_array((np.ones(len(places)), (places, sources)), shape=(ends[-1], cells))

    target, stride = owners[tree.order], np.zeros(count, int)
    target[tree.widths > 1], stride[tree.widths > 1] = bases[0], strides[0]
    slots: list[tuple[list[Slot], list[Slot]]] = [([], []) for _ in reaches]
    widths = tree.widths[cliques[first]]
    columns = (slot_step, slot_shared, slot_shapes, widths, breadths, ends - lengths, ends)
    for step, is_shared, sizes, width, breadth, start, end in zip(*(each.tolist() for each in columns), strict=True):
        sizes = (*sizes[:width], breadth)
        absent = tuple(axis - len(sizes) for axis, size in enumerate(sizes) if size == 1)
        slots[step][is_shared].append(Slot(slice(start, end), sizes, absent))
    batches = []
    for at, (own, common), reach in zip(steps.cliques, slots, reaches.tolist(), strict=True):
        width = tree.widths[at[0]]
        dimensions = (*steps.shapes[at[0], :width].tolist(), len(at))
        targets = target[at] + np.arange(math.prod(dimensions[1:-1]))[:, None] * stride[at]
        batches.append(Batch(dimensions, steps.variables[at, :width].T, own, common, reach, targets.ravel()))
    return Schedule(batches, placement, rows, count)


class _Steps:
    """The cliques of a tree, sorted into steps."""

    def __init__(self, tree: JunctionTree) -> None:
        self.tree, count, members = tree, len(tree.order), tree.members
        self.rank = np.argsort(tree.order)
        self.clique_of = np.repeat(np.arange(count), tree.widths)  # of each entry of `members`
        self.axis_of = np.arange(members.nnz) - members.indptr[self.clique_of]
        self.keys = self.clique_of * count + members.indices
        self.variables, self.shapes = np.ones((2, count, tree.widths.max()), int)
        self.variables[self.clique_of, self.axis_of] = tree.order[members.indices]
        self.shapes[self.clique_of, self.axis_of] = tree.sizes[tree.order[members.indices]]
        self.shape_of = _distinct(self.shapes.T)[1]
        self.cliques = _groups([tree.depths.max() - tree.depths, self.shape_of])
        self.breadths = np.array([len(each) for each in self.cliques])
        self.step_of, self.place_of = np.zeros((2, count), int)
        in_turn = np.concatenate(self.cliques)
        self.step_of[in_turn] = np.repeat(np.arange(len(self.breadths)), self.breadths)
        self.place_of[in_turn] = np.arange(count) - np.repeat(np.cumsum(self.breadths) - self.breadths, self.breadths)

    def axes(self, cliques: Ints, ranks: Ints) -> Ints:
        """Of variables in cliques that hold them."""
        return np.asarray(self.axis_of[np.searchsorted(self.keys, cliques.astype(np.int64) * len(self.rank) + ranks)])

    def messages(self) -> _Inputs:
        tree, separating = self.tree, self.axis_of > 0
        subsets, senders = np.zeros(len(self.rank), int), self.clique_of[separating]
        np.add.at(subsets, senders, 1 << self.axes(tree.parents[senders], tree.members.indices[separating]))
        sends = tree.widths > 1
        return _Inputs(tree.parents[sends], subsets[sends], np.zeros(sends.sum(), bool))

    def leaves(self) -> _Inputs:
        """Zeros for each clique that has no child, so that every step has a slot of its own."""
        leaves = np.flatnonzero(np.bincount(self.tree.parents[self.tree.widths > 1], minlength=len(self.rank)) == 0)
        return _Inputs(leaves, np.ones(len(leaves), int), np.zeros(len(leaves), bool))

    def entering(self, factors: Factors) -> tuple[_Inputs, Ints, Ints]:
        """Also their tables' starts, and their strides along the cliques' axes. One stands for all that are shared."""
        ranks = self.rank[factors.scopes]
        cliques = ranks.min(1)
        axes, steps = self.axes(cliques[:, None], ranks), self.step_of[cliques]
        subsets, by_axis = np.bitwise_or.reduce(1 << axes, axis=1), np.zeros((len(ranks), axes.max() + 1), int)
        np.add.at(by_axis, (np.arange(len(ranks))[:, None], axes), factors.strides)
        first, kind = _distinct([steps, factors.starts, subsets, *by_axis.T])
        breadths, takers = self.breadths[steps[first]], np.bincount(kind[_distinct([kind, cliques])[0]])
        shared = ((np.bincount(kind) == breadths) & (takers == breadths) & (breadths >= SHARED))[kind]
        kept = ~shared | (first[kind] == np.arange(len(kind)))
        return _Inputs(cliques[kept], subsets[kept], shared[kept]), factors.starts[kept], by_axis[kept]


def _key(columns: Iterable[Ints | Mask]) -> Ints:
    """One number for each row of these columns, which are not negative, that sorts as the rows do."""
    key: Ints = np.zeros(1, np.int64)
    for column in columns:
        if int(key.max()) * (radix := int(column.max()) + 1) >= 2**62:
            key = np.unique(key, return_inverse=True)[1]
        key = key * radix + column
    return key


def _distinct(columns: Iterable[Ints | Mask]) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and which of those each row is."""
    return np.unique(_key(columns), return_index=True, return_inverse=True)[1:]


def _groups(columns: Iterable[Ints | Mask]) -> list[Ints]:
    """The positions of each distinct row."""
    key = _key(columns)
    order = np.argsort(key, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(key[order])) + 1)
