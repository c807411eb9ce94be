"""Laplace's approximation to the posterior of Normal and Flat unknowns, from the objective's Hessian at the fit."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np
from scipy import sparse

from maxentdsl.arrays import Floats, as_dense
from maxentdsl.errors import Inaccurate, SpecError
from maxentdsl.numerics import conjugate_gradients as cg
from maxentdsl.numerics.determinants import pivots, too_many
from maxentdsl.numerics.rank import Whitening
from maxentdsl.numerics.tolerances import GRAM_RANK, NEWTON_TARGET, NULL_ENTRY, TRUSTED_PIVOT, WELL_CONDITIONED
from maxentdsl.problem.blocks.protocol import Block
from maxentdsl.problem.fit import Fit, Spread
from maxentdsl.problem.operators.gram import Gram
from maxentdsl.problem.operators.stacked import Dense
from maxentdsl.problem.terms import Problem, Term
from maxentdsl.records import record
from maxentdsl.solve.curves.expansion import straightened
from maxentdsl.solve.newton.conditioning import MAX_ENTRIES
from maxentdsl.solve.newton.method import DENSE
from maxentdsl.solve.newton.primal import jacobi
from maxentdsl.solve.newton.system import System
from maxentdsl.solve.presolve.chain import in_features
from maxentdsl.solve.presolve.parts import Part, split
from maxentdsl.threads import blas_for

WIDE = 1000  # coordinates, from which a sparse factor is sought
SOLVED = 10**8  # the most entries of the designs, times the variances that are solved for one at a time
ROUNDS = 3  # of whitening, each of which gains a factor of a million or more in the condition of the columns


def covariance(problem: Problem, fit: Fit, block: Block) -> Spread | None:
    """The Normal and Process blocks of the part that holds `block`, and the covariance of their whitened coordinates.

    None if there is no likelihood.
    """
    problem, fit = straightened(problem, fit)
    part = next(part for part in split(problem) if block in part.problem.blocks)
    return Hessian.of(part, fit).spread() if part.problem.observed else None


@record
class Hessian:
    """That of the priors, the likelihoods and the quadratic softenings, in the coordinates of `system`."""

    blocks: tuple[Block, ...]
    system: System
    gram: Gram

    @staticmethod
    def of(part: Part, fit: Fit) -> Hessian:
        blocks: tuple[Block, ...] = tuple(each for each in part.problem.blocks if each.mean_only)
        curvatures = {}
        for term, (source, rows) in part.sources.items():
            if (curvature := term.cost.curvature(fit.values[source][rows], fit.multipliers[source][rows])) is not None:
                designs = {each: term.designs[each] for each in blocks if each in term.designs}
                curvatures[Term(term.origin, designs, term.offset, term.cost)] = curvature
        reduction = in_features(Problem(blocks, tuple(curvatures)), fit.blocks)
        system = System(reduction.problem)
        weighted = [(system.rows_of(term), curvatures[original]) for term, original in reduction.terms.items()]
        return Hessian(blocks, system, Gram(system.normal.astype(float), weighted))

    def spread(self) -> Spread:
        blocks, size = self.blocks, self.system.size
        if size > WIDE and (root := self.gram.root) is not None:
            return Spread(blocks, size, lambda loadings: loadings @ root)
        if size > DENSE:
            return Spread(blocks, size, partial(_solved, self.gram), whole=True)
        steps, change = self.whitenings(), self.system.change.matrix if self.system.change else None

        def dense_root(loadings: Floats) -> Floats:
            with blas_for(loadings.shape[0] * size**2):
                return _white(steps, as_dense(loadings) if change is None else as_dense(loadings) @ change)

        null = steps[0].null
        loose = np.where(np.abs(null / steps[0].units[:, None]) > NULL_ENTRY, null, 0)
        return Spread(blocks, size, dense_root, loose if change is None else change @ loose)

    def log_determinant(self) -> float:
        """In the blocks' own coordinates."""
        size, change = self.system.size, self.system.change
        if size > WIDE and (entries := self.gram.entries()) is not None:
            found = pivots(entries)
            if found.min() > (TRUSTED_PIVOT if size <= DENSE else GRAM_RANK * np.sqrt(size)):
                return float(np.log(found).sum() + np.log(entries.diagonal()).sum())
            if size > DENSE:
                return -np.inf
        if size > DENSE:
            raise too_many(size)
        total = sum(step.log_determinant for step in self.whitenings())
        return total - 2 * float(np.linalg.slogdet(change.matrix)[1]) if change else total

    def whitenings(self) -> list[Whitening]:
        """H = diag(not flat) + sum of A' W A squares the condition of the columns, and so may keep no digit.

        So the columns are whitened by its factor and H is formed again: the QR factorisation by repeated Cholesky.
        """
        flat, rows = self.system.flat, self.gram.rows
        entries = len(flat) * sum(matrix.shape[0] for matrix, _ in rows)
        with blas_for((entries + len(flat) ** 2) * len(flat)):
            hessian = sum((matrix.gram(weights) for matrix, weights in rows), np.diag((~flat).astype(float)))
            steps = [Whitening(hessian, flat)]
            while entries <= MAX_ENTRIES and len(steps) < ROUNDS and steps[-1].least_pivot < WELL_CONDITIONED:
                prior = _white(steps, np.eye(len(flat))[~flat])
                grams = (Dense(_white(steps, each.array())).gram(weights) for each, weights in rows)
                steps.append(Whitening(sum(grams, prior.T @ prior), np.zeros(prior.shape[1], bool)))
        return steps


def _white(steps: list[Whitening], loadings: Floats) -> Floats:
    return reduce(lambda done, step: step.whiten(done), steps, loadings)


def _solved(gram: Gram, loadings: Floats) -> Floats:
    """Each row times the inverse Hessian, by conjugate gradients."""
    work = len(gram.prior) + sum(matrix.stored for matrix, _ in gram.rows)
    if (count := loadings.shape[0]) > (most := max(SOLVED // work, 10)):
        cause = (
            f"among {len(gram.prior):,} correlated unknowns each variance takes a solve, and this asks for {count:,}"
        )
        raise SpecError(f"{cause}; the limit here is {most:,}", hint="Ask for those that you need.")
    rows, precondition, result = sparse.csr_array(loadings), jacobi(gram), np.empty(loadings.shape)
    try:
        for k in range(count):
            times = cg.rationed(gram.times, np.inf, cg.PRODUCTS)
            result[k] = cg.preconditioned(times, rows[[k]].toarray()[0], precondition, NEWTON_TARGET)
    except (cg.Singular, cg.Exhausted):
        cause = "the observations do not determine the unknowns well enough in every direction to give this variance"
        raise Inaccurate(cause, hint="Ask for a difference, or use a Normal prior in place of Flat.") from None
    return result
