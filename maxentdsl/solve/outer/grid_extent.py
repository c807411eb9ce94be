"""The part of a continuum that is tabulated, and the tests of whether that part is fine and wide enough.

A solution on a grid stands if a rule adapted to it, over the whole domain, gives the same moments. If the density does
not fall off outside the window, the window is widened. Every truncated problem has a solution, even where the whole
one has none; the sign of that is a share of some feature that stays at the window's edge however far the edge moves.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.errors import BlockError
from maxentdsl.numerics.quadrature.adaptive import Diverges, Grid, Quadrature, Rule
from maxentdsl.numerics.quadrature.estimates import Sample
from maxentdsl.problem.blocks.continuum import DIVERGENT, NEGLIGIBLE, Continuum, Density, Gridded, prior_fit, tabulate
from maxentdsl.records import record

FIRST_REACH, LONGEST_REACH = 8.0, 1e34
PERSISTENT = 1e-7  # of a feature's standard deviation: if the edge gives more, the truncation still matters
UNNEEDED = 1e-13  # of any feature's standard deviation: nodes that together move its mean by less may be dropped
VANISHING = 1e-10  # a mass at the edge so small that, if it still matters, the optimum is not attained
LEAST_STREAK, LONGEST_STREAK = 3, 12  # widenings through which the share has stayed at the edge


@record
class Chart:
    """A continuum, truncated to a window and tabulated on a grid."""

    block: Continuum
    window: Floats  # the two ends of each line
    table: Gridded
    streak: int = 0  # widenings in a row after which some of a feature's spread still came from the window's edge
    escape: str = "outwards"  # where the mass at that edge is going, for messages
    focused: bool = False  # whether the window has once been shrunk to the bulk of the mass

    @property
    def places(self) -> Floats:
        return places_of(self.block, self.table.rule.points)


@record
class Review:
    """How far a grid's solution is from the one on the `wide` grid, the theta to report, and the chart to try next."""

    error: float
    theta: Floats
    chart: Chart
    wide: Gridded | None = None
    hopeless: bool = False


def places_of(block: Continuum, points: Floats) -> Floats:
    return points[[axis for axis, _ in block.lines]]


def within(window: Floats, places: Floats) -> Mask:
    inside: Mask = np.all((window[:, :1] <= places) & (places <= window[:, 1:]), axis=0)
    return inside


def fit_window(block: Continuum, low: Floats, high: Floats) -> Floats:
    """The window from `low` to `high`, but to the line's own end wherever that is finite."""
    ends = np.array([line.ends for _, line in block.lines])
    finite = np.isfinite([[line.lower, line.upper] for _, line in block.lines])
    wanted = np.array([line.snap(np.array(pair)) for (_, line), *pair in zip(block.lines, low, high, strict=True)])
    return np.where(finite, ends, np.clip(wanted, ends[:, :1], ends[:, 1:]))


def with_breaks(grid: Grid, breaks: Floats | list[Floats]) -> Grid:
    return replace(grid, shared=tuple(np.union1d(old, new) for old, new in zip(grid.shared, breaks, strict=True)))


def plain_rule(block: Continuum, grid: Grid, window: Floats) -> Rule:
    """The grid's panels in a window, cut at the switches' crossings and adapted to nothing."""

    def sample(points: Floats) -> Sample:
        none = np.zeros((0, points.shape[1]))
        return Sample(np.full(points.shape[1], -np.inf), none, none, np.zeros(points.shape[1]))

    return Quadrature(block.coordinates, sample, block.switches, grid, window).rule()


def first_chart(block: Continuum) -> Chart:
    """A window around the prior's mass, or else around the poles."""
    block.log_total  # noqa: B018 (raises if the prior is improper)
    if block.prior is None:
        poles = np.array([line.poles[[0, -1]] for _, line in block.lines])
        window = fit_window(block, poles[:, 0] - FIRST_REACH, poles[:, 1] + FIRST_REACH)
        rule = plain_rule(block, block.first_grid, window)
    else:
        prior = block.prior[block.prior.shares > NEGLIGIBLE]
        places = places_of(block, prior.points)
        window = _around(block, places, np.exp(prior.log_weights + prior.log_density - block.log_total))
        if block.bound_names:  # which refer to all of the prior
            window = fit_window(block, places.min(axis=1) - 1, places.max(axis=1) + 1)
        rule = _adapted(Density(block, *prior_fit(block)), block.prior.grid, window, window)
    outcomes = block.at(rule.points)
    values = np.vstack([outcomes.features.dense, np.maximum(outcomes.log_prior, 0)])
    undefined = ~np.isfinite(values) if all(line.integer for _, line in block.lines) else np.isnan(values)
    for line, places in zip((line for _, line in block.lines), places_of(block, rule.points), strict=True):
        distance = np.abs(places - line.nearest_pole(places))
        undefined &= (distance < FIRST_REACH) & ((distance > 1e-6) | line.integer)  # else it may be an overflow
    if len(bad := np.flatnonzero(undefined.any(axis=0) & (outcomes.log_prior != -np.inf))):
        raise not_finite(block, rule.points[:, bad[len(bad) // 2]])
    return Chart(block, window, tabulate(block, rule))


def not_finite(block: Continuum, point: Floats) -> BlockError:
    cause = f"a constrained expression, or the prior, is not a finite number near {block.place(point)}"
    return BlockError(cause, block.name, hint="Narrow the domain, or write the expression so that it is finite there.")


def _around(block: Continuum, places: Floats, masses: Floats) -> Floats:
    """A window three times as wide as the bulk of the mass."""
    low, high = np.array(
        [np.quantile(row, [2e-3, 1 - 2e-3], weights=masses, method="inverted_cdf") for row in places]
    ).T
    pad = high - low + [FIRST_REACH * line.integer for _, line in block.lines]
    return fit_window(block, low - pad, high + pad)


def _adapted(density: Density, grid: Grid, support: Floats | None = None, window: Floats | None = None) -> Rule:
    """A rule on the window, adapted to the density times the features inside `support`."""

    def sample(points: Floats) -> Sample:
        sample = density.with_features(points)
        if support is None:
            return sample
        return replace(sample, logs=np.where(within(support, places_of(density.block, points)), sample.logs, -np.inf))

    grid = grid if support is None else with_breaks(grid, support)
    return Quadrature(density.block.coordinates, sample, density.switches, grid, window).rule()


def sharpened(chart: Chart, solved: Gridded, theta: Floats, window: Floats) -> Chart:
    """The chart on a new window, with its grid adapted to the density in the old one.

    The first windows are blind to the distribution's scale, so one that proves far too wide is first drawn in.
    """
    bulk = _around(chart.block, chart.places, solved.masses(theta))
    if not chart.focused and np.all(np.diff(bulk) > 0) and np.any(np.diff(bulk) < np.diff(chart.window) / 8):
        window, chart = bulk, replace(chart, streak=0, focused=True)
    density = Density(chart.block, theta, solved.state(theta))
    rule = _adapted(density, chart.table.rule.grid, chart.window, window)
    return replace(chart, window=window, table=tabulate(chart.block, rule))


def pruned(chart: Chart, theta: Floats) -> Chart:
    """The chart without the nodes that a solution has no use for. Their huge features would defeat a cone solver."""
    table = chart.table
    centred = np.abs(table.nodes.features.dense - table.tilt(theta).mean[:, None])
    shares = table.masses(theta) * np.max(centred / (table.deviations(theta)[:, None] + 1e-300), axis=0, initial=1)
    order = np.argsort(shares)
    needed = np.empty(len(shares), bool)
    needed[order] = np.cumsum(shares[order]) > UNNEEDED
    return replace(chart, table=tabulate(chart.block, table.rule[needed]))


def review(chart: Chart, solved: Gridded, theta: Floats, tolerance: float) -> Review:
    """Test the solution on `solved`, which is the chart's table or a face of it, against the whole continuum."""
    block, factor, tried = chart.block, solved.factor(theta), theta
    first: tuple[Floats, bool] | None = None
    for _ in range(block.size + 1):
        try:
            rule = _adapted(Density(block, tried, solved.state(tried)), chart.table.rule.grid)
        except Diverges as divergence:
            point, diverges = divergence.trouble.point, True
        else:
            doubt = rule.trouble.share if rule.trouble else 0.0
            if rule.trouble and doubt > (tolerance if rule.trouble.overflow else DIVERGENT):
                point, diverges = rule.trouble.point, True
                if rule.trouble.overflow and within(chart.window, places_of(block, point[:, None]))[0]:
                    raise not_finite(block, point)
            else:
                window = _covering(chart, rule)
                wide = tabulate(block, _cropped(block, rule, window), solved.faces)
                error = _disagreement(solved, theta, factor, wide, tried)
                point, diverges = rule.points[:, np.argmax(rule.log_weights + rule.log_density)], False
                beyond = ~within(chart.window, places_of(block, rule.points))
                contained = error < 3 or rule.shares.max(initial=0, where=beyond) < 0.1
                if contained and (first is None or error < 1e-3):
                    following = replace(chart, window=window, table=replace(wide, faces=()), streak=0)
                    return Review(max(error, doubt), tried, following, wide)
                if contained:
                    break
                point = rule.points[:, np.argmax(np.where(beyond, rule.shares, 0))]
        first = first or (point, diverges)
        cleaned = _without_leader(theta, tried, factor, block.at(point[:, None]).features.dense[:, 0])
        if cleaned is None or np.linalg.norm(factor @ (cleaned - theta)) > tolerance / 10:
            break
        tried = cleaned
    assert first is not None
    return _escape(chart, solved, theta, *first)


def _without_leader(theta: Floats, tried: Floats, factor: Floats, features: Floats) -> Floats | None:
    """The nearest theta without the feature that raises the density most at some far point.

    A multiplier that should be zero is at rounding level instead, and far enough out that decides the density.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        pushes = np.nan_to_num(tried * features)
    if pushes.max(initial=0) <= 0:
        return None
    free = (tried != 0) & (np.arange(len(theta)) != pushes.argmax())
    cleaned, scale = np.where(free, theta, 0), np.linalg.norm(factor[:, free], axis=0) + 1e-300
    cleaned[free] += np.linalg.lstsq(factor[:, free] / scale, factor @ (theta - cleaned))[0] / scale
    return cleaned


def _covering(chart: Chart, rule: Rule) -> Floats:
    """A window that holds the old one and all of the rule that matters."""
    places = np.column_stack([places_of(chart.block, rule.points)[:, rule.shares > NEGLIGIBLE], chart.window])
    low, high = places.min(axis=1), places.max(axis=1)
    pad = (high - low) / 16
    return fit_window(chart.block, low - pad * (low < chart.window[:, 0]), high + pad * (high > chart.window[:, 1]))


def _cropped(block: Continuum, rule: Rule, window: Floats) -> Rule:
    grid, kept = rule.grid, within(window[:1], rule.grid.breaks[None])
    grid = replace(grid, strand=grid.strand[kept], breaks=grid.breaks[kept])
    return replace(rule[within(window, places_of(block, rule.points))], grid=grid)


def _disagreement(solved: Gridded, theta: Floats, factor: Floats, wide: Gridded, tried: Floats) -> float:
    """The greatest change: in KL, in a moment over its spread, or in the moments in the Hessian's inverse norm."""
    before, after = solved.tilt(theta), wide.tilt(tried)
    if not np.isfinite(after.value):
        return np.inf
    change, spread = after.mean - before.mean, np.linalg.norm(factor, axis=0)
    rounding = 16 * np.finfo(float).eps * (np.abs(before.mean) + spread)
    change = np.where(np.abs(change) > rounding, change, 0)
    # A speck of mass at the edge of either grid can swell a spread, so a change is measured by the smaller.
    spreads = np.array([spread, np.linalg.norm(wide.factor(tried), axis=0)])
    spread = np.where(spreads.all(axis=0), spreads.min(axis=0), spreads.max(axis=0) + np.abs(after.mean))
    spread[spread == 0] = 1
    decrement = np.linalg.norm(np.linalg.lstsq((factor / spread).T, (after.mean - before.mean) / spread)[0])
    cost = abs(after.value - before.value - (tried - theta) @ before.mean) - np.abs(theta) @ rounding
    return float(max(cost, np.abs(change / spread).max(initial=0), decrement if change.any() else 0))


def _escape(chart: Chart, solved: Gridded, theta: Floats, point: Floats, diverges: bool) -> Review:
    """Follow a density that gathers at `point`: outside the window, or closer to a pole than the grid reaches."""
    block, places, target = chart.block, chart.places, places_of(chart.block, point)
    masses = solved.masses(theta)
    outside = (target < chart.window[:, 0]) | (target > chart.window[:, 1])
    centre, radius = chart.window.mean(axis=1), (chart.window[:, 1] - chart.window[:, 0]) / 2
    if outside.any():
        level = int(np.argmax(np.abs(target - centre) / radius))
        side = np.sign(target[level] - centre[level])
        open_ends = np.isinf([block.lines[level][1].lower, block.lines[level][1].upper])
        offsets = (places[level] - centre[level]) / radius[level]
        edge = (np.abs(offsets) if open_ends.all() else side * offsets) > 0.75
        escape = f"towards {side * np.inf}"
    else:
        poles = np.array([line.nearest_pole(place) for (_, line), place in zip(block.lines, target, strict=True)])
        level = int(np.argmin(np.abs(target - poles)))
        distances = np.abs(places[level] - poles[level])
        edge, escape = distances <= 256 * distances.min(), f"into the point {poles[level]:.6g}"

    mass = float(masses[edge].sum())
    share = np.max(solved.deviations(theta, edge) / (solved.deviations(theta) + 1e-300), initial=mass)
    streak = chart.streak + 1 if diverges and share > PERSISTENT else 0
    if (
        streak >= LONGEST_STREAK
        or (streak and radius[level] > LONGEST_REACH)
        or (streak >= LEAST_STREAK and mass < VANISHING)
    ):
        return Review(np.inf, theta, replace(chart, streak=streak, escape=escape), hopeless=True)

    chart = replace(chart, streak=streak, escape=escape)
    growth = 8.0 * 2**streak if mass > 1e-2 and diverges else 2.0
    if outside.any():
        reach = np.where(outside, growth, 1) * radius
        window = fit_window(block, centre - reach, centre + reach)
        return Review(np.inf, theta, sharpened(chart, solved, theta, window))
    breaks = [np.zeros(0)] * len(block.lines)
    breaks[level] = poles[level] + np.outer([-1, 1], distances.min() / growth ** np.arange(2)).ravel()
    rule = replace(chart.table.rule, grid=with_breaks(chart.table.rule.grid, breaks))
    deeper = replace(chart, table=replace(chart.table, rule=rule))
    return Review(np.inf, theta, sharpened(deeper, solved, theta, chart.window))
