"""A local optimum: how the objective fell, and which option each row of a mixture takes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from maxentdsl.errors import MaxentError
from maxentdsl.problem.fit import Fit
from maxentdsl.results.plots.canvas import BLUE, COLOURS, GREY, Plot, label
from maxentdsl.results.plots.cases import Cases
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.values.array import show
from maxentdsl.syntax import tree
from maxentdsl.syntax.formulas import Algebra, descendants, written

MOST_PARTS = 24
CHOICES = {"logsumexp": "argmax", "max": "argmax", "min": "argmin"}


def hidden(solved: SolvedSpec) -> Iterator[Plot]:
    if not solved.compiled.assembly.problem.local:
        return
    if len(solved.fit.rounds) > 1:
        yield rounds(solved.fit)
    spec = solved.compiled.spec
    algebra = Algebra(spec.names.declared, [unknown.name for unknown in spec.unknowns])
    for statement in (each for each in spec.statements if isinstance(each, tree.Reward)):
        for loop, outer in descendants(statement.value):
            if isinstance(loop, tree.Comprehension) and not outer and (best := choice_in(loop, algebra)):
                with suppress(MaxentError):
                    yield from clusters(Cases.of(solved, statement, loop.clauses), best)


def rounds(fit: Fit) -> Plot:
    def draw(axes: Axes) -> None:
        axes.plot(np.arange(1, len(fit.rounds) + 1), fit.rounds, ".-", color=BLUE, label="the best start")
        if others := sorted(fit.starts)[1:]:
            axes.plot([len(fit.rounds)] * len(others), others, "_", color=GREY, ms=14, label="where others ended")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="round", ylabel="objective")

    return Plot("Objective by round", "Each round solves the convex problem made at the point before.", draw)


def choice_in(loop: tree.Comprehension, algebra: Algebra) -> tree.Call | None:
    """If each iteration is a choice among options, the call that gives its best one."""
    node, local = loop.element, tuple(clause.variable.name for clause in loop.clauses)
    while body := algebra.inlined(node, local):
        node = body
    name = CHOICES.get(algebra.builtin(node, local) or "")
    if name and isinstance(node, tree.Call) and isinstance(node.function, tree.Name):
        return replace(node, function=replace(node.function, name=name))
    return None


def clusters(cases: Cases, best: tree.Call) -> Iterator[Plot]:
    option = partial(evaluate, best)
    if cases.variable is None or (options := cases.array(option)).dims:
        return
    parts, found = np.unique(list(map(show, options.scalars().tolist())), return_inverse=True)
    inputs = cases.inputs(option)
    shown = np.isfinite(inputs.values).all(0) & (np.ptp(inputs.values, axis=0) > 0)
    points, names = inputs.values[:, shown], np.array(inputs.names)[shown].tolist()
    if not names or len(parts) > MOST_PARTS:
        return
    if len(names) > 2:
        points = (points - points.mean(0)) / points.std(0)
        points = points @ np.linalg.svd(points, full_matrices=False)[2][:2].T
        names = [f"{which} principal component of the standardised inputs" for which in ("first", "second")]

    def draw(axes: Axes) -> None:
        for k, part in enumerate(parts):
            own, colour, name = points[found == k], COLOURS[k % len(COLOURS)], label(part, 20)
            if len(names) == 1:
                axes.hist(own[:, 0], np.histogram_bin_edges(points, 40).tolist(), alpha=0.7, color=colour, label=name)
            else:
                axes.scatter(own[:, 0], own[:, 1], s=14, marker="o^s"[k // len(COLOURS)], color=colour, label=name)
        axes.set(xlabel=label(names[0]), ylabel=label([*names, "rows"][1]))

    yield Plot("Clusters", f"Each row's best option in {label(written(best), 100)}.{cases.note}", draw)
