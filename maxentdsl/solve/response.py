"""How an optimum moves, to first order, when a small reward is added: the implicit function theorem.

With A the rows whose multipliers respond, Q the likelihoods' Hessian and H a block's covariance,

    d theta = A' d lambda - Q d mu + reward,    d mu = H d theta + shift,    A d mu + compliance d lambda = 0.

A Normal block has H = 1, and a Flat one has d theta = 0. A curve gives A its tangent, and Q its curvature.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field, replace

import numpy as np
from scipy import linalg, sparse

from maxentdsl.arrays import Floats, Mask, as_dense, consecutive
from maxentdsl.errors import SpecError
from maxentdsl.numerics.tolerances import NO_RESPONSE, UNDETERMINED
from maxentdsl.problem.blocks.divergence import divergences
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Fit
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.design import pulled
from maxentdsl.problem.terms import Origin, Problem, Term, tilts
from maxentdsl.records import record
from maxentdsl.solve.curves.expansion import Expansion
from maxentdsl.solve.presolve.chain import in_features
from maxentdsl.solve.presolve.parts import Part, split

LARGEST = 5000  # unknowns and binding rows that move together
REPLICATES_HINT = 'Add `replicates = "bootstrap"` or `"jackknife"` to the `design`.'


@record
class Response:
    """A column for each reward. What is absent does not move."""

    means: dict[Block, Floats] = field(default_factory=dict)
    thetas: dict[Block, Floats] = field(default_factory=dict)
    multipliers: dict[Term, Floats] = field(default_factory=dict)


@record
class Push:
    """On one block: the `reward` for each of its moments, and how they `shift` while theta is held."""

    reward: Floats
    shift: Floats


def respond(
    problem: Problem, fit: Fit, pushes: Mapping[Block, Push], covariance: Callable[[Block], Floats]
) -> Response:
    response, near = Response(), SecondOrder.of(problem, fit)
    for part in split(near.problem):
        if not pushes.keys().isdisjoint(part.problem.blocks):
            _respond(part, near, pushes, covariance, response)
    for curve, tangent in near.expansion.tangents.items():
        if moved := [each.matvec(response.means[b]) for b, each in curve.designs.items() if b in response.means]:
            if curve.function.kinked:
                raise SpecError(f"`se` cannot take account of {curve.name}", hint=REPLICATES_HINT)
            response.means[curve] = tangent.jacobian @ sum(moved)
    return response


@record
class SecondOrder:
    """A problem without curves, whose Lagrangian has the same second derivatives if the `concave` terms count minus."""

    problem: Problem
    fit: Fit
    expansion: Expansion
    true: Mapping[Term, Term]
    concave: set[Term]

    @staticmethod
    def of(problem: Problem, fit: Fit) -> SecondOrder:
        expansion = Expansion.at(problem, {block: each.mean for block, each in fit.blocks.items()})
        true = {expansion.straightened(term) if problem.bends(term) else term: term for term in problem.terms}
        values, multipliers = ({own: each[true[own]] for own in true} for each in (fit.values, fit.multipliers))
        gains, concave = tilts({term: fit.multipliers[term] for term in problem.terms if problem.bends(term)}), set()
        for curve in (each for each in reversed(problem.curves) if each in gains and gains[each].any()):
            tangent = expansion.tangents[curve]
            pulled(curve.designs, tangent.pull(gains[curve]), gains)
            if not curve.function.kinked:
                found = curve.function.weighted(tangent, np.abs(gains[curve]))
                term = Term(Origin(curve.name), *expansion.straight(curve.designs, curve.offset), found.cost)
                term = term if len(found.rows) == term.size else term.take(found.rows)
                values[term], multipliers[term] = tangent.inputs[found.rows], np.zeros(term.size)
                concave |= set() if curve.convex else {term}
        own = replace(fit, values=values, multipliers=multipliers)
        return SecondOrder(Problem(problem.blocks, tuple(values)), own, expansion, true, concave)


def compliances(term: Term, problem: Problem, multipliers: Floats) -> tuple[Mask, Floats]:
    """The rows whose multipliers respond, and the miss of each for a unit of its multiplier."""
    cost, size = problem.bounded.get(term), np.abs(multipliers)
    if cost is None or not (active := (cost.lower == cost.upper) | (size > 0)).any():
        return np.zeros(term.size, bool), np.zeros(term.size)
    if cost.groups is not None or cost.side > 1:
        raise SpecError(f"`se` cannot take account of the constraint `{term.origin.name}`", hint=REPLICATES_HINT)
    if cost.penalty is None:
        return active, np.zeros(term.size)
    price, stiffness, barrier = cost.penalty.coefficients()
    with np.errstate(all="ignore"):
        curvature = stiffness + np.nan_to_num(barrier / cost.penalty.slack(size) ** 2)
        return active & ((curvature > 0) | (size < price * (1 - 1e-9))), np.where(curvature > 0, 1 / curvature, 0)


def _respond(
    part: Part,
    near: SecondOrder,
    pushes: Mapping[Block, Push],
    covariance: Callable[[Block], Floats],
    response: Response,
) -> None:
    fit = near.fit
    if any(fit.blocks[each].theta.any() for each in divergences(part.problem.blocks)):
        raise SpecError("`se` cannot take account of a `kl` or an `entropy` that shapes the fit", hint=REPLICATES_HINT)
    reduction = in_features(part.problem, fit.blocks)
    problem, count = reduction.problem, next(iter(pushes.values())).reward.shape[1]
    at = dict(zip(problem.blocks, consecutive([block.size for block in problem.blocks]), strict=True))
    size = sum(block.size for block in problem.blocks)
    _check(size, problem)

    def matrix(term: Term) -> Floats:
        return sparse.hstack(list(map(term.matrix, at)), format="csr")  # type: ignore[no-any-return]

    hessian, rows, soft, binding = sparse.csr_array((size, size)), [sparse.csr_array((0, size))], [np.zeros(0)], []
    for term in problem.terms:
        source, own = part.sources[reduction.terms[term]]
        values, multipliers = fit.values[source][own], fit.multipliers[source][own]
        if term in problem.observed:
            gram = _weighted_gram(matrix(term), problem.observed[term].derivatives(values)[1])
            hessian = hessian - gram if source in near.concave else hessian + gram
        elif (found := compliances(term, problem, multipliers))[0].any():
            rows.append(matrix(term)[np.flatnonzero(found[0])])
            soft.append(found[1][found[0]])
            binding.append((near.true[source], np.arange(source.size)[own][found[0]]))
    _check(sum(map(len, soft)), problem)
    active, reward, shift = sparse.vstack(rows, format="csr"), np.zeros((size, count)), np.zeros((size, count))
    observed = {block for term in problem.observed for block in term.designs}
    # A curved block that only constraints touch is eliminated. Any other has coordinates u, with d mu = root u + shift.
    roots, covariances, priors = [], [], [np.zeros(0)]
    for block, own in at.items():
        if push := pushes.get(old := reduction.blocks[block]):
            reward[own], shift[own] = push.reward, push.shift
        if block.reads:  # a KL, whose bounds are slack
            roots.append(np.zeros((1, 0)))
            covariances.append(np.zeros((1, 1)))
        elif block.mean_only or block in observed:
            roots.append(sparse.eye_array(block.size) if block.mean_only else _root(covariance(old)))
            covariances.append(sparse.csr_array((block.size, block.size)))
            priors.append(np.full(block.size, 1.0 - block.flat))
        else:
            roots.append(np.zeros((block.size, 0)))
            covariances.append(covariance(old))
    root, spread = (sparse.block_diag(list(map(sparse.coo_array, each)), format="csr") for each in (roots, covariances))
    prior, border = np.concatenate(priors), -as_dense(active @ root)
    corner = -np.diag(np.concatenate(soft)) - as_dense(active @ spread @ active.T)
    system = np.block([[np.diag(prior) + as_dense(root.T @ hessian @ root), border.T], [border, corner]])
    sides = np.vstack([root.T @ (reward - hessian @ shift), active @ (spread @ reward + shift)])
    coordinates, moves = np.split(_solved(system, sides, strict=not prior.all()), [len(prior)])
    means = root @ coordinates + shift + spread @ (active.T @ moves + reward)
    thetas = active.T @ moves + reward - hessian @ means
    for block, own in at.items():
        response.means[reduction.blocks[block]], response.thetas[reduction.blocks[block]] = means[own], thetas[own]
    for (source, places), own in zip(binding, consecutive([len(places) for _, places in binding]), strict=True):
        response.multipliers.setdefault(source, np.zeros((source.size, count)))[places] = moves[own]


def _check(size: int, problem: Problem) -> None:
    if size > LARGEST:
        cause = f"`{problem.blocks[0].name}` has {size:,} unknowns or binding constraints that move together"
        raise SpecError(f"{cause}; the limit for a linearised error is {LARGEST:,}", hint=REPLICATES_HINT)


def _weighted_gram(matrix: Floats, curvature: Curvature) -> Floats:
    if not curvature.explicit:
        raise SpecError("`se` cannot take account of a sum over tuples", hint=REPLICATES_HINT)
    full = matrix.nnz > 0.1 * np.prod(matrix.shape)  # type: ignore[attr-defined]
    rows = as_dense(matrix) if full else matrix
    gram = as_dense(rows.T @ (curvature.sparse_blocks() @ rows))
    if curvature.low_rank is not None:
        gram = gram - as_dense((part := curvature.low_rank @ rows).T @ part)
    return sparse.csr_array(gram)  # type: ignore[no-any-return]


def _root(covariance: Floats) -> Floats:
    units = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    values, vectors = np.linalg.eigh(covariance / units / units[:, None])
    root: Floats = units[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return root


def _solved(system: Floats, sides: Floats, strict: bool) -> Floats:
    """Repeated constraints make the system singular, and any solution will do. If `strict`, there may be none."""
    if not len(system):
        return sides
    scale = np.ones(len(system))
    for _ in range(8):  # Ruiz's equilibration
        largest = np.abs(system * scale * scale[:, None]).max(1)
        scale /= np.sqrt(np.where(largest > 1e-300, largest, 1))
    values, vectors = linalg.eigh(system * scale * scale[:, None])
    kept, loads = np.abs(values) > NO_RESPONSE * np.abs(values).max(), vectors.T @ (sides * scale[:, None])
    if strict and (np.linalg.norm(loads[~kept], axis=0) > UNDETERMINED * np.linalg.norm(loads, axis=0)).any():
        hint = "Drop a feature that repeats others, centre one that is far from 0, or use a Normal prior."
        raise SpecError("the observations do not determine this, so it has no standard error", hint=hint)
    solution: Floats = scale[:, None] * (vectors[:, kept] @ (loads[kept] / values[kept, None]))
    return solution
