"""Finite variables that share a distribution which is not listed, and the block that stands for them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import ClassVar

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Conic, Floats, Ints, Mask, Sparse
from maxentdsl.errors import DataError, Span, SpecError, located
from maxentdsl.numerics.graphs.factor_graph import CLIQUE, FactorGraph
from maxentdsl.numerics.graphs.junction_tree import TooWide
from maxentdsl.numerics.graphs.schedule import STORED, TooLarge
from maxentdsl.numerics.graphs.scopes import Scopes
from maxentdsl.numerics.graphs.sum_product import sum_product
from maxentdsl.problem.blocks.conic import ConicForm
from maxentdsl.problem.blocks.graphical.distribution import Distribution
from maxentdsl.problem.blocks.graphical.factorised import Factorised
from maxentdsl.problem.blocks.protocol import BlockFit, Curved
from maxentdsl.problem.terms import Term
from maxentdsl.records import record
from maxentdsl.semantics.layout.cliques import CliqueTables, FiniteVariables
from maxentdsl.semantics.layout.joints import FeatureSet, Joint, place
from maxentdsl.semantics.tuples.splitting import Splitter, is_draw
from maxentdsl.semantics.values import limits
from maxentdsl.semantics.values.array import Axis
from maxentdsl.semantics.values.graph import Lazy, Value
from maxentdsl.semantics.values.text_keys import listing
from maxentdsl.semantics.variables.linearity import meeting
from maxentdsl.semantics.variables.tabulate import restricted

TOO_WIDE = (
    "Sums split: `E[a + b]` joins nothing. If no feature involves more than two variables, "
    "`approximate logdet({})` solves a relaxation instead."
)


@record
class Piece:
    """An expression along an axis, with the variables of each iteration."""

    node: Value
    axis: Axis
    meeting: Ints
    span: Span | None


@dataclass(eq=False)
class Network:
    """A product of tables, summed along a junction tree. A kind of unknown may name a subclass in its place."""

    variables: FiniteVariables
    features: list[FeatureSet] = field(default_factory=list)

    noun: ClassVar[str] = "moment"

    @cached_property
    def name(self) -> str:
        names = [
            [unknown.name]
            if len(members) == unknown.axis.size
            else list(map(unknown.member_name, members[:9].tolist()))
            for unknown, members in self.variables.members.items()
        ]
        return listing([name for each in names for name in each])

    @property
    def nodes(self) -> list[str]:
        """If its variables are the edges of a graph, that graph's nodes."""
        return []

    def names(self, variables: Ints, most: int = 8) -> str:
        return listing([variable.name for variable in self.variables.listed(variables)], most)

    @cached_property
    def feature_pieces(self) -> list[Piece]:
        return [self._piece(each.node, each.axis, each.span, np.zeros(0, int)) for each in self.features]

    @cached_property
    def prior_pieces(self) -> list[Piece]:
        """The terms of the log priors."""
        pieces, splitter = [], Splitter(is_draw)
        for unknown, members in self.variables.members.items():
            for density in unknown.densities:
                own = np.flatnonzero(np.isin(density.members, members))
                log, axis = restricted(density.log, own)
                for term in splitter.terms(splitter.narrowed(log), axis):
                    owners = unknown.first + density.members[own[term.origin]]
                    pieces += [self._piece(term.value, term.axis, density.span, owners)] if term.axis.size else []
        return pieces

    def _piece(self, node: Value, axis: Axis, span: Span | None, owners: Ints) -> Piece:
        """A constant belongs to its `owners`."""
        numbers = meeting(node) if isinstance(node, Lazy) else owners[:, None]
        span = getattr(node, "span", None) or span
        if not np.isin(numbers[numbers >= 0], self.variables.numbers).all():
            raise SpecError("the prior of a variable may depend on that variable alone", span)
        return Piece(node, axis, np.broadcast_to(numbers, (axis.size, numbers.shape[1])), span)

    @cached_property
    def scopes(self) -> Scopes:
        """Of the priors' terms, and then of the features."""
        parts = [self.variables.scopes(each.meeting)[0] for each in (*self.prior_pieces, *self.feature_pieces)]
        return Scopes.joined(parts, self.variables.sizes)

    def require_at_most(self, width: int, cause: str, hint: str | None = None) -> None:
        for piece in (*self.prior_pieces, *self.feature_pieces):
            scopes = self.variables.scopes(piece.meeting)[0]
            if (wide := scopes.variables[scopes.widths > width]).size:
                raise SpecError(f"{cause}, and this involves {self.names(wide[0][wide[0] >= 0])}", piece.span, hint)

    @contextmanager
    def tractable(self, subject: str, hint: str) -> Iterator[None]:
        try:
            yield
        except TooWide as refusal:
            outcomes = math.exp(min(np.log(self.variables.sizes[refusal.clique]).sum(), 700))
            what = f"joint outcomes of {subject}{self.names(refusal.clique)} ({len(refusal.clique)} variables)"
            limits.check(max(round(outcomes), CLIQUE + 1), CLIQUE, what, hint)
        except TooLarge as refusal:
            limits.check(refusal.numbers, STORED, f"numbers in the cliques of {self.name}", hint)

    @cached_property
    def graph(self) -> FactorGraph:
        """A clique past the limit is refused before anything is tabulated."""
        pieces, scopes = [*self.prior_pieces, *self.feature_pieces], self.scopes
        graph = FactorGraph.single(scopes.sizes, scopes.factors(), scopes.cells)
        widest = max(pieces, key=lambda each: (each.meeting.shape[1], len(each.meeting)), default=None)
        hint = TOO_WIDE.format(", ".join(unknown.name for unknown in self.variables.members))
        with located(widest.span if widest else None), self.tractable("the clique ", hint):
            _ = graph.tree, graph.quickest
        return graph

    @property
    def pays(self) -> bool:
        """Whether passing messages is better than listing the outcomes."""
        logs = self.variables.log_outcomes
        if logs <= math.log(limits.LISTED + 0.5):
            return False
        tree = self.graph.tree
        return logs > math.log(min(4 * tree.cells[tree.maximal].sum(), limits.JOINT + 0.5))

    def _tabulated(self, pieces: Sequence[Piece]) -> Iterator[CliqueTables]:
        for piece in pieces:
            with located(piece.span):
                yield self.variables.tables(piece.node, piece.axis, piece.meeting)

    @cached_property
    def log_prior(self) -> Floats:
        """Over all the cells, and not normalised."""
        parts = []
        for piece, table in zip(self.prior_pieces, self._tabulated(self.prior_pieces), strict=True):
            with located(piece.span):
                table.marks.checked()
            parts.append(logs := table.matrix.sum(axis=0))
            if not (finite := logs < np.inf).all():
                at = self._place(table.scopes, int(finite.argmin()))
                raise DataError(f"the prior is not a finite number at {at}", piece.span)
        return np.concatenate([*parts, np.zeros(self.scopes.cells - sum(map(len, parts)))])

    @cached_property
    def rows(self) -> Sparse:
        """The features, over all the cells. Only an impossible cell may have one that is not finite."""
        parts, start = [], sum(self.variables.scopes(each.meeting)[0].cells for each in self.prior_pieces)
        tables = self._tabulated(self.feature_pieces)
        for each, piece, table in zip(self.features, self.feature_pieces, tables, strict=True):
            with located(piece.span):
                table.marks.arranged(itemgetter(each.rows), (), ()).checked()
            own = table.matrix[each.rows]
            if len(bad := np.unique(own.indices[~np.isfinite(own.data)])):
                if len(bad := bad[self._possible[start + bad]]):
                    raise DataError(f"this is not a finite number at {self._place(table.scopes, bad[0])}", piece.span)
                np.nan_to_num(own.data, copy=False, posinf=0, neginf=0)
            parts.append(
                sparse.csr_array((own.data, own.indices + start, own.indptr), (own.shape[0], self.scopes.cells))
            )
            start += table.scopes.cells
        return sparse.vstack([sparse.csr_array((0, self.scopes.cells)), *parts], format="csr")

    @cached_property
    def _possible(self) -> Mask:
        return self.prior.marginals(self.scopes) > 0

    def _place(self, scopes: Scopes, cell: int) -> str:
        scope = scopes.owners[cell]
        joint = Joint(self.variables.listed(scopes.variables[scope, : scopes.widths[scope]]))
        return place(joint.points, cell - scopes.starts[scope])

    @cached_property
    def log_free(self) -> float:
        """The log of the number of outcomes of the variables that have no prior, each of which has the weight 1."""
        free = [~unknown.kind.with_prior(unknown)[members] for unknown, members in self.variables.members.items()]
        return float(np.log(self.variables.sizes[np.concatenate(free)]).sum())

    def normaliser(self, log_total: float) -> float:
        """Given the log of the total of the prior's weights."""
        if log_total == -np.inf:
            raise SpecError(f"the prior of `{self.name}` is zero on its whole domain", self.prior_pieces[0].span)
        return log_total - self.log_free

    @cached_property
    def featureless(self) -> Network:
        return Network(self.variables)

    @cached_property
    def log_total(self) -> float:
        """By which the prior's weights are divided."""
        own = self.featureless
        return own.normaliser(sum_product(own.graph, own.log_prior).log_partitions[0]) if own.prior_pieces else 0.0

    @cached_property
    def prior(self) -> Distribution:
        own = self.featureless
        theta = own.block.start()
        return own.distribution(BlockFit(theta, theta, 0.0))

    @cached_property
    def _factorised(self) -> Factorised:
        """Where the features outnumber the cells, the cells are the moments."""
        block = Factorised(self.name, self.graph, self.log_prior, self.rows, self.log_total)
        if block.size <= self.graph.cells:
            return block
        return replace(block, features=sparse.eye_array(self.graph.cells, format="csr"))

    @property
    def block(self) -> Curved:
        return self._factorised

    @cached_property
    def basis(self) -> tuple[Sparse, Floats]:
        """The features' means, as a matrix times the block's moments plus a constant."""
        count = self.rows.shape[0]
        return sparse.eye_array(count, format="csr") if self.block.size == count else self.rows, np.zeros(count)

    @property
    def terms(self) -> list[Term]:
        """Those that belong to the block."""
        return []

    def distribution(self, fit: BlockFit) -> Distribution:
        return self._factorised.distribution(fit)

    def divergence(self, fit: BlockFit) -> float:
        """From the normalised prior."""
        return fit.divergence + self.log_free

    def conic_cells(self, scopes: Scopes, form: ConicForm) -> Conic | None:
        """The probabilities of some cells in the block's conic form, if it has them."""
        matrix = self._factorised.on_cliques(scopes)
        return None if matrix is None else matrix @ form.probabilities

    def description(self) -> Iterator[str]:
        """For `explain`."""
        tree = self.graph.tree
        cliques = sorted(sorted(tree.clique(number).tolist()) for number in tree.maximal.tolist())
        shown = [f"{{{', '.join(v.name for v in self.variables.listed(np.array(each)))}}}" for each in cliques[:12]]
        largest = f"{tree.widths.max()} variables and {tree.cells.max():,.0f} outcomes"
        yield f"It is a product over {len(cliques):,} cliques of a junction tree, with at most {largest}:"
        yield from (f"  {text}" for text in shown + [f"and {len(cliques) - 12:,} more"] * (len(cliques) > 12))
