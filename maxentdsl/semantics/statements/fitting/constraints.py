"""The `constraint` statement, and its lowering to rows with bounds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field, replace
from typing import cast

import numpy as np

from maxentdsl.arrays import Floats, Ints, Mask
from maxentdsl.errors import Span, SpecError, located
from maxentdsl.problem.costs.bounds import Bounds
from maxentdsl.problem.costs.penalties import PENALTIES, Exponential, Linear, Penalty
from maxentdsl.problem.terms import Origin
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Bending, Extremes, Quotients, grouped
from maxentdsl.semantics.affine.epigraphs import epigraph, placeholders
from maxentdsl.semantics.affine.linearise import Lineariser, Place, require_tables
from maxentdsl.semantics.affine.messages import with_messages
from maxentdsl.semantics.affine.rows import Rows, aligned
from maxentdsl.semantics.evaluate.evaluator import evaluate, iterate
from maxentdsl.semantics.evaluate.names import constraint_name
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.layout.assembly import Draft
from maxentdsl.semantics.layout.joints import RatioLimit
from maxentdsl.semantics.statements.fitting.convexity import explained
from maxentdsl.semantics.statements.fitting.curves import Bender
from maxentdsl.semantics.statements.fitting.instances import Instances, upper_triangle
from maxentdsl.semantics.values.array import Array, Axis, count, number, unravel
from maxentdsl.semantics.values.graph import Lazy, Value, applies, describe, dims_of, known_array, lift
from maxentdsl.semantics.values.loops import Loop
from maxentdsl.semantics.values.multiplicities import per
from maxentdsl.semantics.values.text_keys import listing, numeric
from maxentdsl.semantics.variables.unknowns import Variable, leaf_arrays, leaves, ratio_of
from maxentdsl.syntax import tree


@record
class Relation:
    """A constraint as evaluated: `lower <= subject <= upper`, in which either bound may be absent or the same.

    `sign` is -1 if the spec wrote the subject on the right, which turns the multiplier round.
    """

    name: str
    span: Span
    loop: Loop
    subject: Value
    subject_text: str
    lower: Value | None
    upper: Value | None
    sign: float = 1.0
    within: Array | None = None
    penalty: type[Penalty] | None = None
    strength: Array | None = None

    @property
    def bounds_ratio(self) -> bool:
        return applies(self.subject, ratio_of)

    @property
    def sides(self) -> list[Value]:
        return list(dict.fromkeys(side for side in (self.subject, self.lower, self.upper) if side))

    def lowered(self, linearise: Lineariser, resolution: int) -> Lowered:
        with explained(*self.sides[:2]):
            return lower_constraint(self, linearise)


def relation_of(statement: tree.Constraint, scope: Scope) -> Relation:
    loop, scope = iterate(statement.clauses, scope)
    loop.settled("a constraint")
    nodes, operator = statement.relation.operands, statement.relation.operators[0]
    values = [evaluate(node, scope) for node in nodes]
    if not any(isinstance(value, Lazy) for value in values):
        raise SpecError(
            "this constraint has no unknown in it", statement.relation.span, "Constrain `E[...]` or `P[...]`."
        )
    subject = 1 if len(nodes) == 3 or not isinstance(values[0], Lazy) else 0
    before, after = values[0] if subject else None, values[-1] if subject < len(nodes) - 1 else None
    lower, upper = (
        (before or after,) * 2 if operator == "==" else (before, after) if operator == "<=" else (after, before)
    )
    softening = statement.softening
    penalty = PENALTIES[softening.kind.name] if softening else None
    if softening and penalty is Exponential and operator == "==":
        raise SpecError(
            "`soft exponential` is for inequalities", softening.span, "For an equality use `linear` or `quadratic`."
        )
    within = amount(statement.within, scope) if statement.within else None
    strength = amount(softening.strength, scope) if softening else None
    sign = -1.0 if subject and len(nodes) == 2 else 1.0
    name, wording = constraint_name(statement), nodes[subject].span.text
    return Relation(name, statement.span, loop, values[subject], wording, lower, upper, sign, within, penalty, strength)


def amount(node: tree.Expr, scope: Scope) -> Array:
    with located(node.span):
        return known_array(evaluate(node, scope), "the size of a softening")


@record
class Lowered:
    """A constraint's drafts, each with the instance of each row and that row's share in its multiplier."""

    relation: Relation
    instances: Instances
    shares: list[tuple[Draft, Ints, Floats]] = field(default_factory=list)
    ratio_limits: list[RatioLimit] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def instance(self, at: int) -> str:
        label = self.instances.label(at)
        return f"{self.relation.name}[{label}]" if label else self.relation.name


@record
class BoundedRows:
    """lower <= rows <= upper for some instances; `weight` carries a row's multiplier to its instance's."""

    rows: Rows
    lower: Floats
    upper: Floats
    instances: Ints
    weight: float = 1.0
    subject: str | None = None

    def only(self, at: Ints) -> BoundedRows:
        return replace(
            self, rows=self.rows[at], lower=self.lower[at], upper=self.upper[at], instances=self.instances[at]
        )

    def sides(self) -> Iterator[BoundedRows]:
        """Its finite bounds as rows that must not be negative."""
        for bound, sign in ((self.lower, 1.0), (self.upper, -1.0)):
            at = np.flatnonzero(np.isfinite(bound))
            rows = self.rows[at].shifted(-bound[at]) * sign
            yield BoundedRows(rows, np.zeros(len(at)), np.full(len(at), np.inf), self.instances[at], sign, "its margin")


def lower_constraint(relation: Relation, linearise: Lineariser) -> Lowered:
    if relation.bounds_ratio:
        instances = Instances(relation.loop)
        return Lowered(relation, instances, [], list(ratio_limits(relation)), idle_warnings(relation, instances))
    subject = linearise(relation.subject, Place.CONSTRAINT)
    low = linearise(relation.lower or number(-np.inf), Place.CONSTRAINT)
    high = low if relation.upper is relation.lower else linearise(relation.upper or number(np.inf), Place.CONSTRAINT)
    shape, _ = aligned([subject.ids, low.ids, high.ids])
    for extra in (relation.within, relation.strength):
        if extra and extra.dims and not shape.dims:
            raise SpecError(f"the constraint is a number, so its softening cannot be {describe(extra)}")
    extras = [numeric(extra or number(default)) for extra, default in ((relation.within, 0), (relation.strength, 1))]
    template, met = aligned([subject.ids, low.ids, high.ids, *extras])
    instances = Instances(relation.loop, template.on(relation.loop.axes).checked().dims)
    rows = [
        affine.rows[instances.flat(ids).astype(int)] for affine, ids in zip((subject, low, high), met, strict=False)
    ]
    within, strength = map(instances.flat, met[3:])
    if (kept := upper_triangle(instances, rows, [within, strength])) is not None:
        instances, rows = replace(instances, kept=kept), [each[kept] for each in rows]
        within, strength = within[kept], strength[kept]

    lowered = Lowered(relation, instances, warnings=[*order_warnings(relation), *idle_warnings(relation, instances)])
    require(lowered, within >= 0, "`within` needs a number that is not negative")
    allowed = strength >= 0 if relation.penalty is Linear else strength > 0
    require(lowered, allowed & np.isfinite(strength), "a softening needs a positive, finite number")
    for band in bands(lowered, rows[0], rows[1], rows[2], within):
        band = band.only(np.flatnonzero((strength > 0) & (np.isfinite(band.lower) | np.isfinite(band.upper))))
        for plain in without_quotients(band, lowered, linearise.atoms):
            add_drafts(plain, lowered, relation.penalty, strength, linearise)
    return lowered


def require(lowered: Lowered, holds: Mask, cause: str) -> None:
    if not holds.all():
        raise SpecError(cause if lowered.instances.scalar else f"{lowered.instance(int(holds.argmin()))}: {cause}")


def bands(lowered: Lowered, subject: Rows, low: Rows, high: Rows, within: Floats) -> list[BoundedRows]:
    """Bounds that are constants stay bounds; one with unknowns moves to the subject's side."""
    finite = np.isfinite(subject.constant) & ~np.isnan(low.constant) & ~np.isnan(high.constant)
    for rows in (subject, low, high):
        finite[rows.entry_rows[~np.isfinite(rows.matrix.data)]] = False
    require(lowered, finite & (low.constant < np.inf) & (high.constant > -np.inf), "this is not a finite number")
    every, inf = np.arange(len(subject)), np.full(len(subject), np.inf)

    def against(bound: Rows, below: Floats, above: Floats) -> BoundedRows:
        if not bound.matrix.nnz:
            centre = np.where(np.isfinite(bound.constant), bound.constant, 0)
            wide = np.where(np.isfinite(bound.constant), 0, np.inf)
            return BoundedRows(subject, centre - below - wide, centre + above + wide, every)
        return BoundedRows(subject + bound * -1.0, -below, above, every, subject="the difference of its sides")

    if lowered.relation.lower is lowered.relation.upper:
        return [against(low, within, within)]
    crossed = low.constant > high.constant
    if crossed.any() and not (low.matrix.nnz or high.matrix.nnz):
        at = int(crossed.argmax())
        ends = f"the lower bound, {low.constant[at]:g}, is above the upper, {high.constant[at]:g}"
        lowered.warnings.append(f"{lowered.instance(at)}: {ends}")
    if low.matrix.nnz or high.matrix.nnz or crossed.any():
        return [against(low, within, inf), against(high, inf, within)]
    return [BoundedRows(subject, low.constant, high.constant, every)]


def idle_warnings(relation: Relation, instances: Instances) -> list[str]:
    if count(relation.loop.axes) and all(dim.size for dim in instances.dims):
        return []
    cause = "its vectors are empty" if count(relation.loop.axes) else "its `for` has no iterations"
    return [f"{relation.name}: this constraint has no instances, since {cause}, so it constrains nothing"]


def order_warnings(relation: Relation) -> Iterator[str]:
    vectors = sorted(
        (dims_of(side)[0] for side in relation.sides if len(dims_of(side)) == 1), key=lambda v: not v.indicator
    )
    if len(vectors) > 1 and vectors[0].indicator:
        levels, other = vectors[:2]
        if not (levels.keyed and other.keyed) and not other.indicator and levels.texts != other.texts:
            yield f"{relation.name}: `onehot` meets a plain list by position, in the order {listing(levels.texts, 50)}"


def without_quotients(band: BoundedRows, lowered: Lowered, atoms: Atoms) -> Iterator[BoundedRows]:
    """a N / D + k >= bound is a N + (k - bound) D >= 0, with D > 0 as an event to be checked."""
    found = list(placeholders(band.rows, atoms, Quotients))
    plain = np.ones(len(band.rows), bool)
    for batch, entries, local in found:
        assert isinstance(batch, Quotients)
        at = band.rows.entry_rows[entries]
        if lowered.relation.penalty:
            raise SpecError("a conditional expectation cannot be `soft`", batch.span, "Use `within` instead.")
        if (np.diff(band.rows.matrix.indptr)[at] > 1).any():
            hint = "Fix the condition's probability at p, and constrain `E[value * condition] / p`."
            raise SpecError("a conditional expectation can be constrained only against a constant", batch.span, hint)
        plain[at], part = False, band.only(at)
        top, bottom = batch.numerators[local] * band.rows.matrix.data[entries], batch.denominators[local]
        equal, zero = part.lower == part.upper, np.zeros(len(at))
        for bound, lower, upper in ((part.lower, zero, np.where(equal, 0, np.inf)), (part.upper, zero - np.inf, zero)):
            wanted = np.isfinite(bound) & (~equal if bound is part.upper else True)
            rows = top + bottom * np.where(wanted, part.rows.constant - bound, 0)
            yield BoundedRows(rows, lower, upper, part.instances, subject="its weighted miss").only(
                np.flatnonzero(wanted)
            )
        event = Draft(origin_of(lowered, part.instances, band.subject), lowered.relation.span, bottom, None)
        lowered.shares.append((event, part.instances, zero))
    yield band.only(np.flatnonzero(plain)) if found else band


def origin_of(lowered: Lowered, instances: Ints, subject: str | None) -> Origin:
    relation = lowered.relation
    return Origin(
        relation.name, lambda row: lowered.instances.label(int(instances[row])), subject or relation.subject_text
    )


def add_drafts(
    band: BoundedRows, lowered: Lowered, softening: type[Penalty] | None, strength: Floats, linearise: Lineariser
) -> None:
    """Rows that only define free variables are hard, and have no share in the constraint's multiplier."""
    bender = Bender(linearise, lowered.relation.name, lowered.relation.span)
    atoms, free = linearise.atoms, bender.free_variables
    if not any(placeholders(band.rows, atoms, Bending)):
        return add_draft(band, lowered, softening, strength, None, 1)
    for side in (replace(side, rows=bender.bent(side.rows)) for side in band.sides()):
        has_pieces = any(placeholders(side.rows, atoms, Extremes))
        for pieces in epigraph(side.rows, atoms, free):
            rows, conditions, served = with_messages(pieces.rows, atoms, free)
            if any(placeholders(Rows.stack([rows, conditions]), atoms, Quotients)):
                raise SpecError("a conditional expectation can be constrained only against a constant")
            zero, instances = np.zeros(len(rows)), np.repeat(side.instances[pieces.owners], pieces.side**2)
            flat = replace(side, rows=rows, lower=zero, upper=zero + np.inf, instances=instances)
            if pieces.defining:
                add_draft(replace(flat, weight=0.0), lowered, None, strength, None, pieces.side)
            else:
                add_draft(flat, lowered, softening, strength, pieces.owners if has_pieces else None, pieces.side)
            if len(conditions):
                add_drafts(replace(flat.only(served), rows=conditions, weight=0.0), lowered, None, strength, linearise)
    return None


def add_draft(
    band: BoundedRows,
    lowered: Lowered,
    softening: type[Penalty] | None,
    strength: Floats,
    owners: Ints | None,
    side: int,
) -> None:
    relation, area = lowered.relation, side**2
    grouping = owners if softening else None

    def cost(at: Ints) -> Bounds:
        leading, groups = at[::area], None
        if grouping is not None:
            _, first, groups = np.unique(grouping[leading // area], return_index=True, return_inverse=True)
            leading = leading[first]
        penalty = softening(strength[band.instances[leading]]) if softening else None
        return Bounds(band.lower[at], band.upper[at], penalty, groups, side)

    if len(band.rows):
        units = np.repeat(np.arange(len(band.rows) // area) if grouping is None else grouping, area)
        draft = Draft(
            origin_of(lowered, band.instances, band.subject), relation.span, band.rows, cost, units, bounds=True
        )
        weights = relation.sign * band.weight * np.tile(np.eye(side).ravel(), len(band.rows) // side**2)
        lowered.shares.append((draft, band.instances, weights))


def ratio_limits(relation: Relation) -> Iterator[RatioLimit]:
    leaf, *unit = cast(Lazy, relation.subject).arguments
    word = "weight" if unit else "ratio"
    assert isinstance(leaf, Lazy)
    if relation.within or relation.penalty or relation.lower is relation.upper:
        raise SpecError(
            f"`{word}(x)` takes hard bounds only", hint=f"Write `lo <= {word}(x) <= hi`, or one side of it."
        )
    unknown, axes = leaf.options["unknown"], relation.loop.axes
    if not unknown.kind.as_table(unknown):
        raise SpecError(f"`ratio` can be bounded only for a tabulated variable, and `{unknown.name}` is not one")
    require_tables([unknown])
    sides = [relation.lower or number(unknown.distance.floor), relation.upper or number(np.inf)]
    for side in sides:
        strangers = [each for each in leaves(side) if each.options["unknown"] is not unknown]
        if strangers or dims_of(side) or (isinstance(side, Lazy) and side.expected):
            raise SpecError(f"a bound on `{word}` must be a number that depends on `{unknown.name}` alone")
    if unit:
        sides = [
            per(side, unit[0]) if given else side
            for side, given in zip(sides, (relation.lower, relation.upper), strict=True)
        ]
    for member, at in grouped(leaf_arrays(leaf)[0].checked().flat(axes)):
        axis = Axis(len(at))
        lower, upper = (lift(side, unravel(axes, Array(at, (axis,)))) for side in sides)
        yield RatioLimit(relation.name, Variable(unknown, member), lower, upper, axis, relation.span, bool(unit))
