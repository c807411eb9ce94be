"""The constraints' results for reading, with 0 for what is only the solver's rounding.

Smallness is judged on each row's own scale, never in absolute units: a feature in metres may well be 1e-12.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.divergence import divergences
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.blocks.tabulated.batch import sums_of
from maxentdsl.problem.blocks.tabulated.fitted import masses_of
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes
from maxentdsl.results.solved import ConstraintResult, SolvedSpec

ROUNDING = 1e-9  # of a row's scale, or of the strongest multiplier's tilt
PRIOR_ROUNDING = 1e-13  # the same for a value that no solver has touched
LEAST_TILT = 1e-14  # in nats, even if no multiplier does more
SUSPECT = 1e-6  # unless some number is this small, the scales are not worth a pass over the data


def _finite_size(values: Floats) -> Floats:
    return np.where(np.isfinite(values), np.abs(values), 0)


def without_noise(solved: SolvedSpec) -> list[ConstraintResult]:
    results = solved.constraints
    columns = [
        np.concatenate([[1.0], *(getattr(r, name) for r in results)]) for name in ("prior", "values", "multipliers")
    ]
    if not any(((each > 0) & (each < SUSPECT * each.max())).any() for each in map(_finite_size, columns)):
        return results
    typical, extreme = instance_scales(solved)
    tilts = [
        _finite_size(r.multipliers) * scale[: len(r.multipliers)] for r, scale in zip(results, extreme, strict=True)
    ]
    least = max(LEAST_TILT, *(ROUNDING * tilt.max(initial=0) for tilt in tilts))
    return [
        replace(
            result,
            prior=np.where((np.abs(result.prior) < PRIOR_ROUNDING * scale) & cancels, 0.0, result.prior),
            values=np.where(np.abs(result.values) < ROUNDING * scale, 0.0, result.values),
            multipliers=np.where((tilt > 0) & (tilt < least), 0.0, result.multipliers),
        )
        for result, scale, tilt in zip(results, typical, tilts, strict=True)
        for cancels in [np.abs(result.values) < (1 - ROUNDING) * scale]  # a sum of terms of both signs
    ]


def instance_scales(solved: SolvedSpec) -> Iterator[list[Floats]]:
    """For each constraint, the typical size of what its instances sum; then the same for the extreme size."""
    assembly = solved.compiled.assembly
    terms = assembly.problem.bounded
    sizes = dict(moment_sizes(solved))
    for which in (0, 1):
        rows = {term: np.zeros(term.size) for term in terms}
        for term, row in rows.items():
            for block, design in term.designs.items():
                row += design.absolute().matvec(sizes[block][which])
        scales = [np.zeros(len(result.values)) for result in solved.constraints]
        for constraint, scale in zip(solved.compiled.constraints, scales, strict=True):
            for draft, instances, _ in constraint.shares:
                np.maximum.at(scale, instances, assembly.gathered(draft, rows))
        yield scales


def moment_sizes(solved: SolvedSpec) -> Iterator[tuple[Block, Floats]]:
    """Each moment's typical and extreme magnitude, as two rows. They differ for a table's rare events."""
    layout, fits = solved.compiled.assembly.layout, solved.fit.blocks
    for curve in solved.compiled.assembly.problem.curves:
        yield curve.bound or curve, np.array([np.abs(fits[curve.bound or curve].mean)] * 2)
    for each in divergences(layout.blocks):
        yield each, np.array([np.abs(fits[each].mean)] * 2)
    for home in layout.homes.values():
        for block in home.blocks:
            yield block, np.array([np.abs(fits[block].mean) + home.deviations(block, fits[block])] * 2)
    for network in layout.unlisted:
        fit = fits[network.block]
        yield network.block, np.array([np.abs(fit.mean), np.abs(fit.mean) + network.block.scales(fit.theta)])
    for family in layout.families.values():
        batch, magnitudes = family.block, np.abs(family.block.features)
        typical = sums_of(batch.masses(fits[batch].theta, fits[batch].state), magnitudes)
        yield batch, np.array([typical, np.broadcast_to(magnitudes.max(axis=2), typical.shape)]).reshape(2, -1)
    for joint in {joint for v, joint in layout.joints.items() if joint.features and v.unknown not in layout.families}:
        law = solved.beliefs.law(joint.variables[0])
        if joint.finite:
            means, peaks = zip(*joint.tabulated.shards.map(feature_sizes, law.theta, law.state), strict=True)
            yield joint.block, np.array([np.sum(means, axis=0), np.max(peaks, axis=0)])
        else:
            coordinates, log_weights, logs = law.nodes()
            masses = np.exp(log_weights + logs)
            magnitudes = np.nan_to_num(np.abs(joint.on_grid(coordinates[:, masses > 0]).features.dense), posinf=0)
            yield joint.block, np.array([magnitudes @ masses[masses > 0], magnitudes.max(axis=1, initial=0)])


def feature_sizes(outcomes: Outcomes, theta: Floats, state: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """A shard's part in each feature's mean magnitude under the solution, and its largest magnitude."""
    with np.errstate(all="ignore"):
        masses = np.nan_to_num(np.abs(masses_of(theta, state, outcomes)))
    features = outcomes.features
    sizes = [(row @ masses, row.max(initial=0)) for row in map(np.abs, features.dense)]
    if features.sparse is not None and len(masses):
        magnitudes = abs(features.sparse.tocsr())
        sizes += zip(magnitudes @ masses, magnitudes.max(axis=1).toarray().ravel(), strict=True)
    means, peaks = np.array(sizes + [(0, 0)] * (len(theta) - len(sizes))).reshape(-1, 2).T
    return means, peaks
