"""A labelled code answers to its label and to its number."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import maxentdsl
from maxentdsl.cli import main

SAMPLE = pd.DataFrame(
    {
        "sex": [1.0, 2, 2, 1, 2, 1, 2, 2],
        "region": [10.0, 1, 2, 2, 10, 1, 1, 2],
        "race": [1.0, 2, 1, 1, 2, 2, 1, 1],
        "trust": [0.0, 3, 10, 7, 3, 10, 5, 0],
        "vote": [1.0, 2, 9, 1, np.nan, 2, 2, 1],
        "town": ["A", "B", "B", "A", "A", "B", "A", "7"],
        "year": [1.0, 1, 2, 2, 2, 1, 2, 2],
        "age": [20.0, 31, 42, 53, 64, 25, 36, 47],
    }
)
LABELS = {
    "sex": {1: "Male", 2: "Female"},
    "region": {1: "South", 2: "North", 10: "Other", 11: "Abroad"},
    "race": {1: "White", 2: "Other"},
    "trust": {0: "None", 10: "Complete"},
    "vote": {1: "Yes", 2: "No", 9: "Refused"},
    "town": {"A": "Ayr", "B": "Bath"},
    "year": {1: "2019", 2: "2020"},
}
RAKE = "data s\ndata t\nrandom u in s\nconstraint margin: P[u[r.variable] == r.level] == r.share for r in t\n"
COUNT = "count([r for r in s where {}])"


def save(path, frame=SAMPLE, labels=LABELS):
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={"vote": [9]})
    return path


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return save(tmp_path_factory.mktemp("labels") / "s.sav")


def solve(spec, **tables):
    return maxentdsl.compile(spec, data=tables).solve()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        *((COUNT.format(f"r.sex == {each}"), 5) for each in ('"Female"', "2", '"2"')),
        (COUNT.format('r.region in ["North", 10]'), 5),
        (COUNT.format('r.region >= "North"'), 5),
        (COUNT.format('r.trust == "Complete" or r.trust == 3'), 4),
        (COUNT.format('r.trust > "None" and r.trust < 6'), 3),
        (COUNT.format('r.town == "Ayr" and r.town == "A"'), 4),
        (COUNT.format("r.town == 7"), 1),
        (COUNT.format('r.year == 2020 and r.year == "2020" and r.year == 2'), 5),
        (COUNT.format("missing(r.vote)"), 2),
        (COUNT.format('"Other" in [r.region, r.race]'), 4),
        (COUNT.format("r.sex == r.race"), 4),
        ("sum(s.trust)", 38),
        ("max(s.trust)", 10),
        ("sum(dot([1, 100], [r.region, r.race]) for r in s)", 29 + 1100),
        ("levels(s.region)", ["South", "North", "Other"]),
        ("levels(s.trust)", ["None", 3, 5, 7, "Complete"]),
        ("levels([1 if missing(r.vote) else r.vote for r in s])", ["Yes", "No"]),
        ('levels(["No" if missing(r.vote) else r.vote for r in s])', ["Yes", "No"]),
        ("sum(levels(s.region))", 13),
        ("sum(onehot(r.region, s.region) for r in s)", [3, 3, 2]),
        ("onehot(10, s.region)", [0, 0, 1]),
        ('sum(onehot(r.region, s.region) for r in s)["Other"]', 2),
        ('sum(onehot(r.region, s.region) for r in s)["10"]', 2),
        ('sum([{k = "Female", x = 100}, {k = "Male", x = 1}].x[r.sex] for r in s)', 503),
        ("sum([1, 100][r.sex] for r in s)", 503),
    ],
)
def test_expressions(sample, expression, expected):
    solution = solve(f"data s\nrandom u in s\nreport x = {expression}", s=sample)
    assert np.asarray(solution.reports["x"]).tolist() == expected
    assert not solution.warnings


def raked(margins):
    weights = np.full(len(SAMPLE), 1 / len(SAMPLE))
    for _ in range(300):
        for name, shares in margins.items():
            for code, share in shares.items():
                rows = SAMPLE[name].to_numpy() == code
                weights[rows] *= share / weights[rows].sum()
    return weights


@pytest.mark.parametrize("by_label", [(), ("sex",), ("region",), ("region", "race"), ("sex", "region", "race")])
def test_targets_give_labels_or_numbers(sample, tmp_path, by_label):
    margins = {"sex": {1: 0.45, 2: 0.55}, "region": {1: 0.3, 2: 0.4, 10: 0.3}, "race": {1: 0.6, 2: 0.4}}
    rows = [
        (name, LABELS[name][code] if name in by_label else code, share)
        for name, shares in margins.items()
        for code, share in shares.items()
    ]
    pd.DataFrame(rows, columns=["variable", "level", "share"]).to_csv(targets := tmp_path / "t.csv", index=False)
    counts = "report n = [count([q for q in s where q[r.variable] == r.level]) for r in t]\n"
    shares = "report p = [P[u[r.variable] == r.level] for r in t]\n"
    solution = solve(RAKE + counts + shares, s=sample, t=targets)
    assert solution.probabilities("u") == pytest.approx(raked(margins), abs=1e-6)
    assert solution.reports["n"].tolist() == [3, 5, 3, 3, 2, 5, 3]
    assert solution.reports["p"] == pytest.approx([share for *_, share in rows], abs=1e-6)
    assert not solution.warnings


@pytest.mark.parametrize(
    ("codes", "labels"),
    [([1, 2], {}), (["Male", "Female"], {}), ([1, 0], {0: "Female", 1: "Male"}), ([1, 2], {1: "M", 2: "F"})],
)
def test_joins_and_families(sample, tmp_path, codes, labels):
    pyreadstat.write_dta(
        pd.DataFrame({"sex": codes, "age": [30, 50]}),
        other := tmp_path / "t.dta",
        variable_value_labels={"sex": labels},
    )
    spec = """data s
data t
random u[g] in [r for r in s where r.sex == g] for g in levels(s.sex)
constraint c: E[u[r.sex].age] == r.age for r in t
report joined = sum(q.age for r in s for q in t where q.sex == r.sex)
report means = [E[u["Male"].age], E[u[2].age]]
"""
    reports = solve(spec, s=sample, t=other).reports
    assert (reports["joined"], reports["means"]) == (3 * 30 + 5 * 50, pytest.approx([30, 50], abs=1e-4))


@pytest.mark.parametrize(
    "spec",
    [
        "random u in s\nconstraint c: E[u.trust^2] == 45\nreport x = quantile(u.trust, 0.5)",
        "random u in s\nconstraint c: E[[u.trust, u.sex]] == [5, 1.5]\nreport x = E[u.age * u.trust]",
        "random k in levels(s.trust)\nconstraint c: E[k] == 6\nreport x = P[k >= 7]",
        "prior w ~ Normal(0, 10)\nobserve r.trust ~ Normal(dot(w, [1, r.sex, r.age]), 1) for r in s\nreport x = E[w]",
        "prior w ~ Normal(0, 1)\nobserve r.trust ~ Poisson(log_rate = w * r.sex) for r in s\nreport x = E[w]",
        "random u in s\nreport x = [mean(s.trust), sum(s.trust * s.sex), sum(r.trust if r.sex == 1 else 0 for r in s)]",
    ],
)
def test_labels_change_no_number(sample, spec):
    labelled, bare = (solve(f"data s\n{spec}", s=table).reports["x"] for table in (sample, SAMPLE))
    assert labelled == pytest.approx(bare, rel=1e-6)


def test_doubtful_labels_get_a_warning(tmp_path):
    path = save(tmp_path / "s.sav", labels={"region": {1: "Other", 2: "North", 10: "Other"}, "sex": {1: "0", 2: "1"}})
    counts = ", ".join(COUNT.format(each) for each in ("r.sex == 1", 'r.sex == "1"', "r.region == 10"))
    solution = solve(f"data s\nrandom u in s\nreport x = levels(s.region)\nreport n = [{counts}]", s=path)
    assert solution.reports["x"].tolist() == ["Other (1)", "North", "Other (10)"]
    assert solution.reports["n"].tolist() == [3, 5, 2]
    assert '"Other" stands for several codes' in solution.warnings[0]
    assert 'the code 2 has the label "1", which is another code too' in solution.warnings[1]


def test_a_saved_solution_predicts_from_labels_or_numbers(sample, tmp_path, capsys):
    spec = """data s
prior w ~ Normal(0, 1000)
feature age(r) = dot(w, onehot(r.sex, s.sex))
observe r.age ~ Normal(age(r), 0.01) for r in s
predict fitted(r) = E[age(r)]
predict same(r) = r.sex
"""
    solve(spec, s=sample).save(saved := tmp_path / "fit.medz")
    loaded, means = maxentdsl.load_solution(saved), SAMPLE.groupby("sex").age.mean()
    for column in ([2, 1], ["Female", "Male"]):
        assert loaded.predict({"sex": column})["fitted"] == pytest.approx(means[[2, 1]].tolist())
    new = save(tmp_path / "new.sav", pd.DataFrame({"sex": [0.0, 1]}), {"sex": {0: "Female", 1: "Male"}})
    assert loaded.predict(new)["same"].to_pylist() == ["Female", "Male"]
    assert main(["predict", str(saved), str(new), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predictions"][0] == {"fitted": pytest.approx(44), "same": "Female"}
    assert main(["predict", str(saved), str(new), "--out", str(tmp_path / "out.dta")]) == 0
    written = pd.read_stata(tmp_path / "out.dta")
    assert written.sex.tolist() == written.same.tolist() == ["Female", "Male"]
    assert written.fitted.tolist() == pytest.approx(means[[2, 1]].tolist())
