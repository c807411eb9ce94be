"""Predicting and saving.

`saved/` holds one file for each kind of block, written by the release that has its format version. Never write them
again: a later release must open them as they are.
"""

import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import maxentdsl
from maxentdsl import job

SAVED = Path(__file__).parent / "saved"
NEW = {"x": np.array([0.5, 2.0])}
X, Y = np.array([0.0, 1, 3]), np.array([1.0, -1, 2])


def rbf(a, b):
    return np.exp(-(np.subtract.outer(a, b) ** 2) / 2)


def ridge(x):
    design, new = (np.c_[np.ones(len(each)), (each - X.mean()) / X.std(ddof=1)] for each in (X, x))
    return new @ np.linalg.solve(design.T @ design + np.diag([0, 1]), design.T @ Y)


EXPECTED = {
    "rows": lambda x: 3 * 2.0**x / 11,
    "continuum": stats.gamma(2, scale=1.5).pdf,
    "normal": ridge,
    "process": lambda x: rbf(x, X) @ np.linalg.solve(rbf(X, X) + np.eye(3) / 4, Y),
    "margins": lambda x: (rbf(x, X[:1]) - rbf(x, X[1:2]))[:, 0] / (1 - np.exp(-0.5)),
    "gaussian": lambda x: stats.multivariate_normal([1, 0], [[2, 1], [1, 3]]).pdf(np.c_[x, x]),
    "conjugate": lambda x: x * (0.5 + 2 + 3 + 4) / 4,
    "softmax": lambda x: stats.norm(X.mean(), X.std()).pdf(x),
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


@pytest.mark.parametrize(
    "name", sorted({*(f"v1_{name}" for name in EXPECTED), *(path.stem for path in SAVED.glob("*.medz"))})
)
def test_a_released_file_opens_and_can_be_saved_again(name, tmp_path):
    solution = maxentdsl.load_solution(SAVED / f"{name}.medz")
    solution.save(tmp_path / "again.medz")
    for each in (solution, maxentdsl.load_solution(tmp_path / "again.medz")):
        assert_allclose(each.predict(NEW)["value"], EXPECTED[name[3:]](NEW["x"]), rtol=1e-6, atol=1e-9)
        assert each.status == "optimal"
        assert not [text for text in each.warnings if ".medz" in text]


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


@pytest.mark.parametrize("change", [{"iterations": float("inf")}, {"warnings": [1]}, {"objective": None}])
def test_an_edited_field_of_the_first_format_is_refused(change, tmp_path):
    path = tmp_path / "old.medz"
    path.write_bytes((Path(__file__).parent / "saved" / "v1_rows.medz").read_bytes())
    with zipfile.ZipFile(path) as archive:
        fit = json.loads(archive.read("solution.json"))["fit"]
    with pytest.raises(maxentdsl.DataError, match="edited"):
        maxentdsl.load_solution(edited(path, fit=fit | change))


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


def reopened(solution, tmp_path, **options):
    solution.save(tmp_path / "saved.medz")
    return maxentdsl.load_solution(tmp_path / "saved.medz", **options)


def test_a_file_does_not_depend_on_the_layout_of_blocks(tmp_path, monkeypatch):
    """The same problem, with its blocks and terms in another order."""
    text = """
    prior w[k] ~ Normal(0, 1) for k in 1..40
    prior b ~ Flat
    observe k ~ Normal(mean = w[k] + b, sd = 1) for k in 1..40
    random x in 1..3
    constraint c: P[x == 1] == 0.5
    """
    maxentdsl.compile(text).solve().save(tmp_path / "saved.medz")
    lower = job.lower

    def reordered(*arguments):
        compiled = lower(*arguments)
        problem = compiled.assembly.problem
        problem = replace(problem, blocks=problem.blocks[::-1], terms=problem.terms[::-1])
        return replace(compiled, assembly=replace(compiled.assembly, problem=problem))

    monkeypatch.setattr(job, "lower", reordered)
    solution = maxentdsl.load_solution(tmp_path / "saved.medz")
    assert_allclose(solution.evaluate("[E[b], E[w[1]], multiplier(c)]"), [20.5, -19.5 / 2, np.log(2)])


def test_of_several_optima_the_saved_one_comes_back(tmp_path):
    """Any b in [0, 1] is a median of 0 and 1, and a repeated constraint may share its multiplier in any way."""
    text = """
    prior b ~ Flat
    constraint near: E[b] == k for k in [0, 1] soft linear(1)
    random x in 1..3
    constraint twice: P[x == 1] == 0.5 for k in [1, 2]
    """
    solution = maxentdsl.compile(text).solve()
    solved, shares = solution._solved, np.log(2) * np.array([0.25, 0.75])
    blocks = {
        key: replace(each, mean=np.array([0.125])) if key.name == "b" else each
        for key, each in solved.fit.blocks.items()
    }
    solution._solved = replace(solved, fit=replace(solved.fit, blocks=blocks), saved_multipliers={"twice": shares})
    again = reopened(solution, tmp_path)
    assert again.evaluate("E[b]") == 0.125
    assert_allclose(again.evaluate("multiplier(twice)"), shares)


def test_the_status_is_data(tmp_path):
    solution = maxentdsl.compile("random x in 1..3").solve()
    solution._solved = replace(solution._solved, fit=replace(solution._solved.fit, status="local"))
    again = reopened(solution, tmp_path)
    assert again.status == "local"
    assert repr(again).startswith("local: ")
    assert "<span>local</span>" in again._repr_html_()


def test_other_python_functions_are_refused(tmp_path):
    solution = maxentdsl.compile("random x in 1..4\nconstraint: E[f(x)] == 1.5", functions={"f": np.sqrt}).solve()
    with pytest.raises(maxentdsl.SpecError, match="other definitions of f"):
        reopened(solution, tmp_path, functions={"f": np.square})


def test_a_corrected_answer_is_announced(tmp_path):
    solution = maxentdsl.compile("prior w ~ Normal(0, 1)\nconstraint: E[w] == 2").solve()
    solution._solved = replace(solution._solved, fit=replace(solution._solved.fit, objective=3.0))
    with pytest.warns(UserWarning, match="saved with the objective 3, and now has 2"):
        assert reopened(solution, tmp_path).objective == pytest.approx(2)
