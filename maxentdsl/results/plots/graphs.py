"""Which finite variables a factorised distribution links, where they are few."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.sparse.csgraph import shortest_path

from maxentdsl.arrays import Floats, Ints
from maxentdsl.results.plots.canvas import BLUE, GREY, Plot, label
from maxentdsl.results.solved import SolvedSpec
from maxentdsl.semantics.layout.networks import Network
from maxentdsl.semantics.posterior.network_laws import NetworkLaw

MOST_NODES = 40
SWEEPS = 200  # of stress majorisation


def graphs(solved: SolvedSpec) -> Iterator[Plot]:
    for network in solved.compiled.assembly.layout.graphs:
        law = solved.beliefs.source(network.variables.listed(slice(1))[0])
        if isinstance(law, NetworkLaw) and (items := network.nodes):
            if len(items) <= MOST_NODES:
                chances = law.distribution.marginals(law.variables.scopes(law.variables.numbers[:, None])[0])[1::2]
                caption = "Each edge is as dark as it is likely to be in the tree."
                yield _plot(network, items, np.transpose(np.triu_indices(len(items), 1)), chances, caption)
        elif len(network.variables.numbers) <= MOST_NODES:
            pairs = {pair for row in network.scopes.variables for pair in combinations(row[row >= 0].tolist(), 2)}
            caption = "Two variables are linked if they share a term. " + next(network.description()).rstrip(":") + "."
            names = [each.name for each in network.variables.listed()]
            yield _plot(network, names, np.array(sorted(pairs), int).reshape(-1, 2), np.ones(len(pairs)), caption)


def _plot(network: Network, names: list[str], edges: Ints, shades: Floats, caption: str) -> Plot:
    def draw(axes: Axes) -> None:
        points = _placed(len(names), edges)
        axes.add_collection(
            LineCollection(list(points[edges]), color=GREY, alpha=shades if len(edges) else 1, zorder=1)
        )
        axes.scatter(points[:, 0], points[:, 1], s=40, color=BLUE, zorder=2)
        for name, point in zip(names, points, strict=True):
            axes.annotate(label(name, 16), point, (0, 6), textcoords="offset points", ha="center", fontsize=8)
        axes.margins(0.12)
        axes.set_axis_off()

    return Plot(f"Graph of {network.name}", caption, draw)


def _placed(count: int, edges: Ints) -> Floats:
    """At distances near those along the graph; on a circle if most pairs are linked."""
    angles, linked = 2 * np.pi * np.arange(count) / count, np.zeros((count, count))
    points, linked[*edges.T] = np.c_[np.cos(angles), np.sin(angles)], 1
    wanted = np.minimum(shortest_path(linked, directed=False), count)
    for _ in range(SWEEPS if 0 < 4 * len(edges) < count * (count - 1) else 0):
        apart = points[:, None] - points
        points = (apart * (wanted / np.maximum(np.linalg.norm(apart, axis=2), 1e-9))[..., None]).mean(1)
    return np.asarray(points)
