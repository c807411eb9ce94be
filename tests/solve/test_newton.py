import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from solve.solver_cases import between, classes, moments, regression, tabulated, term

from maxentdsl.arrays import staggered
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.protocol import NormalMean
from maxentdsl.problem.costs.penalties import Exponential, Linear, Quadratic
from maxentdsl.problem.families.counts import BernoulliLikelihood
from maxentdsl.problem.families.normal_costs import LocationLikelihood, MatrixLikelihood, ScalarLikelihood
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Divergent, Refuted, Stalled

DIE = np.arange(1.0, 7)


def run(problem):
    return newton(problem, Settings())


def theta_of(outcome):
    return next(iter(outcome.point.thetas.values()))


def coefficients(outcome):
    return np.concatenate(list(outcome.point.means.values()))


def logistic(x, y):
    return regression(x, BernoulliLikelihood(y, np.ones(len(y))))


@pytest.mark.parametrize(("seed", "outcomes"), [(0, 50), (1, 50), (2, 100_000)])
def test_multipliers_are_recovered_whatever_the_units(seed, outcomes):
    random = np.random.default_rng(seed)
    units, log_prior = 10 ** random.uniform(-8, 8, 4), random.normal(size=outcomes)
    features, theta = random.normal(size=(4, outcomes)) * units[:, None], random.normal(size=4) / units / 2
    outcome = run(moments(tabulated(features, log_prior), features @ softmax(log_prior + theta @ features)))
    assert theta_of(outcome) * units == pytest.approx(theta * units, abs=1e-7)


def test_ten_power_moments():
    x = np.linspace(0, 1, 500)
    features = x ** np.arange(1, 11)[:, None]
    truth = softmax(np.polynomial.Chebyshev(np.cos(np.arange(11)), domain=[0, 1])(x) / 2)
    found = softmax(theta_of(run(moments(tabulated(features), features @ truth))) @ features)
    assert np.abs(found - truth).sum() < 1e-6


def test_a_prior_of_1e_minus_300_is_overcome():
    log_prior = np.array([0, -300, -690, -5])
    outcome = run(moments(tabulated(np.eye(4), log_prior), 0.25))
    assert softmax(log_prior + theta_of(outcome)) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("kind", "slope"),
    [(Linear, lambda v: 0.5), (Quadratic, lambda v: v / 0.25), (Exponential, lambda v: 0.5 - 1 / v)],
)
def test_a_soft_multiplier_is_the_slope_of_the_penalty(kind, slope):
    outcome = run(moments(tabulated(DIE), 9, np.inf, kind(np.array([0.5]))))
    expected = brentq(lambda theta: theta - slope(9 - DIE @ softmax(theta * DIE)), 0, 50)
    assert theta_of(outcome) == pytest.approx([expected])


@pytest.mark.parametrize("target", [6, 6 + 1e-15, 1])
def test_a_target_on_the_boundary_is_solved_on_its_face(target):
    outcome = run(moments(tabulated(DIE), target))
    assert outcome.certificate.objective == pytest.approx(np.log(6), abs=1e-14)
    assert "c[0]: the target is on the boundary" in outcome.warnings[0]


def test_a_zero_share_is_exact_and_named_but_a_tiny_one_is_kept():
    outcome = run(moments(tabulated(np.eye(3)), [0.7, 0, 0.3]))
    assert coefficients(outcome)[1] == 0
    assert outcome.warnings[0].startswith("c[1]:")
    outcome = run(moments(tabulated(np.eye(3)), [0.7, 1e-12, 0.3 - 1e-12]))
    assert coefficients(outcome)[1] == pytest.approx(1e-12, rel=1e-3, abs=0)
    assert not outcome.warnings


@pytest.mark.parametrize("outlier", [1e9, 4e15, 1e20])
@pytest.mark.parametrize("target", [3.0, 4.0])
def test_a_far_outlier_is_no_boundary(outlier, target):
    values = np.append(DIE, outlier)
    outcome = run(moments(tabulated(values), target))
    found = softmax(theta_of(outcome) * values)
    bulk = min(brentq(lambda theta: DIE @ softmax(theta * DIE) - target, -1, 1), 0)  # the outlier supplies any excess
    assert found @ values == pytest.approx(target, abs=1e-4)
    assert found[:6] == pytest.approx(softmax(bulk * DIE), abs=1e-6)
    assert not outcome.warnings


@pytest.mark.parametrize(
    "problem",
    [
        moments(tabulated(DIE), 6.000001),
        moments(tabulated(np.eye(3)), [0.5, 0.3, 0.202]),
        moments(tabulated([DIE, DIE**2]), [4.5, -np.inf], [np.inf, 20]),
        moments(tabulated(DIE, ratio=(0.5, 1.5)), 4.26),
        moments(Gaussian("x", 1), [2, 1]),
    ],
)
def test_an_unreachable_target_is_refuted(problem):
    assert isinstance(run(problem), Refuted)


def test_a_constant_feature_is_harmless():
    outcome = run(moments(tabulated([DIE, np.full(6, 0.1 + 0.2)]), [4.5, 0.3]))
    assert theta_of(outcome) == pytest.approx([brentq(lambda t: DIE @ softmax(t * DIE) - 4.5, 0, 1), 0])


def test_a_badly_scaled_covariance_is_completed():
    x = Gaussian("x", 3)
    given = [0, 0, 0, 1e-6, 0.0016, 4, -1e4, 1e8]
    outcome = run(Problem((x,), (term({x: np.delete(np.eye(9), 5, axis=0)}, between(given, given)),)))
    assert coefficients(outcome)[5] == pytest.approx(0.0016 * -1e4 / 4)


def test_an_unlimited_variance_is_unbounded():
    x = Gaussian("x", 2)
    outcome = run(Problem((x,), (term({x: [0, 0, 1, -2, 1]}, between(1, 1)),)))
    assert isinstance(outcome, Divergent)
    assert "variance" in outcome.cause


@pytest.mark.parametrize(("rows", "columns"), [(100, 3), (70_000, 39)])
def test_logistic_regression_matches_scikit_learn(rows, columns):
    x, y = classes(0, rows, columns, noise=5)
    reference = LogisticRegression(C=np.inf, tol=1e-10).fit(x, y)
    expected = np.append(reference.coef_, reference.intercept_)
    assert coefficients(run(logistic(x, y))) == pytest.approx(expected, abs=1e-6)


def test_separation_is_unbounded_even_if_partial():
    x, y = classes(0, 100, 3, noise=3)
    for problem in (logistic(*classes(0, 100, 3, noise=0)), logistic(np.c_[x, (y > 0) & (x[:, 0] > 1)], y)):
        outcome = run(problem)
        assert isinstance(outcome, Divergent)
        assert "seen has no maximum" in outcome.cause


def test_collinear_flat_unknowns_take_the_smallest_norm():
    x, y = classes(0, 50, 2)
    x = np.c_[x, x @ [1, 3], np.ones(50)]
    outcome = run(regression(x, LocationLikelihood(y, np.ones(50), 0.0)))
    assert coefficients(outcome) == pytest.approx(np.linalg.lstsq(np.c_[x, np.ones(50)], y)[0])


@pytest.mark.parametrize(("origin", "degree"), [(1.7e9, 1), (2000, 3)])
def test_nearly_collinear_columns_are_told_apart(origin, degree):
    t = np.arange(30.0)
    y = np.sin(t / 5)
    outcome = run(regression(np.vander(origin + t, degree + 1)[:, :-1], LocationLikelihood(y, np.ones(30), 0.0)))
    assert outcome.certificate.objective == pytest.approx(np.polyfit(t, y, degree, full=True)[1][0] / 2, rel=1e-6)


def test_a_precision_is_fitted_or_has_no_maximum():
    both = NormalMean("both", 2, flat=True)

    def scalar(y):
        return run(
            Problem((both,), (term({both: np.tile(np.eye(2), (3, 1))}, ScalarLikelihood(y, np.ones(3), False)),))
        )

    y = np.array([1.0, 2, 4])
    assert coefficients(scalar(y)) == pytest.approx([y.mean() / y.var(), 1 / y.var()])
    assert isinstance(scalar(np.full(3, 2.0)), Divergent)
    five = NormalMean("five", 5, flat=True)
    on_a_line = MatrixLikelihood(np.outer(y, [1, 2]) + 1, np.ones(3), False)
    rows = np.tile(np.eye(5)[[0, 1, 2, 3, 3, 4]], (3, 1))
    assert isinstance(run(Problem((five,), (term({five: rows}, on_a_line),))), Divergent)


def test_the_deadline_and_progress_are_honoured():
    problem, lines = moments(tabulated(DIE), 4.5), []
    assert isinstance(newton(problem, Settings(deadline=0)), Stalled)
    assert newton(problem, Settings(progress=lines.append)).iterations == len(lines) - 1


@pytest.mark.parametrize("kinds", [2, 5, 6, 10])
def test_a_sample_meets_every_kind_of_row_where_the_kinds_take_turns(kinds):
    rows = staggered(3000, 10)
    assert (rows // 10).tolist() == list(range(300))
    assert set(rows % kinds) == set(range(kinds))
