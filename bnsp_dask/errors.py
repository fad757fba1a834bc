"""What we raise when the cause is the user's to mend, and help in wording it."""

import difflib
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any


def without_secrets(text: str) -> str:
    """Blank the password and the query of any URL."""
    text = re.sub(r"(?<=:/)(/?)[^/\s]*:\S*@", r"\1***@", text)
    return re.sub(r"(\w:/[^?\s]*)\?\S*=\S+", r"\1?***", text)


class BnspError(Exception):
    """A mistake in the input or the settings. The message names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class UnavailableError(BnspError):
    """A disk, a server or a cluster failed, or a store is busy. The same call may work later."""


class ConvergenceWarning(UserWarning):
    """A fit was written, but its chains have not converged."""


def warn_unless_converged(attributes: Mapping[str, Any]) -> None:
    if not attributes["converged"]:
        message = f"The fit has not converged: {'; '.join(attributes['convergence_faults'])}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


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
