"""Every solved spec on every back end. The cvxpy program alone, with no polish, is the independent check."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import maxentdsl

HERE = Path(__file__).parent
SPECS = sorted([*HERE.glob("specs/*.med"), *(HERE.parent.parent / "examples").glob("*.med")])
# These do not reach the optimum unaided, in the iterations allowed here, and the output must say so.
STOPS_SHORT = {"clarabel": {"gaussian_likelihood"}, "scs": {"gaussian_likelihood", "ising", "exponential_ratio"}}
STOPS_SHORT["scs"].add("feature_selection")  # in scs 3.2.5
STOPS_SHORT["scs"].add("synthetic_population")  # its empty cells have no finite multipliers
MANY_ROUNDS = {"hmm", "ratio_of_hmms", "ratio_of_mixtures"}  # each of which is several cone programs

pytestmark = pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)


@cache
def solved(path):
    program = maxentdsl.load(path)
    if "\nmaximise " in path.read_text("utf-8"):  # one search will do
        program = maxentdsl.load(path, params=program.solve().params)
    return program, program.solve("newton")


def numbers(report):
    if isinstance(report, list):
        return [number for row in report for cell in row.values() for number in numbers(cell)]
    return np.ravel(report).tolist() if np.asarray(report).dtype.kind in "bif" else []


def assert_same(found, reference):
    assert found.objective == pytest.approx(reference.objective, rel=1e-6, abs=1e-6)
    for name, report in reference.reports.items():
        assert numbers(found.reports[name]) == pytest.approx(numbers(report), rel=1e-4, abs=1e-5), name


@pytest.mark.parametrize("solver", STOPS_SHORT)
def test_a_cone_solver_is_right_by_itself_or_says_that_it_was_not(path, solver, monkeypatch):
    if path.stem in MANY_ROUNDS:
        pytest.skip("too slow")
    program, reference = solved(path)
    monkeypatch.setattr("maxentdsl.solve.conic.backend.SCS_ITERATIONS", 2500)
    found = program.solve(solver)
    assert_same(found, reference)
    helped = [warning for warning in found.warnings if warning not in reference.warnings]
    if helped and path.stem in STOPS_SHORT[solver]:
        assert all(warning.endswith("so Newton's method solved this") for warning in helped)
    else:
        assert (found.solver, helped) == (solver, [])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_cvxpy_program_alone_reaches_the_objective(path):
    program, reference = solved(path)
    if reference.cone == "smooth" or reference.status == "local":
        with pytest.raises(maxentdsl.SpecError, match="cone"):
            program.to_cvxpy()
    else:
        assert program.to_cvxpy().solve() == pytest.approx(reference.objective, rel=1e-5, abs=1e-5)


def test_a_saved_solution_reports_the_same(path, tmp_path):
    _, reference = solved(path)
    reference.save(tmp_path / "model.medz")
    assert_same(maxentdsl.load_solution(tmp_path / "model.medz"), reference)
