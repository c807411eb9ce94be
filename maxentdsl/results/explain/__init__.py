"""`maxent explain`: the derivation of the solution and its dual, in the spec's own words."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from maxentdsl.results.explain.exponent import Contribution, of_constraint, of_observation, of_reward
from maxentdsl.results.explain.program import method_lines, program_lines, program_sizes
from maxentdsl.results.explain.unknowns import factor_lines, factorised
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.statements.fitting.observations import Observation
from maxentdsl.solve import cone_of
from maxentdsl.syntax import tree
from maxentdsl.syntax.formulas import Algebra, total, written

WIDTH = 116
OBSERVED = (
    "A likelihood is taken at the unknowns' means. For what it fits, `Var` comes from the inverse Hessian instead."
)
LOCAL = (
    "The problem is not convex. Each round replaces these terms by their tangents at the point before: {}."
    " What follows is the convex problem at the last point, which fixes:"
)
TITLES = {
    "problem": "The problem",
    "tangents": "The tangents",
    "solution": "The solution",
    "dual": "The dual",
    "multipliers": "The multipliers",
    "program": "The cone program",
    "method": "The solver",
}


def explanation(compiled: Compiled) -> dict[str, Any]:
    """`derivation` has the lines of each section, and `sizes` is None where no cone program was built."""
    spec, problem = compiled.spec, compiled.assembly.problem
    algebra = Algebra(spec.names.declared, [unknown.name for unknown in spec.unknowns])
    parts = list(contributions(compiled, algebra))
    exponent = [term for part in parts for term in part.exponent]
    factors, constant = factorised(compiled, algebra, exponent)
    distributions = [line for factor in factors for line in factor_lines(factor, compiled)]
    cone = cone_of(problem)
    sizes = None if cone == "smooth" or compiled.in_parts or problem.local else program_sizes(compiled.assembly)

    names = ", ".join(algebra.unknowns)
    constraints = [written(each).removeprefix("constraint").lstrip(" :") for each in spec.names.constraints.values()]
    log_z = [*filter(None, (factor.log_z for factor in factors)), *([constant] if constant else [])]
    conditions = [text for part in parts for text in part.conditions + part.shares * (not problem.local)]
    hidden = ", ".join(dict.fromkeys(curve.name for curve in problem.curves if not curve.convex))
    shares = dict.fromkeys(f"  {text}" for part in parts for text in part.shares)
    conditions += filter(None, (factor.condition for factor in factors))
    derivation = {
        "problem": [
            *terms("minimise    ", ["KL(P || prior)", *(text for part in parts for text in part.cost)]),
            *hanging("over        ", [f"distributions P of {names}"] * bool(names)),
            *hanging("subject to  ", constraints),
        ],
        **({"tangents": [LOCAL.format(hidden), *shares]} if hidden else {}),
        "solution": [
            "P = prior * exp(S) / Z, where Z makes the total 1 and",
            *terms("S = ", [term.text() for term in exponent]),
            *(
                f"Within formulas from the spec, `{name}` is the spec's own."
                for name in "SZ"
                if name in spec.names.declared
            ),
            *distributions,
            *(["", OBSERVED] if any("alpha" in term.coefficient for term in exponent) else []),
        ],
        "dual": [
            *terms("maximise    ", [*(text for part in parts for text in part.dual), "-log Z"]),
            f"where       log Z = {total(log_z)}",
            *hanging("subject to  ", conditions),
            "Its greatest value is the objective.",
        ],
        "multipliers": [text for part in parts for text in part.remarks],
        "program": list(program_lines(compiled, cone, sizes)),
        "method": list(method_lines(problem, compiled.assembly.layout)),
    }
    return {"cone": cone, "solver": "newton", "sizes": sizes, "derivation": derivation}


def contributions(compiled: Compiled, algebra: Algebra) -> Iterator[Contribution]:
    constraints = {each.relation.span: each for each in compiled.constraints}
    observations = {each.span: each for each in compiled.spec.fitting if isinstance(each, Observation)}
    for statement in compiled.spec.statements:
        if isinstance(statement, tree.Constraint):
            yield of_constraint(statement, constraints[statement.span], algebra)
        elif isinstance(statement, tree.Observe):
            yield of_observation(statement, observations[statement.span], algebra)
        elif isinstance(statement, tree.Reward):
            yield of_reward(statement, algebra)


def hanging(head: str, lines: Sequence[str]) -> list[str]:
    return [(" " * len(head) if k else head) + line for k, line in enumerate(lines)]


def terms(head: str, texts: Sequence[str]) -> list[str]:
    """A sum: on one line if it is short, or else with a line for each term."""
    whole = total(texts)
    if len(head + whole) <= WIDTH - 2:
        return [head + whole]
    return hanging(head, [texts[0], *(total(["", text]).strip() for text in texts[1:])])


def describe_explanation(fields: Mapping[str, Any]) -> str:
    sections = [(TITLES[key], lines) for key, lines in fields["derivation"].items() if lines]
    return "\n\n".join("\n".join([title, *map(wrapped, lines)]) for title, lines in sections)


def wrapped(line: str) -> str:
    """A long line goes on beyond its own indent and its heading, such as `subject to`."""
    indent = re.match(r"(\w+( to)?  )? *", line)
    rest = " " * (6 + (indent.end() if indent else 0))
    return textwrap.fill(
        line, WIDTH, initial_indent="  ", subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
