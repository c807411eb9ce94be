import numpy as np
import pytest
from scipy import sparse

from maxentdsl.problem.operators import design


@pytest.mark.parametrize("rows", [3, 57])
def test_a_sparse_basis_in_bands_has_the_same_products(rows, monkeypatch):
    monkeypatch.setattr(design, "SHARED_ENTRIES", 1)
    rng = np.random.default_rng(0)
    mix, basis = (rng.normal(size=shape) * (rng.random(shape) < 0.4) for shape in ((20, rows), (rows, 11)))
    own, x, y = design.Design(sparse.csr_array(mix), sparse.csr_array(basis)), rng.normal(size=11), rng.normal(size=20)
    assert own._bands
    assert own.matvec(x) == pytest.approx(mix @ basis @ x)
    assert own.rmatvec(y) == pytest.approx(y @ mix @ basis)
