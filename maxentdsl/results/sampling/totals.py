"""Counts that fix the total of the weights, in a spec that does not state it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from maxentdsl.errors import SpecError
from maxentdsl.results.sampling.influence import influences
from maxentdsl.results.sampling.tables import Reweighted
from maxentdsl.results.sampling.variance import under_design
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.evaluate.scope import Context
from maxentdsl.semantics.evaluate.weights import in_total, prior_total
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.posterior.tracing import is_listed
from maxentdsl.semantics.values.graph import applies, walk
from maxentdsl.semantics.variables.designs import Design
from maxentdsl.semantics.variables.unknowns import Variable

MOST = 3000  # features of a table, beyond which their dense covariance is not formed
EXACT = 1e-9


def implied_totals(compiled: Compiled) -> dict[Variable, float]:
    """If the features of some hard counts add up to 1 on every row, the counts add up to the total in the same way."""
    assembly, found = compiled.assembly, {}
    counts = {
        term
        for each in compiled.constraints
        if any(applies(node, in_total) for side in each.relation.sides for node in walk(side))
        for draft, _, _ in each.shares
        for term, _ in assembly.pieces[draft]
        if term.cost.hard and len(term.designs) == 1
    }
    for variable, joint in assembly.layout.joints.items() if counts else ():
        if variable.unknown.total or len(joint.variables) > 1:
            continue
        law, terms = Law(joint, *joint.prior_state), [term for term in counts if joint.block in term.designs]
        if not terms or not is_listed(law) or joint.block.size > MOST:
            continue
        bounds = [assembly.problem.bounded[term] for term in terms]
        equal = np.concatenate([each.lower == each.upper for each in bounds])
        rows = np.vstack([term.designs[joint.block].array() for term in terms])[equal]
        targets = np.concatenate([each.lower - term.offset for each, term in zip(bounds, terms, strict=True)])[equal]
        table = Reweighted(law)
        means = rows @ table.centre
        squares = rows @ table.covariance() @ rows.T + np.outer(means, means)
        units = np.sqrt(np.maximum(np.diag(squares), 1e-300))
        weights = np.linalg.lstsq(squares / units / units[:, None], means / units, rcond=1e-12)[0] / units
        if abs(weights @ means - 1) < EXACT and weights @ targets > 0:
            total = prior_total(variable, compiled.spec.context.priors).data * (weights @ targets)
            found[variable] = float(f"{total:.12g}")
    return found


def require_free_totals(design: Design, stages: Sequence[tuple[Compiled, Context]]) -> None:
    """Counts that fix the total could not be met by any other sample, if the total is that of its prior weights."""
    compiled = stages[-1][0]
    for variable, total in implied_totals(compiled).items():
        gradient = influences(prior_total(variable, compiled.spec.context.priors), stages).samples.get(design.table)
        if gradient and under_design(gradient, design)[0] > (EXACT * total) ** 2:
            cause = f"the counts fix the total of `{variable.name}`, which with no `total` would vary with the sample"
            raise SpecError(cause, variable.unknown.span, f"Add `total {total:.12g}` to its `random` line.")
