"""A vector or matrix of reals whose first and second moments are constrained, so that it ends Normal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, Ints
from maxentdsl.errors import SpecError
from maxentdsl.problem.blocks.gaussian import Gaussian
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Spread
from maxentdsl.records import record
from maxentdsl.semantics.affine.atoms import Atoms, Use
from maxentdsl.semantics.affine.leaves import embedded
from maxentdsl.semantics.affine.linearise import Lineariser, Place, components_summed, product_factors
from maxentdsl.semantics.affine.rows import Affine, Rows, aligned
from maxentdsl.semantics.kinds.derivation import SolutionFactor
from maxentdsl.semantics.layout.homes import CurvedHome, FitOf, Home, Loadings
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Array
from maxentdsl.semantics.values.graph import Lazy, Value
from maxentdsl.semantics.values.text_keys import distinct_codes
from maxentdsl.semantics.variables.unknowns import Kind, Unknown, leaf_arrays


@record
class NormalPrior:
    """A member is centre + sd * z or centre + root @ z. `centre` and `sd` have one column, or one a component."""

    centre: Floats
    sd: Floats
    root: Floats | None = None


def unwhitened(leaf: Lazy, prior: NormalPrior | None, atoms: Atoms, width: int) -> Affine:
    """A leaf in terms of z, which is the first of each member's `width` moments."""
    unknown, member = leaf.options["unknown"], leaf_arrays(leaf)[0]
    start, size = atoms.coordinates(unknown, width), unknown.space.size
    members, which = distinct_codes(member.data, unknown.axis.size)
    rows = Rows(embedded(unknown, start + members * width, atoms.size), np.zeros(len(members) * size))
    if prior:
        if prior.root is not None:
            roots = sparse.bsr_array((prior.root[members], np.arange(len(members)), np.arange(len(members) + 1)))
            rows = Rows(roots.tocsr() @ rows.matrix, rows.constant)
        centre, sd = (np.broadcast_to(each[members], (len(members), size)).ravel() for each in (prior.centre, prior.sd))
        rows = (rows * sd).shifted(centre)
    shape = member.data.shape + tuple(dim.size for dim in unknown.space.dims)
    ids = (which.reshape(-1, 1) * size + np.arange(size)).reshape(shape)
    return Affine(Array(ids, member.axes, unknown.space.dims).inheriting(member), rows)


def quadratic_factors(unknown: Unknown, node: Lazy) -> tuple[Value, Value]:
    if (factors := product_factors(node)) is None:
        raise SpecError(f"only the first and second moments of `{unknown.name}` can be constrained")
    limits.check(unknown.space.width, limits.SECOND_ORDER, "components with second moments")
    return factors


@record
class GaussianKind(Kind):
    """A member's moments are its whitened coordinates z, and then z_i z_j for i <= j."""

    prior: NormalPrior | None = None

    normal = True

    def linearise(self, leaf: Lazy, atoms: Atoms) -> Affine:
        width = leaf.options["unknown"].space.width
        return unwhitened(leaf, self.prior, atoms, width * (width + 3) // 2)

    def nonlinear(self, unknown: Unknown, node: Lazy, linearise: Lineariser) -> Affine:
        """(a . z + a0) (b . z + b0), in the first and second moments of z."""
        left, right = (linearise(factor, Place.EXPECTATION) for factor in quadratic_factors(unknown, node))
        template, ids = aligned([left.ids, right.ids])
        a, b, width = left.at(ids[0]), right.at(ids[1]), unknown.space.width
        moments = width * (width + 3) // 2
        start = linearise.atoms.coordinates(unknown, moments)
        rows, mine, theirs = a.entry_pairs(b)
        members, at = np.divmod(np.array([a.matrix.indices[mine], b.matrix.indices[theirs]]) - start, moments)
        low, high = at.min(0), at.max(0)
        if (members[0] != members[1]).any():
            raise SpecError(f"this multiplies two different members of `{unknown.name}`, which is outside the language")
        if (high >= width).any():
            raise SpecError(f"only the first and second moments of `{unknown.name}` can be constrained")
        columns = start + members[0] * moments + width + low * (2 * width - low - 1) // 2 + high
        entries = (a.matrix.data[mine] * b.matrix.data[theirs], (rows, columns))
        squares = Rows(sparse.csr_array(entries, shape=(len(a), linearise.atoms.size)), -a.constant * b.constant)
        result = Affine.shaped(template, squares + a * b.constant + b * a.constant)
        return components_summed(result) if node.operation.over else result

    def home(self, unknown: Unknown, uses: Sequence[Use], parts: Ints) -> Home:
        width = unknown.space.width
        prior = (np.zeros(width), np.eye(width)) if self.prior else None
        return GaussianHome.of_each(unknown, parts, lambda member: Gaussian(unknown.member_name(member), width, prior))

    def derivation(self, factor: SolutionFactor) -> Iterator[str]:
        unknown, part = factor.unknowns[0], factor.part
        name, each = unknown.name, " of each member" * bool(unknown.keys)
        yield f"{part}{each} is quadratic: c + dot(h, {name}) + dot({name}, dot(Q, {name})) / 2"
        if self.prior:
            yield "A = inverse(cov) - Q and g = inverse(cov) mean + h, with the prior's mean and cov"
            rest = "- (mean' inverse(cov) mean + logdet(cov)) / 2"
        else:
            yield "A = -Q and g = h. With no prior, minus the entropy stands for KL."
            rest = f"+ {unknown.space.width} * log(2 * pi) / 2"
        yield f"P({name}) = Normal(information = g, precision = A)"
        yield f"{factor.log_z} = c + (g' inverse(A) g - logdet(A)) / 2 {rest}{', summed over members' * bool(each)}"
        factor.condition = f"the precision A of {name} is positive definite"


class GaussianHome(CurvedHome):
    blocks: Sequence[Gaussian]

    def require_prior(self) -> None:
        if self.blocks[0].prior is None:
            raise SpecError(f"`{self.unknown.name}` has no proper prior, so it has no prior expectations")

    def loadings(self, use: Use, fit_of: FitOf) -> Iterator[Loadings]:
        return (replace(each, rows=each.rows[:, : self.unknown.space.width]) for each in super().loadings(use, fit_of))

    def spread(self, block: Block, fit_of: FitOf, curvature: Callable[[Block], Spread | None]) -> Spread:
        root = np.linalg.cholesky(cast(Gaussian, block).distribution(fit_of(block).theta)[1])
        return Spread((block,), len(root), lambda loadings: loadings @ root)

    def divergence(self, members: Ints, fit_of: FitOf) -> float:
        if self.blocks[0].prior is None:
            raise SpecError(f"`{self.unknown.name}` has no prior, and no uniform distribution exists on its domain")
        return super().divergence(members, fit_of)
