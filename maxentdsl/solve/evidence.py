"""The log marginal likelihood of the observations, from a fit.

The objective is KL minus the expected log-likelihood, whose least value for a Conjugate model is exactly minus the
evidence. Normal and Flat unknowns are fitted by their modes, so Laplace's method adds the log of the posterior's
volume: -logdet(H) / 2 in whitened coordinates, and log(2 pi) / 2 for each Flat one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from maxentdsl.errors import SpecError, Unbounded
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Fit
from maxentdsl.problem.terms import Problem
from maxentdsl.solve.laplace import Hessian
from maxentdsl.solve.presolve.parts import split


def evidence(problem: Problem, fit: Fit) -> float:
    terms = [term for term in problem.terms if term.origin.observes]
    if not terms:
        raise SpecError("`evidence` is that of the observations, and no `observe` makes any here")
    blocks = dict.fromkeys(block for term in terms for block in term.designs)
    for term in problem.terms:
        for block in (block for block in acted_on(term.designs) if block in blocks):
            if not term.origin.observes:
                name = (
                    term.origin.name if term.cost.units(term.size) is None else f"the constraint `{term.origin.name}`"
                )
                cause = f"`evidence` is not defined here, because {name} acts on `{block.name}` beside the observations"
                raise SpecError(cause, hint="Score held-out rows with `logp` instead.")
            if term in problem.observed and not block.mean_only:
                raise SpecError(
                    f"`evidence` needs a Normal, Flat, GP or Conjugate prior, and `{block.name}` has another"
                )
    total = -sum(fit.blocks[block].divergence for block in blocks)
    for term in terms:
        cost = problem.observed.get(term)
        total += -cost.value(fit.values[term]) if cost else float(fit.values[term].sum())
    for part in split(Problem(tuple(blocks), tuple(terms))):
        if part.problem.observed and (hessian := Hessian.of(part, fit)).blocks:
            if (log_determinant := hessian.log_determinant()) == -math.inf:
                names = ", ".join(dict.fromkeys(f"`{block.name}`" for block in hessian.blocks if block.flat))
                cause = f"the evidence is infinite, because the observations leave a direction of the Flat {names} open"
                raise Unbounded(cause, hint="Drop a redundant feature, or use a Normal prior in place of Flat.")
            total += (int(hessian.system.flat.sum()) * math.log(2 * math.pi) - log_determinant) / 2
    return total + flat_volume(blocks)


def flat_volume(blocks: Iterable[Block]) -> float:
    return sum(block.log_volume for block in blocks if block.flat)


def acted_on(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from acted_on(block.reads) if block.reads else [block]
