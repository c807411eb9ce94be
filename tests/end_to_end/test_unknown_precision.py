"""Normal observations with an unknown precision, where they are many or far from 0."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import maxentdsl
from maxentdsl.semantics.affine import sufficient_statistics as pooling

each_solver = pytest.mark.parametrize("solver", ["auto", "clarabel"])


def sample(n, d, offset=0.0):
    rng = np.random.default_rng(n + d)
    x, weight = rng.normal(size=n), rng.uniform(0.5, 2, n)
    y = rng.normal(size=(n, d)) @ (np.eye(d) + 0.2) + np.outer(x, np.arange(d) - 1) + offset
    return {"x": x, "weight": weight, "group": np.arange(n) % 2} | {f"y{k}": y[:, k] for k in range(d)}, y


def head(d):
    return f"data t\nfeature y(r) = [{', '.join(f'r.y{k}' for k in range(d))}]\n"


@each_solver
@pytest.mark.parametrize(("n", "d", "offset"), [(200, 2, 1e6), (20_000, 10, 0), (3_000, 4, -1e6)])
def test_weighted_regression_is_least_squares(n, d, offset, solver):
    table, y = sample(n, d, offset)
    spec = f"""
random a in reals({d})
random b in reals({d})
random S in symmetric({d})
prior a ~ Flat
prior b ~ Flat
prior S ~ Flat
model m(x) = Normal(information = a + b * x, precision = S)
observe y(r) ~ m(r.x) weight r.weight for r in t
report mean = m(1).mean
report cov = m(1).cov
"""
    solution = maxentdsl.compile(head(d) + spec, data={"t": table}).solve(solver=solver)
    design, weight = np.c_[np.ones(n), table["x"]], table["weight"]
    coefficients = np.linalg.lstsq(design * weight[:, None] ** 0.5, (y - offset) * weight[:, None] ** 0.5)[0]
    residuals = y - offset - design @ coefficients
    cov = residuals.T * weight @ residuals / weight.sum()
    assert_allclose(np.array(solution.reports["mean"]) - offset, coefficients.sum(0), atol=1e-6)
    assert_allclose(solution.reports["cov"], cov, atol=1e-6)
    assert_allclose(solution.objective, -weight @ stats.multivariate_normal(cov=cov).logpdf(residuals), rtol=1e-8)


@each_solver
def test_a_scalar_far_from_zero(solver):
    table, y = sample(200, 1, 1e8)
    spec = """
data t
prior h ~ Flat
prior p ~ Flat
model m = Normal(information = h, precision = p)
observe r.y0 ~ m for r in t
report fit = [m.mean - 1e8, m.sd]
"""
    solution = maxentdsl.compile(spec, data={"t": table}).solve(solver=solver)
    assert_allclose(solution.reports["fit"], [(y - 1e8).mean(), y.std()], atol=1e-6)


def test_a_precision_for_each_group_about_a_known_mean():
    table, y = sample(20_000, 10)
    spec = """
random S[g] in symmetric(10) for g in 0..1
prior S[g] ~ Flat for g in 0..1
observe y(r) ~ Normal(mean = [r.x for k in 1..10], precision = S[r.group]) for r in t
report S1 = E[S[1]]
"""
    residuals = (y - table["x"][:, None])[1::2]
    solution = maxentdsl.compile(head(10) + spec, data={"t": table}).solve()
    assert_allclose(np.linalg.inv(solution.reports["S1"]), residuals.T @ residuals / len(residuals), atol=1e-6)


@pytest.mark.parametrize("information", ["[dot(w, [1, r.x]), c, c * r.x]", "f(floor(r.x)) + c"])
def test_pooling_keeps_the_estimate_and_its_variance(information, monkeypatch):
    spec = f"""
prior w ~ Normal(0, 1)
prior c ~ Normal(0, 2)
prior f ~ GP(rbf(1), values = reals(3))
random S in symmetric(3)
prior S ~ Normal(0, 1)
observe y(r) ~ Normal(information = {information}, precision = S * (1 + r.group)) weight r.weight for r in t
constraint: E[S[1, 2]] == 0
report all = [E[c], Var[c], E[S[1, 3]], Var[S[1, 1]], E[f(0.5)], E[w]]
"""
    answers = []
    for threshold in (1, 2**60):
        monkeypatch.setattr(pooling, "POOLED_FROM", threshold)
        solution = maxentdsl.compile(head(3) + spec, data={"t": sample(200, 3)[0]}).solve()
        answers.append([solution.objective, *solution.reports["all"]])
    assert_allclose(*answers, rtol=1e-6, atol=1e-8)
