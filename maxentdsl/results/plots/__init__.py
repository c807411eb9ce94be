"""The plots that suit a solution. Importing this package imports matplotlib."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from maxentdsl.results.plots.balance import balance
from maxentdsl.results.plots.canvas import Plot, rendered, svg
from maxentdsl.results.plots.classifiers import classifiers
from maxentdsl.results.plots.distributions import distributions
from maxentdsl.results.plots.graphs import graphs
from maxentdsl.results.plots.hidden import hidden
from maxentdsl.results.plots.models import models
from maxentdsl.results.plots.scores import scores
from maxentdsl.results.solved import SolvedSpec

__all__ = ["Plot", "plots", "rendered", "svg"]

MOST = 4  # plots of each kind


def plots(solved: SolvedSpec) -> Iterator[Plot]:
    for kind in (hidden, balance, graphs, distributions, classifiers, models):
        yield from islice(kind(solved), MOST)
    yield from scores(solved)
