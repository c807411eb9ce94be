"""The `approximate` statement, by which a spec asks for less than an exact optimum."""

from __future__ import annotations

from collections.abc import Callable

from maxentdsl.errors import SpecError, did_you_mean, located
from maxentdsl.problem.curves.curve import Search
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.handles import variables_named
from maxentdsl.semantics.evaluate.outcomes import whole_number
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.compound import PartsKind
from maxentdsl.semantics.kinds.relaxed import RelaxedKind, RelaxedPartsKind
from maxentdsl.semantics.layout.cliques import finite_domain
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.variables.linearity import is_plain_finite
from maxentdsl.syntax import tree


def logdet(statement: tree.Approximate, scope: Scope, reading: Reading) -> None:
    if statement.keywords or not statement.arguments:
        raise SpecError("`approximate logdet` takes the names of families", hint="Write `approximate logdet(s)`.")
    for node in statement.arguments:
        with located(node.span):
            unknown, sets, _ = variables_named(evaluate(node, scope), "approximate logdet")
            kind = unknown.kind
            if not is_plain_finite(unknown) or sum(map(len, sets)) < unknown.axis.size:
                raise SpecError("`approximate logdet` needs a whole family of variables with finite domains")
            if kind.network:
                raise SpecError(f"`{unknown.name}` is a tree, or is relaxed already")
            if not (finite_domain(unknown).length > 1).any():
                raise SpecError(f"`{unknown.name}` has only one outcome, so there is nothing to relax")
            unknown.kind = RelaxedPartsKind(kind.whole, kind.lengths) if isinstance(kind, PartsKind) else RelaxedKind()


def local(statement: tree.Approximate, scope: Scope, reading: Reading) -> None:
    if reading.search:
        raise SpecError("the spec has `approximate local` already")
    given = dict(zip(("starts", "seed"), statement.arguments, strict=False))
    given |= {name.name: node for name, node in statement.keywords}
    if len(given) < len(statement.arguments) + len(statement.keywords) or given.keys() - {"starts", "seed"}:
        raise SpecError("this does not fit `approximate local(starts = 1, seed = 0)`")
    numbers = {name: whole_number(node, scope, f"`{name}`") for name, node in given.items()}
    reading.search = Search(numbers.get("starts", 1), numbers.get("seed", 0))
    if not reading.search.starts:
        raise SpecError("`starts` must be 1 or more", given["starts"].span)
    limits.check(reading.search.starts, limits.STARTS, "starts")


METHODS: dict[str, Callable[[tree.Approximate, Scope, Reading], None]] = {"logdet": logdet, "local": local}


def declare_approximation(statement: tree.Approximate, scope: Scope, reading: Reading) -> None:
    method = statement.method
    if method.name not in METHODS:
        hint = did_you_mean(method.name, METHODS) or f"The methods are {', '.join(METHODS)}."
        raise SpecError(f"`{method.name}` is no method of approximation", method.span, hint)
    METHODS[method.name](statement, scope, reading)
