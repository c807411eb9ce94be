"""Solving again with finer factors of the kernels, where what the first ones leave out could change the outcome."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from maxentdsl.numerics.tolerances import CHEAP_KERNEL_DOUBT, KERNEL_DOUBT, ROUNDING
from maxentdsl.problem.blocks.process import Process, processes
from maxentdsl.problem.blocks.protocol import Block, NormalMean
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem, tilts
from maxentdsl.solve.outcome import Outcome, Point, Refuted, Solved, Stalled
from maxentdsl.solve.presolve.substitution import Substitution, substitute

CHEAP_WORK = 2e6  # inputs times rank squared, for a finer factor that takes a tenth of a second


def refine_kernels(problem: Problem, run: Callable[[Problem], Outcome], settings: Settings) -> Outcome:
    """`run` solves a problem in the features of its processes."""
    outcome = run(problem)
    cut = processes(problem.blocks)
    if (isinstance(outcome, Refuted) and not _holds(outcome, cut)) or (cut and isinstance(outcome, Stalled)):
        if isinstance(whole := _uncut(problem, run), Refuted):
            return whole
    elif isinstance(outcome, Solved):
        cut = [block for block in cut if _matters(block, problem, outcome, settings.tolerance)]
    else:
        return outcome
    if time.monotonic() < settings.deadline:
        finer = {block: replace(block, space=block.space.finer) for block in cut if block.space.refinable}
        if finer:
            restated = substitute(problem, finer)
            again = restated.lift(run(restated.problem))
            if isinstance(again, Solved):
                return again
    if isinstance(outcome, Refuted):
        names = ", ".join(f"`{block.name}`" for block in cut[:3])
        return Stalled(Point(), f"to meet the constraints, {names} would have to bend far more than its kernel expects")
    return outcome


def in_spans(problem: Problem) -> Substitution:
    """Each process as any values that it can take, whatever they cost. This keeps feasibility, and cuts nothing."""
    bases = {block: block.space.span() for block in processes(problem.blocks)}
    new = {block: NormalMean(block.name, basis.shape[1]) for block, basis in bases.items()}
    return substitute(problem, new, dict[Block, np.ndarray](bases.items()))


def _uncut(problem: Problem, run: Callable[[Problem], Outcome]) -> Outcome:
    restated = in_spans(Problem(problem.blocks, tuple(term for term in problem.terms if term.cost.hard)))
    return restated.lift(run(restated.problem))


def _holds(proof: Refuted, cut: list[Process]) -> bool:
    """Whether a Farkas ray of the features is one of the processes: it must not tilt what was cut from them."""
    thetas = tilts(proof.ray)
    for block in cut:
        if block in thetas and block.space.summands.rest:
            used = [(term.designs[block].absolute(), ray) for term, ray in proof.ray.items() if block in term.designs]
            sizes = sum(design.rmatvec(np.abs(ray)) for design, ray in used)
            if (np.abs(thetas[block]) > ROUNDING * sizes).any():
                return False
    return True


def _matters(block: Process, problem: Problem, solved: Solved, tolerance: float) -> bool:
    """With R = K - F F', the objective errs by at most theta' R theta / 2, and a variance by the share trace(W R).

    W is the costs' curvature. A factor of full rank errs by rounding alone, and K's own inverse then bounds W too.
    """
    factor, multipliers = block.space.factor, solved.point.multipliers
    if not factor.errors.any():
        return False
    doubt = 0.0
    for term in problem.terms:
        if block in term.designs and (curvature := term.cost.curvature(solved.values[term], multipliers[term])):
            errors = term.designs[block].absolute().matvec(factor.errors)
            doubt += float(errors @ curvature.times(errors))
    if factor.least_variance:
        doubt = min(doubt, float(factor.errors @ factor.errors) / factor.least_variance)
    size = max(1.0, abs(solved.certificate.objective))
    doubt = max(doubt, factor.left_out(solved.point.thetas[block]) / size)
    cheap = block.size * len(factor.basis.pivots) ** 2 <= CHEAP_WORK
    return doubt > (CHEAP_KERNEL_DOUBT if cheap else KERNEL_DOUBT) * tolerance
