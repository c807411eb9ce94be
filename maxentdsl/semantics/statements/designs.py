"""The `design` statement."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import DataError, SpecError, did_you_mean, located
from maxentdsl.records import record
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.statements.reading import Reading
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array, Axis, Lineage, show
from maxentdsl.semantics.values.frames import NO_TABLE, Frame, Row
from maxentdsl.semantics.values.graph import Scattered, describe, undistributed
from maxentdsl.semantics.values.text_keys import distinct_rows, listing, numeric, quoted
from maxentdsl.semantics.values.trace import Multiplicity, traced
from maxentdsl.semantics.variables.designs import Bootstrap, Design, Draw, Given, Jackknife, Replicates
from maxentdsl.syntax import tree

FIELDS = ("strata", "cluster", "population", "replicates", "count", "seed", "scale")
BOOTSTRAPS = 200


def with_lineage(name: str, table: Frame, scope: Scope, reading: Reading) -> Frame:
    """A table that has a design, or comes from no other, is the origin of the rows that are derived from it."""
    size, earlier, sampled = table.axis.size, table.lineage, name in reading.samples
    if sampled:
        counts, given = Array(np.ones(size), (Axis(size),)), reading.inputs.replicate
        if given is None:
            scope.context.multiplicities.tables[name] = traced(counts, Multiplicity(name, size))
        elif name in given:
            scope.context.multiplicities.tables[name] = replace(counts, data=given[name])
        if earlier and earlier.sampled:
            raise SpecError(f"`{name}` is derived from a table that has a `design`, so it cannot have its own")
    elif earlier:
        return table
    return replace(
        table, lineage=Lineage(lambda: [*(earlier.rows if earlier else ()), (name, np.arange(size))], sampled)
    )


def declare_design(statement: tree.Design, scope: Scope, reading: Reading) -> None:
    name, table = statement.table.name, evaluate(statement.table, scope)
    if isinstance(table, Scattered):
        raise undistributed("a `design`", "Solve it without a cluster.")
    if not isinstance(table, Frame) or name not in reading.samples:
        raise SpecError(f"a `design` is for a `data` table, and `{name}` is not one", statement.table.span)
    if name in scope.context.designs:
        raise SpecError(f"`{name}` has a design already")
    if reading.inputs.replicate is not None:
        return
    row, given = table.row(), Row()
    if statement.fields:
        found = evaluate(statement.fields, scope.within({}, {each.name: row for each in statement.parameters}))
        if not isinstance(found, Row) or found.frame is not NO_TABLE:
            hint = "For example `{strata = r.region, cluster = r.school}`."
            raise SpecError(
                f"a design is some fields in braces, and this is {describe(found)}", statement.fields.span, hint
            )
        given = found
    for field in (field for field in given.extra if field not in FIELDS):
        hint = (
            did_you_mean(field, FIELDS) or f"Its fields are {listing(FIELDS)}. Weights go in `prior x ~ Weights(...)`."
        )
        raise SpecError(f"a design has no field `{field}`", hint=hint)
    with located(statement.span):
        fields = Fields(table, row.index.axes[0], {key: value.checked() for key, value in given.extra.items()})
        draws = list(fields.draws())
        replicates = fields.replicates(draws[0], scope.context.warnings)
    freedom = len(draws[0].group_of) - len(draws[0].counts)
    if isinstance(replicates, Given) and not {"strata", "cluster"} & set(given.extra):
        freedom = min(freedom, len(replicates.scales) - 1)
    scope.context.designs[name] = Design(name, draws, freedom, replicates, statement.span)


@record
class Fields:
    table: Frame
    axis: Axis
    given: Mapping[str, Array]

    def columns(self, name: str) -> list[Array]:
        """One for each component."""
        if (value := self.given.get(name)) is None:
            return []
        if len(value.dims) > 1:
            raise SpecError(f"`{name}` must be one value or a list, and this is {describe(value)}")
        data = value.flat((self.axis,))
        return [Array(each, (self.axis,), levels=value.levels) for each in data.reshape(len(data), -1).T]

    def draws(self) -> Iterator[Draw]:
        size, keys, clusters = self.axis.size, self.columns("strata"), self.columns("cluster")
        populations, stratified = self.columns("population"), len(keys)
        if size < 2:
            raise SpecError(f"a sample needs at least two rows, and this has {size}")
        if len(populations) > len(clusters) + 1:
            raise SpecError(f"`population` has {len(populations)} stages, and `cluster` has only {len(clusters)}")
        first, groups = numbered([key.data for key in keys], size)
        matters = np.ones(len(first), bool)
        for stage in range(max(len(clusters), len(populations), 1)):
            unit = "cluster" if stage < len(clusters) else "row"
            members, units = numbered([groups, clusters[stage].data if unit == "cluster" else np.arange(size)], size)

            def group(at: int, keys: list[Array] = keys) -> str:
                codes = [quoted(key.scalars()[at]) for key in keys]
                strata = [f"the stratum {', '.join(codes[:stratified])}"] * bool(stratified)
                return (
                    " in ".join([*(f"the cluster {code}" for code in codes[stratified:][::-1]), *strata])
                    or "the sample"
                )

            counts, totals = np.bincount(groups[members]), np.full(len(first), np.inf)
            if stage < len(populations):
                stated = numeric(populations[stage]).checked().data
                totals = stated[first]
                for at in np.flatnonzero(stated != totals[groups])[:1]:
                    other = f"{show(totals[groups[at]])} on {self.table.place(first[groups[at]])}"
                    cause = f"the `population` of {group(at)} is {show(stated[at])} here, and {other}"
                    raise DataError(f"{self.table.place(at)}: {cause}")
                for at in np.flatnonzero(~(totals >= counts))[:1]:
                    cause = f"{group(first[at])} has {counts[at]:,} {unit}s, and a `population` of {show(totals[at])}"
                    raise DataError(cause, hint=f"`population` is a number of {unit}s, not a fraction.")
            lonely = matters & (counts == 1) & (totals > 1)
            if lonely.any() and not any(value.dims for key, value in self.given.items() if key == "replicates"):
                hint = "Merge it with a similar one; or, if it was sure to be drawn, give it a `population` of 1."
                more = f" (and so have {lonely.sum() - 1:,} more)" * bool(lonely.sum() > 1)
                cause = (
                    f"{group(first[lonely.argmax()])} has only one {unit}{more}, so its variance cannot be estimated"
                )
                raise DataError(cause, hint=hint)
            yield Draw(units, groups[members], counts / totals)
            matters = (matters & (totals < np.inf))[groups[members]] & ("replicates" not in self.given)
            keys, first, groups = keys + clusters[stage : stage + 1], members, units

    def setting(self, name: str, default: int, least: int) -> int:
        value = self.given.get(name)
        if value is None:
            return default
        found = numeric(value).checked().data
        if found.ndim or not (least <= found < 2**63 and found == np.floor(found)):
            raise SpecError(f"`{name}` must be one whole number, of {least} or more")
        return int(found)

    def replicates(self, draw: Draw, warnings: dict[str, None]) -> Replicates | None:
        value = self.given.get("replicates")
        method = value and ("given" if value.dims else show(value.scalars().item()) if not value.axes else "?")
        for field, needs in (("count", "bootstrap"), ("seed", "bootstrap"), ("scale", "given")):
            if field in self.given and method != needs:
                what = "a vector of factors" if needs == "given" else f'"{needs}"'
                raise SpecError(f"`{field}` applies only where `replicates` is {what}")
        hint = 'Use "bootstrap" with a `count`, or leave `replicates` out for linearised errors.'
        if method == "jackknife":
            limits.check(len(draw.group_of), limits.REPLICATES, "replicates", hint)
            return Jackknife(draw)
        if method == "bootstrap":
            limits.check(count := self.setting("count", BOOTSTRAPS, 2), limits.REPLICATES, "replicates")
            return Bootstrap(draw, count, self.setting("seed", 0, 0))
        if value and len(value.dims) == 1 and value.shape[0] > 1:
            return self.given_replicates(numeric(value).checked().flat((self.axis,)), warnings)
        if value:
            raise SpecError('`replicates` must be "jackknife", "bootstrap" or a vector of factors for the row')
        return None

    def given_replicates(self, factors: Floats, warnings: dict[str, None]) -> Given:
        count, hint = factors.shape[1], "A factor is the row's replicate weight divided by its full weight."
        limits.check(count, limits.REPLICATES, "replicates")
        for row, which in np.argwhere(~((factors >= 0) & (factors < np.inf)))[:1]:
            cause = f"the factor of replicate {which + 1} is {show(factors[row, which])}, and must be 0 or more"
            raise DataError(f"{self.table.place(row)}: {cause}", hint=hint)
        if not 0.5 < factors.mean() < 2:
            warnings[f"the replicates' factors average {factors.mean():.3g}, and should average about 1. {hint}"] = None
        if "scale" not in self.given:
            warnings[f"the replicates have no `scale`, so it is 1 / {count}, as for half-samples or a bootstrap"] = None
        scale = numeric(self.given.get("scale") or Array(np.asarray(1 / count))).checked()
        if scale.axes or scale.shape not in ((), (count,)) or not ((scale.data > 0) & (scale.data < np.inf)).all():
            raise SpecError("`scale` must be a positive number, or one for each replicate")
        return Given(factors, np.broadcast_to(scale.data, count))


def numbered(keys: list[Floats | Ints], size: int) -> tuple[Ints, Ints]:
    """A row of each combination of the keys, and each row's combination. They rise with the first key."""
    if not keys:
        return np.zeros(1, int), np.zeros(size, int)
    first, which = distinct_rows(keys, size)
    order = np.argsort(keys[0][first], kind="stable")
    return first[order], np.argsort(order)[which]
