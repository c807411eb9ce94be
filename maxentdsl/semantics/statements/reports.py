"""The `report` statement."""

from __future__ import annotations

from contextlib import suppress

from maxentdsl.semantics.evaluate.evaluator import iterate
from maxentdsl.semantics.evaluate.functions import Reported
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.values.graph import NeedsSolution, undistributed
from maxentdsl.syntax import tree


def try_report(statement: tree.Report, scope: Scope) -> None:
    """Evaluates it as far as that goes without the solution, so that its faults show before the solve."""
    with suppress(NeedsSolution):
        if isinstance(statement.value, tree.Comprehension) and iterate(statement.value.clauses, scope)[0].scattered:
            raise undistributed("a report for each row", "`--out FOLDER/` writes the rows with their weights.")
        Reported(statement, scope.position).read(scope)
