"""Watching a cluster, so that a run which cannot go on ends and says why."""

import contextlib
import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dask.utils import format_time, parse_timedelta
from distributed import Client
from distributed.comm import CommClosedError

from bnsp_dask.errors import UnavailableError

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 1.0
# A task is given up once it has had this share of a worker's life, and been lost with it, twice.
_WHOLE_LIFE, _MOST_LIVES = 0.7, 2
_MOST_LOSSES = 6  # however far it had got


class Seen(NamedTuple):
    """One worker, as its scheduler sees it."""

    name: str
    paused: bool
    tasks: int  # that it has been given
    running: dict[str, float]  # seconds so far, by key


class Census(NamedTuple):
    workers: dict[str, Seen]  # by address
    tasks: int  # that are running, or could be


def take_census(dask_scheduler: Any) -> Census:
    workers = {
        address: Seen(
            str(each.name),
            each not in dask_scheduler.running,
            len(each.processing),
            {str(task.key): seconds for task, seconds in each.executing.items()},
        )
        for address, each in dask_scheduler.workers.items()
    }
    waiting = len(dask_scheduler.queued) + len(dask_scheduler.unrunnable)
    return Census(workers, waiting + sum(each.tasks for each in workers.values()))


class Watch:
    """What a run has seen of its workers. Whatever starts them may set `hint` and `fault`."""

    def __init__(self) -> None:
        self.patience, self.hint = "1h", ""
        self.fault: Exception | None = None
        self.prefix = f"bnsp-{secrets.token_hex(4)}"  # of this run's keys
        self.task_bytes = 0  # of its latest stage
        self._last_look = self._last_work = time.monotonic()
        self._workers: dict[str, tuple[float, float, Seen]] = {}  # first seen, and last seen as
        self._losses, self._lives = Counter[str](), Counter[str]()
        self._looking = threading.Lock()

    def wait_for_a_worker(self, client: Client) -> None:
        self._last_work = time.monotonic()
        if not client.nthreads():
            logger.info("Waiting up to %s for a worker.%s", self.patience, self.hint)
        while not client.nthreads():
            self._require_work(time.monotonic())
            time.sleep(0.1)

    def check(self, client: Client) -> None:
        """Raise an error if waiting for tasks has become hopeless. Call it while they run."""
        with self._looking:
            if (now := time.monotonic()) - self._last_look < SECONDS_BETWEEN_LOOKS:
                return
            if now - self._last_look > 10 * SECONDS_BETWEEN_LOOKS:  # no task was waiting
                self._last_work = now
            self._last_look, workers = now, Census(*client.run_on_scheduler(take_census)).workers
            if any(each.running or not each.paused for each in workers.values()):
                self._last_work = now
            self._require_work(now, paused=bool(workers))
            for address in self._workers.keys() - workers.keys():
                self._note_loss(*self._workers.pop(address))
            for address, seen in workers.items():
                self._workers[address] = self._workers.get(address, [now])[0], now, seen

    def _require_work(self, now: float, paused: bool = False) -> None:
        if self.fault:
            raise self.fault
        if now - self._last_work > parse_timedelta(self.patience):
            if paused:
                raise UnavailableError(
                    f"Every worker has paused for {self.patience}, for want of memory."
                )
            raise UnavailableError(f"No worker came in {self.patience}.{self.hint}")

    def _note_loss(self, first_seen: float, last_seen: float, worker: Seen) -> None:
        for key, seconds in worker.running.items():
            if not key.startswith(self.prefix):
                continue
            self._losses[key] += 1
            self._lives[key] += seconds >= max(_WHOLE_LIFE * (last_seen - first_seen), 2)
            if self._lives[key] >= _MOST_LIVES or self._losses[key] >= _MOST_LOSSES:
                raise UnavailableError(
                    f"A task outlasts its workers: {self._losses[key]} have ended while it ran, "
                    f"the last after {format_time(seconds)} of it. Give them a longer walltime "
                    "or, if they were killed, more memory. Then run the same command again."
                )


@contextlib.contextmanager
def tending(client: Client, watch: Watch, tend: Callable[[Census], None]) -> Iterator[None]:
    """Have `tend` start and end workers, from a thread that takes a census every so often."""
    stop = threading.Event()

    def repeat() -> None:
        try:
            while not stop.wait(SECONDS_BETWEEN_LOOKS):
                tend(Census(*client.run_on_scheduler(take_census)))
        except CommClosedError:
            pass  # the run says so
        except Exception as error:
            watch.fault = error

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(3)
