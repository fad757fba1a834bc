"""A bar with the time remaining on a terminal or in a notebook; plain log lines elsewhere."""

import contextlib
import datetime
import logging
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
UNSHOWN = "bnsp-side"  # begins the names of threads whose runs one bar counts together


@contextlib.contextmanager
def progress(label: str, done: int, total: int) -> Iterator[Callable[[], None]]:
    """Show a stage's progress, and give a function to call as each task ends."""
    if threading.current_thread().name.startswith(UNSHOWN):
        yield lambda: None
        return
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _log_lines(label, done, total)
        return
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    # Tasks can take minutes, and rich forgets them after half of one.
    with Progress(
        "{task.description:<24}", *columns, console=console, speed_estimate_period=3600
    ) as bar:
        row = bar.add_task(label, completed=done, total=total)
        yield lambda: bar.advance(row)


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
