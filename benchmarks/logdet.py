"""The log-det regression of two outputs, whose mean and whole covariance vary with an input.

A function has five components: two of the information h, and P11, P12 and P22 of the precision.
"""

from functools import partial

import numpy as np
from measure import Job, Score
from regressions import Curve
from scipy.linalg import lapack

import maxentdsl

KERNEL = """
data train
prior h ~ GP(rbf(1), sd = 10, values = reals(2))
prior Q ~ GP(rbf(1), sd = 10, values = symmetric(2))
random base in symmetric(2)
prior base ~ Flat
observe t.y ~ Normal(information = h(t.x), precision = base + Q(t.x)) for t in train
report informations = [E[h(t.x)] for t in train]
report precisions = [E[Q(t.x)] for t in train]
report constant = E[base]
"""
FEATURES = """
data train
feature basis(r) = [1, r.x / 5 - 1, sin(r.x), cos(r.x)]
random h[k] in reals(2) for k in 1..4
random Q[k] in symmetric(2) for k in 1..4
prior h[k] ~ Normal(0, 10) for k in 1..4
prior Q[k] ~ Normal(0, 10) for k in 1..4
model reading(r) = Normal(
    information = sum(basis(r)[k] * h[k] for k in 1..4), precision = sum(basis(r)[k] * Q[k] for k in 1..4))
observe t.y ~ reading(t) for t in train
report informations = [E[h[k]] for k in 1..4]
report precisions = [E[Q[k]] for k in 1..4]
"""
TRIANGLE = (..., [0, 0, 1], [0, 1, 1])
PRIOR_PRECISIONS = np.array([1, 1, 1, 2, 1]) / 100


def two_curves(rows: int) -> Curve:
    rng = np.random.default_rng(0)
    x, (a, b) = rng.uniform(0, 10, rows), rng.normal(size=(2, rows))
    return Curve(x, np.c_[np.sin(x) + (0.4 + 0.05 * x) * a, np.cos(x) + 0.3 * np.sin(x) * a + 0.5 * b])


def _features(x: np.ndarray) -> np.ndarray:
    return np.c_[np.ones_like(x), x / 5 - 1, np.sin(x), np.cos(x)]


def _kernel_factor(x: np.ndarray) -> np.ndarray:
    """By pivoted Cholesky, which leaves about 30 columns."""
    upper, order, rank, _ = lapack.dpstrf(np.exp(-((x[:, None] - x) ** 2) / 2), tol=1e-10)
    return np.triu(upper[:rank]).T[np.argsort(order)]


def _score(data: Curve, basis: np.ndarray, weights: np.ndarray, constant: np.ndarray) -> Score:
    """With r = h - P y, each row costs r' P^-1 r / 2 - logdet(P) / 2."""
    values = basis @ weights + np.r_[0, 0, constant]
    precision = values[:, [[2, 3], [3, 4]]]
    r = values[:, :2, None] - precision @ data.y[..., None]
    loss = (r * np.linalg.solve(precision, r)).sum() - np.log(np.linalg.det(precision)).sum()
    return Score((loss + (weights**2 @ PRIOR_PRECISIONS).sum()) / 2)


def kernel_score(data: Curve, answer: tuple[np.ndarray, np.ndarray]) -> Score:
    """Of the function's values at the rows, whose weights a slight ridge finds."""
    basis, (values, constant) = _kernel_factor(data.x), answer
    weights = np.linalg.solve(basis.T @ basis + 1e-8 * np.eye(basis.shape[1]), basis.T @ values)
    return _score(data, basis, weights, constant)


def features_score(data: Curve, weights: np.ndarray) -> Score:
    return _score(data, _features(data.x), weights, np.zeros(3))


def ours(spec: str, data: Curve):
    def run():
        reports = maxentdsl.compile(spec, data={"train": data._asdict()}).solve().reports
        components = np.c_[reports["informations"], reports["precisions"][TRIANGLE]]
        return (components, reports["constant"][TRIANGLE]) if "constant" in reports else components

    return run


def _cvxpy(data: Curve, basis: np.ndarray, flat: bool, tied: bool) -> tuple[np.ndarray, np.ndarray]:
    """In batched cones, with no loop over the rows. If `tied`, each row's h and P are variables of their own."""
    import cvxpy as cp

    def positive(*rows: list) -> cp.Constraint:
        entries = cp.vstack([entry for row in rows for entry in row])
        return cp.reshape(entries.T, (len(basis), len(rows), len(rows)), order="C") >> 0

    weights, constant = cp.Variable((basis.shape[1], 5)), cp.Variable(3) if flat else cp.Constant(np.zeros(3))
    (y1, y2), zero = data.y.T, np.zeros(len(basis))
    components = [basis @ weights[:, j] + (constant[j - 2] if flat and j >= 2 else 0) for j in range(5)]
    own = [cp.Variable(len(basis)) for _ in components] if tied else components
    h1, h2, p11, p12, p22 = own
    r1 = h1 - cp.multiply(y1, p11) - cp.multiply(y2, p12)
    r2 = h2 - cp.multiply(y1, p12) - cp.multiply(y2, p22)
    t, z11, z21, z22 = (cp.Variable(len(basis)) for _ in range(4))
    constraints = [
        positive([p11, p12, r1], [p12, p22, r2], [r1, r2, t]),
        positive([p11, p12, z11, zero], [p12, p22, z21, z22], [z11, z21, z11, zero], [zero, z22, zero, z22]),
        *(variable == value for variable, value in zip(own, components, strict=True) if tied),
    ]
    prior = (cp.sum_squares(weights) + cp.sum_squares(weights[:, 3])) / 100
    problem = cp.Problem(cp.Minimize((cp.sum(t - cp.log(z11) - cp.log(z22)) + prior) / 2), constraints)
    problem.solve(solver="CLARABEL", canon_backend="SCIPY")
    return weights.value, constant.value


def cvxpy_kernel(tied: bool, data: Curve):
    def run() -> tuple[np.ndarray, np.ndarray]:
        basis = _kernel_factor(data.x)
        weights, constant = _cvxpy(data, basis, True, tied)
        return basis @ weights, constant

    return run


def cvxpy_features(tied: bool, data: Curve):
    return lambda: _cvxpy(data, _features(data.x), False, tied)[0]


def _peers(side) -> dict:
    return {"cvxpy, Clarabel": partial(side, False), "cvxpy, Clarabel, own variables": partial(side, True)}


_job = partial(Job, rows=500, data=two_curves, target=20)
JOBS = [
    _job(
        "logdet",
        "two-output log-det regression with GP priors, 500 rows",
        score=kernel_score,
        ours=partial(ours, KERNEL),
        peers=_peers(cvxpy_kernel),
    ),
    _job(
        "logdet-features",
        "the same with four features in place of the kernel",
        score=features_score,
        ours=partial(ours, FEATURES),
        peers=_peers(cvxpy_features),
    ),
]
