"""Kernels against scikit-learn, and a process's factor and predictions against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as sk

from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks import process as module
from maxentdsl.problem.blocks.process import KernelSpace, Process
from maxentdsl.problem.kernels import KERNELS

rbf, matern32, matern52, linear, poly = (KERNELS[name] for name in ("rbf", "matern32", "matern52", "linear", "poly"))
PAIRS = {
    "rbf": (rbf(1.5), sk.RBF(1.5)),
    "short rbf": (rbf(0.2), sk.RBF(0.2)),
    "matern32": (matern32(2.0), sk.Matern(2.0, nu=1.5)),
    "matern52": (matern52(2.0), sk.Matern(2.0, nu=2.5)),
    "linear": (linear(), sk.DotProduct(0)),
    "poly": (poly(3.0), sk.DotProduct(1) ** 3),
    "explicit": (
        (linear() * poly(1.0) + poly(2.0)).scaled(3),
        3 * (sk.DotProduct(0) * sk.DotProduct(1) + sk.DotProduct(1) ** 2),
    ),
    "mixed": (
        rbf(1.0) * linear() + matern32(3.0).scaled(2),
        sk.RBF(1.0) * sk.DotProduct(0) + 2 * sk.Matern(3.0, nu=1.5),
    ),
}


def points(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


@pytest.mark.parametrize("d", [1, 2, 7])
@pytest.mark.parametrize("name", PAIRS)
def test_values(name, d):
    ours, theirs = PAIRS[name]
    a, b = points(30, d), points(30, d, 1)
    assert_allclose(ours.matrix(a, b), theirs(a, b), rtol=1e-11, atol=1e-13)
    assert_allclose(ours.matrix(a, b[:1]), theirs(a, b[:1]), rtol=1e-11, atol=1e-13)
    assert_allclose(ours.paired(a, b), np.diag(theirs(a, b)), rtol=1e-11, atol=1e-13)
    assert_allclose(ours.diagonal(a), theirs.diag(a))


def test_a_length_for_each_component():
    a = points(9, 2)
    assert_allclose(rbf((1.0, 3.0)).matrix(a, a), sk.RBF([1.0, 3.0])(a))
    with pytest.raises(SpecError, match="3 lengths, but its input has 2"):
        rbf((1.0, 2.0, 3.0)).matrix(a, a)


@pytest.mark.parametrize("d", [1, 2, 7])
def test_an_offset_changes_nothing(d):
    a = np.round(points(20, d) * 8) / 8
    assert_allclose(rbf(0.7).matrix(a + 2.0**40, a + 2.0**40), sk.RBF(0.7)(a), atol=1e-13)


def test_kernels_are_values():
    assert len({rbf(1.0) + linear(), rbf(1.0) + linear(), matern32(1.0) + linear(), rbf(1.0) * linear()}) == 3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rbf(0.0), "must be positive"),
        (lambda: matern32((1.0, np.nan)), "must be positive"),
        (lambda: poly(2.5), "whole number"),
        (lambda: poly((1.0, 2.0)), "whole number"),
        (lambda: rbf(), r"rbf\(length\)"),
        (lambda: linear(1.0), r"linear\(\)"),
        (lambda: linear().scaled(-1), "positive number"),
        (lambda: KernelSpace(poly(40.0), points(5, 1) * 1e9).features, "not finite"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(SpecError, match=message):
        build()


@pytest.mark.parametrize(("n", "d"), [(40, 1), (300, 1), (300, 3)])
@pytest.mark.parametrize("name", PAIRS)
def test_regression_matches_the_dense_formulas(name, n, d):
    ours, theirs = PAIRS[name]
    x, new, y = points(n, d), points(12, d, 1), points(n, 1, 2)[:, 0]
    process = Process("f", KernelSpace(ours, x))
    features, gram, cross = process.space.features, theirs(x), theirs(new, x)
    assert_allclose(features @ features.T, gram, atol=3e-12 * gram.max())

    theta = np.linalg.solve(gram + np.eye(n), y)
    primal, dual = process.fit(features.T @ theta, theta, process.factor()), process.fit_dual(theta, gram @ theta)
    restored = Process("f", KernelSpace(ours, np.zeros((0, 0))))
    for fit in (primal, dual):
        assert_allclose(restored.predict(fit, new), cross @ theta, atol=1e-5)
        assert fit.divergence == pytest.approx(theta @ gram @ theta / 2)

    phi = restored.coordinates(primal, new)
    posterior = phi @ np.linalg.solve(np.eye(phi.shape[1]) + features.T @ features, phi.T)
    expected = theirs(new) - cross @ np.linalg.solve(gram + np.eye(n), cross.T)
    for other in (np.arange(12), np.roll(np.arange(12), 1)):
        covariance = posterior[np.arange(12), other] + restored.residual_covariance(primal, new, new[other])
        assert_allclose(covariance, expected[np.arange(12), other], atol=1e-5)
    assert (restored.residual_covariance(primal, x, x) >= 0).all()


def test_a_process_without_inputs_is_its_prior():
    process = Process("f", KernelSpace(poly(2.0), np.zeros((0, 0))))
    fit, new = process.fit(np.zeros(0), np.zeros(0), process.factor()), np.array([[1.0, 2.0]])
    assert process.predict(fit, new) == 0
    assert process.residual_covariance(fit, new, new) == 36


def test_past_the_limit_only_a_low_rank_is_factored(monkeypatch):
    monkeypatch.setattr(module, "MAX_FULL_RANK", 100)
    monkeypatch.setattr(module, "MAX_ENTRIES", 100**2)
    assert KernelSpace(rbf(3.0), points(300, 1)).features.shape[1] < 20
    with pytest.raises(SpecError, match="300 distinct inputs needs more than 33"):
        _ = KernelSpace(rbf(1.0), points(300, 5)).features


@pytest.mark.parametrize("name", PAIRS)
def test_a_finer_factor_is_one_of_the_same_kernel(name):
    ours, theirs = PAIRS[name]
    x = points(30, 2)
    factor = KernelSpace(ours, x).finer.factor
    assert_allclose(factor.features @ factor.features.T, theirs(x), atol=1e-13 * theirs(x).max())
    assert_allclose(factor.basis.at(x), factor.features, atol=1e-12 * np.abs(factor.features).max())
