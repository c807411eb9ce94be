"""The `prior` statement."""

from __future__ import annotations

import numpy as np

from maxentdsl.arrays import Ints
from maxentdsl.errors import Span, SpecError, located
from maxentdsl.problem.families import FAMILIES
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.models.model import Batch
from maxentdsl.semantics.evaluate.models.parametric import Parametric
from maxentdsl.semantics.evaluate.models.softmax import Softmax
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.declaring import DeclaredPrior, Members, domain_of, on_whole_space, require_all_members
from maxentdsl.semantics.kinds.normal import declare_normal
from maxentdsl.semantics.kinds.tabulated import TabulatedKind, Weights, add_log_prior
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.values.array import Array, number
from maxentdsl.semantics.values.graph import Value, describe, dims_of, known_array
from maxentdsl.semantics.values.ragged import integers
from maxentdsl.semantics.variables.unknowns import Finite, Interval, LogPrior, Space, Unknown, draw
from maxentdsl.syntax import tree


def declare_prior(statement: tree.Prior, scope: Scope, reading: Reading) -> None:
    members, name, node = Members.of(statement, scope), statement.name.name, statement.distribution
    declared = next((each for each in reading.unknowns if each.name == name), None)
    if not declared and isinstance(node, tree.Call) and node.function.span.text == "Weights":
        raise SpecError(f"`Weights` needs a domain for `{name}`", hint=f"Put `random {name} in ...` above this line.")
    traces, prior = scope.context.traces, evaluate(node, members.scope)
    unknown = declared or members.declare(statement.name, TabulatedKind(), reading.unknowns)
    chosen = chosen_members(unknown, members, prior) if declared else members.axis.positions.data
    if scope.context.traces > traces and not isinstance(unknown.domain, Finite):
        unknown.traced_prior = prior, Array(chosen, (members.axis,)), node.span
    if unknown.prior_used:
        raise SpecError(f"the prior of `{name}` was used above this line", hint="Move this line up.")
    if unknown.kind.has_prior or any(np.isin(chosen, density.members).any() for density in unknown.densities):
        raise SpecError(f"`{name}` has a prior already")
    with located(node.span):
        if isinstance(prior, DeclaredPrior):
            if declared and prior.own_domain:
                raise SpecError(f"this prior declares `{name}` itself", hint="Remove its `random` line.")
            prior.declare(unknown, members, chosen, node.span)
        elif isinstance(prior, Parametric | Softmax):
            unknown.domain = unknown.domain if declared else support_of(prior, members)
            declare_model(unknown, prior, members, chosen, node.span)
        else:
            hint = "For example `Weights(...)`, `Normal(0, 1)` or `Flat`."
            raise SpecError(f"a prior must be a distribution, and this is {describe(prior)}", hint=hint)


def chosen_members(unknown: Unknown, members: Members, prior: Value) -> Ints:
    """The member that each iteration names. A whole tuple or tree goes by its first entry or edge."""
    whole, bundles = unknown.kind.whole, unknown.kind.bundles(unknown)
    if whole is None or bundles is None or len(members.indices) > len(whole.keys):
        return members.flat(unknown.find(members.indices).checked()).astype(int)
    if not isinstance(prior, Weights):
        hint = (
            "For example `Weights(exp(sum(...)))`. The entries of a tuple can also have one each: `prior y[i] ~ ...`."
        )
        raise SpecError("the prior of a whole tuple or tree must be `Weights`", hint=hint)
    return np.unique(bundles).take(members.flat(whole.find(members.indices).checked()).astype(int))


def support_of(model: Parametric | Softmax, members: Members) -> Finite | Interval | Space | None:
    if isinstance(model, Softmax):
        return domain_of(model.domain or evaluate(model.node.clauses[0].collection, model.scope), members)
    dims = next((dims_of(value)[:1] for value in model.arguments.values() if dims_of(value)), ())
    if model.family is FAMILIES["Normal"]:
        return Space(dims) if dims else None
    if dims:
        raise SpecError(f"a {model.family.__name__} prior on a vector needs a finite domain from a `random` line")
    lower, upper, integer, _ = model.family.support
    ends = number(lower), number(upper)
    return domain_of(integers(*ends) if integer and np.isfinite(upper) else Interval(*ends, integer), members)


def declare_model(unknown: Unknown, prior: Parametric | Softmax, members: Members, chosen: Ints, span: Span) -> None:
    """A Normal number gets a log prior too, in case it has to be tabulated."""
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
            require_all_members(unknown, chosen)
            root = np.asarray(np.linalg.cholesky(family.attribute("cov")), float) if prior.rank else None
            declare_normal(unknown, np.argsort(chosen), mean, np.ones((len(chosen), 1)) if prior.rank else sd, root)
            if unknown.space.dims:
                return
    leaf = draw(Array(chosen, (members.axis,)), unknown=unknown)
    log = leaf if unknown.space.dims else prior.logp(leaf, members.scope)
    add_log_prior(unknown, LogPrior(chosen, members.axis, log, span, anchors))
