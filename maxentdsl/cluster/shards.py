"""Shards that are the results of Dask tasks. Dask places them, spills them to disk, and makes lost ones again."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from maxentdsl.cluster.connect import Client, distributed, gathered
from maxentdsl.errors import MaxentError, SpecError
from maxentdsl.problem.blocks.tabulated.outcomes import Shards
from maxentdsl.records import record
from maxentdsl.semantics.values import faults, frames, graph
from maxentdsl.semantics.values.graph import undistributed

Step = tuple[Callable[..., Any], tuple[Any, ...]]
SINGLETONS = ((graph, "NOWHERE"), (frames, "NO_TABLE"))  # compared with `is`, so they are pickled by name


@record
class Held:
    """A stored shard, or the fault that making it met. Dask spills by `size`."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


@record
class ClusterShards:
    """`steps` applied to stored shards, a column of futures for each.

    The steps run inside each pass. Storing their results would spill one more copy of the features for each.
    """

    client: Client
    columns: tuple[Sequence[Any], ...]
    steps: tuple[Step, ...] = ()

    @staticmethod
    def made(client: Client, make: Callable[..., Any], inputs: Sequence[Any], *args: Any) -> ClusterShards:
        """`make(input, number, *args)`; an input may be a delayed value."""
        import dask

        task = dask.delayed(_make, pure=False)
        return ClusterShards(client, (client.compute([task(make, each, k, args) for k, each in enumerate(inputs)]),))

    def map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        try:
            results = gathered(self.client, self.derive(function, *args).submitted(_run))
        except distributed().KilledWorker:
            hint = "A worker needs a few times the memory of one part's features: make the parts smaller."
            raise SpecError("the workers died again and again on one part of the table", hint=hint) from None
        except ImportError as error:
            raise SpecError(f"a worker lacks a module: {error}", hint="Install the same packages on all.") from None
        except (CancelledError, OSError) as error:
            raise SpecError(f"the cluster has failed: {error}") from None
        for result in results:
            if isinstance(result, MaxentError):
                raise result
        return results

    def derive(self, function: Callable[..., Any], *args: Any) -> ClusterShards:
        return replace(self, steps=(*self.steps, (function, args)))

    def kept(self) -> ClusterShards:
        return ClusterShards(self.client, (self.submitted(_keep),)) if self.steps or len(self.columns) > 1 else self

    def beside(self, other: Shards[Any]) -> ClusterShards:
        assert isinstance(other, ClusterShards)
        return ClusterShards(self.client, self.kept().columns + other.kept().columns)

    def submitted(self, task: Callable[..., Any]) -> list[Any]:
        if self.client.status != "running":
            raise SpecError("the cluster that holds the table has been closed")
        futures: list[Any] = self.client.map(partial(task, steps=_packed(self.steps)), *self.columns, pure=False)
        return futures

    def __reduce__(self) -> tuple[type[_Absent], tuple[()]]:
        return _Absent, ()


class _Absent:
    """Stands for `ClusterShards` inside a pickled expression, since a worker sees only its own part."""

    def map(self, *_: object) -> NoReturn:
        raise undistributed("this, which needs the whole table for each row,")

    derive = kept = beside = map


def _packed(steps: tuple[Step, ...]) -> bytes:
    """Pickled once for all the shards. As bytes, the steps are also safe from Dask's search for nested tasks."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            named = [(getattr, place) for place in SINGLETONS if value is getattr(*place)]
            return named[0] if named else super().reducer_override(value)

    try:
        Pickler(stream := io.BytesIO(), protocol=5).dump((faults.serial(), steps))
    except (pickle.PicklingError, TypeError) as error:
        raise SpecError(f"this cannot be sent to the workers: {error}") from None
    return stream.getvalue()


def _run(*shards: Held, steps: bytes) -> Any:
    """A fault is a result, so that the first in the table's order is the one reported."""
    found = tuple(shard.value for shard in shards)
    if fault := next((each for each in found if isinstance(each, MaxentError)), None):
        return fault
    serial, chain = pickle.loads(steps)
    while faults.serial() < serial:  # so that new causes of faults differ from those that came with the steps
        pass
    value = found[0] if len(found) == 1 else found
    try:
        for function, args in chain:
            value = function(value, *args)
    except MaxentError as error:
        return error.with_traceback(None)
    return value


def _keep(*shards: Held, steps: bytes) -> Held:
    return _held(_run(*shards, steps=steps))


def _make(make: Callable[..., Any], source: Any, number: int, args: Sequence[Any]) -> Held:
    try:
        return _held(make(source, number, *args))
    except MaxentError as error:
        return _held(error.with_traceback(None))


def _held(value: Any) -> Held:
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, 5, buffer_callback=buffers.append)  # which copies no array
    return Held(value, sys.getsizeof(rest) + sum(memoryview(buffer).nbytes for buffer in buffers))
