"""Handing numbered calls to a cluster, and waiting for them while there is hope."""

import asyncio
import contextlib
import functools
import queue
import threading
import traceback
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker, system
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from bnsp_dask.errors import BnspError, UnavailableError
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.cluster import Target, connect, local_cores
from bnsp_dask.execution.local import threads_by_process
from bnsp_dask.execution.memory import Room, room_for
from bnsp_dask.execution.watch import SECONDS_BETWEEN_LOOKS, Watch
from bnsp_dask.execution.workers import require_same_versions, require_version
from bnsp_dask.storage.versions import versions

_RETRIES = 2
_AT_ONCE, _MOST_SUBMITTED = 32, 8192  # tasks in a message to the scheduler, and in its hands


class Dispatcher:
    """A run's link to its cluster, which `closing` ends. Several threads may use it."""

    def __init__(self, target: Target, closing: contextlib.ExitStack) -> None:
        self._target, self._closing = target, closing
        self._watch, self._stopping = Watch(), threading.Event()
        self._machine: Room | None = None  # which the processes of a local cluster share

    @functools.cached_property
    def client(self) -> Client:
        if (cores := local_cores(self._target)) and len(processes := threads_by_process(cores)) > 1:
            self._machine = Room(system.MEMORY_LIMIT, len(processes))
        client = self._closing.enter_context(connect(self._target, self._watch))
        with _reaching(client):
            self._watch.wait_for_a_worker(client)
            require_same_versions(client)
        return client

    def ask(self, check: Callable[..., None], *arguments: Any) -> None:
        """Call a check of the workers, which takes the client first."""
        with _reaching(self.client):
            check(self.client, *arguments)

    def stop(self) -> None:
        """Make every thread's `execute` give up."""
        self._stopping.set()

    def execute(
        self, calls: Mapping[int, Callable[[], Any]], task_bytes: int, sequences: int | None
    ) -> Iterator[tuple[int, Any]]:
        """Give the calls' answers as they come. Call `n` waits for call `n - sequences`."""
        client, running = self.client, dict[Future, int]()
        prefix, self._watch.task_bytes = f"{self._watch.prefix}-{uuid.uuid4().hex}", task_bytes
        ready = deque(n for n in calls if sequences is None or n - sequences not in calls)
        ended = queue.SimpleQueue[Future]()
        try:
            while ready or running:
                with _reaching(client):
                    self._require_hope()
                    if numbers := self._admit(ready, len(running), task_bytes):
                        futures = client.map(
                            functools.partial(_guarded, versions(), task_bytes),
                            [calls[number] for number in numbers],  # partials are opaque to Dask
                            key=[f"{prefix}-{number}" for number in numbers],
                            priority=-numbers[0],
                            retries=_RETRIES,
                        )
                        running |= dict(zip(futures, numbers, strict=True))
                        for future in futures:
                            future.add_done_callback(ended.put)
                    done = _all_in(ended, 0 if numbers or not running else SECONDS_BETWEEN_LOOKS)
                    answers = self._gather(done) if done else []
                for future, answer in zip(done, answers, strict=True):
                    number = running.pop(future)
                    future.release()  # or it runs again when its worker dies
                    self._give_back(task_bytes)
                    if isinstance(answer, _Refusal):
                        raise answer.error from Exception(f"On a worker:\n{answer.traceback}")
                    if sequences is not None and number + sequences in calls:
                        ready.append(number + sequences)
                    yield number, answer
        finally:
            self._give_back(task_bytes * len(running))
            if running and client.status == "running":
                client.cancel(list(running))

    def _require_hope(self) -> None:
        if self._stopping.is_set():
            raise UnavailableError("The run was stopped.")
        self._watch.check(self.client)

    def _gather(self, done: list[Future]) -> list[Any]:
        """Fetch answers, and keep watch: if their worker has just gone, Dask makes them again."""

        async def fetch() -> list[Any]:
            return await self.client.gather(done, asynchronous=True)

        fetching = asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)
        try:
            while not wait([fetching], SECONDS_BETWEEN_LOOKS).done:
                self._require_hope()
            return fetching.result()
        finally:
            fetching.cancel()

    def _admit(self, ready: deque[int], running: int, task_bytes: int) -> list[int]:
        """Take the next few tasks for which there is room."""
        numbers: list[int] = []
        while ready and len(numbers) < min(_AT_ONCE, _MOST_SUBMITTED - running):
            seconds = 0 if running or numbers else SECONDS_BETWEEN_LOOKS
            if self._machine and not self._machine.take(task_bytes, seconds):
                break
            numbers.append(ready.popleft())
        return numbers

    def _give_back(self, task_bytes: int) -> None:
        if self._machine:
            self._machine.give_back(task_bytes)


@contextlib.contextmanager
def _reaching(client: Client) -> Iterator[None]:
    """Explain the errors by which Dask tells of lost workers, or of a lost scheduler."""
    try:
        yield
    except KilledWorker:
        raise UnavailableError(
            "Workers keep dying on one task, most likely for want of memory. "
            "Give them more, and run the same command again."
        ) from None
    except (Exception, FutureCancelledError) as error:
        lost = isinstance(error, FutureCancelledError | CommClosedError)
        if isinstance(error, BnspError) or (client.status == "running" and not lost):
            raise
        raise UnavailableError(
            "The Dask scheduler was lost. Run the same command again to resume."
        ) from None


def _all_in(ended: queue.SimpleQueue[Future], seconds: float) -> list[Future]:
    done = []
    with contextlib.suppress(queue.Empty):
        done.append(ended.get(timeout=seconds))
        while True:
            done.append(ended.get_nowait())
    return done


@dataclass(frozen=True)
class _Refusal:
    error: BnspError
    traceback: str


def _guarded(drivers: dict[str, str], task_bytes: int, call: Callable[[], Any]) -> Any:
    """Run a task on a worker. A user's mistake is returned, so that Dask does not retry it."""
    try:
        require_version(drivers)  # a worker may have joined since the start
        with room_for(task_bytes), single_threaded_blas():
            return call()
    except BnspError as error:
        return _Refusal(error, traceback.format_exc())
