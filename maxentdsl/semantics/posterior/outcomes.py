"""The likeliest outcome of some members of an unknown, and independent draws of them.

Both give coordinates, with the members along the first axis after any draws: a finite variable's is its position.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Inaccurate, SpecError
from maxentdsl.problem.blocks.continuum import Line
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.posterior.laws import Law, marginal, marginal_log_density
from maxentdsl.semantics.posterior.network_laws import NetworkLaw
from maxentdsl.semantics.posterior.summaries import by_law, log_densities, whole_networks
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, Labels
from maxentdsl.semantics.values.graph import Lazy, Value, dims_of, undistributed
from maxentdsl.semantics.values.vectors import collect, pick
from maxentdsl.semantics.variables.unknowns import Unknown, Variable

ZOOMS = 60  # halvings of the neighbourhood of a density's mode
EDGES = (4000, 300)  # of an envelope's cells along each line, if there is one line, or two
MARGIN = 1.5  # by which an envelope exceeds the densities that were seen in its cell
ATTEMPTS = 200


def mode(unknown: Unknown, members: Ints, beliefs: Beliefs) -> Floats:
    if not unknown.kind.tabulated:
        return Expectations(beliefs).mean(_normal(unknown, members)).data.astype(float)
    result, variables = np.zeros(len(members)), [Variable(unknown, each) for each in members.tolist()]
    networks, rest = whole_networks(variables, beliefs)
    for network in networks:
        result[np.searchsorted(members, network.variables.members[unknown])] = network.distribution.mode()
    for law, kept in by_law(rest, beliefs).items():
        at = np.searchsorted(members, [_in_memory(law).joint.variables[k].member for k in kept])
        if law.joint.finite:
            result[at] = np.unravel_index(marginal(law, kept).argmax(), [law.joint.shape[k] for k in kept])
        else:
            result[at] = _peak(law, kept)
    return result


def _in_memory(law: Law) -> Law:
    if law.joint.partitions:
        raise undistributed("`mode` or `draws`")
    return law


def _peak(law: Law, kept: list[int]) -> Floats:
    """From the best node of the quadrature, by a pattern search."""
    nodes, _, logs = log_densities(law, kept)
    best, lines = nodes[:, logs.argmax()], [law.joint.coordinates[k] for k in kept]
    ends = np.array([(each.lower, each.upper) if isinstance(each, Line) else (0, each.size - 1) for each in lines]).T
    whole = np.array([not isinstance(each, Line) or each.integer for each in lines])
    moves = np.array(list(itertools.product([0, -1, 1, -0.5, 0.5], repeat=len(kept))))
    reach = np.array([(law.anchors[k] or (0, 1))[1] for k in kept])
    for _ in range(ZOOMS):
        tried = np.clip(np.where(whole, np.round(best + moves * reach), best + moves * reach), *ends).T
        found = (
            law.log_density(tried) if len(kept) == len(law.anchors) else marginal_log_density(law, kept[0], tried[0])
        )
        chosen = int(np.nan_to_num(found, nan=-np.inf).argmax())
        best, reach = tried[:, chosen], reach if np.abs(moves[chosen]).max() == 1 else reach / 2
    return np.asarray(best)


def _normal(unknown: Unknown, members: Ints) -> Lazy:
    value = unknown.kind.value(unknown, Array(members, (Axis(len(members)),)))
    if not isinstance(value, Lazy):
        raise SpecError(f"`{unknown.name}` is a function or a model, so it has no outcomes to give")
    return value


def draws(unknown: Unknown, members: Ints, beliefs: Beliefs, count: int, generator: np.random.Generator) -> Floats:
    if not unknown.kind.tabulated:
        return _normal_draws(_normal(unknown, members), Expectations(beliefs), count, generator)
    result = np.zeros((count, len(members)))
    variables = [Variable(unknown, each) for each in members.tolist()]
    for source in dict.fromkeys(map(beliefs.source, variables)):
        listed = source.variables.listed() if isinstance(source, NetworkLaw) else _in_memory(source).joint.variables
        limits.check(count * len(listed), limits.DRAWN, "drawn values")
        if isinstance(source, NetworkLaw):
            drawn: Floats | Ints = source.distribution.draws(count, generator)
        elif source.joint.finite:
            source.require_positive("draws")
            shares = source.probabilities / source.probabilities.sum()
            drawn = np.transpose(np.unravel_index(generator.choice(len(shares), count, p=shares), source.joint.shape))
        else:
            drawn = _by_rejection(source, count, generator)
        own = np.array([each.member if each.unknown is unknown else -1 for each in listed])
        wanted = np.isin(own, members)
        result[:, np.searchsorted(members, own[wanted])] = drawn[:, wanted]
    return result


def _normal_draws(value: Lazy, expectations: Expectations, count: int, generator: np.random.Generator) -> Floats:
    mean = expectations.mean(value).data
    limits.check(mean.size, limits.DIMENSION // 2, "Normal components that are drawn together")
    axis = Axis(mean.size)
    member, *positions = (Array(each, (axis,)) for each in np.unravel_index(np.arange(mean.size), mean.shape))
    listed: Value = collect(value, axis=value.axes[0], labels=Labels(len(mean)))
    for position in (member, *positions[: len(dims_of(value))]):
        listed = pick(listed, position)
    covariance = expectations.covariance_matrix(collect(listed, axis=axis, labels=Labels(axis.size))).data
    if not np.isfinite(covariance).all():
        raise SpecError(
            "this has no finite variance, so it cannot be drawn", hint="Use a Normal prior in place of Flat."
        )
    scales = np.sqrt(covariance.diagonal())
    noise, units = generator.standard_normal((count, mean.size)), 1 / np.where(scales > 0, scales, 1)
    if np.count_nonzero(covariance) > np.count_nonzero(scales):
        values, axes = np.linalg.eigh(covariance * units * units[:, None])
        noise = (noise * np.sqrt(np.where(values > len(values) * np.finfo(float).eps, values, 0))) @ axes.T
    return np.asarray(mean + (noise * scales).reshape(count, *mean.shape))


def _by_rejection(law: Law, count: int, generator: np.random.Generator) -> Floats:
    """Under an envelope that is constant on the cells of a grid, which spans the nodes of the law's quadrature.

    A whole coordinate is a rounded real one. Where a proposal finds the envelope too low, it rises and all start again.
    """
    nodes, log_weights, logs = law.nodes()
    whole = np.array([not isinstance(each, Line) or each.integer for each in law.joint.coordinates])
    edges = list(_edges(law, nodes, np.exp(log_weights + logs)))
    shape, corners = (
        [len(each) - 1 for each in edges],
        np.array(list(itertools.product([0.01, 0.5, 0.99], repeat=len(edges)))),
    )

    def points(cells: Ints, shares: Floats) -> Floats:
        at = np.unravel_index(cells, shape)
        found = np.array([e[k] + s * (e[k + 1] - e[k]) for e, k, s in zip(edges, at, shares, strict=True)])
        return np.where(whole[:, None], np.round(found), found)

    def density(at: Floats) -> Floats:
        return np.nan_to_num(np.exp(law.log_density(at)), posinf=0)

    volumes = np.prod(np.meshgrid(*map(np.diff, edges), indexing="ij"), axis=0).ravel()
    heights = MARGIN * np.max([density(points(np.arange(len(volumes)), each)) for each in corners], axis=0)
    holding = [np.clip(np.searchsorted(e, row) - 1, 0, len(e) - 2) for e, row in zip(edges, nodes, strict=True)]
    np.maximum.at(heights, np.ravel_multi_index(holding, shape), MARGIN * np.exp(logs))
    accepted = np.zeros((len(edges), 0))
    for _ in range(ATTEMPTS):
        cells = generator.choice(len(volumes), 2 * count + 100, p=heights * volumes / (heights @ volumes))
        found = density(proposed := points(cells, generator.random((len(edges), len(cells)))))
        if (over := found > heights[cells]).any():
            np.maximum.at(heights, cells[over], MARGIN * found[over])
            accepted = accepted[:, :0]
            continue
        accepted = np.hstack([accepted, proposed[:, generator.random(len(cells)) * heights[cells] < found]])
        if accepted.shape[1] >= count:
            return accepted[:, :count].T
    raise Inaccurate(f"the density of {law.joint.name} is too uneven to be drawn from")


def _edges(law: Law, nodes: Floats, masses: Floats) -> Iterator[Floats]:
    """Half of them follow the mass, and half the nodes, which crowd at kinks and poles."""
    most = EDGES[sum(isinstance(each, Line) for each in law.joint.coordinates) - 1]
    for line, row in zip(law.joint.coordinates, nodes, strict=True):
        if not isinstance(line, Line):
            yield np.linspace(-0.5, line.size - 0.5, line.size + 1)
            continue
        levels = np.linspace(0, 1, most // 2)
        found = np.append(
            np.quantile(row, levels, weights=masses, method="inverted_cdf"), np.quantile(np.unique(row), levels)
        )
        if line.integer:
            yield np.unique(np.append(np.round(found) - 0.5, np.round(found) + 0.5)).astype(float)
        else:
            yield np.unique([*found, *(end for end in (line.lower, line.upper) if np.isfinite(end))])
