"""Solved distributions against their priors: weights of rows, chances of outcomes, densities and correlations."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from maxentdsl.arrays import Floats
from maxentdsl.errors import MaxentError
from maxentdsl.results.outputs import density_curve
from maxentdsl.results.plots.canvas import BLUE, GREY, ORANGE, Plot, label
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.text import counted
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.posterior.laws import marginal_log_density
from maxentdsl.semantics.values.array import Array, Labels
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.loops import loop_labels
from maxentdsl.semantics.variables.unknowns import Finite, Variable
from maxentdsl.semantics.variables.unknowns import draw as drawn

MOST_BARS, BINS = 40, 40
POLE = 10  # an end point with this many times its neighbour's density is taken for a pole
WIDE = 30  # the ratio of weights from which the axis is logarithmic


def distributions(solved: SolvedSpec) -> Iterator[Plot]:
    """Of the variables that the constraints move, or else of all."""
    layout = solved.compiled.assembly.layout
    moved = [variable for variable, joint in layout.joints.items() if joint.features or joint.ratio_limits]
    for variable in moved or layout.joints:
        domain = variable.unknown.domain
        with suppress(MaxentError):  # a finite variable that shares a joint with a continuous one has no table
            if not isinstance(domain, Finite):
                yield density(solved, variable)
            else:
                after, before = (solved.probabilities(variable, each) for each in (None, solved.context.priors))
                yield (weights if isinstance(domain.pool, Frame) else chances)(variable, before, after)
    for unknown in (each for each in solved.compiled.spec.unknowns if each in layout.homes):
        if unknown.kind.normal and not unknown.kind.linear and unknown.space.size > 1 and len(unknown.space.dims) == 1:
            for member in range(unknown.axis.size):
                value = drawn(Array(np.asarray(member)), unknown=unknown)
                yield correlations(
                    Variable(unknown, member), Expectations(solved.beliefs).covariance_matrix(value).data
                )


def weights(variable: Variable, before: Floats, after: Floats) -> Plot:
    size = len(after)
    old, new = (size * each[each != 0] for each in (before, after))
    least, largest = min(old.min(), new.min()), max(old.max(), new.max())
    least = least if least < 0 else max(least, 1e-6)  # the linear distance allows negative weights
    logarithmic = 0 < WIDE * least < largest
    ends = (least, largest) if largest > least * (1 + 1e-6) else (0.9 * least, 1.1 * largest)
    edges = (np.geomspace if logarithmic else np.linspace)(*ends, BINS + 1)
    old_counts, new_counts = (np.histogram(np.clip(each, edges[0], edges[-1]), edges)[0] for each in (old, new))

    def draw(axes: Axes) -> None:
        if np.ptp(old) > 1e-9:
            axes.stairs(old_counts, edges, color=ORANGE, linewidth=1.5, label="before", zorder=2)
        else:
            axes.axvline(old[0], color=ORANGE, linewidth=1.5, label="before: all equal")
        axes.bar(
            edges[:-1], new_counts, np.diff(edges), align="edge", color=BLUE, edgecolor="white", lw=0.5, label="after"
        )
        if logarithmic:
            axes.set_xscale("log")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.set(xlabel="weight over the mean weight", ylabel="rows")
        axes.grid(axis="y")

    caption = f"{counted(size, 'row')}, with an effective sample size of {1 / (after @ after):,.1f}"
    caption += (
        f" ({1 / (before @ before):,.1f} before). Weights run from {new.min():.3g} to {new.max():.3g} times the mean."
    )
    caption += f" The first bar holds all below {least:g}." * bool(new.min() < least)
    caption += f" Rows of weight 0 are not shown: {size - len(new):,}." * (len(new) < size)
    return Plot(f"Weights of {variable.name}", caption, draw)


def chances(variable: Variable, before: Floats, after: Floats) -> Plot:
    domain = variable.unknown.domain
    assert isinstance(domain, Finite)
    pool, at = domain.pool, domain.start[variable.member] + np.arange(len(after))
    title, caption = f"Distribution of {variable.name}", "The probability of each outcome."
    if len(after) > MOST_BARS and isinstance(pool, Array) and pool.data.ndim == 1 and pool.levels is None:
        points, where = np.unique(pool.data[at].astype(float), return_inverse=True)
        run = -(-len(points) // 500)
        old, new = (np.bincount(where // run, each).astype(float) for each in (before, after))
        caption = caption if run == 1 else f"The probability of each run of {run:,} outcomes."
        return curves(title, caption, variable.name, "probability", points[::run], old, new)
    shown = np.sort(np.argsort(-after, kind="stable")[:MOST_BARS])
    known = loop_labels(pool).values
    names = Labels(len(shown), lambda: Array(known.data[at[shown]], levels=known.levels)).texts
    caption += f" These are the {len(shown)} likeliest of {len(after):,}." * (len(shown) < len(after))
    return bars(title, caption, variable.name, names, before[shown], after[shown])


def bars(title: str, caption: str, name: str, outcomes: list[str], before: Floats | None, after: Floats) -> Plot:
    def draw(axes: Axes) -> None:
        places, names = np.arange(len(after)), [label(each, 20) for each in outcomes]
        if before is not None:
            axes.hlines(before, places - 0.45, places + 0.45, color=ORANGE, linewidth=2, label="prior")
        axes.bar(places, after, 0.7, color=BLUE, label="solution")
        axes.set_xticks(places, names, rotation=90 if len(names) * (max(map(len, names)) + 1) > 65 else 0)
        axes.set(xlabel=label(name), ylabel="probability")
        axes.grid(axis="y")

    return Plot(title, caption, draw)


def density(solved: SolvedSpec, variable: Variable) -> Plot:
    points, after = density_curve(solved, variable, short_tails=True)
    law, before = solved.beliefs.law(variable), None
    with suppress(MaxentError):  # no uniform prior exists on an infinite domain
        before = np.exp(marginal_log_density(solved.context.priors.law(variable), 0, points))
    integer = getattr(law.joint.coordinates[law.joint.variables.index(variable)], "integer", False)
    mass = np.nan_to_num(np.maximum(after, 0 if before is None else before), posinf=0)
    first, last = np.flatnonzero(mass >= 1e-3 * np.quantile(mass, 0.99))[[0, -1]]
    if not integer and last - first > 2:  # a pole at an end would flatten all the rest
        first += after[first] > POLE * after[first + 1]
        last -= after[last] > POLE * after[last - 1]
    seen = slice(first, last + 1)
    points, before, after = points[seen], None if before is None else before[seen], after[seen]
    title = f"{'Distribution' if integer else 'Density'} of {variable.name}"
    caption = "The solution against its prior." if before is not None else "It has no proper prior to compare with."
    if integer and len(points) <= MOST_BARS:
        return bars(title, caption, variable.name, [f"{each:g}" for each in points], before, after)
    return curves(title, caption, variable.name, "probability" if integer else "density", points, before, after)


def curves(
    title: str, caption: str, name: str, unit: str, points: Floats, before: Floats | None, after: Floats
) -> Plot:
    def draw(axes: Axes) -> None:
        if before is not None:
            axes.plot(points, before, color=ORANGE, linewidth=1.5, linestyle="--", label="prior")
        axes.plot(points, after, color=BLUE, linewidth=2, label="solution")
        axes.fill_between(points, after, color=BLUE, alpha=0.12, linewidth=0)
        axes.set(xlabel=label(name), ylabel=unit, ylim=(0, None), xmargin=0)
        axes.grid(axis="y")

    return Plot(title, caption, draw)


def correlations(variable: Variable, covariance: Floats) -> Plot:
    sd = np.sqrt(np.diag(covariance))
    matrix, names = (covariance / np.outer(sd, sd))[:MOST_BARS, :MOST_BARS], variable.unknown.space.dims[0].texts

    def draw(axes: Axes) -> None:
        places = np.arange(len(matrix))
        mesh = axes.pcolormesh(places, places, matrix, cmap="RdBu", vmin=-1, vmax=1, edgecolors="white", linewidth=0.5)
        ticks = places[:: 1 + len(places) // 16]
        axes.set_xticks(ticks, [label(names[k], 12) for k in ticks])
        axes.set_yticks(ticks, [label(names[k], 12) for k in ticks])
        axes.set(aspect="equal", ylim=(len(matrix) - 0.5, -0.5), frame_on=False)
        axes.figure.colorbar(mesh, ax=axes).ax.spines["outline"].set_edgecolor(GREY)

    more = f" These are the first {len(matrix)} of {len(sd)}." * (len(matrix) < len(sd))
    return Plot(f"Correlations of {variable.name}", f"Between the components of the solved Normal.{more}", draw)
