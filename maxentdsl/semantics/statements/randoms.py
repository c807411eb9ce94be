"""The `random` statement."""

from __future__ import annotations

import numpy as np

from maxentdsl.errors import SpecError, located
from maxentdsl.semantics.evaluate.evaluator import evaluate, known_number
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.compound import declare_compound
from maxentdsl.semantics.kinds.declaring import Members, domain_of
from maxentdsl.semantics.kinds.gaussian import GaussianKind
from maxentdsl.semantics.kinds.tabulated import TabulatedKind
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.tuples.domain import Trees, Tuples
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.frames import Frame
from maxentdsl.semantics.values.multiplicities import is_sample
from maxentdsl.semantics.variables.unknowns import Finite, Space
from maxentdsl.syntax import tree


def declare_random(statement: tree.Random, scope: Scope, reading: Reading) -> None:
    members, traces = Members.of(statement, scope), scope.context.traces
    with located(statement.domain.span):
        given = evaluate(statement.domain, members.scope)
        if isinstance(given, Tuples | Trees):
            if statement.total:
                raise SpecError("a `total` is for a table or a list", statement.total.span)
            whole = members.declare(statement.name, TabulatedKind(), reading.unknowns)
            reading.unknowns[-1] = declare_compound(whole, given, members)
            return
        domain = domain_of(given, members)
    if isinstance(domain, Space):
        limits.check(domain.size * members.axis.size, limits.COORDINATES, "components in one unknown")
    else:
        limits.check(members.axis.size, limits.MEMBERS, "unknowns in one family")
    kind = GaussianKind() if isinstance(domain, Space) and domain.dims else TabulatedKind()
    unknown = members.declare(statement.name, kind, reading.unknowns)
    unknown.domain, unknown.traced_prior = domain, scope.context.traces > traces and not isinstance(domain, Finite)
    if isinstance(domain, Finite) and isinstance(pool := domain.pool, Frame) and pool.lineage and pool.lineage.sampled:
        unknown.multiplicities = scope.context.multiplicities
    elif isinstance(domain, Finite) and is_sample(domain.pool):
        hint = "Range over the table, and read the outcome's field: `random s in t`, then `s.y`."
        raise SpecError("a `design` reaches outcomes that are rows, and these are values", statement.domain.span, hint)
    if statement.total:
        unknown.total = total = known_number(statement.total, members.scope, "a `total`").checked().on((members.axis,))
        if not isinstance(domain, Finite):
            raise SpecError("a `total` is for a table or a list", statement.total.span)
        if not ((total.data > 0) & (total.data < np.inf)).all():
            raise SpecError("a `total` must be a positive, finite number", statement.total.span)
