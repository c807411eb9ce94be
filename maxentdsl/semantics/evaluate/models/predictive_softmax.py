"""`predictive` of a Softmax: its candidates' probabilities, averaged over their scores, which are jointly Normal."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError
from maxentdsl.numerics.quadrature.normal_averages import Normals
from maxentdsl.numerics.special import logsumexp
from maxentdsl.semantics.evaluate.models.predictive import joint_covariance, judged, require_attribute
from maxentdsl.semantics.evaluate.models.softmax import ATTRIBUTES, Candidates, Softmax
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.posterior.normals import is_normal
from maxentdsl.semantics.values.array import Array, Axis, Labels, count, number, sizes, union
from maxentdsl.semantics.values.graph import Lazy, Value, known_array, lift
from maxentdsl.semantics.values.pointwise import choose, subtract
from maxentdsl.semantics.values.vectors import collect


class PredictiveSoftmax(Softmax):
    noun = "a predictive distribution"

    def settled(self, scope: Scope) -> Candidates:
        """Their scores are the logs of the predictive probabilities or densities."""
        found = self.candidates(self.fine_enough(scope), absorb=True)
        if not isinstance(found.score, Lazy):
            return found
        segments = found.flat.segments
        logs = averaged(found, Axis(len(segments.counts)).positions, None, scope)
        place = np.arange(segments.axis.size) - segments.starts[segments.owners]
        score = logs.arranged(lambda data: data[segments.owners, place], (segments.axis,), ())
        return replace(found, score=score)

    def logp(self, value: Value, scope: Scope) -> Value:
        point = value if self.domain is None else known_array(value, "an outcome of `predictive`")
        if self.domain is None or not isinstance(score := self.score_at(point), Lazy):
            return super().logp(value, scope)
        found = self.candidates(self.fine_enough(scope), absorb=True)
        return choose(self.allows(point), averaged(found, found.flat.slot, score, scope), number(-np.inf))

    def attribute(self, name: str, scope: Scope) -> Value:
        require_attribute(name, [each for each in ATTRIBUTES if not self.domain or each not in ("p", "mode")])
        return super().attribute(name, scope)


def averaged(found: Candidates, slot: Array, score: Value | None, scope: Scope) -> Array:
    """log E[exp(score) / Z] with the Z of each slot's segment; with no `score`, the same for each candidate."""
    if not is_normal(found.score):
        raise SpecError("`predictive` needs a Softmax whose score is linear in Normal unknowns")
    segments, expectations = found.flat.segments, scope.solved("`predictive`")
    axes, each = union(slot.axes, score.axes if score else ()), Axis(int(segments.counts.max(initial=1)))
    present = each.positions.data < segments.counts[slot.data][..., None]
    at = Array(segments.starts[slot.data][..., None] + each.positions.data * present, (*slot.axes, each))
    base = lift(found.score, {segments.axis: Array(at.data[..., 0], slot.axes)})  # only differences matter
    scores = collect(subtract(lift(found.score, {segments.axis: at}), base), axis=each, labels=Labels(each.size))
    values = [scores, subtract(score, base)] if score else [scores]
    means = list(map(expectations.mean, values))
    weights = np.where(present, found.log_weight.flat((segments.axis,))[at.data], -np.inf)
    log_weights = Array(weights, slot.axes, (Labels(each.size),)).flat(axes)
    centre = np.nan_to_num(np.column_stack([mean.flat(axes) for mean in means]))

    def integrand(points: Floats, rows: Ints) -> Floats:
        logs = points - logsumexp(points[:, : each.size] + log_weights[rows], axis=1, keepdims=True)
        return np.asarray(logs[:, -1] if score else logs)

    normals = Normals(
        centre, np.nan_to_num(joint_covariance(values, axes, expectations)), np.zeros(centre.shape[1], bool)
    )
    logs, errors = (
        normals.average(integrand, log=True) if count(axes) else (integrand(centre, at.data[:0, 0]), centre[:, 0])
    )
    result = Array(logs.reshape(sizes(axes) + logs.shape[1:]), axes, () if score else (Labels(each.size),))
    return judged(result.inheriting(*means), errors, scope)
