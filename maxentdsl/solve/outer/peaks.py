"""The greatest value of direction . f(x) over a continuum, which decides whether a grid's Farkas ray is a true one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.problem.blocks.continuum import Continuum, Gridded, tabulate
from maxentdsl.records import record
from maxentdsl.solve.outer.grid_extent import Chart, fit_window, not_finite, places_of, plain_rule, with_breaks, within

ZOOMED = 12  # local maxima


@record
class Peaks:
    """Points with their scores. The last `zoomed` are local maxima; the others are nodes, each with some measure."""

    points: Floats
    scores: Floats
    zoomed: int


@record
class Survey:
    """A continuum at the nodes of a very wide grid, graded towards every pole."""

    block: Continuum
    points: Floats
    table: Gridded

    @staticmethod
    def of(chart: Chart) -> Survey:
        block, depths = chart.block, np.outer([-1, 1], 2.0 ** -(2.0 ** np.arange(2, 10, len(chart.window)))).ravel()
        breaks = [np.add.outer(line.poles, depths).ravel() for _, line in block.lines]
        ends = np.array([line.ends for _, line in block.lines])
        rule = plain_rule(block, with_breaks(chart.table.rule.grid, breaks), ends)
        return Survey(block, rule.points, tabulate(block, rule))

    def scores(self, direction: Floats, points: Floats) -> Floats:
        outcomes, used = self.block.at(points), direction != 0
        with np.errstate(all="ignore"):
            scores = direction[used] @ outcomes.features.dense[used]
        return np.where((outcomes.log_prior > -np.inf) & ~np.isnan(scores), scores, -np.inf)

    def peaks(self, direction: Floats) -> Peaks:
        scores = self.scores(direction, self.points)
        padded = np.r_[-np.inf, scores, -np.inf]
        tops = np.flatnonzero((scores > padded[:-2]) & (scores >= padded[2:]))
        tops = tops[np.argsort(-scores[tops])[:ZOOMED]]
        points, heights = self._zoom(direction, self.points[:, tops], scores[tops])
        return Peaks(np.hstack([self.points, points]), np.r_[scores, heights], len(tops))

    def _zoom(self, direction: Floats, points: Floats, heights: Floats) -> tuple[Floats, Floats]:
        """Climb from each point on ever smaller local grids."""
        lines, each = self.block.lines, np.arange(points.shape[1])
        side, shrink = (33, 8) if len(lines) == 1 else (9, 2)
        pattern = np.indices([side] * len(lines)).reshape(len(lines), 1, -1) * (2 / (side - 1)) - 1
        radius = 4 * np.abs(places_of(self.block, points)) + 1e-3
        for _ in range(int(54 / np.log2(shrink)) if len(each) else 0):
            trials = np.repeat(points[:, :, None], pattern.shape[2], axis=2)
            for level, (axis, line) in enumerate(lines):
                moved = np.clip(trials[axis] + radius[level, :, None] * pattern[level], line.lower, line.upper)
                trials[axis] = np.rint(moved) if line.integer else moved
            scores = self.scores(direction, trials.reshape(len(points), -1)).reshape(len(each), -1)
            scores[scores == np.inf] = -np.inf  # at a singularity, which the nodes approach
            best = scores.argmax(axis=1)
            higher = scores[each, best] > heights
            points = np.where(higher, trials[:, each, best], points)
            heights, radius = np.where(higher, scores[each, best], heights), radius / shrink
        return points, heights


def reaching(chart: Chart, survey: Survey, direction: Floats, peaks: Peaks, level: float) -> Chart:
    """The chart with nodes where the score reaches `level`: wider if those are outside, and graded about the peaks."""
    block, window, above = chart.block, chart.window, peaks.scores >= level
    places = places_of(block, peaks.points)
    centre, radius = window.mean(axis=1), (window[:, 1] - window[:, 0]) / 2
    remoteness = np.max(np.abs(places - centre[:, None]) / radius[:, None], axis=0)
    finite = above & (peaks.scores < np.inf)
    if not finite.any():
        raise not_finite(block, peaks.points[:, np.argmin(np.where(above, remoteness, np.inf))])
    # The mildest point that will do is on the most ordinary scale, so neither the poles nor the tails are starved.
    poles = np.array([line.nearest_pole(row) for (_, line), row in zip(block.lines, places, strict=True)])
    extremity = np.abs(np.log(np.abs(places - poles) + 1e-300)).max(axis=0)
    mildest, is_inside = int(np.argmin(np.where(finite, extremity, np.inf))), within(window, places)
    if is_inside[mildest]:
        inside = np.flatnonzero(finite & is_inside)
        chosen = [*inside[inside >= len(above) - peaks.zoomed][:3]] or [mildest]
    else:
        nearest = int(np.argmin(np.where(finite & ~is_inside, remoteness, np.inf)))
        reach = np.maximum(radius, 2 * np.abs(places[:, nearest] - centre))
        window, chosen = fit_window(block, centre - reach, centre + reach), [nearest]
    grid = chart.table.rule.grid
    for peak in chosen:
        grid = with_breaks(grid, _graded(survey, direction, peaks.points[:, peak], level, window))
    return replace(chart, window=window, table=tabulate(block, plain_rule(block, grid, window)))


def _graded(survey: Survey, direction: Floats, point: Floats, level: float, window: Floats) -> list[Floats]:
    """Breaks on both sides of a point, ever closer until they are well inside the region that reaches `level`."""
    breaks = []
    for (axis, line), (low, high) in zip(survey.block.lines, window, strict=True):
        places = point[axis] + np.outer((high - low) * 8.0 ** -np.arange(1, 100), [-1, 1])
        points = np.repeat(point[:, None], places.size, axis=1)
        points[axis] = np.clip(np.rint(places) if line.integer else places, line.lower, line.upper).ravel()
        reached = (survey.scores(direction, points) >= level).reshape(places.shape) & (low < places) & (places < high)
        breaks.append(places[: np.argmax(reached.any(axis=1)) + 2].ravel())
    return breaks
