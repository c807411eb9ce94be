"""A Gaussian process, whose moments are its values at the inputs that the problem uses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Span, SpecError
from maxentdsl.problem.blocks.process import KernelSpace, Process
from maxentdsl.problem.blocks.protocol import Block, BlockFit
from maxentdsl.problem.kernels import Kernel
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Supplied, Use, grouped
from maxentdsl.semantics.affine.leaves import embedded, flat_arguments
from maxentdsl.semantics.affine.rows import Affine, Rows
from maxentdsl.semantics.evaluate.evaluator import evaluate, scalar
from maxentdsl.semantics.evaluate.handles import Member
from maxentdsl.semantics.evaluate.kernels import Kernels
from maxentdsl.semantics.evaluate.scope import Scope
from maxentdsl.semantics.kinds.declaring import DeclaredPrior, Members
from maxentdsl.semantics.kinds.derivation import SolutionFactor
from maxentdsl.semantics.layout.homes import FitOf, Home, Loadings
from maxentdsl.semantics.values.array import Array, number, union
from maxentdsl.semantics.values.graph import Lazy, Value, blank, constructor, describe, dims_of
from maxentdsl.semantics.values.pointwise import operand
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.values.vectors import splice
from maxentdsl.semantics.variables.unknowns import Kind, Space, Unknown
from maxentdsl.syntax import tree
from maxentdsl.syntax.formulas import atom, subscripted


@record
class ProcessPrior(DeclaredPrior):
    kernel: Kernels
    sd: Array
    values: Space

    own_domain = True

    @staticmethod
    def of(kernel: Value, sd: Value | None = None, values: Value | None = None) -> ProcessPrior:
        if not isinstance(kernel, Kernels):
            raise SpecError(f"`GP` needs a kernel, and this is {describe(kernel)}", hint="For example `GP(rbf(1))`.")
        if not isinstance(values, Space | None):
            raise SpecError("the `values` of a GP are `reals(d)` or `symmetric(d)`")
        spread = scalar(sd or number(1), "the `sd` of a GP")
        if not ((spread.data > 0) & (spread.data < np.inf)).all():
            raise SpecError("the `sd` of a GP must be positive and finite")
        return ProcessPrior(kernel, spread, Space(values.dims if values else ()))

    def declare(self, unknown: Unknown, members: Members, chosen: Ints, span: Span) -> None:
        kernels = [self.kernel.choices[code] for code in members.flat(self.kernel.which).tolist()]
        unknown.domain, unknown.kind = self.values, ProcessKind(kernels, members.flat(self.sd))


class UnknownFunction(Member):
    @property
    def noun(self) -> str:
        return f"the function `{self.unknown.name}`, not yet called"

    def call(self, node: tree.Call, scope: Scope) -> Value:
        name, kind = self.unknown.name, cast(ProcessKind, self.unknown.kind)
        if node.keywords or not node.arguments:
            raise SpecError(f"the GP `{name}` takes its input: a number, several, or a vector")
        values = [evaluate(each, scope) for each in node.arguments]
        one_vector = len(values) == 1 and len(dims_of(values[0])) == 1
        at = values[0] if one_vector else splice(*values, names=("",) * len(values))
        length = dims_of(at)[0].size
        if not length or kind.input_length not in (None, length):
            raise SpecError(f"`{name}` has inputs of length {kind.input_length or 1}, and this one has {length}")
        kind.input_length = length
        if not isinstance(at, Lazy):
            at = numeric(operand(at))
            at = at.flagged(~np.isfinite(at.data), lambda _: SpecError("a GP's input is not a finite number"))
        return process_value(self.member, at, unknown=self.unknown)


@constructor
def process_value(member: Value, at: Value, *, unknown: Unknown) -> Lazy:
    """A GP's value at an input."""
    shown = blank(union(member.axes, at.axes), unknown.space.dims)
    return Lazy(process_value, (member, at), {"unknown": unknown}, shown, random=True, expected=False)


@record
class ProcessValues(Supplied):
    """Each coordinate of a GP of unit sd, for each pair of a member and an input."""

    unknown: Unknown
    members: Ints
    inputs: Floats

    @property
    def size(self) -> int:
        return len(self.members) * self.unknown.space.width

    def member(self, atoms: Ints) -> Ints:
        return self.members[atoms // self.unknown.space.width]


def inputs_of(use: Use) -> Floats:
    return cast(ProcessValues, use.batch).inputs[use.local // use.batch.unknown.space.width]


@dataclass(eq=False)
class ProcessKind(Kind):
    kernels: Sequence[Kernel]
    sd: Floats
    input_length: int | None = None

    linear = normal = has_prior = True

    def value(self, unknown: Unknown, member: Value) -> Value:
        return UnknownFunction(unknown, member)

    def linearise(self, leaf: Lazy, atoms: Atoms) -> Affine:
        unknown, (template, members, points) = leaf.options["unknown"], flat_arguments(leaf)
        start = atoms.add(ProcessValues(unknown, members, points))
        loading = embedded(unknown, start + np.arange(len(members)) * unknown.space.width, atoms.size)
        rows = Rows(loading, np.zeros(loading.shape[0])) * np.repeat(self.sd[members], unknown.space.size)
        return Affine.shaped(template, rows)

    def home(self, unknown: Unknown, uses: Sequence[Use], parts: Ints) -> Home:
        """A block for each coordinate. The members of one part and one kernel share their distinct inputs."""
        codes = {kernel: code for code, kernel in enumerate(self.kernels)}
        keys = np.array([codes[kernel] for kernel in self.kernels]) + parts * len(parts)
        owners = np.concatenate([np.zeros(0, int), *(use.batch.member(use.local) for use in uses)])
        inputs = np.concatenate([np.zeros((0, self.input_length or 1)), *map(inputs_of, uses)])
        records = np.ascontiguousarray(inputs + 0.0).view(f"V{8 * inputs.shape[1]}").ravel()
        blocks: list[Process] = []
        block_of, columns = np.zeros(len(parts), int), np.zeros(len(owners), int)
        for key, members in grouped(keys):
            mine = np.flatnonzero(keys[owners] == key)
            _, first, columns[mine] = np.unique(records[mine], return_index=True, return_inverse=True)
            space = KernelSpace(self.kernels[members[0]], inputs[mine[first]])
            block_of[members] = len(blocks) + np.arange(len(members)) * unknown.space.width
            blocks += [Process(unknown.member_name(m), space) for m in members for _ in range(unknown.space.width)]
        by_use = zip(uses, np.split(columns, np.cumsum([len(use.atoms) for use in uses], dtype=int)), strict=False)
        return ProcessHome(unknown, blocks, block_of, 0 * block_of, dict(by_use))

    def derivation(self, factor: SolutionFactor) -> Iterator[str]:
        unknown, indices = factor.unknowns[0], factor.indices
        member, theta, sd = subscripted(unknown.name, indices), f"theta_{unknown.name}", self.sd
        variance = "sd^2" if np.ptp(sd) else atom(f"{sd.flat[0]:.7g}") + "^2"
        scale, point = "" if variance == "1^2" else f"{variance} * ", "new_input"
        yield f"{theta}(u) is the coefficient of {member}(u) in S{', made symmetric' * (len(unknown.space.dims) == 2)}"
        expansion = factor.coefficient(point) or f"sum({theta}(u) * kernel(u, {point}) for each input u)"
        yield f"P({member}) is a GP with the prior's covariance, and a mean that is a sum of kernels:"
        yield f"E[{member}({point})] = {scale}{atom(expansion) if scale else expansion}"
        pair = "{0}(u) . {0}(v)" if unknown.space.dims else "{0}(u) * {0}(v)"
        double = f"sum({pair.format(theta)} * kernel(u, v) for each pair of inputs u, v) / 2"
        yield factor.log_z_is(scale + double)


@dataclass(eq=False)
class ProcessHome(Home):
    blocks: Sequence[Process]
    columns: Mapping[Use, Ints]

    noun = "function value"

    def positions(self, use: Use) -> Ints:
        return self.block_of[use.batch.member(use.local)] + use.local % self.unknown.space.width

    def locate(self, use: Use) -> tuple[Ints, Ints]:
        return self.positions(use), self.columns[use]

    def by_block(self, *uses: Use) -> Iterator[tuple[Process, Ints, Floats]]:
        """Each block, with its atoms and their inputs."""
        atoms, inputs = np.concatenate([use.atoms for use in uses]), np.concatenate(list(map(inputs_of, uses)))
        for position, at in grouped(np.concatenate(list(map(self.positions, uses)))):
            yield self.blocks[position], atoms[at], inputs[at]

    def prior_fit(self, block: Block) -> BlockFit:
        return cast(Process, block).fit_dual(*np.zeros((2, block.size)))

    def means(self, use: Use, fit_of: FitOf) -> Iterator[tuple[Ints, Floats]]:
        return ((atoms, block.predict(fit_of(block), inputs)) for block, atoms, inputs in self.by_block(use))

    def loadings(self, use: Use, fit_of: FitOf) -> Iterator[Loadings]:
        for block, atoms, inputs in self.by_block(use):
            yield Loadings(block, atoms, block.coordinates(fit_of(block), inputs))

    def residual(self, uses: Sequence[Use], a: Rows, b: Rows, fit_of: FitOf) -> Floats:
        result = np.zeros(len(a))
        for block, atoms, inputs in self.by_block(*uses):
            left, right = (Rows(side.matrix[:, atoms], side.constant) for side in (a, b))
            rows, mine, theirs = left.entry_pairs(right)
            pairs = inputs[left.matrix.indices[mine]], inputs[right.matrix.indices[theirs]]
            weights = left.matrix.data[mine] * right.matrix.data[theirs]
            result += np.bincount(rows, weights * block.residual_covariance(fit_of(block), *pairs), len(a))
        return result

    def divergence(self, members: Ints, fit_of: FitOf) -> float:
        positions = self.block_of[members, None] + np.arange(self.unknown.space.width)
        return sum(fit_of(self.blocks[position]).divergence for position in positions.ravel().tolist())

    def deviations(self, block: Block, fit: BlockFit) -> Floats:
        space = cast(Process, block).space
        return np.sqrt(space.kernel.diagonal(space.inputs))
