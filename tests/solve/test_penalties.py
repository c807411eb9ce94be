import cvxpy as cp
import numpy as np
import pytest

from maxentdsl.problem.costs.penalties import PENALTIES

STRENGTH = np.array([2.0, 2.0, 0.7])
MISS = np.array([0.0, 0.3, 4.0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear", [0, 0.6, 2.8]),
        ("quadratic", [0, 0.09 / 8, 16 / 0.98]),
        ("exponential", [0, 0, 1.8 - np.log(2.8)]),
    ],
)
def test_value_and_conic_form_match_the_formula(name, expected):
    penalty, slack = PENALTIES[name](STRENGTH), cp.Variable(3)
    assert penalty.value(MISS) == pytest.approx(expected)
    cost, constraints = penalty.conic(slack)
    assert cp.Problem(cp.Minimize(cost), [slack >= MISS, *constraints]).solve() == pytest.approx(sum(expected), 1e-5)


@pytest.mark.parametrize("kind", PENALTIES.values())
def test_conjugate_and_slack_match_a_search_over_misses(kind):
    penalty, load, misses = kind(STRENGTH), np.array([0.1, 1.5, 0.6]), np.linspace(0, 20, 200_001)[:, None]
    gains = load * misses - penalty.value(misses)
    assert penalty.conjugate(load) == pytest.approx(gains.max(axis=0), abs=1e-7)
    assert penalty.slack(load) == pytest.approx(misses[gains.argmax(axis=0), 0], abs=1e-4)


@pytest.mark.parametrize("name", ["linear", "exponential"])
def test_a_load_above_the_price_is_unbearable(name):
    assert np.isinf(PENALTIES[name](STRENGTH).conjugate(STRENGTH * 1.001)).all()
