"""A bar with the time remaining on a terminal or in a notebook; plain log lines elsewhere."""

import contextlib
import datetime
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
# What a thread's stages are shown after: the name of its run, or None to hide them.
_heading = ContextVar[str | None]("heading", default="")
_bars: list[Progress] = []  # the one display, while any thread has a row in it
_changing = threading.Lock()


@contextlib.contextmanager
def shown_as(name: str | None) -> Iterator[None]:
    """Show this thread's stages under a name, or not at all."""
    token = _heading.set(name and f"{name}: ")
    try:
        yield
    finally:
        _heading.reset(token)


@contextlib.contextmanager
def progress(label: str, done: int, total: int) -> Iterator[Callable[[], None]]:
    """Show a stage's progress, and give a function to call as each task ends."""
    heading, console = _heading.get(), Console(stderr=True)
    if heading is None:
        yield lambda: None
    elif console.is_terminal or console.is_jupyter:
        with _display(console) as bars:
            row = bars.add_task(escape(heading + label), completed=done, total=total)
            yield lambda: bars.advance(row)
            if heading:
                bars.remove_task(row)
    else:
        yield _log_lines(heading + label, done, total)


@contextlib.contextmanager
def _display(console: Console) -> Iterator[Progress]:
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    with _changing:
        # Tasks can take minutes, and rich forgets them after half of one.
        options: dict[str, Any] = {"console": console, "speed_estimate_period": 3600}
        _bars.append(_bars[0] if _bars else Progress("{task.description:<24}", *columns, **options))
        (bars := _bars[0]).start()
    try:
        yield bars
    finally:
        with _changing:
            _bars.pop()
            if not _bars:
                bars.stop()


def _log_lines(label: str, done_before: int, total: int) -> Callable[[], None]:
    started = last_line = time.monotonic()
    done = done_before

    def advance() -> None:
        nonlocal done, last_line
        done, now = done + 1, time.monotonic()
        if done == total:
            logger.info("%s: done in %.1f s", label, now - started)
        elif now - last_line > _SECONDS_BETWEEN_LINES:
            left = round((now - started) / (done - done_before) * (total - done))
            logger.info(
                "%s: %d of %d, %s left", label, done, total, datetime.timedelta(seconds=left)
            )
            last_line = now

    return advance
