"""The `param` statement."""

from __future__ import annotations

from maxentdsl.errors import SpecError
from maxentdsl.semantics.evaluate.builtins import BUILTINS
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.scope import Context, Scope
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.values.array import Array, text
from maxentdsl.semantics.values.graph import Lazy, Value, known_array
from maxentdsl.syntax import parse_expression, spec_source, tree


def declare_param(statement: tree.Param, scope: Scope, reading: Reading) -> Value:
    value = reading.inputs.params.get(statement.name.name) or evaluate(statement.value, scope)
    if isinstance(value, Lazy | Array):
        known_array(value, "a `param`").computed()
    return value


def setting(name: str, written: str) -> Array:
    """A param as a command line gives it: a constant expression, or else the text itself."""
    try:
        value = evaluate(parse_expression(spec_source(f"--set {name}", written)), Context(BUILTINS).scope(0))
    except SpecError:
        if written.startswith(("[", '"')):
            raise
        return text(written)
    return value.checked() if isinstance(value, Array) else text(written)
