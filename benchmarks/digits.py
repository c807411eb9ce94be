"""Gaussian process classification of scikit-learn's digits."""

import numpy as np
from classifiers import Cases
from measure import Job, Score

import maxentdsl

SPEC = """
data train
prior f[c] ~ GP(rbf(2)) for c in 0..9
observe t.y ~ Softmax(f[c](t.x) for c in 0..9) for t in train
report answer = [argmax(E[f[c](t.x)] for c in 0..9) for t in train]
"""


def digits(rows: int) -> Cases:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return Cases(x[:rows] / 16, y[:rows].astype(float))


def score(data: Cases, classes: np.ndarray) -> Score:
    """The share of the training rows that is classed rightly. The two models differ, so only time is compared."""
    return Score(np.mean(classes == data.y))


def ours(data: Cases):
    return lambda: maxentdsl.compile(SPEC, data={"train": data._asdict()}).solve().reports["answer"]


def one_against_the_rest(data: Cases):
    from sklearn.gaussian_process import GaussianProcessClassifier
    from sklearn.gaussian_process.kernels import RBF

    model = GaussianProcessClassifier(RBF(2.0), optimizer=None)
    return lambda: model.fit(*data).predict(data.x)


JOBS = [
    Job(
        "digits",
        "GP classification with a Softmax, 10 classes and 900 digits",
        900,
        digits,
        score,
        ours,
        {"GaussianProcessClassifier": one_against_the_rest},
        target=2,
        tolerance=0.02,
        grows=False,
    )
]
