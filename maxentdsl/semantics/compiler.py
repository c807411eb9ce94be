"""From a spec's statements to a problem: declare in order, evaluate what is fitted, then lower it.

Shapes, joints and a GP's inputs are known only after the last statement, so nothing is lowered before then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from maxentdsl.errors import DataError, Span, SpecError, did_you_mean, located
from maxentdsl.problem.curves.curve import Search
from maxentdsl.problem.terms import Origin
from maxentdsl.records import record
from maxentdsl.semantics.affine.linearise import KindChanged, Lineariser
from maxentdsl.semantics.evaluate.builtins import BUILTINS
from maxentdsl.semantics.evaluate.functions import Defined, python_function
from maxentdsl.semantics.evaluate.names import Names
from maxentdsl.semantics.evaluate.scope import Context
from maxentdsl.semantics.kinds import PRIORS
from maxentdsl.semantics.layout.assembly import Assembly, Draft, assemble
from maxentdsl.semantics.posterior.beliefs import Beliefs
from maxentdsl.semantics.stages import Stages
from maxentdsl.semantics.statements import DECLARE, EVALUATE, Fitting
from maxentdsl.semantics.statements.fitting.constraints import Lowered
from maxentdsl.semantics.statements.reading import Inputs, Reading
from maxentdsl.semantics.statements.tunings import Tuning
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.frames import Source
from maxentdsl.semantics.values.multiplicities import Multiplicities
from maxentdsl.semantics.variables.partitioned import partitions_of
from maxentdsl.semantics.variables.unknowns import Unknown
from maxentdsl.syntax import tree


@record
class Spec:
    """A spec whose statements have been evaluated."""

    statements: Sequence[tree.Statement]
    names: Names
    context: Context
    sources: Mapping[str, Source]  # by `data` name
    unknowns: Sequence[Unknown]
    fitting: Sequence[Fitting]
    stages: Stages
    search: Search | None = None
    tuning: Tuning | None = None

    def declared(self, kind: type[Any]) -> dict[str, Any]:
        return {name: value for name, (_, value) in self.context.declared.items() if isinstance(value, kind)}

    @property
    def params(self) -> dict[str, Array]:
        known = self.declared(Array).items()
        return {name: value for name, value in known if isinstance(self.names.declared[name], tree.Param)}

    def definitions(self, kind: str) -> dict[str, Defined]:
        return {name: value for name, value in self.declared(Defined).items() if value.definition.kind == kind}


@record
class Compiled:
    spec: Spec
    resolution: int
    assembly: Assembly
    constraints: Sequence[Lowered]

    @property
    def apart(self) -> Compiled:
        """With a block for each member of a family: slower, but open to every solver and every question."""
        return lower(self.spec, self.resolution, batch=False) if self.assembly.layout.families else self

    @property
    def in_parts(self) -> bool:
        """Whether some distribution is on the rows of a partitioned table."""
        return any(map(partitions_of, self.assembly.layout.joints))

    @property
    def warnings(self) -> list[str]:
        found = [text for source in self.spec.sources.values() for text in source.warnings]
        return [*found, *self.spec.context.warnings, *(text for each in self.constraints for text in each.warnings)]


@contextmanager
def statement_at(span: Span | None) -> Iterator[None]:
    try:
        with located(span):
            yield
    except RecursionError:
        raise SpecError("this is nested too deeply, once its features are written out", span) from None
    except MemoryError:
        raise SpecError("this needs more memory than there is", span) from None


def read(statements: Sequence[tree.Statement], inputs: Inputs, solve: Callable[[Spec], Context]) -> Spec:
    """`solve` gives the context in which a stage's solution can be read."""
    builtins = (
        BUILTINS | PRIORS | {name: python_function(name, function) for name, function in inputs.functions.items()}
    )
    names, samples = Names(builtins, statements), {s.table.name for s in statements if isinstance(s, tree.Design)}
    names.check()
    stages, full = Stages(names), inputs.replicate is None
    priors, multiplicities = Beliefs(traced=full and bool(samples)), Multiplicities(replicate=not full)
    context = Context(builtins, priors=priors, multiplicities=multiplicities, stages=stages)
    for kind, word, given in ((tree.Param, "param", inputs.params), (tree.Data, "data", inputs.supplied)):
        known = [each.name.name for each in statements if isinstance(each, kind)]
        for name in (name for name in given if name not in known):
            hint = did_you_mean(name, known) or (f"It has {', '.join(known)}." if known else None)
            raise SpecError(f"the spec has no `{word} {name}`", hint=hint)
    reading = Reading(inputs, samples & {each.name.name for each in statements if isinstance(each, tree.Data)})
    spec, last = Spec(statements, names, context, reading.sources, [], [], stages), max(stages.levels, default=0)
    for level in range(last + 1):
        if level:
            stages.latest = solve(spec)
        own = {at: each for at, each in enumerate(statements) if stages.levels[at] == level}
        for position, statement in own.items():
            with statement_at(statement.span):
                declare = DECLARE.get(type(statement))
                if declare and (value := declare(statement, context.scope(position), reading)) is not None:
                    context.declared[statement.name.name] = (position, value)  # type: ignore[attr-defined]
        reports = {at: each for at, each in enumerate(statements) if isinstance(each, tree.Report | tree.Maximise)}
        own = {at: each for at, each in own.items() if at not in reports} if last else own
        spec = replace(spec, unknowns=list(reading.unknowns), search=reading.search, tuning=reading.tuning)
        fitting = [*spec.fitting, *evaluate_until_shaped(spec, own)]
        spec = replace(spec, fitting=sorted(fitting, key=lambda each: each.span.start))
    stages.latest = None
    if last:
        context.named.clear()
        evaluate_until_shaped(spec, reports)
    return spec


def evaluate_until_shaped(spec: Spec, statements: Mapping[int, tree.Statement]) -> list[Fitting]:
    """If a `dot` gives an unknown its length after a statement has taken it for a number, all start again."""
    context = spec.context
    while True:
        fitting, faults, context.reshaped = [], [], False
        for position, statement in statements.items():
            try:
                with statement_at(statement.span):
                    evaluated = EVALUATE.get(type(statement))
                    if evaluated and (found := evaluated(statement, context.scope(position))):
                        fitting.append(found)
            except (SpecError, DataError) as fault:
                faults.append(fault)
                if not any(unknown.domain is None for unknown in spec.unknowns):
                    break
        if not context.reshaped:
            if faults:
                raise faults[0]
            return fitting
        context.named.clear()


def lower(spec: Spec, resolution: int = 0, batch: bool = True) -> Compiled:
    while True:
        with suppress(KindChanged):
            return lower_once(spec, resolution, batch)


def lower_once(spec: Spec, resolution: int, batch: bool) -> Compiled:
    linearise, constraints = Lineariser(unknowns=list(spec.unknowns), local=bool(spec.search)), []
    drafts: list[Draft] = []
    for each in spec.fitting:
        linearise.span, spec.context.steps = each.span, 0
        with statement_at(each.span):
            found = each.lowered(linearise, resolution)
        if isinstance(found, Lowered):
            constraints.append(found)
            drafts += [draft for draft, _, _ in found.shares]
        else:
            drafts.append(found)
    drafts += [Draft.at_least_0(Origin(name, implied=True), span, rows) for name, span, rows in linearise.definitions]
    ratio_limits = [limit for each in constraints for limit in each.ratio_limits]
    with statement_at(None):
        assembly = assemble(linearise.unknowns, linearise.atoms, drafts, ratio_limits, batch, spec.search)
    return Compiled(spec, resolution, assembly, constraints)
