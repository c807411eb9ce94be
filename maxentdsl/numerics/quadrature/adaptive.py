"""Adaptive quadrature of a density, and of the density times each of some integrands, on up to two lines.

A *line* is an interval of reals or integers, and a *switch* a function that changes sign at an integrand's jumps and
kinks. A panel is cut at those crossings, and split while its two rules differ by more than a tolerance of any one
integral. All is done in logarithms, so a density may lie anywhere in the range of floats. With two lines the integral
is iterated: each node of the outer line is a *strand*, with panels and crossings of its own along the inner line.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.errors import Inaccurate
from maxentdsl.numerics.quadrature.crossings import crossings
from maxentdsl.numerics.quadrature.estimates import Estimates, Sample, measure
from maxentdsl.numerics.quadrature.panels import ASCENDING, FAR, FINE, NODES, Finite, Line, Panels, lines_of, some_point
from maxentdsl.records import record

TOLERANCE = 1e-10
MAX_NODES = 8_000_000  # evaluated along one line, over all its strands
MAX_ROUNDS = 80
REMOTE = 2.0**33  # beyond which an integrand that overflows is taken to diverge
# Integers up to this size are summed one by one, on one line and on two: a rule that skips some could miss a period.
EVERY_INTEGER = 2**14 + 1, 2**8 + 1
UNDERFLOW = -700.0  # the log of an expectation that is as good as zero
SURE_ROUNDS = 2  # in which even panels of no mass are cut at crossings

_deadline = ContextVar("deadline", default=np.inf)


@contextmanager
def integrals_until(deadline: float) -> Iterator[None]:
    """An integral that is still being refined at this time ends as Inaccurate."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


@record
class Grid:
    """Breaks to start from: `breaks` for each `strand` of the first line, and `shared` by all strands of each line."""

    strand: Ints
    breaks: Floats
    shared: tuple[Floats, ...]


@record
class Trouble:
    """Where an integral would not settle, along which coordinate, and the share of it that is in doubt."""

    point: Floats
    axis: int
    share: float
    far: bool  # the integrand has not fallen off where the floats end
    overflow: bool  # beside the point, the integrand is not finite


class Diverges(Exception):
    def __init__(self, trouble: Trouble) -> None:
        self.trouble = trouble


@record
class Rule:
    """Nodes in order along the last line. `shares` is the most that a node's panel gives to any of the integrals."""

    points: Floats
    log_weights: Floats
    log_density: Floats
    shares: Floats
    grid: Grid
    trouble: Trouble | None
    undefined: Floats | None  # a point of real mass at which an integrand is not finite

    def __getitem__(self, chosen: Mask) -> Rule:
        parts = self.log_weights[chosen], self.log_density[chosen], self.shares[chosen]
        return Rule(self.points[:, chosen], *parts, self.grid, self.trouble, self.undefined)


@record
class _Strands:
    """Points whose later lines are still open, with their weights and what is known of the integrals' logs."""

    points: Floats
    log_weights: Floats
    known: Floats | float = -np.inf

    def at(self, strand: Ints, axis: int, places: Floats) -> Floats:
        points = self.points[:, strand]
        points[axis] = places
        return points


@record
class Quadrature:
    """Within a `window`, a pair of ends for each line, the integral is cut off there and not graded towards poles."""

    coordinates: tuple[Line | Finite, ...]
    sample: Callable[[Floats], Sample]
    switches: Callable[[Floats], Floats]
    grid: Grid
    window: Floats | None = None

    @cached_property
    def lines(self) -> list[tuple[int, Line]]:
        return lines_of(self.coordinates)

    @cached_property
    def _switched(self) -> bool:
        return len(self.switches(some_point(self.coordinates))) > 0

    def rule(self) -> Rule:
        """Raises Diverges if an integral has not fallen off where the floats end."""
        sizes = [each.size if isinstance(each, Finite) else 1 for each in self.coordinates]
        _limit(int(np.prod(sizes, dtype=float)) * NODES)
        points = np.indices(sizes, dtype=float).reshape(len(sizes), -1)
        strands, grid, troubles = _Strands(points, np.zeros(points.shape[1])), self.grid, []
        with np.errstate(all="ignore"):
            for level, (axis, _) in enumerate(self.lines):
                panels, sums, totals, trouble = self._adapt(level, strands)
                troubles += [trouble] if trouble else []
                if level == 0:
                    grid = replace(grid, strand=panels.strand, breaks=panels.left)
                order = np.lexsort((panels.left, panels.strand))
                shares = _share(sums.sizes, sums.shift + strands.log_weights[panels.strand], totals)[order].repeat(FINE)
                places, weights, logs = (part[:, order].T.ravel() for part in (sums.places, sums.weights, sums.logs))
                real = weights > 0
                strand = panels.strand[order].repeat(FINE)[real]
                log_weights = strands.log_weights[strand] + np.log(weights[real])
                strands = _Strands(strands.at(strand, axis, places[real]), log_weights)
            lost = np.nan_to_num(sums.lost[:, order].T.ravel()[real], nan=-np.inf) + strands.log_weights
        worst = max(troubles, key=lambda trouble: trouble.share, default=None)
        undefined = strands.points[:, lost.argmax()] if np.any(lost > totals[0] + np.log(100 * TOLERANCE)) else None
        return Rule(strands.points, strands.log_weights, logs[real], shares[real], grid, worst, undefined)

    def _ends(self, level: int) -> tuple[float, float]:
        return self.lines[level][1].ends if self.window is None else tuple(self.window[level])

    def _first_panels(self, level: int, count: int) -> Panels:
        line, ends = self.lines[level][1], self._ends(level)
        shared = np.unique(
            np.clip(np.concatenate([line.skeleton(len(self.lines) > 1), self.grid.shared[level]]), *ends)
        )
        _limit(count * len(shared) * NODES)
        strand, breaks = np.arange(count).repeat(len(shared)), np.tile(shared, count)
        if level == 0:
            strand, breaks = np.r_[strand, self.grid.strand], np.r_[breaks, np.clip(self.grid.breaks, *ends)]
        return Panels.between(line, strand, breaks)

    def _adapt(self, level: int, strands: _Strands) -> tuple[Panels, Estimates, Floats, Trouble | None]:
        axis = self.lines[level][0]
        panels = self._first_panels(level, len(strands.log_weights))
        for _ in range(SURE_ROUNDS):
            panel, places = self._crossings(level, strands, panels)
            if not len(panel):
                break
            panels = panels.cut(panel, places)
        sums = replace(self._measure(level, strands, panels), scanned=np.full(len(panels), not len(panel)))
        tolerance = TOLERANCE * 10 ** (len(self.lines) - 1 - level)  # an outer line sees the inner one's errors
        for round_ in itertools.count():
            shift = sums.shift + strands.log_weights[panels.strand]
            totals = np.logaddexp(np.logaddexp.reduce(np.log(sums.sizes) + shift, axis=1), strands.known)
            totals = np.maximum(totals, totals[0] + UNDERFLOW)
            errors, rims = _share(sums.errors, shift, totals), _share(sums.rims, shift, totals)
            doubt = np.maximum(errors, rims)
            runaway = np.where(panels.extent > REMOTE, rims, 0)
            if runaway.max() > 1e-3 and self.window is None:
                raise Diverges(_trouble(strands, axis, panels, sums, runaway, rims))
            hidden = sums.hidden + strands.log_weights[panels.strand] > totals[0] - 30
            allowed = panels.divisible & (panels.extent < FAR) | (errors > tolerance) & panels.divisible
            if self.window is not None:
                allowed &= ~panels.touches_pole
            matters = _share(sums.sizes, shift, totals) > 1e-3 * tolerance
            summable = matters & panels.line.integer & (panels.extent < EVERY_INTEGER[len(self.lines) - 1])
            split = ((doubt > tolerance) | hidden | summable) & allowed
            scan = np.flatnonzero(~sums.scanned & matters)
            panel, places = self._crossings(level, strands, panels[scan])
            sums.scanned[scan], crossed = True, scan[panel]
            split[crossed] = False
            halved, middles = panels[split].divisions()
            cuts = np.r_[crossed, np.flatnonzero(split)[halved]]
            if not len(cuts) or round_ == MAX_ROUNDS:
                break
            split[crossed] = True
            pieces = panels[split].cut((np.cumsum(split) - 1)[cuts], np.r_[places, middles])
            _limit((len(panels) + len(pieces)) * NODES)
            # The integrals may yet shrink, so the inner line is told only of the panels that are kept.
            known = np.logaddexp.reduce(np.log(sums.sizes[:, ~split]) + shift[~split], axis=1)
            sums = sums.replacing(~split, self._measure(level, replace(strands, known=known), pieces))
            panels = panels[~split].join(pieces)
        doubt = np.maximum(doubt, _share(sums.sizes, shift, totals) * (sums.noise > 0.1))  # all rounding
        trouble = _trouble(strands, axis, panels, sums, doubt, rims) if doubt.max() > tolerance else None
        return panels, sums, totals, trouble

    def _crossings(self, level: int, strands: _Strands, panels: Panels) -> tuple[Ints, Floats]:
        axis, line = self.lines[level]

        def switches(strand: Ints, places: Floats) -> Floats:
            _check_time()
            points = strands.at(strand, axis, places)
            if level + 1 == len(self.lines):
                return self.switches(points)
            inner, other = self.lines[level + 1]  # the inner integral has kinks where crossings meet its poles
            probes = np.tile(points, len(other.poles))
            probes[inner] = np.clip(other.poles, other.lower, other.upper).repeat(len(places))
            return self.switches(probes).reshape(-1, len(places))

        open_ = np.flatnonzero(panels.divisible)
        if not (len(open_) and self._switched):
            return open_[:0], np.zeros(0)
        panel, places = crossings(switches, panels.strand[open_], panels[open_].nodes()[0][:, ASCENDING])
        if line.integer:  # the nearest integer gets a panel of its own
            return open_[np.r_[panel, panel]], np.r_[np.rint(places) - 0.5, np.rint(places) + 0.5]
        return open_[panel], places

    def _sample(self, level: int, strands: _Strands) -> Sample:
        """The integrands at these points, integrated over any line from `level` on."""
        if level == len(self.lines):
            return self.sample(strands.points)
        panels, sums, _, _ = self._adapt(level, strands)
        count, logs = len(strands.log_weights), sums.shift + np.log(sums.sizes[0])
        peaks = np.full(count, -np.inf)
        np.maximum.at(peaks, panels.strand, logs)
        scales = np.where(logs > -np.inf, np.exp(sums.shift - peaks[panels.strand]), 0)
        values, sizes, noise = (
            np.array([np.bincount(panels.strand, row * scales, count) for row in rows])
            for rows in (sums.values, sums.sizes, [sums.noise * sums.sizes[0]])
        )
        mass = np.where(sizes[0] > 0, sizes[0], 1)
        return Sample(peaks + np.log(mass), values[1:] / mass, sizes[1:] / mass, noise[0] / mass)

    def _measure(self, level: int, strands: _Strands, panels: Panels) -> Estimates:
        places, weights = (np.ascontiguousarray(part.T) for part in panels.nodes())
        strand = np.tile(panels.strand, NODES)
        points = strands.at(strand, self.lines[level][0], places.ravel())
        log_weights = strands.log_weights[strand] + np.log(weights.ravel())
        sample = self._sample(level + 1, _Strands(points, log_weights, strands.known))

        return measure(panels, places, weights, sample)


def _check_time() -> None:
    if time.monotonic() > _deadline.get():
        raise Inaccurate("the time limit was reached in the integral of a report")


def _limit(nodes: int) -> None:
    _check_time()
    if nodes > MAX_NODES:
        raise Inaccurate(f"the integral needs more than {MAX_NODES:,} points; a smaller domain would need fewer")


def _share(parts: Floats, shift: Floats, totals: Floats) -> Floats:
    """For each panel, the greatest of its parts of the integrals."""
    share: Floats = np.exp(np.fmax.reduce(np.log(parts) + (shift - totals[:, None]), axis=0, initial=-np.inf))
    return share


def _trouble(strands: _Strands, axis: int, panels: Panels, sums: Estimates, doubt: Floats, rims: Floats) -> Trouble:
    worst = int(doubt.argmax())
    rim, far = bool(rims[worst] >= doubt[worst]), bool(panels.extent[worst] > REMOTE)
    places, logs = sums.places[:, worst], sums.logs[:, worst]
    node = np.argmax(np.abs(places) * (logs > -np.inf) if rim and far else logs)
    point = strands.at(panels.strand[[worst]], axis, places[[node]])[:, 0]
    return Trouble(point, axis, float(doubt.sum()), rim and far, rim and not far and not panels.touches_pole[worst])
