"""The Gaussian and conjugate blocks against differences, integration and their own conic forms."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from maxentdsl.errors import SpecError, Unbounded
from maxentdsl.problem.blocks.conic import Usage
from maxentdsl.problem.blocks.conjugate.registry import CONJUGATES, conjugate
from maxentdsl.problem.blocks.gaussian import Gaussian

rng = np.random.default_rng(0)
COV = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 0.5]])
MEAN = np.array([1.0, -2.0, 0.5])
SAMPLES = {
    "Bernoulli": rng.integers(0, 2, (9, 3)).astype(float),
    "Multinomial": rng.poisson(2, (9, 3)).astype(float),
    "Poisson": rng.poisson(4, (9, 3)).astype(float),
    "Exponential": rng.exponential([1, 50, 0.1], (9, 3)),
    "Normal": rng.multivariate_normal(MEAN, COV, 9),
}
BLOCKS = {family: conjugate("m", family, SAMPLES[family], 1.5) for family in CONJUGATES}
BLOCKS |= {"no prior": Gaussian("x", 3, None), "Normal prior": Gaussian("x", 3, (MEAN, COV))}
each_block = pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)


def some_theta(block, seed=1):
    return block.start() + np.random.default_rng(seed).uniform(-0.08, 0.08, block.size)


@each_block
def test_derivatives(block):
    theta = some_theta(block)
    pairs = [(block.tilt(theta + step), block.tilt(theta - step)) for step in 1e-5 * np.eye(block.size)]
    factor = block.factor(theta)
    assert_allclose(block.tilt(theta).mean, [(up.value - down.value) / 2e-5 for up, down in pairs], atol=1e-6)
    assert_allclose(factor.T @ factor, [(up.mean - down.mean) / 2e-5 for up, down in pairs], rtol=1e-6, atol=1e-8)


@each_block
def test_the_domain_ends(block):
    assert block.tilt(np.full(block.size, 1e3 if isinstance(block, Gaussian) else -1e3)).value == np.inf


@each_block
def test_support_is_the_limit_of_the_mean(block):
    if isinstance(block, Gaussian):
        direction = some_theta(BLOCKS["no prior"])
    else:
        direction = block.statistics(SAMPLES[block.family.__name__][:6])[0].sum(axis=0)
    reached = direction @ block.tilt(1e7 * direction).mean
    assert reached <= block.support(direction) <= reached + 1e-5
    assert block.support(-direction) == np.inf
    assert block.support(0 * direction) == 0


@pytest.mark.parametrize("name", ["no prior", "Normal prior"])
@pytest.mark.parametrize("scale", [None, np.array([2.0, 0.5, 1.0])])
def test_gaussian_divergence(name, scale):
    block = BLOCKS[name]
    theta = some_theta(block)
    tilt, (mean, cov) = block.tilt(theta), block.distribution(theta)
    expected = -stats.multivariate_normal(mean, cov).entropy()
    if block.prior:
        expected += np.trace(np.linalg.solve(COV, cov)) / 2 - stats.multivariate_normal(MEAN, COV).logpdf(mean)
    assert theta @ tilt.mean - tilt.value == pytest.approx(expected)
    form = block.conic(Usage() if scale is None else Usage(magnitudes=block.moments(0 * scale, np.diag(scale**2))))
    problem = cp.Problem(cp.Minimize(form.cost), [*form.constraints, form.mean == tilt.mean])
    assert problem.solve(solver="CLARABEL") == pytest.approx(expected, abs=1e-6)


def test_gaussian_factor_survives_bad_scales():
    block, sd = Gaussian("x", 3, None), np.array([1e-3, 2.0, 1e4])
    units = block.moments(sd, np.zeros((3, 3)))
    theta = some_theta(block)
    assert_allclose(block.factor(theta / units) / units, block.factor(theta), atol=1e-13)


def test_gaussian_support_refutes_an_impossible_covariance():
    block = Gaussian("x", 3, None)
    square = np.array([0, 0, 0, -1.0, 2, 0, -1, 0, 0])  # -(x1 - x2)^2
    impossible = block.moments(np.zeros(3), np.array([[1, 1.1, 0], [1.1, 1, 0], [0, 0, 1]]))
    assert block.support(square) == 0 < square @ impossible
    assert block.support(square + np.eye(9)[0]) == block.support(square + np.eye(9)[2]) == np.inf


@pytest.mark.parametrize("family", ["Exponential", "Normal"])
def test_the_conic_form_at_a_fixed_weight_has_the_true_dual(family):
    block = BLOCKS[family]
    theta = 10 * some_theta(block)
    form, tilt = block.conic_at(theta[block.weight]), block.tilt(theta)
    problem = cp.Problem(cp.Maximize(theta @ form.mean - form.cost), form.constraints)
    assert problem.solve(solver="CLARABEL") == pytest.approx(tilt.value, abs=1e-6)
    assert_allclose(form.mean.value[1:], tilt.mean[1:], atol=1e-3)
    with pytest.raises(SpecError, match="Flat bias"):
        block.conic(Usage())
    with pytest.raises(Unbounded):
        block.conic_at(-100)


# Parameters on a grid that is even in a transformed variable: the Jeffreys measure, the log-density, the attributes.
angle = (np.arange(4000) + 0.5) * np.pi / 8000
rate = np.exp(np.linspace(-12, 6, 4000))
location, sd = (grid.ravel() for grid in np.meshgrid(np.sinh(np.linspace(-6, 6, 500)), np.exp(np.linspace(-2, 6, 300))))
p = np.sin(angle) ** 2
GRIDS = {
    "Bernoulli": ([[1], [0], [1], [1], [0]], np.ones(4000), lambda x: stats.bernoulli.logpmf(x[0], p), {"p": p}),
    "Multinomial": (
        [[1, 2], [0, 3], [2, 2], [1, 1]],
        np.ones(4000),
        lambda x: stats.binom.logpmf(x[0], x.sum(), p),
        {"p": p},
    ),
    "Poisson": ([[3], [0], [5], [2]], rate**0.5, lambda x: stats.poisson.logpmf(x[0], rate), {"rate": rate}),
    "Exponential": (
        [[3], [0.5], [5], [2]],
        np.ones(4000),
        lambda x: stats.expon.logpdf(x[0], scale=1 / rate),
        {"rate": rate, "mean": 1 / rate},
    ),
    "Normal": (
        [[-2], [0.5], [3], [1], [-1]],
        np.hypot(1, location) / sd,
        lambda x: stats.norm.logpdf(x[0], location, sd),
        {"mean": location, "sd": sd, "cov": sd**2, "precision": sd**-2},
    ),
}


@pytest.mark.parametrize("family", CONJUGATES)
def test_conjugate_models_against_integration(family):
    points, measure, logp, attributes = GRIDS[family]
    points = np.array(points, dtype=float)
    block, added = conjugate("m", family, points[:-1], 2.0), np.array([0.7, -0.4])
    statistics, log_base = block.statistics(points[-2:])
    theta = added @ statistics
    prior = measure * np.exp(2 * sum(map(logp, points[:-1])))
    tilted = prior * np.exp(added @ [logp(x) for x in points[-2:]]) / prior.sum()
    posterior, tilt = tilted / tilted.sum(), block.tilt(theta)
    assert block.tilt(0 * theta).value == 0
    assert tilt.value + added @ log_base == pytest.approx(np.log(tilted.sum()), abs=1e-7)
    assert_allclose(statistics @ tilt.mean + log_base, [posterior @ logp(x) for x in points[-2:]], rtol=1e-7)
    for name, values in attributes.items():
        assert block.attribute(theta, name).flat[0] == pytest.approx(posterior @ values, rel=1e-6)


def test_the_vector_normal_predicts_with_a_student_t():
    x, new = SAMPLES["Normal"] * [1e-3, 1, 1e4] + [5, 0, 1e8], np.array([[5.001, -1.0, 1e8]])
    (n, d), block = x.shape, conjugate("m", "Normal", x, 1.0)
    statistics, log_base = block.statistics(new)
    unit = x.std(axis=0)
    scatter = (n - 1) * np.cov((x / unit).T)
    student = stats.multivariate_t(x.mean(axis=0) / unit, scatter * (n + 1) / (n * (n - d + 1)), n - d + 1)
    expected = student.logpdf(new[0] / unit) - np.log(unit).sum()
    assert block.tilt(statistics[0]).value + log_base[0] == pytest.approx(expected, rel=1e-9)
    assert_allclose(block.attribute(block.start(), "cov"), (n - 1) * np.cov(x.T) / (n - d - 1))


def test_jeffreys_alone_is_proper_for_shares():
    assert conjugate("m", "Bernoulli", np.zeros((0, 1)), 1.0).attribute(np.array([1.0, 0]), "p") == 0.75


@pytest.mark.parametrize(
    ("family", "observations", "strength", "message"),
    [
        ("Poisson", np.zeros((0, 1)), 1, "no observations"),
        ("Exponential", [[1, 0], [2, 0]], 1, "component 2 is 0"),
        ("Normal", [[1, 2], [3, 5]], 1, "at least 3"),
        ("Normal", [[1, 0.1], [3, 0.1], [4, 0.1]], 1, "component 2 is the same"),
        ("Normal", [[1, 0.3], [2, 0.5], [4, 0.9]], 1, "collinear: component 2"),
        ("Normal", SAMPLES["Normal"], 0.1, "Raise `strength`"),
        ("Normal", np.zeros((1, 500)), 1, "from 1 to 100 components"),
        ("Poisson", [[1], [2.5]], 1, "observation 2"),
        ("Poisson", [[1]], -1, "`strength` must be"),
        ("Gamma", [[1]], 1, "no Conjugate prior for Gamma"),
    ],
)
def test_refusals(family, observations, strength, message):
    with pytest.raises(SpecError, match=message):
        conjugate("m", family, np.array(observations, dtype=float), strength)
