"""The one place that makes clusters."""

import contextlib
import logging
from collections.abc import Iterator

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, get_client

from bnsp_dask.errors import BnspError

_LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Client]:
    """The cluster that was asked for, or else the caller's client, or else a local cluster."""
    if scheduler is not None:
        try:
            client = Client(scheduler, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BnspError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        with client:
            yield client
    elif workers is None and (callers := _callers_client()) is not None:
        yield callers
    else:
        with (
            _quiet_dask(),
            _local_cluster(workers or CPU_COUNT) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client


@contextlib.contextmanager
def _quiet_dask() -> Iterator[None]:
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _callers_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def _local_cluster(workers: int) -> LocalCluster:
    """Threads, since kernels release the GIL, and processes die without a `__main__` guard."""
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
