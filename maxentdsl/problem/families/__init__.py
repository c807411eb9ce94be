"""The families of distributions, by the names that a spec gives them."""

from maxentdsl.problem.families.base import Family, Invalid, Support
from maxentdsl.problem.families.counts import Bernoulli, Multinomial, Poisson
from maxentdsl.problem.families.normal import Normal
from maxentdsl.problem.families.positive import Beta, Dirichlet, Exponential, Gamma
from maxentdsl.problem.families.softmax import SoftmaxLikelihood

FAMILIES: dict[str, type[Family]] = {
    family.__name__: family for family in (Normal, Bernoulli, Multinomial, Poisson, Exponential, Gamma, Beta, Dirichlet)
}

__all__ = ["FAMILIES", "Family", "Invalid", "Normal", "SoftmaxLikelihood", "Support"]
