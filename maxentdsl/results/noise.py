"""The constraints' results for reading, with 0 for what is only the solver's rounding.

Smallness is judged on each row's own scale, never in absolute units: a feature in metres may well be 1e-12.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks import Block, Curved, NormalMean
from maxentdsl.problem.continuum import Continuum
from maxentdsl.problem.process import Process
from maxentdsl.problem.terms import Bounds
from maxentdsl.results.solved import ConstraintResult, Solved

ROUNDING = 1e-9  # of a row's scale, or of the strongest multiplier's tilt
LEAST_TILT = 1e-14  # in nats, even if no multiplier does more
SUSPECT = 1e-6  # unless some number is this small, the scales are not worth a pass over the data


def without_noise(solved: Solved) -> list[ConstraintResult]:
    results = solved.constraints
    columns = [
        np.concatenate([[1.0], *(getattr(r, name) for r in results)]) for name in ("prior", "values", "multipliers")
    ]
    if not any(((each != 0) & (np.abs(each) < SUSPECT * np.nanmax(np.abs(each)))).any() for each in columns):
        return results
    scales = instance_scales(solved)
    tilts = [
        np.abs(result.multipliers) * scale[: len(result.multipliers)]
        for result, scale in zip(results, scales, strict=True)
    ]
    least = max(LEAST_TILT, *(ROUNDING * tilt.max(initial=0) for tilt in tilts))
    return [
        replace(
            result,
            prior=np.where(np.abs(result.prior) < ROUNDING * scale, 0.0, result.prior),
            values=np.where(np.abs(result.values) < ROUNDING * scale, 0.0, result.values),
            multipliers=np.where((tilt > 0) & (tilt < least), 0.0, result.multipliers),
        )
        for result, scale, tilt in zip(results, scales, tilts, strict=True)
    ]


def instance_scales(solved: Solved) -> list[Floats]:
    """The size of what each instance sums: the means and the spreads of its moments."""
    assembly = solved.compiled.assembly
    terms = [term for term in assembly.problem.terms if isinstance(term.cost, Bounds)]
    sizes = {block: moment_sizes(block, solved) for block in {block for term in terms for block in term.designs}}
    rows = {
        term: sum(
            (design.absolute().matvec(sizes[block]) for block, design in term.designs.items()), np.zeros(term.size)
        )
        for term in terms
    }
    scales = [np.zeros(len(result.values)) for result in solved.constraints]
    for constraint, scale in zip(solved.compiled.constraints, scales, strict=True):
        for draft, instances, _ in constraint.shares:
            np.maximum.at(scale, instances, assembly.gathered(draft, rows))
    return scales


def moment_sizes(block: Block, solved: Solved) -> Floats:
    fit = solved.fit.blocks[block]
    spread: Floats | float = 0.0
    if isinstance(block, NormalMean):
        spread = 0.0 if block.flat else 1.0
    elif isinstance(block, Process):
        spread = np.sqrt(block.space.kernel.diagonal(block.space.inputs))
    elif isinstance(block, Curved):
        spread = np.linalg.norm(block.factor(fit.theta), axis=0)
    elif isinstance(block, Continuum):
        variable = next(each for each, joint in solved.compiled.assembly.layout.joints.items() if joint.block is block)
        coordinates, log_weights, logs = solved.beliefs.law(variable).nodes()
        with np.errstate(all="ignore"):
            spread = np.nansum(np.abs(block.evaluate(coordinates).features.dense) * np.exp(log_weights + logs), axis=1)
    return np.nan_to_num(np.abs(fit.mean) + spread, posinf=0.0)
