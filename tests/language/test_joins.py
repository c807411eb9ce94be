"""A `where` on the random row is a join, levels may vary between iterations, and sparse tables lose no fault."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import maxentdsl
from maxentdsl import DataError
from maxentdsl.semantics.values import limits

RANDOM = np.random.default_rng(0)
HOMES = {"id": np.arange(2000), "region": RANDOM.choice(["n", "s"], 2000), "rooms": RANDOM.integers(1, 5, 2000)}
HOME = RANDOM.permutation(np.r_[0:2000, 0:2000, RANDOM.integers(0, 2000, 2000), 9999])  # one person has no home
PERSONS = {"home": HOME, "age": RANDOM.integers(0, 4, len(HOME)).astype(float)}
AGES = [PERSONS["age"][home == HOME] for home in HOMES["id"]]
HEAD = "data homes\ndata persons\nrandom h in homes\n"
OF_HOME = "for p in persons where p.home == h.id"


def solved(text, **tables):
    return maxentdsl.compile(HEAD + text, data={"homes": HOMES, "persons": PERSONS} | tables).solve()


@pytest.mark.parametrize(
    ("expression", "of_home"),
    [
        (f"sum(p.age {OF_HOME})", lambda ages, rooms: ages.sum()),
        (f"count(p {OF_HOME}) == 2", lambda ages, rooms: len(ages) == 2),
        (f"mean(p.age / h.rooms {OF_HOME})", lambda ages, rooms: ages.mean() / rooms),
        (f"var(p.age {OF_HOME})", lambda ages, rooms: ages.var(ddof=1)),
        (f"max(p.age {OF_HOME}) - min(p.age {OF_HOME})", lambda ages, rooms: np.ptp(ages)),
        (f"sum(1 {OF_HOME} and p.age > h.rooms)", lambda ages, rooms: np.sum(ages > rooms)),
        ("sum(1 for p in persons where p.age > 1 and h.id == p.home)", lambda ages, rooms: np.sum(ages > 1)),
        (f"sum(1 {OF_HOME} and p.age == h.rooms)", lambda ages, rooms: np.sum(ages == rooms)),
        (f"sum(onehot(p.age, 0..3) {OF_HOME})", lambda ages, rooms: np.bincount(ages.astype(int), minlength=4)),
        (f"[sum(1 {OF_HOME} and p.age == a) for a in 0..1]", lambda ages, rooms: [np.sum(ages == a) for a in (0, 1)]),
        (f"sum(p.age * k {OF_HOME} for k in 1..2)", lambda ages, rooms: 3 * ages.sum()),
        (
            "[sum(1 for p in persons where p.age == a for k in 1..1 where p.home == h.id) for a in 0..1]",
            lambda ages, rooms: [np.sum(ages == a) for a in (0, 1)],
        ),
    ],
)
def test_a_reduction_over_a_home_forms_no_product(expression, of_home, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 10**6)
    expected = np.mean([of_home(*each) for each in zip(AGES, HOMES["rooms"], strict=True)], 0)
    assert_allclose(solved(f"report r = E[{expression}]").reports["r"], expected)


def test_targets_on_persons_by_the_region_of_their_home(monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 10**6)
    text = f"constraint: E[(h.region == t.region) * sum(p.age == t.age {OF_HOME})] == t.n for t in targets"
    cells = list(itertools.product("ns", range(4)))
    targets = {"region": [r for r, _ in cells], "age": [a for _, a in cells], "n": np.linspace(0.3, 0.45, 8)}
    weights = solved("data targets\n" + text, targets=targets).probabilities("h")
    counts = [(HOMES["region"] == region) * [np.sum(each == age) for each in AGES] for region, age in cells]
    assert_allclose(np.array(counts) @ weights, targets["n"], atol=1e-6)


def test_a_missing_key_is_an_error_unless_guarded():
    persons = PERSONS | {"home": np.where(HOME == 9999, np.nan, HOME)}
    with pytest.raises(DataError, match="column `home`: the value is missing"):
        solved(f"constraint: E[sum(1 {OF_HOME})] == 3.1", persons=persons)
    guarded = "report r = E[sum(1 for p in persons where not missing(p.home) and p.home == h.id)]"
    assert solved(guarded, persons=persons).reports["r"] == pytest.approx(3)


TABLE = {"a": ["x", "y", "y", "x", "y", "x"], "b": [2, 10, 3, 3, 2, 10], "c": [1.0, 1, 1, 5, 5, None]}


def report(expression, head=""):
    text = f"data t\nrandom u in t\n{head}report r = {expression}"
    return maxentdsl.compile(text, data={"t": TABLE}).solve().reports["r"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('[count(levels(t[k])) for k in ["a", "b", "c"]]', [2, 3, 2]),
        ('[v for k in ["c", "b"] for v in levels(t[k])]', [1, 5, 2, 3, 10]),
        ('[P[u[k] == v] for k in ["a", "b"] for v in levels(t[k])]', [1 / 2] * 2 + [1 / 3] * 3),
        ("[sum(levels([r.b for r in t where r.b <= k])) for k in [1, 2, 3, 10]]", [0, 2, 5, 15]),
    ],
)
def test_levels_of_a_column_that_varies(expression, expected):
    assert_allclose(report(expression), expected)


def test_all_two_way_margins_are_one_constraint():
    rows = np.array(list(itertools.product(range(2), range(3), range(4))))
    counts = np.random.default_rng(1).integers(1, 9, len(rows))
    table = {"a": np.array(["no", "yes"])[rows[:, 0]], "b": rows[:, 1], "c": rows[:, 2] / 2, "n": counts}
    text = """data t
param names = ["a", "b", "c"]
random u in t
constraint pairs: P[u[i] == x and u[j] == y] == sum(r.n for r in t where r[i] == x and r[j] == y) / sum(t.n)
    for i in names for j in names where i < j for x in levels(t[i]) for y in levels(t[j])"""
    target, fitted = counts.reshape(2, 3, 4) / counts.sum(), np.ones((2, 3, 4))
    for axis in [0, 1, 2] * 100:  # iterative proportional fitting
        fitted *= target.sum(axis, keepdims=True) / fitted.sum(axis, keepdims=True)
    assert_allclose(maxentdsl.compile(text, data={"t": table}).solve().probabilities("u"), fitted.ravel(), atol=1e-7)


@pytest.mark.parametrize(
    "expression",
    [
        '[E[u[k] * (u.a == "y")] for k in ["b", "c"]]',
        '[E[(u.c if u.b > k else 0) * (u.a == "y")] for k in [20, 5]]',
        "[E[u.c * (u.b == k)] if k == 3 else 0 for k in [2, 3]]",
        "[E[r.c * u.b * (u.b == 99)] for r in t]",
        '[E[logp(Normal(k, 1), u.c) * (u.a == "y")] if k else 0 for k in 0..1]',
    ],
)
def test_a_missing_cell_outside_an_indicator_counts_in_every_iteration(expression):
    with pytest.raises(DataError, match="column `c`: the value is missing"):
        report(expression)


def test_a_missing_cell_that_every_iteration_guards():
    assert_allclose(report("[E[u.c | u.b == k] for k in [2, 3]]"), [3, 3])
