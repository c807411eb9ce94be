"""The probability of a given row: where it stands among a variable's outcomes, and how it changes with a sample."""

from __future__ import annotations

import numpy as np

from maxentdsl.semantics.affine.atoms import grouped
from maxentdsl.semantics.posterior import summaries, tracing
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.values.array import Array, Axis, take, union
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import Value, operation
from maxentdsl.semantics.values.multiplicities import per
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import locate, ramps
from maxentdsl.semantics.values.trace import LinearMap, Summand, Traced, plain, rough, traced
from maxentdsl.semantics.variables.unknowns import Finite, Unknown, Variable


def positions(member: Array, at: Value, family: Unknown) -> Array | None:
    """Of rows among the members' outcomes, or -1; None unless both come from one table."""
    domain = family.domain
    if not (isinstance(at, Row) and isinstance(domain, Finite) and isinstance(domain.pool, Frame)):
        return None
    mine, theirs = (dict(frame.lineage.rows if frame.lineage else ()) for frame in (domain.pool, at.frame))
    if not (shared := [name for name in mine if name in theirs]):
        return None
    axes, (owners, pool) = union(member.axes, at.index.axes), ramps(domain.start, domain.length)
    own, index = pool - domain.start[owners], at.index.on(axes).data
    keys = [(np.append(theirs[name], -1)[index], mine[name][pool]) for name in shared]
    pairs = [(Array(np.asarray(a), axes), Array(b)) for a, b in [(member.on(axes).data, owners), *keys]]
    return Array(np.asarray(np.append(own, -1)[locate(pairs)]), axes)


@operation()
def is_outcome(member: Array, at: Value, *, family: Unknown) -> Array:
    """A row of another table counts as one."""
    found = positions(member, at, family)
    return Array(np.asarray(found.data >= 0), found.axes) if found else Array(np.asarray(True))


@operation()
def density_at(member: Array, at: Value, *, family: Unknown, beliefs: Beliefs, priors: Beliefs | None) -> Array:
    """Traced as the probability of one copy of the row, since a sum over rows counts the copies."""
    value = summaries.density_at(
        member, plain(at) if isinstance(at, Array) else at, family=family, beliefs=beliefs, priors=priors
    )
    result = operand(value)
    if not beliefs.traced:
        return result

    def summands() -> list[Summand]:
        found, parts = positions(member, at, family), []
        if found is None:
            return [Summand(np.arange(result.data.size), None, rough(result))]
        places = found.flat(result.axes)
        for index, rows in grouped(np.where(places < 0, -1, member.flat(result.axes))):
            source: Array = rough(Array(np.zeros(len(rows))))
            if index >= 0 and len((law := beliefs.apart().law(Variable(family, index))).joint.variables) == 1:
                points, where = law.joint.points, Array(places[rows], (Axis(len(rows)),))
                masses, copies = tracing.masses(law, beliefs.apart()), None
                if priors:
                    own = priors.law(Variable(family, index))
                    copies = take(tracing.masses(own, priors), {own.joint.points.axis: points.axis.positions})
                elif family.multiplicities:
                    copies = family.multiplicities.of(points.values[Variable(family, index)])
                source = take(operand(per(masses, copies)) if copies else masses, {points.axis: where})
            if isinstance(source, Traced):
                parts.append(Summand(rows, None, source))
        return parts

    return traced(result, LinearMap(result.data.size, summands))
