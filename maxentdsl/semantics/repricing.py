"""A compiled spec with other values of the params that only price its soft constraints, such as an SVM's C.

The blocks and the rows stay as they are, with whatever has been computed from them. Only the penalties change.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from maxentdsl.problem.terms import Term, bounds_of
from maxentdsl.semantics.compiler import Compiled, Spec, statement_at
from maxentdsl.semantics.evaluate.evaluator import iterate
from maxentdsl.semantics.evaluate.names import Names, constraint_name
from maxentdsl.semantics.evaluate.scope import Context
from maxentdsl.semantics.statements.fitting.constraints import Lowered, amount
from maxentdsl.semantics.statements.params import declare_param
from maxentdsl.semantics.statements.reading import Inputs, Reading
from maxentdsl.semantics.statements.tunings import tuning_of
from maxentdsl.semantics.values.array import Array
from maxentdsl.syntax import tree


def repriced(compiled: Compiled, changed: set[str], inputs: Inputs) -> Compiled | None:
    """None if the spec must be compiled again, which is also how a faulty strength gets its message."""
    if any(compiled.spec.stages.levels) or not changed <= _prices(compiled.spec.names):
        return None
    if compiled.spec.context.warnings:  # one may be about a strength's old value
        return None
    spec = _with_params(compiled.spec, changed, inputs)
    strengths, constraints = dict(_strengths(spec)), []
    terms: dict[Term, Term] = {}
    for each in compiled.constraints:
        if (strength := strengths.get(each.relation.name)) is not None:
            if not (_is_uniform(strength) and _is_uniform(each.relation.strength)):
                return None
            terms |= _priced_terms(compiled, each, float(strength.data))
            each = replace(each, relation=replace(each.relation, strength=strength))
        constraints.append(each)
    relations = {old.relation: new.relation for old, new in zip(compiled.constraints, constraints, strict=True)}
    spec = replace(spec, fitting=[relations.get(each, each) for each in spec.fitting])  # type: ignore[arg-type]
    return Compiled(spec, compiled.resolution, compiled.assembly.with_terms(terms), constraints)


def _prices(names: Names) -> set[str]:
    """The params that nothing reads but strengths, directly or through definitions.

    Reports and scores are compiled too: they give unknowns their shapes, and may warn or fail before the solve.
    """
    reads: dict[str, set[str]] = {}
    structural: set[str] = set()
    for statement in names.statements:
        rest = replace(statement, softening=None) if isinstance(statement, tree.Constraint) else statement
        rest = replace(rest, params=()) if isinstance(rest, tree.Maximise) else rest
        used = {name for each in names.statement(rest) for name in reads.get(each, {each})}
        if isinstance(statement, tree.Definition):
            reads[statement.name.name] = used
        else:
            structural |= used
    return {name for name, each in names.declared.items() if isinstance(each, tree.Param)} - structural


def _with_params(spec: Spec, changed: set[str], inputs: Inputs) -> Spec:
    old, tuning = spec.context, spec.tuning
    old.steps = 0  # a model keeps the scope that made it, and spends that budget whenever it is lowered
    context: Context = replace(old, declared=dict(old.declared), named={}, warnings={})
    for position, statement in enumerate(spec.statements):
        with statement_at(statement.span):
            if isinstance(statement, tree.Param) and statement.name.name in changed:
                value = declare_param(statement, context.scope(position), Reading(inputs))
                context.declared[statement.name.name] = position, value
            elif isinstance(statement, tree.Maximise):
                tuning = tuning_of(statement, context.scope(position), inputs.params)
    return replace(spec, context=context, tuning=tuning)


def _strengths(spec: Spec) -> Iterator[tuple[str, Array]]:
    for position, statement in enumerate(spec.statements):
        if isinstance(statement, tree.Constraint) and statement.softening:
            with statement_at(statement.span):
                scope = iterate(statement.clauses, spec.context.scope(position))[1]
                strength = amount(statement.softening.strength, scope)
            yield constraint_name(statement), strength


def _is_uniform(strength: Array | None) -> bool:
    """Whether it is one positive number for all the instances. A strength of 0 would drop rows."""
    if strength is None or strength.axes or strength.dims or strength.levels is not None or strength.faults:
        return False
    return bool(0 < strength.data < np.inf)


def _priced_terms(compiled: Compiled, constraint: Lowered, strength: float) -> Iterator[tuple[Term, Term]]:
    for draft, _, _ in constraint.shares:
        for term, _ in compiled.assembly.pieces[draft]:
            if penalty := (bounds := bounds_of(term)).penalty:
                penalty = replace(penalty, strength=np.full(len(penalty.strength), strength))
                yield term, replace(term, cost=replace(bounds, penalty=penalty))
