"""Jebara's error tables for crabs and breast cancer, from the specs in examples/.

    python benchmarks/jebara.py

His splits and settings are not published. Every spec runs with the settings in its file, on one fixed split and on
random splits of the same sizes. A split on which one class has a singular covariance has no Gaussian fit: it is
replaced by another, for every method.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

import maxentdsl

EXAMPLES = Path(__file__).parent.parent / "examples"
METHODS = {
    "SVM, linear": "svm_linear",
    "SVM, RBF": "svm_kernel",
    "SVM, cubic": "svm_polynomial",
    "maximum-likelihood Gaussians": "gaussian_likelihood",
    "MED Gaussians": "gaussian_ratio",
    "mixtures by likelihood": "ratio_of_mixtures",
    "MED mixtures": "ratio_of_mixtures",
}
PARAMS = {"mixtures by likelihood": {"margins": False}}


@dataclass(frozen=True)
class Task:
    name: str
    rows: pd.DataFrame
    label: str
    positive: str
    fixed: np.ndarray  # which rows train
    lecture: list[tuple[int, int]]  # his training and test errors, in the order of METHODS


def tasks() -> list[Task]:
    crabs, biopsy = (pd.read_csv(EXAMPLES / "data" / name) for name in ("crabs.csv", "biopsy.csv"))
    return [
        Task("crabs", crabs, "sex", "M", (crabs.index + 1) % 5 < 2, [(5, 3), (1, 18), (3, 6), (4, 7), (2, 3)]),
        Task(
            "breast cancer",
            biopsy,
            "class",
            "malignant",
            biopsy.index < 200,
            [(8, 10), (0, 11), (1, 13), (10, 16), (3, 8)],
        ),
    ]


def errors(task: Task, method: str, train: np.ndarray) -> tuple[int, int]:
    params = {"inputs": list(task.rows.select_dtypes("number")), "label": task.label, "positive": task.positive}
    data = {"train": task.rows[train], "test": task.rows[~train]}
    path = EXAMPLES / f"{METHODS[method]}.med"
    reports = maxentdsl.load(path, data=data, params=params | PARAMS.get(method, {})).solve().reports
    return int(reports["train_errors"]), int(reports["test_errors"])


def random_splits(task: Task) -> Iterator[np.ndarray]:
    rng, inputs = np.random.default_rng(0), task.rows.select_dtypes("number")
    while True:
        train = rng.permutation(task.fixed)
        classes = inputs[train].groupby(task.rows[task.label])
        if all(np.linalg.matrix_rank(rows.cov()) == inputs.shape[1] for _, rows in classes):
            yield train
        else:
            print(f"{task.name}: a split with a singular covariance was replaced", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--splits", type=int, default=50, help="how many random splits (at least 2)")
    count = parser.parse_args().splits
    print(f"| data | method | lecture | fixed split | mean of {count} random splits |\n" + "| --- " * 5 + "|")
    for task in tasks():
        splits = list(islice(random_splits(task), count))
        for method, lecture in zip_longest(METHODS, task.lecture):
            train, test = np.transpose([errors(task, method, split) for split in splits])
            cells = ["{} / {}".format(*pair) if pair else "" for pair in (lecture, errors(task, method, task.fixed))]
            means = f"{train.mean():.1f} / {test.mean():.1f} ± {test.std(ddof=1) / np.sqrt(count):.1f}"
            print("|", " | ".join([task.name, method, *cells, means]), "|", flush=True)


if __name__ == "__main__":
    main()
