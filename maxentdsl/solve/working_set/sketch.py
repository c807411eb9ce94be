"""First duals for the working-set method, from a problem in which each kernel is a few features.

What the features leave of a side's variance is taken as noise of its own. That rounds the hinges, so the problem is
smooth in the features' weights, and Newton's method solves it at a cost that is linear in the rows.
"""

from __future__ import annotations

import time

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.solve.working_set.hinges import Hinges, Response
from maxentdsl.solve.working_set.kernel_dual import DualState, Kernelised

RANK = 128  # features, shared among the processes
WIDE = 10.0  # a Flat unknown is taken as a Normal one that moves the sides by so many standard deviations
STEPS = 30
ROUGH = 0.01  # the share of the weights' cost that a last step may gain


def first_duals(rows: Kernelised, deadline: float) -> tuple[DualState, Response]:
    """The state, and which of its sides are loose."""
    hinges, flats = rows.hinges, rows.flats.shape[1]
    origin, wide = rows.origin, WIDE * np.sqrt(max(rows.price_ratio, 1))
    surplus, sketch = rows.surplus(origin), rows.sketch(max(RANK // len(rows.processes), 16))
    softness = np.maximum(rows.variances - np.einsum("ij,ij->i", sketch, sketch), 0)
    softness += 0.1 * rows.price_ratio * rows.variances
    features = np.hstack([wide * rows.flats, sketch])
    weights = np.zeros(features.shape[1])
    reward = np.append(wide * rows.flat_tilt(origin), weights[flats:])
    response = hinges.respond(origin.duals, surplus, softness)
    for _ in range(STEPS):
        gradient = weights - reward - response.duals @ features
        step = -np.linalg.solve(_hessian(response, features, softness), gradient)
        move = features @ step
        slope_at_zero, curvature = float((weights - reward) @ step), float(step @ step)
        length = line_minimum(hinges, origin.duals, softness, surplus, move, slope_at_zero, curvature)
        weights += length * step
        surplus = surplus + length * move
        response = hinges.respond(origin.duals, surplus, softness)
        if not -gradient @ step > ROUGH * (weights[flats:] @ weights[flats:]) or time.monotonic() > deadline:
            break
    return rows.at(response.duals, wide * weights[:flats]), response


def _hessian(response: Response, features: Floats, softness: Floats) -> Floats:
    """The sides of one slack share its relaxation, or else their leader's softness: see Woodbury's identity."""
    sides = response.loose
    relaxation = np.where(response.leaders < 0, response.relaxation, softness[response.leaders])
    roots = softness[sides, None] ** -0.5
    scaled = response.moves(sides) @ features
    scaled *= roots
    hessian: Floats = scaled.T @ scaled + np.eye(features.shape[1])
    if relaxation[response.hinges.slack[sides]].any():
        members = response.members(sides, relaxation).multiply(roots).T.tocsr()
        shared = members @ scaled / np.sqrt(1 + members.power(2).sum(axis=1))[:, None]
        hessian -= shared.T @ shared
    return hessian


def line_minimum(
    hinges: Hinges, last: Floats, softness: Floats, surplus: Floats, move: Floats, linear: float, quadratic: float
) -> float:
    """A length t <= 1 near the least of `linear t + quadratic t^2 / 2` plus the rounded hinges at `surplus + t move`.

    It is found by the Illinois method on the slope.
    """

    def slope(length: float) -> float:
        duals = hinges.respond(last, surplus + length * move, softness).duals
        return float(linear + length * quadratic - move @ duals)

    descent = -slope(0.0)
    (low, below), (high, above), length, side = (0.0, -descent), (1.0, 0.0), 1.0, 0
    for _ in range(50 if descent > 0 else 0):
        found = slope(length)
        if found <= 0.02 * descent and (length == 1 or found >= -0.1 * descent):
            break
        if found > 0:
            high, above, below, side = length, found, below / 2 if side > 0 else below, 1
        else:
            low, below, above, side = length, found, above / 2 if side < 0 else above, -1
        length = low + (high - low) * below / (below - above)
    return length
