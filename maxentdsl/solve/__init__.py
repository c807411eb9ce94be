"""Solves a problem, and certifies the answer."""

from maxentdsl.solve.driver import cone_of, solve
from maxentdsl.solve.laplace import covariance

__all__ = ["cone_of", "covariance", "solve"]
