"""Specs whose plain expansion would be exponential, and idle ones, which get a warning."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import maxentdsl
from maxentdsl import SpecError
from maxentdsl.cli import main
from maxentdsl.semantics.affine import epigraphs


def chain(step):
    return "feature f0(x) = x\n" + "".join(
        f"feature f{k}(x) = {step.replace('F', f'f{k - 1}')}\n" for k in range(1, 31)
    )


@pytest.mark.parametrize("step", ["(F(x) + F(x)) / 2", "F(x / 2) + F(x / 2)", "sqrt(F(x) * F(x))"])
def test_thirty_features_that_each_use_the_last_twice(step):
    text = "random d in 1..6\nrandom e in 1..6\nconstraint: E[f30(d)] == 3.5\nreport r = [f30(3), Var[f30(d + e)]]"
    assert_allclose(maxentdsl.compile(chain(step) + text).solve().reports["r"], [3, 35 / 6])


def test_such_features_are_explained_without_being_written_out(tmp_path, capsys):
    spec = tmp_path / "chain.med"
    spec.write_text(chain("F(x) + F(x)") + "prior w ~ Normal(0, 1)\nconstraint: E[f30(w)] >= 1")
    assert main(["explain", str(spec)]) == 0
    assert "* f30(w)" in capsys.readouterr().out


def test_features_that_use_the_last_two():
    steps = "".join(f"feature f{k}(x) = f{k - 1}(x) + f{k - 2}(x)\n" for k in range(2, 41))
    text = f"feature f0(x) = 0\nfeature f1(x) = x\n{steps}report r = f40(1)"
    assert maxentdsl.compile(text).solve().reports["r"] == 102334155  # Fibonacci


def test_an_unknown_that_is_passed_twice_gets_its_length_in_both_places():
    text = "prior w ~ Normal(0, 1)\nfeature f(a, b) = dot(a, [1, 1]) + dot(b, [1, 1])\nfeature g(v) = v\n"
    text += "feature h = f(g(w), g(w))\nconstraint: E[h] == 4\nreport r = E[w]"
    assert_allclose(maxentdsl.compile(text).solve().reports["r"], [1, 1], atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_sum_of_many_abs_terms(solver, tmp_path):
    """The nearest point of an l1 ball is a soft threshold: here by 1.775, which leaves the largest eight."""
    text = "prior w ~ Normal([k / 10 for k in 1..25], 1)\nconstraint ball: sum(abs(E[w])) <= 3\n"
    solution = maxentdsl.compile(text + "report w_mean = E[w]\nreport price = multiplier(ball)").solve(solver=solver)
    solution.save(tmp_path / "ball.medz")
    for each in (solution, maxentdsl.load_solution(tmp_path / "ball.medz")):
        assert_allclose(each.reports["w_mean"], np.maximum(np.arange(1, 26) / 10 - 1.775, 0), atol=1e-5)
        assert each.reports["price"] == pytest.approx(-1.775, abs=1e-5)


@pytest.mark.parametrize(
    "constraint",
    [
        "sum(abs(P[d == k] - 1 / 6) for k in 1..6) <= 0.5 + j / 100 for j in 1..2",
        "sum(abs(P[d == k] - 1 / 6) for k in 1..6) <= 0.1 soft quadratic(0.5)",
        "min(P[d == 1], P[d == 2]) - abs(P[d == 6] - 0.2) >= 0 soft linear(0.3)",
        "max(abs(P[d == 1] - 0.2) + abs(P[d == 6] - 0.2), P[d == 3]) <= 0.22",
    ],
)
def test_free_variables_agree_with_writing_out(constraint, monkeypatch):
    text = f"random d in 1..6\nconstraint: E[d] == 4.4\nconstraint c: {constraint}\nreport price = multiplier(c)"
    found = []
    for growth in (10**6, 0):
        monkeypatch.setattr(epigraphs, "GROWTH", growth)
        solution = maxentdsl.compile(text).solve()
        found.append(np.r_[solution.objective, solution.probabilities("d"), solution.reports["price"]])
    assert_allclose(*found, atol=1e-5)


def test_many_abs_terms_on_the_wrong_side_are_refused():
    with pytest.raises(SpecError, match="convex only on the smaller side"):
        maxentdsl.compile("random d in 1..25\nconstraint: sum(abs(P[d == k] - 0.04) for k in 1..25) >= 0.2")


def test_too_long_a_loop_is_refused_before_its_memory_is_taken():
    tracemalloc.start()
    try:
        with pytest.raises(SpecError, match="100,010,000 iterations"):
            maxentdsl.compile("report r = sum(i * j for i in 1..10001 for j in 1..10000)").solve()
        assert tracemalloc.get_traced_memory()[1] < 1e8
    finally:
        tracemalloc.stop()


GP = "prior f ~ GP(rbf(1))\nobserve y ~ Normal(f(y), 0.5) for y in [1, 2, 3]\nreport r = "


@pytest.mark.parametrize("expression", ["Var[f(0) / f(5)]", "E[f(0) * f(5)^-1]", "Var[f(2) / f(3)]"])
def test_a_ratio_of_normals_has_no_moments(expression):
    with pytest.raises(SpecError, match="does not exist"):
        maxentdsl.compile(GP + expression).solve()


def test_a_quotient_with_no_pole_has_a_mean():
    """E[sin(z) / z] is the integral of exp(-t^2 / 2) from 0 to 1; f(20) and f(40) are as under the prior."""
    assert maxentdsl.compile(GP + "E[f(20)^2 * sin(f(40)) / f(40)]").solve().reports["r"] == pytest.approx(0.8556243919)


COIN = "prior w ~ Normal(0, 1)\nmodel m(x) = Bernoulli(logit = w * x)\nobserve y ~ m(1) for y in [1, 1, 0]\n"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("reports", "idle"),
    [
        ("report r = Var[m(4).p]", True),
        ("report r = Cov[[m(3).p, m(4).p]]", True),
        ("report r = quantile(m(4).p, [0.1, 0.9])", True),
        ("report p = m(4).p\nreport r = E[p]", True),
        ("report p = m(4).p\nreport r = Var[w * p]", False),
        ("report p = m(4).p\nreport r = Var[3]", False),
        ("report r = quantile([m(x).p for x in 1..9], 0.5)", False),
    ],
)
def test_a_moment_of_an_estimate_warns(reports, idle):
    assert any("predictive" in text for text in maxentdsl.compile(COIN + reports).solve().warnings) == idle


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("relation", ["P[d == t.level] == t.share", "ratio(d) <= t.share"])
def test_a_constraint_with_no_instances_is_named(relation, tmp_path):
    (tmp_path / "targets.csv").write_text("level,share\n")
    text = f"data targets\nrandom d in 1..6\nconstraint margin: {relation} for t in targets"
    warnings = maxentdsl.compile(text, data={"targets": tmp_path / "targets.csv"}).solve().warnings
    assert any(text.startswith("margin: this constraint has no instances") for text in warnings)
