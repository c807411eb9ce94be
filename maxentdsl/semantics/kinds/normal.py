"""An unknown with a Normal or Flat prior, of which only the mean enters the problem."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import Span, SpecError
from maxentdsl.problem.blocks.protocol import Block, BlockFit, NormalMean
from maxentdsl.problem.fit import Spread
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Projections, Use, grouped
from maxentdsl.semantics.affine.linearise import KindChanged, Lineariser
from maxentdsl.semantics.affine.rows import Affine, Rows, sound
from maxentdsl.semantics.kinds.declaring import DeclaredPrior, Members, on_whole_space, require_all_members
from maxentdsl.semantics.kinds.derivation import SolutionFactor
from maxentdsl.semantics.kinds.gaussian import GaussianKind, NormalPrior, quadratic_factors, unwhitened
from maxentdsl.semantics.kinds.tabulated import TabulatedKind
from maxentdsl.semantics.layout.homes import FitOf, Home
from maxentdsl.semantics.values.array import Array, count, enumerated, union
from maxentdsl.semantics.values.graph import Lazy
from maxentdsl.semantics.values.pointwise import by_label
from maxentdsl.semantics.values.sparse_data import as_table
from maxentdsl.semantics.values.text_keys import numeric
from maxentdsl.semantics.variables.unknowns import Kind, Unknown, leaf_arrays
from maxentdsl.syntax.formulas import atom, subscripted

MANY = 32  # members of a family in one part, beyond which they share a block


class FlatPrior(DeclaredPrior):
    def declare(self, unknown: Unknown, members: Members, chosen: Ints, span: Span) -> None:
        if not on_whole_space(unknown):
            hint = "With no prior a domain is uniform; to bound a Flat unknown, constrain its mean."
            raise SpecError("`Flat` needs `reals`, `reals(d)` or `symmetric(d)` as its domain", hint=hint)
        require_all_members(unknown, chosen)
        unknown.kind = flat_kind(len(chosen))


def flat_kind(members: int) -> NormalKind:
    return NormalKind(NormalPrior(np.zeros((members, 1)), np.ones((members, 1))), flat=True)


def declare_normal(unknown: Unknown, order: Ints, mean: Floats, sd: Floats, root: Floats | None) -> None:
    dims = unknown.space.dims
    if mean.shape[1] not in (1, unknown.space.size) or (
        root is not None and (len(dims) != 1 or root.shape[1] != dims[0].size)
    ):
        raise SpecError(f"this prior has {mean.shape[1]} components, and `{unknown.name}` has {unknown.space.size}")
    if len(dims) == 2 and mean.shape[1] > 1:
        matrices = np.stack([mean, sd]).reshape(2, -1, dims[0].size, dims[0].size)
        if not np.allclose(matrices, matrices.swapaxes(2, 3)):
            raise SpecError(f"`{unknown.name}` is symmetric, so its prior's mean and sd must be too")
    unknown.kind = NormalKind(NormalPrior(mean[order], sd[order], None if root is None else root[order]))


@record
class NormalKind(Kind):
    """It becomes tabulated, or if it is no number Gaussian, once a constraint needs more than its mean."""

    prior: NormalPrior
    flat: bool = False

    linear = normal = has_prior = batched = True

    def as_table(self, unknown: Unknown) -> Kind | None:
        return None if self.flat or unknown.space.dims else TabulatedKind()

    def linearise(self, leaf: Lazy, atoms: Atoms) -> Affine:
        return unwhitened(leaf, self.prior, atoms, leaf.options["unknown"].space.width)

    def projected(self, leaf: Lazy, features: Array, atoms: Atoms) -> Affine | None:
        """The features stay one table, if the prior is centred and its components have one sd."""
        unknown, member, prior = leaf.options["unknown"], leaf_arrays(leaf)[0], self.prior
        if prior.root is not None or prior.sd.shape[1] > 1 or prior.centre.any():
            return None
        features = by_label(numeric(features), 0, unknown.space.dims[0])
        axes = union(features.axes, member.axes)
        members, (table, row_of) = member.flat(axes), as_table(sound(features), count(features.axes))
        start = atoms.add(Projections(unknown, members, row_of[enumerated(features.axes).flat(axes)], table))
        rows = Rows.of_atoms(start + np.arange(len(members)), prior.sd[members, 0])
        return Affine.shaped(enumerated(axes).inheriting(member, features), rows)

    def nonlinear(self, unknown: Unknown, node: Lazy, linearise: Lineariser) -> Affine:
        if self.flat:
            raise SpecError(f"`{unknown.name}` is Flat, so it has only a mean, and this needs more")
        quadratic_factors(unknown, node)
        unknown.kind = GaussianKind(self.prior)
        raise KindChanged

    def home(self, unknown: Unknown, uses: Sequence[Use], parts: Ints) -> Home:
        blocks: list[Block] = []
        width, (block_of, offset) = unknown.space.width, np.zeros((2, len(parts)), int)
        volume = (width - unknown.space.size) * float(np.log(2)) / 2  # each entry off the diagonal stands twice
        for _, members in grouped(parts):
            if len(members) > MANY:
                block_of[members], offset[members] = len(blocks), np.arange(len(members)) * width
                name = partial(_member_name, unknown, members)
                blocks.append(NormalMean(unknown.name, width * len(members), self.flat, name, volume * len(members)))
            else:
                block_of[members] = len(blocks) + np.arange(len(members))
                blocks += [
                    NormalMean(unknown.member_name(member), width, self.flat, None, volume) for member in members
                ]
        return NormalHome(unknown, blocks, block_of, offset, self.flat)

    def derivation(self, factor: SolutionFactor) -> Iterator[str]:
        unknown, indices = factor.unknowns[0], factor.indices
        prior, rank = self.prior, len(unknown.space.dims)
        member, theta = subscripted(unknown.name, indices), subscripted(f"theta_{unknown.name}", indices)
        spelt = factor.coefficient() or f"the coefficient of {member} in S"
        yield f"{theta} = {spelt}{', made symmetric' * (rank == 2)}"
        if self.flat:
            factor.log_z, factor.condition = None, f"{theta} == 0" + f" for every {', '.join(indices)}" * bool(indices)
            yield f"Z is finite only if {theta} is 0, and E[{member}] is the multiplier of that condition"
            return
        inner = ("{} * {}", "dot({}, {})", "sum(sum({} * {}))")[rank].format
        if prior.root is not None:
            spread, shift = "cov", f"dot(cov, {theta})"
        else:
            spread = f"{prior.sd.flat[0]:.7g}" if np.ptp(prior.sd) == 0 else "sd"
            shift = theta if spread == "1" else f"{atom(spread)}^2 * {theta}"
        square = inner(theta, shift) if rank else f"{shift}^2"
        centred = not prior.centre.any()
        mean = shift if centred else f"mean + {shift}"
        log_z = ("" if centred else f"{inner('mean', theta)} + ") + f"{square} / 2"
        yield f"P({member}) = Normal({mean}, {'cov = ' * (spread == 'cov')}{spread})"
        yield factor.log_z_is(log_z)
        if named := [spread] * spread.isalpha() + ["mean"] * (not centred):
            yield f"with the prior's {' and '.join(named)}"


def _member_name(unknown: Unknown, members: Ints, coordinate: int) -> str:
    return unknown.member_name(members[coordinate // unknown.space.width])


@dataclass(eq=False)
class NormalHome(Home):
    flat: bool

    noun = "mean"

    def require_prior(self) -> None:
        if self.flat:
            raise SpecError(f"`{self.unknown.name}` has no proper prior, so it has no prior expectations")

    def spread(self, block: Block, fit_of: FitOf, curvature: Callable[[Block], Spread | None]) -> Spread | None:
        if (found := curvature(block)) is None and self.flat:
            raise SpecError(f"`{block.name}` is Flat and nothing observes it, so only its mean is determined")
        return found

    def divergence(self, members: Ints, fit_of: FitOf) -> float:
        columns = self.offset[members, None] + np.arange(self.unknown.space.width)
        whitened = (fit_of(self.blocks[k]).mean[columns[at]] for k, at in grouped(self.block_of[members]))
        return 0.0 if self.flat else sum(float(np.sum(each**2)) for each in whitened) / 2

    def deviations(self, block: Block, fit: BlockFit) -> float:
        return float(not self.flat)
