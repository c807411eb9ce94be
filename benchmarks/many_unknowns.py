"""Models with very many unknowns and sparse designs: random intercepts, and logistic regression on words."""

from typing import NamedTuple

import numpy as np
from measure import Job, Score
from scipy import sparse

import maxentdsl

INTERCEPTS = """
data train
param groups = 5000
prior a[g] ~ Normal(0, 1) for g in 1..groups
prior b ~ Normal(0, 1)
observe t.y ~ Normal(a[t.g] + b * t.x, 1) for t in train
report answer = [[E[a[g]] for g in 1..groups], E[b]]
"""
GROUP = 20  # rows for each intercept


class Grouped(NamedTuple):
    g: np.ndarray  # from 1
    x: np.ndarray
    y: np.ndarray


def grouped(rows: int) -> Grouped:
    rng = np.random.default_rng(0)
    g, x = rng.integers(rows // GROUP, size=rows), rng.normal(size=rows)
    return Grouped(g + 1, x, rng.normal(size=rows // GROUP)[g] + 0.5 * x + rng.normal(size=rows))


def ridge_score(data: Grouped, answer: np.ndarray) -> Score:
    return Score((answer @ answer + np.sum((data.y - answer[data.g - 1] - answer[-1] * data.x) ** 2)) / 2)


def our_intercepts(data: Grouped):
    given = {"data": {"train": data._asdict()}, "params": {"groups": len(data.g) // GROUP}}
    return lambda: maxentdsl.compile(INTERCEPTS, **given).solve().reports["answer"]


def spsolve(data: Grouped):
    from scipy.sparse.linalg import spsolve

    def run() -> np.ndarray:
        rows, groups = len(data.g), len(data.g) // GROUP
        indicators = sparse.csr_array((np.ones(rows), (np.arange(rows), data.g - 1)), shape=(rows, groups))
        design = sparse.hstack([indicators, sparse.csr_array(data.x[:, None])], format="csr")
        return spsolve((design.T @ design + sparse.eye_array(groups + 1)).tocsc(), design.T @ data.y)

    return run


JOBS = [
    Job(
        "intercepts",
        "5,000 random intercepts on 100,000 rows",
        100_000,
        grouped,
        ridge_score,
        our_intercepts,
        {"the design and spsolve": spsolve},
        target=0.3,
    ),
]
