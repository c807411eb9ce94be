"""`predictive`, against closed forms and scipy's quadrature over the posterior that `Var` reports."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import maxentdsl

RNG = np.random.default_rng(16)
X = RNG.normal(size=400)
TABLE = {"x": X, "y": 1 + 2 * X + RNG.normal(size=400), "k": RNG.poisson(np.exp(1 + X / 2)) * 1.0}
TABLE |= {"t": RNG.gamma(2, size=400), "g": RNG.integers(1, 4, 400) * 1.0, "u": RNG.beta(2, 3, 400)}
PRIORS = "prior a ~ Normal(0, 3)\nprior b ~ Normal(0, 3)\n"


@cache
def fitted(model, outcome, rows=12, priors=PRIORS):
    text = f"data d\n{priors}model m(x) = {model}\nobserve {outcome} ~ m(r.x) for r in d"
    return maxentdsl.compile(text, data={"d": {name: each[:rows] for name, each in TABLE.items()}}).solve()


def average(solution, function, linear="a + 2 * b", lower=-np.inf):
    normal = stats.norm(*solution.evaluate(f"[E[{linear}], sqrt(Var[{linear}])]"))
    ends = max(normal.ppf(1e-80), lower), normal.isf(1e-80)
    total = integrate.quad(lambda v: normal.pdf(v) * function(v), *ends, epsabs=0, epsrel=1e-11, limit=500)[0]
    return total / normal.sf(lower)


def pair_average(solution, function):
    """Over a and b, by a product of Gauss-Hermite rules."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    root = np.linalg.cholesky(solution.evaluate("Cov[[a, b]]"))
    a, b = solution.evaluate("E[[a, b]]")[:, None] + root @ np.reshape(np.meshgrid(nodes, nodes), (2, -1))
    return np.outer(weights, weights).ravel() @ function(a, b) / weights.sum() ** 2


def test_a_normal_adds_the_variances():
    found, design = fitted("Normal(a + b * x, 0.5)", "r.y"), np.c_[np.ones(12), X[:12]]
    cov, new = np.linalg.inv(np.eye(2) / 9 + 4 * design.T @ design), np.array([[1, 2], [1, 3]])
    mean, spread = new @ cov @ (4 * design.T @ TABLE["y"][:12]), new @ cov @ new.T + np.eye(2) / 4
    own = stats.norm(mean[0], spread[0, 0] ** 0.5)
    asked = "[predictive(m(2)).mean, predictive(m(2)).sd, logp(predictive(m(2)), 4), quantile(predictive(m(2)), 0.9)]"
    assert found.evaluate(asked) == pytest.approx([own.mean(), own.std(), own.logpdf(4), own.ppf(0.9)])
    assert found.evaluate("quantile(predictive(m(2)), [0.1, 0.9])") == pytest.approx(own.ppf([0.1, 0.9]))
    assert found.evaluate("predictive(m([2, 3])).sd") == pytest.approx(np.diag(spread) ** 0.5)
    together = stats.multivariate_normal(mean, spread).logpdf([4, 7])
    assert found.evaluate("logp(predictive(m([2, 3])), [4, 7])") == pytest.approx(together)


def test_a_poisson_is_overdispersed():
    found = fitted("Poisson(log_rate = a + b * x)", "r.k")
    mean, second = average(found, np.exp), average(found, lambda v: np.exp(v) + np.exp(2 * v))
    assert found.evaluate("[predictive(m(2)).mean, predictive(m(2)).sd]") == pytest.approx(
        [mean, (second - mean**2) ** 0.5]
    )
    for y in (0, 7, 300):
        expected = np.log(average(found, lambda v, y=y: stats.poisson.pmf(y, np.exp(v))))
        assert found.evaluate(f"logp(predictive(m(2)), {y})") == pytest.approx(expected)
    for level, y in zip(
        (0.01, 0.5, 0.95), found.evaluate("quantile(predictive(m(2)), [0.01, 0.5, 0.95])"), strict=True
    ):
        below, at = (average(found, lambda v, k=k: stats.poisson.cdf(k, np.exp(v))) for k in (y - 1, y))
        assert y == round(y) and below < level <= at
    assert found.evaluate("logp(predictive(m(2)), -1)") == -np.inf


def test_a_bernoulli_far_from_the_data_and_by_component():
    found = fitted("Bernoulli(logit = a + b * x)", "r.y > 1")
    expected = [average(found, special.expit, f"a + {x} * b") for x in (-40, 0, 2)]
    assert found.evaluate("[predictive(m(x)).p for x in [-40, 0, 2]]") == pytest.approx(expected)
    assert found.evaluate("predictive(m([-40, 0, 2])).p") == pytest.approx(expected)
    both = pair_average(found, lambda a, b: special.expit(a) * special.expit(-a - b / 10))
    assert found.evaluate("exp(logp(predictive(m([0, 0.1])), [1, 0]))") == pytest.approx(both)


def test_a_rate_is_cut_off_at_zero():
    found = fitted("Exponential(a)", "r.t", 6)
    assert found.evaluate("exp(logp(predictive(m(0)), 3))") == pytest.approx(
        average(found, lambda v: v * np.exp(-3 * v), "a", 0)
    )
    middle = optimize.brentq(lambda y: average(found, lambda v: np.exp(-y * v), "a", 0) - 0.5, 0.01, 99)
    assert found.evaluate("quantile(predictive(m(0)), 0.5)") == pytest.approx(middle)
    with pytest.raises(maxentdsl.SpecError, match="does not exist, since the posterior of `rate` reaches 0"):
        found.evaluate("predictive(m(0)).mean")


@pytest.mark.parametrize(
    ("model", "outcome", "family"),
    [
        ("Normal(information = a, precision = b)", "r.y", lambda a, b: stats.norm(a / b, b**-0.5)),
        ("Gamma(a, b)", "r.t", lambda a, b: stats.gamma(a, scale=1 / b)),
        ("Beta(a, b)", "r.u", lambda a, b: stats.beta(a, b)),
    ],
)
def test_two_random_arguments(model, outcome, family):
    found = fitted(model, outcome, 400)
    mean, second = (pair_average(found, lambda a, b, k=k: family(a, b).moment(k)) for k in (1, 2))
    density = pair_average(found, lambda a, b: family(a, b).pdf(0.7))
    asked = "[predictive(m(0)).mean, predictive(m(0)).sd, exp(logp(predictive(m(0)), 0.7))]"
    assert found.evaluate(asked) == pytest.approx([mean, (second - mean**2) ** 0.5, density])
    high = found.evaluate("quantile(predictive(m(0)), 0.95)")
    assert pair_average(found, lambda a, b: family(a, b).cdf(high)) == pytest.approx(0.95)


def test_a_softmax_and_a_multinomial():
    found = fitted("Softmax((k == 2) * a + (k == 3) * b * x for k in 1..3)", "r.g")
    p = pair_average(found, lambda a, b: special.softmax(np.c_[0 * a, a, b], axis=1))
    assert found.evaluate("predictive(m(1)).p") == pytest.approx(p)
    assert found.evaluate("predictive(Multinomial(logits = [0, a, b])).p") == pytest.approx(p)
    assert found.evaluate("[exp(logp(predictive(m(x)), k)) for x in [5, 1] for k in 1..3]")[3:] == pytest.approx(p)
    assert found.evaluate("predictive(m(1)).mean") == pytest.approx(p @ [1, 2, 3])
    assert found.evaluate(f"quantile(predictive(m(1)), [{p[0] - 0.01}, {p[0] + 0.01}, 0.999])").tolist() == [1, 2, 3]


def test_many_classes_say_how_many_digits_hold():
    found = fitted("Softmax(w[k] for k in 1..8)", "r.g", 12, "prior w[k] ~ Normal(0, 1) for k in 1..8\n")
    scores = "[w[k] for k in 1..8]"
    drawn = RNG.multivariate_normal(found.evaluate(f"E[{scores}]"), found.evaluate(f"Cov[{scores}]"), 400_000)
    assert found.evaluate("predictive(m(0)).p") == pytest.approx(special.softmax(drawn, axis=1).mean(0), abs=1e-3)
    assert any("good to about" in text for text in found.warnings)


def test_a_softmax_on_an_interval():
    found = fitted("Softmax(a * y for y in interval(0, 1))", "r.u")
    density = average(found, lambda v: v * np.exp(0.3 * v) / np.expm1(v), "a")
    assert found.evaluate("exp(logp(predictive(m(0)), 0.3))") == pytest.approx(density)
    middle = found.evaluate("quantile(predictive(m(0)), 0.5)")
    assert average(found, lambda v: np.expm1(middle * v) / np.expm1(v), "a") == pytest.approx(0.5, abs=1e-4)


def test_a_tabulated_argument():
    found = maxentdsl.compile("random rate in [1, 10]\nconstraint: E[rate] == 3.7").solve()
    asked = (
        "[predictive(Poisson(rate)).sd^2, logp(predictive(Poisson(rate)), 4), quantile(predictive(Poisson(rate)), 0.9)]"
    )
    masses = stats.poisson.pmf(np.arange(40)[:, None], [1, 10]) @ [0.7, 0.3]
    assert found.evaluate(asked) == pytest.approx(
        [3.7 + 0.21 * 81, np.log(masses[4]), np.argmax(masses.cumsum() >= 0.9)]
    )


@pytest.mark.parametrize(
    ("family", "prior", "new"),
    [
        ("Poisson", "[2, 3]", "4"),
        ("Exponential", "[2, 3, 1]", "0.7"),
        ("Bernoulli", "matrix([1, 0], [1, 1])", "[0, 1]"),
        ("Multinomial", "matrix([1, 0, 2])", "[2, 1, 1]"),
        ("Normal", "[2, 3, 7, 1]", "4"),
        ("Normal", "matrix([2, 3], [7, 1], [0, 0], [1, 5])", "[4, 1]"),
    ],
)
def test_a_conjugate_prediction_is_the_evidence_of_one_observation(family, prior, new):
    text = f"prior m[k] ~ Conjugate({family}, {prior}) for k in 1..2\nobserve {new} ~ m[1]"
    found = maxentdsl.compile(text).solve()
    assert found.evaluate(f"[logp(predictive(m[k]), {new}) for k in 1..2]")[1] == pytest.approx(-found.objective)


def test_a_conjugate_normal_predicts_by_students_t():
    y = np.array([2.0, 3, 7, 1, 5])
    found = maxentdsl.compile("prior m ~ Conjugate(Normal, [2, 3, 7, 1])\nobserve 5 ~ m").solve()
    student = stats.t(5, y.mean(), y.std() * (6 / 5) ** 0.5)
    asked = "[predictive(m).mean, predictive(m).sd, quantile(predictive(m), 0.9)]"
    assert found.evaluate(asked) == pytest.approx([student.mean(), student.std(), student.ppf(0.9)])


def test_new_rows_get_their_own_bands():
    band = "predict high(r) = quantile(predictive(m(r.x)), 0.9)\npredict p(r) = predictive(m(r.x)).mean\n"
    text = f"data d\n{PRIORS}model m(x) = Poisson(log_rate = a + b * x)\n{band}observe r.k ~ m(r.x) for r in d"
    found = maxentdsl.compile(text, data={"d": TABLE}).solve()
    new = found.predict({"x": np.linspace(2, -2, 500)})
    assert new["p"][0] == pytest.approx(average(found, np.exp))
    assert average(found, lambda v: stats.poisson.cdf(new["high"][0], np.exp(v))) >= 0.9 and new["high"][-1] < 4


def test_a_plain_models_quantiles():
    found = maxentdsl.compile("random z in 1..2").solve()
    asked = [f"quantile({each}, 0.3)" for each in ("Gamma(3, 2)", "Poisson(40)", "Beta(0.2, 5)", "Bernoulli(0.6)")]
    assert list(map(found.evaluate, asked)) == pytest.approx(
        [stats.gamma.ppf(0.3, 3) / 2, stats.poisson.ppf(0.3, 40), stats.beta.ppf(0.3, 0.2, 5), 0]
    )


@pytest.mark.parametrize(
    ("model", "law"),
    [
        ("Gamma(0.02, 1e6)", stats.gamma(0.02, scale=1e-6)),
        ("Gamma(1e7, 3)", stats.gamma(1e7, scale=1 / 3)),
        ("Beta(0.1, 0.7)", stats.beta(0.1, 0.7)),
        ("Beta(4e5, 2)", stats.beta(4e5, 2)),
        ("Exponential(1e-9)", stats.expon(scale=1e9)),
        ("Poisson(0.001)", stats.poisson(0.001)),
        ("Poisson(3e6)", stats.poisson(3e6)),
        ("Bernoulli(0.5)", stats.bernoulli(0.5)),
    ],
)
def test_quantiles_far_in_the_tails(model, law):
    levels = [1e-5, 0.01, 0.3, 0.5, 0.9, 0.99999]
    found = maxentdsl.compile("random z in 1..2").solve().evaluate(f"quantile({model}, {levels})")
    assert found == pytest.approx(law.ppf(levels), rel=1e-8, abs=0)


def test_no_rows_and_missing_ones():
    band = "predict high(r) = quantile(predictive(m(r.x)), 0.9)\npredict sd(r) = predictive(m(r.x)).sd\n"
    text = f"data d\n{PRIORS}model m(x) = Poisson(log_rate = a + b * x)\n{band}observe r.k ~ m(r.x) for r in d"
    found = maxentdsl.compile(text, data={"d": TABLE}).solve()
    for rows in ([], [np.nan], [np.nan, 1.0]):
        new = found.predict({"x": np.array(rows)})
        assert np.isnan([new["high"], new["sd"]]).tolist() == [np.isnan(rows).tolist()] * 2


def test_a_matrix_outcome_is_taken_jointly():
    found, slopes = fitted("Normal(a + b * x, 0.5)", "r.y"), np.array([[1, 0], [0, 1], [2, 0], [0, 2]])
    mean, cov = slopes @ found.evaluate("E[[a, b]]"), slopes @ found.evaluate("Cov[[a, b]]") @ slopes.T
    expected = stats.multivariate_normal(mean, cov + np.eye(4)).logpdf([1, 0, 0, 1])
    assert found.evaluate("logp(predictive(Normal(outer([1, 2], [a, b]), 1)), eye(2))") == pytest.approx(expected)


def test_a_remote_pole_is_left_out():
    found = fitted("Exponential(a + 0 * x)", "r.t", rows=30, priors="prior a ~ Flat\n")
    expected = average(found, np.reciprocal, "a", lower=found.evaluate("E[a]") / 5)
    assert found.evaluate("predictive(m(1)).mean") == pytest.approx(expected)


def test_a_softmaxs_quantile_at_a_step_in_many_rows():
    spec = "data t\nreport q = [quantile(Softmax(0 * y for y in 1..r.n), 0.3) for r in t]"
    sizes = np.tile([10, 20], 20_000)
    assert (maxentdsl.compile(spec, data={"t": {"n": sizes}}).solve().reports["q"] == 3 * sizes // 10).all()


def test_a_softmaxs_quantile_in_no_rows():
    spec = "report q = [quantile(Softmax(y for y in 1..n), 0.3) for n in 1..0]"
    assert len(maxentdsl.compile(spec).solve().reports["q"]) == 0
