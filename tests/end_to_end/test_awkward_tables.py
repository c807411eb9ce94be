"""Inputs on which reweighting tools are known to go wrong in silence, each with its closed form or its refusal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import maxentdsl
from maxentdsl.results.outputs import output_table

PEOPLE = {
    "region": ["north", "north", "south", "south", "south", "west"],
    "income": [1.0, 2, 3, 4, 5, 6],
    "gappy": [np.nan, 1, 2, np.nan, 3, 4],
    "w": [1.0, 1, 2, 2, 2, 40],
}
MARGIN = "constraint margin: P[u.region == t.level] == t.share for t in targets"


def solve(constraints, shares=None, people=PEOPLE):
    targets = {"level": list(shares or "x"), "share": list((shares or {"x": 1}).values())}
    spec = f"data d\ndata targets\nrandom u in d\n{constraints}"
    return maxentdsl.compile(spec, data={"d": people, "targets": targets}).solve()


def refusal(*arguments):
    with pytest.raises(maxentdsl.Infeasible) as caught:
        solve(*arguments)
    return caught.value


@pytest.mark.parametrize(
    "constraint", [MARGIN, "constraint: E[onehot(u.region, d.region)] == [t.share for t in targets]"]
)
def test_a_full_set_of_dummies_beside_a_column_with_gaps(constraint):
    solution = solve(constraint, {"north": 0.5, "south": 0.3, "west": 0.2})
    assert_allclose(solution.probabilities("u"), [0.25, 0.25, 0.1, 0.1, 0.1, 0.2], atol=1e-9)


def test_targets_meet_their_levels_in_any_order():
    share = "[sum(t.share for t in targets where t.level == k) for k in targets.level]"
    solution = solve(f"constraint: E[onehot(u.region, d.region)] == {share}", {"west": 0.2, "south": 0.3, "north": 0.5})
    assert_allclose(solution.probabilities("u"), [0.25, 0.25, 0.1, 0.1, 0.1, 0.2], atol=1e-9)


def test_a_share_of_zero_gives_exact_zeros_and_a_warning():
    solution = solve(MARGIN, {"north": 0, "south": 0.6, "west": 0.4})
    assert solution.probabilities("u")[:2].tolist() == [0, 0]
    assert any("boundary" in text for text in solution.warnings)


def test_a_level_that_no_row_has():
    error = refusal(MARGIN, {"north": 0.5, "south": 0.3, "west": 0.1, "islands": 0.1})
    assert "margin[islands]: no row has this level" in str(error)


def test_rounded_shares():
    assert "the shares add up to 1.002" in str(refusal(MARGIN, {"north": 0.501, "south": 0.301, "west": 0.2}))


def test_bounds_that_were_meant_for_final_weights():
    error = refusal("prior u ~ Weights(u.w)\nconstraint fit: E[u.income] == 5\nconstraint limits: 2 <= ratio(u) <= 50")
    assert error.conflict == ["limits"]


def test_views_that_cannot_both_hold():
    views = {"mild": "E[u.income] <= 5.9", "calm": "E[u.income^2] <= 9", "tail": "P[u.income > 5] >= 0.3"}
    assert refusal("\n".join(f"constraint {name}: {view}" for name, view in views.items())).conflict == ["calm", "tail"]


def test_an_outlier_whose_tilt_overflows():
    x = np.array([1, 2, 3, 5, 1e9])
    tilt = optimize.brentq(lambda t: special.softmax(t * x) @ x - 10, -1e-6, 0, xtol=1e-25, rtol=1e-14)
    solution = solve("constraint: E[u.x] == 10", people={"x": x})
    assert_allclose(solution.probabilities("u"), special.softmax(tilt * x), rtol=1e-6)


def test_a_contrast_has_a_variance_under_a_redundant_design():
    spec = """
        prior a[k] ~ Flat for k in 0..1
        prior b ~ Flat
        observe k ~ Normal(mean = b + a[k % 2], sd = 2) for k in 1..6
    """
    solution = maxentdsl.compile(spec).solve()
    assert solution.evaluate("Var[a[1] - a[0]]") == pytest.approx(4 / 3 + 4 / 3)
    with pytest.raises(maxentdsl.Unbounded, match="do not determine"):
        solution.evaluate("Var[b]")


def test_weights_whose_total_no_float_holds_sum_to_the_number_of_rows():
    solution = solve("prior u ~ Weights(exp(1000 + u.income))")
    weights = output_table(solution._solved, "u")[0]["weight"]
    assert_allclose(weights, 6 * special.softmax(PEOPLE["income"]))


@pytest.mark.parametrize("offset", [1e7, 1e9])
def test_reports_of_a_column_far_from_zero(offset):
    """Two values and a mean leave one distribution."""
    people = {"x": offset + np.arange(400) % 2}
    solution = solve(f"constraint: E[u.x] == {offset} + 0.75\nreport m = E[u.x]\nreport v = Var[u.x]", people=people)
    assert solution.reports["m"] - offset == pytest.approx(0.75, abs=1e-5)
    assert solution.reports["v"] == pytest.approx(0.75 * 0.25, abs=1e-5)


def test_a_sum_names_its_first_missing_cell():
    with pytest.raises(maxentdsl.DataError, match="row 1, column `gappy`"):
        solve("report total = sum(r.gappy for r in d)")
