"""Connecting to a Dask cluster: a local one, a running scheduler, or a queue's jobs."""

import contextlib
import logging
import re
import warnings
from collections.abc import Iterator

from dask.system import CPU_COUNT
from distributed import Client, get_client
from distributed.versions import VersionMismatchWarning

from bnsp_dask.errors import BnspError, UnavailableError, named
from bnsp_dask.execution.cluster_file import Queue, read_queue
from bnsp_dask.execution.job_queue import queue_client
from bnsp_dask.execution.local import local_client
from bnsp_dask.execution.watch import Watch
from bnsp_dask.storage.location import PathLike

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


def local_cores(target: Target) -> int | None:
    """Count the cores of the cluster that `connect` would start on this machine, if it would."""
    if target is None and _callers_client() is None:
        return CPU_COUNT
    return target if isinstance(target, int) else None


@contextlib.contextmanager
def connect(target: Target, watch: Watch | None = None) -> Iterator[Client]:
    """Give a client: of the cluster asked for, or else the caller's, or else a local one's."""
    if target is None and (callers := _callers_client()) is not None:
        yield callers
        return
    opened: contextlib.AbstractContextManager[Client]
    with _quiet_dask():
        if isinstance(target, Queue):
            opened = queue_client(target, watch or Watch())
        elif isinstance(target, str):
            opened = _remote_client(target)
        else:
            opened = local_client(target or CPU_COUNT, watch or Watch())
        with opened as client:
            yield client


def _remote_client(address: str) -> Client:
    if not re.search(r":\d+/?$|://", address):
        raise BnspError(f"No Dask scheduler can be at {address}: give one like tcp://HOST:8786.")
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
