"""One file for each statement, and the tables by which the compiler finds them.

All the statements are declared in order, and then evaluated in order. What fits the unknowns is lowered last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from maxentdsl.semantics.evaluate.functions import Defined, Reported
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.statements.approximations import declare_approximation
from maxentdsl.semantics.statements.data import declare_data
from maxentdsl.semantics.statements.designs import declare_design
from maxentdsl.semantics.statements.fitting.constraints import Relation, relation_of
from maxentdsl.semantics.statements.fitting.observations import Observation, observation_of
from maxentdsl.semantics.statements.fitting.rewards import Rewarded, reward_of
from maxentdsl.semantics.statements.params import declare_param
from maxentdsl.semantics.statements.priors import declare_prior
from maxentdsl.semantics.statements.randoms import declare_random
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.statements.reports import try_report
from maxentdsl.semantics.statements.tunings import try_score, tuning_of
from maxentdsl.semantics.values.graph import Value
from maxentdsl.syntax import tree

Fitting = Relation | Observation | Rewarded


def declare_tuning(statement: tree.Maximise, scope: Scope, reading: Reading) -> None:
    reading.tuning = tuning_of(statement, scope, reading.inputs.params)


# Each returns the value of the name that it declares, if the name is new.
DECLARE: dict[type, Callable[[Any, Scope, Reading], Value | None]] = {
    tree.Param: declare_param,
    tree.Data: declare_data,
    tree.Design: declare_design,
    tree.Random: declare_random,
    tree.Prior: declare_prior,
    tree.Approximate: declare_approximation,
    tree.Maximise: declare_tuning,
    tree.Definition: lambda statement, scope, _: Defined(statement, scope.position),
    tree.Report: lambda statement, scope, _: Reported(statement, scope.position),
}
EVALUATE: dict[type, Callable[[Any, Scope], Fitting | None]] = {
    tree.Constraint: relation_of,
    tree.Observe: observation_of,
    tree.Reward: reward_of,
    tree.Maximise: try_score,
    tree.Report: try_report,
}
