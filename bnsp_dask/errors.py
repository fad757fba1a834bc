"""Our errors and warnings, and help in wording them."""

import difflib
import inspect
import itertools
import json
import re
import shlex
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Spelling = Callable[[str, Any], str]
# The marks are Unicode noncharacters, so no name in a user's data is taken for an option.
_NAMED = re.compile(r'\ufdd0(\["\w+", .*?\])\ufdd1')


def without_secrets(text: str) -> str:
    """Blank the password and the query of any URL."""
    text = re.sub(r"(?<=:/)(/?)[^/\s]*:\S*@", r"\1***@", text)
    return re.sub(r"(\w:/[^?\s]*)\?\S*=\S+", r"\1?***", text)


def named(option: str, value: object = None) -> str:
    """Mark an option in a message, with a value to give it if there is one.

    The front end then spells it: `named("zeros", "value")` is `--zeros value` in a terminal,
    `zeros="value"` in Python, and `zeros = "value"` for a pipeline file.
    """
    return f"\ufdd0{json.dumps([option, value])}\ufdd1"


def as_flag(option: str, value: Any = None) -> str:
    flag = option.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    return f"--{flag} {shlex.quote(str(value))}"


def as_argument(option: str, value: Any = None) -> str:
    return f"`{option}`" if value is None else f"{option}={value!r}"


def as_key(option: str, value: Any = None) -> str:
    return f"`{option}`" if value is None else f"{option} = {json.dumps(value)}"


def spelled(message: str, spelling: Spelling) -> str:
    """Write out the options that `named` marked."""
    return _NAMED.sub(lambda mark: spelling(*json.loads(mark[1])), message)


class _Message(Exception):
    """A message that keeps its options `marked`, for a front end. Its `str` is for Python."""

    def __init__(self, message: str) -> None:
        self.marked = without_secrets(message)
        super().__init__(spelled(self.marked, as_argument))


class Note(_Message):
    """A line for the log that names an option, as in `logger.warning(Note(text))`."""


class BnspError(_Message, ValueError):
    """A mistake in the input or the settings. The message names the cause and the fix."""


class UnavailableError(BnspError):
    """An error of a disk, a server, a cluster or a busy store. The same call may work later."""


class DamagedError(BnspError):
    """A store's file is missing, or is not what was written."""


class EditedError(BnspError):
    """A file that we wrote has been changed since, so replacing it would lose the user's work."""


class StatisticalWarning(_Message, UserWarning):
    """A warning that the data or the settings limit what a result shows. The result stands."""


class ConvergenceWarning(StatisticalWarning):
    """A warning that a fit has not converged. Its result is written all the same."""


def warn(warning: Warning) -> None:
    """Issue a warning from the caller's line, however deep in this package it arose."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = itertools.takewhile(lambda file: Path(file).is_relative_to(Path(__file__).parent), files)
    warnings.warn(warning, stacklevel=1 + len(list(ours)))


def listing(items: Iterable[object], most: int = 10) -> str:
    """The items on one line, cut short if there are many."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def refuse_if_any(faults: Iterable[str], heading: str, most: int = 20) -> None:
    """Raise one error for all the faults, so that the user mends them in one go."""
    lines = list(faults)
    if len(lines) > most:
        lines[most:] = [f"and {len(lines) - most} more"]
    if lines:
        raise BnspError("\n  ".join([heading, *lines]))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence with the known names near to `name`, or all of them if none is near."""
    by_folded = {item.casefold(): item for item in known}
    near = difflib.get_close_matches(name.casefold(), by_folded)
    if near:
        return f"Did you mean {' or '.join(repr(by_folded[item]) for item in near)}?"
    return f"The choices are: {listing(by_folded.values(), most=20) or 'none'}."


def plural(noun: str) -> str:
    return noun.replace("vertex", "vertices") if noun.endswith("vertex") else f"{noun}s"
