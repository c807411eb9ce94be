"""Gaussian process regression."""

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
GRID = np.linspace(0, 10, 100)


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def curve(rows: int) -> Curve:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, rows)
    return Curve(x, np.sin(x) + 0.3 * rng.normal(size=rows))


def gp_score(_: Curve, answer: np.ndarray) -> Score:
    """Minus the log density of the true curve under the posterior's marginals, which takes both means and variances."""
    mean, sd = answer.T
    return Score(np.mean(((np.sin(GRID) - mean) / sd) ** 2 / 2 + np.log(sd)))


def ours(data: Curve):
    return lambda: maxentdsl.compile(GP, data={"train": data._asdict()}).solve().reports["answer"]


def gaussian_process_regressor(data: Curve):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    model = GaussianProcessRegressor(RBF(1.0), alpha=0.3**2, optimizer=None)
    return lambda: np.transpose(model.fit(data.x[:, None], data.y).predict(GRID[:, None], return_std=True))


JOBS = [
    Job(
        "gp",
        "GP regression, 5,000 rows of one input",
        5_000,
        curve,
        gp_score,
        ours,
        {"GaussianProcessRegressor": gaussian_process_regressor},
        target=5,
    ),
]
