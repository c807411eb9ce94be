"""A compiled spec with its certified fit: what every kind of output is made from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import Inaccurate, MaxentError, Source, SpecError
from maxentdsl.problem.fit import Fit, Settings
from maxentdsl.records import record
from maxentdsl.results.balance import Balance
from maxentdsl.results.cautions import Cautions
from maxentdsl.results.choice import Choice
from maxentdsl.results.estimate import Estimate
from maxentdsl.results.sampling.errors import Call, Errors, Replicate
from maxentdsl.results.values import reportable, to_python
from maxentdsl.semantics.compiler import Compiled, statement_at
from maxentdsl.semantics.evaluate.evaluator import evaluate
from maxentdsl.semantics.evaluate.functions import Reported
from maxentdsl.semantics.evaluate.models.softmax import AGREEMENT, Softmax
from maxentdsl.semantics.evaluate.scope import Context, Scope
from maxentdsl.semantics.evaluate.weights import total_of
from maxentdsl.semantics.posterior.beliefs import Beliefs, Fitted
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.posterior.laws import probabilities
from maxentdsl.semantics.statements.fitting.constraints import Lowered
from maxentdsl.semantics.statements.fitting.observations import Observation
from maxentdsl.semantics.statements.reading import Inputs
from maxentdsl.semantics.values.array import Array, number
from maxentdsl.semantics.values.frames import Frame, Row
from maxentdsl.semantics.values.graph import Value
from maxentdsl.semantics.values.pointwise import meet
from maxentdsl.semantics.variables.designs import Design
from maxentdsl.semantics.variables.unknowns import Variable
from maxentdsl.solve import covariance, solve
from maxentdsl.solve.evidence import evidence
from maxentdsl.syntax import parse_expression, tree


@record
class ConstraintResult:
    """One number for each instance. `prior` is NaN where the priors give none."""

    name: str
    line: int
    labels: list[str]
    prior: Floats
    lower: Floats
    upper: Floats
    values: Floats
    multipliers: Floats


@record
class SolvedSpec:
    source: Source
    inputs: Inputs
    compiled: Compiled
    settings: Settings
    fit: Fit
    refit: Callable[[Inputs, Settings, Estimate], SolvedSpec]  # reads and solves the spec again
    choice: Choice | None = None  # of `maximise`
    question: Source | None = None  # an expression of `evaluate` with an `se`, which each replicate must evaluate too
    saved_multipliers: Mapping[str, Floats] = field(default_factory=dict)  # a file's, where several are optimal
    written: Collection[str] = ()  # the distributions whose weights in each replicate are kept, for `--out`

    @cached_property
    def context(self) -> Context:
        assembly, spec = self.compiled.assembly, self.compiled.spec
        # The beliefs are pickled for a cluster's workers, so they refer to `self` only where a batch needs it.
        apart = (lambda: self.apart.beliefs) if assembly.layout.families else None
        full, asked = self.inputs.replicate is None, bool(self.question or spec.names.has_errors(spec.names.used))
        staged, spread = any(spec.stages.levels), partial(covariance, assembly.problem, self.fit)
        fitted = Fitted(
            assembly,
            self.fit,
            spread,
            partial(evidence, assembly.problem, self.fit),
            apart,
            traced=full and (asked or (staged and spec.context.priors.traced)),
        )
        errors = Errors(list(spec.context.designs.values()), self if full else None) if asked else None
        multipliers = {
            each.relation.name: Array(
                values.reshape(()) if each.instances.scalar else values, (), each.instances.dimensions
            )
            for each in self.compiled.constraints
            if not each.relation.bounds_ratio
            for values in [self.estimate.multipliers[each.relation.name]]
        }
        resolution = self.compiled.resolution
        return replace(
            spec.context,
            fitted=fitted,
            multipliers=multipliers,
            named={},
            warnings={},
            resolution=resolution,
            sampling=errors,
        )

    @cached_property
    def apart(self) -> SolvedSpec:
        """The same solution, with a block for each member of a batch."""
        compiled = self.compiled.apart
        settings = replace(self.settings, deadline=np.inf)
        return replace(
            self, compiled=compiled, fit=solve(compiled.assembly.problem, settings, self.estimate.point(compiled))
        )

    @property
    def stages(self) -> list[tuple[Compiled, Context]]:
        """Each solve that this solution rests on, and then its own."""
        solutions = [*self.compiled.spec.stages.solutions, self]
        return [
            (own.compiled, own.context)
            for each in solutions
            for own in [each.apart if each.compiled.assembly.layout.families else each]
        ]

    @cached_property
    def replicates(self) -> dict[Design, list[Replicate]]:
        designs = self.compiled.spec.context.designs.values()
        return {design: list(self.replicated(design)) for design in designs if design.replicates}

    def replicated(self, design: Design) -> Iterator[Replicate]:
        assert design.replicates is not None
        settings, count = replace(self.settings, progress=Settings().progress), len(design.replicates.scales)
        for k, factors in enumerate(design.replicates, 1):
            self.settings.progress(f"replicate {k:,} of {count:,}")
            with in_replicate(k, design):
                found = self.refit(replace(self.inputs, replicate={design.table: factors}), settings, self.estimate)
                estimates = replace(found, question=self.question).estimates() if self.context.sampling else {}
            yield Replicate(estimates, {name: found.weights(found.distributions[name]) for name in self.written})

    def estimates(self) -> dict[Call, Floats]:
        """In a replicate: the argument of each `se` that the full sample evaluates."""
        if self.question:
            self.answer(parse_expression(self.question))
        else:
            self.reported(self.compiled.spec.names.with_errors)
            if tuning := self.compiled.spec.tuning:
                tuning.score(self.scope())
        return cast(Errors, self.context.sampling).estimates

    @property
    def beliefs(self) -> Beliefs:
        assert self.context.fitted is not None
        return self.context.fitted

    def scope(self) -> Scope:
        """After the last statement."""
        return self.context.scope(len(self.compiled.spec.statements))

    @cached_property
    def estimate(self) -> Estimate:
        found = Estimate.of(self.compiled, self.fit)
        return replace(found, multipliers={**found.multipliers, **self.saved_multipliers})

    @property
    def params(self) -> dict[str, Any]:
        return {name: to_python(value) for name, value in self.compiled.spec.params.items()}

    @cached_property
    def reports(self) -> dict[str, Array | Frame | Row]:
        return self.reported(self.compiled.spec.names.declared)

    def reported(self, names: Collection[str]) -> dict[str, Array | Frame | Row]:
        found = {}
        for name, report in self.compiled.spec.declared(Reported).items():
            if name in names:
                with statement_at(report.statement.value.span):
                    found[name] = reportable(report.read(self.scope()))
        return found

    def evaluate(self, source: Source) -> Value:
        node, names = parse_expression(source), self.compiled.spec.names
        with statement_at(node.span):
            used = set(names.expression(node, []))
        if not names.has_errors(used) or (isinstance(node, tree.Name) and node.name in self.reports):
            return self.answer(node)
        return replace(self, question=source, settings=replace(self.settings, deadline=np.inf)).answer(node)

    def answer(self, node: tree.Expr) -> Value:
        with statement_at(node.span):
            return evaluate(node, self.scope())

    @cached_property
    def constraints(self) -> list[ConstraintResult]:
        return [self.result_of(constraint) for constraint in self.compiled.constraints]

    def result_of(self, constraint: Lowered) -> ConstraintResult:
        relation, instances = constraint.relation, constraint.instances
        if relation.bounds_ratio:
            return self.ratio_result(constraint)
        sides = [relation.subject, relation.lower or number(-np.inf), relation.upper or number(np.inf)]
        values, lower, upper = meet(list(map(Expectations(self.beliefs).resolved, sides)))
        prior = number(np.nan)
        with suppress(MaxentError):
            prior = meet([Expectations(self.context.priors).resolved(relation.subject), values])[0]
        before, low, high, after = (instances.flat(each).astype(float) for each in (prior, lower, upper, values))
        labels = [relation.subject_text] if instances.scalar else instances.labels.texts
        multipliers = self.estimate.multipliers[relation.name]
        return ConstraintResult(relation.name, relation.span.line, labels, before, low, high, after, multipliers)

    def ratio_result(self, constraint: Lowered) -> ConstraintResult:
        """The least and the largest ratio, against the loosest bounds."""
        ratios, lowest, highest = [], np.inf, -np.inf
        for limit in constraint.ratio_limits:
            total = self.weight_total(limit.variable) if limit.in_weights else None
            least, most, floor, cap = self.beliefs.law(limit.variable).ratio_range(limit.name, total)
            ratios += [least, most]
            lowest, highest = min(lowest, floor), max(highest, cap)
        values = np.array([min(ratios), max(ratios)] if ratios else [])
        word = "weight" if any(limit.in_weights for limit in constraint.ratio_limits) else "ratio"
        before, low, high = (
            np.full(len(values), each) for each in (1.0 if word == "ratio" else np.nan, lowest, highest)
        )
        relation, labels = constraint.relation, [f"least {word}", f"largest {word}"][: len(values)]
        return ConstraintResult(relation.name, relation.span.line, labels, before, low, high, values, np.zeros(0))

    @cached_property
    def distributions(self) -> dict[str, Variable]:
        """The tabulated variables, by name."""
        return {variable.name: variable for variable in self.compiled.assembly.layout.tabulated}

    def probabilities(self, variable: Variable, beliefs: Beliefs | None = None) -> Floats:
        return probabilities(variable, (beliefs or self.beliefs).law(variable))

    def weight_total(self, variable: Variable) -> float:
        """What a table's written weights sum to."""
        return float(total_of(variable.unknown, Array(np.asarray(variable.member)), self.context.priors).data)

    def weights(self, variable: Variable) -> Floats:
        return self.probabilities(variable) * self.weight_total(variable)

    @property
    def warnings(self) -> list[str]:
        _ = self.reports  # evaluating them may warn
        return list(
            dict.fromkeys(
                [
                    *self.compiled.warnings,
                    *self.fit.warnings,
                    *self.cautions,
                    *self.context.warnings,
                ]
            )
        )

    @cached_property
    def cautions(self) -> list[str]:
        found = Cautions(self.compiled, self.fit, self.beliefs, self.context.priors)
        return [*found.sample_warnings, *found.part_warnings]

    @cached_property
    def balance(self) -> Balance:
        return Balance(self.compiled.assembly, self.fit)

    def unsettled(self) -> bool:
        """Whether a finer quadrature would change the normaliser of some observed Softmax."""
        models = [each.model for each in self.compiled.spec.fitting if isinstance(each, Observation)]
        resolution = self.compiled.resolution
        return any(
            isinstance(model, Softmax) and model.domain and model.disagreement(resolution, self.scope()) > AGREEMENT
            for model in models
        )


@contextmanager
def in_replicate(number: int, design: Design) -> Iterator[None]:
    """The full sample has a solution, so a replicate's fault is no verdict on the spec."""
    try:
        yield
    except MaxentError as error:
        hint = "Merge rare levels, loosen the bounds, or leave `replicates` out for linearised errors."
        kind = Inaccurate if isinstance(error, Inaccurate) else SpecError
        raise kind(f"replicate {number:,} has no result: {error.cause}", error.span or design.span, hint) from None
