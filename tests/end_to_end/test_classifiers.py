"""Seeded random classifiers beside scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.svm import SVC, LinearSVC, OneClassSVM

import maxentdsl

HEAD = """
    data train
    param C = 1
    feature x(r) = [r.a, r.b, r.c]
"""
KERNELS = {
    "linear()": {"kernel": "linear"},
    "rbf(2)": {"kernel": "rbf", "gamma": 1 / 8},
    "rbf(0.5)": {"kernel": "rbf", "gamma": 2},
    "poly(2)": {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 1},
}

pytestmark = pytest.mark.parametrize("seed", range(3))


def sample(seed, classes=2):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=120)
    return random.normal(size=(120, 3)) + random.normal(size=(classes, 3))[y], y, random.normal(size=(20, 3))


def table(x, **more):
    return dict(zip("abc", x.T, strict=True), **more)


def fit(spec, x, y, cost):
    return maxentdsl.compile(HEAD + spec, data={"train": table(x, y=y)}, params={"C": cost}).solve()


@pytest.mark.parametrize("kernel", KERNELS)
def test_svm(seed, kernel):
    (x, y, new), cost = sample(seed), 3.0 ** (seed - 1)
    spec = f"""
    prior f ~ GP({kernel})
    prior b ~ Flat
    constraint margin: E[(2 * t.y - 1) * (f(x(t)) + b)] >= 1 for t in train soft linear(C)
    predict score(r) = E[f(x(r)) + b]
    """
    peer = SVC(C=cost, tol=1e-9, **KERNELS[kernel]).fit(x, y)
    assert_allclose(fit(spec, x, y, cost).predict(table(new))["score"], peer.decision_function(new), atol=2e-4)


def test_multiclass_svm(seed):
    (x, y, _), cost = sample(seed, 4), 0.3
    spec = """
    prior w[k] ~ Normal(0, 1) for k in 0..3
    feature L(r, k) = dot(w[k], x(r))
    constraint: E[L(t, t.y)] >= 1 + max(E[L(t, k)] for k in 0..3 where k != t.y) for t in train soft linear(C)
    report weights = [E[w[k]] for k in 0..3]
    """
    peer = LinearSVC(
        C=cost, multi_class="crammer_singer", fit_intercept=False, tol=1e-9, max_iter=10**6, random_state=0
    )
    assert_allclose(fit(spec, x, y, cost).reports["weights"], peer.fit(x, y).coef_, atol=1e-5)


@pytest.mark.parametrize("nu", [0.07, 0.31, 0.62])
def test_novelty_and_the_nu_property(seed, nu):
    x, y, new = sample(seed)
    spec = """
    prior f ~ GP(rbf(2))
    prior level ~ Flat
    constraint usual: E[f(x(t)) - level] >= 0 for t in train soft linear(1)
    reward C * count(train) * E[level]
    predict score(r) = E[f(x(r)) - level]
    """
    solution, peer = fit(spec, x, y, nu), OneClassSVM(nu=nu, tol=1e-9, **KERNELS["rbf(2)"]).fit(x)
    assert_allclose(solution.predict(table(new))["score"], peer.decision_function(new), atol=1e-4)
    outside, supporting = solution.predict(table(x))["score"] < -1e-7, solution.evaluate("multiplier(usual)") > 0
    assert outside.mean() <= nu <= supporting.mean()
