"""`Var`, `kl` and `entropy` before the solution exists, as convex or concave terms of constraints and rewards.

    Var[e] = E[(e - m)^2] - E[e - m]^2        for the prior mean m, so that little cancels
    entropy(x) = -kl(x) - E[log prior(x)]

The KL of a whole joint distribution is a moment of its block. That of a marginal is summed over its outcomes.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import MaxentError, SpecError
from maxentdsl.problem.blocks.tabulated.distances import KL
from maxentdsl.problem.curves.separable import RelativeEntropy, Separable, Square
from maxentdsl.semantics.affine import rows as affine
from maxentdsl.semantics.affine.atoms import Convex, Divergences
from maxentdsl.semantics.affine.linearise import Lineariser, Place, require_tables
from maxentdsl.semantics.affine.rows import Affine, Rows
from maxentdsl.semantics.evaluate.models.softmax import same_outcome
from maxentdsl.semantics.posterior import summaries
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.values.array import Array, Axis, number
from maxentdsl.semantics.values.graph import Lazy, Value, blank, constructor, dims_of
from maxentdsl.semantics.values.pointwise import choose, compute, operand, ordered, power, subtract
from maxentdsl.semantics.variables.sampling import outcome
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable, draw, expect

MARGINAL = 1000  # the most outcomes of a marginal whose KL is bounded
FIX_MEAN = "To cap a variance or fix it, fix the mean m too, and constrain `E[(x - m)^2]`."
SIDES = {
    "Var": ("`Var` is concave in the distribution, so a cap on it is not convex, nor is a penalty", FIX_MEAN),
    "kl": (
        "`kl` is convex in the distribution, so a floor on it is not convex, nor is a reward",
        "Write `kl(x) <= c`.",
    ),
    "entropy": ("`entropy` is concave, so a cap on it is not convex, nor is a penalty", "Write `entropy(x) >= c`."),
}


def convex(word: str, function: Separable | None, inputs: Rows, node: Lazy, linearise: Lineariser) -> Rows:
    start = linearise.atoms.add(Convex(function, inputs, node.span, 1, *SIDES[word]))
    return Rows.of_atoms(start + np.arange(len(inputs)))


@constructor
def variance_of(value: Value, *, priors: Beliefs, **_: object) -> Value:
    if not isinstance(value, Lazy):
        return compute(np.zeros_like, value)
    options = {"priors": priors, "linearised": variance_rows, "resolved": lambda found: found.variance(value)}
    return Lazy(variance_of, (value,), options, blank(value.axes, dims_of(value)), random=False, expected=True)


def variance_rows(node: Lazy, linearise: Lineariser) -> Affine:
    (value,) = node.arguments
    with suppress(MaxentError):
        value = subtract(value, Expectations(node.options["priors"]).mean(value))
    second, first = (linearise(expect(each), Place.CONSTRAINT) for each in (power(value, number(2)), value))
    squares = convex("Var", Square(np.zeros(len(first.rows))), first.rows, node, linearise)
    return affine.added([second, Affine(first.ids, squares * -1.0)])


def summarised(
    function: summaries.Summary, family: Unknown, sets: Sequence[Ints], beliefs: Beliefs, priors: Beliefs
) -> Floats:
    return np.array([function([Variable(family, k) for k in each.tolist()], beliefs, priors) for each in sets])


@constructor
def information_of(
    which: Array, *, word: str, family: Unknown, sets: Sequence[Ints], priors: Beliefs, **_: object
) -> Lazy:
    """`kl` or `entropy` of some sets of a family's members. `which` has each iteration's set."""

    def resolved(found: Expectations) -> Array:
        function = summaries.divergence if word == "kl" else summaries.entropy
        return replace(which, data=np.asarray(summarised(function, family, sets, found.beliefs, priors)[which.data]))

    options = {"word": word, "family": family, "sets": sets, "priors": priors}
    options |= {"linearised": information_rows, "resolved": resolved}
    return Lazy(information_of, (which,), options, blank(which.axes), random=False, expected=True)


def information_rows(node: Lazy, linearise: Lineariser) -> Affine:
    word, family, sets, priors = (node.options[key] for key in ("word", "family", "sets", "priors"))
    if not family.kind.as_table(family) or family.distance is not KL:
        raise SpecError(f"`{word}` can be constrained only for a tabulated variable that is fitted by KL")
    require_tables([family])
    members, lengths = np.concatenate(sets), np.array(list(map(len, sets)))
    if family.shares_joint and (lengths == 1).all():
        rows = Rows.stack([of_marginal(Variable(family, k), node, linearise) for k in members.tolist()])
        return Affine(operand(node.arguments[0]), rows)
    owners = np.repeat(np.arange(len(sets)), lengths)
    shares = Rows.of_atoms(
        linearise.atoms.add(Divergences(family, members, owners, node.span)) + np.arange(len(members))
    )
    rows = convex(word, None, shares, node, linearise).combined(sparse.eye_array(len(sets), format="csr")[:, owners])
    counted = family.kind.with_prior(family) == (word == "entropy")  # with no prior, a block's KL is minus the entropy
    own = [[Variable(family, k) for k in each[counted[each]].tolist()] for each in sets]
    at_prior = np.array([summaries.entropy(each, priors, priors) if each else 0.0 for each in own])
    if word == "kl":
        return Affine(operand(node.arguments[0]), rows.shifted(at_prior))
    rows = (rows * -1.0).shifted(at_prior)
    inside = sparse.csr_array((np.ones(len(members)), (owners, members)), shape=(len(sets), family.axis.size))
    for density in family.densities:
        logs = choose(ordered(density.log, number(-np.inf), operator=">"), density.log, number(0))
        gain = linearise(subtract(Expectations(priors).mean(logs), expect(logs)), Place.CONSTRAINT)
        rows = rows + gain.at(gain.ids.on((density.axis,))).combined(inside[:, density.members])
    return Affine(operand(node.arguments[0]), rows)


def of_marginal(variable: Variable, node: Lazy, linearise: Lineariser) -> Rows:
    word, domain = node.options["word"], variable.unknown.domain
    if not isinstance(domain, Finite) or (size := int(domain.length[variable.member])) > MARGINAL:
        cause = f"`{variable.name}` meets other variables, so its `{word}` can be constrained only if it has"
        raise SpecError(f"{cause} at most {MARGINAL:,} outcomes")
    axis, leaf = Axis(size), draw(Array(np.asarray(variable.member)), unknown=variable.unknown)
    events = same_outcome(leaf, outcome(variable, axis.positions))
    prior, chances = (
        Expectations(node.options["priors"]).mean(events).flat((axis,)),
        linearise(events, Place.EXPECTATION),
    )
    if prior.sum() > 1 + 1e-9:
        raise SpecError(f"`{variable.name}` has an outcome twice, so its `{word}` cannot be constrained here")
    possible = chances.at(chances.ids.on((axis,)))[np.flatnonzero(prior)]
    usual = prior[prior > 0] if word == "kl" else np.full(len(possible), 1 / len(possible))
    total = convex(word, RelativeEntropy(usual), possible, node, linearise).combined(
        sparse.csr_array(np.ones((1, len(usual))))
    )
    return total if word == "kl" else (total * -1.0).shifted(np.log([len(usual)]))
