"""The standard error of an expectation over reweighted rows.

Raising the log of row i's prior weight moves p_j directly by p_i [i = j] - q_i p_j, and the multipliers then restore
the active constraints through the rows that no ratio bound holds. So the estimate moves by
u_i = p_i e_i - q_i sum_j p_j e_j, where e is the residual of the expression on the active constraints' features,
regressed over those free rows; a quadratic softening adds its variance to the regression's diagonal.
"""

from __future__ import annotations

from maxentdsl.semantics.array import Array
from maxentdsl.semantics.beliefs import Beliefs
from maxentdsl.semantics.values import Value


def standard_error(value: Value, cluster: Value | None, beliefs: Beliefs) -> Array:
    raise NotImplementedError
