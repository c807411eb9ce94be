"""Zeros that are exactly 0, and multipliers that are infinite."""

import json

import numpy as np
import pytest
from sklearn.linear_model import Lasso

import maxentdsl
from maxentdsl import cli

each_solver = pytest.mark.parametrize("solver", ["auto", "clarabel"])
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 8))
Y = X[:, :3] @ [2, -1, 0.5] + RANDOM.normal(size=60)
REGRESSION = "data t\nprior w ~ {}\nobserve r.y ~ Normal(dot(w, r.x), 1) for r in t\nconstraint: {}\nreport v = E[w]"


def weights(prior, constraint, solver):
    program = maxentdsl.compile(REGRESSION.format(prior, constraint), data={"t": {"x": X, "y": Y}})
    return program.solve(solver).reports["v"]


@each_solver
def test_a_lasso_has_the_zeros_of_coordinate_descent(solver):
    reference = Lasso(15 / 60, fit_intercept=False, tol=1e-14).fit(X, Y).coef_
    found = weights("Flat", "E[w] == 0 soft linear(15)", solver)
    assert found == pytest.approx(reference, abs=1e-9)
    assert list(found == 0) == list(reference == 0)
    ball = weights("Flat", f"sum(abs(E[w])) <= {np.abs(reference).sum()}", solver)
    assert list(ball == 0) == list(reference == 0)


@each_solver
@pytest.mark.parametrize(
    ("prior", "constraint", "value"),
    [
        ("Normal(0.3, 7)", "E[w] == 0 soft linear(15)", 0),
        ("Normal(0 * (1..8), cov = eye(8) + 0.4)", "E[w] == 0 soft linear(15)", 0),
        ("Normal(0, 3)", "E[w] == 0.1 soft linear(15)", 0.1),
        ("Flat", "E[w] >= 0.1", 0.1),
    ],
)
def test_a_component_that_is_held_has_its_value_exactly(solver, prior, constraint, value):
    found = weights(prior, constraint, solver)
    held = found[np.abs(found - value) < 1e-6]
    assert len(held) >= 3
    assert (held == value).all()


@each_solver
@pytest.mark.parametrize(
    ("constraint", "multipliers"),
    [
        ("E[x] == 6", np.inf),
        ("6 == E[x]", -np.inf),
        ("E[x] <= 1", -np.inf),
        ("P[x == k] == (k - 1) / 3 for k in 1..2", [-np.inf, np.log(2)]),
        ("P[x <= k] == [0.3, 0.3][k] for k in 1..2", [np.inf, -np.inf]),
    ],
)
def test_a_multiplier_on_the_edge_is_infinite(solver, constraint, multipliers):
    solution = maxentdsl.compile(f"random x in 1..6\nconstraint c: {constraint}").solve(solver)
    assert solution.evaluate("multiplier(c)") == pytest.approx(multipliers)


def test_an_infinite_multiplier_is_shown_saved_and_started_from(tmp_path, capsys):
    path = tmp_path / "edge.med"
    path.write_text("random x in 1..6\nconstraint c: E[x] == 6\nreport m = multiplier(c)", encoding="utf-8")
    assert cli.main(["solve", str(path), "--json", "--html", str(tmp_path / "page.html")]) == 0
    assert json.loads(capsys.readouterr().out)["reports"]["m"] == "inf"
    program = maxentdsl.load(path)
    program.solve(start=program.solve()).save(tmp_path / "edge.medz")
    assert maxentdsl.load_solution(tmp_path / "edge.medz").reports["m"] == np.inf


def test_the_ctrl_c_that_scs_catches_is_raised_again(monkeypatch):
    import scs

    solve = scs.SCS.solve

    def interrupted(*args, **options):
        found = solve(*args, **options)
        found["info"] |= {"status_val": scs.SIGINT, "status": "interrupted"}
        return found

    monkeypatch.setattr(scs.SCS, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        maxentdsl.compile("random x in 1..6\nconstraint: E[x] == 4.5").solve("scs")
