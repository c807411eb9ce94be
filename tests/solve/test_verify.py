"""A fault is put into each reduction, lift and step solver in turn. None may end `optimal` with a wrong answer."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import brentq
from solve.solver_cases import between, classes, moments, regression, svm, tabulated, term

import maxentdsl
from maxentdsl.errors import Inaccurate
from maxentdsl.problem.blocks import process
from maxentdsl.problem.blocks.process import KernelSpace, Process
from maxentdsl.problem.blocks.protocol import BlockFit, NormalMean
from maxentdsl.problem.blocks.tabulated import block as tables
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.fitted import Face
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Outcomes
from maxentdsl.problem.costs.penalties import Linear
from maxentdsl.problem.families.counts import BernoulliLikelihood
from maxentdsl.problem.families.normal_costs import LocationLikelihood
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.kernels import Rbf
from maxentdsl.problem.operators.design import Design
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.terms import Problem
from maxentdsl.solve import driver, solve
from maxentdsl.solve.newton import method as newton
from maxentdsl.solve.newton import primal
from maxentdsl.solve.newton.dense import DenseSolver
from maxentdsl.solve.newton.matrix_free import MatrixFreeSolver
from maxentdsl.solve.newton.model import LocalModel, Step, StepSolver
from maxentdsl.solve.newton.primal import PrimalSolver
from maxentdsl.solve.outcome import Certificate
from maxentdsl.solve.outer import finer_grids
from maxentdsl.solve.presolve import cells, chain, parts, substitution
from maxentdsl.solve.verify import Claim, verify
from maxentdsl.solve.working_set.method import KernelSolver

DIE = np.arange(1.0, 7)
X, Y = classes(0, 40, 2)
BOTH = pytest.mark.parametrize("solver", ["newton", "clarabel"])


def spoil(monkeypatch, owner, name, change):
    """What `owner.name` returns passes through `change`."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: change(original(*args, **options)))


def refused(problem, solver="newton"):
    with pytest.raises(Inaccurate, match="fails the certificate"):
        solve(problem, Settings(solver))


def smooth_curve():
    x = np.linspace(0, 3, 12)[:, None]
    f = Process("f", KernelSpace(Rbf(1.0), x))
    return Problem((f,), (term({f: np.eye(12)}, LocationLikelihood(np.sin(x[:, 0]), np.full(12, 25.0), 0.0)),))


def test_it_imports_no_solver_and_no_reduction():
    package = Path(maxentdsl.__file__).parent
    seen, waiting = set(), ["maxentdsl.solve.verify"]
    while waiting:
        seen.add(name := waiting.pop())
        path = package.parent / name.replace(".", "/")
        text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("maxentdsl") and node.module not in seen:
                waiting.append(node.module)
    assert "maxentdsl.problem.terms" in seen
    assert {name for name in seen if name.startswith("maxentdsl.solve")} == {"maxentdsl.solve.verify"}


@BOTH
def test_a_wrong_merge_of_cells(monkeypatch, solver):
    problem = moments(tabulated(np.tile(DIE, 3000)), 4.5)
    assert solve(problem, Settings(solver)).blocks[problem.blocks[0]].theta == pytest.approx([0.371049], abs=1e-6)
    spoil(monkeypatch, cells, "_cells", lambda merged: replace(merged, log_prior=merged.log_prior + 1e-3 * DIE))
    refused(problem, solver)


@BOTH
@pytest.mark.parametrize("penalty", [None, Linear(np.full(2, 5.0))])
def test_a_dropped_row(monkeypatch, solver, penalty):
    def loosened(problem):
        (old,) = problem.terms
        new = replace(old, cost=between([4.5, -np.inf], [4.5, np.inf], 2, penalty=penalty))
        return substitution.Substitution(Problem(problem.blocks, (new,)), {b: b for b in problem.blocks}, {new: old})

    monkeypatch.setattr(chain, "REDUCTIONS", (*chain.REDUCTIONS, loosened))
    refused(moments(tabulated([DIE, DIE == 1]), np.array([4.5, 0.06]), penalty=penalty), solver)


@BOTH
def test_a_wrong_basis_for_a_process(monkeypatch, solver):
    spoil(monkeypatch, Design, "through", lambda design: Design(design.mix, 1.01 * design.basis))
    refused(smooth_curve(), solver)


def test_a_kernel_factor_that_is_cut_too_soon(monkeypatch):
    monkeypatch.setattr("maxentdsl.problem.kernel_factors.KERNEL_CUT", 0.3)
    refused(smooth_curve())


def test_parts_that_are_not_independent(monkeypatch):
    a, b = NormalMean("a", 1), NormalMean("b", 1)
    problem = Problem((a, b), (term({a: [[1], [1]], b: [[0], [1]]}, between([1, 3], np.inf, 2)),))
    assert solve(problem, Settings()).objective == pytest.approx(2.25)
    monkeypatch.setattr(parts, "_links", lambda *_: (np.arange(2), []))
    refused(problem)


def test_a_face_that_drops_outcomes_of_some_probability(monkeypatch):
    problem = moments(tabulated(DIE), 4.5)
    without_one = replace(problem.blocks[0], faces=(Face(np.ones(1), 1.5),))
    monkeypatch.setattr(chain, "collapse", lambda block: without_one)
    refused(problem)


def test_a_grid_that_is_too_coarse(monkeypatch):
    spec = "random x in interval(0, inf)\nconstraint mean: E[x] == 3"
    assert maxentdsl.compile(spec).solve().objective == pytest.approx(-1 - np.log(3))

    def first_grid_only(problem, attempt, *_):
        on_grid = finer_grids._tabulated(problem, finer_grids._first_charts(problem))
        return on_grid.lift(attempt(on_grid.problem, None))

    monkeypatch.setattr("maxentdsl.solve.backends.refine", first_grid_only)
    with pytest.raises(Inaccurate, match="fails the certificate"):
        maxentdsl.compile(spec).solve()


PROBLEMS = {
    "die": lambda: moments(tabulated(DIE), 4.5),
    "die in small units": lambda: moments(tabulated(DIE * 1e-9), 4.5e-9),
    "bounded ratios": lambda: moments(tabulated(DIE, ratio=(0.5, 2)), 4.4),
    "svm": lambda: svm(X, Y, Linear(np.ones(40))),
    "hard margin": lambda: svm(*classes(0, 40, 2, noise=0), None),
    "logistic": lambda: regression(X, BernoulliLikelihood(Y, np.ones(40))),
    "process": smooth_curve,
}


def scaled(point, field):
    return replace(point, **{field: {key: 1.01 * each for key, each in getattr(point, field).items()}})


@pytest.mark.parametrize(
    ("name", "field"),
    [(name, "multipliers") for name in ("die", "bounded ratios", "svm", "hard margin")]
    + [(name, "thetas") for name in ("die", "die in small units", "bounded ratios")]
    + [(name, "means") for name in ("svm", "hard margin", "logistic", "process")],
)
def test_a_lift_that_scales(monkeypatch, name, field):
    last = chain.Chain.lift
    monkeypatch.setattr(
        chain.Chain, "lift", lambda self, found: replace(o := last(self, found), point=scaled(o.point, field))
    )
    refused(PROBLEMS[name]())


def kernel_svm():
    f, b = Process("f", KernelSpace(Rbf(0.3), X)), NormalMean("b", 1, flat=True)
    return Problem((f, b), (term({f: np.diag(Y), b: Y[:, None]}, between(1, np.inf, 40, penalty=Linear(np.ones(40)))),))


def raking():
    levels = np.random.default_rng(0).integers(20, size=(2, 400))
    features = sparse.csr_array(np.vstack([np.eye(20)[:, each] for each in levels]))
    outcomes = Outcomes(np.zeros(400), Features(np.zeros((0, 400)), features))
    return moments(Tabulated("x", LocalShards([outcomes])), np.full(40, 0.05))


def zero_step(solve, solver, model):
    found = solve(solver, model)
    return Step(
        0 * model.iterate.means, model.iterate.multipliers, model.iterate.thetas, [0 * e for e in found.etas], 0, 0
    )


def scaled_multiplier(solve, solver, model):
    found = solve(solver, model)
    return replace(found, multipliers=1.01 * found.multipliers) if isinstance(found, Step) else found


def stale_hessian(solve, solver, model):
    """The step is that of the first model, and claims to be shorter than it is."""
    first = vars(solver).setdefault("first_model", model)
    stale = LocalModel(model.system, model.iterate, first.hessians, model.ridge)
    stale.derivatives = [
        (slope, old) for (slope, _), (_, old) in zip(model.derivatives, first.derivatives, strict=True)
    ]
    found = solve(solver, stale)
    return replace(found, curved=1e-12 * found.curved, rest=1e-12 * found.rest) if isinstance(found, Step) else found


STEP_CASES = [(DenseSolver, PROBLEMS[name]) for name in ("die", "bounded ratios", "svm", "logistic", "process")]
STEP_CASES += [
    (MatrixFreeSolver, raking),
    (PrimalSolver, PROBLEMS["logistic"]),
    (PrimalSolver, PROBLEMS["svm"]),
    (KernelSolver, kernel_svm),
]


def test_every_step_solver_has_a_case():
    assert set(StepSolver.__subclasses__()) == {solver for solver, _ in STEP_CASES}


@pytest.mark.parametrize("fault", [zero_step, scaled_multiplier, stale_hessian])
@pytest.mark.parametrize(("solver", "make"), STEP_CASES)
def test_a_faulty_step_solver_whose_own_tests_pass(monkeypatch, solver, make, fault):
    monkeypatch.setattr(process, "LOW_RANK", 10)
    monkeypatch.setattr(tables, "WIDE", 10)
    if solver is PrimalSolver:
        monkeypatch.setattr(primal, "products_per_factor", lambda _: 1e4)
    right, used, original = solve(make(), Settings("clarabel")).objective, [], solver.solve
    monkeypatch.setattr(solver, "solve", lambda self, model: used.append(self) or fault(original, self, model))
    spoil(monkeypatch, newton, "measure", lambda found: Certificate(found.objective, 0, 0, 0, 0))
    try:
        assert solve(make(), Settings("newton")).objective == pytest.approx(right, rel=2e-6, abs=2e-6)
        assert fault is not zero_step
    except Inaccurate:
        pass
    assert used


def test_a_lift_that_puts_rows_in_the_wrong_order(monkeypatch):
    lift = parts.Part.lift
    monkeypatch.setattr(
        parts.Part, "lift", lambda self, own, whole: lift(self, {t: v[::-1] for t, v in own.items()}, whole)
    )
    refused(PROBLEMS["svm"]())


def test_a_stale_normaliser(monkeypatch):
    spoil(monkeypatch, Tabulated, "state", lambda state: {**state, "log_normaliser": state["log_normaliser"] + 1e-3})
    refused(PROBLEMS["die"]())


def test_the_figures_are_recomputed_and_not_the_solvers(monkeypatch):
    def boastful(claim):
        blocks = {block: replace(fit, divergence=0.0, mean=0 * fit.mean) for block, fit in claim.blocks.items()}
        return replace(claim, blocks=blocks, expanded={term: 0 * rows for term, rows in claim.expanded.items()})

    spoil(monkeypatch, driver, "_gather", boastful)
    problem, theta = PROBLEMS["die"](), brentq(lambda t: (DIE - 4.5) @ np.exp(t * DIE), 0, 1)
    fit = solve(problem, Settings())
    assert fit.objective == pytest.approx(4.5 * theta - np.log(np.exp(theta * DIE).mean()))
    assert fit.values[problem.terms[0]] == pytest.approx([4.5])


@pytest.mark.parametrize("penalty", [None, Linear(np.ones(1))])
def test_flat_unknowns_so_large_that_rounding_hides_a_miss(penalty):
    """The row is (a + 1e-3 c) - b, which is 0 in floating point but truly misses its bound."""
    b = NormalMean("b", 3, flat=True)
    rows = replace(
        term({b: np.ones(3)}, between(-np.inf, 0, penalty=penalty)),
        designs={b: Design(sparse.csr_array([[1, 1e-3, -1]]))},
    )
    fit = BlockFit(np.array([1e20, 1e3, 1e20]), np.zeros(3), 0.0)
    assert rows.rows({b: fit.mean}) == [0]
    nothing = {rows: np.zeros(1)}
    assert verify(Problem((b,), (rows,)), Claim({b: fit}, nothing, nothing), 1e-6).failure(1e-6)
