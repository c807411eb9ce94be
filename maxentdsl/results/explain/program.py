"""The cone program's sizes, and what `auto` does in its place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from maxentdsl.errors import MaxentError
from maxentdsl.problem.fit import Settings
from maxentdsl.problem.terms import Problem
from maxentdsl.results.text import TextTable, counted
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.layout.assembly import Assembly
from maxentdsl.semantics.layout.homes import CurvedHome
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.layout.placement import Layout
from maxentdsl.solve.admm import suits_admm
from maxentdsl.solve.backends import FALLBACK_ENTRIES
from maxentdsl.solve.conic.epigraphs import lifted
from maxentdsl.solve.outer.finer_grids import on_grids
from maxentdsl.solve.presolve.chain import reduced
from maxentdsl.solve.presolve.parts import split
from maxentdsl.solve.working_set.method import suits_dual

QUICK = 3_000_000  # entries up to which the program is built, to be measured
MOST_NETWORKS = 10
CONES = {
    "qp": "a quadratic program",
    "exp": "an exponential-cone program",
    "sdp": "a semidefinite program",
    "smooth": "convex and smooth, but no cone is known to hold its lgamma of an unknown or its sum over trees",
}


def entries(assembly: Assembly) -> int:
    problem, joints = assembly.problem, set(assembly.layout.joints.values())
    tables = sum(joint.tabulated.outcomes * (joint.block.size + 10) for joint in joints if joint.finite)
    rows = sum(term.size * (block.size + 10) for term in problem.terms for block in term.designs)
    rows += sum(len(curve.offset) * (block.size + 10) for curve in problem.curves for block in curve.designs)
    tables += sum(network.block.entries for network in assembly.layout.unlisted)
    return tables + rows + 5_000 * len(problem.blocks)


def program_sizes(assembly: Assembly) -> dict[str, Any] | None:
    """Of the standard form that Clarabel gets, with infinite domains on their first grids."""
    if entries(assembly) > QUICK:
        return None
    from maxentdsl.solve.conic.lowering import lower

    try:
        lowering = lower(on_grids(reduced(lifted(assembly.problem)).problem, Settings(deadline=0.0)))
    except MaxentError:
        return None
    costs = lowering.conditioned()
    program = lowering.program(costs.value, costs.constraints)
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
    yield "in each round, " * problem.local + f"{cone}: {CONES[cone]}"
    joints: dict[str, list[Joint]] = {}
    for joint in dict.fromkeys(layout.joints.values()):
        joints.setdefault(", ".join(dict.fromkeys(v.unknown.name for v in joint.variables)), []).append(joint)
    rows = [[u.name, counted(sum(b.size for b in home.blocks), home.noun)] for u, home in layout.homes.items()]
    for name, own in joints.items():
        finite = [counted(sum(j.tabulated.outcomes for j in own), "outcome")] if all(j.finite for j in own) else []
        rows.append([name, ", ".join([*finite, counted(sum(j.block.size for j in own), "moment")])])
    rows += [[each.name, counted(each.block.size, each.noun)] for each in layout.unlisted[:MOST_NETWORKS]]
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
        grid = " on the first quadrature grid" * gridded(layout)
        yield f"In Clarabel's standard form{grid}: {', '.join(parts)}."
    elif problem.local:
        yield "The whole is no cone program, so `to_cvxpy()` refuses it."
    elif cone == "smooth":
        yield "`--solver clarabel` and `--solver scs` solve a sequence of QPs in its place."
    elif compiled.in_parts:
        yield "Its variables and cones are not counted, since the table's rows stay in their parts."
    elif entries(compiled.assembly) > QUICK:
        yield "It is too large to build only to count its variables and cones."


def gridded(layout: Layout) -> bool:
    return not all(joint.finite for joint in layout.joints.values())


def method_lines(problem: Problem, layout: Layout) -> Iterator[str]:
    if problem.local and problem.search:
        starts = counted(problem.search.starts, "start")
        yield f"The convex-concave procedure keeps the best of {starts}, with the seed {problem.search.seed}."
        yield "Starts are seeded far apart, as by k-means++. A round is kept only if the true objective does not rise."
        yield "The status is `local`: the certificate is for the true constraints and the last convex problem."
        return
    if not all(curve.bound for curve in problem.curves):
        yield "`auto` solves a sequence of problems with the tangents of the convex terms, and their curvature."
        yield "The tangents are a relaxation, so the last one's dual bound certifies the global optimum."
        return
    curved = bool(layout.joints or layout.networks) or any(
        isinstance(home, CurvedHome) for home in layout.homes.values()
    )
    observed, bounded, parts = bool(problem.observed), bool(problem.bounded), split(problem)
    if any(suits_admm(part.problem) for part in parts):
        yield "`auto` takes `admm` for the relaxation: alternating directions, with Anderson's extrapolation."
    elif curved or observed:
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
    if gridded(layout):
        yield "The quadrature is refined and widened until a finer grid agrees."
    yield f"If the certificate fails on a part of at most {FALLBACK_ENTRIES:,} entries, it tries Clarabel."
