import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from maxentdsl.threads import blas_for, in_parallel


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def _libraries_loaded():
    with blas_for():
        pass


@pytest.mark.parametrize("allowed", [1, 2])
def test_a_pass_keeps_its_order_and_the_users_limit(allowed):
    with threadpool_limits(allowed, "blas"):
        results = in_parallel(lambda piece: (piece, threading.get_ident()), range(40))
        assert [piece for piece, _ in results] == list(range(40))
        assert len({thread for _, thread in results}) == max(blas_threads())


def test_blas_gets_its_threads_back_after_a_fault():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with blas_for():
            assert blas_threads() == {1}
        with pytest.raises(ZeroDivisionError):
            in_parallel(lambda piece: 1 / piece, range(39, -1, -1))
        assert blas_threads() == before
