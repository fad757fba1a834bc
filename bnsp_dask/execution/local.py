"""The cluster on this machine: a few threads in this process, and more processes as tasks wait.

Threads start at once and share compiled kernels, but many would queue for Python's lock. The
processes run this module, and never the caller's script, which so needs no `__main__` guard.
"""

import asyncio
import contextlib
import itertools
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from distributed import Client, LocalCluster, Worker, system

from bnsp_dask.execution.memory import IDLE_BYTES
from bnsp_dask.execution.watch import Census, Watch, tending

MOST_THREADS = 4  # in a process
_LOOPBACK = "127.0.0.1"
# A scheduler runs any code that reaches it, and others log in to a cluster's head node.
_PRIVATE: dict[str, Any] = {"host": _LOOPBACK, "protocol": "tls://"}
_NO_PAGE = f"{_LOOPBACK}:0"
_MOST_FAILURES = 3


def threads_by_process(cores: int) -> list[int]:
    """Share the cores out among processes, which idle in at most a quarter of the memory."""
    count = max(min(-(-cores // MOST_THREADS), system.MEMORY_LIMIT // (4 * IDLE_BYTES)), 1)
    return [len(range(at, cores, count)) for at in range(count)]


@contextlib.contextmanager
def local_client(cores: int, watch: Watch) -> Iterator[Client]:
    threads, *others = threads_by_process(cores)
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=threads,
            processes=False,
            memory_limit=0,  # the worker shares the caller's memory, which is not Dask's to manage
            security=True,
            dashboard_address=_NO_PAGE,
            worker_dashboard_address=_NO_PAGE,
            # A process that was suspended sent no heartbeat, but is not dead.
            scheduler_kwargs={"dashboard": False, "worker_ttl": "1000d"},
            silence_logs=False,  # it would silence the caller's own log handlers too
            **_PRIVATE,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        tempfile.TemporaryDirectory() as scratch,  # a killed process leaves its files
        contextlib.closing(_Processes(cluster, threads, others, scratch)) as processes,
        tending(client, watch, processes.tend) if others else contextlib.nullcontext(),
    ):
        try:
            yield client
        except KeyboardInterrupt:  # a kernel cannot be stopped, and is not waited for
            cluster.sync(cluster.workers[0].close, executor_wait=False)
            raise


class _Processes:
    def __init__(self, cluster: LocalCluster, first: int, threads: list[int], scratch: str) -> None:
        self._environment = {"TMPDIR": scratch, "PYTHONPATH": os.pathsep.join(sys.path)}
        self._address, self._security = cluster.scheduler_address, cluster.security
        self._before = list(itertools.accumulate(threads, initial=first))
        self._threads, self._failures = threads, 0
        self._started: dict[int, subprocess.Popen[bytes]] = {}

    def tend(self, census: Census) -> None:
        """Start the processes that the tasks would keep busy, and replace any that has died."""
        for number, process in list(self._started.items()):
            if process.poll() is not None:
                self._end(self._started.pop(number))
                self._failures += 1
        for number, threads in enumerate(self._threads):
            hopeless = self._failures >= _MOST_FAILURES * len(self._threads)
            if census.tasks > self._before[number] and number not in self._started and not hopeless:
                self._started[number] = self._start(threads)

    def _start(self, threads: int) -> subprocess.Popen[bytes]:
        # Else each process's BLAS would start a thread for every core.
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            env=os.environ | limits | self._environment,
            start_new_session=True,  # Ctrl-C is for the driver alone
        )
        assert process.stdin
        pickle.dump((self._address, self._security, threads), process.stdin)  # keys touch no disk
        process.stdin.flush()
        return process

    def close(self) -> None:
        for process in list(self._started.values()):
            self._end(process)

    @staticmethod
    def _end(process: subprocess.Popen[bytes]) -> None:
        process.kill()
        process.communicate()


async def _work() -> None:
    """Be a worker until the driver is gone, which closes this process's input."""
    address, security, threads = pickle.load(sys.stdin.buffer)

    def end_with_driver() -> None:
        sys.stdin.buffer.read()
        os._exit(0)

    threading.Thread(target=end_with_driver, daemon=True).start()
    logging.disable()
    options = {"memory_limit": 0, "dashboard": False, "dashboard_address": _NO_PAGE, **_PRIVATE}
    async with Worker(address, nthreads=threads, security=security, **options) as worker:
        await worker.finished()
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_work())
