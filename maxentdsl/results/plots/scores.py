"""The score of `maximise` against each param, from the candidates that it tried."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from maxentdsl.arrays import Floats
from maxentdsl.results.choice import Choice, shown
from maxentdsl.results.plots.canvas import BLUE, GREY, ORANGE, Plot, label
from maxentdsl.results.solved import SolvedSpec

WIDE = 20  # the ratio of a list's ends from which its axis is logarithmic


def scores(solved: SolvedSpec) -> Iterator[Plot]:
    if (choice := solved.choice) is None:
        return
    for name, chosen in choice.chosen.params.items():
        tried, stretch = [trial.params[name] for trial in choice.trials], choice.tuning.intervals.get(name)
        caption = "Each point is one candidate." + " The other params vary too." * (len(choice.chosen.params) > 1)
        if stretch or not (chosen.dims or chosen.levels or chosen.data.dtype == bool):
            for k, values in enumerate(np.array([each.data.ravel() for each in tried], float).T):
                title = f"{name}[{k + 1}]" if chosen.dims else name
                log = stretch.lower > 0 if stretch else 0 < WIDE * values.min() < values.max()
                yield Plot(f"The score by {title}", caption, partial(draw, choice, title, values, log, []))
        else:
            texts, places = np.unique(list(map(shown, tried)), return_inverse=True)
            yield Plot(
                f"The score by {name}",
                caption,
                partial(draw, choice, name, places.astype(float), False, texts.tolist()),
            )


def draw(choice: Choice, name: str, values: Floats, log: bool, ticks: list[str], axes: Axes) -> None:
    heights = np.array([trial.score for trial in choice.trials])
    if len(choice.chosen.params) == 1 and not ticks:
        axes.plot(np.sort(values), heights[np.argsort(values)], color=GREY, linewidth=1.2, zorder=1)
    axes.scatter(values, heights, 16, color=BLUE, label="tried")
    axes.scatter(values[at := choice.trials.index(choice.chosen)], heights[at], 70, color=ORANGE, label="chosen")
    axes.set(
        xlabel=label(name), ylabel=label(choice.tuning.statement.score.span.text), xscale="log" if log else "linear"
    )
    if ticks:
        axes.set_xticks(range(len(ticks)), [label(text, 20) for text in ticks])
    drops = np.sort(heights[at] - heights[np.isfinite(heights)])
    if choice.tuning.intervals and len(drops) and 0 < 5 * (usual := drops[len(drops) * 4 // 5]) < drops[-1]:
        axes.set_ylim(heights[at] - 2 * usual, heights[at] + usual / 10)  # a few far worse scores would hide the peak
    axes.grid(axis="y")
