"""The unknowns that a spec declares, and the leaves by which they enter an expression graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Mask, Sparse
from maxentdsl.errors import MaxentError, Span, SpecError
from maxentdsl.problem.blocks.tabulated.distances import KL, Distance
from maxentdsl.records import record
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, show, take, union
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.graph import (
    NOWHERE,
    Indices,
    Lazy,
    NeedsSolution,
    Thing,
    Value,
    blank,
    constructor,
    describe,
    dims_of,
    known_array,
    specimen,
    walk,
)
from maxentdsl.semantics.values.loops import element
from maxentdsl.semantics.values.multiplicities import Multiplicities
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import listing, locate, numeric, quoted


@record
class Finite:
    """For each member, `length` outcomes of `pool` from `start`."""

    pool: Value
    start: Ints
    length: Ints


@record
class Interval(Thing):
    """`interval(a, b)`, or with `integer` a range that has an infinite end."""

    lower: Array
    upper: Array
    integer: bool = False

    noun = "an infinite domain"

    @property
    def axes(self) -> Axes:
        return union(self.lower.axes, self.upper.axes)

    def taken(self, indices: Indices) -> Interval:
        return Interval(take(self.lower, indices), take(self.upper, indices), self.integer)


@record
class Space(Thing):
    """Numbers, vectors, or symmetric matrices."""

    dims: tuple[Labels, ...] = ()

    noun = "an infinite domain"

    @property
    def size(self) -> int:
        return math.prod(dim.size for dim in self.dims)

    @cached_property
    def embedding(self) -> Sparse:
        """From orthonormal free coordinates to components, so that the Frobenius norm is the coordinates' norm."""
        if len(self.dims) < 2:
            return sparse.eye_array(self.size, format="csr")
        side = self.dims[0].size
        coordinate = np.zeros((side, side), int)
        coordinate[np.triu_indices(side)] = np.arange(side * (side + 1) // 2)
        weights = np.where(np.eye(side), 1.0, math.sqrt(0.5))
        columns = np.maximum(coordinate, coordinate.T).ravel()
        return sparse.csr_array((weights.ravel(), columns, np.arange(self.size + 1)))

    @property
    def width(self) -> int:
        """The number of free coordinates."""
        return self.size if len(self.dims) < 2 else (self.size + self.dims[0].size) // 2


@record
class LogPrior:
    """The log prior, not normalised, of the `members` along `axis`; and their means and sds, if known."""

    members: Ints
    axis: Axis
    log: Value
    span: Span
    anchors: Floats | None = None


class Kind:
    """What the compiler asks of a kind of unknown. Each subclass has its file in `semantics/kinds`.

    The defaults refuse. `Any` stands for the classes of the packages that import this one, as each docstring says.
    """

    tabulated: ClassVar[bool] = False  # its distribution is a `Joint`, of which any function has an expectation
    linear: ClassVar[bool] = False  # only what `linearise` takes may enter a constraint
    normal: ClassVar[bool] = False  # its values are jointly Normal
    batched: ClassVar[bool] = False  # many members can share one block, whether or not a row joins them
    network: ClassVar[Any] = None  # the subclass of `Network` that its members need, if a junction tree will not do
    whole: Unknown | None = None  # if its members are the entries of tuples or the edges of trees: those
    parts: Unknown | None = None  # and the other way
    has_prior = False  # one statement has given all its members their prior

    def value(self, unknown: Unknown, member: Value) -> Value:
        """What a member's name evaluates to."""
        return draw(member, unknown=unknown)

    def bundles(self, unknown: Unknown) -> Ints | None:
        """For each member, the first of those with which it always shares a `Network`; None if there are no such."""

    def with_prior(self, unknown: Unknown) -> Mask:
        """The tabulated members whose prior is normalised. Each outcome of any other has the weight 1."""
        given = [np.zeros(0, int), *(density.members for density in unknown.densities)]
        return np.bincount(np.concatenate(given), minlength=unknown.axis.size) > 0

    def as_table(self, unknown: Unknown) -> Kind | None:
        """The tabulated kind that the unknown is, or can become."""
        return self if self.tabulated else None

    def linearise(self, leaf: Lazy, atoms: Any) -> Any:
        """The leaf as an `Affine` value, in batches that it adds to the `Atoms`."""
        raise NotImplementedError

    def projected(self, leaf: Lazy, features: Array, atoms: Any) -> Any:
        """`dot(leaf, features)` as an `Affine` value, if that has a cheaper form than the sum of products."""

    def nonlinear(self, unknown: Unknown, node: Lazy, linearise: Any) -> Any:
        """The expectation of a nonlinear function of this unknown alone, as an `Affine` value."""
        raise SpecError(f"`{unknown.name}` can enter a constraint only linearly, and this needs more")

    def home(self, unknown: Unknown, uses: Sequence[Any], parts: Ints) -> Any:
        """The `Home` of the members, given the `Use`s of their atoms and the independent part of each member."""
        raise NotImplementedError

    def derivation(self, factor: Any) -> Iterator[str]:
        """For `explain`: the distribution of a `SolutionFactor`, and its term in log Z."""
        raise NotImplementedError


class AuxiliaryKind(Kind):
    tabulated = True


@dataclass(eq=False)
class Unknown:
    """One unknown or an indexed family, filled in as the statements are read.

    Its members are the variables numbered from `first`. `keys` has a vector of the members' values for each index.
    """

    name: str
    span: Span
    first: int
    keys: tuple[Array, ...]
    axis: Axis  # over the members
    kind: Kind
    domain: Finite | Interval | Space | None = None  # None while only a Normal or Flat prior has spoken
    densities: list[LogPrior] = field(default_factory=list)
    total: Array | None = None  # what each member's weights add up to, if the spec says
    multiplicities: Multiplicities | None = None  # if its outcomes are the rows of a sample
    distance: Distance = KL
    traced_prior: Any = None  # its prior or its interval, if that depends on a sample
    shapeless_uses: int = 0
    prior_used: bool = False
    shares_joint: bool = False  # a member whose KL is bounded has turned out to meet other variables

    @property
    def space(self) -> Space:
        return self.domain if isinstance(self.domain, Space) else Space()

    @property
    def on_rows(self) -> bool:
        """Whether its outcomes are the rows of a table in memory."""
        return isinstance(self.domain, Finite) and isinstance(self.domain.pool, Frame)

    def member_name(self, member: int) -> str:
        keys = [show(replace(key, data=key.data[member : member + 1]).scalars()[0]) for key in self.keys]
        return f"{self.name}[{', '.join(keys)}]" if keys else self.name

    def find(self, indices: Sequence[Value]) -> Array:
        """The member that the indices name."""
        if len(indices) != len(self.keys):
            raise SpecError(f"`{self.name}` takes {len(self.keys)} {'index' if len(self.keys) == 1 else 'indices'}")
        given = [scalar_index(index) for index in indices]
        axes = union(*(index.axes for index in given))
        given = [index.on(axes) for index in given]
        found = locate(list(zip(given, self.keys, strict=True))) if given else np.asarray(0)

        def error(position: int) -> MaxentError:
            sought = ", ".join(quoted(index.scalars().flat[position]) for index in given)
            members = listing([self.member_name(member) for member in range(min(self.axis.size, 6))])
            return SpecError(f"`{self.name}[{sought}]` is not declared", hint=f"The family starts with {members}.")

        return Array(np.asarray(np.maximum(found, 0)), axes).inheriting(*given).flagged(found < 0, error)


def scalar_index(index: Value) -> Array:
    if not isinstance(index, Lazy) and (isinstance(index, Thing) or dims_of(index)):
        raise SpecError(f"an index must be a number or a text, and this is {describe(index)}")
    return known_array(index, "an index")


class Variable(NamedTuple):
    unknown: Unknown
    member: int

    @property
    def name(self) -> str:
        return self.unknown.member_name(self.member)

    @property
    def number(self) -> int:
        return self.unknown.first + self.member


def variables_numbered(numbers: Sequence[int], unknowns: Sequence[Unknown]) -> list[Variable]:
    """`unknowns` are in the order of their declaration."""
    owners = np.searchsorted([unknown.first for unknown in unknowns], numbers, side="right") - 1
    return [Variable(unknowns[k], number - unknowns[k].first) for k, number in zip(owners, numbers, strict=True)]


def auxiliary(name: str, span: Span, domain: Finite | Interval | None = None, rank: int = 1) -> Unknown:
    """A tabulated variable that the spec does not declare; those that meet need different ranks."""
    return Unknown(name, span, 2**40 + rank, (), Axis(1), AuxiliaryKind(), domain)


@constructor
def draw(member: Value, *, unknown: Unknown) -> Lazy:
    """The value of a member."""
    shown: Value = blank(member.axes, unknown.space.dims)
    if isinstance(unknown.domain, Finite):
        shown = element(unknown.domain.pool, Array(blank(member.axes).data.astype(int), (NOWHERE, *member.axes)))
    return Lazy(draw, (member,), {"unknown": unknown}, specimen(shown), random=True, expected=False)


@constructor
def ratio_of(variable: Lazy, *unit: Value) -> Lazy:
    """`ratio(x)`, which a constraint may bound; or `weight(x)`, which is that times the `unit`."""
    return Lazy(ratio_of, (variable, *unit), {}, blank(variable.axes), random=True, expected=False)


@constructor
def expect(value: Value) -> Value:
    """`E[value]` before the solution exists."""
    if not isinstance(value, Lazy):
        return numeric(operand(value))
    if value.expected:
        hint = "Give the inner expectation a fixed value, and constrain it to that value."
        raise NeedsSolution("an expectation inside another is not linear, so only a report can use it", hint=hint)
    return Lazy(expect, (value,), {}, numeric(operand(value.specimen)), random=False, expected=True)


@constructor
def conditional(numerator: Value, denominator: Value) -> Value:
    """The quotient of two expectations that is `E[value | condition]`."""
    shown = blank(union(numerator.axes, denominator.axes), dims_of(numerator))
    return Lazy(conditional, (numerator, denominator), {}, shown, random=False, expected=True)


def leaves(value: Value) -> list[Lazy]:
    return [node for node in walk(value) if isinstance(node, Lazy) and "unknown" in node.options]


def unknowns_in(value: Value) -> list[Unknown]:
    """In the order of their declaration."""
    return sorted({leaf.options["unknown"] for leaf in leaves(value)}, key=lambda unknown: unknown.first)


def leaf_arrays(leaf: Lazy) -> list[Array]:
    return [known_array(argument, f"the input of `{leaf.options['unknown'].name}`") for argument in leaf.arguments]


def only_tabulated(value: Value) -> bool:
    return all(unknown.kind.tabulated for unknown in unknowns_in(value))
