"""An observed model against its observations: a density, a mean with its band, or a classifier."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from maxentdsl.arrays import Floats
from maxentdsl.errors import MaxentError, SpecError
from maxentdsl.problem.families.counts import Bernoulli
from maxentdsl.records import record
from maxentdsl.results.plots.boundary import Classifier
from maxentdsl.results.plots.canvas import BLUE, INK, Plot, label
from maxentdsl.results.plots.cases import Cases, InputColumns, classes_of, spans
from maxentdsl.results.plots.classifiers import class_names
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.values import floats
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.models.parametric import Parametric
from maxentdsl.semantics.evaluate.models.softmax import Softmax
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.array import Array, Axis, Labels, folded
from maxentdsl.semantics.values.frames import stacked
from maxentdsl.semantics.values.graph import Value
from maxentdsl.semantics.values.pointwise import meet, operand
from maxentdsl.syntax import tree
from maxentdsl.syntax.formulas import written

POINTS = 240  # of a curve


def models(solved: SolvedSpec) -> Iterator[Plot]:
    for statement in solved.compiled.spec.statements:
        if isinstance(statement, tree.Observe):
            with suppress(MaxentError):  # outcomes that are rows, or a Conjugate model: nothing to draw
                cases = Cases.of(solved, statement)
                yield from ObservedModel(statement, cases).plots() if cases.total > 1 else ()


@record
class ObservedModel:
    statement: tree.Observe
    cases: Cases

    @property
    def name(self) -> str:
        return label(written(self.statement.model), 50)

    def value(self, scope: Scope) -> Value:
        return evaluate(self.statement.value, scope)

    def model(self, scope: Scope) -> Parametric | Softmax:
        model = evaluate(self.statement.model, scope)
        if not isinstance(model, Parametric | Softmax):
            raise SpecError("this model has no single estimate")
        return model

    def mean_and_sd(self, scope: Scope) -> Value:
        model, axis = self.model(scope), Axis(2)
        both = meet([operand(model.attribute(name, scope)) for name in ("mean", "sd")])
        return folded(stacked(both, axis), axis, Labels(2))

    def plots(self) -> Iterator[Plot]:
        model, observed = self.model(self.cases.scope), self.cases.array(self.value)
        if isinstance(model, Softmax) and model.domain is None:
            yield from self.choices(observed)
            return
        varies = self.cases.axis in operand(self.mean_and_sd(self.cases.scope)).axes
        if not varies and not observed.dims:
            yield self.density(model)
        elif varies and isinstance(model, Parametric) and model.family is Bernoulli and not observed.dims:
            yield self.chance()
        elif varies and len(observed.dims) < 2:
            yield from self.regressions(model, observed)

    def choices(self, observed: Array) -> Iterator[Plot]:
        if not (found := classes_of(observed)):
            return
        (classes, names, truth), (axis,) = found, found[0].axes

        def scores(scope: Scope) -> Value:
            return folded(operand(self.model(scope).logp(classes, scope)), axis, Labels(axis.size))

        yield Classifier(self.name, "the log-probability", self.cases, scores, names, truth).plot()

    def chance(self) -> Plot:
        def logit(scope: Scope) -> Value:
            return self.model(scope).attribute("logit", scope)

        truth = self.cases.numbers(self.value) == 1
        names = class_names(self.cases, self.value, logit, [~truth, truth])
        return Classifier(self.name, "the log-odds", self.cases, logit, names, truth.astype(int)).plot()

    def density(self, model: Parametric | Softmax) -> Plot:
        y, axis = self.cases.numbers(self.value), Axis(POINTS)
        weights = self.cases.numbers(partial(evaluate, weight)) if (weight := self.statement.weight) else None
        reach, whole = 0.08 * (np.ptp(y) or 1.0), isinstance(model, Parametric) and model.family.support.integer
        points = np.linspace(y.min() - reach, y.max() + reach, POINTS)
        points, edges = np.round(points) if whole else points, bin_edges(y)
        curve = np.exp(floats(operand(model.logp(Array(points, (axis,)), self.cases.scope)).on((axis,))))

        def draw(axes: Axes) -> None:
            axes.hist(y, edges.tolist(), weights=weights, density=True, color="#ccd4dc", ec="white", label="observed")
            axes.plot(points, curve, color=BLUE, linewidth=2, marker="o" if whole else "", label="fitted")
            axes.set(xlabel=label(written(self.statement.value)), ylabel="probability" if whole else "density")
            axes.grid(axis="y")

        return Plot(f"Fit of {self.name}", f"The fitted model over its observations.{self.cases.note}", draw)

    def regressions(self, model: Parametric | Softmax, observed: Array) -> Iterator[Plot]:
        cases, inputs = self.cases, self.cases.inputs(self.mean_and_sd)
        sides = spans(inputs, POINTS, 0.0) if len(inputs.names) == 1 else None
        curve = cases.over(self.mean_and_sd, inputs, sides) if sides else None
        fitted = cases.numbers(self.mean_and_sd) if curve is None else curve
        if curve is None and len(np.unique(fitted.reshape(len(fitted), -1), axis=0)) < 3:
            return  # a model for each of two groups
        responses, y = cases.inputs(self.value), floats(observed).reshape(cases.axis.size, -1)
        fitted = np.broadcast_to(fitted.reshape(len(fitted), 2, -1), (len(fitted), 2, y.shape[1]))
        support = model.family.support[:2] if isinstance(model, Parametric) else (-np.inf, np.inf)
        for k in range(y.shape[1]):
            text = written(self.statement.value) + (f", {observed.dims[0].texts[k]}" if observed.dims else "")
            name, units = own_units(y[:, k], text, responses)
            mean, sd = fitted[:, 0, k], fitted[:, 1, k]
            lines = units(np.array([mean, *np.clip([mean - 2 * sd, mean + 2 * sd], *support)]))
            if sides and curve is not None:
                x, grid, across = inputs.values[:, 0], sides[0], inputs.names[0]
            else:
                x, across, order = lines[0], f"fitted mean of {name}", np.argsort(lines[0])
                grid, lines = x[order], lines[:, order]
            caption = f"The mean of {self.name}, and two of its standard deviations either side, at the estimate."
            caption += " In a gap the model is not a distribution." * bool(np.isnan(lines).any())
            yield Plot(
                f"Regression of {name}", caption + cases.note, Band(x, units(y[:, k]), grid, lines, across, name)
            )


@record
class Band:
    x: Floats
    y: Floats
    grid: Floats
    lines: Floats  # the mean and the band's two edges
    across: str
    response: str

    def __call__(self, axes: Axes) -> None:
        axes.scatter(self.x, self.y, 13, color=INK, alpha=0.6, linewidths=0, label="observed", zorder=3)
        axes.plot(self.grid, self.lines[0], color=BLUE, linewidth=2, label="mean")
        axes.fill_between(self.grid, *self.lines[1:], color=BLUE, alpha=0.16, linewidth=0, label="± 2 sd")
        (low, high), reach = axes.get_ylim(), np.ptp(self.y) or np.inf  # a band may be huge far from the data
        axes.set_ylim(max(low, self.y.min() - reach), min(high, self.y.max() + reach))
        axes.set(xlabel=label(self.across), ylabel=label(self.response))
        axes.grid(axis="y")


def bin_edges(y: Floats) -> Floats:
    """Whole numbers get bins of a whole width, or some bins would hold more values than others."""
    bins = min(40, 1 + int(1.5 * len(y) ** 0.5))
    if (y != np.round(y)).any():
        return np.histogram_bin_edges(y, bins)
    width = max(1, round(np.ptp(y) / bins))
    return np.asarray(y.min() - 0.5 + width * np.arange(np.ptp(y) // width + 2))


def own_units(y: Floats, text: str, columns: InputColumns) -> tuple[str, Callable[[Floats], Floats]]:
    """If a response is only a column shifted and scaled: that column's name, and the way back to it."""
    for name, column in zip(columns.names, columns.values.T, strict=True):
        if np.ptp(y) > 0 and np.ptp(column) > 0:
            line = np.polynomial.Polynomial.fit(y, column, 1)
            if np.abs(line(y) - column).max() <= 1e-9 * np.ptp(column):
                return name, line
    return text, lambda values: values
