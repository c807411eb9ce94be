"""Damped proximal Newton, for problems of NormalMean and Curved blocks."""

from __future__ import annotations

from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.outcome import Outcome, Point
from maxentdsl.solve.qp import QPSolver


def newton(
    problem: Problem, settings: Settings, start: Point | None = None, solve_qp: QPSolver | None = None
) -> Outcome:
    raise NotImplementedError
