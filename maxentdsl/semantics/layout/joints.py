"""Tabulated variables that share a distribution, with the features and bounds that the constraints put on them.

A joint keeps its expressions, so it can be evaluated again on a finer grid or at rows from another table.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints, Sparse
from maxentdsl.errors import DataError, Span, SpecError, located
from maxentdsl.problem.blocks.continuum import Continuum, Line, prior_fit
from maxentdsl.problem.blocks.continuum import Finite as FiniteCoordinate
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.blocks.tabulated.distances import KL, Distance
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Outcomes, RatioBound, Shards
from maxentdsl.problem.operators.columns import is_full, on_top
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.operators.indicators import Indicators, stack
from maxentdsl.records import record
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, show
from maxentdsl.semantics.values.frames import Row
from maxentdsl.semantics.values.graph import Value, lift, undistributed
from maxentdsl.semantics.values.pointwise import compute, operand
from maxentdsl.semantics.values.text_keys import listing, numeric
from maxentdsl.semantics.variables import kinks
from maxentdsl.semantics.variables.partitioned import CURSOR, Partitioned, partitions_of, points_of
from maxentdsl.semantics.variables.sampling import Points, outcome, sample
from maxentdsl.semantics.variables.tabulate import Tabulation, agreed, dense, is_sparse, tabulate
from maxentdsl.semantics.variables.unknowns import Finite, Interval, LogPrior, Variable

SMALL = 50_000  # entries up to which indicators are faster dense
GRID = 500  # what a continuous coordinate counts for in the size of a joint


@record
class FeatureSet:
    """The `rows` of a node's tabulation that constraints use."""

    node: Value
    axis: Axis
    rows: Ints
    span: Span | None


@record
class RatioLimit:
    """Bounds on `ratio(variable)` for each iteration of `axis`."""

    name: str
    variable: Variable
    lower: Value
    upper: Value
    axis: Axis
    span: Span
    in_weights: bool = False  # the spec bounded `weight`

    def at(self, points: Points) -> RatioBound:
        sides = []
        for side, tightest in ((self.lower, np.max), (self.upper, np.min)):
            with located(self.span):
                values = numeric(operand(sample(side, points))).checked()
            values = values.on((self.axis, *(axis for axis in values.axes if axis is not self.axis)))
            if points.finite and np.isnan(values.data).any():
                raise SpecError("a bound on `ratio` is not a number", self.span)
            sides.append(np.asarray(tightest(values.data, 0)))
        return RatioBound(self.name, *sides)


def coordinate(variable: Variable) -> FiniteCoordinate | Line:
    domain, member = variable.unknown.domain, variable.member
    if isinstance(domain, Finite):
        return FiniteCoordinate(int(domain.length[member]))
    if isinstance(domain, Interval):
        return Line(float(domain.lower.data[member]), float(domain.upper.data[member]), domain.integer)
    return Line(-np.inf, np.inf)


def check_size(variables: Sequence[Variable]) -> None:
    coordinates = list(map(coordinate, variables))
    lines = sum(isinstance(each, Line) for each in coordinates)
    names = listing([variable.name for variable in variables[:5]]) + (" and more" if len(variables) > 5 else "")
    if len(variables) > 1 and any(map(partitions_of, variables)):
        raise undistributed(f"the joint distribution of {names}", "Sums split: `E[a + b]` joins nothing.")
    if lines > 2:
        raise SpecError(f"this joins {lines} variables with infinite domains ({names}); the limit is two")
    if len(variables) > 1:
        outcomes = math.prod(GRID if isinstance(each, Line) else each.size for each in coordinates)
        limits.check(outcomes, limits.JOINT, f"joint outcomes of {names}", "Sums split: `E[a + b]` joins nothing.")


def density_of(variable: Variable) -> tuple[LogPrior, int] | None:
    for density in variable.unknown.densities:
        at = np.flatnonzero(density.members == variable.member)
        if len(at):
            return density, int(at[0])
    return None


@dataclass(eq=False)
class Joint:
    variables: tuple[Variable, ...]
    features: list[FeatureSet] = field(default_factory=list)
    ratio_limits: list[RatioLimit] = field(default_factory=list)

    @property
    def name(self) -> str:
        return listing([variable.name for variable in self.variables])

    @cached_property
    def coordinates(self) -> tuple[FiniteCoordinate | Line, ...]:
        return tuple(map(coordinate, self.variables))

    @property
    def finite(self) -> bool:
        return not any(isinstance(each, Line) for each in self.coordinates)

    @property
    def integer(self) -> bool:
        return all(each.integer for each in self.coordinates if isinstance(each, Line))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(each.size for each in self.coordinates if not isinstance(each, Line))

    @property
    def partitions(self) -> Partitioned | None:
        """The domain of its one variable, if that is a partitioned table."""
        if self.variables[0].name == CURSOR:
            raise undistributed("an expectation for each row")
        return partitions_of(self.variables[0])

    @cached_property
    def ordered(self) -> list[FeatureSet]:
        """The features in the order of the block's moments: dense ones first."""
        return sorted(self.features, key=lambda each: self.finite and is_sparse(each.node))

    @cached_property
    def points(self) -> Points:
        """Every outcome of a finite joint; the last variable runs fastest."""
        if self.partitions:
            raise undistributed(f"this, which needs all the rows of `{self.name}` in one place,")
        axis = Axis(math.prod(self.shape))
        positions, stride = [], axis.size
        for size in self.shape:
            stride //= size
            if size == axis.size:
                positions.append(axis.positions)
            else:
                own = np.broadcast_to(np.arange(size)[:, None], (axis.size // (size * stride), size, stride))
                positions.append(Array(own.ravel(), (axis,)))
        return Points(axis, {v: outcome(v, at) for v, at in zip(self.variables, positions, strict=True)})

    def at(self, coordinates: Floats) -> Points:
        return Points.at(self.variables, coordinates, finite=False)

    @cached_property
    def priors(self) -> list[tuple[Value, Span]]:
        found = [(density_of(variable), variable) for variable in self.variables]
        return [(lift(d[0].log, {d[0].axis: Array(np.asarray(d[1]))}), d[0].span) for d, _ in found if d]

    @cached_property
    def prior_offset(self) -> float:
        """Where only some variables have priors, the block cannot normalise them, so each is normalised here."""
        if len(self.priors) in (0, len(self.variables)):
            return 0.0
        singles = [Joint((variable,)) for variable in self.variables if density_of(variable)]
        return -sum(float(single.prior_state[1]["log_prior_total"]) for single in singles)

    @property
    def prior_state(self) -> tuple[Floats, Mapping[str, Floats]]:
        """The natural parameter and the state at which the block is its prior."""
        if not self.finite:
            return prior_fit(self.continuum)
        return self.tabulated.start(), self.tabulated.state(self.tabulated.start())

    def log_prior(self, points: Points, *, counted: bool = True) -> Floats:
        """Unless `counted`, it is that of one copy of each row, whatever its multiplicity."""
        logs: Floats = np.broadcast_to(self.prior_offset, points.axis.size)
        for log, span in self.priors:
            with located(span):
                logs = logs + numeric(operand(sample(log, points))).checked().on((points.axis,)).data
        for variable, value in points.values.items() if counted else ():
            if (counts := variable.unknown.multiplicities) and counts.replicate and (factors := counts.of(value)):
                logs = logs + compute(np.log, factors).on((points.axis,)).data
        return logs

    @property
    def distance(self) -> Distance:
        own = [variable for variable in self.variables if variable.unknown.distance != KL]
        if own and len(self.variables) > 1:
            cause = f"`{own[0].name}` has another distance than KL, so it cannot share a distribution"
            raise SpecError(f"{cause}, and a constraint joins {self.name}", own[0].unknown.span)
        return self.variables[0].unknown.distance if self.features or self.ratio_limits else KL

    def tabulations(self, points: Points) -> list[Tabulation]:
        tables = []
        for each in self.ordered:
            with located(each.span):
                table = (tabulate if self.finite else dense)(each.node, each.axis, points)
            tables.append(table if len(each.rows) == table.marks.shape[0] else table.only(each.rows))
        return tables

    def outcomes(self, points: Points, tables: Sequence[Tabulation], log_prior: Floats) -> Outcomes:
        size = points.axis.size
        matrices: list[Sparse] = [table.matrix for table in tables]
        if sum(matrix.shape[0] for matrix in matrices) * size <= SMALL and not self.partitions:  # all parts alike
            matrices = [matrix if is_full(matrix) else matrix.toarray() for matrix in matrices]
        thin = [matrix for matrix in matrices if not is_full(matrix)]
        full = [matrix for matrix in matrices if is_full(matrix)] or [np.zeros((0, size))]
        features = Features(on_top(full), stack(thin) if thin else None)
        return Outcomes(log_prior, features, tuple(limit.at(points) for limit in self.ratio_limits), self.distance)

    @cached_property
    def table(self) -> tuple[Outcomes, dict[int, str]]:
        """All the outcomes of a finite joint, checked, and the remarks on its features."""
        return self.table_at(self.points)

    @cached_property
    def tables(self) -> Shards[tuple[Outcomes, dict[int, str]]]:
        """The same in shards, one for each part of a partitioned table."""
        pool = self.partitions
        return pool.outline.derive(self.table_of).kept() if pool else LocalShards([self.table])

    def table_of(self, part: Any) -> tuple[Outcomes, dict[int, str]]:
        return self.table_at(points_of(part, self.variables[0]))

    def table_at(self, points: Points) -> tuple[Outcomes, dict[int, str]]:
        log_prior, tables = self.log_prior(points), self.tabulations(points)
        if self.priors and not (finite := log_prior < np.inf).all():
            cause = f"the prior is not a finite number at {place(points, int(finite.argmin()))}"
            raise DataError(cause, self.priors[0][1])
        remarks: dict[int, str] = {}
        start = 0
        for each, table in zip(self.ordered, tables, strict=True):
            with located(each.span):
                table.marks.checked()
            remarks |= {start + row: remark for row, remark in table.remarks.items()}
            start += len(each.rows)
        tables = [finite_table(*pair, points, log_prior) for pair in zip(self.ordered, tables, strict=True)]
        outcomes = self.outcomes(points, tables, log_prior)
        if outcomes.distance != KL:
            lower, upper = (np.broadcast_to(side, log_prior.shape)[log_prior > -np.inf] for side in outcomes.limits)
            if fault := outcomes.distance.fault((lower, upper)):
                raise SpecError(f"the {outcomes.distance.name} distance {fault}", self.priors[0][1])
        return outcomes, remarks

    @cached_property
    def remarks(self) -> dict[int, str]:
        """Those that hold in every shard. It is the first pass over the shards, so it also checks the prior."""
        possible, found = zip(*self.tables.map(survey), strict=True)
        if not any(possible):
            raise SpecError(f"the prior of `{self.name}` is zero on its whole domain", self.priors[0][1])
        rows = set.intersection(*map(set, found))
        return {row: agreed({each[row] for each in found}) for row in rows}

    @cached_property
    def switches(self) -> list[Value]:
        bounds = [side for limit in self.ratio_limits for side in (limit.lower, limit.upper)]
        nodes = [each.node for each in self.features] + [log for log, _ in self.priors] + bounds
        return kinks.switches(nodes, integer=self.integer)

    def on_grid(self, coordinates: Floats) -> Outcomes:
        points = self.at(coordinates)
        tables = self.tabulations(points)
        for each, table in zip(self.ordered, tables, strict=True):
            with located(each.span):
                table.marks.checked()
        return self.outcomes(points, tables, self.log_prior(points))

    @property
    def block(self) -> Block:
        return self.tabulated if self.finite else self.continuum

    @cached_property
    def tabulated(self) -> Tabulated:
        _ = self.remarks
        normalise = len(self.priors) == len(self.variables)
        return Tabulated(self.name, self.tables.derive(itemgetter(0)), normalise, shape=self.shape)

    @cached_property
    def continuum(self) -> Continuum:
        normalise = len(self.priors) == len(self.variables)
        found = list(map(density_of, self.variables))
        anchors = tuple(tuple(d[0].anchors[d[1]]) if d and d[0].anchors is not None else None for d in found)
        size = sum(len(each.rows) for each in self.features)

        def switches(coordinates: Floats) -> Floats:
            return kinks.evaluated(self.switches, self.at(coordinates))

        return Continuum(self.name, self.coordinates, size, self.on_grid, switches, normalise, anchors)


def survey(table: tuple[Outcomes, dict[int, str]]) -> tuple[bool, dict[int, str]]:
    """Whether any outcome is possible, and the remarks."""
    return bool(table[0].log_prior.max(initial=-np.inf) > -np.inf), table[1]


def finite_table(features: FeatureSet, table: Tabulation, points: Points, log_prior: Floats) -> Tabulation:
    """The table with 0 for what is not finite, which only an impossible outcome may have."""
    matrix = table.matrix
    if isinstance(matrix, Indicators):
        return table
    whole = Features(matrix) if is_full(matrix) else Features(np.zeros((0, matrix.shape[1])), matrix)
    bad = ~np.isfinite(whole.scores(np.ones(matrix.shape[0])))
    if not bad.any():
        return table
    if (bad := bad & (log_prior > -np.inf)).any():
        span = getattr(features.node, "span", None) or features.span
        raise DataError(f"this is not a finite number at {place(points, int(bad.argmax()))}", span)
    cleaned = np.array(matrix) if is_full(matrix) else matrix.copy()
    np.nan_to_num(cleaned.data if sparse.issparse(cleaned) else cleaned, copy=False, posinf=0, neginf=0)
    return replace(table, matrix=cleaned)


def place(points: Points, position: int) -> str:
    """An outcome of a finite joint, for a message."""
    places = []
    for variable, value in points.taken(Array(np.array([position]), (Axis(1),))).values.items():
        if isinstance(value, Row):
            places.append(value.frame.place(int(value.index.data[0])))
        else:
            places.append(f"{variable.name} = {', '.join(map(show, operand(value).scalars().ravel()))}")
    return listing(places)
