"""Gaussian process regression, and the log-det regression of two outputs with their whole covariance."""

from typing import NamedTuple

import numpy as np
from measure import Job, Score

import maxentdsl

GP = """
data train
prior f ~ GP(rbf(1))
observe t.y ~ Normal(mean = f(t.x), sd = 0.3) for t in train
report answer = [[E[f(x)], sqrt(Var[f(x)])] for x in linspace(0, 10, 100)]
"""
TWO_OUTPUTS = """
data train
feature basis(r) = [1, r.x / 5 - 1, sin(r.x), cos(r.x)]
random h[k] in reals(2) for k in 1..4
random Q[k] in symmetric(2) for k in 1..4
prior h[k] ~ Normal(0, 10) for k in 1..4
prior Q[k] ~ Normal(0, 10) for k in 1..4
model reading(r) = Normal(
    information = sum(basis(r)[k] * h[k] for k in 1..4), precision = sum(basis(r)[k] * Q[k] for k in 1..4))
observe t.y ~ reading(t) for t in train
report answer = [[E[h[k]], E[Q[k][1, 1]], E[Q[k][1, 2]], E[Q[k][2, 2]]] for k in 1..4]
"""
GRID = np.linspace(0, 10, 100)


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def curve(rows: int) -> Curve:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, rows)
    return Curve(x, np.sin(x) + 0.3 * rng.normal(size=rows))


def two_curves(rows: int) -> Curve:
    """Two outputs whose spread and correlation vary with the input."""
    rng = np.random.default_rng(0)
    x, (a, b) = rng.uniform(0, 10, rows), rng.normal(size=(2, rows))
    return Curve(x, np.c_[np.sin(x) + (0.4 + 0.05 * x) * a, np.cos(x) + 0.3 * np.sin(x) * a + 0.5 * b])


def gp_score(_: Curve, answer: np.ndarray) -> Score:
    """Minus the log density of the true curve under the posterior's marginals, which takes both means and variances."""
    mean, sd = answer.T
    return Score(np.mean(((np.sin(GRID) - mean) / sd) ** 2 / 2 + np.log(sd)))


def _basis(x: np.ndarray) -> np.ndarray:
    return np.c_[np.ones_like(x), x / 5 - 1, np.sin(x), np.cos(x)]


def log_det_score(data: Curve, answer: np.ndarray) -> Score:
    """With r = h - P y, each row costs r' P^-1 r / 2 - logdet(P) / 2."""
    values = _basis(data.x) @ answer
    precision = values[:, [[2, 3], [3, 4]]]
    r = values[:, :2, None] - precision @ data.y[..., None]
    loss = (r * np.linalg.solve(precision, r)).sum() - np.log(np.linalg.det(precision)).sum()
    return Score((loss + (answer**2 @ [1, 1, 1, 2, 1]).sum() / 100) / 2)


def _ours(spec: str, data: Curve):
    return lambda: maxentdsl.compile(spec, data={"train": data._asdict()}).solve().reports["answer"]


def our_gp(data: Curve):
    return _ours(GP, data)


def our_log_det(data: Curve):
    return _ours(TWO_OUTPUTS, data)


def gaussian_process_regressor(data: Curve):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    model = GaussianProcessRegressor(RBF(1.0), alpha=0.3**2, optimizer=None)
    return lambda: np.transpose(model.fit(data.x[:, None], data.y).predict(GRID[:, None], return_std=True))


def cvxpy(data: Curve):
    """In batched cones, with no loop over the rows, which is cvxpy at its fastest."""
    import cvxpy as cp

    def positive(*rows: list) -> cp.Constraint:
        entries = cp.vstack([entry for row in rows for entry in row])
        return cp.reshape(entries.T, (len(data.x), len(rows), len(rows)), order="C") >> 0

    def run() -> np.ndarray:
        weights, (y1, y2), zero = cp.Variable((4, 5)), data.y.T, np.zeros(len(data.x))
        h1, h2, p11, p12, p22 = (_basis(data.x) @ weights[:, j] for j in range(5))
        r1 = h1 - cp.multiply(y1, p11) - cp.multiply(y2, p12)
        r2 = h2 - cp.multiply(y1, p12) - cp.multiply(y2, p22)
        t, z11, z21, z22 = (cp.Variable(len(data.x)) for _ in range(4))
        cones = [
            positive([p11, p12, r1], [p12, p22, r2], [r1, r2, t]),
            positive([p11, p12, z11, zero], [p12, p22, z21, z22], [z11, z21, z11, zero], [zero, z22, zero, z22]),
        ]
        prior = (cp.sum_squares(weights) + cp.sum_squares(weights[:, 3])) / 100
        problem = cp.Problem(cp.Minimize((cp.sum(t - cp.log(z11) - cp.log(z22)) + prior) / 2), cones)
        problem.solve(solver="CLARABEL", canon_backend="SCIPY")
        return weights.value

    return run


JOBS = [
    Job(
        "logdet",
        "two-output log-det regression, 500 rows",
        500,
        two_curves,
        log_det_score,
        our_log_det,
        {"cvxpy, Clarabel": cvxpy},
        target=20,
    ),
    Job(
        "gp",
        "GP regression, 5,000 rows of one input",
        5_000,
        curve,
        gp_score,
        our_gp,
        {"GaussianProcessRegressor": gaussian_process_regressor},
        target=5,
    ),
]
