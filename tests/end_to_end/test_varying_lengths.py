import numpy as np
import pytest

import maxentdsl

TABLE = {"y": [1, 1, 1, 2], "v": [1.0, 0.0, 1.0, 0.0]}


def test_a_list_takes_in_a_collection_whose_length_varies():
    spec = """
    data t
    feature seen(c) = [10 * c, [r.v + 1 for r in t where r.y == c], [5, 6], 1..c]
    report sums = [sum(seen(c)) for c in 1..3]
    report counts = [count(seen(c)) for c in 1..3]
    """
    reports = maxentdsl.compile(spec, data={"t": TABLE}).solve().reports
    assert list(reports["sums"]) == [10 + 5 + 11 + 1, 20 + 1 + 11 + 3, 30 + 11 + 6]
    assert list(reports["counts"]) == [7, 6, 6]


def test_pseudo_observations_beside_each_class():
    spec = """
    data t
    prior m[c] ~ Conjugate(Bernoulli, [0, 1, [r.v for r in t where r.y == c]]) for c in [1, 2]
    report means = [m[c].mean for c in [1, 2]]
    """
    jeffreys = [(3 + 0.5) / (5 + 1), (1 + 0.5) / (3 + 1)]
    assert maxentdsl.compile(spec, data={"t": TABLE}).solve().reports["means"] == pytest.approx(jeffreys)


def value(expression):
    spec = f"""
    data t
    random d in 1..3
    feature rows(c) = [r for r in t where r.y == c]
    feature seen(c) = [10 * c + rownum(r) for r in t where r.y == c]
    report value = {expression}
    """
    return np.asarray(maxentdsl.compile(spec, data={"t": TABLE}).solve().reports["value"]).tolist()


def test_a_list_of_varying_length_keeps_its_labels():
    found = value("[argmax([[20, 21 * c], seen(c)]) for c in 1..2]"), value("[argmax([seen(c), 20]) for c in 1..3]")
    assert found == (["21 * c", "21 * c"], value("[argmax([seen(1), 20]), argmax([seen(2), 20]), argmax([20])]"))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sum([seen(c), E[d] * c])", [38, 28, 6]),
        ("E[sum([d * c, seen(c), [d, 1]])]", [41, 31, 9]),
        ("seen(c)[3 - c] if c < 3 else 0", [12, 24, 0]),
        ("rows(c)[count(rows(c))].v if count(rows(c)) else 7", [1, 0, 7]),
        ("rownum(rows(c)[1]) if c < 3 else 0", [1, 1, 0]),
        ("sum(2 * seen(c) - c)", [69, 46, 0]),
        ("sum(seen(c) > 11 and rows(c).v == 1)", [1, 0, 0]),
        ("dot(seen(c), rows(c).v)", [24, 0, 0]),
        ("E[sum((d * (1..c))^2)]", [14 / 3, 70 / 3, 196 / 3]),
        ("sum(sum((1..c) * k) for k in 1..2)", [3, 9, 18]),
        ("[[k, 2 * k] for k in 1..c][c, 2]", [2, 4, 6]),
    ],
)
def test_uses_of_a_collection_whose_length_varies(expression, expected):
    assert value(f"[{expression} for c in 1..3]") == pytest.approx(expected)


@pytest.mark.parametrize("position", ["0", "2", "1.5", "inf"])
def test_a_position_stays_within_its_own_collection(position):
    with pytest.raises(maxentdsl.SpecError, match=f"there is no position {position}"):
        value(f"[seen(c)[{position}] for c in [2, 1]]")


@pytest.mark.parametrize("reduction", ["max", "argmax"])
def test_a_random_selection_that_can_be_empty(reduction):
    assert value(f"E[{reduction}(k for k in 1..3 where k > d) | d < 3]") == pytest.approx(3)
    with pytest.raises(maxentdsl.SpecError, match="empty"):
        value(f"E[{reduction}(k for k in 1..3 where k > d)]")


@pytest.mark.parametrize("other", ["(1..c)", "[1, 2, 3]"])
def test_arithmetic_needs_the_same_lengths(other):
    with pytest.raises(maxentdsl.SpecError, match="same lengths"):
        value(f"[sum(seen(c) * {other}) for c in 1..2]")


GAPS = """
data t
feature rows(r) = [q for q in t where q.y == r.n]
feature seen(r) = [q.v for q in t where q.y == r.n]
"""


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("count(seen(r))", [3, 1]),
        ("count([0, seen(r)])", [4, 2]),
        ("count(2 * seen(r))", [3, 1]),
        ("sum(missing(v) for v in seen(r))", [0, 0]),
        ("sum(rows(r).v)", [2, 0]),
        ("rows(r)[1].v", [1, 0]),
        ("sum(1..r.n)", [1, 3]),
        ("max(k for k in -r.n..0)", [0, 0]),
        ("quantile(1..r.n, 0.5)", [1, 1.5]),
        ("argmax(1..r.n)", [1, 2]),
        ("Softmax(k for k in 1..r.n).mode", [1, 2]),
        ("Softmax(k for k in 1..3 where k <= r.n).mode", [1, 2]),
        ("Softmax(0 * k for k in 1..r.n).mean", [1, 1.5]),
        ("2 in 1..r.n", [0, 1]),
        ("sum(linspace(0, r.n, 3))", [1.5, 3]),
    ],
)
def test_a_collection_that_depends_on_a_missing_cell(expression, expected):
    new = {"n": [1, 2, np.nan]}

    def solved(statement):
        return maxentdsl.compile(f"{GAPS}data u\n{statement}", data={"t": TABLE, "u": new}).solve()

    guarded = solved(f"report z = [-1 if missing(r.n) else {expression} for r in u]")
    assert list(guarded.reports["z"]) == [*expected, -1]
    with pytest.raises(maxentdsl.DataError, match="row 3, column `n`: the value is missing"):
        solved(f"report z = [{expression} for r in u]").reports  # noqa: B018
    with pytest.warns(match="missing"):
        predicted = solved(f"predict z(r) = {expression}").predict(new)
    np.testing.assert_array_equal(predicted["z"], [*expected, np.nan])


@pytest.mark.parametrize(
    "statement",
    [
        "random x[rownum(r)] in rows(r) for r in u",
        "random x[rownum(r)] in 1..r.n for r in u",
        "prior m[rownum(r)] ~ Conjugate(Bernoulli, seen(r)) for r in u",
        "prior w ~ Normal(0, 1)\nobserve 1 ~ Softmax(w * k for k in 1..r.n) for r in u",
        "prior w ~ Flat\nconstraint: max(E[w] * k for k in 1..r.n) <= 1 for r in u",
        "prior w ~ Flat\nconstraint: sum(E[w] * k for k in 1..r.n) <= 1 for r in u",
        "prior w ~ Flat\nconstraint: E[w] >= k for r in u for k in 1..r.n",
        "prior w ~ Flat\nobserve k ~ Normal(w, 1) for r in u for k in seen(r)",
    ],
)
def test_no_statement_runs_over_an_undetermined_collection(statement):
    with pytest.raises(maxentdsl.DataError, match="the value is missing"):
        maxentdsl.compile(f"{GAPS}data u\n{statement}", data={"t": TABLE, "u": {"n": [1, np.nan]}}).solve()


def by_label(order, where):
    return f'[1 + 4 * (g == "a") for g in {order} where {where}]'


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f'dot({by_label(["b", "a"], "c > 0")}, onehot("a", ["a", "b"]))', [5, 5]),
        (f'sum({by_label(["b", "a"], "c > 0")} * onehot("a", ["a", "b"]))', [5, 5]),
        (f"dot({by_label(list('bac'), 'g != h')}, {by_label(list('abc'), 'g != h')})", [26, 26]),
        (f"sum({by_label(list('bac'), 'g <= h')} * {by_label(list('cab'), 'g <= h')})", [26, 27]),
        (f"dot({by_label(list('bac'), 'g != h')}, [1, 10])", [15, 51]),
        (f'{by_label(list("cba"), "g <= h")}["a"]', [5, 5]),
        ('Softmax(0 for g in ["c", "b", "a"] where g <= h).p["b"]', [1 / 2, 1 / 3]),
        (f'sum(labels({by_label(list("abc"), "g <= h")}) == "c")', [0, 1]),
        ('sum(rows(c)["v"])', [2, 0]),
    ],
)
def test_labels_outlast_a_where_that_differs_between_iterations(expression, expected):
    spelt = f'[{expression} for c in 1..2 for h in ["b", "c"] where h == ["b", "c"][c]]'.replace("'", '"')
    assert value(spelt) == pytest.approx(expected)


def test_labels_that_differ_in_one_iteration():
    left = '[1 for g in ["a", "b", "c"] where g != h]'
    with pytest.raises(maxentdsl.SpecError, match="labels differ"):
        value(f'[dot({left}, onehot("a", ["a", "b"])) for h in ["c", "b"]]')
