"""The look that all plots share. Each is drawn on a figure of its own, with no pyplot and no lasting settings."""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from maxentdsl.results.text import shortened

BLUE, ORANGE, GREY, INK = "#2469b3", "#e07b1f", "#98a4b1", "#1c2733"
COLOURS = [BLUE, ORANGE, "#2a9d78", "#b5499b", "#7a5fc7", "#c9a400", "#d1454b", "#4db4d7"]
WIDTH = 6.2  # inches
STYLE: Any = {
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.parse_math": False,  # a dollar sign is a dollar sign
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#566575",
    "ytick.labelcolor": "#566575",
    "grid.color": "#e9edf1",
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.3,
    "svg.fonttype": "none",  # the browser has more scripts than any one font
    "svg.hashsalt": "maxent",
}
_STYLED = threading.Lock()  # matplotlib's settings belong to the whole process while a figure is drawn


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = 4.0


def label(text: str, length: int = 60) -> str:
    """A user's text, with nothing that XML forbids. A legend would skip an entry that starts with `_`."""
    return re.sub("^_", " _", re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", shortened(text, length)))


def rendered(plot: Plot, kind: str, **options: Any) -> bytes:
    # matplotlib warns of missing glyphs and empty contours in its caller's name, so this filter hides nobody else's.
    warnings.filterwarnings("ignore", module=r"maxentdsl\.results\.plots")
    with _STYLED, style.context("default"), mpl.rc_context(STYLE), np.errstate(all="ignore"):
        figure = Figure((WIDTH, plot.height), layout="constrained")
        plot.draw(axes := figure.add_subplot())
        for axis in (axis for axis in (axes.xaxis, axes.yaxis) if axis.get_scale() == "log"):
            low, high = axis.get_view_interval()  # the usual labels of a log scale are mathtext, which is off
            axis.set_major_locator(LogLocator(subs=(1,) if high > 1e3 * low else (1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        if labels := axes.get_legend_handles_labels()[1]:
            columns = max(1, min(len(labels), 80 // (max(map(len, labels)) + 5)))
            figure.legend(loc="outside upper center", ncols=columns)
        figure.savefig(buffer := io.BytesIO(), format=kind, **options)
    return buffer.getvalue()


def svg(plot: Plot) -> str:
    return rendered(plot, "svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))).decode()
