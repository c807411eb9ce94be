"""The distribution of a joint, fitted or prior, and rules for integrating under several independent ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import ClassVar, TypeVar

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import Inaccurate, SpecError
from maxentdsl.problem.blocks.continuum import Continuum, Line, fitted_log_density, fitted_nodes, prior_fit
from maxentdsl.problem.blocks.tabulated.distances import KL
from maxentdsl.problem.blocks.tabulated.fitted import log_masses_of, masses_of
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Outcomes, Shards
from maxentdsl.problem.operators.features import Features
from maxentdsl.records import record
from maxentdsl.semantics.layout.joints import Joint, check_size
from maxentdsl.semantics.values.array import Array, Axis
from maxentdsl.semantics.values.graph import Lazy, Value, applies, walk
from maxentdsl.semantics.values.pointwise import divide, power
from maxentdsl.semantics.variables import kinks
from maxentdsl.semantics.variables.partitioned import folded, weighted_sums
from maxentdsl.semantics.variables.sampling import Points
from maxentdsl.semantics.variables.tabulate import tabulate
from maxentdsl.semantics.variables.unknowns import Variable

Result = TypeVar("Result")

OFFSETS = 0.3719, -2.8713, 2.9341  # spreads from the median: typical values, at which no formula is special


@record
class Law:
    joint: Joint
    theta: Floats
    state: Mapping[str, Floats]

    fitted_alone: ClassVar[bool] = True  # False for a part of a larger distribution

    @cached_property
    def log_probabilities(self) -> Floats:
        """Of every outcome of a finite joint."""
        self.require_positive("joint distribution with a continuous variable or a long sum")
        return self.log_shards.map(np.asarray)[0]

    @cached_property
    def log_shards(self) -> Shards[Floats]:
        if self.fitted_alone and self.joint.distance == KL:
            return self.joint.tabulated.shards.derive(log_masses_of, self.theta, self.state)
        with np.errstate(divide="ignore"):
            return self.shards.derive(np.log)

    @cached_property
    def probabilities(self) -> Floats:
        return self.shards.map(np.asarray)[0]

    @cached_property
    def shards(self) -> Shards[Floats]:
        """The probabilities, in the parts of a partitioned table."""
        return self.joint.tabulated.rebuilt(self.theta, self.state).probabilities

    def ratio_range(self, name: str, total: float | None = None) -> tuple[float, float, float, float]:
        """The least and the largest ratio, and the loosest bounds of this name; as weights, if they have a `total`."""
        joint = self.joint
        tables = joint.tables if joint.finite else LocalShards([(joint.on_grid(self.nodes()[0]), {})])
        least, most, floor, cap = zip(*tables.map(self.ratio_range_of, name, total), strict=True)
        return min(least), max(most), min(floor), max(cap)

    def ratio_range_of(self, table: tuple[Outcomes, object], name: str, total: float | None) -> tuple[float, ...]:
        outcomes, bound = table[0], next(bound for bound in table[0].bounds if bound.name == name)
        live = outcomes.log_prior > -np.inf
        units = 1.0 if total is None else total * np.exp(outcomes.log_prior[live] - self.state["log_prior_total"])
        sides = self.ratios(outcomes), bound.lower, bound.upper
        values, lower, upper = (np.broadcast_to(each, live.shape)[live] * units for each in sides)
        least, floor = (each.min(initial=np.inf) for each in (values, lower))
        return least, values.max(initial=-np.inf), floor, upper.max(initial=-np.inf)

    def ratios(self, outcomes: Outcomes) -> Floats:
        """Of the fitted probability to the prior's, for any outcomes."""
        even = np.full(len(outcomes.log_prior), self.state["log_prior_total"])
        with np.errstate(all="ignore"):
            return masses_of(self.theta, self.state, replace(outcomes, log_prior=even))

    def require_positive(self, what: str) -> None:
        if self.joint.distance.floor < 0 and min(self.shards.map(lambda p: p.min(initial=0))) < 0:
            hint = f"Add `constraint: weight({self.joint.name}) >= 0`."
            raise SpecError(f"`{self.joint.name}` has negative weights, so it has no {what}", hint=hint)

    def log_density(self, coordinates: Floats) -> Floats:
        if not self.joint.finite:
            return fitted_log_density(self.joint.continuum, self.theta, self.state, coordinates)
        logs: Floats = self.log_probabilities.reshape(self.joint.shape)[tuple(coordinates.astype(int))]
        return logs

    def nodes(self, integrands: Sequence[Value] = ()) -> tuple[Floats, Floats, Floats]:
        """Coordinates, log weights and log densities of a rule that is accurate for the integrands."""
        return adapted(self.joint, self.joint.continuum, self.theta, self.state, integrands)

    @cached_property
    def anchors(self) -> list[tuple[float, float] | None]:
        """Each coordinate's median and half its central spread, which exist even where moments do not."""
        if self.joint.finite:
            return [None] * len(self.joint.variables)
        coordinates, log_weights, logs = self.nodes()
        weights = np.exp(log_weights + logs)
        found = [np.quantile(row, [0.16, 0.5, 0.84], weights=weights, method="inverted_cdf") for row in coordinates]
        return [(float(middle), float(high - low) / 2 or 1.0) for low, middle, high in found]


def adapted(
    joint: Joint, block: Continuum, theta: Floats, state: Mapping[str, Floats], integrands: Sequence[Value]
) -> tuple[Floats, Floats, Floats]:
    switches = kinks.switches(integrands, integer=joint.integer)
    return fitted_nodes(block, theta, state, *(partial(evaluated_at, nodes, joint) for nodes in (integrands, switches)))


def rule(laws: Sequence[Law], integrand: Value) -> tuple[Points, Floats]:
    """Outcomes of independent laws, with their probabilities."""
    joint = laws[0].joint
    if len(laws) > 1:
        joint = Joint(tuple(variable for law in laws for variable in law.joint.variables))
        check_size(joint.variables)
    if joint.finite:
        return joint.points, np.ravel(reduce(np.multiply.outer, [law.probabilities for law in laws]))
    require_integrable(laws, joint, integrand)
    if len(laws) == 1:
        coordinates, log_weights, logs = laws[0].nodes([integrand])
    else:
        block = product(laws, joint)
        coordinates, log_weights, logs = adapted(joint, block, *prior_fit(block), [integrand])
    masses = np.exp(log_weights + logs)
    return joint.at(coordinates), masses / masses.sum()


def require_integrable(laws: Sequence[Law], joint: Joint, integrand: Value) -> None:
    """Refuses a double integral that diverges along a typical line, as that of a ratio of Normals does (Tonelli).

    The double integral itself would find that out only after millions of points.
    """
    lines = [axis for axis, each in enumerate(joint.coordinates) if isinstance(each, Line)]
    if len(lines) < 2 or not any(map(may_have_pole, walk(integrand))):
        return
    whole = product(laws, joint)
    for offset, (axis, line) in itertools.product(OFFSETS, whole.lines):
        middle, spread = whole.anchors[axis] or (0.0, 1.0)
        value = float(np.clip(middle + offset * spread, line.lower, line.upper))
        value = round(value) if line.integer else value
        block = replace(section(whole, axis, value), name=joint.variables[sum(lines) - axis].name)
        if block.prior is None or not np.isfinite(block.prior.log_density).any():
            continue
        functions = [
            partial(on_section, partial(evaluated_at, nodes, joint), axis, value)
            for nodes in ([integrand], kinks.switches([integrand], integer=joint.integer))
        ]
        with suppress(Inaccurate):
            fitted_nodes(block, *prior_fit(block), *functions)


def may_have_pole(node: Value) -> bool:
    if applies(node, power):
        exponent = node.arguments[1]
        return isinstance(node.arguments[0], Lazy) and not (isinstance(exponent, Array) and (exponent.data >= 0).all())
    return applies(node, divide) and isinstance(node.arguments[1], Lazy)


def evaluated_at(nodes: Sequence[Value], joint: Joint, coordinates: Floats) -> Floats:
    return kinks.evaluated(nodes, joint.at(coordinates))


def on_section(function: Callable[[Floats], Result], axis: int, value: float, coordinates: Floats) -> Result:
    return function(np.insert(coordinates, axis, value, 0))


def section(whole: Continuum, axis: int, value: float) -> Continuum:
    """With one coordinate held at a value."""
    return replace(
        whole,
        coordinates=whole.coordinates[:axis] + whole.coordinates[axis + 1 :],
        anchors=whole.anchors[:axis] + whole.anchors[axis + 1 :],
        evaluate=partial(on_section, whole.evaluate, axis, value),
        switches=partial(on_section, whole.switches, axis, value),
    )


def integral(laws: Sequence[Law], node: Value, axis: Axis) -> tuple[Floats, Array]:
    """The mean of each row of the node's tabulation, and the rows' marks."""
    if len(laws) == 1 and laws[0].joint.partitions:
        return folded(laws[0].joint.variables[0], node, axis, np.add, laws[0].shards)
    points, probabilities = rule(laws, node)
    table = tabulate(node, axis, points)
    return weighted_sums(table.matrix, probabilities), table.marks


def product(laws: Sequence[Law], joint: Joint) -> Continuum:
    """The laws side by side, as the prior of a block with no features."""
    ends = np.cumsum([len(law.joint.variables) for law in laws])[:-1]

    def evaluate(coordinates: Floats) -> Outcomes:
        logs = [law.log_density(part) for law, part in zip(laws, np.split(coordinates, ends), strict=True)]
        return Outcomes(np.sum(logs, 0), Features(np.zeros((0, coordinates.shape[1]))))

    def switches(coordinates: Floats) -> Floats:
        nodes = [switch for law in laws if not law.joint.finite for switch in law.joint.switches]
        return kinks.evaluated(nodes, joint.at(coordinates))

    anchors = tuple(anchor for law in laws for anchor in law.anchors)
    return Continuum(joint.name, joint.coordinates, 0, evaluate, switches, True, anchors)


def marginal(law: Law, kept: Sequence[int]) -> Floats:
    """The probabilities of some of a finite joint's variables, by their positions in it."""
    others = tuple(k for k in range(len(law.joint.variables)) if k not in kept)
    return np.ravel(law.probabilities.reshape(law.joint.shape).sum(others)) if others else law.probabilities


def marginal_shards(law: Law, kept: Sequence[int]) -> Shards[Floats]:
    return law.shards if law.joint.partitions else LocalShards([marginal(law, kept)])


def marginal_log_density(law: Law, kept: int, at: Floats) -> Floats:
    """Of one variable of a joint: the others are summed or integrated out at each point."""
    joint = law.joint
    if len(joint.variables) == 1:
        return law.log_density(at[None])
    rest = Joint(joint.variables[:kept] + joint.variables[kept + 1 :])
    if rest.finite:
        grid = np.indices(rest.shape).reshape(len(rest.shape), 1, -1) + np.zeros((len(at), 1))
        coordinates = np.insert(grid, kept, at[:, None], 0).reshape(len(joint.variables), -1)
        return np.asarray(np.logaddexp.reduce(law.log_density(coordinates).reshape(len(at), math.prod(rest.shape)), 1))

    def slice_at(value: float) -> float:
        found = section(product([law], joint), kept, value).prior
        return float(np.logaddexp.reduce(found.log_weights + found.log_density, initial=-np.inf)) if found else np.inf

    return np.array([slice_at(value) for value in at.tolist()])


def probabilities(variable: Variable, law: Law) -> Floats:
    if not law.joint.finite:
        raise SpecError(f"`{variable.name}` has an infinite domain", hint=f"Evaluate `pdf({variable.name}, at)`.")
    parts = marginal_shards(law, [law.joint.variables.index(variable)]).map(np.asarray)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
