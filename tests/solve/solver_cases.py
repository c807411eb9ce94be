"""Small problems for the solver's tests, and an independent cvxpy solution of those with Normal blocks."""

import numpy as np
from scipy import sparse

from maxentdsl.problem.blocks.protocol import NormalMean
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Outcomes, RatioBound
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.penalties import Exponential, Linear, Quadratic
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.terms import Origin, Problem, Term


def tabulated(features, log_prior=None, ratio=None):
    features = np.atleast_2d(np.asarray(features, float))
    log_prior = np.zeros(features.shape[1]) if log_prior is None else np.asarray(log_prior, float)
    bounds = () if ratio is None else (RatioBound("trim", *map(np.float64, ratio)),)
    return Tabulated("x", LocalShards([Outcomes(log_prior, Features(features), bounds)]))


def term(matrices, cost, offset=0.0, name="c"):
    matrices = {block: np.atleast_2d(np.asarray(matrix, float)) for block, matrix in matrices.items()}
    size = len(next(iter(matrices.values()))) if matrices else np.size(offset)
    designs = {block: Design(sparse.csr_array(matrix)) for block, matrix in matrices.items()}
    return Term(Origin(name, label=str), designs, np.zeros(size) + offset, cost)


def between(lower, upper, size=1, **more):
    lower, upper = np.broadcast_arrays(np.zeros(size) + lower, np.zeros(size) + upper)
    return Bounds(lower.copy(), upper.copy(), **more)


def moments(block, lower, upper=None, penalty=None):
    bounds = between(lower, lower if upper is None else upper, block.size, penalty=penalty)
    return Problem((block,), (term({block: np.eye(block.size)}, bounds),))


def svm(x, y, penalty):
    w, b = NormalMean("w", x.shape[1]), NormalMean("b", 1, flat=True)
    designs = {w: Design(sparse.diags_array(y, format="csr"), x), b: Design(sparse.csr_array(y[:, None]))}
    bounds = between(1, np.inf, len(y), penalty=penalty)
    return Problem((w, b), (Term(Origin("margin", label=str), designs, np.zeros(len(y)), bounds),))


def classes(seed, rows, columns, noise=1.0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns))
    return x, np.where(x @ random.normal(size=columns) + noise * random.normal(size=rows) > 0.3, 1.0, -1.0)


def mixed_bounds(seed):
    """A feasible problem with a few terms, each of a random kind of bound and softening."""
    random = np.random.default_rng(seed)
    w, b = NormalMean("w", int(random.integers(2, 7))), NormalMean("b", 2, flat=True)
    inside = {block: random.normal(size=block.size) for block in (w, b)}
    terms = [term({b: np.eye(2)}, between(-50, 50, 2))]
    for _ in range(random.integers(1, 4)):
        kind = random.choice(["above", "range", "equal", "groups", "matrix"])
        soft = [None, Linear, Quadratic, Exponential][random.integers(3 if kind == "equal" else 4)]
        side, count = (2 if kind == "matrix" else 1), int(random.integers(1, 3 if kind == "equal" else 12))
        matrices = {block: random.normal(size=(count, side, side, block.size)) for block in (w, b)}
        matrices = {block: (m + m.swapaxes(1, 2)).reshape(-1, block.size) for block, m in matrices.items()}
        groups = np.arange(count) // 3 if kind == "groups" or (kind == "matrix" and seed % 2) else None
        slacks = count if groups is None else groups[-1] + 1
        room = np.outer(random.uniform(0.1, 1, count) * (kind != "equal"), np.eye(side)).ravel()
        shift = np.outer(random.normal(size=count) * 3 * (soft is not None), np.eye(side)).ravel()
        offset = room + shift - sum(matrices[block] @ inside[block] for block in (w, b))
        upper = {"range": 1.5, "equal": 0}.get(kind, np.inf)
        penalty = soft and soft(10 ** random.uniform(-1, 1.5, slacks))
        terms.append(term(matrices, between(0, upper, len(offset), penalty=penalty, groups=groups, side=side), offset))
    if seed % 3 == 0:
        terms.append(term({w: random.normal(size=w.size), b: random.normal(size=2)}, Reward(), 1.0))
    return Problem((w, b), tuple(terms))


def reference_objective(problem):
    import cvxpy as cp

    means = {block: cp.Variable(block.size) for block in problem.blocks}
    cost, constraints = sum(cp.sum_squares(means[block]) / 2 for block in problem.blocks if not block.flat), []
    for each in problem.terms:
        rows, bounds = each.offset + sum(d.array() @ means[block] for block, d in each.designs.items()), each.cost
        if isinstance(bounds, Reward):
            cost -= cp.sum(rows)
            continue
        side, count = bounds.side, each.size // bounds.side**2
        give = np.zeros(count)
        if bounds.penalty:
            strength = bounds.penalty.strength
            slack = cp.Variable(len(strength), nonneg=True)
            give = slack if bounds.groups is None else slack[bounds.groups]
            scaled = cp.multiply(strength, slack)
            costs = {Linear: scaled, Quadratic: (slack / strength) ** 2 / 2, Exponential: scaled - 1 - cp.log(scaled)}
            cost += cp.sum(costs[type(bounds.penalty)])
        if side > 1:
            matrices = [cp.reshape(rows[k * side**2 : (k + 1) * side**2], (side, side), "C") for k in range(count)]
            constraints += [matrix + give[k] * np.eye(side) >> 0 for k, matrix in enumerate(matrices)]
        else:
            constraints += [rows + give >= bounds.lower]
            constraints += [rows - give <= bounds.upper] if np.isfinite(bounds.upper).all() else []
    return cp.Problem(cp.Minimize(cost), constraints).solve(solver="CLARABEL")


def regression(x, cost, flat=True):
    """Rows x . w + b, with a Flat b."""
    w, b, count = NormalMean("w", x.shape[1], flat), NormalMean("b", 1, flat=True), len(x)
    designs = {w: Design(sparse.eye_array(count, format="csr"), x), b: Design(sparse.csr_array(np.ones((count, 1))))}
    return Problem((w, b), (Term(Origin("seen"), designs, np.zeros(count), cost),))
