"""The `random` and `prior` statements."""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import DataError, SpecError, located
from maxentdsl.problem.blocks.conjugate.registry import conjugate
from maxentdsl.problem.families import FAMILIES
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import evaluate, iterate
from maxentdsl.semantics.evaluate.handles import Handle
from maxentdsl.semantics.evaluate.models import Batch, Model, Parametric
from maxentdsl.semantics.evaluate.priors import ConjugateModel, Flat, GaussianProcess, Weights
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.evaluate.softmax import Softmax
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, Labels, folded, number, unravel
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.graph import Lazy, Value, describe, dims_of, known_array, undistributed
from maxentdsl.semantics.values.loops import Loop, gather, labels_of
from maxentdsl.semantics.values.ragged import Ragged, integers
from maxentdsl.semantics.values.text_keys import distinct_rows, numeric
from maxentdsl.semantics.variables.partitioned import Partitioned
from maxentdsl.semantics.variables.unknowns import (
    ConjugatePrior,
    Density,
    Finite,
    Interval,
    NormalPrior,
    ProcessPrior,
    Space,
    Unknown,
    draw,
    scalar_index,
    unknowns_in,
)
from maxentdsl.syntax import tree


@record
class Members:
    """A statement's iterations on one axis, each of which names a member."""

    loop: Loop
    scope: Scope
    axis: Axis
    indices: list[Array]

    @staticmethod
    def of(statement: tree.Random | tree.Prior, scope: Scope) -> Members:
        loop, scope = iterate(statement.clauses, scope)
        loop.settled("a declaration")
        axis = Axis(int(np.prod([each.size for each in loop.axes], dtype=float)))
        limits.check(axis.size, limits.MEMBERS, "unknowns in one family")
        if not axis.size:
            raise SpecError("the `for` clauses have no iterations, so this declares nothing")
        scope = scope.within(unravel(loop.axes, axis.positions))
        indices = []
        for index in statement.indices:
            with located(index.span):
                indices.append(scalar_index(evaluate(index, scope)).checked().on((axis,)))
        if len(distinct_rows([index.data for index in indices], axis.size)[0]) < axis.size:
            hint = "Give it an index for each `for` variable, as in `w[c] ... for c in classes`."
            raise SpecError(f"this names the same `{statement.name.name}` more than once", hint=hint)
        return Members(loop, scope, axis, indices)

    def declare(self, name: tree.Name, unknowns: list[Unknown]) -> Unknown:
        first = unknowns[-1].first + unknowns[-1].axis.size if unknowns else 0
        keys = tuple(folded(index, self.axis, Labels(self.axis.size)) for index in self.indices)
        unknowns.append(Unknown(name.name, name.span, first, keys, self.axis))
        self.scope.context.declared[name.name] = (self.scope.position, Handle(unknowns[-1]))
        return unknowns[-1]

    def flat(self, array: Array) -> Floats:
        return array.flat((self.axis,))


def declare_random(statement: tree.Random, scope: Scope, unknowns: list[Unknown]) -> None:
    members = Members.of(statement, scope)
    with located(statement.domain.span):
        domain = domain_of(evaluate(statement.domain, members.scope), members)
    members.declare(statement.name, unknowns).domain = domain


def as_ragged(collection: Value, members: Members) -> Ragged:
    """A collection for each member, in one pool."""
    if isinstance(collection, Lazy):
        known_array(collection, "this collection")
    if isinstance(collection, Array) and collection.axes and collection.dims:
        loop, _, item = Loop().over(collection)
        flat = loop.flattened(collection.axes)
        pool = gather(flat.lift(item), Loop(flat.loop.axes, places=flat.loop.places))
        return Ragged(pool, flat.per_segment(flat.segments.starts), flat.per_segment(flat.segments.counts))
    if isinstance(collection, Ragged):
        return Ragged(collection.pool, collection.start, collection.length.checked())
    return Ragged(collection, Array(np.asarray(0)), Array(np.asarray(labels_of(collection).size)))


def domain_of(value: Value, members: Members) -> Finite | Interval | Space:
    if isinstance(value, Space):
        return Space(value.dims)
    if isinstance(value, Interval):
        ends = [end.on((members.axis,)) for end in (value.lower, value.upper)]
        if not (ends[0].data < ends[1].data).all():
            raise SpecError("this domain is empty")
        return Interval(ends[0], ends[1], value.integer)
    if isinstance(value, Partitioned):
        if not value.is_table:
            raise undistributed("a domain that is a column", "Take its table, or its `levels`.")
        lengths = [sum(value.member(members.axis, k).counts) for k in range(members.axis.size)]
        ragged = Ragged(value, Array(np.asarray(0)), Array(np.array(lengths), (members.axis,)))
    else:
        ragged = as_ragged(value, members)
    is_table = isinstance(ragged.pool, Frame | Partitioned)
    if not ragged.length.data.all():
        if isinstance(ragged.pool, Frame) and (source := ragged.pool.source) and not source.table.size:
            raise DataError(f"{source.table.name} has no rows")
        raise SpecError("this domain is empty", hint="Check the `where` that selects it." if is_table else None)
    pool = ragged.pool if is_table else known_array(ragged.pool, "a domain").checked()
    return Finite(pool, ragged.start.flat((members.axis,)), ragged.length.flat((members.axis,)))


def declare_prior(statement: tree.Prior, scope: Scope, unknowns: list[Unknown]) -> None:
    members, name = Members.of(statement, scope), statement.name.name
    unknown = next((each for each in unknowns if each.name == name), None)
    if unknown is None:
        if isinstance(statement.distribution, tree.Call) and statement.distribution.function.span.text == "Weights":
            raise SpecError(
                f"`Weights` needs a domain for `{name}`", hint=f"Put `random {name} in ...` above this line."
            )
        prior = evaluate(statement.distribution, members.scope)
        unknown, fresh = members.declare(statement.name, unknowns), True
    else:
        prior, fresh = evaluate(statement.distribution, members.scope), False
    chosen = members.flat(unknown.find(members.indices).checked()).astype(int)
    if unknown.prior_used:
        raise SpecError(f"the prior of `{name}` was used above this line", hint="Move this line up.")
    if any(np.isin(chosen, density.members).any() for density in unknown.densities) or (
        unknown.prior and not unknown.densities
    ):
        raise SpecError(f"`{name}` has a prior already")
    with located(statement.distribution.span):
        if isinstance(prior, GaussianProcess | ConjugateModel):
            if not fresh:
                raise SpecError(f"this prior declares `{name}` itself", hint="Remove its `random` line.")
            if isinstance(prior, GaussianProcess):
                set_process(unknown, prior, members)
            else:
                set_conjugate(unknown, prior, members)
        elif isinstance(prior, Flat):
            set_flat(unknown, chosen)
        elif isinstance(prior, Weights | Model):
            if fresh and isinstance(prior, Model):
                unknown.domain = support_of(prior, members)
            set_density(unknown, prior, members, chosen, statement)
        else:
            hint = "For example `Weights(...)`, `Normal(0, 1)` or `Flat`."
            raise SpecError(f"a prior must be a distribution, and this is {describe(prior)}", hint=hint)


def on_whole_space(unknown: Unknown) -> bool:
    domain = unknown.domain
    if isinstance(domain, Interval):
        return not domain.integer and bool(np.isinf(domain.lower.data).all() and np.isinf(domain.upper.data).all())
    return not isinstance(domain, Finite)


def set_flat(unknown: Unknown, chosen: Ints) -> None:
    if not on_whole_space(unknown):
        hint = "With no prior a domain is uniform; to bound a Flat unknown, constrain its mean."
        raise SpecError("`Flat` needs `reals`, `reals(d)` or `symmetric(d)` as its domain", hint=hint)
    require_whole(unknown, chosen)
    unknown.prior = NormalPrior(np.zeros((len(chosen), 1)), np.ones((len(chosen), 1)), flat=True)


def require_whole(unknown: Unknown, chosen: Ints) -> None:
    if len(chosen) < unknown.axis.size:
        raise SpecError(f"this prior must be given for every member of `{unknown.name}` in one statement")


def support_of(model: Model, members: Members) -> Finite | Interval | Space | None:
    if isinstance(model, Softmax):
        return domain_of(model.domain or evaluate(model.node.clauses[0].collection, model.scope), members)
    assert isinstance(model, Parametric)
    dims = next((dims_of(value)[:1] for value in model.arguments.values() if dims_of(value)), ())
    if model.family is FAMILIES["Normal"]:
        return Space(dims) if dims else None
    if dims:
        raise SpecError(f"a {model.family.__name__} prior on a vector needs a finite domain from a `random` line")
    lower, upper, integer, _ = model.family.support
    ends = number(lower), number(upper)
    return domain_of(integers(*ends) if integer and np.isfinite(upper) else Interval(*ends, integer), members)


def set_density(
    unknown: Unknown, prior: Weights | Model, members: Members, chosen: Ints, statement: tree.Prior
) -> None:
    anchors = None
    if isinstance(prior, Parametric):
        arguments = [known_array(value, "a prior's argument").checked() for value in prior.arguments.values()]
        batch = Batch.of(arguments, prior.rank, (members.axis,))
        family = prior.family.of(dict(zip(prior.arguments, batch.columns, strict=True)))
        if family.invalid.text:
            raise SpecError(family.invalid.text)
        mean, sd = (family.attribute(name).reshape(len(chosen), -1) for name in ("mean", "sd"))
        anchors = np.hstack([mean, sd]) if mean.shape[1] == 1 else None
        whole = len(chosen) == unknown.axis.size
        if prior.family is FAMILIES["Normal"] and on_whole_space(unknown) and (whole or unknown.space.dims):
            require_whole(unknown, chosen)
            root = np.asarray(np.linalg.cholesky(family.attribute("cov")), float) if prior.rank else None
            set_normal(unknown, np.argsort(chosen), mean, np.ones((len(chosen), 1)) if prior.rank else sd, root)
    if unknown.space.dims:
        if unknown.prior is None:
            raise SpecError("the prior of a vector or matrix of reals must be `Normal` or `Flat`")
        return
    leaf = draw(Array(chosen, (members.axis,)), unknown=unknown)
    log = prior.log if isinstance(prior, Weights) else prior.logp(leaf, members.scope)
    if set(unknowns_in(log)) - {unknown} or (isinstance(log, Lazy) and log.expected):
        raise SpecError(f"the prior of `{unknown.name}` may depend on `{unknown.name}` alone")
    unknown.densities.append(Density(chosen, members.axis, log, statement.distribution.span, anchors))


def set_normal(unknown: Unknown, order: Ints, mean: Floats, sd: Floats, root: Floats | None) -> None:
    dims = unknown.space.dims
    if mean.shape[1] not in (1, unknown.space.size) or (
        root is not None and (len(dims) != 1 or root.shape[1] != dims[0].size)
    ):
        raise SpecError(f"this prior has {mean.shape[1]} components, and `{unknown.name}` has {unknown.space.size}")
    if len(dims) == 2 and mean.shape[1] > 1:
        matrices = np.stack([mean, sd]).reshape(2, -1, dims[0].size, dims[0].size)
        if not np.allclose(matrices, matrices.swapaxes(2, 3)):
            raise SpecError(f"`{unknown.name}` is symmetric, so its prior's mean and sd must be too")
    unknown.prior = NormalPrior(mean[order], sd[order], None if root is None else root[order])


def set_process(unknown: Unknown, prior: GaussianProcess, members: Members) -> None:
    kernels = [prior.kernel.choices[code] for code in members.flat(prior.kernel.which).tolist()]
    unknown.domain, unknown.prior = prior.values, ProcessPrior(kernels, members.flat(prior.sd))


def set_conjugate(unknown: Unknown, prior: ConjugateModel, members: Members) -> None:
    ragged = as_ragged(prior.observations, members)
    pool = numeric(known_array(ragged.pool, "the observations of `Conjugate`")).checked()
    if len(pool.dims) > 2:
        raise SpecError("each observation of `Conjugate` is a number or a vector")
    table = pool.data if len(pool.dims) == 2 else pool.data[:, None]
    starts, lengths, strengths = (members.flat(each).tolist() for each in (ragged.start, ragged.length, prior.strength))
    blocks = [
        conjugate(unknown.member_name(member), prior.family.__name__, table[start : start + length], strength)
        for member, (start, length, strength) in enumerate(zip(starts, lengths, strengths, strict=True))
    ]
    unknown.domain, unknown.prior = Space(), ConjugatePrior(blocks, pool.dims[1:])
