"""Entropic optimal transport between two clouds of points."""

import math
from typing import NamedTuple

import numpy as np
from measure import Job, Score
from scipy.spatial.distance import cdist
from scipy.special import xlogy

import maxentdsl

SPEC = """
param C = matrix([0, 1], [1, 0])
param supply = [0.5, 0.5]
param demand = [0.5, 0.5]
param n = 2
random i in 1..n
random j in 1..n
constraint sent: P[i == k] == supply[k] for k in 1..n
constraint received: P[j == k] == demand[k] for k in 1..n
reward -E[C[i, j]] / 0.01
report answer = [multiplier(sent), multiplier(received)]
"""
BLUR = 0.01


class Clouds(NamedTuple):
    C: np.ndarray
    supply: np.ndarray
    demand: np.ndarray


def clouds(pairs: int) -> Clouds:
    """Points of the unit square with uneven masses. The cost is the squared distance."""
    rng, side = np.random.default_rng(0), math.isqrt(pairs)
    masses = rng.uniform(0.5, 1.5, (2, side))
    return Clouds(cdist(*rng.random((2, side, 2)), "sqeuclidean"), *masses / masses.sum(axis=1, keepdims=True))


def score(data: Clouds, potentials: np.ndarray) -> Score:
    """Of the plan that the potentials give. The miss is relative to each mass."""
    plan = np.exp(np.add.outer(*np.split(potentials, 2)) - data.C / BLUR)
    plan /= plan.sum()
    miss = np.abs(np.r_[plan.sum(axis=1) / data.supply, plan.sum(axis=0) / data.demand] - 1).max()
    return Score(np.sum(xlogy(plan, plan) + plan * data.C / BLUR), miss)


def ours(data: Clouds):
    return lambda: maxentdsl.compile(SPEC, params={**data._asdict(), "n": len(data.C)}).solve().reports["answer"]


def sinkhorn(data: Clouds):
    import ot

    def run() -> np.ndarray:
        _, log = ot.sinkhorn(data.supply, data.demand, data.C, BLUR, numItermax=100_000, stopThr=1e-8, log=True)
        return np.log(np.r_[log["u"], log["v"]])

    return run


JOBS = [
    Job("transport", "entropic transport, 1,000 by 1,000", 1_000_000, clouds, score, ours, {"POT, sinkhorn": sinkhorn})
]
