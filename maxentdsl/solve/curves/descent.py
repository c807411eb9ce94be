"""The convex-concave procedure from one start: expand the curves, solve the model, and repeat.

Where every convex curve stands in a reward, the model lies above the true objective and touches it, so each step
lowers it. Otherwise a few steps may pass before it falls; if it does not, they are undone and the model is made more
cautious. Missed hard rows count at a price above their multipliers. A *round* is a move that is kept.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from maxentdsl.arrays import Floats, join
from maxentdsl.errors import Inaccurate, Infeasible, Unbounded
from maxentdsl.numerics.tolerances import ROUND_NOISE
from maxentdsl.problem.blocks.protocol import Block, BlockFit
from maxentdsl.problem.fit import Fit, Settings
from maxentdsl.problem.terms import Problem, Term, tilts
from maxentdsl.records import record
from maxentdsl.solve.curves.expansion import Expansion
from maxentdsl.solve.driver import solve
from maxentdsl.solve.outcome import Point
from maxentdsl.solve.verify import Claim, Findings, verify

ROUNDS = 3000
PATIENCE = 3  # steps in which the objective must fall
STUCK = 30  # rounds without gain in which the certificate must come to hold
FIRST_CAUTION, LEAST_CAUTION, MOST_CAUTION = 0.1, 1e-6, 1e8
MOST_PRICE = 1e9
NO_FEASIBLE_POINT = "no point was found that meets the hard constraints, though there may be one"


@record
class Visit:
    """A model's solution, judged by the true problem. The fit's mappings are keyed by the true terms."""

    fit: Fit
    expansion: Expansion
    objective: float
    missed: float  # the sum of the misses of hard rows that bend

    @staticmethod
    def of(problem: Problem, fit: Fit) -> Visit:
        expansion = Expansion.at(problem, {block: each.mean for block, each in fit.blocks.items()})
        objective, missed = sum(each.divergence for each in fit.blocks.values()), 0.0
        if not expansion.finite:
            return Visit(fit, expansion, np.inf, 0.0)
        for term in problem.terms:
            rows = term.rows(expansion.means)
            found = term.cost.assess(rows, 0 * rows, 0 * rows, rows)
            objective += found.value
            missed += float(found.misses.sum()) if found.misses is not None and problem.bends(term) else 0.0
        return Visit(fit, expansion, objective, missed)

    def checked(self, tolerance: float) -> tuple[Findings, Mapping[Term, Term]]:
        fit, tangent = self.fit, self.expansion.tangent_problem()
        blocks = {block: replace(each, mean=self.expansion.means[block]) for block, each in fit.blocks.items()}
        blank = {term: np.zeros(term.size) for term in tangent.problem.terms}

        def keyed(rows: Mapping[Term, Floats]) -> dict[Term, Floats]:
            return {tangent.terms[term]: each for term, each in rows.items()}

        claim = Claim(blocks, blank | keyed(fit.multipliers), blank | keyed(fit.values), keyed(fit.witness))
        return verify(tangent.problem, claim, tolerance), tangent.terms

    def certified(self, tolerance: float) -> Fit | str:
        """Or else why it is not."""
        found, terms = self.checked(tolerance)
        curves: dict[Block, BlockFit] = {
            curve: BlockFit(each.values, 0 * each.values, 0.0) for curve, each in self.expansion.tangents.items()
        }
        return found.failure(tolerance) or replace(
            self.fit,
            blocks={**found.blocks, **curves},
            values={term: found.values[own] for term, own in terms.items()},
            objective=found.objective,
            gap=found.gap,
            violation=found.violation,
        )


def _tilted(problem: Problem, thetas: Mapping[Block, Floats]) -> Fit | None:
    """With rewards alone, each Curved block is its prior, tilted by them."""
    if len(problem.rewards) < len(problem.terms) or len(problem.curved) < len(problem.blocks):
        return None
    blocks: dict[Block, BlockFit] = {}
    for block in problem.curved:
        theta = thetas.get(block, np.zeros(block.size))
        if not np.isfinite((tilt := block.tilt(theta)).value):
            return None
        blocks[block] = block.fitted(block, tilt.mean, theta, float(theta @ tilt.mean) - tilt.value)
    values = {term: term.rows({block: each.mean for block, each in blocks.items()}) for term in problem.terms}
    return Fit(blocks, values, {term: np.ones(term.size) for term in values}, 0.0, 0.0, 0.0, "smooth", "newton", 0)


@dataclass(eq=False)
class Descent:
    problem: Problem
    settings: Settings
    say: Callable[[str], None]
    rounds: list[float] = field(default_factory=list)  # the objective after each that ended at a feasible point
    steps: int = 0
    price: float = 0.0  # of a miss of a hard row
    visit: Visit = field(init=False)

    def __post_init__(self) -> None:
        problem = self.problem
        self.bent = [term for term in problem.bounded if problem.bends(term)]
        self.hard = [term for term in self.bent if term.cost.hard]
        self.exact = not any(self._has_convex(each.designs) for each in self.bent)
        self.exact &= not any(self._has_convex(curve.designs) for curve in problem.curves if curve.convex)
        self.caution = 0.0 if self.exact else FIRST_CAUTION
        self.quiet = replace(self.settings, progress=lambda _: None)

    def _has_convex(self, designs: Mapping[Block, object]) -> bool:
        return any(each.convex or self._has_convex(each.designs) for each in self.problem.curves if each in designs)

    def merit(self, visit: Visit) -> float:
        return visit.objective + self.price * visit.missed

    def begin(self, expansions: list[Expansion], start: Point) -> None:
        """With the best of the first steps from these."""
        visits, failures = [], []
        for expansion in expansions:
            try:
                visits.append(self.step(expansion, start))
            except (Inaccurate, Unbounded) as failure:
                failures.append(failure)
        if not visits:
            raise failures[0]
        self.keep(min(visits, key=self.merit))

    def keep(self, visit: Visit) -> None:
        self.visit = visit
        if not self.hard or visit.missed <= ROUND_NOISE * max(1, abs(visit.objective)) / max(self.price, 1):
            self.rounds.append(visit.objective)
        self.say(f"step {self.steps}: objective {visit.objective:.10g}")

    def step(self, expansion: Expansion, start: Point) -> Visit:
        """A model that is not exact may fail where the problem would not, and then a more cautious one is tried."""
        while True:
            if time.monotonic() > self.settings.deadline:
                raise Inaccurate("the time limit was reached")
            try:
                visit = Visit.of(self.problem, self._solved(expansion, start))
                if visit.objective < np.inf:
                    return visit
                raise Inaccurate(
                    "the arguments of a `logp` left their range at a point that its model does not explain"
                )
            except (Inaccurate, Unbounded):
                if not self.grow_cautious(100):
                    raise

    def grow_cautious(self, factor: float) -> bool:
        self.caution = 0.0 if self.exact else max(factor * self.caution, FIRST_CAUTION)
        return 0 < self.caution <= MOST_CAUTION and self.price <= MOST_PRICE

    def _solved(self, expansion: Expansion, start: Point, price: float | None = None) -> Fit:
        sizes = {term: np.abs(start.multipliers.get(term, np.zeros(term.size))) for term in self.bent}
        loads = {term: each + self.caution * (each.max() or 1.0) for term, each in sizes.items()}
        model = expansion.model(loads, self.caution, price)
        known = {own: start.multipliers[term] for term, own in model.terms.items() if term in start.multipliers}
        thetas = start.thetas
        if len(model.problem.rewards) == len(model.problem.terms):
            thetas = tilts({term: np.ones(term.size) for term in model.problem.terms})
        self.steps += 1
        try:
            point = Point(known, start.means, thetas) if start.means or thetas else None
            closed = self.settings.solver in ("auto", "newton") and _tilted(model.problem, thetas)
            fit = closed or solve(model.problem, self.quiet, point)
        except (Infeasible, Inaccurate):
            if price or not (self.hard and self.problem.local):
                raise
            self.price = max(10 * self.price, 1.0)  # tangents that cannot be met prove nothing, so they may be missed
            if self.price > MOST_PRICE:
                raise Inaccurate(NO_FEASIBLE_POINT) from None
            return self._solved(expansion, start, self.price)

        def keyed(rows: Mapping[Term, Floats]) -> dict[Term, Floats]:
            return {term: rows[own] for term, own in model.terms.items() if own in rows}

        fit = replace(fit, values=keyed(fit.values), multipliers=keyed(fit.multipliers))
        fit = replace(fit, edges=keyed(fit.edges), witness=keyed(fit.witness))
        if not price:
            self.price = max([self.price, *(2 * np.abs(fit.multipliers[term]).max() for term in self.hard)])
        return fit

    def _after(self, visit: Visit) -> Visit:
        return self.step(visit.expansion, Point.of(visit.fit))

    def _round(self) -> float | None:
        """What it gains, over the objective's size; None if it is undone."""
        trial, size = self.visit, max(1, abs(self.visit.objective))
        for _ in range(1 if self.exact else PATIENCE):
            trial = self._after(trial)
            if (gain := (self.merit(self.visit) - self.merit(trial)) / size) >= -ROUND_NOISE:
                self.caution = self.caution / 10 * (self.caution > LEAST_CAUTION)
                self.keep(trial)
                return gain
        return None

    def _leap(self, first: Visit, second: Visit, third: Visit, longest: float) -> float:
        """Varadhan and Roland's extrapolation, kept only if it gains. Returns the longest length for the next."""
        blocks = self.problem.blocks
        a, b, c = ([each.expansion.means[block] for block in blocks] for each in (first, second, third))
        moves = [y - x for x, y in zip(a, b, strict=True)]
        bends = [z - y - move for y, z, move in zip(b, c, moves, strict=True)]
        length = min(float(np.linalg.norm(join(moves)) / np.linalg.norm(join(bends))), longest)
        if not length > 1.5:
            return longest
        ends = [x + 2 * length * move + length**2 * bend for x, move, bend in zip(a, moves, bends, strict=True)]
        expansion, before = Expansion.at(self.problem, dict(zip(blocks, ends, strict=True))), self.price
        with suppress(Inaccurate, Unbounded):
            trial = expansion.finite and Visit.of(self.problem, self._solved(expansion, Point.of(third.fit)))
            if trial and self.merit(trial) < self.merit(third):
                self.keep(trial)
                return longest * 4 if length == longest else longest
        self.price = before
        return max(length / 4, 2)

    def settle(self, goal: float, *, certify: bool) -> Fit | None:
        """Goes on until a round gains less than this share, at a point that is feasible or, if asked, certified."""
        tolerance, idle, trail, longest = self.settings.tolerance, 0, [self.visit], 4.0
        smooth = any(not (curve.convex or curve.function.kinked) for curve in self.problem.curves)
        for _ in range(ROUNDS):
            gain = self._round()
            if gain is None or gain <= goal:
                last = gain is None and not self.grow_cautious(10)
                if gain is not None or last:
                    if not certify and not (self.hard and self.visit.checked(tolerance)[0].violation > tolerance):
                        return None
                    if isinstance(found := self.visit.certified(tolerance), Fit):
                        return found
                    if last or (idle := idle + 1) > STUCK:
                        raise Inaccurate(f"the rounds make no progress, and {found}")
            trail = [*trail, self.visit] if gain is not None else [self.visit]
            if len(trail) == 3:
                longest = self._leap(trail[0], trail[1], trail[2], longest) if smooth else longest
                trail = [self.visit]
        raise Inaccurate(f"the objective still falls after {ROUNDS:,} rounds, so the unknowns may be running away")
