"""Starting a cluster on this machine, or reaching one."""

from __future__ import annotations

import importlib
import logging
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, TypeAlias

from maxentdsl.errors import SpecError

Client: TypeAlias = Any  # of dask.distributed

HOST = "127.0.0.1"
CONNECT_SECONDS = 10  # for a scheduler to answer
WORKER_SECONDS = 10  # between looks at whether it has a worker


def distributed() -> Any:
    try:
        return importlib.import_module("distributed")
    except ImportError:
        raise SpecError("a cluster needs Dask", hint='Install it with `pip install "maxentdsl[dask]"`.') from None


def local_cluster(**options: Any) -> Any:
    """Workers that only this machine can reach, with no dashboard."""
    return distributed().LocalCluster(
        host=HOST,
        protocol="tcp://",
        dashboard_address=f"{HOST}:0",  # Dask serves its health checks there even with no dashboard
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        **options,
    )


def client_at(address: str) -> Client:
    if not re.fullmatch(r"(\w+://)?[^\s/]+:[0-9]+(/\S*)?", address):
        raise SpecError(
            f"`{address}` is no cluster", hint="Write `local`, or a scheduler's address: `tcp://HOST:PORT`."
        )
    try:
        return distributed().Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise SpecError(f"no Dask scheduler answers at {address}: {error}") from None


def gathered(client: Client, futures: list[Any]) -> list[Any]:
    """Their results. Dask would wait for ever on a cluster that has no workers, or has lost them all."""
    empty = False
    while pending := [future for future in futures if not future.done()]:
        with suppress(TimeoutError):
            pending[-1].exception(WORKER_SECONDS)  # `distributed.wait` would need a default client
            continue
        was_empty, empty = empty, not client.nthreads()
        if was_empty and empty:
            hint = f"Start some with `dask worker {client.scheduler.address}`, or wait until they have started."
            raise SpecError("the cluster has no workers", hint=hint)
    return list(client.gather(futures))


@contextmanager
def connected(cluster: str) -> Iterator[Client]:
    """The command line's client. `local` starts worker processes, which end with the block."""
    with ExitStack() as stack:
        if cluster == "local":
            with _interrupts_held():
                cluster = stack.enter_context(local_cluster()).scheduler_address
        client = client_at(cluster)
        stack.callback(client.close)
        yield client


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Ctrl-C goes to every process of a terminal's job. Those started here never hear it, and wait to be closed."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # which would otherwise lift the hold when the first worker starts
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def shared_client(cluster: object) -> Client:
    """The Python interface's client: the one given or named, or else the current one, or else a local one."""
    if cluster is None:
        try:
            return distributed().default_client()
        except ValueError:
            cluster = "local"
    if isinstance(cluster, str):
        client = _client_named(cluster)
        if client.status != "running":
            _client_named.cache_clear()
        return _client_named(cluster)
    if not isinstance(cluster, distributed().Client):
        raise SpecError(f'`cluster` must be "local", an address or a Dask client, not {type(cluster).__name__}')
    return cluster


@cache
def _client_named(cluster: str) -> Client:
    """Local workers are threads here, since a new process would run the user's script again."""
    if cluster != "local":
        return client_at(cluster)
    return distributed().Client(local_cluster(processes=False), set_as_default=False)
