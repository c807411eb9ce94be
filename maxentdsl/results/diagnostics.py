"""What a survey statistician checks before using weights, as tables for the terminal and the page."""

from __future__ import annotations

from typing import Any

import numpy as np

from maxentdsl.results.solved import SolvedSpec
from maxentdsl.results.text import TextTable
from maxentdsl.semantics.posterior.tracing import is_listed
from maxentdsl.semantics.variables.designs import Design
from maxentdsl.semantics.variables.unknowns import Variable

MOST_TABLES, MOST_DIFFERENCES = 5, 8
QUANTILES = {"least": 0, "5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95, "largest": 1}
AT_BOUND = 1e-6  # of the bound on the ratio


def diagnostics(solved: SolvedSpec) -> dict[str, TextTable]:
    """By title. The first column's header says the same."""
    grids = {}
    tables = [each for each in solved.distributions.values() if each.unknown.on_rows]
    if rows := [weight_row(solved, each) for each in tables[:MOST_TABLES] if is_listed(solved.beliefs.law(each))]:
        header = ["weights", "rows", "total", *QUANTILES, "design effect", "at floor", "at cap"]
        width = len(header) - 2 * all(row[-1] is None for row in rows)
        notes = [f"the first {MOST_TABLES} of {len(tables):,} distributions"] * (len(tables) > MOST_TABLES)
        grids["Weights"] = TextTable(header[:width], [row[:width] for row in rows], notes)
    if rows and not solved.compiled.assembly.problem.batched and (found := solved.balance.largest(MOST_DIFFERENCES)):
        names, count = found[0], solved.balance.count
        before, after = ((np.round(each, 4) + 0.0).tolist() for each in found[1:])
        notes = [f"the {len(names)} largest of {count:,}"] * (len(names) < count)
        differences = list(zip(names, before, after, strict=True))
        grids["Balance"] = TextTable(["standardised difference", "before", "after"], differences, notes)
    if designs := list(map(design_fields, solved.compiled.spec.context.designs.values())):
        header = ["design", "rows", "strata", "clusters", "degrees of freedom", "errors", "replicates"]
        grids["Design"] = TextTable(header, [list(each.values()) for each in designs])
    return grids


def weight_row(solved: SolvedSpec, variable: Variable) -> list[Any]:
    """Of the rows that the prior allows. The design effect is Kish's: their number over the effective sample size."""
    law, total = solved.beliefs.law(variable), solved.weight_total(variable)
    weights = total * solved.probabilities(variable)[solved.probabilities(variable, solved.context.priors) > 0]
    figures = [*np.quantile(weights, list(QUANTILES.values())), len(weights) * np.sum((weights / total) ** 2)]
    bound: list[int | None] = [None, None]
    if law.joint.ratio_limits:
        outcomes = law.joint.table[0]
        ratios, live = law.ratios(outcomes), outcomes.log_prior > -np.inf
        bound = [int(np.sum(live & np.isclose(ratios, side, AT_BOUND, 0))) for side in outcomes.limits]
    return [variable.name, len(weights), total, *(float(f"{each:.4g}") for each in figures), *bound]


def design_fields(design: Design) -> dict[str, Any]:
    replicates = design.replicates
    return {
        "table": design.table,
        "rows": len(design.draws[0].unit_of),
        "strata": design.strata,
        "clusters": design.clusters,
        "degrees_of_freedom": design.freedom,
        "method": replicates.name if replicates else "linearised",
        "replicates": len(replicates.scales) if replicates else 0,
    }
