"""The derivative of an estimate in each row's multiplicity, through the whole spec.

The chain rule leads from the estimate back to the multiplicities and to solutions. For a solution, suppose the
estimate were rewarded at a small rate. The mixed derivatives of the optimal value are equal, so the estimate changes
with any constant as the Lagrangian's derivative in that constant changes with the rate. That takes one linear solve
for all the constants (`solve/response.py`). From them the chain rule goes on, to the stages before.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats
from maxentdsl.errors import located
from maxentdsl.problem.blocks.protocol import Block, Curved
from maxentdsl.problem.costs.penalties import Penalty
from maxentdsl.results.sampling.chain_rule import no_derivative
from maxentdsl.results.sampling.derivatives import Backward, Forward, Gradient
from maxentdsl.results.sampling.tables import Reweighted
from maxentdsl.semantics.compiler import Compiled
from maxentdsl.semantics.evaluate.models.model import Model
from maxentdsl.semantics.evaluate.models.parametric import Parametric
from maxentdsl.semantics.evaluate.scope import Context
from maxentdsl.semantics.posterior import tracing
from maxentdsl.semantics.posterior.beliefs import Fitted
from maxentdsl.semantics.posterior.expectations import Expectations
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.statements.fitting.constraints import Lowered
from maxentdsl.semantics.statements.fitting.observations import Observation
from maxentdsl.semantics.statements.fitting.rewards import Rewarded
from maxentdsl.semantics.values.array import Array, Axis, number, sizes
from maxentdsl.semantics.values.graph import Value, is_traced, operation
from maxentdsl.semantics.values.pointwise import add, choose, compute, divide, meet, multiply, operand, subtract
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.trace import Multiplicity, Solved, Traced, plain
from maxentdsl.semantics.variables.unknowns import draw
from maxentdsl.solve.response import Push, Response, respond


@dataclass(eq=False)
class Influences:
    samples: dict[str, Gradient] = field(default_factory=dict)  # in the multiplicities of a table with a design
    tables: list[tuple[Law, Gradient]] = field(default_factory=list)  # in the logs of the prior weights


def influences(estimate: Array, stages: Sequence[tuple[Compiled, Context]]) -> Influences:
    """`stages` are in the order in which they were solved."""
    backward, found = Backward(estimate.data.size), Influences()
    backward.seed(estimate, None, sparse.eye_array(backward.count, format="csr"))
    backward.run()
    for compiled, context in stages[::-1]:
        leaves = [step for step in backward.gradients if isinstance(step, Solved) and step.beliefs is context.fitted]
        if leaves:
            stage = Stage(compiled, context, backward)
            found.tables += stage.pass_back({leaf: backward.gradients.pop(leaf) for leaf in leaves})
            backward.run(held=context.fitted)
    for step, gradient in backward.gradients.items():
        assert isinstance(step, Multiplicity)
        found.samples[step.table] = gradient
    return found


class Stage:
    """Carries the estimates' gradients back through one solve, from its solution to its constants."""

    def __init__(self, compiled: Compiled, context: Context, backward: Backward) -> None:
        assert context.fitted is not None
        self.compiled, self.context, self.backward = compiled, context, backward
        self.fitted: Fitted = context.fitted
        self.joints = {joint.block: joint for joint in compiled.assembly.layout.joints.values()}
        self.axis, self.response = Axis(backward.count), Response()
        self.tables: dict[Block, Reweighted] = {}
        self.residuals: dict[Block, Gradient] = {}
        self.moved = Forward(self.axis, self.of_leaf)

    def table(self, block: Block) -> Reweighted | None:
        if block not in self.tables and (joint := self.joints.get(block)):
            law = self.fitted.law(joint.variables[0])
            if tracing.is_listed(law):
                self.tables[block] = Reweighted(law)
            elif not tracing.is_fixed(law):
                raise no_derivative(joint.variables[0].unknown.span, "this distribution")
        return self.tables.get(block)

    def covariance(self, block: Block) -> Floats:
        if table := self.table(block):
            return table.covariance()
        if isinstance(block, Curved):
            root = block.factor(self.fitted.fit_of(block).theta)
        else:
            root = tracing.deviations(self.fitted.law(self.joints[block].variables[0]))[0]
        return root.T @ root

    def pass_back(self, gradients: dict[Solved, Gradient]) -> list[tuple[Law, Gradient]]:
        rewards, pushes = {}, {}
        for leaf, gradient in gradients.items():
            if table := self.table(leaf.block):
                rewards[leaf.block], shift = gradient, table.shift(gradient)
                pushes[leaf.block] = Push(0 * shift, shift)
            else:
                pushes[leaf.block] = Push(reward := gradient.array().T, 0 * reward)
        self.response = respond(self.compiled.assembly.problem, self.fitted.fit, pushes, self.covariance)
        found = []
        for block, table in self.tables.items():
            residuals = table.residuals(rewards.get(block, Gradient()), self.response.thetas[block])
            self.residuals[block], logs = residuals, tracing.log_weights(table.law.joint)
            found.append((table.law, table.in_log_weights(residuals)))
            for left, right in found[-1][1]:
                self.backward.seed(logs, left, right)
            table.seed_bounds(residuals, self.backward)
        if self.context.priors.traced or self.compiled.spec.stages.solutions:
            for term in self.lagrangian():
                self.backward.seed_sums(term, self.axis)
        return found

    def of_leaf(self, leaf: Solved) -> Floats | None:
        if leaf.beliefs is not self.fitted or leaf.block not in self.response.means:
            return None
        if table := self.tables.get(leaf.block):
            return self.residuals[leaf.block].array() * table.curvatures
        return self.response.means[leaf.block].T

    def lagrangian(self) -> Iterator[Value]:
        """The change in each term of the Lagrangian that has a traced constant, except for the tables' priors."""
        expectations, assembly = Expectations(self.fitted), self.compiled.assembly
        for constraint in self.compiled.constraints:
            if any(
                term in self.response.multipliers or self.moves(term.designs)
                for d, _, _ in constraint.shares
                for term, _ in assembly.pieces[d]
            ):
                with located(constraint.relation.span):
                    yield from self.of_constraint(constraint, expectations)
        for each in self.compiled.spec.fitting:
            with located(each.span):
                if isinstance(each, Rewarded) and is_traced(each.value):
                    yield self.moved(expectations.resolved(each.value)) or number(0)
                elif isinstance(each, Observation) and self.moves(self.blocks_of(each)):
                    yield self.of_observation(each.model, each.value, each.weight.on(each.loop.axes), each.position)
        for unknown, home in assembly.layout.homes.items():
            if unknown.traced_prior and self.moves(home.blocks):
                prior, members, span = unknown.traced_prior if isinstance(unknown.traced_prior, tuple) else (None,) * 3
                if not isinstance(prior, Parametric):
                    raise no_derivative(span or unknown.span, "this prior")
                yield self.of_observation(prior, expectations.mean(draw(members, unknown=unknown)), number(1), 0)

    def moves(self, blocks: Iterable[Block]) -> bool:
        return not self.response.means.keys().isdisjoint(blocks)

    def blocks_of(self, observation: Observation) -> list[Block]:
        pieces = self.compiled.assembly.pieces.items()
        return [
            b for draft, terms in pieces if draft.span is observation.span for term, _ in terms for b in term.designs
        ]

    def of_observation(self, model: Model, value: Value, weight: Array, position: int) -> Value:
        logp = Expectations(self.fitted).mean(model.logp(value, self.context.scope(position)))
        if not (moved := self.moved(logp)):
            raise no_derivative(None, "this model")
        return choose(Array(weight.data != 0, weight.axes), multiply(weight, moved), number(0))

    def of_constraint(self, constraint: Lowered, expectations: Expectations) -> Iterator[Value]:
        """lambda times the amount by which the subject exceeds the bound that binds."""
        relation = constraint.relation
        sides = [relation.subject, relation.lower or number(0), relation.upper or number(0)]
        extras = [numeric(relation.within or number(0)), numeric(relation.strength or number(1))]
        if not any(map(is_traced, [*sides, *extras])):
            return
        subject, lower, upper, within, strength = meet([*map(expectations.resolved, sides), *extras])
        multipliers, moves = self.multipliers(constraint)
        signs = compute(np.sign, multipliers)
        bound = (
            choose(compute(np.greater, signs, number(0)), lower, upper)
            if relation.lower and relation.upper
            else lower
            if relation.lower
            else upper
        )
        excess = add(subtract(subject, bound), multiply(signs, within))
        if relation.penalty and isinstance(strength, Traced):
            load = compute(np.abs, multipliers)
            excess = add(excess, multiply(signs, slack(strength, load, penalty=relation.penalty)))
            priced = compute(partial(is_priced, relation.penalty), plain(strength), load)
            multipliers = operand(choose(priced, multiply(multipliers, divide(strength, plain(strength))), multipliers))
        yield choose(compute(np.not_equal, moves, number(0)), multiply(moves, excess), number(0))
        if moved := self.moved(excess):
            yield choose(signs, multiply(multipliers, moved), number(0))

    def multipliers(self, constraint: Lowered) -> tuple[Array, Array]:
        """Each instance's multiplier and its changes. A conditional's row is scaled by the condition's probability."""
        assembly, instances, count = self.compiled.assembly, constraint.instances, self.axis.size
        values, given = np.zeros((2, instances.labels.size, 1 + count))
        given[:, 0] = 1
        for draft, own, weights in constraint.shares:
            if draft.cost is None:
                given[own] = np.c_[draft.rows.constant, np.zeros((len(own), count))]
                for block, design in assembly.layout.designs(draft.rows.matrix).items():
                    moved = self.response.means.get(block, np.zeros((block.size, count)))
                    given[own] += design.matvec(np.c_[self.fitted.fit_of(block).mean, moved])
            for term, rows in assembly.pieces[draft]:
                moved = self.response.multipliers.get(term, np.zeros((term.size, count)))
                np.add.at(values, own[rows], weights[rows, None] * np.c_[self.fitted.fit.multipliers[term], moved])
        values[:, 1:] = values[:, 1:] * given[:, :1] + values[:, :1] * given[:, 1:]
        values[:, 0] *= given[:, 0]
        axes, dims = instances.loop.axes, instances.dims
        shape = sizes(axes) + tuple(dim.size for dim in dims)
        whole = np.zeros((1 + count, int(np.prod(shape))))
        whole[:, slice(None) if instances.kept is None else instances.kept] = constraint.relation.sign * values.T
        return Array(whole[0].reshape(shape), axes, dims), Array(
            whole[1:].reshape(count, *shape), (self.axis, *axes), dims
        )


@operation(smooth=True)
def slack(strength: Value, load: Value, *, penalty: type[Penalty]) -> Array:
    return compute(lambda s, each: penalty(s.ravel()).slack(each.ravel()).reshape(s.shape), strength, load)


def is_priced(penalty: type[Penalty], strength: Floats, load: Floats) -> Floats:
    """Whether a multiplier is held at the price of a linear softening."""
    price, stiffness, barrier = penalty(strength).coefficients()
    return np.asarray((stiffness == 0) & (barrier == 0) & (load >= price * (1 - 1e-9)), float)
