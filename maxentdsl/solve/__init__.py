"""Solves a problem, and certifies the answer."""

from maxentdsl.solve.classify import cone_of
from maxentdsl.solve.curves.starts import solve
from maxentdsl.solve.laplace import covariance

__all__ = ["cone_of", "covariance", "solve"]
