"""The `approximate` statement, by which a spec asks for less than an exact optimum."""

from __future__ import annotations

from collections.abc import Callable

from maxentdsl.errors import SpecError, did_you_mean, located
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.handles import variables_named
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.compound import PartsKind
from maxentdsl.semantics.kinds.relaxed import RelaxedKind, RelaxedPartsKind
from maxentdsl.semantics.layout.cliques import finite_domain
from maxentdsl.semantics.statements.reading import Reading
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


METHODS: dict[str, Callable[[tree.Approximate, Scope, Reading], None]] = {"logdet": logdet}


def declare_approximation(statement: tree.Approximate, scope: Scope, reading: Reading) -> None:
    method = statement.method
    if method.name not in METHODS:
        hint = did_you_mean(method.name, METHODS) or f"The methods are {', '.join(METHODS)}."
        raise SpecError(f"`{method.name}` is no method of approximation", method.span, hint)
    METHODS[method.name](statement, scope, reading)
