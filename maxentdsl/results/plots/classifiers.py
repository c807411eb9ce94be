"""Reads a classifier out of a constraint that calls a `discriminant` for each of its cases."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from maxentdsl.arrays import Ints, Mask
from maxentdsl.errors import MaxentError
from maxentdsl.results.noise import without_noise
from maxentdsl.results.plots.boundary import Classifier
from maxentdsl.results.plots.canvas import BLUE, INK, ORANGE, Plot, label
from maxentdsl.results.plots.cases import MOST_CLASSES, Cases, Function, classes_of
from maxentdsl.results.solved import ConstraintResult, SolvedSpec
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.functions import Defined
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Labels, folded, show
from maxentdsl.semantics.values.graph import Value
from maxentdsl.semantics.variables.unknowns import only_tabulated
from maxentdsl.syntax import tree
from maxentdsl.syntax.formulas import descendants, written

MANY = 20  # instances, from which a constraint gets a histogram


def classifiers(solved: SolvedSpec) -> Iterator[Plot]:
    spec = solved.compiled.spec
    if not spec.definitions("discriminant") and all(unknown.kind.tabulated for unknown in spec.unknowns):
        return
    for constraint, result in zip(solved.compiled.constraints, without_noise(solved), strict=True):
        statement, plot = spec.names.constraints[result.name], None
        if constraint.relation.bounds_ratio or len(result.values) < 2:
            continue
        if not constraint.instances.dims:
            with suppress(MaxentError):
                found = classifier(solved, statement, result)
                plot = found and found.plot()
        tabulated = only_tabulated(constraint.relation.subject)
        if plot:
            yield plot
        elif len(result.values) >= MANY and not tabulated and (result.lower < result.upper).all():
            yield margins(result, constraint.relation.subject_text)


def classifier(solved: SolvedSpec, statement: tree.Constraint, result: ConstraintResult) -> Classifier | None:
    discriminants, loop = solved.compiled.spec.definitions("discriminant"), [c.variable.name for c in statement.clauses]
    calls = [
        (node, discriminants[node.function.name], local)
        for node, local in descendants(statement.relation)
        if isinstance(node, tree.Call) and isinstance(node.function, tree.Name)
        if node.function.name in discriminants and node.function.name not in (*loop, *local)
    ]
    outer = [(call, defined) for call, defined, local in calls if not local]
    if not outer or len(loop) != 1:
        return None
    (call, defined), cases = outer[0], Cases.of(solved, statement)
    bounds = np.abs(np.where(np.isfinite(result.lower), result.lower, result.upper))
    support, margin = result.multipliers[cases.chosen] != 0, 0.0 if np.ptp(bounds) else float(bounds[0])
    name, text = defined.definition.name.name, f"E[{written(call)}]"

    def score(scope: Scope) -> Value:
        return scope.solved("a plot").mean(evaluate(call, scope))

    if len(calls) > 1:
        found = rivals(call, defined, cases)
        return found and Classifier(name, text, cases, *found, support, margin)
    scores, achieved = cases.numbers(score), result.values[cases.chosen]
    if scores.ndim > 1 or not np.allclose(np.abs(scores), np.abs(achieved), 1e-6, 1e-6 * np.abs(scores).max()):
        return None
    positive = (scores * achieved >= 0) == np.isfinite(result.lower[cases.chosen])
    sides = [side for side in (False, True) if (positive == side).any()]
    classes = class_names(cases, partial(evaluate, statement.relation), score, [positive == side for side in sides])
    return Classifier(name, text, cases, score, classes, (positive & (len(sides) > 1)).astype(int), support, margin)


def class_names(cases: Cases, whole: Function, score: Function, groups: list[Mask]) -> list[str]:
    """From a column that the whole statement reads and the score does not, if its values tell the groups apart."""
    if len(groups) == 1:
        return ["case"]
    inputs = cases.read_by(score)
    for name, column in cases.read_by(whole).items():
        if name not in inputs and not column.dims:
            low, high = (sorted(set(map(show, column.scalars()[group].tolist()))) for group in groups)
            if not set(low) & set(high) and len(low + high) <= MOST_CLASSES:
                return [f"{name} = " * (column.levels is None) + ", ".join(values) for values in (low, high)]
    return ["negative", "positive"]


def rivals(call: tree.Call, defined: Defined, cases: Cases) -> tuple[Function, list[str], Ints] | None:
    """For `L(r, r.class)` against other classes: the scores with each class in that argument's place."""
    for position, argument in reversed(list(enumerate(call.arguments))):
        given = evaluate(argument, cases.scope)
        if isinstance(given, Array) and not call.keywords and (found := classes_of(given.on((cases.axis,)))):

            def scores(scope: Scope, at: int = position, classes: Array = found[0]) -> Value:
                arguments = [classes if k == at else evaluate(node, scope) for k, node in enumerate(call.arguments)]
                means = scope.solved("a plot").mean(defined.apply(arguments, scope))
                return folded(means, classes.axes[0], Labels(classes.axes[0].size))

            return scores, *found[1:]
    return None


def margins(result: ConstraintResult, subject: str) -> Plot:
    active, edges = result.multipliers != 0, np.histogram_bin_edges(result.values, 40)
    counts = [np.histogram(result.values[chosen], edges)[0] for chosen in (active, ~active)]

    def draw(axes: Axes) -> None:
        axes.stairs(counts[0], edges, fill=True, color=ORANGE, label="multiplier not 0")
        axes.stairs(sum(counts), edges, baseline=counts[0], fill=True, color=BLUE, label="multiplier 0")
        for side in (result.lower, result.upper):
            if np.isfinite(side).all() and not np.ptp(side):
                axes.axvline(side[0], color=INK, linewidth=0.8, linestyle="dashed", label="target")
        axes.set(xlabel=label(subject), ylabel="instances")
        axes.grid(axis="y")

    return Plot(f"Values of {result.name}", f"What its {len(active):,} instances achieve.", draw)
