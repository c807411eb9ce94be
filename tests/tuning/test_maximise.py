"""`maximise`, on scores whose peaks are known."""

import json

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import maxentdsl
from maxentdsl import cli
from maxentdsl.results.plots import plots, svg

# The evidence of y ~ Normal(0, 1 + s^2) is greatest at s^2 = y^2 - 1.
SHRINK = "param s = 1\nprior a ~ Normal(0, s)\nobserve 3 ~ Normal(a, 1)\nreport mean = E[a]\n"
DIE = "param m = 3\nrandom x in 1..6\nconstraint: E[x] == m\n"


def solve(text, **params):
    return maxentdsl.compile(text).solve(params=params)


def test_an_interval_gives_a_local_answer_that_saves_and_exports(tmp_path):
    program = maxentdsl.compile(SHRINK + "maximize evidence() over s in interval(0.01, 100)\npredict y(r) = r.x * E[a]")
    found = program.solve()
    assert (found.status, found.warnings) == ("local", [])
    assert [found.params["s"], found.reports["mean"]] == pytest.approx([8**0.5, 8 / 3], rel=1e-4)
    assert "chose s = 2.828" in repr(found) and "The score by s" in found._repr_html_()
    assert len(found._solved.choice.trials) < 40
    found.save(tmp_path / "a.medz")
    opened = maxentdsl.load_solution(tmp_path / "a.medz")
    assert (opened.status, opened.params) == ("local", found.params)
    assert opened.predict({"x": [3]})["y"] == pytest.approx([8], rel=1e-4)
    assert program.to_cvxpy().solve() == pytest.approx(found.objective, abs=1e-6)


def test_a_param_that_the_caller_sets_is_not_searched(tmp_path, capsys):
    (spec := tmp_path / "a.med").write_text(SHRINK + "maximise evidence() over s in interval(0.01, 100)")
    assert cli.main(["solve", str(spec), "--json", "--set", "s=2"]) == 0
    fields = json.loads(capsys.readouterr().out)
    assert (fields["status"], fields["params"], fields["reports"]) == (
        "optimal",
        {"s": 2},
        {"mean": pytest.approx(2.4)},
    )


def test_lists_of_numbers_texts_and_vectors():
    text = 'param kind = "a"\nparam v = [0, 0]\nmaximise entropy(x) + (kind == "b") - sum(v^2)\n'
    found = solve(DIE + text + '  over m in [2, 3.5, 5], kind in ["a", "b", "c"], v in matrix([1, 2], [1, 0], [3, 0])')
    assert (found.status, found.params["m"], found.params["kind"], list(found.params["v"])) == (
        "optimal",
        3.5,
        "b",
        [1, 0],
    )
    assert found._repr_html_().count("<h3>The score by") == 3


def test_a_candidate_with_no_solution_is_skipped():
    found = solve(DIE + "maximise -abs(m - 6.9) over m in [2, 5, 7]")
    assert found.params == {"m": 5} and any("skipped m = 7" in text for text in found.warnings)
    assert solve(DIE + "maximise entropy(x) over m in interval(-5, 9)").params["m"] == pytest.approx(3.5, abs=1e-3)
    with pytest.raises(maxentdsl.Infeasible):
        solve(DIE + "maximise entropy(x) over m in 7..9")


def test_a_choice_at_an_end_gets_a_warning():
    found = solve(SHRINK + "maximise evidence() over s in interval(0.1, 2)")
    assert found.params["s"] == pytest.approx(2) and "`s` is at the upper end of its interval, 2" in found.warnings[0]


def test_the_higher_of_two_peaks_beside_a_list():
    score = "exp(-(m - 2)^2 * 4) + k * exp(-(m - 5)^2 * 4) - k / 9"
    found = solve(DIE.replace("3", "2") + f"param k = 0\nmaximise {score} over m in interval(1.1, 5.9), k in [0.5, 2]")
    assert found.params == pytest.approx({"m": 5, "k": 2}, abs=1e-3)


def test_each_component_of_a_vector_is_searched():
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, (50, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1] / 3 + rng.normal(size=50) / 10
    peer = GaussianProcessRegressor(RBF([1, 1]) + WhiteKernel(0.1), alpha=0).fit(x, y)
    text = """data d
param l = [1, 1]
param noise = 0.3
prior f ~ GP(rbf(l))
observe r.y ~ Normal(f(r.x), noise) for r in d
maximise evidence() over l in interval(0.1, 50), noise in interval(0.01, 2)"""
    found = maxentdsl.compile(text, data={"d": {"x": x, "y": y}}).solve()
    assert found.evaluate("evidence()") == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-5)
    assert found.params["l"] == pytest.approx(peer.kernel_.k1.length_scale, rel=2e-3)


def test_the_time_limit_ends_a_search():
    with pytest.raises(maxentdsl.Inaccurate, match="time limit"):
        maxentdsl.compile(DIE + "maximise entropy(x) over m in [2, 3]").solve(time_limit=0)


def test_its_words_are_still_names():
    text = (
        "param over = 1\nparam maximise = 2\nfeature evidence = 3\nmaximise over * maximise over over in [1, evidence]"
    )
    assert solve("random x in 1..2\n" + text).params["over"] == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("maximise E[x] over x in [1]", "`x` is not one"),
        ("maximise E[x] over m in [2], m in [3]", "given twice"),
        ("maximise E[x] over m in [2]\nmaximise 1 over m in [3]", "already a `maximise`, on line 4"),
        ("maximise E[x] over m in interval(1, inf)", "two finite ends"),
        ("maximise E[x] over m in 3", "a list or an interval"),
        ("maximise E[x] over m in 1..20000", "1 to 10,000"),
        ("maximise x over m in [2]", "this is random"),
        ("maximise [m, m] over m in [2]", "one number"),
        ("maximise later over m in [2]\nreport later = 1", "declared below"),
        ("maximise E[x]", "over"),
    ],
)
def test_a_faulty_statement_is_refused_before_any_solve(text, cause):
    with pytest.raises(maxentdsl.SpecError, match=cause):
        maxentdsl.compile(DIE + text)


def test_too_many_combinations_are_refused_with_the_way_out():
    with pytest.raises(maxentdsl.SpecError, match="10,201 combinations") as refusal:
        maxentdsl.compile("param k = 1\n" + DIE + "maximise k * E[x] over m in 1..101, k in 1..101")
    assert refusal.value.hint.startswith("Search `interval(lo, hi)`")


def test_a_log_axis_has_plain_numbers():
    found = solve(SHRINK + "maximise evidence() over s in interval(0.1, 50)")
    image = svg(list(plots(found._solved))[-1])
    assert ">10</text>" in image and "mathdefault" not in image
