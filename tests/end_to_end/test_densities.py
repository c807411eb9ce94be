"""The classical laws from their moments, at scales far from 1. The entropies are scipy's."""

import numpy as np
import pytest
from scipy import special, stats

import maxentdsl

HALF_LINE = "interval(0, inf)"


def laws():
    for mu in (-20, 3, 14):
        for s in (0.05, 2):
            yield HALF_LINE, {"log(x)": mu, "log(x)^2": mu**2 + s**2}, stats.lognorm(s, scale=np.exp(mu))
    for k in (0.1, 2, 5000):
        for s in (1e-6, 1e7):
            yield HALF_LINE, {"x": k * s, "log(x)": special.digamma(k) + np.log(s)}, stats.gamma(k, scale=s)
    for s in (1e-6, 1e3):
        yield HALF_LINE, {"1 / x": 2 / s, "log(x)": np.log(s) - special.digamma(2)}, stats.invgamma(2, scale=s)
    for m, s in ((5, 1e-3), (-300, 50), (1e6, 1e5)):
        yield "reals", {"x": m, "x^2": m**2 + s**2}, stats.norm(m, s)
        yield "reals", {f"abs(x - {m})": s}, stats.laplace(m, s)
    for a, b in ((0.2, 3), (2, 2000)):
        logs = special.digamma([a, b]) - special.digamma(a + b)
        yield "interval(0, 1)", {"log(x)": logs[0], "log(1 - x)": logs[1]}, stats.beta(a, b)
    yield "interval(1e4, inf)", {"log(x)": np.log(1e4) + 1 / 0.3}, stats.pareto(0.3, scale=1e4)
    yield "reals", {"log(1 + x^2)": np.log(4)}, stats.cauchy()
    yield "reals", {"x": np.euler_gamma - 40, "exp(-x)": np.exp(40)}, stats.gumbel_r(-40)
    for mean in (1e-3, 1e6):
        yield "1..inf", {"x": 1 + mean}, stats.geom(1 / (1 + mean))


@pytest.mark.parametrize(("domain", "moments", "law"), list(laws()))
def test_law(domain, moments, law):
    constraints = [f"constraint: E[{feature}] == {float(value)!r}" for feature, value in moments.items()]
    solution = maxentdsl.compile("\n".join([f"random x in {domain}", *constraints])).solve()
    assert solution.evaluate("entropy(x)") == pytest.approx(law.entropy(), rel=1e-6, abs=1e-6)
    assert solution.evaluate("quantile(x, 0.7)") == pytest.approx(law.ppf(0.7), rel=1e-5)


def test_a_sum_over_far_integers_misses_no_period():
    solution, q = maxentdsl.compile("random n in 0..inf\nconstraint: E[n] == 1e4").solve(), 1e4 / (1e4 + 1)
    assert solution.evaluate("P[n % 500 == 7]") == pytest.approx(q**7 * (1 - q) / (1 - q**500))
    assert solution.evaluate("E[floor(n / 500)]") == pytest.approx(q**500 / (1 - q**500))


@pytest.mark.parametrize("order", [1, -1])
def test_a_count_beside_a_real_in_either_order(order):
    declarations = ["random x in interval(0, inf)", "random n in 0..inf"][::order]
    spec = "\n".join([*declarations, "constraint: E[[x, n]] == [2, 3]", "report above = P[x > n]"])
    exact = 0.25 / (1 - 0.75 * np.exp(-0.5))
    assert maxentdsl.compile(spec).solve().reports["above"] == pytest.approx(exact, rel=1e-8)
