from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from solve.solver_cases import between, classes, moments, regression, tabulated, term

from maxentdsl.errors import Inaccurate, Infeasible, Unbounded
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.process import KernelSpace, Process
from maxentdsl.problem.blocks.protocol import NormalMean
from maxentdsl.problem.costs.penalties import Linear
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.families.normal_costs import LocationLikelihood
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.kernels import Rbf
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.terms import Event, Origin, Problem
from maxentdsl.solve import covariance, solve
from maxentdsl.solve.outcome import Point, Stalled
from maxentdsl.solve.presolve.parts import split


def test_one_term_falls_into_parts_that_are_gathered_again():
    a, b, c, idle = (NormalMean(name, 1) for name in "abcd")
    columns = {a: [[1], [0], [0], [0]], b: [[0], [1], [0], [0]], c: [[0], [0], [1], [0]]}
    bounds = between([5, 4, 4, 1], np.inf, penalty=Linear(np.array([1.0, 3, 7])), groups=np.array([0, 1, 1, 2]))
    rows, reward = term(columns, bounds), term({a: 2, idle: 0.5}, Reward(), offset=10)
    problem = Problem((a, b, c, idle), (rows, reward))
    assert [part.problem.blocks for part in split(problem)] == [(a,), (b, c), (idle,)]
    assert split(problem)[1].problem.terms[0].origin.instance(0) == "c[1]"
    fit = solve(problem, Settings())
    assert fit.values[rows] == pytest.approx([3, 1.5, 1.5, 0])
    assert fit.multipliers[rows] == pytest.approx([1, 1.5, 1.5, 7])
    assert fit.values[reward] == pytest.approx([16.25])
    assert fit.objective == pytest.approx((9 + 2 * 2.25 + 0.25) / 2 + 2 + 3 * 2.5 + 7 - 16.25)


def test_a_process_matches_the_closed_form_of_gp_regression():
    x = np.linspace(0, 3, 12)[:, None]
    y, f = np.sin(x[:, 0]), Process("f", KernelSpace(Rbf(1.0), x))
    problem = Problem((f,), (term({f: np.eye(12)}, LocationLikelihood(y, np.full(12, 25.0), 0.0)),))
    fit, kernel = solve(problem, Settings()), np.exp(-((x - x.T) ** 2) / 2)
    inverse = np.linalg.inv(kernel + np.eye(12) / 25)
    assert fit.blocks[f].mean == pytest.approx(kernel @ inverse @ y, abs=1e-8)
    assert fit.blocks[f].theta == pytest.approx(inverse @ y, abs=1e-8)
    root = covariance(problem, fit, f).root(f.space.features)
    assert root @ root.T == pytest.approx(kernel - kernel @ inverse @ kernel, abs=1e-8)


@pytest.mark.parametrize("origin", [0, 1e9])
def test_the_covariance_of_least_squares(origin):
    x, y = classes(0, 30, 2)
    x = np.round(x * 64) / 64
    problem = regression(x + origin, LocationLikelihood(y, np.full(30, 4.0), 0.0))
    spread = covariance(problem, solve(problem, Settings(tolerance=1e-5)), problem.blocks[1])
    assert spread.blocks == problem.blocks
    root = spread.root(np.eye(2, spread.size))
    assert root @ root.T == pytest.approx(np.linalg.inv(4 * 30 * np.cov(x.T, bias=True)), rel=1e-5)


def test_an_undetermined_direction_has_no_covariance():
    x, y = classes(0, 30, 2)
    problem = regression(np.c_[x, x.sum(axis=1)], LocationLikelihood(y, np.ones(30), 0.0))
    loose = covariance(problem, solve(problem, Settings()), problem.blocks[0]).loose
    assert loose[:, 0] / loose[0, 0] == pytest.approx([1, 1, -1, 0])


def test_each_failure_raises_its_own_error():
    die = tabulated(np.arange(1.0, 7))
    with pytest.raises(Infeasible) as raised:
        solve(moments(die, 7), Settings())
    assert raised.value.conflict == ["c"]
    with pytest.raises(Unbounded, match="`x`"):
        solve(Problem((Gaussian("x", 2),), ()), Settings())
    with pytest.raises(Inaccurate, match="time limit"):
        solve(moments(die, 4.5), Settings(deadline=0))


def test_a_condition_of_probability_zero_is_infeasible():
    x = tabulated(np.eye(3))
    terms = [term({x: np.eye(3)[k]}, between(v, v), name=name) for k, v, name in [(0, 0, "never"), (1, 0.4, "other")]]
    problem = Problem((x,), (*terms, term({x: [2, 0, 0]}, between(0, 1), name="given")))
    event = Event(Origin("given"), {x: Design(sparse.csr_array([[1.0, 0, 0]]))}, np.zeros(1))
    with pytest.raises(Infeasible, match="probability 0") as raised:
        solve(replace(problem, events=(event,)), Settings())
    assert raised.value.conflict == ["never", "given"]


def test_auto_falls_back_on_clarabel_when_newton_stalls(monkeypatch):
    monkeypatch.setattr("maxentdsl.solve.backends.newton", lambda *arguments: Stalled(Point(), "stuck"))
    problem = moments(tabulated([0.0, 1.0]), 0.75)
    fit = solve(problem, Settings())
    assert fit.solver == "clarabel"
    assert fit.multipliers[problem.terms[0]] == pytest.approx([np.log(3)])
    with pytest.raises(Inaccurate, match="stuck"):
        solve(problem, Settings(solver="newton"))
