"""The one runner: numbered, idempotent tasks, of which it submits those that are not done."""

import contextlib
import functools
import logging
import traceback
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures import as_completed as as_threads_end
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from distributed import Client, KilledWorker, as_completed
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from bnsp_dask.errors import BnspError, UnavailableError
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.cluster import choose_target, connect
from bnsp_dask.execution.progress import UNSHOWN, progress
from bnsp_dask.execution.workers import (
    require_same_versions,
    require_version,
    require_visible,
    tasks_that_fit,
)
from bnsp_dask.storage.access import restrict
from bnsp_dask.storage.beginning import decide, resume, start
from bnsp_dask.storage.draft import Draft, leftovers, tidy
from bnsp_dask.storage.lease import lease
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import read_attributes
from bnsp_dask.storage.versions import versions

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_RETRIES = 2
_MOST_AT_ONCE = 64  # runs side by side, each in a thread of the driver


@dataclass(frozen=True)
class Stage:
    """Numbered tasks, of which each reads its own input and writes whole chunks of the output.

    With `sequences`, task `n` waits for task `n - sequences`, as a chain's segments do. A stage
    that is run again with a higher count does only the new tasks.
    """

    name: str
    count: int
    task: Callable[[int], None]
    sequences: int | None = None


class Runner:
    """Runs stages on a cluster, which it starts at the first task. Use it in a `with` block."""

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        cluster: PathLike | None = None,
    ) -> None:
        self._target = choose_target(workers, scheduler, cluster)
        self._most_running: int | None = None
        self._finished: dict[
            tuple[Draft, str], int
        ] = {}  # each stage's tasks that this has seen to
        self._submitted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stopping = False
        self._cluster, self._leases = contextlib.ExitStack(), contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._cluster.enter_context(single_threaded_blas())
        return self

    def __exit__(self, *exception: Any) -> None:
        with self._leases:
            self._cluster.close()

    @functools.cached_property
    def _client(self) -> Client:
        client = self._cluster.enter_context(connect(self._target))
        require_same_versions(client)
        return client

    def as_current(self) -> contextlib.AbstractContextManager[Any]:
        """Make this runner's cluster the one that our functions use, unless given another."""
        return self._client.as_current()

    def require_visible(self, *places: Location) -> None:
        require_visible(self._client, places)

    def hold(self, location: Location) -> Location:
        """Take a location's lease, to keep other runs from writing there until this one ends."""
        return self._leases.enter_context(lease(location))

    def begin(
        self,
        out: Location,
        identity: Mapping[str, Any],
        overwrite: bool,
        *,
        sources: Sequence[Location] = (),
        reads: Sequence[Location] = (),
        last_check: Callable[[], None] = lambda: None,
        task_bytes: int = 0,
        in_process: bool = False,
        further: bool = False,
    ) -> Draft | None:
        """Start or resume a store, or return None if it is already finished.

        The store is kept as private as its `sources`. Workers must see the places in `reads`.
        `last_check` is for a check that reads bulk data, and is made only for a fresh start.
        `task_bytes` is the memory that the largest task needs. With `further`, a finished store is
        taken up again.
        """
        step = decide(out, identity, overwrite)
        if step != "done" or further or (out / leftovers(read_attributes(out) or {})).exists():
            held = self.hold(out)
            step = decide(out, identity, overwrite)  # another run may have just ended
            if step == "done" and further:
                step = "resume"
            elif step == "done":
                tidy(out)
        if step == "done":
            logger.info("%s is already done.", out)
            return None
        if not in_process:
            self.require_visible(held, *reads)
            self._most_running = tasks_that_fit(self._client, task_bytes)
        if step == "start":
            last_check()
            start(out, identity)
        else:
            resume(out, identity)
        restrict(out, sources)
        return Draft(out, identity["kind"], identity["fingerprint"])

    def run(self, draft: Draft, stage: Stage, in_process: bool = False) -> None:
        """Finish the stage. `in_process` runs it with no cluster, for data in memory."""
        draft.note_stage(stage.name, stage.count)
        # What an earlier run finished may have been damaged since, and is then done again.
        first = self._finished.get((draft, stage.name), 0)
        missing = set(range(first, stage.count))
        flagged = {n: n for n in missing if draft.is_done(stage.name, n)}
        confirm = functools.partial(draft.confirm_done, stage.name)
        if flagged:
            missing -= {
                n for n, whole in self._execute(confirm, flagged, None, in_process) if whole
            }
        if missing:
            self._run_tasks(draft, stage, missing, in_process)
        self._finished[draft, stage.name] = stage.count

    def _run_tasks(self, draft: Draft, stage: Stage, missing: set[int], in_process: bool) -> None:
        task = functools.partial(_run_once, draft, stage)
        with progress(stage.name, stage.count - len(missing), stage.count) as advance:
            for _ in self._execute(
                task, {n: n for n in sorted(missing)}, stage.sequences, in_process
            ):
                advance()

    def side_by_side(self, label: str, calls: Sequence[Callable[[], None]]) -> None:
        """Make calls that each run stages, several at a time, so that all share the workers."""
        most = self._most_running
        at_once = min(len(calls), most or _MOST_AT_ONCE, _MOST_AT_ONCE)
        self._most_running = most and most // at_once
        with (
            progress(label, 0, len(calls)) as advance,
            ThreadPoolExecutor(at_once, UNSHOWN) as threads,
        ):
            try:
                for finished in as_threads_end([threads.submit(call) for call in calls]):
                    finished.result()
                    advance()
            except BaseException:
                self._stopping = True  # or the other threads would go on to their ends
                threads.shutdown(wait=False, cancel_futures=True)
                if self._client.status == "running":
                    self._client.cancel(list(self._submitted))
                raise
        self._most_running = most

    def map(
        self,
        label: str,
        function: Callable[[Item], Answer],
        items: Sequence[Item],
        in_process: bool,
    ) -> Iterable[tuple[int, Answer]]:
        """Apply a function to each item, and give its small answers, numbered, as they come.

        Nothing is stored, so this suits checks before a store is touched, and predictions.
        """
        with progress(label, 0, len(items)) as advance:
            for numbered in self._execute(function, dict(enumerate(items)), None, in_process):
                advance()
                yield numbered

    def _execute(
        self,
        function: Callable[[Any], Any],
        items: dict[int, Any],
        sequences: int | None,
        in_process: bool,
    ) -> Iterator[tuple[int, Any]]:
        if in_process:
            yield from ((number, function(item)) for number, item in items.items())
            return
        client, prefix = self._client, f"bnsp-{uuid.uuid4().hex}"
        # Dask would look inside lists and tuples for tasks of its own; a partial is opaque.
        calls = {number: functools.partial(function, item) for number, item in items.items()}
        running: dict[Any, int] = {}
        finishing = as_completed(loop=client.loop)
        ready = deque(n for n in items if sequences is None or n - sequences not in items)

        def submit_ready() -> None:
            while ready and len(running) < (self._most_running or len(items)):
                if self._stopping:
                    raise FutureCancelledError(prefix, "stopped")
                number = ready.popleft()
                future = client.submit(
                    _guarded,
                    versions(),
                    calls[number],
                    key=f"{prefix}-{number}",
                    priority=-number,
                    retries=_RETRIES,
                )
                running[future] = number
                finishing.add(future)
                self._submitted.add(future)

        try:
            submit_ready()
            for future in finishing:
                number, answer = running.pop(future), future.result()
                future.release()  # or it runs again when its worker dies
                if isinstance(answer, _Refusal):
                    raise answer.error from Exception(f"On a worker:\n{answer.traceback}")
                if sequences is not None and number + sequences in items:
                    ready.append(number + sequences)
                submit_ready()
                yield number, answer
        except KilledWorker:
            raise UnavailableError(
                "Workers keep dying on one task, most likely for want of memory. "
                "Give them more, and run the same command again."
            ) from None
        except (FutureCancelledError, CommClosedError):
            raise UnavailableError(
                "The Dask scheduler was lost. Run the same command again to resume."
            ) from None
        finally:
            if client.status == "running":
                client.cancel(list(running))


@dataclass(frozen=True)
class _Refusal:
    error: BnspError
    traceback: str


def _guarded(drivers: dict[str, str], call: Callable[[], Any]) -> Any:
    """Run a task on a worker. A user's mistake is returned, so that Dask does not retry it."""
    try:
        require_version(drivers)  # a worker may have joined since the start
        with single_threaded_blas():
            return call()
    except BnspError as error:
        return _Refusal(error, traceback.format_exc())


def _run_once(draft: Draft, stage: Stage, number: int) -> None:
    draft.identity()
    if not draft.is_done(stage.name, number):
        with draft.doing(stage.name, number):
            stage.task(number)
