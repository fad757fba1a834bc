"""The one runner: numbered, idempotent tasks, of which it submits those that are not done."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from distributed import Client, KilledWorker, as_completed

from bnsp_dask.errors import BnspError
from bnsp_dask.execution.blas import single_threaded_blas
from bnsp_dask.execution.cluster import connect
from bnsp_dask.execution.progress import progress
from bnsp_dask.storage.draft import Draft

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_RETRIES = 2


@dataclass(frozen=True)
class Stage:
    """`task(number)` reads its own input, and owns whole chunks of the output.

    With `strands`, task `n` waits for task `n - strands`, as a chain's segments do. A stage that
    is run again with a higher count does only the new tasks.
    """

    name: str
    count: int
    task: Callable[[int], None]
    strands: int | None = None


class Runner:
    """Use it in a `with` block. It starts no local cluster until there is a task to run."""

    def __init__(self, workers: int | None = None, scheduler: str | None = None) -> None:
        if workers is not None and scheduler is not None:
            raise BnspError("Give --workers or --scheduler, not both.")
        if workers is not None and workers < 1:
            raise BnspError(f"workers is {workers}, but should be at least 1.")
        self._workers, self._scheduler = workers, scheduler
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._scheduler is not None:
            self._client  # noqa: B018  (a wrong address must fail before a store is replaced)
        self._resources.enter_context(single_threaded_blas())
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.close()

    @functools.cached_property
    def _client(self) -> Client:
        return self._resources.enter_context(connect(self._workers, self._scheduler))

    def run(self, draft: Draft, stage: Stage, here: bool = False) -> None:
        """Finish the stage. `here` runs it in this process, for data that is only in memory."""
        draft.note_stage(stage.name, stage.count)
        missing = {n for n in range(stage.count) if not draft.is_done(stage.name, n)}
        if not missing:
            return
        task = functools.partial(_run_once, draft, stage)
        with progress(stage.name, stage.count - len(missing), stage.count) as advance:
            for _ in self._execute(task, {n: n for n in sorted(missing)}, stage.strands, here):
                advance()

    def map(
        self, label: str, function: Callable[[Item], Answer], items: Sequence[Item], here: bool
    ) -> Iterable[tuple[int, Answer]]:
        """Small answers, with their items' numbers, for checks made before a store is touched."""
        with progress(label, 0, len(items)) as advance:
            for numbered in self._execute(function, dict(enumerate(items)), None, here):
                advance()
                yield numbered

    def _execute(
        self, function: Callable[[Any], Any], items: dict[int, Any], strands: int | None, here: bool
    ) -> Iterator[tuple[int, Any]]:
        if here:
            yield from ((number, function(item)) for number, item in items.items())
            return
        client, prefix = self._client, f"bnsp-{uuid.uuid4().hex}"
        # Dask would look inside lists and tuples for tasks of its own; a partial is opaque.
        calls = {number: functools.partial(function, item) for number, item in items.items()}
        running, finishing = {}, as_completed(loop=client.loop)

        def submit(number: int) -> None:
            future = client.submit(
                _guarded,
                calls[number],
                key=f"{prefix}-{number}",
                priority=-number,
                retries=_RETRIES,
            )
            running[future] = number
            finishing.add(future)

        try:
            for number in items:
                if strands is None or number - strands not in items:
                    submit(number)
            for future in finishing:
                number, answer = running.pop(future), future.result()
                future.release()  # or it runs again when its worker dies
                if isinstance(answer, BnspError):
                    raise answer
                if strands is not None and number + strands in items:
                    submit(number + strands)
                yield number, answer
        except KilledWorker:
            raise BnspError(
                "Workers keep dying on one task, most likely for want of memory. "
                "Give them more, and run the same command again."
            ) from None
        finally:
            client.cancel(list(running))


def _guarded(call: Callable[[], Any]) -> Any:
    """A user's mistake is returned rather than raised, so that Dask does not retry it."""
    try:
        with single_threaded_blas():
            return call()
    except BnspError as error:
        return error


def _run_once(draft: Draft, stage: Stage, number: int) -> None:
    draft.plan()
    if not draft.is_done(stage.name, number):
        stage.task(number)
        draft.mark_done(stage.name, number)
