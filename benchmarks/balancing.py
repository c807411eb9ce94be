"""Entropy balancing: the weights closest to uniform that give dense features their target means."""

from functools import partial
from typing import NamedTuple

import numpy as np
from measure import Job, Score
from scipy.special import softmax, xlogy

import maxentdsl

SPEC = """
data sample
param target = 0
random unit in sample
constraint balance: E[{features}] == target
"""


class Sample(NamedTuple):
    features: np.ndarray
    target: np.ndarray


def sample(width: int, rows: int) -> Sample:
    """Correlated features, a third skewed and a third binary, with targets that cost about a third of the sample."""
    rng = np.random.default_rng(0)
    tilt = rng.normal(size=width)
    features = rng.normal(size=(rows, width))
    features += 0.5 * rng.normal(size=(rows, 1))
    features[:, 1::3] = np.exp(0.4 * features[:, 1::3])
    features[:, 2::3] = features[:, 2::3] > 0.5
    score = features @ tilt
    weights = softmax(0.6 * score / score.std() + 0.3 * rng.normal(size=rows))
    return Sample(features, weights @ features)


def score(data: Sample, weights: np.ndarray) -> Score:
    p = weights.ravel() / weights.sum()
    miss = np.abs(p @ data.features - data.target) / data.features.std(axis=0)
    return Score(xlogy(p, p * len(p)).sum(), miss.max())


def _solve(features: str, table: object, target: np.ndarray) -> np.ndarray:
    program = maxentdsl.compile(SPEC.format(features=features), data={"sample": table}, params={"target": target})
    return program.solve().probabilities("unit")


def from_matrix(data: Sample):
    return partial(_solve, "unit.x", {"x": data.features}, data.target)


def from_frame(data: Sample):
    import pandas as pd

    frame = pd.DataFrame({f"x{j}": column.copy() for j, column in enumerate(data.features.T)}, copy=False)
    return partial(_solve, "[unit[name] for name in labels(sample)]", frame, data.target)


def entropy_pooling(method: str, data: Sample):
    from entropy_pooling import ep

    rows = len(data.features)
    matrix = np.ascontiguousarray(np.vstack([np.ones(rows), data.features.T]))
    return partial(ep, np.full((rows, 1), 1 / rows), matrix, np.r_[1, data.target][:, None], method=method)


def empirical_calibration(data: Sample):
    import empirical_calibration as ec

    features = np.asfortranarray(data.features)
    return lambda: ec.calibrate(features, data.target[None], objective=ec.Objective.ENTROPY)[0]


def cvxpy(data: Sample):
    import cvxpy as cp

    def run() -> np.ndarray:
        # Weights that average 1: with probabilities, Clarabel stops further from the answer.
        rows = len(data.features)
        weights = cp.Variable(rows)
        constraints = [cp.sum(weights) == rows, (data.features - data.target).T @ weights == 0]
        cp.Problem(cp.Maximize(cp.sum(cp.entr(weights))), constraints).solve(solver="CLARABEL")
        return weights.value

    return run


_large = partial(Job, rows=1_000_000, data=partial(sample, 50), score=score)
_pooling = {f"entropy-pooling, {method}": partial(entropy_pooling, method) for method in ("TNC", "L-BFGS-B")}
JOBS = [
    _large("balance", "balance 1,000,000 rows by 50 features", ours=from_matrix, peers=_pooling, target=4),
    _large(
        "balance-frame", "the same, from a data frame's 50 separate columns", ours=from_frame, peers=_pooling, target=6
    ),
    _large(
        "calibrate",
        "balance 1,000,000 rows by 50 features",
        ours=from_matrix,
        peers={"empirical-calibration": empirical_calibration},
        target=20,
        grows=False,  # the same work as `balance`
    ),
    Job(
        "balance-small",
        "balance 10,000 rows by 20",
        10_000,
        partial(sample, 20),
        score,
        from_matrix,
        {"cvxpy, Clarabel": cvxpy},
        target=50,
    ),
]
