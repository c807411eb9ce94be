"""What a job is, and how one side of it is measured in a process of its own."""

import ctypes
import gc
import math
import multiprocessing
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")
Side = Callable[[Any], Callable[[], Any]]  # takes the data, does what is not timed, and returns what is
PATIENCE = 6.0  # seconds after which a side is not run again


class Score(NamedTuple):
    """An answer, judged in numpy by the same code for both sides."""

    objective: float
    miss: float = 0.0  # of the hard constraints, where there are some


@dataclass(frozen=True)
class Job:
    name: str
    title: str
    rows: int
    data: Callable[[int], Any]  # seeded, for a number of rows
    score: Callable[[Any, Any], Score]  # of the data and an answer
    ours: Side
    peers: Mapping[str, Side] = field(default_factory=dict)  # one tool's methods: the fastest right one counts
    target: float = 1.0  # the least speed-up that we aim for
    tolerance: float = 1e-6  # on the miss and the relative difference of the objectives
    grows: bool = True  # whether its cost should be linear in the rows


class Process(NamedTuple):
    """The answer of a side that ran a whole process, whose memory then counts in place of its caller's."""

    answer: Any
    megabytes: float


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    score: Score


def apart(work: Callable[..., Result], *arguments: Any) -> Result:
    """Do the work in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measure(job: Job, side: Side, rows: int, repeats: int) -> Measurement:
    return apart(_measure, job, side, rows, repeats)


def _measure(job: Job, side: Side, rows: int, repeats: int) -> Measurement:
    side(job.data(min(rows, max(100, job.rows // 50))))()  # a small run pays for the imports
    data = job.data(rows)
    run = side(data)
    before = _reset_peak()
    seconds, answer = timed(run)
    times, megabytes = [seconds], _status("VmHWM") - before
    if isinstance(answer, Process):
        answer, megabytes = answer
    while len(times) < repeats and sum(times) < PATIENCE:
        times.append(timed(run)[0])
    return Measurement(min(times), megabytes, job.score(data, answer))


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    answer = run()
    return time.perf_counter() - start, answer


def _reset_peak() -> float:
    """Hand freed memory back, restart the kernel's record of the peak, and return the megabytes now resident."""
    if sys.platform == "linux":
        gc.collect()
        if "pyarrow" in sys.modules:
            sys.modules["pyarrow"].default_memory_pool().release_unused()
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def _status(key: str) -> float:
    if sys.platform != "linux":
        return math.nan
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[key].split()[0]) * 1024 / 1e6
