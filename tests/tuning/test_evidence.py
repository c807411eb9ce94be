"""`evidence()` against closed forms, and against Laplace's method by hand."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import maxentdsl
from maxentdsl.solve.gaussian_evidence import gaussian_evidence

RNG = np.random.default_rng(15)
X = RNG.normal(size=30)
Y = 1 + 2 * X + RNG.normal(size=30)
TABLE = {"x": X, "y": Y, "up": (Y > 1) * 1.0, "k": RNG.poisson(3, 30) * 1.0, "t": RNG.gamma(2, size=30)}
TABLE |= {"g": np.arange(30) % 3 + 1.0, "u": RNG.beta(2, 3, 30)}


def evidence(text, own=None, **table):
    return maxentdsl.compile(f"data d\n{text}", data={"d": own or TABLE | table}).solve().evaluate("evidence()")


@pytest.mark.parametrize("shift", [0, 2000])
def test_a_linear_model(shift):
    design = np.c_[np.ones(30), X + shift] * [3, 0.5]
    cov = design @ design.T + 0.64 * np.eye(30)
    text = "prior a ~ Normal(1, 3)\nprior b ~ Normal(0, 0.5)\nobserve r.y ~ Normal(a + b * r.x, 0.8) for r in d"
    assert evidence(text, x=X + shift) == pytest.approx(stats.multivariate_normal(np.ones(30), cov, True).logpdf(Y))


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e6, 0), (1, 1e6)])
def test_a_flat_prior_is_the_density_one(unit, shift):
    design = np.c_[np.ones(30), X]
    misses = Y - design @ np.linalg.lstsq(design, Y)[0]
    volume = np.log(2 * np.pi) - np.linalg.slogdet(design.T @ design)[1] / 2 - np.log(unit)
    text = "prior a ~ Flat\nprior b ~ Flat\nobserve r.y ~ Normal(a + b * r.x, 1) for r in d"
    assert evidence(text, x=X * unit + shift) == pytest.approx(stats.norm.logpdf(misses).sum() + volume, abs=1e-7)


KERNELS = {
    "rbf(0.7)": lambda d: np.exp(-((d / 0.7) ** 2) / 2),
    "matern32(2)": lambda d: (1 + 3**0.5 * d / 2) * np.exp(-(3**0.5) * d / 2),
    "periodic(0.8, 1.5)": lambda d: np.exp(-2 * np.sin(np.pi * d / 1.5) ** 2 / 0.64),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_gaussian_process_with_a_trend(kernel):
    cov = 4 * KERNELS[kernel](np.abs(X[:, None] - X)) + np.outer(X, X) + 0.25 * np.eye(30)
    text = f"prior f ~ GP({kernel}, sd = 2)\nprior b ~ Normal(0, 1)\n"
    text += "observe r.y ~ Normal(f(r.x) + b * r.x, 0.5) for r in d"
    assert evidence(text) == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(Y), abs=1e-7)


def test_a_nearly_noiseless_season_repeats():
    days = np.arange(730000.0, 730060)
    text = "data d\nprior f ~ GP(periodic(1, 7.3))\nobserve r.y ~ Normal(f(r.x), 1e-7) for r in d"
    found = maxentdsl.compile(text, data={"d": {"x": days, "y": np.sin(2 * np.pi * days / 7.3)}}).solve()
    assert found.evaluate("E[f(3.3)]") == pytest.approx(np.sin(2 * np.pi * 3.3 / 7.3), abs=1e-6)


def test_a_periodic_kernel_of_a_vector_is_refused():
    with pytest.raises(maxentdsl.SpecError, match="`periodic` takes one number"):
        evidence("prior f ~ GP(periodic(1, 2))\nobserve r.y ~ Normal(f([r.x, r.t]), 1) for r in d")


LOG_LIKELIHOODS = {
    "r.up ~ Bernoulli(logit = a + b * r.x)": lambda a, b: stats.bernoulli(special.expit(a + b * X)).logpmf(Y > 1),
    "r.k ~ Poisson(log_rate = a + b * r.x) weight 2": lambda a, b: (
        2 * stats.poisson(np.exp(a + b * X)).logpmf(TABLE["k"])
    ),
    "r.t ~ Gamma(a, b)": lambda a, b: stats.gamma(a, scale=1 / b).logpdf(TABLE["t"]),
    "r.t ~ Exponential(a + b * r.u)": lambda a, b: stats.expon(scale=1 / (a + b * TABLE["u"])).logpdf(TABLE["t"]),
    "r.u ~ Beta(a, b)": lambda a, b: stats.beta(a, b).logpdf(TABLE["u"]),
    "r.y ~ Normal(information = a, precision = b)": lambda a, b: stats.norm(a / b, b**-0.5).logpdf(Y),
    "r.g ~ Softmax(k * a + (k == 2) * b * r.x for k in 1..3)": lambda a, b: special.log_softmax(
        np.c_[0 * X + a, 2 * a + b * X, 0 * X + 3 * a], axis=1
    )[np.arange(30), np.arange(30) % 3],
}


@pytest.mark.parametrize("observed", LOG_LIKELIHOODS)
def test_laplaces_method_for_each_family(observed):
    def cost(w):
        return -LOG_LIKELIHOODS[observed](*w).sum() - stats.norm(1, 2).logpdf(w).sum()

    mode = optimize.minimize(cost, [1, 1], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13}).x
    steps = 2e-4 * np.eye(2)
    hessian = [
        [cost(mode + a + b) - cost(mode + a - b) - cost(mode - a + b) + cost(mode - a - b) for a in steps]
        for b in steps
    ]
    expected = np.log(2 * np.pi) - cost(mode) - np.linalg.slogdet(np.array(hessian) / 16e-8)[1] / 2
    text = f"prior a ~ Normal(1, 2)\nprior b ~ Normal(1, 2)\nobserve {observed} for r in d"
    assert evidence(text) == pytest.approx(expected, abs=2e-5)


def test_a_conjugate_model_beside_an_unobserved_constraint():
    k, shape = TABLE["k"], 5.5
    expected = special.gammaln(shape + k.sum()) - (shape + k.sum()) * np.log(32) - special.gammaln(k + 1).sum()
    text = "prior m ~ Conjugate(Poisson, [2, 3])\nobserve r.k ~ m for r in d\nrandom z in 1..6\nconstraint: E[z] == 5"
    assert evidence(text) == pytest.approx(expected - special.gammaln(shape) + shape * np.log(2))


def test_twenty_thousand_intercepts_stay_sparse():
    y, groups = RNG.normal(size=(20_000, 2)), np.repeat(np.arange(1.0, 20_001), 2)
    text = "prior a[g] ~ Normal(0, 2) for g in 1..20000\nprior b ~ Flat\nobserve r.y ~ Normal(a[r.g] + b, 1) for r in d"
    expected = (
        stats.multivariate_normal(cov=4 + np.eye(2)).logpdf(y - y.mean()).sum() + np.log(2 * np.pi * 4.5 / 20_000) / 2
    )
    assert evidence(text, own={"y": y.ravel(), "g": groups}) == pytest.approx(expected, abs=1e-5)


def test_crossed_effects():
    y, (g, h) = RNG.normal(size=1500), RNG.integers(1, 701, (2, 1500))
    text = "prior a[g] ~ Normal(0, 2) for g in 1..700\nprior b[g] ~ Normal(0, 1) for g in 1..700\n"
    cov = 4 * (g[:, None] == g) + (h[:, None] == h) + np.eye(1500)
    expected = -(np.linalg.slogdet(2 * np.pi * cov)[1] + y @ np.linalg.solve(cov, y)) / 2
    found = evidence(text + "observe r.y ~ Normal(a[r.g] + b[r.h], 1) for r in d", own={"y": y, "g": g, "h": h})
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prior a ~ Flat\nobserve 1 ~ Normal(a, 1)\nconstraint low: E[a] <= 5", "the constraint `low` acts on `a`"),
        ("prior a ~ Flat\nobserve 1 ~ Normal(a, 1)\nreward E[a]", "the `reward` on line 4 acts on `a`"),
        ("prior a ~ Flat\nprior b ~ Flat\nobserve 1 ~ Normal(a + b, 1)", "infinite"),
        ("random a in 1..6", "no `observe` makes any"),
    ],
)
def test_where_there_is_none(text, cause):
    with pytest.raises((maxentdsl.SpecError, maxentdsl.Unbounded), match=cause):
        evidence(text)


@pytest.mark.parametrize(("kernel", "rows"), [("rbf(0.7)", 30), ("matern32(2)", 450)])
@pytest.mark.parametrize("trend", ["Flat", "Normal(0, 3)"])
def test_the_closed_form_that_ranks_candidates(kernel, rows, trend):
    x, y = RNG.normal(size=(2, rows))
    cov = 4 * KERNELS[kernel](np.abs(x[:, None] - x)) + 0.25 * np.eye(rows)
    text = f"data d\nprior f ~ GP({kernel}, sd = 2)\nprior b ~ {trend}\n"
    text += "\n".join(f"observe r.y ~ Normal(1 + f(r.x) + b * r.x, 0.5) for r in d where r.y {k} 0" for k in "<>")
    program, sd = maxentdsl.compile(text, data={"d": {"x": x, "y": y}}), 1e3 if trend == "Flat" else 3
    cov += sd**2 * np.outer(x, x)
    expected = -(np.linalg.slogdet(2 * np.pi * cov)[1] + (y - 1) @ np.linalg.solve(cov, y - 1)) / 2
    expected += np.log(sd * (2 * np.pi) ** 0.5) * (trend == "Flat")
    assert gaussian_evidence(program._job.compiled.assembly.problem) == pytest.approx(expected, abs=1e-4)
    assert program.solve().evaluate("evidence()") == pytest.approx(expected, abs=1e-4)


def test_a_flat_matrix_has_the_density_one_in_its_distinct_entries():
    text = "random S in symmetric(2)\nprior S ~ Flat\nobserve [1, 2, 3] ~ Normal([S[1, 1], S[1, 2], S[2, 2]], 1)"
    assert evidence(text) == pytest.approx(0, abs=1e-9)


def test_curved_terms_matter_only_where_they_act_on_the_observed():
    text = "prior a ~ Normal(0, 1)\nobserve 1 ~ Normal(a, 1)\n"
    aside = "random f in 1..6\nconstraint: Var[f] >= 4\nconstraint: kl(f) <= 3"
    assert evidence(text + aside) == pytest.approx(stats.norm.logpdf(1, 0, 2**0.5))
    with pytest.raises(maxentdsl.SpecError, match="acts on `a`"):
        evidence(text + "reward logp(Poisson(log_rate = a), 3)")
