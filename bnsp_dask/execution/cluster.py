"""Connecting to a Dask cluster: a local one, a running scheduler, or a queue's jobs."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, get_client
from distributed.versions import VersionMismatchWarning

from bnsp_dask.errors import BnspError, UnavailableError, named
from bnsp_dask.execution.job_queue import Queue, queue_client, read_queue
from bnsp_dask.storage.location import PathLike

_LOOPBACK = "127.0.0.1"
_DASK_LOGGERS = ("distributed", "distributed.client")


# Cores of this machine, a scheduler's address, a job queue, or whatever is at hand.
Target = int | str | Queue | None


def choose_target(workers: int | None, scheduler: str | None, cluster: PathLike | None) -> Target:
    """Check the three ways to say where to run, and give the one that was used, if any."""
    if sum(each is not None for each in (workers, scheduler, cluster)) > 1:
        raise BnspError(
            f"Give only one of {named('workers')}, {named('scheduler')} and {named('cluster')}."
        )
    return (workers or scheduler) if cluster is None else read_queue(cluster)


@contextlib.contextmanager
def connect(target: Target) -> Iterator[Client]:
    """Give a client: of the cluster asked for, or else the caller's, or else a local one's."""
    if target is None and (callers := _callers_client()) is not None:
        yield callers
        return
    with _quiet_dask():
        if isinstance(target, Queue):
            with queue_client(target) as client:
                yield client
        elif isinstance(target, str):
            with _remote_client(target) as client:
                yield client
        else:
            with (
                _local_cluster(target or CPU_COUNT) as cluster,
                Client(cluster, set_as_default=False) as client,
            ):
                yield client


def _remote_client(address: str) -> Client:
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return Client(address, set_as_default=False)  # we compare the versions ourselves
    except (ValueError, TypeError) as error:
        raise BnspError(f"No Dask scheduler can be at {address}: {error}") from None
    except OSError as error:
        raise UnavailableError(f"No Dask scheduler answers at {address}: {error}") from None


@contextlib.contextmanager
def _quiet_dask() -> Iterator[None]:
    levels = {logging.getLogger(name): logging.getLogger(name).level for name in _DASK_LOGGERS}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _callers_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def _local_cluster(workers: int) -> LocalCluster:
    """Start a cluster of threads: kernels release the GIL, and processes need a main guard."""
    return LocalCluster(
        n_workers=1,
        threads_per_worker=workers,
        processes=False,
        # The worker shares the caller's process, whose memory is not Dask's to manage.
        memory_limit=0,
        # A scheduler runs any code that reaches it, and others log in to a cluster's head node.
        host=_LOOPBACK,
        protocol="tls://",
        security=True,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=False,  # it would silence the caller's own log handlers too
    )
