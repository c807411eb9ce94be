"""Indicators as codes, against the same matrix written out."""

import numpy as np
import pytest
from scipy import sparse

from maxentdsl.problem.operators import indicators
from maxentdsl.problem.operators.features import Features
from maxentdsl.problem.operators.indicators import Indicators, Layer, stack


def margins(sizes, outcomes):
    """Each with a level that no feature has and one that two have, and the matrices that they stand for."""
    random = np.random.default_rng(0)
    for size in sizes:
        codes, wanted = random.integers(size, size=outcomes, dtype=np.int32), np.r_[1:size, size - 1]
        loadings = sparse.csr_array(wanted[:, None] == np.arange(size), dtype=float)
        yield Indicators([Layer(codes, loadings)]), (wanted[:, None] == codes).astype(float)


@pytest.mark.parametrize("sizes", [(3,), (2, 3, 4, 5), (2, 3, 150, 200), (2,) * (indicators.MOST_LAYERS + 1)])
def test_products(sizes):
    parts, written = zip(*margins(sizes, 2000), strict=True)
    matrix, full = stack([*parts, parts[0]]), np.vstack([*written, written[0]])
    random = np.random.default_rng(1)
    theta, weights = random.normal(size=(len(full), 2)), random.random((2000, 2))
    for form in (matrix, matrix.tocsr()):
        np.testing.assert_array_equal(form.toarray(), full)
    np.testing.assert_array_equal(matrix[[2, 0]][:, 5:50].toarray(), full[[2, 0], 5:50])
    for columns in (0, slice(None)):
        np.testing.assert_allclose(matrix @ weights[:, columns], full @ weights[:, columns])
        np.testing.assert_allclose(theta[:, columns].T @ matrix, theta[:, columns].T @ full)

    dense = random.normal(size=(2, 2000))
    centred = np.vstack([dense - 1, full])
    gram = Features(dense, matrix).gram(weights[:, 0], np.ones(len(centred)))
    np.testing.assert_allclose(gram, centred * weights[:, 0] @ centred.T, atol=1e-10)
