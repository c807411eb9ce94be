"""`program.solve(params=..., start=...)`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.svm import SVC

import maxentdsl
from maxentdsl import job

RIDGE = """
data t
param spread = 1
param noise = 2 * spread
prior w ~ Normal(0, spread)
observe r.y ~ Normal(mean = w * r.x, sd = noise) for r in t
report slope = E[w]
"""
SVM = """
data t
param C = 1
prior f ~ {prior}
prior b ~ Flat
constraint margin: E[r.y * ({score} + b)] >= 1 for r in t soft linear(C)
report scores = [E[{score} + b] for r in t]
"""
DIE = "param sides = 6\nparam mean = 2\nrandom x in 1..sides\nconstraint c: E[x] == mean"


def test_params_hold_for_one_solve_and_nothing_is_read_again(tmp_path, monkeypatch):
    (table := tmp_path / "t.csv").write_text("x,y\n1,3\n2,1\n")
    program = maxentdsl.compile(RIDGE, data={"t": table}, params={"spread": 3})
    first = program.solve()
    table.unlink()
    monkeypatch.delattr(job, "parse")
    assert program.solve(params={"noise": 3}, start=first).reports["slope"] == pytest.approx(5 / (5 + 1))
    for solution in (first, program.solve(), program.solve(params={"spread": 7})):
        assert solution.reports["slope"] == pytest.approx(5 / (5 + 4))
        assert solution.status == "optimal"


def test_a_solution_is_saved_with_its_own_params(tmp_path):
    maxentdsl.compile(DIE).solve(params={"sides": 2, "mean": 1.25}).save(tmp_path / "a.medz")
    assert_allclose(maxentdsl.load_solution(tmp_path / "a.medz").probabilities("x"), [0.75, 0.25])


@pytest.mark.parametrize(
    ("prior", "score", "kernel"), [("Normal(0, 1)", "dot(f, r.x)", "linear"), ("GP(rbf(1))", "f(r.x)", "rbf")]
)
def test_a_path_from_starts_finds_each_optimum(prior, score, kernel):
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 3))
    y = np.sign(x[:, 0] + random.normal(size=60))
    program, solution = maxentdsl.compile(SVM.format(prior=prior, score=score), data={"t": {"x": x, "y": y}}), None
    for price in (0.5, 5, 1):
        solution = program.solve(params={"C": price}, start=solution)
        peer = SVC(C=price, kernel=kernel, gamma=0.5, tol=1e-9).fit(x, y)
        assert_allclose(solution.reports["scores"], peer.decision_function(x), atol=1e-4)


def test_a_tall_path_is_screened_to_each_optimum_with_no_interior_point(monkeypatch):
    monkeypatch.delattr("maxentdsl.solve.qp.interior_point.Interior")
    random = np.random.default_rng(1)
    x = random.normal(size=(2000, 12))
    y = np.sign(x[:, 0] + random.normal(size=2000))
    spec = SVM.format(prior="Normal(0, 1)", score="dot(f, r.x)")
    program, solution = maxentdsl.compile(spec, data={"t": {"x": x, "y": y}}), None
    for price in (0.01, 0.015, 0.02, 0.03, 0.05, 0.07, 0.1, 0.5, 0.02):
        solution = program.solve(params={"C": price}, start=solution)
        peer = SVC(C=price, kernel="linear", tol=1e-7).fit(x, y)
        assert_allclose(solution.reports["scores"], peer.decision_function(x), atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize(
    "other",
    [
        "random x in 1..6\nconstraint c: E[x] == 6",
        "random x in 1..6\nconstraint c: E[x / 1e9] == 5.9 / 1e9",
        "prior x ~ Normal(0, 1)\nconstraint c: E[x] >= k for k in 1..2",
    ],
)
def test_a_start_that_does_not_fit_does_no_harm(other, solver):
    start = maxentdsl.compile(other).solve()
    solution = maxentdsl.compile(DIE).solve(solver, params={"sides": 2, "mean": 1.25}, start=start)
    assert_allclose(solution.probabilities("x"), [0.75, 0.25], rtol=1e-6)


def test_a_start_at_the_optimum_saves_steps():
    program = maxentdsl.compile(DIE)
    first = program.solve()
    assert program.solve(start=first)._solved.fit.iterations <= 1 < first._solved.fit.iterations


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"params": {"side": 2}}, "Did you mean `sides`"), ({"params": [2]}, "a dict"), ({"start": 2}, "a Solution")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(maxentdsl.SpecError, match=message):
        maxentdsl.compile(DIE).solve(**arguments)


PRICED = """
param C = 1
param scale = 1
feature price = scale * C
prior w ~ Normal(0, 1)
constraint pull: E[w] == 2 soft quadratic(price)
report answer = [E[w], multiplier(pull)]
"""


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_another_strength_keeps_the_rows(solver, monkeypatch):
    """w^2 / 2 + (w - 2)^2 / (2 c^2) is least at 2 / (1 + c^2)."""
    program = maxentdsl.compile(PRICED)
    monkeypatch.delattr(job, "read")
    for params, price in [({"C": 3}, 3), ({"scale": 2}, 2), ({"C": 0.25, "scale": 2}, 0.5), ({}, 1)]:
        solution, mean = program.solve(solver, params=params), 2 / (1 + price**2)
        assert_allclose(solution.reports["answer"], [mean, mean], rtol=1e-6)
        assert solution.evaluate("price") == price
        assert solution.params == {"C": 1, "scale": 1} | params


def test_another_strength_is_saved(tmp_path):
    maxentdsl.compile(PRICED).solve(params={"C": 3}).save(tmp_path / "a.medz")
    assert_allclose(maxentdsl.load_solution(tmp_path / "a.medz").evaluate("[answer, price]"), [0.2, 0.2, 3])


def test_a_search_over_strengths_keeps_the_rows(monkeypatch):
    program = maxentdsl.compile(f"{PRICED}maximise -abs(E[w] - 0.2) over C in [1, 3, 5]")
    monkeypatch.delattr(job, "read")
    assert program.solve().params["C"] == 3


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("prior w ~ Normal(0, 1)\nreport spread = Var[dot(w, v)]", 14),
        ("prior w ~ Normal(0, 1)\nfeature score = dot(w, v)\nreport spread = Var[score]", 14),
        ("prior f ~ GP(rbf(1))\nreport spread = Var[f(v)]", 1),
    ],
)
def test_a_param_in_a_report_can_change_the_shape_of_an_unknown(lines, expected):
    solution = maxentdsl.compile(f"param v = [1, 2]\n{lines}").solve(params={"v": [1, 2, 3]})
    assert solution.reports["spread"] == pytest.approx(expected)


@pytest.mark.parametrize("line", ["report found = matches", "constraint: E[w] >= 9 soft linear(1 + matches)"])
@pytest.mark.parametrize(("first", "second", "warnings"), [("a", "stray", 1), ("stray", "a", 0)])
def test_warnings_are_about_the_params_of_this_solve(line, first, second, warnings):
    spec = 'data t\nparam level = "a"\nfeature matches = sum(r.g == level for r in t)\nprior w ~ Normal(0, 1)\n'
    program = maxentdsl.compile(spec + line, data={"t": {"g": ["a", "b"]}}, params={"level": first})
    found = program.solve(params={"level": second}).warnings
    assert sum('"stray" is not a value' in text for text in found) == warnings


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("constraint: E[w] >= 9 soft linear(C)", 3),
        ("constraint: E[w] >= 9 soft linear(3 - C)", 0),
        ("constraint: E[w] >= 9 soft linear(C - 1)", 2),
        ("constraint: E[w] >= C soft linear(10 * C)", 3),
        ("constraint: E[w] >= 9 for k in 1..2 soft linear(C / k)", 4.5),
        ("constraint: E[w] >= 9 for C in [2] soft linear(C)", 2),
        ("constraint: E[[w, w]] >= 9 soft linear([C, 1])", 4),
        ("constraint: max(9 - E[w], 8 - E[w]) <= 0 soft linear(C)", 3),
        ("param twice = 2 * C\nconstraint: E[w] >= 9 soft linear(twice)", 6),
        ("feature bound = C / 2\nconstraint: E[w] >= bound soft linear(C)", 1.5),
        ("report bound = C / 2\nconstraint: E[w] >= bound soft linear(C)", 1.5),
        ("constraint: E[w] >= 9 soft linear(C)\nmaximise E[w] over C in [1, 5]", 3),
        ("param D = 1\nconstraint: E[w] >= 99 soft linear(C * D)\nmaximise E[w] over D in [1, C]", 9),
        ("prior v ~ Normal(0, 1)\nconstraint: E[v] >= 9 soft linear(C)\nconstraint: E[w] >= solved(E[v])", 3),
    ],
)
def test_a_param_reaches_everything_that_reads_it(lines, expected):
    """A standard Normal mean that misses its bound rises to the sum of the prices."""
    program = maxentdsl.compile(f"param C = 1\nprior w ~ Normal(0, 1)\n{lines}")
    assert program.solve(params={"C": 3}).evaluate("E[w]") == pytest.approx(expected, abs=1e-7)


def test_each_member_of_a_batch_gets_another_strength():
    """A coin that falls short of 0.99 has the price as its log-odds."""
    spec = "param C = 1\nrandom x[k] in 0..1 for k in 1..99\nconstraint: E[x[k]] >= 0.99 for k in 1..99 soft linear(C)"
    solution = maxentdsl.compile(spec).solve(params={"C": np.log(3)})
    assert_allclose(solution.evaluate("[E[x[7]], Var[x[99]]]"), [0.75, 0.1875])


@pytest.mark.parametrize("bad", [-1, 0, np.inf, np.nan, "high", [1, 2]])
def test_another_strength_is_checked_as_the_first_was(bad):
    with pytest.raises(maxentdsl.MaxentError) as fresh:
        maxentdsl.compile(PRICED, params={"C": bad})
    with pytest.raises(type(fresh.value)) as again:
        maxentdsl.compile(PRICED).solve(params={"C": bad})
    assert str(again.value) == str(fresh.value)


def test_an_edited_array_leaves_no_stale_matrix():
    """A column is not copied, so the next solve reads it as it then is."""
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 3))
    y = np.sign(x[:, 0] + random.normal(size=60))
    program = maxentdsl.compile(SVM.format(prior="Normal(0, 1)", score="dot(f, r.x)"), data={"t": {"x": x, "y": y}})
    program.solve()
    x[:, 1] += y
    assert_allclose(program.solve().evaluate("E[f]"), SVC(kernel="linear", tol=1e-9).fit(x, y).coef_[0], atol=1e-4)
