"""Held-out log predictive density on the motorcycle data: the heteroscedastic regression beside scikit-learn's GP.

    python benchmarks/motorcycle.py

Both choose their hyperparameters from each fold's training rows alone: ours by an inner cross-validation over GRID,
scikit-learn's by the marginal likelihood. Where our precision is not positive at a held-out time there is no
prediction. Such a point is counted, and scored by one Normal fitted to the training responses.
"""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import KFold

import maxentdsl

EXAMPLES = Path(__file__).parent.parent / "examples"
FOLDS, INNER_FOLDS = 10, 5
GRID = [
    {"length": length, "information_sd": information, "precision_sd": precision}
    for length, information, precision in product([5, 8, 12], [10, 30, 100], [30, 100, 300, 1000])
]


def folds(rows: pd.DataFrame, count: int) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    return [(rows.iloc[a], rows.iloc[b]) for a, b in KFold(count, shuffle=True, random_state=0).split(rows)]


def constant(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Minus the log density of each test row, as for the other two methods."""
    return -stats.norm.logpdf(test.accel, train.accel.mean(), train.accel.std())


def gaussian_process(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    model = GaussianProcessRegressor(
        ConstantKernel() * RBF(5) + WhiteKernel(0.2), normalize_y=True, n_restarts_optimizer=2, random_state=0
    )
    centre, spread = model.fit(train[["times"]], train.accel).predict(test[["times"]], return_std=True)
    return -stats.norm.logpdf(test.accel, centre, spread)


def heteroscedastic(train: pd.DataFrame, test: pd.DataFrame, params: dict[str, int]) -> np.ndarray:
    """NaN where there is no prediction."""
    spec = EXAMPLES / "motorcycle_heteroscedastic.med"
    # Its report asks for fixed times, at which a fold's precision need not be positive.
    text = spec.read_text().partition("\nreport")[0]
    solution = maxentdsl.compile(text, data={"crash": train}, params=params).solve()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fitted = solution.predict(test)
    return -stats.norm.logpdf(test.accel, fitted.centre, fitted.spread)


def filled(losses: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(losses), fallback, losses)


def tuned(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    inner = folds(train, INNER_FOLDS)
    best = min(GRID, key=lambda params: sum(filled(heteroscedastic(*f, params), constant(*f)).sum() for f in inner))
    return heteroscedastic(train, test, best)


def main() -> None:
    outer = folds(pd.read_csv(EXAMPLES / "data" / "mcycle.csv"), FOLDS)
    ours, peer, baseline = (
        np.concatenate([method(*fold) for fold in outer]) for method in (tuned, gaussian_process, constant)
    )
    print("| method | minus log density, mean | median | points with no prediction |\n" + "| --- " * 4 + "|")
    for name, raw in [("heteroscedastic regression", ours), ("scikit-learn's GP", peer), ("one Normal", baseline)]:
        losses = filled(raw, baseline)
        mean = f"{losses.mean():.2f} ± {stats.sem(losses):.2f}"
        print(f"| {name} | {mean} | {np.median(losses):.2f} | {np.isnan(raw).sum()} of {len(raw)} |")
    difference = filled(ours, baseline) - peer
    print(f"\nours less scikit-learn's, point by point: {difference.mean():.2f} ± {stats.sem(difference):.2f}")


if __name__ == "__main__":
    main()
