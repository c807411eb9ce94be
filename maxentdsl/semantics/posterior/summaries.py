"""What may be reported of a variable as a whole: entropy, divergence, effective size, density and ratio."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError
from maxentdsl.numerics.tolerances import ROUNDING
from maxentdsl.problem.blocks.tabulated.distances import KL
from maxentdsl.problem.blocks.tabulated.fitted import masses_of
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Shards
from maxentdsl.problem.families import FAMILIES
from maxentdsl.semantics.affine.atoms import grouped
from maxentdsl.semantics.layout.cliques import finite_domain
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.expectations import Expectations, from_parts
from maxentdsl.semantics.posterior.laws import Law, marginal, marginal_log_density, marginal_shards
from maxentdsl.semantics.posterior.network_laws import NetworkLaw
from maxentdsl.semantics.values.array import Array, Axis, Labels, union, unravel
from maxentdsl.semantics.values.faults import merge
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import Lazy, Value, describe, dims_of, lift, operation
from maxentdsl.semantics.values.pointwise import compute, equal, operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import along, collect, pick
from maxentdsl.semantics.variables.partitioned import Partitioned
from maxentdsl.semantics.variables.sampling import Points, outcome
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable, draw

Summary = Callable[[Sequence[Variable], Beliefs, Beliefs], float]


def by_law(variables: Sequence[Variable], beliefs: Beliefs) -> dict[Law, list[int]]:
    """The positions of the variables within each joint that has some."""
    wanted = set(variables)
    laws = beliefs.laws_of(variables)
    return {law: [k for k, variable in enumerate(law.joint.variables) if variable in wanted] for law in laws}


def whole_networks(variables: Sequence[Variable], beliefs: Beliefs) -> tuple[list[NetworkLaw], list[Variable]]:
    """The networks all of whose variables are among these, and the other variables."""
    networks = list(map(beliefs.network, variables))
    whole = {law: None for law, count in Counter(networks).items() if law and count == len(law.variables.numbers)}
    return list(whole), [variable for variable, law in zip(variables, networks, strict=True) if law not in whole]


def total_of(shards: Shards[Floats]) -> float:
    return math.fsum(shards.map(np.sum))


def log_product(singles: Sequence[Law]) -> Shards[Floats]:
    """The log probabilities of independent finite variables together."""
    if len(singles) == 1:
        return singles[0].log_shards
    return LocalShards([np.ravel(reduce(np.add.outer, [single.log_probabilities for single in singles]))])


def divergences(pair: tuple[Floats, Floats]) -> Floats:
    """p log(p / q) for each outcome, from p and log q. It is 0 where they differ only by the logs' rounding."""
    live = pair[0] > 0
    masses, logs = pair[0][live], np.log(pair[0][live])
    ratios = logs - pair[1][live]
    return np.where(np.abs(ratios) < ROUNDING * (1 - logs), 0, masses * ratios)


def log_densities(law: Law, kept: list[int]) -> tuple[Floats, Floats, Floats]:
    """Coordinates of the kept variables at the nodes of a rule, the nodes' probabilities, and the log density there."""
    coordinates, log_weights, logs = law.nodes()
    probabilities = np.exp(log_weights + logs)
    if len(kept) == len(coordinates):
        return coordinates[kept], probabilities, logs
    if len(kept) > 1:
        raise SpecError(f"ask for one of {law.joint.name} at a time, or for a family that has them all")
    values, which = np.unique(coordinates[kept[0]], return_inverse=True)
    if len(values) > 5000:  # an inner coordinate, whose nodes differ along the outer one: put it outside
        raise SpecError(f"declare `{law.joint.variables[kept[0]].name}` first to report on its marginal distribution")
    return values[None], np.bincount(which, probabilities).astype(float), marginal_log_density(law, kept[0], values)


def normal_moments(variable: Variable, beliefs: Beliefs) -> tuple[Floats, Floats]:
    """The mean and covariance of a Normal variable's free components."""
    unknown = variable.unknown
    value = unknown.kind.value(unknown, Array(np.asarray(variable.member)))
    if not isinstance(value, Lazy):
        raise SpecError(f"`{unknown.name}` has no density; `kl` is available for it")
    side = [dim.size for dim in unknown.space.dims]
    positions = np.triu_indices(side[0]) if len(side) == 2 else [np.arange(size) for size in side]
    axis = Axis(unknown.space.width)
    for position in positions:
        value = pick(value, Array(position, (axis,)))
    value = collect(value, axis=axis, labels=Labels(axis.size))
    expectations = Expectations(beliefs)
    return expectations.mean(value).data, expectations.covariance_matrix(value).data


def entropy(variables: Sequence[Variable], beliefs: Beliefs, priors: Beliefs) -> float:
    if not variables[0].unknown.kind.tabulated:
        covariances = [normal_moments(variable, beliefs)[1] for variable in variables]
        return sum(float(np.linalg.slogdet(2 * math.pi * math.e * each)[1]) for each in covariances) / 2
    networks, variables = whole_networks(variables, beliefs)
    total = sum(each.distribution.entropy() for each in networks)
    for law, kept in by_law(variables, beliefs).items():
        law.require_positive("entropy")
        if law.joint.finite:
            total += total_of(marginal_shards(law, kept).derive(lambda p: -p * np.log(np.where(p > 0, p, 1))))
        else:
            _, probabilities, logs = log_densities(law, kept)
            total -= float(probabilities @ logs)
    return total


def divergence(variables: Sequence[Variable], beliefs: Beliefs, priors: Beliefs) -> float:
    if not variables[0].unknown.kind.tabulated:
        return beliefs.home(variables[0].unknown).divergence(
            np.array([each.member for each in variables]), beliefs.fit_of
        )
    networks, variables = whole_networks(variables, beliefs)
    total = sum(each.divergence for each in networks)
    for law, kept in by_law(variables, beliefs).items():
        law.require_positive("`kl`")
        singles = priors.laws_of([law.joint.variables[k] for k in kept])
        if law.joint.finite:
            total += total_of(marginal_shards(law, kept).beside(log_product(singles)).derive(divergences))
        else:
            coordinates, probabilities, logs = log_densities(law, kept)
            prior = np.sum([single.log_density(row[None]) for single, row in zip(singles, coordinates, strict=True)], 0)
            total += float(probabilities @ (logs - prior))
    return total


def effective_size(variables: Sequence[Variable], beliefs: Beliefs, priors: Beliefs) -> float:
    unknown = variables[0].unknown
    if not isinstance(unknown.domain, Finite) and not getattr(unknown.domain, "integer", False):
        raise SpecError(f"`ess` needs a variable with separate outcomes, and `{unknown.name}` is continuous")
    networks, variables = whole_networks(variables, beliefs)
    with np.errstate(over="ignore"):
        size = float(np.exp(-sum(each.distribution.log_collision() for each in networks)))
    for law, kept in by_law(variables, beliefs).items():
        if law.joint.finite:
            size /= total_of(marginal_shards(law, kept).derive(np.square))
        else:
            _, probabilities, logs = log_densities(law, kept)
            size /= float(probabilities @ np.exp(logs))
    return size


@operation()
def density_at(member: Array, at: Value, *, family: Unknown, beliefs: Beliefs, priors: Beliefs | None) -> Array:
    """The probability or density of a family's members at outcomes; over the prior's, if `priors` is given."""
    if isinstance(at, Array) and len(at.dims) > len(dims_of(draw(member, unknown=family))):
        component, axis = along(at)
        found = density_at(member, component, family=family, beliefs=beliefs, priors=priors)
        return operand(collect(found, axis=axis, labels=at.dims[0]))
    axes, parts = union(member.axes, at.axes), []
    for index, iterations in grouped(member.flat(axes)):
        axis, variable = Axis(len(iterations)), Variable(family, index)
        points = Points(axis, {variable: lift(at, unravel(axes, Array(iterations, (axis,))))})
        if isinstance(family.domain, Finite):
            own = probability_at(variable, points, beliefs, priors)
        else:
            own = compute(np.exp, log_density_at(variable, points, beliefs, priors))
        parts.append((iterations, own.data, own))
    return from_parts(parts, axes, ()).inheriting(member)


def log_density_at(variable: Variable, points: Points, beliefs: Beliefs, priors: Beliefs | None) -> Array:
    axis, at = points.axis, points.values[variable]
    if priors is not None:
        return compute(np.subtract, *(log_density_at(variable, points, each, None) for each in (beliefs, priors)))
    if not variable.unknown.kind.tabulated:
        mean, covariance = normal_moments(variable, beliefs)
        y = numeric(operand(at)).on((axis,))
        if y.shape != tuple(dim.size for dim in variable.unknown.space.dims):
            raise SpecError(f"this is {describe(at)}, which is not an outcome of `{variable.name}`")
        free = y.data[:, *np.triu_indices(y.shape[0])] if len(y.dims) == 2 else y.data.reshape(axis.size, len(mean))
        batch = {"mean": mean[None], "cov": covariance[None]}
        batch = {name: np.broadcast_to(each, (axis.size, *each.shape[1:])) for name, each in batch.items()}
        return Array(FAMILIES["Normal"].of(batch).logp(free), (axis,)).inheriting(y)
    law, y = beliefs.law(variable), numeric(operand(at)).on((axis,))
    return replace(y, data=marginal_log_density(law, law.joint.variables.index(variable), np.nan_to_num(y.data)))


def probability_at(variable: Variable, points: Points, beliefs: Beliefs, priors: Beliefs | None) -> Array:
    """Of a finite variable. Only a ratio under KL is taken in logarithms: other distances allow negative weights."""
    if found := tilt_at(variable, points, beliefs, priors is not None):
        return found
    law, axis, at = beliefs.law(variable), points.axis, points.values[variable]
    if priors is not None and law.joint.distance != KL:
        return compute(np.divide, *(probability_at(variable, points, each, None) for each in (beliefs, priors)))
    own = Axis(int(finite_domain(variable.unknown).length[variable.member]))
    same = operand(equal(at, outcome(variable, own.positions))).on((axis, own)).data
    matches, kept = np.asarray(same.all(tuple(range(2, same.ndim)))), law.joint.variables.index(variable)

    def logs(law: Law) -> Floats:
        return marginal_log_density(law, law.joint.variables.index(variable), np.arange(own.size, dtype=float))

    if priors is None:
        masses = matches @ (marginal(law, [kept]) if law.joint.finite else np.exp(logs(law)))
    else:
        pairs = (np.broadcast_to(logs(each), matches.shape) for each in (law, priors.law(variable)))
        fitted, prior = (np.logaddexp.reduce(each, 1, where=matches, initial=-np.inf) for each in pairs)
        with np.errstate(all="ignore"):
            masses = np.exp(fitted - prior)
    return Array(masses, (axis,)).inheriting(at.index if isinstance(at, Row) else operand(at))


def tilt_at(variable: Variable, points: Points, beliefs: Beliefs, relative: bool) -> Array | None:
    """For a table that is reweighted by itself: any row gets the fitted tilt and the fitted normaliser."""
    if not isinstance(finite_domain(variable.unknown).pool, Frame | Partitioned):
        return None
    if not isinstance(at := points.values[variable], Row):
        raise SpecError(f"an outcome of `{variable.name}` is a row, and this is {describe(at)}")
    law, size = beliefs.law(variable), points.axis.size
    if len((joint := law.joint).variables) > 1 or not law.fitted_alone:
        return None
    tables = joint.tabulations(points)
    base = np.full(size, float(law.state["log_prior_total"])) if relative else joint.log_prior(points, counted=False)
    faults = [table.by_outcome for table in tables if table.by_outcome]
    with np.errstate(all="ignore"):
        masses = masses_of(law.theta, law.state, joint.outcomes(points, tables, base))
    return Array(masses, (points.axis,), (), None, merge((size,), *faults))
