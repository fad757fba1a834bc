"""Checks of a cluster's workers, made before any work or any store depends on them."""

import logging
from collections.abc import Sequence
from typing import Any

from dask.utils import format_bytes
from distributed import Client, system

from bnsp_dask.errors import BnspError, UnavailableError, listing, refuse_if_any
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.versions import versions

logger = logging.getLogger(__name__)

_WAIT_FOR_A_WORKER = "1h"
_IDLE_BYTES = 400 * 2**20  # Python, the libraries and the kernels


def wait_for_a_worker(client: Client, timeout: str = _WAIT_FOR_A_WORKER, hint: str = "") -> None:
    if not client.nthreads():
        logger.info("Waiting up to %s for a worker.%s", timeout, hint)
        try:
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError:
            raise UnavailableError(f"No worker came in {timeout}.{hint}") from None


def require_same_versions(client: Client) -> None:
    """Refuse a cluster whose scheduler lacks this package, or whose workers' versions differ."""
    wait_for_a_worker(client)
    try:
        client.run_on_scheduler(versions)  # it unpickles the tasks, so it needs this package too
    except ImportError:
        raise BnspError("The Dask scheduler lacks this version of bnsp-dask.") from None
    refuse_if_any(
        (
            f"{worker} {_differences(found, versions())}"
            for worker, found in client.run(versions, on_error="return").items()
            if found != versions() and not isinstance(found, OSError)  # one that has just left
        ),
        "Some workers run other versions than this command. Give all one environment:",
    )


def require_version(drivers: dict[str, str]) -> None:
    """Refuse to work, on a worker, if its versions are not the driver's."""
    if drivers != versions():
        raise BnspError(f"A worker {_differences(versions(), drivers)}. Give all one environment.")


def _differences(found: Any, drivers: dict[str, str]) -> str:
    if isinstance(found, BaseException):
        return f"cannot load bnsp-dask ({found})"
    return listing(
        f"has {name} {found.get(name)}, not {wanted}"
        for name, wanted in drivers.items()
        if found.get(name) != wanted
    )


def require_visible(client: Client, places: Sequence[Location]) -> None:
    """Refuse a cluster in which some worker cannot see one of these places."""
    refuse_if_any(
        (
            f"{worker}: {fault}"
            for worker, fault in client.run(_first_unseen, places, on_error="return").items()
            if isinstance(fault, str)
        ),
        "Some workers cannot see the data. Each needs the same paths, and its own credentials:",
    )


def _first_unseen(places: Sequence[Location]) -> str | None:
    try:
        return next((f"it does not find {each}" for each in places if not each.exists()), None)
    except BnspError as error:
        return error.marked


def tasks_that_fit(client: Client, task_bytes: int) -> int | None:
    """Count the tasks that fit in memory at once, or give None if all the threads have room.

    A worker with no room for one task is refused, as is one of several with too many threads.
    """
    workers = client.run(_resources, on_error="ignore").values()
    for threads, memory in workers:
        room = (memory - _IDLE_BYTES) // max(task_bytes, 1)
        if room < 1:
            raise BnspError(
                f"This needs about {format_bytes(_IDLE_BYTES + task_bytes)} of memory for one "
                f"task, and a worker has {format_bytes(memory)}. Use a larger machine or job."
            )
        if room < threads and len(workers) == 1:
            logger.info("There is memory for only %d tasks at a time.", room)
            return room
        if room < threads:
            raise BnspError(
                f"Each task needs about {format_bytes(task_bytes)} of memory, and a worker has "
                f"{format_bytes(memory)} for {threads}. Give it more, or at most {room} threads."
            )
    return None


def _resources(dask_worker: Any) -> tuple[int, int]:
    return (
        dask_worker.state.nthreads,
        dask_worker.memory_manager.memory_limit or system.MEMORY_LIMIT,
    )
