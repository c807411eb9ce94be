"""Panels along a coordinate, and the Gauss-Legendre rules on them.

A pole is a finite end of the coordinate, or zero: a place where a density may be singular, or from which its tail may
fall as a power. A panel whose ends lie at very different distances from the nearest pole has its nodes, and is split,
evenly in the logarithm of that distance. Panels of integers end halfway between them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.records import record

EPSILON = float(np.finfo(float).eps)
FAR = 2.0**200  # where an infinite coordinate is cut off
FINE, COARSE = 16, 12  # nodes of the rule, and of the one that checks it
FEW = 8 * FINE  # integers, below which a panel is summed term by term
MANY = 2.0**32  # an integer from which sums are taken as integrals

_RULES = [np.polynomial.legendre.leggauss(count) for count in (FINE, COARSE)]
_PLACES = np.concatenate([(_RULES[0][0] + 1) / 2, (_RULES[1][0] + 1) / 2, [0, 1]])
_WEIGHTS = np.concatenate([_RULES[0][1] / 2, _RULES[1][1] / 2, [0, 0]])
NODES = len(_PLACES)  # of a panel: the fine rule's, the coarse rule's, and one just inside each end
ASCENDING = np.argsort(_PLACES)


@dataclass(frozen=True)
class Finite:
    """The points 0, 1, ..., size - 1."""

    size: int


@dataclass(frozen=True)
class Line:
    """The numbers, or the integers, from `lower` to `upper`. Either may be infinite."""

    lower: float
    upper: float
    integer: bool = False

    @cached_property
    def ends(self) -> tuple[float, float]:
        margin = 0.5 * self.integer
        return max(self.lower - margin, -FAR), min(self.upper + margin, FAR)

    @cached_property
    def poles(self) -> Floats:
        places = [end for end in self.ends if abs(end) < FAR]
        return np.array(sorted(places + ([0.0] if self.lower < 0 < self.upper else [])))

    def nearest_pole(self, places: Floats) -> Floats:
        return self.poles[np.searchsorted((self.poles[1:] + self.poles[:-1]) / 2, places)]

    def skeleton(self, sparing: bool) -> Floats:
        """Breaks that span the whole line in a few panels."""
        powers = [0, 2, 4, 9, 31] if sparing else [0, 1, 2, 3, 4, 6, 9, 15, 31, 63]
        powers = [*range(4, 33, 2), 63] if self.integer else powers
        steps = np.outer([-1, 1], 2.0 ** np.array(powers)).ravel()
        around = [(pole + steps)[self.nearest_pole(pole + steps) == pole] for pole in self.poles]
        return np.concatenate([self.ends, self.poles, (self.poles[1:] + self.poles[:-1]) / 2, *around])

    def snap(self, breaks: Floats) -> Floats:
        return np.floor(breaks) + 0.5 if self.integer else breaks


def lines_of(coordinates: tuple[Line | Finite, ...]) -> list[tuple[int, Line]]:
    """With their axes, the outer one first. That is the integers: an inner sum would jump along an outer interval."""
    lines = [(axis, line) for axis, line in enumerate(coordinates) if isinstance(line, Line)]
    return sorted(lines, key=lambda each: not each[1].integer)


def some_point(coordinates: tuple[Line | Finite, ...]) -> Floats:
    return np.array([[np.clip(1, x.lower, x.upper) if isinstance(x, Line) else 0] for x in coordinates], dtype=float)


@record
class Panels:
    """Intervals of a line. Each belongs to a strand: one choice of values for the coordinates before this one."""

    line: Line
    strand: Ints
    left: Floats
    right: Floats

    @staticmethod
    def between(line: Line, strand: Ints, breaks: Floats) -> Panels:
        """The panels between each strand's consecutive breaks."""
        breaks = line.snap(breaks)
        order = np.lexsort((breaks, strand))
        strand, breaks = strand[order], breaks[order]
        real = (strand[1:] == strand[:-1]) & (np.diff(breaks) > 64 * EPSILON * np.abs(breaks[1:]))
        panels = Panels(line, strand[1:][real], breaks[:-1][real], breaks[1:][real])
        awkward = np.flatnonzero(line.integer & (panels.width > FINE) & (panels.width < FEW))
        if not len(awkward):
            return panels
        cuts = np.minimum(panels.left[awkward, None] + np.arange(FINE, FEW, FINE), panels.right[awkward, None])
        return Panels.between(
            line, np.r_[strand, panels.strand[awkward].repeat(cuts.shape[1])], np.r_[breaks, cuts.flat]
        )

    def __len__(self) -> int:
        return len(self.strand)

    def __getitem__(self, chosen: Ints | Mask) -> Panels:
        return Panels(self.line, self.strand[chosen], self.left[chosen], self.right[chosen])

    def join(self, other: Panels) -> Panels:
        left, right = np.concatenate([self.left, other.left]), np.concatenate([self.right, other.right])
        return Panels(self.line, np.concatenate([self.strand, other.strand]), left, right)

    @cached_property
    def width(self) -> Floats:
        return self.right - self.left

    @cached_property
    def extent(self) -> Floats:
        return np.maximum(np.abs(self.left), np.abs(self.right))

    @cached_property
    def pole(self) -> Floats:
        return self.line.nearest_pole((self.left + self.right) / 2)

    @cached_property
    def touches_pole(self) -> Mask:
        touches: Mask = ((self.left == self.pole) | (self.right == self.pole)) & (not self.line.integer)
        return touches

    @cached_property
    def exact(self) -> Mask:
        """Whether the rule is the sum over all of the panel's integers."""
        return (self.width <= FINE) & self.line.integer

    @cached_property
    def divisible(self) -> Mask:
        return (self.width > 4096 * EPSILON * self.extent) & (self.width > 1e-280) & ~self.exact

    def _spread(self, shares: Floats, geometric: Mask | bool = True) -> tuple[Floats, Floats]:
        """The places at these shares of the way through each panel, and their derivatives in the share."""
        places, slopes = self.left[:, None] + self.width[:, None] * shares, self.width[:, None] + 0 * shares
        start, stop = self.left - self.pole, self.right - self.pole
        near, far = np.minimum(np.abs(start), np.abs(stop)), np.maximum(np.abs(start), np.abs(stop))
        wide = (np.sign(start) == np.sign(stop)) & (far > 3 * near) & geometric
        rate = np.log(stop[wide] / start[wide])[:, None]
        distances = start[wide, None] * np.exp(rate * shares)
        places[wide], slopes[wide] = self.pole[wide, None] + distances, distances * rate
        return places, slopes

    def nodes(self) -> tuple[Floats, Floats]:
        """Places and weights, both of shape (panels, NODES)."""
        summed = (self.extent <= 1.5 * MANY) & self.line.integer
        places, slopes = self._spread(_PLACES, ~summed)
        weights = slopes * _WEIGHTS
        for column, end, inner, sign in ((-2, self.left, 0, 1), (-1, self.right, FINE - 1, -1)):
            gap = np.abs(places[:, inner] - end)
            places[:, column] = end + sign * np.minimum(1e-11 * gap + 32 * EPSILON * np.abs(end), gap)
        if self.line.integer:
            places = np.rint(places)
            exact, sampled = self.exact, summed & ~self.exact
            for rule in (slice(FINE), slice(FINE, FINE + COARSE)):
                weights[sampled, rule] = _sum_weights(places[sampled, rule], self.left[sampled], self.width[sampled])
            counts = np.arange(NODES)
            places[exact] = self.left[exact, None] + 0.5 + np.minimum(counts, self.width[exact, None] - 1)
            weights[exact] = counts < self.width[exact, None]
        return places, weights

    def cut(self, panel: Ints, places: Floats) -> Panels:
        """The pieces of these panels when each `panel` is cut at its place."""
        every = np.arange(len(self))
        places = np.clip(self.line.snap(places), self.left[panel], self.right[panel])
        pieces = Panels.between(self.line, np.r_[every, every, panel], np.r_[self.left, self.right, places])
        return Panels(self.line, self.strand[pieces.strand], pieces.left, pieces.right)

    def divisions(self) -> tuple[Ints, Floats]:
        """Where to cut each panel to refine it: in the middle, and ever closer to a pole that it touches."""
        middles, graded = self._spread(np.array([0.5]))[0][:, 0], np.flatnonzero(self.touches_pole)
        pole, reach = self.pole[graded, None], (middles - self.pole)[graded, None]
        depths = np.maximum(3.0 ** -np.array([1, 4, 9, 19]), 2048 * EPSILON * np.abs(pole / reach))
        closer = pole + reach * np.minimum(depths, 1)
        return np.r_[np.arange(len(self)), graded.repeat(4)], np.r_[middles, closer.ravel()]


def _sum_weights(places: Floats, left: Floats, count: Floats) -> Floats:
    """Weights on a few of `count` integers that sum polynomials exactly, through the discrete Legendre recurrence."""
    order, count = places.shape[1], count[:, None]
    scaled = 2 * (places - left[:, None]) / count - 1
    rows, below = [np.zeros_like(scaled), np.ones_like(scaled)], np.zeros_like(count)
    for degree in range(1, order):
        above = degree * np.sqrt((1 - (degree / count) ** 2) / (4 * degree**2 - 1))
        rows.append((scaled * rows[-1] - below * rows[-2]) / above)
        below = above
    weights: Floats = count * np.linalg.solve(np.stack(rows[1:], axis=1), np.eye(order)[0])
    return weights
