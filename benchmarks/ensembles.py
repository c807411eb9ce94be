"""Ensemble refinement: many measurements, each with its error, of averages over a simulation's frames."""

from typing import NamedTuple

import numpy as np
from measure import Job, Score
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp, softmax, xlogy

import maxentdsl

SPEC = """
data frames
param measured = 0
param error = 1
random frame in frames
constraint fit: E[frame.x] == measured soft quadratic(error)
"""
MEASUREMENTS, ERROR = 1000, 0.3


class Ensemble(NamedTuple):
    x: np.ndarray  # by frame and observable
    measured: np.ndarray


def ensemble(frames: int) -> Ensemble:
    """Observables that share 20 slow modes, measured with noise under other weights."""
    rng = np.random.default_rng(0)
    modes = rng.normal(size=(frames, 20))
    x = modes @ rng.normal(size=(20, MEASUREMENTS)) / 5 + 0.5 * rng.normal(size=(frames, MEASUREMENTS)) + 3
    return Ensemble(x, softmax(0.25 * modes.sum(axis=1)) @ x + ERROR / 3 * rng.normal(size=MEASUREMENTS))


def score(data: Ensemble, p: np.ndarray) -> Score:
    return Score(xlogy(p, p * len(p)).sum() + np.sum((p @ data.x - data.measured) ** 2) / (2 * ERROR**2))


def ours(data: Ensemble):
    given = {"data": {"frames": {"x": data.x}}, "params": {"measured": data.measured, "error": ERROR}}
    return lambda: maxentdsl.compile(SPEC, **given).solve().probabilities("frame")


def damped_newton(data: Ensemble):
    """On the dual, halving each step until the dual falls."""

    def dual(multipliers: np.ndarray) -> float:
        return logsumexp(data.x @ multipliers) - multipliers @ (data.measured - ERROR**2 * multipliers / 2)

    def run() -> np.ndarray:
        multipliers = np.zeros(MEASUREMENTS)
        while True:
            p = softmax(data.x @ multipliers)
            mean = p @ data.x
            slope, scaled = mean - data.measured + ERROR**2 * multipliers, (data.x - mean) * np.sqrt(p)[:, None]
            step = -cho_solve(cho_factor(scaled.T @ scaled + ERROR**2 * np.eye(MEASUREMENTS)), slope)
            if -slope @ step < 1e-10:
                return softmax(data.x @ (multipliers + step))
            before = dual(multipliers)
            while dual(multipliers + step) > before + 0.1 * slope @ step:
                step /= 2
            multipliers += step

    return run


JOBS = [
    Job(
        "ensemble",
        "1,000 `soft quadratic` constraints on an ensemble of 5,000 rows",
        5000,
        ensemble,
        score,
        ours,
        {"damped Newton in numpy": damped_newton},
        target=1.5,
    )
]
