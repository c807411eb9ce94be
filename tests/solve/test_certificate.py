import numpy as np
import pytest
from solve.solver_cases import classes, moments, regression, svm, tabulated

from maxentdsl.problem.costs.penalties import Exponential, Linear, Quadratic
from maxentdsl.problem.families.counts import BernoulliLikelihood
from maxentdsl.problem.fit import Settings
from maxentdsl.solve.newton.dense import DenseSolver
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.newton.stopping import measure_at
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.outcome import Point

DIE = np.arange(1.0, 7)
X, Y = classes(0, 40, 2)


def certify(problem, point):
    with np.errstate(all="ignore"):
        return measure_at(DenseSolver(System(problem), Settings()), point)


@pytest.mark.parametrize(
    "problem",
    [
        moments(tabulated(DIE), 4.5),
        moments(tabulated(DIE * 1e-9), 4.5e-9),
        moments(tabulated(DIE), 4.5, np.inf),
        moments(tabulated(DIE), 4.5, penalty=Quadratic(np.ones(1))),
        svm(X, Y, Linear(np.ones(40))),
        svm(X, Y, Exponential(np.full(40, 3.0))),
        svm(*classes(0, 40, 2, noise=0), None),
        regression(X, BernoulliLikelihood(Y, np.ones(40))),
    ],
)
def test_the_answer_passes_and_a_slightly_perturbed_one_does_not(problem):
    point = newton(problem, Settings()).point
    assert certify(problem, Point(point.multipliers, point.means)).error <= 1e-9
    for factor in (1 - 1e-4, 1 + 1e-4):
        multipliers = {term: factor * values for term, values in point.multipliers.items()}
        means = {block: factor * values for block, values in point.means.items()}
        assert certify(problem, Point(multipliers, means)).error > 1e-6


def test_a_multiplier_of_the_wrong_sign_fails():
    exact = moments(tabulated(DIE), 4.5)
    (multipliers,) = newton(exact, Settings()).point.multipliers.values()
    at_most = moments(exact.blocks[0], -np.inf, 4.5)
    assert certify(at_most, Point({at_most.terms[0]: multipliers})).gap == np.inf


def test_tiny_misses_of_nearly_collinear_moments_do_not_hide_a_wrong_distribution():
    x = np.linspace(0, 1, 300)
    features = x ** np.arange(1, 11)[:, None]
    truth = 1 + 0.05 * np.polynomial.Legendre.basis(10, domain=[0, 1])(x)
    rough = moments(tabulated(features[:9]), features[:9] @ truth / truth.sum())
    (multipliers,) = newton(rough, Settings()).point.multipliers.values()
    problem = moments(tabulated(features), features @ truth / truth.sum())
    certificate = certify(problem, Point({problem.terms[0]: np.append(multipliers, 0)}))
    assert max(certificate.violation, certificate.gap) < 1e-6
    assert certificate.decrement > 1e-3


def test_an_outlier_of_negligible_mass_does_not_hide_a_miss():
    problem = moments(tabulated(np.append(DIE, 4e15)), 3.0)
    certificate = certify(problem, Point({problem.terms[0]: np.array([-36 / 4e15])}))
    assert certificate.decrement < 1e-6
    assert certificate.violation > 0.01


def test_a_separable_fit_that_looks_converged_fails():
    problem = regression(np.array([[-1.0], [0], [0], [1]]), BernoulliLikelihood(np.array([-1.0, -1, 1, 1]), np.ones(4)))
    certificate = certify(problem, Point(means={problem.blocks[0]: np.array([30.0])}))
    assert max(certificate.gap, certificate.decrement) < 1e-6
    assert certificate.stationarity > 1e-2
