"""The cone program's sizes, and what `auto` does in its place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from maxentdsl.errors import MaxentError
from maxentdsl.problem.blocks.continuum import Continuum
from maxentdsl.problem.blocks.process import Process
from maxentdsl.problem.blocks.protocol import Block, Curved, NormalMean
from maxentdsl.problem.blocks.tabulated.block import Tabulated
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Bounds, Likelihood, Problem
from maxentdsl.results.text import TextTable, counted
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.solve.backends import FALLBACK_ENTRIES, reduced
from maxentdsl.solve.outer.finer_grids import on_grids
from maxentdsl.solve.presolve.parts import split
from maxentdsl.solve.working_set.method import suits_dual

QUICK = 3_000_000  # entries up to which the program is built, to be measured
CONES = {
    "qp": "a quadratic program",
    "exp": "an exponential-cone program",
    "sdp": "a semidefinite program",
    "smooth": "convex and smooth, but no cone can hold its lgamma of an unknown",
}


def entries(problem: Problem) -> int:
    tables = sum(block.outcomes * (block.size + 10) for block in problem.blocks if isinstance(block, Tabulated))
    rows = sum(term.size * (block.size + 10) for term in problem.terms for block in term.designs)
    return tables + rows + 5_000 * len(problem.blocks)


def program_sizes(problem: Problem) -> dict[str, Any] | None:
    """Of the standard form that Clarabel gets, with infinite domains on their first grids."""
    if entries(problem) > QUICK:
        return None
    from maxentdsl.solve.conic.lowering import lower

    try:
        program = lower(on_grids(reduced(problem).problem, Settings(deadline=0.0))).program
    except MaxentError:
        return None
    if not program.variables():
        return None
    data = program.get_problem_data("CLARABEL", canon_backend="SCIPY")[0]
    dims = data["dims"]
    return {
        "variables": len(data["c"]),
        "equalities": int(dims.zero),
        "inequalities": int(dims.nonneg),
        "second_order_cones": len(dims.soc),
        "exponential_cones": int(dims.exp),
        "semidefinite_sides": list(map(int, dims.psd)),
    }


def program_lines(compiled: Compiled, cone: str, sizes: dict[str, Any] | None) -> Iterator[str]:
    problem, layout = compiled.assembly.problem, compiled.assembly.layout
    yield f"{cone}: {CONES[cone]}"
    owners: dict[str, dict[Block, None]] = {}
    for variable, home in layout.homes.items():
        owners.setdefault(variable.unknown.name, {}).update(dict.fromkeys(home.blocks))
    for joint in layout.joints.values():
        owners.setdefault(", ".join(dict.fromkeys(v.unknown.name for v in joint.variables)), {})[joint.block] = None
    rows = [[name, extent(list(blocks))] for name, blocks in owners.items()]
    lengths: Counter[str] = Counter()
    for term in problem.terms:
        lengths[term.origin.name] += term.size
    yield from TextTable([], rows + [[name, counted(size, "row")] for name, size in lengths.items()]).lines("  ")
    if sizes:
        nouns = [("variable",), ("equality", "equalities"), ("inequality", "inequalities")]
        nouns += [("second-order cone",), ("exponential cone",)]
        parts = [counted(size, *noun) for size, noun in zip(sizes.values(), nouns, strict=False) if size]
        sides = Counter(sizes["semidefinite_sides"])
        parts += [f"{counted(count, 'semidefinite cone')} of side {side}" for side, count in sides.items()]
        grid = " on the first quadrature grid" * any(isinstance(block, Continuum) for block in problem.blocks)
        yield f"In Clarabel's standard form{grid}: {', '.join(parts)}."
    elif cone == "smooth":
        yield "`--solver clarabel` and `--solver scs` solve a sequence of QPs in its place."
    elif compiled.in_parts:
        yield "Its variables and cones are not counted, since the table's rows stay in their parts."
    elif entries(problem) > QUICK:
        yield "It is too large to build only to count its variables and cones."


def extent(blocks: list[Block]) -> str:
    size, first = sum(block.size for block in blocks), blocks[0]
    if all(isinstance(block, Tabulated) for block in blocks):
        outcomes = sum(block.outcomes for block in blocks if isinstance(block, Tabulated))
        return f"{counted(outcomes, 'outcome')}, {counted(size, 'moment')}"
    noun = "function value" if isinstance(first, Process) else "mean" if isinstance(first, NormalMean) else "moment"
    return counted(size, noun)


def method_lines(problem: Problem) -> Iterator[str]:
    curved = any(isinstance(block, Curved | Continuum) for block in problem.blocks)
    observed = any(isinstance(term.cost, Likelihood) for term in problem.terms)
    bounded = any(isinstance(term.cost, Bounds) for term in problem.terms)
    parts = split(problem)
    if curved or observed:
        side = (
            "the dual and the likelihoods together" if curved and observed else "the dual" if curved else "the primal"
        )
        steps = " Each step is a QP that keeps the constraints' bounds and costs exact." * bounded
        yield f"`auto` takes `newton`: damped Newton steps on {side}.{steps}"
    elif any(suits_dual(part.problem) for part in parts):
        yield "`auto` takes `newton`: a working-set method in the dual, because a kernel has high rank."
    else:
        yield "`auto` takes `newton`, whose own solver for bounded rows has the whole problem as one step."
    if len(parts) > 1:
        yield f"It solves {len(parts):,} independent parts, one by one."
    if any(isinstance(block, Continuum) for block in problem.blocks):
        yield "The quadrature is refined and widened until a finer grid agrees."
    yield f"If the certificate fails on a part of at most {FALLBACK_ENTRIES:,} entries, it tries Clarabel."
