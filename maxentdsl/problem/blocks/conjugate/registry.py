"""Conjugate models, by the names of their families."""

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.conjugate.base import Conjugate
from maxentdsl.problem.blocks.conjugate.normal import ConjugateNormal
from maxentdsl.problem.blocks.conjugate.rates import ConjugateExponential, ConjugatePoisson
from maxentdsl.problem.blocks.conjugate.shares import ConjugateBernoulli, ConjugateMultinomial
from maxentdsl.problem.families.base import listed

__all__ = ["CONJUGATES", "Conjugate", "conjugate"]

CONJUGATES: dict[str, type[Conjugate]] = {
    kind.family.__name__: kind
    for kind in (ConjugateBernoulli, ConjugateMultinomial, ConjugatePoisson, ConjugateExponential, ConjugateNormal)
}


def conjugate(name: str, family: str, observations: Floats, strength: float, copies: Floats | None = None) -> Conjugate:
    """The model of this family whose prior holds the (n, d) observations, each `strength` times its `copies`."""
    if family not in CONJUGATES:
        raise SpecError(f"there is no Conjugate prior for {family}", hint=f"Use {listed(tuple(CONJUGATES), 'or')}.")
    kind, dimension = CONJUGATES[family], observations.shape[1]
    if not 0 <= strength < np.inf:
        raise SpecError(f"`strength` must be a finite number of 0 or more, not {strength:g}")
    if not 1 <= dimension <= kind.max_dimension:
        raise SpecError(f"a Conjugate {family} takes from 1 to {kind.max_dimension:,} components, not {dimension:,}")
    if (outside := kind.family.outside(observations)).any():
        raise SpecError(
            f"observation {outside.argmax() + 1} does not fit {family}, which needs {kind.family.support.text}"
        )
    return kind(name, observations, strength, copies)
