"""Held-out log predictive density on the motorcycle data: the two examples beside scikit-learn's GP.

    python benchmarks/motorcycle.py

All three choose their settings from each fold's training rows alone, by the evidence. Where the heteroscedastic
precision is not positive at a held-out time there is no prediction. Such a point is counted, and scored by one Normal
fitted to the training responses.
"""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import KFold

import maxentdsl

EXAMPLES = Path(__file__).parent.parent / "examples"
FOLDS = 10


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


def example(name: str, scale: float, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Two columns: by the predictive distribution, and by the model at the estimate. NaN where there is none."""
    # Its report asks for fixed times, at which a fold's precision need not be positive.
    text = (EXAMPLES / f"motorcycle_{name}.med").read_text().partition("\npredict")[0]
    for column, model in (("whole", "predictive(reading(r.times))"), ("plain", "reading(r.times)")):
        text += f"\npredict {column}(r) = log({scale}) - logp({model}, r.accel / {scale})"
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return maxentdsl.compile(text, data={"crash": train}).solve().predict(test)[["whole", "plain"]].to_numpy(float)


def main() -> None:
    outer = folds(pd.read_csv(EXAMPLES / "data" / "mcycle.csv"), FOLDS)
    methods = partial(example, "heteroscedastic", 50), partial(example, "gp", 1), gaussian_process, constant
    varying, fixed, peer, baseline = (np.concatenate([method(*fold) for fold in outer]) for method in methods)
    print("| method | minus log density, mean | median | points with no prediction |\n" + "| --- " * 4 + "|")
    for name, raw in [
        ("heteroscedastic regression, `predictive`", varying[:, 0]),
        ("the same, at the estimate", varying[:, 1]),
        ("GP regression, `predictive`", fixed[:, 0]),
        ("scikit-learn's GP", peer),
        ("one Normal", baseline),
    ]:
        losses = np.where(np.isnan(raw), baseline, raw)
        mean = f"{losses.mean():.2f} ± {stats.sem(losses):.2f}"
        print(f"| {name} | {mean} | {np.median(losses):.2f} | {np.isnan(raw).sum()} of {len(raw)} |")
    difference = np.where(np.isnan(varying[:, 0]), baseline, varying[:, 0]) - peer
    print(f"\nthe first less scikit-learn's, point by point: {difference.mean():.2f} ± {stats.sem(difference):.2f}")


if __name__ == "__main__":
    main()
