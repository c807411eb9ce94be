"""Who gets the cores: BLAS for large factorisations, and threads of our own for passes over chunks.

After each call a BLAS thread spins for milliseconds, and numpy and scipy have a set each. Between many small calls
they take the cores from one another, and from our threads.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

Piece = TypeVar("Piece")
Result = TypeVar("Result")

LARGE = 1e9  # multiplications in one call, from which BLAS gains by its threads
CHUNK = 1 << 17  # entries that stay in the processor's cache
SHARED_FROM = 10  # pieces


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (so that its BLAS is found too)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Thread(threading.local):
    sharing = False  # whether it is one of several in a pass


_THREAD, _OWNER = _Thread(), threading.RLock()
_ALLOWED: dict[Any, int] = {}  # the user's limit for each library, while a thread holds `_OWNER`


@contextmanager
def blas_for(work: float = 0) -> Iterator[None]:
    """BLAS with the threads that suit calls of so many multiplications.

    A limit holds for the process or for one thread, by library, and only the thread that set it can restore it. So
    of overlapping solves one sets the limits, and the others leave them alone.
    """
    with ExitStack() as stack:
        if _OWNER.acquire(blocking=False):
            stack.callback(_OWNER.release)
            if not _ALLOWED:
                _ALLOWED.update({library: library.num_threads for library in _controller().lib_controllers})
                stack.callback(_ALLOWED.clear)
            for library, allowed in _ALLOWED.items():
                if library.num_threads != (wanted := 1 if work < LARGE else allowed):
                    stack.enter_context(_controller().select(filepath=library.filepath).limit(limits=wanted))
        yield


def chunks(length: int, width: int, least: int | None = None) -> list[slice]:
    """Slices of the long side of a matrix. By default each is long enough for its Gram matrix to be quick."""
    step = max(least or max(1024, 4 * width), CHUNK // max(width, 1))
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def in_shares(function: Callable[[Sequence[Piece]], Result], pieces: Sequence[Piece]) -> list[Result]:
    """The function of each thread's run of the pieces, on as many threads as the user allows BLAS."""

    def run(share: Sequence[Piece]) -> Result:
        outer, _THREAD.sharing = _THREAD.sharing, _THREAD.sharing or len(share) < len(pieces)
        try:
            with np.errstate(all="ignore"):
                return function(share)
        finally:
            _THREAD.sharing = outer

    if len(pieces) < SHARED_FROM or _THREAD.sharing:
        return [run(pieces)]
    with blas_for():
        count = min(len(pieces), max(list(_ALLOWED.values()), default=1))  # SCS brings a BLAS that has one thread
        first, *others = (pieces[len(pieces) * k // count : len(pieces) * (k + 1) // count] for k in range(count))
        with ThreadPoolExecutor(count) as pool:
            pending = pool.map(run, others)
            return [run(first), *pending]


def in_parallel(function: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """The function of each piece, in order."""
    return [result for share in in_shares(lambda share: list(map(function, share)), pieces) for result in share]
