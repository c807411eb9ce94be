import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import maxentdsl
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


@pytest.fixture
def two_threads():
    """Set by a thread that has ended, so that any other may set them."""

    def set_from_elsewhere(limits):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpool_limits, limits, "blas").result()

    before = max(blas_threads())
    set_from_elsewhere(2)
    yield blas_threads()
    set_from_elsewhere(before)


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_overlapping_solves_give_blas_its_threads_back(first_to_end, two_threads):
    """Both threads outlive their solves, as those of a server's pool do."""
    solves = [blas_for(), blas_for()]
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        threads = [one, other]
        for k in (0, 1):
            threads[k].submit(solves[k].__enter__).result()
        assert blas_threads() == {1}
        for k in (first_to_end, 1 - first_to_end):
            threads[k].submit(solves[k].__exit__, None, None, None).result()
        assert blas_threads() == two_threads
        with threadpool_limits(1, "blas"):  # and neither has kept the right to set them
            assert blas_threads() == {1}


def test_a_limit_that_ends_during_a_solve_is_not_put_back(two_threads):
    with ThreadPoolExecutor(1) as pool:
        with threadpool_limits(1, "blas"):
            pool.submit((solve := blas_for()).__enter__).result()
        pool.submit(solve.__exit__, None, None, None).result()
    assert blas_threads() == two_threads


def test_nothing_saves_and_restores_the_warning_filters():
    """They belong to the process, so two threads that did would restore each other's."""
    files = Path(maxentdsl.__file__).parent.rglob("*.py")
    assert [file.name for file in files if "catch_warnings(" in file.read_text("utf-8")] == []
