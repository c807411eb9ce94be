"""Specs just past the edge of having a solution, and their neighbours just inside it."""

import numpy as np
import pytest

import maxentdsl
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.solve import driver
from maxentdsl.solve.backends import attempt
from maxentdsl.solve.outcome import Point, Stalled

each_solver = pytest.mark.parametrize("solver", ["auto", "clarabel"])
FLAT = "prior a ~ Flat\n"
NOVELTY = "prior f ~ GP(rbf(1))\nconstraint: E[f(x)] >= E[a] for x in linspace(0, 3, 40) soft exponential(0.025)"


@each_solver
@pytest.mark.parametrize(
    ("cost", "price"),
    [
        ("constraint: E[a] <= 0 soft exponential(2)", 2),
        (NOVELTY, 1),
        ("observe 2 ~ Exponential(a)", 2),
        ("observe 2 ~ Exponential(a)", 3),
        ("observe y ~ Bernoulli(logit = a) for y in [0, 1]", 2),
        ("observe y ~ Bernoulli(logit = a) for y in [0, 1]", 1),
        ("observe 2 ~ Poisson(log_rate = a)", -2),
        ("observe 2 ~ Normal(mean = 0, precision = a)", 3),
    ],
)
def test_a_reward_that_a_cost_never_overtakes(cost, price, solver):
    with pytest.raises(maxentdsl.Unbounded, match="the reward grows without limit along `a`"):
        maxentdsl.compile(f"{FLAT}{cost}\nreward {price} * E[a]").solve(solver=solver)


@pytest.mark.parametrize(
    ("cost", "price", "optimum"),
    [
        ("constraint: E[a] <= 0 soft exponential(2)", 1.9999, 1e4),
        ("observe 2 ~ Exponential(a)", 1.9999, 1e4),
        ("observe y ~ Bernoulli(logit = a) for y in [0, 1]", 0.99999, np.log(199_999)),
        ("observe 2 ~ Poisson(log_rate = a)", -1.99999, np.log(1e-5)),
        ("observe 2 ~ Poisson(log_rate = a)", 1e6 - 2, np.log(1e6)),
        ("observe 0 ~ Normal(a, 1000)", 1, 1e6),
    ],
)
def test_a_reward_that_a_cost_overtakes_late(cost, price, optimum):
    solution = maxentdsl.compile(f"{FLAT}{cost}\nreward {price} * E[a]").solve()
    assert solution.evaluate("E[a]") == pytest.approx(optimum, rel=1e-6)


@each_solver
@pytest.mark.parametrize(
    ("spec", "constraints"),
    [
        ("observe 2 ~ Exponential(a)\nconstraint c: E[a] <= 0\nconstraint idle: E[a] >= -5", ["c"]),
        ("observe 2 ~ Gamma(a, 1 - a)\nconstraint c: E[a] >= 1", ["c"]),
        ("observe 2 ~ Normal(mean = 0, precision = a * x) for x in [-1, 2]", []),
    ],
)
def test_a_model_with_no_valid_parameters(spec, constraints, solver):
    with pytest.raises(maxentdsl.Infeasible, match="no values of the unknowns give valid parameters") as caught:
        maxentdsl.compile(FLAT + spec).solve(solver=solver)
    assert list(caught.value.conflict) == ["the `observe` on line 2", *constraints]


def test_a_stall_in_a_narrow_range_of_valid_parameters_is_no_conflict(monkeypatch):
    def stalling(problem, settings, start=None):
        observed = any(isinstance(term.cost, Likelihood) for term in problem.terms)
        return Stalled(Point(), "stuck") if observed else attempt(problem, settings)

    monkeypatch.setattr(driver, "attempt", stalling)
    with pytest.raises(maxentdsl.Inaccurate):
        maxentdsl.compile(FLAT + "observe 2 ~ Exponential(a)\nconstraint: E[a] <= 1e-7").solve()


@each_solver
def test_a_conjugate_model_is_never_certain(solver):
    with pytest.raises(maxentdsl.Infeasible):
        maxentdsl.compile("prior m ~ Conjugate(Bernoulli, [1, 0])\nconstraint: E[logp(m, 1)] >= 0").solve(solver=solver)


def test_moments_that_leave_no_variance():
    spec = "random x in reals(2)\nconstraint a: E[x] == [1, 1]\nconstraint b: E[dot(x, x)] <= 2"
    with pytest.raises(maxentdsl.Infeasible, match="`b` is on the very edge") as caught:
        maxentdsl.compile(spec).solve()
    assert list(caught.value.conflict) == ["a", "b"]
