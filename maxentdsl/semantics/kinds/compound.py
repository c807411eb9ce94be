"""Random tuples and random trees. Each is a bundle of finite variables: its entries, or its edges.

The compiler's unknown has those variables as its members. The spec's name stands for a second one, the `whole`, whose
members are the tuples or the trees, and whose values are lists and matrices of the first one's.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.graphical.distribution import Distribution
from maxentdsl.problem.blocks.graphical.trees import SpanningTrees, on_edges
from maxentdsl.problem.blocks.protocol import BlockFit
from maxentdsl.semantics.kinds.declaring import Members, domain_of
from maxentdsl.semantics.kinds.tabulated import TabulatedKind
from maxentdsl.semantics.layout.networks import Network
from maxentdsl.semantics.tuples.domain import Trees, Tuples
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, Labels, number, vector
from maxentdsl.semantics.values.graph import Value, known_array
from maxentdsl.semantics.values.loops import loop_labels
from maxentdsl.semantics.values.pointwise import choose, combine
from maxentdsl.semantics.values.ragged import Ragged
from maxentdsl.semantics.values.text_keys import ramps
from maxentdsl.semantics.values.vectors import collect
from maxentdsl.semantics.variables.unknowns import Finite, Kind, Unknown, draw


@dataclass(eq=False)
class PartsKind(TabulatedKind):
    """Of the entries of tuples. Those of the whole's member k are `lengths[k]` members from `starts[k]`."""

    whole: Unknown = field()
    lengths: Ints

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def _bundles(self) -> Ints:
        return np.repeat(self.starts, self.lengths)

    def bundles(self, unknown: Unknown) -> Ints:
        return self._bundles

    def with_prior(self, unknown: Unknown) -> Mask:
        bundles = self.bundles(unknown)
        return np.isin(bundles, bundles[super().with_prior(unknown)])

    def assembled(self, unknown: Unknown, member: Array) -> Value:
        """The value of a member of the whole."""
        start, length = (replace(member, data=np.asarray(each[member.data])) for each in (self.starts, self.lengths))
        if member.data.size and np.ptp(length.data):
            pool = collect(
                draw(unknown.axis.positions, unknown=unknown), axis=unknown.axis, labels=Labels(unknown.axis.size)
            )
            return Ragged(pool, Array(start.data, start.axes), length)
        axis = Axis(int(length.data.max(initial=1)))
        entries = draw(combine(np.add, [start, axis.positions]), unknown=unknown)
        return collect(entries, axis=axis, labels=Labels(axis.size))


class TreeNetwork(Network):
    noun = "edge"

    @cached_property
    def featureless(self) -> Network:
        return TreeNetwork(self.variables)

    @cached_property
    def block(self) -> SpanningTrees:
        hint = "A feature of a tree is a sum over its edges, such as `sum(cost(u, v) * t[u, v] for ...)`."
        self.require_at_most(1, "a feature of a tree must be linear in its edges", hint)
        slopes, absent = on_edges(self.scopes)
        if (self.log_prior[absent > 0] == -np.inf).any():
            cause = "a prior can rule an edge out, but cannot require one"
            raise SpecError(cause, self.prior_pieces[0].span, "Write the constraint `E[t[u, v]] == 1`.")
        logs = slopes.T @ self.log_prior
        block = SpanningTrees(self.name, self._items, logs, np.zeros(len(logs), int))
        total = block.tilt(block.start()).value if self.prior_pieces else self.log_free
        return replace(block, log_total=self.normaliser(total if total < np.inf else -np.inf))

    @cached_property
    def nodes(self) -> list[str]:
        (unknown,) = self.variables.members
        assert isinstance(unknown.kind, EdgesKind)
        return unknown.kind.labels.texts

    @property
    def _items(self) -> int:
        return int(np.sqrt(2 * len(self.variables.numbers))) + 1

    @cached_property
    def log_free(self) -> float:
        return 0.0 if self.prior_pieces else float((self._items - 2) * np.log(self._items))  # Cayley's formula

    @cached_property
    def basis(self) -> tuple[Sparse, Floats]:
        slopes, absent = on_edges(self.scopes)
        return self.rows @ slopes, self.rows @ absent

    def distribution(self, fit: BlockFit) -> Distribution:
        return self.block.distribution(fit)

    def description(self) -> Iterator[str]:
        yield f"It is a product over the tree's edges, whose cliques are the {self.block.size:,} single edges."
        yield f"The matrix-tree theorem sums it over the spanning trees of {self._items} items, as a determinant."


@dataclass(eq=False)
class EdgesKind(PartsKind):
    labels: Labels

    network = TreeNetwork

    def assembled(self, unknown: Unknown, member: Array) -> Value:
        size, start = self.labels.size, replace(member, data=np.asarray(self.starts[member.data]))
        edges, axes = np.zeros((size, size), int), (Axis(size), Axis(size))
        edges[np.triu_indices(size, 1)] = np.arange(self.lengths[0])
        entries = draw(combine(np.add, [start, Array(edges + edges.T, axes)]), unknown=unknown)
        entries_or_zero = choose(Array(~np.eye(size, dtype=bool), axes), entries, number(0))
        return collect(collect(entries_or_zero, axis=axes[1], labels=self.labels), axis=axes[0], labels=self.labels)


@dataclass(eq=False)
class WholeKind(Kind):
    parts: Unknown = field()

    def value(self, unknown: Unknown, member: Value) -> Value:
        assert isinstance(self.parts.kind, PartsKind)
        return self.parts.kind.assembled(self.parts, known_array(member, "this index"))


def declare_compound(whole: Unknown, domain: Tuples | Trees, members: Members) -> Unknown:
    """The unknown of its parts."""
    count = members.axis.size
    if isinstance(domain, Trees):
        items = domain.items
        ends = np.triu_indices(items.shape[0], 1)
        kind: PartsKind = EdgesKind(whole, np.full(count, len(ends[0])), loop_labels(items))
        values = Finite(vector(np.arange(2.0)), np.zeros(count, int), np.full(count, 2))
    else:
        kind, found = PartsKind(whole, domain.length.checked().flat((members.axis,))), domain_of(domain.values, members)
        assert isinstance(found, Finite)
        values = found
    if not kind.lengths.all():
        raise SpecError("a random tuple needs one entry or more")
    limits.check(int(kind.lengths.sum()), limits.MEMBERS, "unknowns in one family")
    owners, places = ramps(np.zeros(count, int), kind.lengths)
    own = [_at(items, end[places]) for end in ends] if isinstance(domain, Trees) else [vector(places + 1.0)]
    keys, each = (
        (*(_at(key, owners) for key in whole.keys), *own),
        Finite(values.pool, values.start[owners], values.length[owners]),
    )
    parts = Unknown(whole.name, whole.span, whole.first, keys, Axis(len(owners)), kind, each)
    whole.kind = WholeKind(parts)
    return parts


def _at(values: Array, positions: Ints) -> Array:
    return Array(values.data[positions], (), (Labels(len(positions)),), values.levels)
