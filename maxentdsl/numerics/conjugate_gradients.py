"""Conjugate gradients for a quadratic that is known only by its products, and may be flat in some directions.

The variables are scaled so that the Hessian's diagonal is about 1.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.numerics.tolerances import CANCELLED, GRAM_RANK, ROUNDING
from maxentdsl.records import record

Operator: TypeAlias = Callable[[Floats], Floats]

PRODUCTS = 5000  # the most for one quadratic, beside three for each variable
OUTSIDE = 10  # iterations that may go on outside the box, before they are projected into it


class Box(NamedTuple):
    """Of the two variables in a column of `twins`, no more than one need leave its lower bound."""

    lower: Floats
    upper: Floats
    twins: Ints


class Exhausted(Exception):
    """The products or the time allowed are spent."""


class Singular(Exception):
    """The right side has a part along this direction, in which there is no curvature."""

    def __init__(self, direction: Floats) -> None:
        self.direction = direction


@record
class Ray:
    """A direction along which the quadratic falls for ever, or one that the caller `accepts` as a ray."""

    direction: Floats


def rationed(times: Operator, deadline: float, most: int | None = None) -> Operator:
    """The same operator, which raises Exhausted after too many products or at the deadline."""
    count = 0

    def product(vector: Floats) -> Floats:
        nonlocal count
        if (count := count + 1) > (most or PRODUCTS + 3 * len(vector)) or time.monotonic() > deadline:
            raise Exhausted
        return times(vector)

    return product


def conjugate_gradients(
    times: Operator, right: Floats, tolerance: float, inside: Callable[[Floats], bool] = lambda _: True
) -> tuple[Floats, Floats | None]:
    """An x with |right - A x| <= tolerance, unless x has left its region or a flat direction, also returned, is met."""
    x, residual, direction = np.zeros(len(right)), right.copy(), right.copy()
    size, outside = residual @ residual, 0
    while size > tolerance**2 and outside < OUTSIDE:
        product = times(direction)
        if not (curvature := direction @ product) > GRAM_RANK * (direction @ direction):
            return x, direction
        x += size / curvature * direction
        residual -= size / curvature * product
        size, last = residual @ residual, size
        direction = residual + size / last * direction
        outside += not inside(x)
    return x, None


def preconditioned(times: Operator, right: Floats, precondition: Operator, share: float) -> Floats:
    """An x whose residual is this share of `right`, in the norm of the preconditioner, which is about A's inverse.

    It goes on for as long as each product gains a digit, since a small residual is then nearly free.
    """
    x, residual = np.zeros(len(right)), right.copy()
    direction = precondition(residual)
    first = last = size = length = float(residual @ direction)  # `length` is the direction's, squared, in that metric
    while size > share**2 * first or ROUNDING**1.5 * first < size < last / 100:
        product = times(direction)
        if not (curvature := float(direction @ product)) > GRAM_RANK * length:
            if size <= max(share**2, GRAM_RANK) * first:
                break
            raise Singular(direction)
        x += size / curvature * direction
        residual -= size / curvature * product
        scaled = precondition(residual)
        size, last = float(residual @ scaled), size
        direction, length = scaled + size / last * direction, size + (size / last) ** 2 * length
    return x


def flat_part(times: Operator, vector: Floats) -> Floats:
    """The projection onto the directions with no curvature."""
    return vector - conjugate_gradients(times, times(vector), 1e-13 * float(np.linalg.norm(vector)))[0]


def minimise(
    times: Operator, slope: Floats, box: Box, tolerance: float, accepts: Callable[[Floats], object]
) -> Floats | Ray:
    """The least x' A x / 2 + slope . x in a box about 0: conjugate gradients on a face, then a projected search."""
    lower, upper, twins = box
    x, boxed = np.zeros(len(slope)), bool(np.isfinite([lower, upper]).any())
    while True:
        free = ~(((x <= lower) & (slope >= 0)) | ((x >= upper) & (slope <= 0)))
        free[twins] &= (x[twins] > lower[twins]) | (x[twins] <= lower[twins])[::-1]
        if np.linalg.norm(slope * free) <= tolerance:
            return x
        on_face, low, high = _restricted(times, free), lower - x, upper - x
        inside = _within(low, high) if boxed else lambda _: True
        step, flat = conjugate_gradients(on_face, -slope * free, tolerance / 2, inside)
        if flat is not None:
            flat = flat_part(on_face, flat)
            flat /= np.linalg.norm(flat)
            flat[np.abs(flat) < 1e-10] = 0
            if not np.isfinite(fall := -float(slope @ flat)):
                raise Exhausted
            if abs(fall) <= CANCELLED:
                slope = slope + fall * flat
                continue
            flat *= np.sign(fall)
            lengths = np.where(flat > 0, high, low)[flat != 0] / flat[flat != 0]
            if lengths.min() == np.inf or accepts(flat):
                return Ray(flat)
            step = flat * lengths[lengths < np.inf].max() if lengths.min() > 0 else step
        while True:
            reached = np.clip(x + step, lower, upper)
            step, move = step / 4, reached - x
            change = times(move)
            if move @ change / 2 <= -0.99 * (slope @ move):
                x, slope = reached, slope + change
                break


def _restricted(times: Operator, chosen: Mask) -> Operator:
    """For vectors that are 0 but where chosen."""
    return times if chosen.all() else lambda vector: times(vector) * chosen


def _within(low: Floats, high: Floats) -> Callable[[Floats], bool]:
    return lambda step: bool((step >= low).all() and (step <= high).all())
