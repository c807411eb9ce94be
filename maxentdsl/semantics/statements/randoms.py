"""The `random` statement."""

from __future__ import annotations

from maxentdsl.errors import located
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.compound import declare_compound
from maxentdsl.semantics.kinds.declaring import Members, domain_of
from maxentdsl.semantics.kinds.gaussian import GaussianKind
from maxentdsl.semantics.kinds.tabulated import TabulatedKind
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.tuples.domain import Trees, Tuples
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.variables.unknowns import Space
from maxentdsl.syntax import tree


def declare_random(statement: tree.Random, scope: Scope, reading: Reading) -> None:
    members = Members.of(statement, scope)
    with located(statement.domain.span):
        given = evaluate(statement.domain, members.scope)
        if isinstance(given, Tuples | Trees):
            whole = members.declare(statement.name, TabulatedKind(), reading.unknowns)
            reading.unknowns[-1] = declare_compound(whole, given, members)
            return
        domain = domain_of(given, members)
    if isinstance(domain, Space):
        limits.check(domain.size * members.axis.size, limits.COORDINATES, "components in one unknown")
    else:
        limits.check(members.axis.size, limits.MEMBERS, "unknowns in one family")
    kind = GaussianKind() if isinstance(domain, Space) and domain.dims else TabulatedKind()
    members.declare(statement.name, kind, reading.unknowns).domain = domain
