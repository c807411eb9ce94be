"""What may be reported of a solution, against closed forms."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import maxentdsl

LOG_2PI_E = np.log(2 * np.pi * np.e)
UNITS = {"g": list("aabbbc"), "y": [1.0, 2, 3, 4, 5, 9], "w": [1.0, 3, 1, 1, 2, 2], "m": [1, np.nan, 2, 2, np.nan, 1]}
RAKED = np.array([0.125, 0.375, 0.075, 0.075, 0.15, 0.2])
SPECS = {
    "dice": "random d[i] in 1..6 for i in 1..30\nconstraint: P[d[1] == 6] == 0.5",
    "pair": "random a in 0..1\nrandom b in 0..1\nprior b ~ Bernoulli(0.25)\nconstraint: P[a == b] == 0.9",
    "rake": """
        data d
        param share = [0.5, 0.3, 0.2]
        random u in d
        prior u ~ Weights(u.w)
        constraint m: P[u.g == levels(d.g)[k]] == share[k] for k in 1..3""",
    "regions": """
        data d
        random u[k] in [r for r in d where r.g == k] for k in ["a", "b"]
        prior u[k] ~ Weights(u[k].w) for k in ["a", "b"]
        constraint: E[u["a"].y] == 1.5""",
    "normal": """
        prior x ~ Normal(1, 2)
        prior v ~ Normal([0, 0], cov = matrix([1, 0.5], [0.5, 1]))
        prior f ~ GP(rbf(1), sd = 3)
        constraint mean: 3 == E[x]
        constraint: E[v[1]] == 1
        constraint: E[f(0)] == 2""",
    "lines": """
        random t in interval(0, inf)
        prior s ~ Exponential(1)
        random n in 0..inf
        constraint: E[t] == 2
        constraint: E[n] == 1""",
    "plane": """
        random x in reals
        random y in reals
        constraint: [E[x^2], E[y^2], E[x * y]] == [1, 1, 0.5]""",
    "gauss": """
        random x in reals(2)
        prior x ~ Normal(1, 2)
        constraint: E[(x[1] - 1)^2] == 1""",
    "late_shape": """
        prior w ~ Normal(0, 1)
        constraint sign: E[w[2]] >= 1
        constraint all: E[w] <= 5
        constraint: E[dot(w, [1, 0, 0])] == 2""",
}
CASES = [
    ("dice", "[E[d[1]], E[sum(d[i] for i in 2..30)]]", [4.5, 29 * 3.5]),
    ("dice", "[P[d[i] > d[i + 1]] for i in 2..29]", [15 / 36] * 28),
    ("dice", "[Var[d[2] - d[3]], E[d[2] * d[3]], Cov[[d[2], d[2] + d[3]]][1, 2]]", [35 / 6, 12.25, 35 / 12]),
    ("dice", "Var[sum(d[i] for i in 2..30)]", 29 * 35 / 12),
    ("dice", "[quantile(d[1], 0.5), quantile(d[1], 0.51), quantile(d[2] + d[3], 0.5)]", [5, 6, 7]),
    ("dice", "[entropy(d[2]), kl(d), ess(d[1])]", [np.log(6), np.log(3) / 2 + np.log(0.6) / 2, 1 / 0.3]),
    ("dice", "[pdf(d[1], 6), pdf(d[1], 7), ratio(d[1], 6), E[ratio(d[1])]]", [0.5, 0, 3, 1.8]),
    ("dice", "pdf(d[1], [1, 6])", [0.1, 0.5]),
    ("dice", "[E[d[2] | d[2] > 4], Var[d[2] | d[2] > 4], E[(d[2] - E[d[2]])^2]]", [5.5, 0.25, 35 / 12]),
    ("dice", "E[sum(k for k in 1..6 where k <= d[2])]", 56 / 6),
    ("dice", "E[[10, 20, 30, 40, 50, 60][d[1]]]", 45),
    ("pair", "[P[a == 1], P[b == 1], prior(P[a == b])]", [0.9 * 0.25 + 0.1 * 0.75, 0.25, 0.5]),
    ("pair", "[entropy(b), kl(b), pdf(a, 1)]", [stats.entropy([1, 3]), 0, 0.3]),
    ("rake", "[pdf(u, r) for r in d]", RAKED),
    ("rake", "[ratio(u, r) for r in d]", RAKED / np.array(UNITS["w"]) * 10),
    ("rake", 'ratio(u, {g = "b"})', 0.75),
    ("rake", "[E[u.y | u.g == k] for k in levels(d.g)]", [1.75, 4.25, 9]),
    ("rake", "E[u.y * onehot(u.g, d.g)]", [0.875, 1.275, 1.8]),
    ("rake", "[P[u.m == k | not missing(u.m)] for k in 1..2]", [0.325 / 0.475, 0.15 / 0.475]),
    ("rake", "[prior(E[u.y]), prior(quantile(u.y, 0.5)), E[rownum(u)]]", [4.2, 3, RAKED @ np.arange(1, 7)]),
    ("rake", "E[mean(r.y for r in d where r.g == u.g)]", 0.5 * 1.5 + 0.3 * 4 + 0.2 * 9),
    ("regions", '[[E[u[k].y], E[rownum(u[k])]] for k in ["a", "b"]]', [[1.5, 1.5], [4.25, 2.25]]),
    ("normal", "[E[x], Var[x], E[x^2], multiplier(mean), kl(x)]", [3, 4, 13, -0.5, 0.5]),
    ("normal", "[P[x > 5], P[1 < x < 5], E[exp(x / 2)]]", [stats.norm.sf(1), special.erf(0.5**0.5), np.exp(2)]),
    ("normal", "[quantile(x, 0.975), quantile(exp(x), 0.5)]", [3 + 2 * stats.norm.ppf(0.975), np.exp(3)]),
    ("normal", "[pdf(x, 3), ratio(x, 3), entropy(x)]", [stats.norm.pdf(0) / 2, np.exp(0.5), LOG_2PI_E / 2 + np.log(2)]),
    ("normal", "[prior(E[x]), prior(Var[f(1)]), prior(P[x > 1])]", [1, 9, 0.5]),
    ("normal", "[E[v], Var[v[1] - v[2]], E[dot(v, v)], P[v[1] > 1 and v[2] > 0.5]]", [1, 0.5, 1, 3.25, 1 / 3]),
    ("normal", "Cov[v]", [[1, 0.5], [0.5, 1]]),
    ("normal", "E[abs(v - E[v])]", [(2 / np.pi) ** 0.5] * 2),
    ("normal", "[E[f(1)], Var[f(0) - f(1)], kl(f)]", [2 * np.exp(-0.5), 18 * (1 - np.exp(-0.5)), 2 / 9]),
    ("lines", "[Var[t], quantile(t, 0.9), P[t > s], E[t | t > 1]]", [4, 2 * np.log(10), 2 / 3, 3]),
    ("lines", "[pdf(t, -1), pdf(t, 2), kl(s), ratio(s, 1)]", [0, np.exp(-1) / 2, 0, 1]),
    ("lines", "[pdf(n, 1), P[n % 2 == 0], quantile(n, 0.8), ess(n), P[n == 0]]", [0.25, 2 / 3, 2, 3, 0.5]),
    ("plane", "[P[x > 0 and y > 0], pdf(x, 0), pdf(y, 1)]", [1 / 3, *stats.norm.pdf([0, 1])]),
    ("plane", "[entropy(x), entropy(y)]", [LOG_2PI_E / 2] * 2),
    ("gauss", "[Var[x], E[x], kl(x), entropy(x)]", [1, 4, 1, 1, np.log(2) - 3 / 8, LOG_2PI_E + np.log(2)]),
    ("gauss", "[pdf(x, [1, 1]), P[x[2] > 3]]", [1 / (4 * np.pi), stats.norm.sf(1)]),
    ("late_shape", "[E[w], multiplier(sign), count(multiplier(all))]", [2, 1, 0, 1, 3]),
]


@pytest.fixture(scope="module")
def solutions():
    return {}


@pytest.mark.parametrize(("spec", "expression", "expected"), CASES)
def test_report(solutions, spec, expression, expected):
    if spec not in solutions:
        solutions[spec] = maxentdsl.compile(SPECS[spec], data={"d": UNITS} if "data" in SPECS[spec] else {}).solve()
    np.testing.assert_allclose(solutions[spec].evaluate(expression), expected, atol=1e-7)


@pytest.mark.parametrize(
    "constraints",
    [
        "",
        "constraint: E[u.x] == 0.3",
        "constraint: E[onehot(u.g, d.g)] == [0.2, 0.3, 0.5]\nconstraint: E[u.x] >= -5",
        "constraint: E[u.x] == 0.4 soft quadratic(0.5)",
        "constraint: E[u.x] >= 2 soft exponential(1)\nconstraint: P[u.g == 1] == 0.9 soft linear(0.1)",
        "constraint: E[u.x] == 0.3\nconstraint: 0.7 <= ratio(u) <= 1.4",
        "random v in d\nconstraint: E[u.x] == E[v.x] + 0.3",
    ],
)
def test_standard_error_is_the_derivative_in_the_prior_weights(constraints):
    random = np.random.default_rng(3)
    size, step = 14, 1e-4
    x = random.normal(size=size)
    table = {"x": x - x.mean(), "y": x + random.normal(size=size), "g": np.arange(size) % 3}
    weights = random.uniform(0.8, 1.2, (2, size))
    spec = f"data d\nparam w = 0\nrandom u in d\nprior u ~ Weights(w[1, rownum(u)])\n{constraints}"
    coupled = "random v" in spec
    spec += "\nprior v ~ Weights(w[2, rownum(v)])" * coupled

    def solved(w):
        return maxentdsl.compile(spec, data={"d": table}, params={"w": w}).solve()

    base = solved(weights)
    nudges = np.eye(size)[:, None]  # a row moves in both of its distributions at once
    others = "E[u.y | u.g == 1] - E[u.y | u.g == 2], E[u.y] / E[3 + u.x]"
    moved = np.array([solved(weights * np.exp(step * each)).evaluate(f"[E[u.y], {others}]") for each in nudges])
    moved = (moved - base.evaluate(f"[E[u.y], {others}]")) / step
    errors, slopes = np.sqrt(size / (size - 1) * np.sum(moved**2, 0)), moved[:, 0]
    assert base.evaluate(f"se([E[u.y], {others}])") == pytest.approx(errors, rel=1e-3)
    assert base.evaluate("se(u.y)") == pytest.approx(errors[0], rel=1e-3)
    if not coupled:
        by_cluster = np.bincount(np.arange(size) // 5, slopes)
        expected = np.sqrt(1.5 * by_cluster @ by_cluster)
        assert base.evaluate("se([u.y, 2 * u.y], cluster = floor((rownum(u) - 1) / 5))") == pytest.approx(
            [expected, 2 * expected], rel=2e-3
        )


def test_standard_error_of_columns_far_from_zero():
    """At the prior it is the regression estimator's, from the residuals of least squares."""
    x, noise = np.random.default_rng(0).integers(-9, 10, (2, 50)).astype(float)
    residuals = noise - np.polyval(np.polyfit(x, noise, 1), x)
    table = {"x": x + 1e9, "y": x + noise + 1e9}
    solution = maxentdsl.compile("data d\nrandom u in d\nconstraint: E[u.x] == mean(d.x)", data={"d": table}).solve()
    assert solution.evaluate("se(u.y)") == pytest.approx(np.sqrt(residuals @ residuals / 49 / 50), rel=1e-5)
    mean, error = solution.evaluate("[E[u.y], se(u.y)]")
    assert solution.evaluate("se(log(E[u.y]^2))") == pytest.approx(2 * error / abs(mean), rel=1e-5)


def test_a_softmax_with_a_jump_is_split_there():
    spec = "prior w ~ Flat\nmodel m = Softmax(w * (y > 0.3) for y in interval(0, 1))\nobserve v ~ m for v in [0.1, 0.5]"
    assert maxentdsl.compile(spec).solve().evaluate("E[w]") == pytest.approx(np.log(0.3 / 0.7), abs=1e-8)


def test_a_softmax_on_a_half_line_is_the_gamma_fit():
    y = np.array([0.2, 0.9, 1.4, 3.0, 7.5])
    spec = """
        param y = 0
        prior w ~ Flat
        model m = Softmax(dot(w, [log(s), -s]) for s in interval(0, inf))
        observe v ~ m for v in y"""
    shape = optimize.brentq(lambda a: np.log(a) - special.digamma(a) - np.log(y.mean()) + np.log(y).mean(), 0.1, 10)
    solution = maxentdsl.compile(spec, params={"y": y}).solve()
    np.testing.assert_allclose(solution.evaluate("E[w]"), [shape - 1, shape / y.mean()], atol=1e-6)


REGRESSED = 'random u in 1..4\nprior u ~ Weights(1, distance = "linear")\nconstraint: E[u] == {}\n'
BESIDE = "random z in interval(0, 1)\nrandom s[i] in 0..1 for i in 1..30\n"


def regression_weights(mean):
    k = np.arange(1, 5)
    return k, (1 + (mean - k.mean()) * (k - k.mean()) / k.var()) / 4


def test_another_distance_beside_a_density_and_a_long_sum():
    (k, p), solution = regression_weights(3.2), maxentdsl.compile(REGRESSED.format(3.2) + BESIDE).solve()
    assert solution.evaluate("E[exp(u * z)]") == pytest.approx(p @ (np.expm1(k) / k))
    assert solution.evaluate("P[u + sum(s[i] for i in 1..30) > 18]") == pytest.approx(
        p @ stats.binom.sf(18 - k, 30, 0.5)
    )


def test_negative_weights_are_reported_or_refused():
    p, solution = regression_weights(3.9)[1], maxentdsl.compile(REGRESSED.format(3.9) + BESIDE).solve()
    assert p[0] < 0
    assert solution.evaluate("[pdf(u, 1), ratio(u, 1)]") == pytest.approx([p[0], 4 * p[0]])
    for report in ("draws(u, 5)", "E[exp(u * z)]", "P[u + sum(s[i] for i in 1..30) > 18]"):
        with pytest.raises(maxentdsl.SpecError, match="`u` has negative weights"):
            solution.evaluate(report)


@pytest.mark.parametrize(
    "others",
    [
        "",
        "random y in 1..2\nconstraint: E[x[1] * y] == 1.5 * mean",
        "random y in interval(0, 1)\nconstraint: E[x[1] * y] == 0.5 * mean",
    ],
)
@pytest.mark.parametrize("members", [1, 40])
def test_kl_and_ratio_where_the_prior_underflows(members, others):
    """A tilted Poisson(1) is a Poisson, and the prior's probability of 200 is 1e-375."""
    program = maxentdsl.compile(f"""
param mean = 200
random x[k] in 0..400 for k in 1..{members}
prior x[k] ~ Poisson(1) for k in 1..{members}
constraint: E[x[k]] == mean for k in 1..{members}
{others}""")
    assert program.solve().evaluate("kl(x[1])") == pytest.approx(200 * np.log(200) - 199)
    near = program.solve(params={"mean": 2})
    assert near.evaluate("[ratio(x[1], 1), ratio(x[1], 300)]") == pytest.approx([2 / np.e, 2.0**300 / np.e], rel=1e-4)


@pytest.mark.parametrize("prior", ["Poisson(1)", "Weights(x + 0.3)"])
def test_an_unconstrained_variable_has_a_kl_of_exactly_zero(prior):
    assert maxentdsl.compile(f"random x in 0..400\nprior x ~ {prior}").solve().evaluate("kl(x)") == 0
