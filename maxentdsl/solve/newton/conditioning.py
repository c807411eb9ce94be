"""New coordinates z = T u for Normal and Flat unknowns whose columns are in odd units, off centre or collinear.

A Gram matrix squares the columns' condition number, and loses what tells a timestamp from an intercept. So the Flat
columns are made orthonormal, and the Normal ones orthogonal to those and to each other. The latter is a rotation,
which keeps the prior. A direction of the Flat unknowns that no row sees gets a zero column, and so stays at 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from maxentdsl.arrays import Floats, Mask, staggered
from maxentdsl.numerics.rank import of_columns, of_gram
from maxentdsl.numerics.tolerances import COLUMN_RANK, EPSILON, ROUNDING, ROW_RANK
from maxentdsl.problem.operators.curvature import Curvature
from maxentdsl.problem.operators.stacked import Dense, LinearMap
from maxentdsl.records import record

SUSPECT = 1e-6  # the share of a column's squared length that the others must leave, and the range of a Flat one's
MAX_COLUMNS = 500
MAX_ENTRIES = 50_000_000  # of the dense matrices that the change makes
CHEAP = 1e8  # rows times columns squared, up to which the change is made on any suspicion
BITS = 22  # two factors of so many bits, summed over MAX_COLUMNS, fit in a float


@record
class Change:
    matrix: Floats  # T
    null: Mask  # the coordinates of u that no row sees

    def of_rows(self, rows: LinearMap) -> Dense:
        """rows @ T, in which much cancels. The product of the leading bits is exact (Ozaki's splitting)."""
        entries = rows.array()
        units = _power_of_two(entries)
        left, right = entries / units, self.matrix * units[:, None] * ~self.null
        left_high, right_high = (np.round(each / (u := _power_of_two(each) / 2**BITS)) * u for each in (left, right))
        product = left_high @ right_high + (left_high @ (right - right_high) + (left - left_high) @ right)
        # What is left of a zero by T's own rounding would bound a ray, or an interval of optima, far away.
        noise = np.maximum(EPSILON * (np.abs(left) @ np.abs(right)), ROUNDING * np.abs(product).max(axis=0, initial=0))
        return Dense(np.where(np.abs(product) > noise, product, 0))

    def lower(self, means: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.matrix, means) * ~self.null)


def conditioning(matrices: Sequence[LinearMap], flat: Mask, normal: Mask, weights: Floats | None) -> Change | None:
    """None if the columns will do as they are, or are too many. `weights` are the rows' curvatures, if known."""
    size, count = len(flat), sum(each.shape[0] for each in matrices)
    if not (count and (flat | normal).any() and size <= MAX_COLUMNS and size * count <= MAX_ENTRIES):
        return None
    if weights is not None and not np.isfinite(weights).all():
        return None
    if weights is None and not all(_suspect(each, flat, normal, count * size**2 > CHEAP) for each in _trials(matrices)):
        return None
    entries, change, null = np.vstack([each.array() for each in matrices]), np.eye(size), np.zeros(size, dtype=bool)
    if weights is not None:
        entries *= np.sqrt(np.maximum(weights / (weights.max() or 1), EPSILON))[:, None]
    if flat.any():
        change[np.ix_(flat, flat)], null[flat] = _orthonormalising(entries[:, flat])
    if normal.any():
        basis = Change(change, null).of_rows(Dense(entries)).entries[:, flat]
        explained = np.linalg.lstsq(basis, entries[:, normal])[0] * ~null[flat, None]
        change[np.ix_(flat, normal)] = -change[np.ix_(flat, flat)] @ explained
        rotation, null[normal] = _orthogonalising(entries[:, normal] - basis @ explained, entries[:, normal])
        change[:, normal] @= rotation
    return Change(change, null)


def _trials(matrices: Sequence[LinearMap]) -> Iterator[Sequence[LinearMap]]:
    """The rows, after a sample if that is far smaller: columns that are independent in a sample are so in the whole."""
    size = matrices[0].shape[1]
    wanted = min(20 * size, 4 * size + 200)
    if max(each.shape[0] for each in matrices) > 2 * wanted:
        yield [Dense(each.array(staggered(each.shape[0], 1 + each.shape[0] // wanted))) for each in matrices]
    yield matrices


def _suspect(matrices: Sequence[LinearMap], flat: Mask, normal: Mask, large: bool) -> bool:
    """In a large problem, columns that are exactly dependent are left to the rank of each Hessian."""
    own, count = flat | normal, sum(each.shape[0] for each in matrices)
    gram = sum((each.gram(Curvature(np.ones(each.shape[0]))) for each in matrices), np.diag(normal.astype(float)))
    if not np.isfinite(gram).all():
        return False
    squares = np.where(gram.diagonal() > 0, gram.diagonal(), count)
    units = squares**-0.5
    dependent = of_gram((gram * units * units[:, None])[np.ix_(own, own)], SUSPECT).null()
    if not large:
        return bool(dependent.size or (np.abs(np.log(squares[flat] / count)) > -np.log(SUSPECT)).any())
    direction = np.zeros(len(own))
    direction[own] = dependent @ np.random.default_rng(0).uniform(1, 2, dependent.shape[1])
    left = sum(np.linalg.norm(each.matvec(units * direction)) for each in matrices)
    return bool(left > ROW_RANK * np.linalg.norm(direction))


def _orthonormalising(columns: Floats) -> tuple[Floats, Mask]:
    """T, whose last columns span the null space. The others are orthogonal to it, so that z has the least norm."""
    units = 1 / _power_of_two(columns)
    balanced = columns * units
    balanced /= _power_of_two(balanced.T)[:, None]  # the rank must not depend on the units of the rows
    lengths = np.where(balanced.any(axis=0), np.linalg.norm(balanced, axis=0), 1)
    rank = of_columns(balanced / lengths)
    count, null = len(rank.basic), rank.null() * (units / lengths)[:, None]
    seen = np.zeros((len(units), count))
    if count:
        triangle = qr((columns * units)[:, rank.basic], mode="raw", check_finite=False)[1]
        np.fill_diagonal(triangle, np.where(np.abs(triangle.diagonal()) > COLUMN_RANK, triangle.diagonal(), 1))
        seen[rank.basic] = units[rank.basic, None] * solve_triangular(triangle, np.sqrt(len(columns)) * np.eye(count))
    null /= np.linalg.norm(null, axis=0)
    return np.hstack([seen - null @ np.linalg.lstsq(null, seen)[0], null]), np.arange(len(units)) >= count


def _orthogonalising(columns: Floats, originals: Floats) -> tuple[Floats, Mask]:
    """An orthogonal T, whose first columns span the null space.

    The rounding of a large column can pass for a small one. So the rank is found in each column's own units, and the
    rest is rotated by Jacobi's method, which is accurate whatever the units.
    """
    lengths = np.where(originals.any(axis=0), np.linalg.norm(originals, axis=0), 1)
    rank, size = of_columns(columns / lengths), len(lengths)
    order, count = np.concatenate([rank.others, rank.basic]), len(rank.others)
    rotation = np.eye(size)
    rotation[order] = qr((rank.null() / lengths[:, None])[order])[0] if count else rotation.copy()
    if count < size:
        rotation[:, count:] @= lapack.dgejsv(columns @ rotation[:, count:], joba=0, jobu=3, jobv=0, jobr=0, jobp=1)[2]
    return rotation, np.arange(size) < count


def _power_of_two(matrix: Floats) -> Floats:
    """Just above the largest entry of each column. Dividing by it is exact."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.abs(matrix).max(axis=0, initial=0))[1]))
