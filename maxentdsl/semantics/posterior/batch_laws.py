"""The distributions of a batched family, read all at once or one member at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from maxentdsl.arrays import Floats
from maxentdsl.errors import MaxentError
from maxentdsl.problem.blocks.tabulated.batch import TabulatedBatch, sums_of
from maxentdsl.problem.blocks.tabulated.outcomes import LocalShards, Shards
from maxentdsl.records import record
from maxentdsl.semantics.layout.batches import Domains, variants
from maxentdsl.semantics.layout.joints import Joint
from maxentdsl.semantics.posterior.laws import Law
from maxentdsl.semantics.values.array import Array, count, sizes
from maxentdsl.semantics.values.graph import Lazy, dims_of
from maxentdsl.semantics.variables.linearity import meeting
from maxentdsl.semantics.variables.tabulate import restricted
from maxentdsl.semantics.variables.unknowns import Unknown, leaf_arrays, leaves

PRODUCTS = 10**10  # the most multiplications for the means of all the functions under all the members


@record
class BatchLaw:
    domains: Domains
    block: TabulatedBatch
    theta: Floats
    state: Mapping[str, Floats]

    @staticmethod
    def of_prior(unknown: Unknown) -> BatchLaw | None:
        with suppress(MaxentError):
            if (domains := Domains.of(unknown)) and (block := domains.block(np.zeros((1, 0, domains.places.shape[1])))):
                return BatchLaw(domains, block, block.start(), block.state(block.start()))
        return None

    @cached_property
    def masses(self) -> tuple[Floats, Floats]:
        """By member and outcome, with each member's total."""
        masses = self.block.masses(self.theta, self.state)
        return masses, masses.sum(axis=1)

    def member(self, joint: Joint) -> Law:
        return MemberLaw(joint, *self.block.member_fit(joint.variables[0].member, self.theta, self.state), self)

    def means(self, node: Lazy) -> Array | None:
        """Of a function of one member in each iteration. None leaves it to the members, as when it has a fault."""
        numbers, dims = meeting(node), dims_of(node)
        if numbers.shape[1] != 1 or not numbers.size or any(leaf_arrays(leaf)[0].faults for leaf in leaves(node)):
            return None
        first, which = variants(node, np.arange(count(node.axes)))
        shape, (masses, totals) = tuple(dim.size for dim in dims), self.masses
        rows = len(first) * math.prod(shape)
        if rows * masses.size > PRODUCTS or rows * len(masses) > PRODUCTS / 100:
            return None
        if not (found := self.domains.table(*restricted(node, first), rows)):
            return None
        means = (sums_of(masses, found[0]) / totals[:, None]).reshape(len(masses), len(first), *shape)
        members = numbers[:, 0] - self.domains.unknown.first
        return Array(means[members, which].reshape(sizes(node.axes) + shape), node.axes, dims)


@record
class MemberLaw(Law):
    batch: BatchLaw

    @cached_property
    def shards(self) -> Shards[Floats]:
        member, (masses, totals) = self.joint.variables[0].member, self.batch.masses
        return LocalShards([masses[member, : self.joint.shape[0]] / totals[member]])
