"""Solves a problem, and certifies the answer."""

from maxentdsl.arrays import Conic
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.classify import cone_of
from maxentdsl.solve.driver import solve
from maxentdsl.solve.laplace import covariance

__all__ = ["cone_of", "covariance", "solve", "to_cvxpy"]


def to_cvxpy(problem: Problem) -> Conic:
    """A cvxpy.Problem whose optimal value is the objective."""
    from maxentdsl.solve.conic import backend as conic

    return conic.to_cvxpy(problem)
