"""Predicting and saving.

`saved/` holds one file for each kind of block, written by the release that has its format version. Never write them
again: a later release must open them as they are.
"""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import maxentdsl

SAVED = Path(__file__).parent / "saved"
NEW = {"x": np.array([0.5, 2.0])}
X, Y = np.array([0.0, 1, 3]), np.array([1.0, -1, 2])


def rbf(a, b):
    return np.exp(-(np.subtract.outer(a, b) ** 2) / 2)


def ridge(x):
    design, new = (np.c_[np.ones(len(each)), (each - X.mean()) / X.std(ddof=1)] for each in (X, x))
    return new @ np.linalg.solve(design.T @ design + np.diag([0, 1]), design.T @ Y)


EXPECTED = {
    "v1_rows": lambda x: 3 * 2.0**x / 11,
    "v1_continuum": stats.gamma(2, scale=1.5).pdf,
    "v1_normal": ridge,
    "v1_process": lambda x: rbf(x, X) @ np.linalg.solve(rbf(X, X) + np.eye(3) / 4, Y),
    "v1_margins": lambda x: (rbf(x, X[:1]) - rbf(x, X[1:2]))[:, 0] / (1 - np.exp(-0.5)),
    "v1_gaussian": lambda x: stats.multivariate_normal([1, 0], [[2, 1], [1, 3]]).pdf(np.c_[x, x]),
    "v1_conjugate": lambda x: x * (0.5 + 2 + 3 + 4) / 4,
    "v1_softmax": lambda x: stats.norm(X.mean(), X.std()).pdf(x),
}
REGRESSION = """
data train
param shrink = 1
prior w ~ Normal(0, shrink)
feature v(r) = [1, (r.x - mean(train.x)) / sd(train.x), onehot(r.g, train.g)]
observe t.y ~ Normal(mean = dot(w, v(t)), sd = 1) for t in train
predict y(r) = E[dot(w, v(r))]
predict band(r) = [y(r) + side for side in [-1, 1]]
"""


@pytest.mark.parametrize("name", sorted({*EXPECTED, *(path.stem for path in SAVED.glob("*.medz"))}))
def test_a_released_file_opens(name):
    solution = maxentdsl.load_solution(SAVED / f"{name}.medz")
    assert_allclose(solution.predict(NEW)["value"], EXPECTED[name](NEW["x"]), rtol=1e-6, atol=1e-9)


@pytest.fixture
def model(tmp_path):
    """A saved regression whose training file is gone, and what it should predict at x = 10 in group b."""
    train = tmp_path / "train.csv"
    pd.DataFrame({"x": X, "g": ["a", "b", "b"], "y": Y}).to_csv(train, index=False)
    maxentdsl.compile(REGRESSION, data={"train": train}, params={"shrink": 2}).solve().save(tmp_path / "model.medz")
    train.unlink()
    design = np.c_[np.ones(4), (np.append(X, 10) - X.mean()) / X.std(ddof=1), [1, 0, 0, 0], [0, 1, 1, 1]]
    weights = np.linalg.solve(design[:3].T @ design[:3] + np.eye(4) / 4, design[:3].T @ Y)
    return tmp_path / "model.medz", design[3] @ weights


def test_a_new_process_predicts_with_the_training_statistics(model, tmp_path):
    (tmp_path / "new.csv").write_text("g,x\nb,10\nb,\n")
    command = [sys.executable, "-m", "maxentdsl", "predict", model[0], "new.csv", "--out", "out.csv"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    out = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(out.iloc[:, 2:], [model[1] + np.array([0, -1, 1]), [np.nan] * 3])
    assert "`y` is missing for 1 of 2 rows" in run.stderr


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_predict_returns_the_kind_of_table_that_it_got(model, kind):
    new = kind({"x": [10.0], "g": ["b"]})
    predicted = maxentdsl.load_solution(model[0]).predict(new)
    assert type(predicted) is type(new)
    assert_allclose(np.asarray(predicted["y"]), [model[1]])


def test_a_level_that_training_never_saw_is_an_error(model):
    with pytest.raises(maxentdsl.MaxentError, match="c"):
        maxentdsl.load_solution(model[0]).predict({"x": [1.0], "g": ["c"]})


def edited(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["solution.json"] = json.dumps(json.loads(members["solution.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_a_newer_file_is_refused(model):
    with pytest.raises(maxentdsl.DataError, match="format version 99"):
        maxentdsl.load_solution(edited(model[0], version=99))


def test_a_fit_that_does_not_belong_to_its_spec_is_refused(model):
    with pytest.raises(maxentdsl.DataError, match="damaged"):
        maxentdsl.load_solution(edited(model[0], text=REGRESSION.replace("/ sd", "* sd")))


def test_no_damage_goes_unnoticed(model):
    path, expected = model
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for at in random.integers(len(whole), size=60):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                solution = maxentdsl.load_solution(path)
            except maxentdsl.DataError:
                continue
            assert_allclose(solution.predict({"x": [10.0], "g": ["b"]})["y"], [expected])
