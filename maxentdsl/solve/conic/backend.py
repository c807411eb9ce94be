"""The cvxpy back end. A cone solver's answer is only a start, from which Newton's method polishes and certifies.

Importing this module imports cvxpy.
"""

from __future__ import annotations

import time
from dataclasses import replace
from functools import cache, partial

import cvxpy as cp
import numpy as np
from scipy import sparse

from maxentdsl.arrays import join
from maxentdsl.numerics.tolerances import CONE_OBJECTIVE
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.records import record
from maxentdsl.solve.classify import cone_of
from maxentdsl.solve.conic.lowering import CLARABEL_OPTIONS, ConeProgram, lower
from maxentdsl.solve.conic.rows import Conditioned, ConicRows
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Divergent, Outcome, Point, Solved
from maxentdsl.solve.qp.program import QP, Answer, NoAnswer

SCS_OPTIONS = {"eps_abs": 1e-8, "eps_rel": 1e-8}
SCS_ITERATIONS = 20_000
SCS_WORK = 100_000_000  # iterations times variables: a big program gets few, and Newton's method does the rest
SCS_INTERRUPTED = -5
LONGEST_RUN = 1e9  # seconds, in place of no limit


@record
class ConeAnswer:
    """What a cone solver found by itself."""

    point: Point
    objective: float
    iterations: int


def cone_answer(problem: Problem, solver: str, deadline: float = np.inf) -> ConeAnswer | str:
    """The answer, or why there is none."""
    lowering = lower(problem)
    costs = lowering.conditioned()
    program = lowering.program(costs.value, costs.constraints)
    ran = _run(program, solver, deadline)
    return ran if isinstance(ran, str) else ConeAnswer(lowering.point(costs), program.value, ran)


def solve_conic(problem: Problem, settings: Settings, failed: Outcome | None = None) -> Outcome:
    """By SCS if the settings name it, or else by Clarabel. A warning says if Newton's method did more than polish.

    A solver's claim that there is no optimum is not trusted: Newton's method looks for a proof, or for the optimum,
    unless it has `failed` already.
    """
    solver = "scs" if settings.solver == "scs" else "clarabel"
    if cone_of(problem) == "smooth":
        outcome = newton(problem, settings, solve_qp=partial(solve_qp, solver=solver))
        return replace(outcome, solver=solver) if isinstance(outcome, Solved) else outcome
    unaided = cache(lambda: failed or newton(problem, settings))
    # Far along a ray a reward and a likelihood cancel in rounding, so only iterates that start nearer can detect it.
    if problem.rewards and problem.observed and isinstance(unaided(), Divergent):
        return unaided()
    settings.progress(f"solving the cone program with {solver}")
    answer = cone_answer(problem, solver, settings.deadline)
    if isinstance(answer, str):
        return _taken_over(unaided(), f"{solver} {answer}")
    outcome = newton(problem, settings, answer.point)
    if not isinstance(outcome, Solved):
        return _taken_over(unaided(), f"{solver} gave an answer that could not be certified")
    outcome = replace(outcome, solver=solver, iterations=outcome.iterations + answer.iterations)
    if abs(answer.objective - outcome.certificate.objective) <= CONE_OBJECTIVE * max(1, abs(answer.objective)):
        return outcome
    return _taken_over(outcome, f"{solver} stopped short of the optimum")


def _taken_over(outcome: Outcome, cause: str) -> Outcome:
    if not isinstance(outcome, Solved):
        return outcome
    return replace(outcome, warnings=(*outcome.warnings, f"{cause}, so Newton's method solved this"))


def solve_qp(qp: QP, solver: str) -> Answer | NoAnswer:
    """One Newton step, in variables that give the Hessian a unit diagonal."""
    hessian = sparse.diags_array(qp.hessian) if qp.hessian.ndim == 1 else sparse.csr_array(qp.hessian)
    matrix, curvature = qp.matrix.array(), hessian.diagonal()
    sizes = np.sqrt(np.where(curvature > 0, curvature, (matrix**2).sum(axis=0) / max(len(matrix), 1)))
    units = sparse.diags_array(1 / np.where(sizes > 0, sizes, 1))
    variable, directions = cp.Variable(len(sizes)), sparse.csr_array(matrix @ units)
    batches, forms = [], []
    for bounds, at in zip(qp.limits.bounds, qp.limits.slices, strict=True):
        if len(bounds.lower):
            rows = ConicRows(directions[at] @ variable + qp.values[at], qp.values[at], directions[at], qp.magnitude[at])
            batches.append(rows)
            forms.append(bounds.conic_form(rows.expression, rows.spread))
    costs = Conditioned(batches, forms)
    model = cp.quad_form(variable, units @ hessian @ units, assume_PSD=True) / 2 + (units @ qp.gradient) @ variable
    ran = _run(ConeProgram(cp.Minimize(model + costs.value), costs.constraints), solver, qp.deadline)
    if isinstance(ran, str):
        return NoAnswer(f"{solver} {ran}")
    return Answer(units @ variable.value, join(costs.multipliers()))


def _run(program: ConeProgram, solver: str, deadline: float) -> int | str:
    """The number of iterations to an answer, which may be rough; or why there is none."""
    seconds = min(deadline - time.monotonic(), LONGEST_RUN)
    if seconds <= 0:
        return "had no time left"
    options = CLARABEL_OPTIONS | {"time_limit": seconds}
    if solver == "scs":
        iterations = min(SCS_ITERATIONS, 1 + SCS_WORK // (1 + sum(variable.size for variable in program.variables())))
        options = SCS_OPTIONS | {"time_limit_secs": seconds, "max_iters": iterations}
    # `solve` would warn of what the certificate judges, and take the Ctrl-C that SCS catches for a failure.
    with np.errstate(all="ignore"):
        data, chain, inverse = program.get_problem_data(
            solver.upper(), canon_backend=cp.SCIPY_CANON_BACKEND, solver_opts=options
        )
        raw = chain.solve_via_data(program, data, solver_opts=options)
        if solver == "scs" and raw["info"]["status_val"] == SCS_INTERRUPTED:
            raise KeyboardInterrupt
        solution = chain.invert(raw, inverse)
        if solution.status in cp.settings.ERROR:
            return "stalled"
        if solution.status not in cp.settings.SOLUTION_PRESENT:
            return f"took the problem for {solution.status.removesuffix('_inaccurate')}"
        program.unpack(solution)
    finite = all(variable.value is not None and np.isfinite(variable.value).all() for variable in program.variables())
    return int(solution.attr.get(cp.settings.NUM_ITERS) or 0) if finite else "overflowed"
