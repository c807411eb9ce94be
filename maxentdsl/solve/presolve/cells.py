"""Outcomes with the same features and ratio bounds get the same ratio, so one cell with their total prior stands for
them all. The log-partition function is unchanged, and so are theta and the block's state.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.blocks.tabulated.batch import TabulatedBatch
from maxentdsl.problem.blocks.tabulated.block import Tabulated, sample_of
from maxentdsl.problem.blocks.tabulated.coupling import Coupling
from maxentdsl.problem.blocks.tabulated.outcomes import Outcomes
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.operators.indicators import Indicators, Layer, joint_codes

SAMPLE = 4096
GAIN = 2  # the least number of outcomes to a cell for which collapsing pays
SPAN = 600  # of the log priors, within which no weight underflows beside the largest


def collapse(block: Block) -> Block:
    """The block on cells, or the block itself where a sample suggests that it has few repeats.

    Pairs that are constrained only through their margins are better kept as a matrix.
    """
    if isinstance(block, TabulatedBatch):
        return _batch_cells(block)
    if not isinstance(block, Tabulated) or block.outcomes < 4 * SAMPLE:
        return block
    if coupling := Coupling.of(block):
        return coupling
    keys = np.concatenate(block.shards.map(_sample_keys, SAMPLE / block.outcomes))
    counts = np.unique(keys, return_counts=True)[1]
    once, twice = np.sum(counts == 1), np.sum(counts == 2)
    distinct = len(counts) + once * (once - 1) / (2 * (twice + 1))  # Chao's estimate of the number of species
    return (
        replace(block, shards=block.shards.derive(_cells).kept(), shape=())
        if distinct * GAIN <= block.outcomes
        else block
    )


def _batch_cells(batch: TabulatedBatch) -> TabulatedBatch:
    """The cells are common to all the members. One that a member lacks has no prior mass there."""
    features, log_prior, random = batch.features, batch.log_prior, np.random.default_rng(0)
    keys = np.zeros((len(features), features.shape[2]), np.uint64)
    for values in features.swapaxes(0, 1):
        keys += _scramble(values) * (random.integers(1 << 64, dtype=np.uint64) | np.uint64(1))
    _, first, cells = np.unique(keys, return_index=True, return_inverse=True)
    peaks, count = log_prior.max(axis=1, keepdims=True), max(len(log_prior), len(features))
    if len(first) * GAIN > keys.shape[1] or ((peaks - log_prior > SPAN) & (log_prior > -np.inf)).any():
        return batch
    codes = np.arange(count)[:, None] * len(first) + cells.reshape(keys.shape)
    weights = np.broadcast_to(np.exp(log_prior - peaks), codes.shape)
    totals = np.bincount(codes.ravel(), weights.ravel(), count * len(first)).reshape(count, -1)
    members, outcomes = np.unravel_index(first, keys.shape)
    with np.errstate(divide="ignore"):
        return replace(batch, features=features[members, :, outcomes].T[None], log_prior=peaks + np.log(totals))


def _scramble(values: Floats) -> NDArray[np.uint64]:
    """A one-to-one map of the numbers' bits under which each bit of the result depends on many."""
    bits = np.asarray(values, dtype=np.float64).view(np.uint64)
    mixed = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    return mixed


def _columns(outcomes: Outcomes) -> list[Floats]:
    """What tells outcomes apart, beside their sparse features."""
    sides = [side for bound in outcomes.bounds for side in (bound.lower, bound.upper) if np.ndim(side)]
    return [*outcomes.features.dense, *sides]


def _keys(outcomes: Outcomes) -> NDArray[np.uint64]:
    """A 64-bit hash of each outcome's features and bounds: a random linear form, in arithmetic that wraps."""
    features, random = outcomes.features, np.random.default_rng(0)
    keys = np.zeros(features.outcomes, np.uint64)
    for values in _columns(outcomes):
        keys += _scramble(values) * (random.integers(1 << 64, dtype=np.uint64) | np.uint64(1))
    if isinstance(sparse := features.sparse, Indicators):
        form = random.integers(1 << 64, size=sparse.shape[0], dtype=np.uint64)
        for codes, loadings in sparse.layers:
            keys += (form @ loadings.astype(np.uint64)).take(codes)
    elif sparse is not None:
        indicators = np.all(sparse.data == 1)
        data = np.ones(len(sparse.data), np.uint64) if indicators else _scramble(sparse.data)
        hashed = type(sparse)((data, sparse.indices, sparse.indptr), shape=sparse.shape)
        keys += hashed.T @ (random.integers(1 << 64, size=sparse.shape[0], dtype=np.uint64) | np.uint64(1))
    return keys


def _sample_keys(outcomes: Outcomes, share: float) -> NDArray[np.uint64]:
    return _keys(sample_of(outcomes, share))


def _cells(outcomes: Outcomes) -> Outcomes:
    if not len(outcomes.log_prior):
        return outcomes
    return _by_codes(outcomes) or _by_hash(outcomes)


def _by_codes(outcomes: Outcomes) -> Outcomes | None:
    """By a histogram, where cells are combinations of a few categories."""
    indicators, log_prior = outcomes.features.sparse, outcomes.log_prior
    if not isinstance(indicators, Indicators) or _columns(outcomes):
        return None
    combinations, peak = math.prod(layer.levels for layer in indicators.layers), log_prior.max()
    if combinations > 2 * len(log_prior) or peak == -np.inf:
        return None
    least = log_prior.min()
    if peak - (least if least > -np.inf else log_prior[log_prior > least].min()) > SPAN:
        return None
    codes = joint_codes(indicators.layers)
    totals = np.bincount(codes, None if least == peak else np.exp(log_prior - peak), combinations)
    filled = np.flatnonzero(totals)
    levels = np.unravel_index(filled, [layer.levels for layer in indicators.layers])
    layers = [Layer(own, layer.loadings) for own, layer in zip(levels, indicators.layers, strict=True)]
    features = Features(np.zeros((0, len(filled))), Indicators(layers))
    return replace(outcomes, log_prior=peak + np.log(totals[filled]), features=features)


def _by_hash(outcomes: Outcomes) -> Outcomes:
    keys = _keys(outcomes)
    # Sorting keys that carry their position in the low bits is several times faster than an argsort.
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    order = (np.sort(keys & ~low | np.arange(len(keys), dtype=np.uint64)) & low).view(np.int64)
    keys, log_prior = keys[order], outcomes.log_prior[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    peaks = np.maximum(np.maximum.reduceat(log_prior, starts), np.finfo(float).min)
    log_prior -= np.repeat(peaks, np.diff(starts, append=len(keys)))
    with np.errstate(divide="ignore"):
        totals = peaks + np.log(np.add.reduceat(np.exp(log_prior, out=log_prior), starts))
    members = order[starts]
    by_position = np.argsort(members)
    return replace(outcomes.take(members[by_position]), log_prior=totals[by_position])
