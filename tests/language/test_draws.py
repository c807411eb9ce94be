"""`mode` and `draws`, against scipy's distributions."""

import numpy as np
import pytest
from scipy import stats

import maxentdsl
from maxentdsl import MaxentError

SPEC = """
data people = [{name = "a", w = 1}, {name = "b", w = 6}, {name = "c", w = 3}]
random who in people
prior who ~ Weights(who.w)
random pair[k] in people for k in 1..2
random wait in interval(0, inf)
constraint a: E[wait] == 3
constraint b: E[log(wait)] == log(1.5) + 0.42278433509846713
prior share ~ Beta(0.5, 0.5)
prior n ~ Poisson(4.5)
prior w[k] ~ Normal(k, 2) for k in 1..2
observe 5 ~ Normal(w[1] + w[2], 1)
prior v ~ Normal([1, 2], 3)
random u[k] in interval(-inf, inf) for k in 1..2
reward E[u[1] * u[2] - u[1]^2 - u[2]^2 + u[1]]
"""


@pytest.fixture(scope="module")
def evaluate():
    return maxentdsl.compile(SPEC).solve().evaluate


@pytest.mark.parametrize(
    ("drawn", "law"),
    [
        ("r.wait for r in draws(wait", stats.gamma(2, scale=1.5)),
        ("r.share for r in draws(share", stats.beta(0.5, 0.5)),
        ("r[1] + r[2] for r in draws(w", stats.norm(43 / 9, (8 / 9) ** 0.5)),
        ("r.v[2] for r in draws(v", stats.norm(2, 3)),
        ("r[1] + r[2] for r in draws(u", stats.norm(1, 2**0.5)),
    ],
)
def test_continuous_draws(evaluate, drawn, law):
    assert stats.kstest(np.array(evaluate(f"[{drawn}, 4000)]")), law.cdf).pvalue > 0.001


def test_discrete_draws(evaluate):
    assert evaluate('mean(r.name == "b" for r in draws(who, 5000))') == pytest.approx(0.6, abs=0.03)
    assert evaluate('mean(r["1_name"] == r["2_name"] for r in draws(pair, 5000))') == pytest.approx(1 / 3, abs=0.03)
    assert evaluate("mean(r.n <= 3 for r in draws(n, 5000))") == pytest.approx(stats.poisson.cdf(3, 4.5), abs=0.03)


def test_a_seed_fixes_the_draws(evaluate):
    first, same, other = (list(evaluate(f"draws(n, 30, seed = {seed}).n")) for seed in (1, 1, 2))
    assert first == same != other


def test_modes(evaluate):
    assert evaluate("mode(who).name") == "b"
    assert evaluate("mode(n)") == 4
    assert evaluate("mode(wait)") == pytest.approx(1.5, abs=1e-5)
    assert np.array(evaluate("mode(u)")) == pytest.approx([2 / 3, 1 / 3], abs=1e-5)
    assert np.array(evaluate("[mode(w[k]) for k in 1..2]")) == pytest.approx([17 / 9, 26 / 9])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("draws(n, 2.5)", "whole number"),
        ("draws(n, 1e9)", "the limit is"),
        ("mode(n + 1)", "takes the name of an unknown"),
        ("[count(draws(w[k], 2)) for k in 1..2]", "loop variable"),
    ],
)
def test_refusals(evaluate, expression, message):
    with pytest.raises(MaxentError, match=message):
        evaluate(expression)
