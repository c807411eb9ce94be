"""The cvxpy back end. A cone solver's answer is only a start, from which Newton's method polishes and certifies.

Importing this module imports cvxpy.
"""

from __future__ import annotations

import time
import warnings
from dataclasses import replace
from functools import cache, partial

import cvxpy as cp
import numpy as np
from scipy import sparse

from maxentdsl.errors import SpecError
from maxentdsl.problem.costs.likelihood import Likelihood
from maxentdsl.problem.costs.protocol import Reward
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.classify import cone_of
from maxentdsl.solve.conic.bounds import Rows, lower_bounds
from maxentdsl.solve.conic.lowering import CLARABEL_OPTIONS, ConeProgram, lower
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Divergent, Outcome, Solved
from maxentdsl.solve.outer.finer_grids import on_grids
from maxentdsl.solve.presolve.chain import reduced
from maxentdsl.solve.qp.program import QP, Answer, NoAnswer

SCS_OPTIONS = {"eps_abs": 1e-8, "eps_rel": 1e-8}
SCS_ITERATIONS = 20_000
SCS_WORK = 100_000_000  # iterations times variables: a big program gets few, and Newton's method does the rest
LONGEST_RUN = 1e9  # seconds, in place of no limit


def to_cvxpy(problem: Problem) -> ConeProgram:
    """All parts together. A continuous variable is tabulated on the grid that its solution needs."""
    try:
        return lower(on_grids(reduced(problem).problem, Settings())).program
    except SpecError as error:
        error.hint = error.hint or "`solve()` can still solve it, by Newton's method or a sequence of cvxpy QPs."
        raise


def solve_conic(problem: Problem, settings: Settings) -> Outcome:
    """A problem of NormalMean and Curved blocks, by SCS if the settings name it and otherwise by Clarabel.

    Where the solver finds no optimum, its word is not taken: Newton's method looks for a proof, or for the optimum.
    """
    solver = "scs" if settings.solver == "scs" else "clarabel"
    if cone_of(problem) == "smooth":
        outcome = newton(problem, settings, solve_qp=partial(solve_qp, solver=solver))
        return replace(outcome, solver=solver) if isinstance(outcome, Solved) else outcome
    unaided = cache(partial(newton, problem, settings))
    # Far along a ray a reward and a likelihood cancel to the last digit, so only the way there shows that it is one.
    opposed = all(any(isinstance(term.cost, kind) for term in problem.terms) for kind in (Reward, Likelihood))
    if opposed and isinstance(unaided(), Divergent):
        return unaided()
    settings.progress(f"solving the cone program with {solver}")
    lowering = lower(problem)
    failure = _run(lowering.program, solver, settings.deadline)
    if failure is None:
        outcome = newton(problem, settings, lowering.point())
        if isinstance(outcome, Solved):
            stats = lowering.program.solver_stats
            return replace(outcome, solver=solver, iterations=outcome.iterations + (stats.num_iters or 0))
        failure = "gave an answer that could not be certified"
    outcome = unaided()
    if isinstance(outcome, Solved):
        return replace(outcome, warnings=(*outcome.warnings, f"{solver} {failure}, so Newton's method solved this"))
    return outcome


def solve_qp(qp: QP, solver: str) -> Answer | NoAnswer:
    """One Newton step, in variables that give the Hessian a unit diagonal."""
    hessian = sparse.diags_array(qp.hessian) if qp.hessian.ndim == 1 else sparse.csr_array(qp.hessian)
    matrix, curvature = qp.matrix.array(), hessian.diagonal()
    sizes = np.sqrt(np.where(curvature > 0, curvature, (matrix**2).sum(axis=0) / max(len(matrix), 1)))
    units = sparse.diags_array(1 / np.where(sizes > 0, sizes, 1))
    variable, directions = cp.Variable(len(sizes)), sparse.csr_array(matrix @ units)
    bounds = lower_bounds(
        [
            (
                Rows(
                    directions[rows] @ variable + qp.values[rows], qp.values[rows], directions[rows], qp.magnitude[rows]
                ),
                each,
            )
            for each, rows in zip(qp.limits.bounds, qp.limits.slices, strict=True)
            if len(each.lower)
        ]
    )
    cost = cp.quad_form(variable, units @ hessian @ units, assume_PSD=True) / 2 + (units @ qp.gradient) @ variable
    failure = _run(ConeProgram(cp.Minimize(cost + bounds.cost), bounds.constraints), solver, qp.deadline)
    return NoAnswer(f"{solver} {failure}") if failure else Answer(units @ variable.value, bounds.multipliers())


def _run(program: ConeProgram, solver: str, deadline: float) -> str | None:
    """Why the solver has no answer, if it has none. An answer may be rough."""
    seconds = min(deadline - time.monotonic(), LONGEST_RUN)
    if seconds <= 0:
        return "had no time left"
    options = CLARABEL_OPTIONS | {"time_limit": seconds}
    if solver == "scs":
        iterations = min(SCS_ITERATIONS, 1 + SCS_WORK // (1 + sum(variable.size for variable in program.variables())))
        options = SCS_OPTIONS | {"time_limit_secs": seconds, "max_iters": iterations}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # the certificate judges the accuracy
        try:
            program.solve(solver=solver.upper(), **options)
        except cp.SolverError:
            return "stalled"
    if program.status not in cp.settings.SOLUTION_PRESENT:
        return f"took the problem for {program.status.removesuffix('_inaccurate')}"
    finite = all(variable.value is not None and np.isfinite(variable.value).all() for variable in program.variables())
    return None if finite else "overflowed"
