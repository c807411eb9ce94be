"""The cvxpy lowering is right on its own, and its answers need little polish."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from solve.solver_cases import (
    between,
    classes,
    mixed_bounds,
    moments,
    reference_objective,
    regression,
    svm,
    tabulated,
    term,
)

from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.conjugate.registry import conjugate
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.protocol import NormalMean
from maxentdsl.problem.costs.penalties import Linear
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.families.counts import BernoulliLikelihood
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.classify import cone_of, pinned_weight
from maxentdsl.solve.conic.backend import cone_answer, solve_conic
from maxentdsl.solve.conic.lowering import lower
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Divergent, Refuted, Stalled

SOLVERS = ["clarabel", "scs"]


def to_cvxpy(problem):
    lowering = lower(problem)
    return lowering.program(*lowering.as_written()[:2])


def tilted(features, theta, log_prior=0.0):
    """The moment problem that theta solves, and its KL."""
    log_prior = special.log_softmax(np.zeros(features.shape[1]) + log_prior)
    logs = special.log_softmax(log_prior + theta @ features)
    return moments(tabulated(features, log_prior), features @ np.exp(logs)), np.exp(logs) @ (logs - log_prior)


def tables():
    random = np.random.default_rng(0)
    dollars, x = random.lognormal(10, 0.7, 200), np.linspace(0, 1, 120)
    levels = np.eye(3)[:, random.integers(3, size=60)]
    return {
        "die": tilted(np.arange(1.0, 7)[None], np.array([0.4])),
        "dollars": tilted(np.array([dollars, dollars**2]), np.array([2e-5, -2e-10])),
        "powers": tilted(x ** np.arange(1, 9)[:, None], random.normal(size=8)),
        "redundant": tilted(np.vstack([levels, levels[:1], np.ones(60)]), np.array([0.5, -1, 0, 0, 0])),
        "uneven prior": tilted(np.arange(30.0)[None], np.array([2.0]), -(np.arange(30.0) ** 2) / 4),
    }


@pytest.mark.parametrize("name", tables())
def test_a_table_reaches_its_divergence(name):
    problem, divergence = tables()[name]
    assert to_cvxpy(problem).solve() == pytest.approx(divergence, abs=1e-6)
    for solver in SOLVERS:
        assert cone_answer(problem, solver).objective == pytest.approx(divergence, abs=1e-6)
        solved = solve_conic(problem, Settings(solver))
        assert solved.certificate.objective == pytest.approx(divergence, abs=1e-8)
        assert (solved.solver, solved.polish <= 3) == (solver, True)


@pytest.mark.parametrize("seed", range(16))
def test_every_kind_of_bound_gives_the_objective_and_our_multipliers(seed):
    problem = mixed_bounds(seed)
    answer, objective = cone_answer(problem, SOLVERS[seed % 2]), reference_objective(problem)
    assert [answer.objective, to_cvxpy(problem).solve()] == pytest.approx([objective] * 2, rel=1e-6, abs=1e-6)
    point, (w, b) = answer.point, problem.blocks
    for block, theta in ((w, point.means[w]), (b, 0)):
        terms = [each for each in problem.terms if block in each.designs]
        multipliers = point.multipliers | {each: np.ones(each.size) for each in problem.rewards}
        parts = [each.designs[block].rmatvec(multipliers[each]) for each in terms]
        np.testing.assert_allclose(sum(parts), theta, atol=1e-4 * (1 + np.abs(parts).max()))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solvers_own_multiplier_is_the_tilt(solver):
    problem, _ = tables()["dollars"]
    (found,) = cone_answer(problem, solver).point.multipliers.values()
    assert found == pytest.approx([2e-5, -2e-10], rel=1e-3)


def test_a_huge_value_does_not_hide_the_others():
    values = np.array([0.5, 2, 9, 30, 55, 900, 4e9])
    problem, divergence = tilted(values[None], np.array([-0.02]))
    assert to_cvxpy(problem).solve() == pytest.approx(divergence, abs=1e-6)


def test_shares_that_do_not_add_up_stay_infeasible():
    problem = moments(tabulated(np.eye(3)), np.array([0.5, 0.3, 0.202]))
    program = to_cvxpy(problem)
    program.solve()
    assert program.status == "infeasible"
    assert isinstance(solve_conic(problem, Settings("clarabel")), Refuted)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_target_just_out_of_reach_is_refuted(solver):
    assert isinstance(solve_conic(moments(tabulated(np.arange(1, 7)), 6.000001), Settings(solver)), Refuted)


def test_a_badly_scaled_covariance():
    sd = np.array([1e-4, 1, 1e5])
    covariance = np.outer(sd, sd) * (0.5 + 0.5 * np.eye(3))
    block = Gaussian("x", 3)
    problem = moments(block, block.moments(np.zeros(3), covariance))
    entropy = stats.multivariate_normal(cov=covariance / np.outer(sd, sd)).entropy() + np.log(sd).sum()
    assert cone_of(problem) == "sdp"
    assert to_cvxpy(problem).solve() == pytest.approx(-entropy, abs=1e-6)


def test_a_huge_feature_under_a_hinge():
    """Two points at +-1e8: w = 1e-8 separates them for almost nothing."""
    problem = svm(np.array([[1e8], [-1e8]]), np.array([1.0, -1]), Linear(np.ones(2)))
    assert to_cvxpy(problem).solve() == pytest.approx(0, abs=1e-7)


def test_a_likelihood():
    x, y = classes(0, 60, 2, noise=2)
    problem = regression(x * 1e4, BernoulliLikelihood(y, np.ones(60)))
    best = optimize.minimize(lambda v: np.logaddexp(0, -y * (x @ v[:2] + v[2])).sum(), np.zeros(3))
    assert to_cvxpy(problem).solve() == pytest.approx(best.fun, abs=1e-6)
    separable = regression(x, BernoulliLikelihood(np.sign(x[:, 0]), np.ones(60)))
    assert isinstance(solve_conic(separable, Settings("clarabel")), Divergent)


def ratio_classifier(family, flat=True):
    random = np.random.default_rng(1)
    y = np.repeat([1.0, -1], 12)
    x = random.gamma(4, np.where(y > 0, 1, 1.6)[:, None], (24, 2))
    x = np.round(x) if family == "Poisson" else x
    models = {sign: conjugate("m", family, x[y == sign], 1.0) for sign in (1, -1)}
    bias = NormalMean("b", 1, flat)
    designs = {model: sign * y[:, None] * model.statistics(x)[0] for sign, model in models.items()}
    offset = sum(sign * y * model.statistics(x)[1] for sign, model in models.items())
    margin = term(designs | {bias: y[:, None]}, between(1, np.inf, 24, penalty=Linear(np.full(24, 0.3))), offset)
    return Problem((*models.values(), bias), (margin,))


@pytest.mark.parametrize(("family", "cone"), [("Normal", "sdp"), ("Exponential", "exp")])
def test_a_flat_bias_makes_a_ratio_classifier_conic(family, cone):
    problem = ratio_classifier(family)
    assert (cone_of(problem), cone_of(ratio_classifier(family, flat=False))) == (cone, "smooth")
    objective = newton(problem, Settings()).certificate.objective
    assert to_cvxpy(problem).solve() == pytest.approx(objective, rel=1e-6)
    solved = solve_conic(problem, Settings("clarabel"))
    assert (solved.solver, solved.certificate.objective) == ("clarabel", pytest.approx(objective, rel=1e-8))


def test_rewards_add_to_a_pinned_weight():
    problem = ratio_classifier("Exponential")
    model, _, bias = problem.blocks
    rewards = term({model: model.statistics(np.ones((3, 2)))[0]}, Reward()), term({bias: [[0.5]]}, Reward())
    assert pinned_weight(Problem(problem.blocks, problem.terms + rewards), model) == pytest.approx(3 - 0.5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_smooth_problem_is_a_sequence_of_programs(solver):
    problem = ratio_classifier("Poisson")
    with pytest.raises(SpecError, match="lgamma"):
        to_cvxpy(problem)
    solved = solve_conic(problem, Settings(solver))
    assert solved.certificate.objective == pytest.approx(newton(problem, Settings()).certificate.objective, rel=1e-8)
    assert solved.iterations > solved.polish


def test_no_time_is_a_stall():
    assert isinstance(solve_conic(tables()["die"][0], Settings("clarabel", deadline=0)), Stalled)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_program_with_no_constraints(solver):
    """The least of w^2 / 2 - 3 w."""
    w = NormalMean("w", 1)
    solved = solve_conic(Problem((w,), (term({w: [[3]]}, Reward()),)), Settings(solver))
    assert (solved.solver, solved.certificate.objective) == (solver, pytest.approx(-4.5))
