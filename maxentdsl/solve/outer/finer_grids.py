"""Problems with Continuum blocks: solve on grids, and move the grids until the answer holds for the whole domain."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias, cast

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import Inaccurate
from maxentdsl.problem.blocks.continuum import Continuum, Gridded
from maxentdsl.problem.blocks.divergence import divergences
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem, Term, bounds_of, tilts
from maxentdsl.solve.newton.method import newton
from maxentdsl.solve.outcome import Divergent, Outcome, Point, Refuted, Solved, Stalled
from maxentdsl.solve.outer.grid_extent import LEAST_STREAK, Chart, Review, first_chart, pruned, review, sharpened
from maxentdsl.solve.outer.peaks import Survey, reaching
from maxentdsl.solve.presolve.substitution import Substitution, substitute
from maxentdsl.solve.presolve.tempering import tempered

Attempt: TypeAlias = Callable[[Problem, Point | None], Outcome]
Charts: TypeAlias = dict[Continuum, Chart]
Rows: TypeAlias = Mapping[Term, Floats]

ROUNDS = 80
GOAL = 1e-9  # the agreement between two grids at which refining stops
PATIENCE = 3  # rounds that may stall, or fall short of the goal but within the tolerance
ROUNDING = 1e-13  # of a ray's terms


def refine(problem: Problem, attempt: Attempt, settings: Settings, start: Point | None = None) -> Outcome:
    """`attempt` solves the problem on given grids. A Solved outcome has each Continuum's grid in `restricted`."""
    charts = _first_charts(problem)
    if not charts:
        return attempt(problem, start)
    try:
        if settings.solver not in ("auto", "newton"):  # a cone solver is too slow and too rough to find the grids
            outcome, charts = _scout(problem, charts, settings)
            if isinstance(outcome, Refuted | Divergent):
                return outcome
        return _search(problem, charts, attempt, settings)[0]
    except Inaccurate as limit:
        return Stalled(Point(), limit.cause)


def on_grids(problem: Problem, settings: Settings) -> Problem:
    """The problem with each Continuum tabulated on the grid that its solution needs, or else on the last one tried."""
    charts = _first_charts(problem)
    if not charts:
        return problem
    return _tabulated(problem, _scout(problem, charts, settings)[1]).problem


def _first_charts(problem: Problem) -> Charts:
    return {block: first_chart(block) for block in problem.blocks if isinstance(block, Continuum)}


def _scout(problem: Problem, charts: Charts, settings: Settings) -> tuple[Outcome, Charts]:
    """Newton's outcome, and the leanest charts that will do for it."""
    outcome, charts = _search(
        problem, charts, partial(tempered, lambda each, start: newton(each, settings, start)), settings
    )
    if isinstance(outcome, Solved):
        whole = [block for block in charts if not _table_of(outcome, block).faces]
        charts |= {block: pruned(charts[block], outcome.point.thetas[block]) for block in whole}
    return outcome, charts


def _tabulated(problem: Problem, charts: Charts) -> Substitution:
    return substitute(problem, {block: chart.table for block, chart in charts.items()})


@np.errstate(all="ignore")
def _search(problem: Problem, charts: Charts, attempt: Attempt, settings: Settings) -> tuple[Outcome, Charts]:
    start: Point | None = None
    scales: dict[Block, Floats] = {b: chart.table.deviations(np.zeros(b.size)) for b, chart in charts.items()}
    stalls, near_misses, reason = 0, 0, "every grid is refuted, but no proof holds for the whole domain"
    for _ in range(ROUNDS):
        if time.monotonic() > settings.deadline:
            return Stalled(Point(), "the time limit was reached"), charts
        tabulated = _tabulated(problem, charts)
        outcome = tabulated.lift(attempt(tabulated.problem, start and tabulated.lower(start)))
        match outcome:
            case Divergent():
                return outcome, charts
            case Refuted(ray):
                proof = _sharper(ray, charts, settings.tolerance) or _check_ray(ray, charts)
                if isinstance(proof, Refuted):
                    return proof, charts
                charts, start = proof, None
            case Stalled(point):
                stalls += 1
                if not point.thetas or (stalls >= PATIENCE and start is None):
                    escaping = [chart for chart in charts.values() if chart.streak >= LEAST_STREAK]
                    in_time = time.monotonic() < settings.deadline
                    return _no_maximiser(escaping[0]) if escaping and in_time else outcome, charts
                if start is None:  # a warm start gets a second try from cold, on the same grids
                    charts = {b: sharpened(c, c.table, point.thetas[b], c.window) for b, c in charts.items()}
                start = None
            case Solved(point):
                tables = {block: _table_of(outcome, block) for block in charts}
                reviews = {b: review(c, tables[b], point.thetas[b], settings.tolerance) for b, c in charts.items()}
                for each in reviews.values():
                    if each.hopeless:
                        return _no_maximiser(each.chart), charts
                error = max(each.error for each in reviews.values())
                near_misses += error <= settings.tolerance
                if error <= min(settings.tolerance, GOAL if near_misses < PATIENCE else np.inf):
                    return _concluded(outcome, dict(reviews.items()), scales, settings), charts
                following = {block: each.chart for block, each in reviews.items()}
                charts = {b: following[b] if reviews[b].error > GOAL / 10 else c for b, c in charts.items()}
                start, stalls = _calmed(point, tables, charts), 0
                reason = f"ever finer and wider grids keep disagreeing, the last two by {error:.1e}"
    return Stalled(Point(), reason), charts


def _concluded(
    solved: Solved, reviews: Mapping[Block, Review], scales: Mapping[Block, Floats], settings: Settings
) -> Outcome:
    """The solution, if its hard rows also hold on the wide grids, by a measure that a far speck of mass cannot fool."""
    point, violation = solved.point, max(solved.certificate.violation, *(each.error for each in reviews.values()))
    for term, values in solved.values.items():
        if term.cost.hard and (bounds := bounds_of(term)).side == 1:
            scale = np.zeros(term.size)
            for block, design in term.designs.items():
                size = np.abs(point.means[block])
                if block in reviews and (wide := reviews[block].wide):
                    theta = reviews[block].theta
                    values = values + design.matvec(wide.tilt(theta).mean - point.means[block])
                    size = wide.deviations(theta) + 1e-6 * (scales[block] + np.abs(wide.tilt(theta).mean))
                    scale += design.absolute().matvec(size)
                else:
                    scale += design.absolute().matvec(1 + size)
            if any(block in reviews for block in term.designs):
                violation = np.max(bounds.misses(values) / np.where(scale > 0, scale, 1), initial=violation)
    if violation > settings.tolerance:
        # With a multiplier held at the edge of those that give a density, a constraint is still unmet.
        held = [each.chart for block, each in reviews.items() if not np.array_equal(each.theta, point.thetas[block])]
        return _no_maximiser(held[0]) if held else Stalled(point, f"on a finer grid a row misses by {violation:.1e}")
    thetas = dict(point.thetas)
    thetas.update((block, each.theta) for block, each in reviews.items())
    certificate = replace(solved.certificate, violation=float(violation))
    return replace(solved, point=replace(point, thetas=thetas), certificate=certificate)


def _table_of(solved: Solved, block: Continuum) -> Gridded:
    table = solved.restricted[block]
    assert isinstance(table, Gridded)
    return table


def _no_maximiser(chart: Chart) -> Divergent:
    return Divergent(
        f"`{chart.block.name}` has no best distribution: every truncated domain has one, but as the cut moves out, "
        f"part of the distribution follows it {chart.escape}. Bound the domain, or hold that tail with a prior or "
        "with a constraint on something that grows faster there, such as a higher even moment"
    )


def _direction(rows: Rows, block: Block) -> Floats:
    return tilts(rows).get(block, np.zeros(block.size))


def _without_leader(rows: Rows, block: Continuum, features: Floats) -> Rows | None:
    """The multipliers without that of the row which gains most from these features, if one can be spared."""
    best: tuple[float, Term, int] | None = None
    for term, values in rows.items():
        spare = isinstance(term.cost, Bounds) and term.cost.side == 1
        if spare and block in term.designs and not any(each.mean_only for each in term.designs):
            with np.errstate(over="ignore", invalid="ignore"):
                gains = np.nan_to_num(values * term.designs[block].matvec(np.nan_to_num(features)))
            if gains.max(initial=0) > (best[0] if best else 0):
                best = gains.max(), term, int(gains.argmax())
    if best is None:
        return None
    _, term, row = best
    return {**rows, term: np.where(np.arange(term.size) == row, 0, rows[term])}


def _calmed(point: Point, tables: Mapping[Continuum, Gridded], charts: Charts) -> Point:
    """A start on the new grids, without the multipliers that would pile the mass on their new nodes."""
    rows: Rows = point.multipliers
    thetas = dict(point.thetas)
    for block, chart in charts.items():
        if tables[block].faces:
            return Point()
        old, new, theta = tables[block], chart.table, thetas[block]
        rest = theta - _direction(rows, block)
        while not new.tilt(theta).value < old.tilt(theta).value + 0.1:
            heaviest = np.argmax(new.nodes.log_prior + new.nodes.features.scores(theta))
            fewer = _without_leader(rows, block, new.nodes.features.dense[:, heaviest] - old.tilt(theta).mean)
            if fewer is None:
                break
            rows, theta = fewer, rest + _direction(fewer, block)
        thetas[block] = theta
    return replace(point, multipliers=rows, thetas=thetas)


def _temperatures(ray: Rows) -> dict[Block, float]:
    """If the ray tilts a block's KL by -t, the block's support is t A(theta / t), which is an integral."""
    thetas = tilts(ray)
    return {each.of: -float(thetas[each][0]) for each in divergences(thetas) if thetas[each][0] < 0}


def _sharper(ray: Rows, charts: Charts, tolerance: float) -> Charts | None:
    """Other grids, unless those integrals have settled."""
    heats = _temperatures(ray)
    found = {
        block: each.chart
        for block, chart in charts.items()
        if (heat := heats.get(block))
        and (each := review(chart, chart.table, _direction(ray, block) / heat, tolerance)).error > GOAL
    }
    return charts | found if found else None


def _check_ray(ray: Rows, charts: Charts) -> Refuted | Charts:
    """The ray, or a part of it, if it holds on the whole domain. Otherwise, grids on which it fails."""
    heats = _temperatures(ray)
    surveys = {b: Survey.of(chart) for b, chart in charts.items() if b not in heats and _direction(ray, b).any()}
    following: Charts | None = None
    rows: Rows | None = ray
    while rows is not None and any(values.any() for values in rows.values()):
        rest, size = _fixed_part(rows, charts)
        directions = {block: _direction(rows, block) for block in surveys}
        peaks = {block: survey.peaks(directions[block]) for block, survey in surveys.items()}
        on_grid = {block: charts[block].table.support(directions[block]) for block in surveys}
        on_nodes = {block: each.scores[: len(each.scores) - each.zoomed].max() for block, each in peaks.items()}
        anywhere = {block: each.scores.max() for block, each in peaks.items()}
        for block, survey in surveys.items():
            if survey.table.bound_names:  # the support is then an integral, known to within the two grids' difference
                wide = survey.table.support(directions[block])
                on_nodes[block] = anywhere[block] = min(wide + 4 * abs(wide - on_grid[block]), anywhere[block])
        # A bound that only isolated points reach is out of reach for a density.
        if rest + sum(on_nodes.values()) < -ROUNDING * size and rest + sum(anywhere.values()) <= ROUNDING * size:
            return Refuted({term: values for term, values in rows.items() if values.any()})
        if not surveys:
            break
        block = max(surveys, key=lambda each: anywhere[each] - on_grid[each])
        if following is None:
            level = min(on_grid[block] - rest - sum(on_grid.values()), anywhere[block])
            following = charts | {
                block: reaching(charts[block], surveys[block], directions[block], peaks[block], level)
            }
        summit = peaks[block].points[:, [peaks[block].scores.argmax()]]
        rows = _without_leader(rows, block, block.at(summit).features.dense[:, 0])
    return following or Refuted(ray)


def _fixed_part(ray: Rows, charts: Charts) -> tuple[float, float]:
    """The most that ray . (rows - bounds) can be without the continua, and the size of its terms."""
    parts = []
    for term, values in ray.items():
        cost = bounds_of(term)
        bounds = np.where(values > 0, cost.lower, cost.upper) if cost.side == 1 else 0
        parts += [values * term.offset, -values * np.where(values != 0, bounds, 0)]
    thetas, heats = tilts(ray), _temperatures(ray)
    apart = {*charts, *heats, *divergences(thetas)}
    supports = [block.support(theta) for block, theta in thetas.items() if not (block.mean_only or block in apart)]
    for block, heat in heats.items():
        table = next((chart.table for own, chart in charts.items() if own is block), cast(Curved, block))
        supports.append(heat * table.tilt(thetas.get(block, np.zeros(block.size)) / heat).value)
    terms = np.concatenate([*parts, supports])
    return float(terms.sum()), float(np.abs(terms).sum())
