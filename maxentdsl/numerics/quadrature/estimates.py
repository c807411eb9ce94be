"""Each panel's integrals, and the ways in which they may be wrong.

Arrays over nodes have the shape (NODES, panels). The integrals of a panel share one factor, kept as a logarithm.
"""

from __future__ import annotations

from dataclasses import fields

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.numerics.quadrature.panels import ASCENDING, COARSE, EPSILON, FAR, FINE, Panels
from maxentdsl.records import record

STEEP = 8.0  # a change in the log density, from one node to the next, that the rules do not resolve
_RULE = np.repeat([1, -1, 0], [FINE, COARSE, 2])[:, None]  # the fine rule less the coarse one


@record
class Sample:
    """At each point: the log density, the integrands, their absolute sizes, and the density's relative rounding."""

    logs: Floats
    values: Floats
    sizes: Floats
    noise: Floats


@record
class Estimates:
    """Each array has a last axis of panels. Integrals are over exp(`shift`), and the first is the density's own."""

    shift: Floats
    values: Floats
    sizes: Floats  # the integrals of the absolute values
    errors: Floats
    rims: Floats  # what may lie beyond the last node at which the integrand is finite
    noise: Floats
    hidden: Floats  # the log of the mass that a peak between two nodes may have
    lost: Floats  # the log density at nodes where an integrand is not finite
    logs: Floats
    places: Floats
    weights: Floats
    scanned: Mask  # whether the panel has been searched for jumps and kinks

    def replacing(self, kept: Mask, new: Estimates) -> Estimates:
        pairs = ((getattr(self, part.name)[..., kept], getattr(new, part.name)) for part in fields(self))
        return Estimates(*(np.concatenate(pair, axis=-1) for pair in pairs))


def measure(panels: Panels, places: Floats, weights: Floats, sample: Sample) -> Estimates:
    logs, noise = sample.logs.reshape(places.shape), sample.noise.reshape(places.shape)
    values, sizes = (part.reshape(-1, *places.shape) for part in (sample.values, sample.sizes))
    dead = ~((logs < np.inf) & np.isfinite(sizes).all(axis=0))
    edge, lost = dead & (logs != -np.inf), np.where(dead[:FINE], logs[:FINE], -np.inf)
    if dead.any():
        logs, noise = np.where(dead, -np.inf, logs), np.where(dead, 0, noise)
        values, sizes = np.where(dead, 0, values), np.where(dead, 0, sizes)
    peak = np.maximum(logs[:-2].max(axis=0), -1e300)
    density = np.exp(np.minimum(logs - peak, 100))
    _complete_powers(panels, places, weights, density)

    def integrals(weights: Floats, integrands: Floats) -> Floats:
        masses = density * (weights / panels.width)
        return np.vstack([masses.sum(axis=0), np.einsum("knp,np->kp", integrands, masses)])

    fine, fine_sizes = integrals(weights * (_RULE > 0), values), integrals(weights * (_RULE > 0), sizes)
    rounding = np.sum(noise[:-2] * density[:-2], axis=0) / np.maximum(density[:-2].sum(axis=0), 1)
    blur = rounding + np.where(panels.touches_pole, 0, 8 * EPSILON * panels.extent / panels.width)
    errors = np.maximum(np.abs(integrals(weights * _RULE, values)) - blur * fine_sizes, 0) * ~panels.exact

    beside = np.zeros_like(dead)
    beside[ASCENDING[1:]] |= edge[ASCENDING[:-1]]
    beside[ASCENDING[:-1]] |= edge[ASCENDING[1:]]
    beside[-2] |= panels.left == -FAR
    beside[-1] |= panels.right == FAR
    rims = integrals(np.abs(places - panels.pole) * beside, sizes) if beside.any() else np.zeros_like(fine)

    hidden = np.where(rounding < 1, _hidden(panels, places, logs), -np.inf)
    nodes = lost, logs[:FINE], places[:FINE], weights[:FINE]
    shift = peak + np.log(panels.width)
    return Estimates(shift, fine, fine_sizes, errors, rims, rounding, hidden, *nodes, np.zeros(len(panels), bool))


def _hidden(panels: Panels, places: Floats, logs: Floats) -> Floats:
    """The log of the mass in a sharp peak between two nodes, or between a panel's end and its first node."""
    top, columns = np.clip(logs[:FINE].argmax(axis=0), 1, FINE - 2), np.arange(len(panels))
    rise = logs[top, columns] - np.array([logs[top - 1, columns], logs[top + 1, columns]])
    least, most = rise.min(axis=0), rise.max(axis=0)
    steep = (least >= 0) & (most > STEEP) & (most < np.inf)
    inside = np.where(steep, logs[top, columns] + most / 4 + np.log(panels.width), -np.inf)
    gaps = np.minimum(np.abs(places[-2:] - places[[0, FINE - 1]]), np.abs(places[-2:] - panels.pole))
    ends = np.where(logs[-2:] > logs[[0, FINE - 1]] + STEEP, logs[-2:] + np.log(gaps), -np.inf)
    hidden: Floats = np.maximum(inside, ends.max(axis=0))
    return hidden


def _complete_powers(panels: Panels, places: Floats, weights: Floats, density: Floats) -> None:
    """Where floats can come no closer to a pole, take the density as a power of the distance, and add the mass that
    a rule misses to the weight of its nearest node."""
    last = np.flatnonzero(panels.touches_pole & ~panels.divisible)
    each, width = np.arange(len(last)), panels.width[last]
    for rule in (slice(0, FINE), slice(FINE, FINE + COARSE)) if len(last) else ():
        distances, heights = np.abs(places[rule, last] - panels.pole[last]) / width, density[rule, last]
        near, far = (distances.argmin(axis=0), each), (distances.argmax(axis=0), each)
        power = np.log(heights[far] / heights[near]) / np.log(distances[far] / distances[near])
        mass = heights[far] * width / (distances[far] ** power * (1 + power))
        missed = (mass - np.sum(heights * weights[rule, last], axis=0)) / heights[near]
        weights[rule.start + near[0], last] += np.where((power > -0.99) & (power < 0) & (missed > 0), missed, 0)
