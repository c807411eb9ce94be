"""A whole model as an unknown, which enters a spec through its `logp`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import DataError, Span, SpecError
from maxentdsl.problem.blocks.conjugate.registry import Conjugate, conjugate
from maxentdsl.problem.families.base import Family
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Projections, Use, grouped
from maxentdsl.semantics.affine.rows import Affine, Rows, sound
from maxentdsl.semantics.evaluate.evaluator import scalar
from maxentdsl.semantics.evaluate.handles import Member
from maxentdsl.semantics.evaluate.models.model import Model
from maxentdsl.semantics.evaluate.models.parametric import FamilyName
from maxentdsl.semantics.evaluate.models.predictive import require_attribute
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.declaring import DeclaredPrior, Members, as_ragged
from maxentdsl.semantics.kinds.derivation import SolutionFactor
from maxentdsl.semantics.layout.homes import CurvedHome, FitOf, Home
from maxentdsl.semantics.values.array import Array, Axes, Axis, Labels, count, enumerated, number, sizes, union
from maxentdsl.semantics.values.graph import (
    Indices,
    Lazy,
    Value,
    blank,
    constructor,
    describe,
    dims_of,
    is_traced,
    known_array,
    operation,
)
from maxentdsl.semantics.values.pointwise import by_label, operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.variables.unknowns import Kind, Space, Unknown, leaf_arrays
from maxentdsl.syntax.formulas import atom

# For each Conjugate family: the distribution of its parameters, their log normaliser, and the log base measure.
CONJUGATES = {
    "Bernoulli": ("each p is Beta(1/2 + X, 1/2 + n - X)", "sum(log Beta(1/2 + X, 1/2 + n - X))", ""),
    "Multinomial": ("p is Dirichlet(1/2 + X)", "log Beta(1/2 + X)", "lgamma(sum(x) + 1) - sum(lgamma(x + 1))"),
    "Poisson": ("each rate is Gamma(1/2 + X, n)", "sum(lgamma(1/2 + X) - (1/2 + X) * log(n))", "-sum(lgamma(x + 1))"),
    "Exponential": ("each rate is Gamma(n, X)", "sum(lgamma(n) - n * log(X))", ""),
    "Normal": (
        "a Normal-Wishart with n degrees of freedom, whose G is the weighted sum of outer([1, x], [1, x])",
        "(n - d) / 2 * log(n) - n / 2 * (logdet(G) + d * log(pi)) + sum(lgamma((n - j) / 2) for j in 0..d-1)",
        "",
    ),
}


@record
class ConjugatePrior(DeclaredPrior):
    family: type[Family]
    observations: Value
    strength: Array

    own_domain = True

    @staticmethod
    def of(family: Value, observations: Value, strength: Value | None = None) -> ConjugatePrior:
        if not isinstance(family, FamilyName):
            raise SpecError(
                "`Conjugate` takes a family's bare name first", hint="For example `Conjugate(Poisson, [2, 3])`."
            )
        return ConjugatePrior(family.family, observations, scalar(strength or number(1), "`strength`"))

    def declare(self, unknown: Unknown, members: Members, chosen: Ints, span: Span) -> None:
        ragged = as_ragged(self.observations)
        pool = numeric(known_array(ragged.pool, "the observations of `Conjugate`")).checked()
        if len(pool.dims) > 2:
            raise SpecError("each observation of `Conjugate` is a number or a vector")
        table = pool.data if len(pool.dims) == 2 else pool.data[:, None]
        rows = Axis(len(table))
        counts = members.scope.context.multiplicities.at([(pool.dims[0], rows.positions)])
        copies = counts.data if counts else np.ones(len(table))
        if counts and is_traced(counts):
            unknown.traced_prior = self, None, span
        settings = [members.flat(each).tolist() for each in (ragged.start, ragged.length, self.strength)]
        blocks, firsts, alike = list[Conjugate](), dict[tuple[int, int, float], int](), []
        for member, (start, length, strength) in enumerate(zip(*settings, strict=True)):
            name = unknown.member_name(member)
            alike.append(first := firsts.setdefault((start, length, strength), member))
            if first < member:
                blocks.append(blocks[first].named(name))
            else:
                own = slice(start, start + length)
                blocks.append(conjugate(name, self.family.__name__, table[own], strength, copies[own]))
        unknown.domain, unknown.kind = Space(), ConjugateKind(blocks, pool.dims[1:], np.array(alike, int))


@record
class UnknownModel(Member, Model):
    kind: ConjugateKind

    @property
    def noun(self) -> str:  # type: ignore[override]
        return f"the model `{self.unknown.name}`"

    @property
    def family(self) -> type[Family]:
        return self.kind.blocks[0].family

    def logp(self, value: Value, scope: Scope | None) -> Value:
        return log_density(self.member, self.observed(value), unknown=self.unknown)

    def predictive(self) -> Model:
        return NewObservation(self)

    def observed(self, value: Value) -> Value:
        observation = self.kind.observation
        if not isinstance(value, Lazy):
            value = numeric(operand(value))
            value = by_label(value, 0, observation[0]) if value.dims and observation else value
        sizes = [[dim.size for dim in dims] or [1] for dims in (dims_of(value), observation)]
        if sizes[0] != sizes[1]:
            expected = f"a vector of {sizes[1][0]}" if observation else "a number"
            raise SpecError(f"an observation of `{self.unknown.name}` is {expected}, and this is {describe(value)}")
        return value

    def attribute(self, name: str, scope: Scope) -> Value:
        beliefs = scope.solved(f"`.{name}`").beliefs
        beliefs.home(self.unknown)
        return attribute_of(self.member, kind=self.kind, name=name, fit_of=beliefs.fit_of)


@record
class NewObservation(Model):
    """`predictive` of a Conjugate model, which has a closed form."""

    model: UnknownModel

    noun = "a predictive distribution"

    @property
    def axes(self) -> Axes:
        return self.model.axes

    def taken(self, indices: Indices) -> NewObservation:
        return NewObservation(cast(UnknownModel, self.model.taken(indices)))

    def each(
        self, function: Callable[[Conjugate, Floats, Floats], Floats], given: Array, scope: Scope, whole: bool = False
    ) -> Array:
        """`function` of each member's block, theta and rows of `given`: a number for each component, or in all."""
        beliefs, kind = scope.solved("`predictive`").beliefs, self.model.kind
        beliefs.home(self.model.unknown)
        member = known_array(self.model.member, "this index")
        axes, dims = union(member.axes, given.axes), () if whole else kind.observation
        rows = given.flat(axes).reshape(count(axes), math.prod(given.shape))
        data = np.zeros((len(rows), dims[0].size if dims else 1))
        for k, at in grouped(member.flat(axes)):
            found = function(kind.blocks[k], beliefs.fit_of(kind.blocks[k]).theta, rows[at])
            data[at] = found[:, None] if whole else found
        return Array(data.reshape(sizes(axes) + tuple(dim.size for dim in dims)), axes, dims).inheriting(member, given)

    def logp(self, value: Value, scope: Scope) -> Value:
        def logs(block: Conjugate, theta: Floats, x: Floats) -> Floats:
            with np.errstate(all="ignore"):
                return np.where(block.outside(x), -np.inf, block.log_predictive(theta, x))

        return self.each(logs, known_array(self.model.observed(value), "an outcome of `predictive`"), scope, whole=True)

    def quantile(self, level: Array, scope: Scope) -> Value:
        return self.each(lambda block, theta, q: block.marginals(theta).ppf(q), level, scope)

    def attribute(self, name: str, scope: Scope) -> Value:
        require_attribute(name, ["mean", "sd", *["p"] * ("p" in self.model.family.attributes)])
        moment = "std" if name == "sd" else "mean"
        return self.each(lambda block, theta, _: getattr(block.marginals(theta), moment)(), number(0), scope)


@operation()
def attribute_of(member: Array, *, kind: ConjugateKind, name: str, fit_of: FitOf) -> Array:
    members, which = np.unique(np.append(member.data, 0), return_inverse=True)
    blocks = [kind.blocks[each] for each in members]
    values = np.array([block.attribute(fit_of(block).theta, name) for block in blocks])
    dims = kind.observation * (values.ndim - 1)
    data = values[which[:-1]].reshape(member.data.shape + tuple(dim.size for dim in dims))
    return Array(data, member.axes, dims).inheriting(member)


@constructor
def log_density(member: Value, at: Value, *, unknown: Unknown) -> Lazy:
    """`logp` of a Conjugate model, which is random through the model's parameters."""
    shown = blank(union(member.axes, at.axes))
    return Lazy(log_density, (member, at), {"unknown": unknown}, shown, random=True, expected=False)


@record
class ConjugateKind(Kind):
    blocks: Sequence[Conjugate]
    observation: tuple[Labels, ...]  # the dimensions of one
    alike: Ints  # for each member, the first that has the same prior, and so the same statistics

    linear = has_prior = True

    def value(self, unknown: Unknown, member: Value) -> Value:
        return UnknownModel(unknown, member, self)

    def linearise(self, leaf: Lazy, atoms: Atoms) -> Affine:
        """logp = T . moments + log h, with a fault where a point is impossible."""
        unknown, (member, at) = leaf.options["unknown"], leaf_arrays(leaf)
        template, members = enumerated(leaf.axes).inheriting(member, at), member.flat(leaf.axes)
        points = sound(at).reshape(count(at.axes), self.blocks[0].dimension)
        keys = self.alike[members] * len(points) + enumerated(at.axes).flat(leaf.axes)
        pairs, which = np.unique(keys, return_inverse=True)  # of a prior and a point
        kinds, points = pairs // len(points), points[pairs % len(points)]
        outside = self.blocks[0].outside(points)
        table, log_base = np.zeros((len(points), self.blocks[0].size)), np.zeros(len(points))
        for kind, own in grouped(np.where(outside, -1, kinds)):
            if kind >= 0:
                table[own], log_base[own] = self.blocks[kind].statistics(points[own])

        def error(position: int) -> DataError:
            shown = np.array2string(points[which[position]].squeeze(), separator=", ", threshold=12)
            return DataError(f"{shown} is outside the support of the model `{unknown.name}`")

        start = atoms.add(Projections(unknown, members, which, table, points))
        rows = Rows.of_atoms(start + np.arange(len(members)), constant=log_base[which])
        return Affine.shaped(template.flagged(outside[which].reshape(template.data.shape), error), rows)

    def home(self, unknown: Unknown, uses: Sequence[Use], parts: Ints) -> Home:
        return CurvedHome.of_each(unknown, parts, self.blocks.__getitem__)

    def derivation(self, factor: SolutionFactor) -> Iterator[str]:
        unknown, part = factor.unknowns[0], factor.part
        block = self.blocks[0]
        posterior, normaliser, base = CONJUGATES[
            next(k.__name__ for k in block.family.__mro__ if k.__name__ in CONJUGATES)
        ]
        yield f"Each logp in {part} adds its point x to the prior's observations, with its coefficient as a weight."
        yield f"With their total weight n and weighted sum X{', for each member' * bool(unknown.keys)}: {posterior}"
        yield f"N = {normaliser}" + f", with d = {block.dimension}" * ("(G)" in normaliser)
        added = base and f" + the added points' weighted sum of {atom(base)}"
        yield f"{factor.log_z} = N - (N of the prior){added}{', summed over members' * bool(unknown.keys)}"
        factor.condition = f"the weights leave {unknown.name} a proper distribution"
