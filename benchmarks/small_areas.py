"""One raking for each of many areas, all from one survey."""

from typing import NamedTuple

import numpy as np
from measure import Job, Score

import maxentdsl

SPEC = """
data d
data targets
param areas = 1000
random u[z] in d for z in 1..areas
constraint margin: P[u[t.zone][t.variable] == t.level] == t.share for t in targets
report answer = [E[u[z].income] for z in 1..areas]
"""
PEOPLE = 2000
LEVELS = {"sex": 2, "age": 6, "tenure": 5}


class Areas(NamedTuple):
    codes: dict[str, np.ndarray]  # each person's level of each variable, from 0
    income: np.ndarray
    shares: dict[str, np.ndarray]  # by area and level


def areas(count: int) -> Areas:
    """The variables are correlated, and each area's shares are those of some weights."""
    rng = np.random.default_rng(0)
    common = rng.normal(size=PEOPLE)
    ranks = {name: (common + 1.5 * rng.normal(size=PEOPLE)).argsort().argsort() for name in LEVELS}
    codes = {name: ranks[name] * size // PEOPLE for name, size in LEVELS.items()}
    weights = np.exp(sum(0.5 * rng.normal(size=(count, size))[:, codes[name]] for name, size in LEVELS.items()))
    weights /= weights.sum(axis=1, keepdims=True)
    shares = {name: weights @ np.eye(size)[codes[name]] for name, size in LEVELS.items()}
    return Areas(codes, np.exp(common / 2 + rng.normal(size=PEOPLE) / 4), shares)


def fitted_means(data: Areas, tolerance: float) -> np.ndarray:
    """Proportional fitting, until a whole sweep finds every share within the tolerance."""
    indicators = {name: np.eye(size)[data.codes[name]] for name, size in LEVELS.items()}
    weights, miss = np.full((len(data.shares["sex"]), PEOPLE), 1 / PEOPLE), np.inf
    while miss > tolerance:
        miss = 0.0
        for name, wanted in data.shares.items():
            shares = weights @ indicators[name]
            miss = max(miss, np.abs(shares - wanted).max())
            weights *= (wanted / shares) @ indicators[name].T
    return weights @ data.income


def score(data: Areas, means: np.ndarray) -> Score:
    """The miss is the largest error of an area's mean."""
    return Score(means.mean(), np.abs(means - fitted_means(data, 1e-13)).max())


def ours(data: Areas):
    count = len(data.shares["sex"])
    targets = {
        "zone": np.repeat(np.arange(1, count + 1), sum(LEVELS.values())),
        "variable": np.tile(np.repeat(list(LEVELS), list(LEVELS.values())), count),
        "level": np.tile(np.concatenate([np.arange(size) for size in LEVELS.values()]), count),
        "share": np.hstack(list(data.shares.values())).ravel(),
    }
    tables = {"d": {**data.codes, "income": data.income}, "targets": targets}
    return lambda: maxentdsl.compile(SPEC, data=tables, params={"areas": count}).solve().reports["answer"]


def proportional_fitting(data: Areas):
    return lambda: fitted_means(data, 1e-6)


JOBS = [
    Job(
        "areas",
        "one raking for each of 1,000 areas, of 2,000 rows on 3 margins",
        1000,
        areas,
        score,
        ours,
        {"proportional fitting of all areas at once": proportional_fitting},
    ),
]
