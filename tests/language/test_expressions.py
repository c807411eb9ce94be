"""Expressions without unknowns, against values worked out by hand."""

import numpy as np
import pytest

import maxentdsl

PEOPLE = {
    "name": ["ann", "bo", "cy", "di", "ed"],
    "team": ["red", "blue", "red", "green", "blue"],
    "code": ["01", "2", "01", "3", "x"],
    "age": [30.0, 40.0, 50.0, 20.0, 60.0],
    "pay": [1.0, np.nan, 3.0, 4.0, np.nan],
}
TEAMS = {"team": ["blue", "red", "green"], "bonus": [10.0, 20.0, 30.0]}
SPEC = """
data d
data teams
feature bonus(k) = sum(t.bonus for t in teams where t.team == k)
feature mates(r) = [s for s in d where s.team == r.team]
feature twice(v) = 2 * v
"""


@pytest.fixture(scope="module")
def evaluate():
    return maxentdsl.compile(SPEC, data={"d": PEOPLE, "teams": TEAMS}, functions={"hyp": np.hypot}).solve().evaluate


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-2^2 + 2^-1 + 7 % 4 * 2", 2.5),
        ("2^3^2", 512),
        ("1 < 2 <= 2 and not 3 == 4", 1),
        ("(1 < 2) + (2 < 3)", 2),
        ("1..2 + 1", [1, 2, 3]),
        ("sum(3..2)", 0),
        ("[1, [2, 3], 4] * 2", [2, 4, 6, 8]),
        ("[[i, i^2] for i in 1..2]", [[1, 1], [2, 4]]),
        ("[10 * i + j for i in 1..3 for j in i + 1..3]", [12, 13, 23]),
        ("[10 * i + j for i in 1..2 for j in 1..3 where j != i]", [12, 13, 21, 23]),
        ("[sum(j for j in 1..i) for i in 1..4]", [1, 3, 6, 10]),
        ("[[j for j in 1..3 where j != i] for i in 1..3]", [[2, 3], [1, 3], [1, 2]]),
        ("[sum(sum(k for k in 1..j) for j in 1..i) for i in 1..3]", [1, 4, 10]),
        ("[twice(twice(i)) for i in 1..2]", [4, 8]),
        ("[[5, 6, 7][i + 1] if i < 3 else 0 for i in 1..3]", [6, 7, 0]),
        ("matrix([1, 2], [3, 4])[2, 1]", 3),
        ("dot(matrix([1, 2], [3, 4]), [1, 1])", [3, 7]),
        ("dot([1, 1], matrix([1, 2], [3, 4]))", [4, 6]),
        ("dot(matrix([1, 2], [3, 4]), matrix([0, 1], [1, 0]))", [[2, 1], [4, 3]]),
        ("outer([1, 2], [3, 4, 5])", [[3, 4, 5], [6, 8, 10]]),
        ("trace(3 * eye(2)) + eigmin(matrix([2, 1], [1, 2]))", 7),
        ("[sum(row) for row in matrix([1, 2], [3, 4])]", [3, 7]),
        ("sum(matrix([1, 2], [3, 4]))", [4, 6]),
        ("max([1, 5], 3)", [3, 5]),
        ("min([1, 5], [2, 2], 1.5)", [1, 1.5]),
        ("linspace(0, 1, 3)", [0, 0.5, 1]),
        ("[mean(d.age), var(d.age), count(d), max(d.age)]", [40, 250, 5, 60]),
        ("quantile(d.age, [0, 0.3, 1])", [20, 32, 60]),
        ('quantile(r.age for r in d where r.team == "red", 0.25)', 35),
        ("[quantile([s.age for s in mates(r)], 0.5) for r in d]", [40, 50, 40, 20, 50]),
        ('[sd(s.age for s in d where s.team == k) for k in ["red", "blue"]]', [200**0.5] * 2),
        ("[bonus(r.team) for r in d]", [20, 10, 20, 30, 10]),
        ("[count(mates(r)) for r in d]", [2, 2, 2, 1, 2]),
        ("[mean(mates(r).age) for r in d]", [40, 50, 40, 20, 50]),
        ("[max(rownum(s) for s in mates(r)) for r in d]", [2, 2, 2, 1, 2]),
        ("[r.age + t.bonus for t in teams for r in d where r.team == t.team and r.age > 30]", [50, 70, 70]),
        ("[sum(s.age for s in mates(r) where s != r) for r in d]", [50, 60, 30, 0, 40]),
        ("[0 if missing(r.pay) else r.pay for r in d]", [1, 0, 3, 4, 0]),
        ("sum(r.pay for r in d where not missing(r.pay) and r.pay > 1)", 7),
        ("[missing(r.pay) or r.pay > 3 for r in d]", [0, 1, 0, 1, 1]),
        ("sum(missing(d.pay))", 2),
        ("levels(d.pay)", [1, 3, 4]),
        ("[r.code == 1 for r in d]", [1, 0, 1, 0, 0]),
        ('[r.code == "1" for r in d]', [0, 0, 0, 0, 0]),
        ('"2" + 3', 5),
        ('[r.team in ["red", "green"] for r in d]', [1, 0, 1, 1, 0]),
        ("[r.age not in 25..45 for r in d]", [0, 0, 1, 1, 1]),
        ('[r.name < "cy" for r in d]', [1, 1, 0, 0, 0]),
        ("mean(onehot(r.team, d.team) for r in d)", [0.4, 0.2, 0.4]),
        ('onehot("red", d.team) * [bonus(k) for k in ["red", "green", "blue"]]', [0, 0, 20]),
        ('dot(onehot("green", d.team), [bonus(k) for k in teams.team])', 30),
        ('mean(onehot(r.team, d.team) for r in d)["green"]', 0.2),
        ('[[r[v] == "red" for v in ["age", "team"]] for r in d][3]', [0, 1]),
        ('[mean(d[v]) if v in labels(d) else -1 for v in ["age", "height"]]', [40, -1]),
        ("argmax(-(c - 0.1)^2 for c in [0.01, 0.1, 1])", 0.1),
        ("[argmax(-abs(j - i) for j in 1..3 where j != i) for i in 1..3]", [2, 1, 2]),
        ("sum(r.z for r in [{r, z = 2 * r.age} for r in d where r.age < 35])", 100),
        ("[rownum(r) for r in [s for s in d where s.age > 35]]", [1, 2, 3]),
        ("[sum(r.z for r in [{z = c * s.age} for s in d]) for c in 1..2]", [200, 400]),
        ("d[2].age + teams[3].bonus", 70),
        ("[hyp(r.age, 40) for r in d][1]", 50),
        ("logp(Normal(1, 2), [1, 3])", -np.log(8 * np.pi) - 0.5),
        ("Gamma(3, 2).mean + Bernoulli(logit = 0).p", 2),
        ("Softmax(log(k) for k in 1..3).p", [1 / 6, 2 / 6, 3 / 6]),
        ("[Softmax(k * i for k in 1..i).mode for i in 1..3]", [1, 2, 3]),
        ("Softmax(-2 * y for y in interval(0, inf)).mean", 0.5),
        ("exp(logp(Softmax(-abs(y - 0.3) for y in reals), 0.3))", 0.5),
        ("Softmax(log(y) / 2 for y in interval(0, 1)).mean", 0.6),
    ],
)
def test_numbers(evaluate, expression, expected):
    found = evaluate(expression)
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("levels(d.team)", ["blue", "green", "red"]),
        ("labels(teams)", ["team", "bonus"]),
        ("labels([pi, 1 + 1, onehot(1, [1, 2])])", ["pi", "1 + 1", 1, 2]),
        ("labels([t.bonus for t in teams])", ["blue", "red", "green"]),
        ('["old" if r.age > 45 else r.name for r in d]', ["ann", "bo", "old", "di", "old"]),
        ("argmax(bonus(k) for k in levels(d.team))", "green"),
        ("argmax(teams.bonus)", "green"),
        ('[{a = 1, b = "x"}, {b = "y", a = 2}]', [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]),
        ("[{who = r.name, pay = r.pay} for r in d where r.age == 40]", [{"who": "bo", "pay": None}]),
        ("[{t, bonus = 0} for t in teams][1]", {"team": "blue", "bonus": 0}),
        ("[r for r in d where r.age > 99]", []),
    ],
)
def test_texts_and_tables(evaluate, expression, expected):
    found = evaluate(expression)
    assert (found.tolist() if isinstance(found, np.ndarray) else found) == expected


def test_a_join_does_not_form_the_product_of_its_tables():
    size = 200_000
    table = {"key": np.arange(size) // 2.0, "x": np.ones(size)}
    spec = "data d\nreport n = sum(sum(s.x for s in d where s.key == r.key) for r in d)"
    assert maxentdsl.compile(spec, data={"d": table}).solve().reports["n"] == 2 * size


def test_params_take_python_values():
    spec = 'param a = 0\nparam v = 0\nparam m = 0\nparam s = 0\nreport r = [a, v["y"], m[2, 1], s == "hi"]'
    params = {"a": 2, "v": {"x": 1, "y": 5}, "m": [[1, 2], [3, 4]], "s": "hi"}
    assert maxentdsl.compile(spec, params=params).solve().reports["r"].tolist() == [2, 5, 3, 1]


def test_a_declared_name_shadows_a_built_in_only_below_it():
    spec = "feature f(v) = sum(v)\nparam sum = 10\nreport r = f([1, 2]) + sum"
    assert maxentdsl.compile(spec).solve().reports["r"] == 13
