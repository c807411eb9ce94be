"""Choosing a Gaussian process's length, size and noise by the evidence."""

from functools import partial

import numpy as np
from measure import Job, Score
from scipy import linalg, spatial

import maxentdsl

SPEC = """
data train
param length = 1
param size = 1
param noise = 1
prior f ~ GP(rbf(length), sd = size)
observe r.y ~ Normal(f(r.x), noise) for r in train
maximise evidence() over length in interval(0.1, 100), size in interval(0.01, 100), noise in interval(0.01, 10)
"""


def sample(inputs: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, (rows, inputs)) if inputs == 1 else rng.normal(size=(rows, inputs))
    return x, np.sin(x).sum(1) + 0.5 * np.cos(2 * x[:, 0]) + 0.3 * rng.normal(size=rows)


def ours(data):
    return lambda: list(maxentdsl.compile(SPEC, data={"train": {"x": data[0], "y": data[1]}}).solve().params.values())


def by_scikit_learn(restarts: int, data):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    def chosen() -> list[float]:
        kernel = ConstantKernel(1, (1e-4, 1e4)) * RBF(1, (0.1, 100)) + WhiteKernel(1, (1e-4, 100))
        model = GaussianProcessRegressor(kernel, alpha=0, n_restarts_optimizer=restarts, random_state=0)
        variance, length, noise = np.exp(model.fit(*data).kernel_.theta)
        return [length, variance**0.5, noise**0.5]

    return chosen


def score(data, chosen: list[float]) -> Score:
    """Minus the evidence, from the whole kernel matrix."""
    (x, y), (length, size, noise) = data, chosen
    cov = size**2 * np.exp(-spatial.distance.cdist(x, x, "sqeuclidean") / 2 / length**2) + noise**2 * np.eye(len(y))
    root = linalg.cholesky(cov, lower=True)
    white = linalg.solve_triangular(root, y, lower=True)
    return Score(white @ white / 2 + np.log(root.diagonal()).sum() + len(y) * np.log(2 * np.pi) / 2)


_job = partial(Job, score=score, ours=ours, peers={"scikit-learn, one start": partial(by_scikit_learn, 0)}, grows=False)
JOBS = [
    _job(
        "choose", "choosing a GP's length, size and noise, 2,000 rows of one input", 2000, partial(sample, 1), target=5
    ),
    _job("choose5", "the same, 1,000 rows of 5 inputs", 1000, partial(sample, 5), target=1),
]
