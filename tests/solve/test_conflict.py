"""An impossible problem gets an irreducible conflict, and a message that says what to change."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from solve.solver_cases import between, classes, svm, tabulated, term

from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Event, Origin, Problem
from maxentdsl.solve.backends import attempt
from maxentdsl.solve.diagnose.conflict import explain
from maxentdsl.solve.diagnose.trials import irreducible
from maxentdsl.solve.outcome import Point, Refuted, Stalled

FACES = np.arange(1.0, 7)


@pytest.fixture(autouse=True)
def _no_time_budget(monkeypatch):
    for budget in ("conflict.SEARCH_SECONDS", "remedies.SEARCH_SECONDS", "reach.PROBE_SECONDS"):
        monkeypatch.setattr(f"maxentdsl.solve.diagnose.{budget}", np.inf)


def explained(problem):
    outcome = attempt(problem, Settings())
    ray = outcome.ray if isinstance(outcome, Refuted) else {}
    return explain(problem, ray, lambda each: attempt(each, Settings()))


def on_die(ratio=None, **constraints):
    """Each constraint is a function of the face, and its bounds."""
    die = tabulated(np.eye(6), ratio=ratio)
    terms = [term({die: values}, between(*bounds)) for values, *bounds in constraints.values()]
    named = (replace(each, origin=Origin(name, subject="E[f]")) for name, each in zip(constraints, terms, strict=True))
    return Problem((die,), tuple(named))


def raking(targets, remark=lambda row: None, ratio=None):
    """Two sexes by three regions, and a region with no rows."""
    labels = ["sex, f", "sex, m", "region, n", "region, s", "region, w", "region, islands"]
    features = np.vstack([np.repeat(np.eye(2), 3, axis=1), np.tile(np.eye(3), 2), np.zeros(6)])
    block = tabulated(features, ratio=ratio)
    margin = term({block: np.eye(6)}, between(np.array(targets), np.array(targets), 6))
    return Problem((block,), (replace(margin, origin=Origin("margin", labels.__getitem__, "P[...]", remark)),))


def test_a_target_out_of_reach_is_preferred_to_a_pair():
    error = explained(on_die(a=(FACES, 2, 2), b=(FACES, 3, 3), c=(FACES, 6.0000001, 6.0000001)))
    assert (error.conflict, error.cause) == (["c"], "c: E[f] can reach 1 to 6, but must be 6.0000001")


def test_a_level_with_no_rows():
    error = explained(raking([0.5, 0.5, 0.3, 0.3, 0.3, 0.1], {5: "no row has this level"}.get))
    assert (error.conflict, error.cause) == (["margin"], "margin[region, islands]: no row has this level")


def test_shares_that_do_not_add_up():
    error = explained(raking([0.5, 0.5, 0.3, 0.3, 0.402, 0]))
    assert (
        error.cause
        == "margin[region, ...]: the shares add up to 1.002, not 1 (if they are rounded, allow for it with `within`)"
    )


def test_counts_that_do_not_add_up():
    block, counts = tabulated(np.eye(3)), np.array([120, 290, 91])
    error = explained(Problem((block,), (term({block: 500 * np.eye(3)}, between(counts, counts, 3), name="mode"),)))
    assert error.cause == "mode: the targets add up to 501, not 500 (if they are rounded, allow for it with `within`)"


def test_a_floor_above_one():
    error = explained(on_die((1.1, 3), a=(FACES, 3, 3)))
    assert error.conflict == ["trim"]
    assert "ratio averages 1" in error.cause


def test_a_margin_beyond_the_ratio_bounds():
    """Half the rows at a ratio of at most 1.2 give a share of at most 0.6."""
    error = explained(raking([0.7, 0.3, 0.3, 0.3, 0.4, 0], ratio=(0, 1.2)))
    assert error.conflict == ["margin", "trim"]
    assert "margin[sex, f]: under `trim`, P[...] can reach 0.4 to 0.6, but must be 0.7" in error.cause


def test_a_bystander_is_left_out_and_the_widening_is_near_the_least():
    """With half the mass on six, the mean is at least 3.5."""
    error = explained(on_die(six=(FACES == 6, 0.5, np.inf), odd=(FACES == 3, 0, 0.4), mean=(FACES, 3, 3)))
    assert error.conflict == ["six", "mean"]
    assert 0.5 <= float(re.search(r"`within (\S+)` on `mean`", error.cause)[1]) <= 0.55
    assert 0.39 <= float(re.search(r"In `six`, E\[f\] can reach (\S+):", error.cause)[1]) <= 0.4


def test_a_condition_that_must_vanish():
    """E[face | face > 3] == 2."""
    problem = on_die(other=(FACES == 1, 0.2, 0.2), low=((FACES - 2) * (FACES > 3), 0, 0))
    condition = term({problem.blocks[0]: FACES > 3}, None)
    error = explained(replace(problem, events=(Event(Origin("low"), condition.designs, condition.offset),)))
    assert error.conflict == ["low"]
    assert "probability 0" in error.cause


def test_classes_that_overlap_name_an_irreducible_set_of_rows():
    x, y = classes(0, 2000, 3)
    error = explained(svm(x, y, None))
    rows = np.array([int(row) for row in re.findall(r"margin\[(\d+)\]", error.cause)])

    def separable(rows):
        sides = -y[rows, None] * np.column_stack([x[rows], np.ones(len(rows))])
        return optimize.linprog(np.zeros(4), sides, -np.ones(len(rows)), bounds=(None, None)).success

    assert not separable(rows)
    assert all(separable(rows[rows != row]) for row in rows)
    assert "soft" in error.cause


def test_a_stall_drops_no_constraint():
    problem = on_die(a=(FACES, 2, 2), b=(FACES, 3, 3))
    error = explain(problem, attempt(problem, Settings()).ray, lambda each: Stalled(Point(), "stuck"))
    assert error.conflict == ["a", "b"]
    assert "within" not in error.cause


@pytest.mark.parametrize("needed", [{0}, {3, 500, 999}, set(range(10))])
def test_the_filter_takes_few_trials(needed):
    trials = []

    def narrow(items):
        trials.append(items)
        return items if needed <= set(items) else None

    assert irreducible(range(1000), narrow) == sorted(needed)
    assert len(trials) < 80
