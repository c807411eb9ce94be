"""Why an expression in expectations is refused: whether it is not convex, or only outside the language.

It is tried on distributions near the priors, p (1 + sum of e_j (f_j - E[f_j]) / sd(f_j)), under which each E[f_i]
moves by the sum of e_j Cov[f_i, f_j] / sd(f_j). One second difference of the wrong sign proves that it is not convex.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from maxentdsl.errors import MaxentError, SpecError
from maxentdsl.semantics.affine.linearise import NotAffine
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.values.array import Array, Axis, enumerated, number
from maxentdsl.semantics.values.graph import Lazy, Value, applies, dims_of, known_array, rewrite, walk
from maxentdsl.semantics.values.pointwise import add, compute, divide, multiply, subtract
from maxentdsl.semantics.variables.unknowns import conditional, expect

TRIALS, MOST_EXPECTATIONS = 500, 12
OUTSIDE = "but it is outside the language, which takes what is affine in them"


@contextmanager
def explained(*values: Value) -> Iterator[None]:
    """Gives a `NotAffine` its cause, from the shape of the first value less the second."""
    try:
        yield
    except NotAffine as error:
        with suppress(MaxentError), np.errstate(all="ignore"):
            up, down = bends(values[0] if len(values) == 1 else subtract(values[0], values[1]))
            if up and down:
                error.cause = "this is not affine in the expectations, and it is not convex in them, nor concave"
            elif up or down:
                error.cause = f"this is {'convex' if up else 'concave'} in the expectations, {OUTSIDE}"
        raise SpecError(error.cause, error.span, error.hint) from None


def bends(value: Value) -> tuple[bool, bool]:
    """Whether some second difference is positive, and whether some is negative."""
    found = [node for node in walk(value) if applies(node, expect)]
    if len(found) > MOST_EXPECTATIONS:
        return False, False
    priors, trials, rng = Expectations(Beliefs()), Axis(TRIALS), np.random.default_rng(0)
    features = [node.arguments[0] for node in found]
    try:
        means = list(map(priors.mean, features))
        sds = [compute(lambda v: np.sqrt(v) + (v == 0), priors.variance(each)) for each in features]
        moves = [[divide(priors.covariance(f, g), sd) for g, sd in zip(features, sds, strict=True)] for f in features]
    except MaxentError:  # with no proper prior, expectations that are written differently move freely
        texts = [node.span and node.span.text for node in found]
        means = [compute(lambda each: np.ones(each.shape), enumerated(n.axes, dims_of(n))) for n in found]
        moves = [[number(a == b) for b in texts] for a in texts]
    centres, steps = rng.normal(size=(2, len(found), TRIALS)) * np.geomspace(0.02, 1, TRIALS) / len(found) ** 0.5

    def at(shift: float) -> Array:
        tilts = [Array(each, (trials,)) for each in centres + shift * steps / 3]
        moved = {
            node: add(mean, *map(multiply, own, tilts)) for node, mean, own in zip(found, means, moves, strict=True)
        }

        def rule(node: Value) -> Value | None:
            if applies(node, conditional):
                return divide(*(rewrite(each, rule) for each in node.arguments))
            return moved.get(node) if isinstance(node, Lazy) else None

        return known_array(rewrite(value, rule), "this")

    low, middle, high = (at(shift).data for shift in (-1, 0, 1))
    second, noise = low + high - 2 * middle, 1e-9 * (np.abs(low) + np.abs(high))
    return bool((second > noise).any()), bool((second < -noise).any())
