"""Tables with many dense features: columns that are not copied, and soft rows that take a rough Hessian."""

import numpy as np
import pytest
from scipy.special import softmax

import maxentdsl
from maxentdsl.problem.blocks.tabulated.covariance import RoughCovariance
from maxentdsl.semantics.variables import tabulate

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 210)) + RNG.normal(size=(400, 1))


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize(
    "relation",
    [
        "E[[s.a, s.b, s.c]] == 0.2",
        "E[[s[name] for name in labels(t)]] == 0.2",
        "E[s[name]] == 0.2 for name in labels(t)",
        "E[[s.a, s.b]] == 0.2\nconstraint more: E[2 * s.c] == 0.4",
    ],
)
def test_separate_columns_are_read_where_they_are(monkeypatch, relation, solver):
    monkeypatch.setattr(tabulate, "LONG", 1)
    monkeypatch.setattr(tabulate, "COPIED", 1)
    columns = {name: X[:, k].copy() for k, name in enumerate("abc")}
    text = f"data t\nrandom s in t\nconstraint m: {relation}\nreport error = se(s.a)"
    program = maxentdsl.compile(text, data={"t": columns})
    (joint,) = program._job.compiled.assembly.layout.joints.values()
    assert np.shares_memory(joint.table[0].features.dense.rows[0], columns["a"])
    found = program.solve(solver)
    p, design = found.probabilities("s"), np.c_[np.ones(400), X[:, :3]]
    assert p @ X[:, :3] == pytest.approx([0.2] * 3)
    assert design @ np.linalg.lstsq(design, np.log(p))[0] == pytest.approx(np.log(p))
    assert found.reports["error"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("error", [0.3, 1e-3])
def test_soft_rows_meet_their_optimality_conditions(monkeypatch, error):
    used, make = [], RoughCovariance.of
    monkeypatch.setattr(RoughCovariance, "of", lambda *given: used.append(1) or make(*given))
    text = f"data t\nrandom s in t\nconstraint m: E[s.x] == 0.1 soft quadratic({error})\nreport m = multiplier(m)"
    found = maxentdsl.compile(text.replace("report m", "report pulls"), data={"t": {"x": X}}).solve("newton")
    p = softmax(X @ found.reports["pulls"])
    assert found.reports["pulls"] * error**2 == pytest.approx(0.1 - p @ X, abs=1e-8)
    assert (len(used) > 1) == (error == 0.3)  # stiffer rows are left to the factor


def test_a_quantile_of_a_column_that_is_not_copied(monkeypatch):
    monkeypatch.setattr(tabulate, "LONG", 1)
    monkeypatch.setattr(tabulate, "COPIED", 1)
    text = "data t\nrandom s in t\nreport middle = quantile(s.a, 0.5)"
    assert maxentdsl.compile(text, data={"t": {"a": X[:101, 0]}}).solve().reports["middle"] == np.median(X[:101, 0])
