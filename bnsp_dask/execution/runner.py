"""The one runner: numbered, idempotent tasks, of which it submits those that are not done."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from bnsp_dask.errors import BnspError, UnavailableError
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.cluster import choose_target
from bnsp_dask.execution.dispatch import Dispatcher
from bnsp_dask.execution.memory import require_room
from bnsp_dask.execution.progress import progress, shown_as
from bnsp_dask.execution.workers import require_visible
from bnsp_dask.storage.access import restrict
from bnsp_dask.storage.beginning import decide, resume, start
from bnsp_dask.storage.draft import Draft, leftovers, tidy
from bnsp_dask.storage.lease import lease
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import read_attributes

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_AT_ONCE = 64  # runs side by side, each in a thread of the driver
_MOST_SHOWN = 8  # of those, with their stages


@dataclass(frozen=True)
class Stage:
    """Numbered tasks, of which each reads its own input and writes whole chunks of the output.

    With `sequences`, task `n` waits for task `n - sequences`, as a chain's segments do. A stage
    that is run again with a higher count does only the new tasks.
    """

    name: str
    count: int
    task: Callable[[Any], None]
    sequences: int | None = None
    task_bytes: int | None = None  # of memory, if that is less than the run's largest task needs
    part: Callable[[int], Any] = int  # gives a task what it takes, if that is more than its number

    @classmethod
    def over(
        cls, name: str, parts: Sequence[Any], task: Callable[[Any], None], size: int | None = None
    ) -> Self:
        """Make a stage with a task for each part, which needs `size` bytes."""
        return cls(name, len(parts), task, None, size, parts.__getitem__)


class Runner:
    """Runs stages on a cluster, which it starts at the first task. Use it in a `with` block."""

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        cluster: PathLike | None = None,
    ) -> None:
        self._cluster, self._leases = contextlib.ExitStack(), contextlib.ExitStack()
        self._dispatcher = Dispatcher(choose_target(workers, scheduler, cluster), self._cluster)
        self._largest: dict[Draft, int] = {}  # the bytes of each run's largest task
        self._finished: dict[tuple[Draft, str], int] = {}  # each stage's tasks that are seen to

    def __enter__(self) -> Self:
        self._cluster.enter_context(single_threaded_blas())
        return self

    def __exit__(self, *exception: Any) -> None:
        with self._leases:
            self._cluster.__exit__(*exception)

    def require_visible(self, *places: Location) -> None:
        self._dispatcher.ask(require_visible, places)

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
            self._dispatcher.ask(require_room, task_bytes)
        if step == "start":
            last_check()
            start(out, identity)
        else:
            resume(out, identity)
        restrict(out, sources)
        draft = Draft(out, identity["kind"], identity["fingerprint"])
        self._largest[draft] = task_bytes
        return draft

    def run(self, draft: Draft, stage: Stage, in_process: bool = False) -> None:
        """Finish the stage. `in_process` runs it with no cluster, for data in memory."""
        draft.note_stage(stage.name, stage.count)
        # What an earlier run finished may have been damaged since, and is then done again.
        missing = set(range(self._finished.get((draft, stage.name), 0), stage.count))
        confirming = {
            number: functools.partial(draft.confirm_done, stage.name, number)
            for number in sorted(missing & draft.flagged(stage.name))
        }
        missing -= {number for number, whole in self._execute(confirming, in_process) if whole}
        if missing:
            once = functools.partial(_run_once, draft, stage.name, stage.task)
            calls = {n: functools.partial(once, n, stage.part(n)) for n in sorted(missing)}
            size = self._largest.get(draft, 0) if stage.task_bytes is None else stage.task_bytes
            with progress(stage.name, stage.count - len(missing), stage.count) as advance:
                for _ in self._execute(calls, in_process, size, stage.sequences):
                    advance()
        self._finished[draft, stage.name] = stage.count

    def side_by_side(self, label: str, calls: Mapping[str, Callable[[], None]]) -> None:
        """Make named calls that each run stages, several at a time, on the same workers.

        A mistake in one is raised once the others have ended. Any other failure stops them all.
        """
        if len(calls) < 2:
            for call in calls.values():
                call()
            return

        def make(name: str) -> None:
            with shown_as(name if len(calls) <= _MOST_SHOWN else None), single_threaded_blas():
                calls[name]()

        threads, mistakes = ThreadPoolExecutor(_MOST_AT_ONCE), []
        try:
            with progress(label, 0, len(calls)) as advance:
                for finished in as_completed([threads.submit(make, name) for name in calls]):
                    error = finished.exception()
                    if isinstance(error, BnspError) and not isinstance(error, UnavailableError):
                        mistakes.append(error)
                    elif error:
                        raise error
                    advance()
        except BaseException as error:
            self._dispatcher.stop()
            threads.shutdown(not isinstance(error, KeyboardInterrupt), cancel_futures=True)
            raise
        threads.shutdown()
        if mistakes:
            raise mistakes[0]

    def map(
        self,
        label: str,
        function: Callable[[Item], Answer],
        items: Sequence[Item],
        in_process: bool,
        task_bytes: int = 0,
    ) -> Iterable[tuple[int, Answer]]:
        """Apply a function to each item, and give its small answers, numbered, as they come.

        Nothing is stored, so this suits checks before a store is touched, and predictions.
        """
        calls = {number: functools.partial(function, item) for number, item in enumerate(items)}
        with progress(label, 0, len(items)) as advance:
            for numbered in self._execute(calls, in_process, task_bytes):
                advance()
                yield numbered

    def _execute(
        self,
        calls: Mapping[int, Callable[[], Any]],
        in_process: bool,
        task_bytes: int = 0,
        sequences: int | None = None,
    ) -> Iterator[tuple[int, Any]]:
        if in_process or not calls:
            return ((number, call()) for number, call in calls.items())
        return self._dispatcher.execute(calls, task_bytes, sequences)


def _run_once(
    draft: Draft, stage: str, task: Callable[[Any], None], number: int, part: Any
) -> None:
    draft.identity()
    if not draft.is_done(stage, number):
        with draft.doing(stage, number):
            task(part)
