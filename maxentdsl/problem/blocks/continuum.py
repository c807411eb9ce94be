"""A distribution on one or two lines, with density q(x) exp(theta . f(x) - A(theta)).

It is solved as a tabulated block whose outcomes are quadrature nodes, with their weights folded into the prior.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from maxentdsl.arrays import Floats, Mask
from maxentdsl.errors import BlockError, Inaccurate, SpecError
from maxentdsl.numerics.quadrature.adaptive import Diverges, Grid, Quadrature, Rule, Trouble
from maxentdsl.numerics.quadrature.estimates import Sample
from maxentdsl.numerics.quadrature.panels import EPSILON, Finite, Line, lines_of, some_point
from maxentdsl.problem.blocks.protocol import Audit, Block, BlockFit
from maxentdsl.problem.blocks.tabulated.block import Tabulated, log_sum_exp
from maxentdsl.problem.blocks.tabulated.fitted import Face, faces_of, log_ratio
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Outcomes
from maxentdsl.problem.cones import Cone
from maxentdsl.problem.operators.features import Features
from maxentdsl.records import record

__all__ = ["Continuum", "Finite", "Line", "fitted_log_density", "fitted_nodes", "prior_fit"]

Function: TypeAlias = Callable[[Floats], Floats]  # from points (coordinates, n) to values (k, n)
State: TypeAlias = Mapping[str, Floats]

LARGEST = 1e150  # a feature whose square is still a float
NEGLIGIBLE = 1e-18  # share of every integral
DIVERGENT, UNSETTLED = 1e-2, 1e-7  # shares in doubt from which an integral has no value, and no accurate one


@record
class Continuum(Block):
    """`evaluate` gives the log density and the features at points; `switches` change sign at their jumps and kinks.

    `anchors` are each coordinate's prior mean and standard deviation, where it has them.
    """

    name: str
    coordinates: tuple[Line | Finite, ...]
    dimension: int
    evaluate: Callable[[Floats], Outcomes]
    switches: Function
    normalise: bool
    anchors: tuple[tuple[float, float] | None, ...]

    @property
    def size(self) -> int:
        return self.dimension

    @property
    def cone(self) -> Cone:
        return "exp"

    @cached_property
    def lines(self) -> list[tuple[int, Line]]:
        return lines_of(self.coordinates)

    @cached_property
    def first_grid(self) -> Grid:
        anchors = [self.anchors[axis] or (np.nan, np.nan) for axis, _ in self.lines]
        spots = [mean + sd * np.array([-16, -8, -4, -2, 0, 2, 4, 8, 16]) for mean, sd in anchors]
        return Grid(np.arange(0), np.zeros(0), tuple(each[np.isfinite(each)] for each in spots))

    @cached_property
    def prior(self) -> Rule | None:
        """A rule adapted to the prior, unless its mass is infinite."""
        if not self.normalise and not all(np.isfinite(line.upper - line.lower) for _, line in self.lines):
            return None

        def sample(points: Floats) -> Sample:
            logs, none = self.evaluate(points).log_prior, np.zeros((0, points.shape[1]))
            return Sample(logs, none, none, 8 * EPSILON * np.abs(np.nan_to_num(logs, neginf=0)))

        try:
            rule = Quadrature(self.coordinates, sample, self.switches, self.first_grid).rule()
        except Diverges:
            return None
        return None if rule.trouble and rule.trouble.share > DIVERGENT else rule

    @cached_property
    def log_total(self) -> float:
        """The log of the prior's mass, or 0 where there is no prior and the domain has no end."""
        if self.prior is None and self.normalise:
            raise BlockError(f"the prior of `{self.name}` has no finite total", self.name, of_prior=True)
        total = 0.0 if self.prior is None else log_sum_exp(self.prior.log_weights + self.prior.log_density)
        if total == -np.inf:
            raise BlockError(f"the prior of `{self.name}` is zero on its whole domain", self.name, of_prior=True)
        return total

    def at(self, points: Floats) -> Outcomes:
        """The outcomes at these points, with dense features."""
        with np.errstate(all="ignore"):
            outcomes = self.evaluate(points)
        dense, sparse = outcomes.features.dense, outcomes.features.sparse
        return (
            outcomes if sparse is None else replace(outcomes, features=Features(np.vstack([dense, sparse.toarray()])))
        )

    @cached_property
    def bound_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(bound.name for bound in self.at(some_point(self.coordinates)).bounds))

    def without(self, names: Collection[str]) -> Continuum:
        return replace(self, evaluate=lambda points: self.evaluate(points).without(names))

    def bounds_fault(self) -> str | None:
        return tabulate(self, self.prior).bounds_fault() if self.bound_names and self.prior else None

    def audit(self, fit: BlockFit) -> Audit:
        """That of a table on a new rule, adapted to the fitted density over the whole domain, whose error counts.

        Outcomes that the fit has ruled out are looked at as far as the solver's grid went.
        """
        density = Density(self, fit.theta, fit.state)
        try:
            rule = Quadrature(self.coordinates, density.with_features, density.switches, density.grid).rule()
        except Diverges:
            return Audit(fit.mean, np.inf, lambda *_: np.inf, error=np.inf)
        kept = rule.shares > NEGLIGIBLE
        if faces := faces_of(fit.state):
            places = zip(rule.points[list(dict(self.lines))], density.grid.shared, strict=True)
            seen = [np.abs(row) <= np.abs(np.append(row[kept], breaks)).max() for row, breaks in places]
            features = self.at(rule.points).features
            kept |= np.all(seen, axis=0) & np.any([face.excludes(features) < 0 for face in faces], axis=0)
        audit = tabulate(self, rule[kept]).audit(fit)
        return replace(audit, error=max(audit.error, rule.trouble.share if rule.trouble else 0.0))

    def place(self, point: Floats) -> str:
        """A point, for a message."""
        numbers = ", ".join(f"{point[axis]:.6g}" for axis in sorted(dict(self.lines)))
        return f"{self.name} = {numbers}" if len(self.lines) == 1 else f"{self.name} = ({numbers})"


@record
class Gridded(Tabulated):
    """A continuum at the nodes of a rule."""

    rule: Rule = field(kw_only=True)
    nodes: Outcomes = field(kw_only=True)

    def subsample(self) -> None:
        """A sample of the nodes is no rule."""

    def masses(self, theta: Floats) -> Floats:
        logs = self.nodes.log_prior + log_ratio(theta, self.state(theta), self.nodes)
        return np.exp(logs - log_sum_exp(logs))

    def deviations(self, theta: Floats, chosen: Mask | bool = True) -> Floats:
        """The chosen nodes' part in each feature's mean absolute deviation, which no speck of mass can swell."""
        centred = np.abs(self.nodes.features.dense - self.tilt(theta).mean[:, None])
        deviations: Floats = centred @ (self.masses(theta) * chosen)
        return deviations

    def state(self, theta: Floats) -> State:
        return {**super().state(theta), **_grid_state(self.rule.grid), "clipped": np.array(1.0)}


def tabulate(block: Continuum, rule: Rule, faces: tuple[Face, ...] = ()) -> Gridded:
    """The block at those of the rule's nodes where it is finite."""
    outcomes = block.at(rule.points)
    usable = np.isfinite(outcomes.log_prior) & np.all(np.abs(outcomes.features.dense) < LARGEST, axis=0)
    outcomes = replace(outcomes, log_prior=outcomes.log_prior + rule.log_weights)
    nodes = outcomes if usable.all() else outcomes.take(np.flatnonzero(usable))
    shards = LocalShards([nodes])
    return Gridded(block.name, shards, block.normalise, faces, block.log_total, rule=rule[usable], nodes=nodes)


@record
class Density:
    """A continuum's fitted density."""

    block: Continuum
    theta: Floats
    state: State

    def outcomes(self, points: Floats) -> Outcomes:
        outcomes = self.block.at(points)
        return outcomes if self.state["clipped"] else replace(outcomes, bounds=())

    def _used(self, outcomes: Outcomes) -> Outcomes:
        """A feature with no part in the density need not be finite."""
        used = (self.theta != 0) | np.any(self.state["face_directions"] != 0, axis=0)
        dense = outcomes.features.dense
        return outcomes if used.all() else replace(outcomes, features=Features(np.where(used[:, None], dense, 0)))

    def logs(self, outcomes: Outcomes) -> Floats:
        with np.errstate(all="ignore"):
            logs = outcomes.log_prior + log_ratio(self.theta, self.state, self._used(outcomes))
        return np.where(outcomes.log_prior == -np.inf, -np.inf, logs)

    def sample(self, outcomes: Outcomes, integrands: Floats) -> Sample:
        logs, terms = self.logs(outcomes), np.abs(self.theta) @ np.abs(self._used(outcomes).features.dense)
        noise = np.where(np.isfinite(logs), 4 * EPSILON * (terms + np.abs(outcomes.log_prior)), 0)
        return Sample(logs, integrands, np.abs(integrands), noise)

    def with_features(self, points: Floats) -> Sample:
        outcomes = self.outcomes(points)
        return self.sample(outcomes, outcomes.features.dense)

    def switches(self, points: Floats) -> Floats:
        """The block's, and where the ratio meets its bounds."""
        switches = self.block.switches(points)
        if not (self.block.bound_names and self.state["clipped"]):
            return switches
        outcomes = self.outcomes(points)
        tilt = self._used(outcomes).features.scores(self.theta) - self.state["log_normaliser"]
        return np.vstack([switches, *(tilt - side for side in outcomes.log_limits)])

    @property
    def grid(self) -> Grid:
        shared = tuple(self.state[f"grid_shared_{level}"] for level in range(len(self.block.lines)))
        return Grid(self.state["grid_strands"].astype(np.intp), self.state["grid_breaks"], shared)


def _grid_state(grid: Grid) -> State:
    shared = {f"grid_shared_{level}": breaks for level, breaks in enumerate(grid.shared)}
    return {"grid_strands": grid.strand.astype(float), "grid_breaks": grid.breaks, **shared}


def prior_fit(block: Continuum) -> tuple[Floats, State]:
    """The theta and state under which the functions below speak of the normalised prior."""
    if block.prior is None:
        raise SpecError(f"`{block.name}` has no prior, and no uniform distribution exists on its unbounded domain")
    return np.zeros(block.size), {
        "log_prior_total": np.array(block.log_total),
        "log_normaliser": np.array(0.0),
        "face_directions": np.zeros((0, block.size)),
        "face_thresholds": np.zeros(0),
        "clipped": np.array(0.0),
        **_grid_state(block.prior.grid),
    }


def fitted_log_density(block: Continuum, theta: Floats, state: State, points: Floats) -> Floats:
    """The log density at any points: -inf for those outside the domain."""
    density = Density(block, theta, state)
    logs = density.logs(density.outcomes(points))
    for axis, line in block.lines:
        places = points[axis]
        logs[(places < line.lower) | (places > line.upper) | (line.integer & (places != np.floor(places)))] = -np.inf
    return logs


def fitted_nodes(
    block: Continuum, theta: Floats, state: State, integrands: Function, switches: Function
) -> tuple[Floats, Floats, Floats]:
    """Points, log weights and log density of a rule for the fitted density times each of the `integrands`."""
    density = Density(block, theta, state)

    def sample(points: Floats) -> Sample:
        return density.sample(density.outcomes(points), integrands(points))

    def all_switches(points: Floats) -> Floats:
        return np.vstack([density.switches(points), switches(points)])

    try:
        rule = Quadrature(block.coordinates, sample, all_switches, density.grid).rule()
    except Diverges as divergence:
        raise _no_value(block, divergence.trouble) from None
    if rule.trouble and rule.trouble.share > UNSETTLED:
        raise _no_value(block, rule.trouble)
    if rule.undefined is not None:
        raise SpecError(f"the expression is not a number at {block.place(rule.undefined)}")
    rule = rule[(rule.shares > NEGLIGIBLE) & (rule.log_density > -np.inf)]
    return rule.points, rule.log_weights, rule.log_density


def _no_value(block: Continuum, trouble: Trouble) -> SpecError | Inaccurate:
    place = trouble.point[trouble.axis]
    if trouble.overflow:
        return SpecError(f"the expression is not finite near {block.place(trouble.point)}, where there is still mass")
    if trouble.far:
        end = f"as {block.name} goes to {np.sign(place) * np.inf}"
        return SpecError(f"the expectation does not exist: its integral diverges {end}")
    if trouble.share > DIVERGENT:
        return SpecError(f"the expectation does not exist: its integral diverges near {block.place(trouble.point)}")
    return Inaccurate(f"the integral is accurate only to {trouble.share:.0e}, near {block.place(trouble.point)}")
