"""Models with very many unknowns and sparse designs: random intercepts, and logistic regression on words."""

from functools import partial
from typing import NamedTuple

import numpy as np
from classifiers import LOGISTIC, Cases, logistic_regression, logistic_score, ours
from measure import Job, Score
from scipy import sparse
from scipy.special import expit

import maxentdsl

INTERCEPTS = """
data train
param groups = 5000
prior a[g] ~ Normal(0, 1) for g in 1..groups
prior b ~ Normal(0, 1)
observe t.y ~ Normal(a[t.g] + b * t.x, 1) for t in train
report answer = [[E[a[g]] for g in 1..groups], E[b]]
"""
ENTRIES = 40  # of a sparse row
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


def documents(rows: int) -> Cases:
    """Twice as many words as rows. The word of rank k has a frequency like 1 / (k + 100), as without stop words."""
    rng, width = np.random.default_rng(0), 2 * rows
    frequencies = 1 / (np.arange(width) + 100)
    words = rng.choice(width, size=rows * ENTRIES, p=frequencies / frequencies.sum()).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * ENTRIES
    x = sparse.csr_array((np.ones(len(words)), words, starts), shape=(rows, width))
    x.sum_duplicates()
    logit = x @ rng.normal(size=width)
    return Cases(x, np.where(rng.random(rows) < expit(3 * logit / logit.std()), 1.0, -1.0))


JOBS = [
    Job(
        "words",
        "logistic regression on a sparse column, 50,000 rows by 100,000 with 40 entries a row",
        50_000,
        documents,
        logistic_score,
        partial(ours, LOGISTIC),
        {
            f"LogisticRegression, {solver}": partial(logistic_regression, solver)
            for solver in ("lbfgs", "newton-cg", "liblinear")
        },
        target=1.2,
    ),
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
