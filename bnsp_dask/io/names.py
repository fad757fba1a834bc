"""Choosing columns by name or by wildcard."""

import fnmatch
import unicodedata
from collections.abc import Callable, Collection, Sequence

from bnsp_dask.errors import refuse_if_any, suggestion


def matches(name: str, pattern: str) -> bool:
    """Say whether a name fits a pattern in which only `*` and `?` are wildcards."""
    name, pattern = (unicodedata.normalize("NFC", each) for each in (name, pattern))
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))


def select_columns(
    names: Collection[str],
    patterns: Sequence[str],
    heading: str = "The participants table has no column",
) -> list[str]:
    """Find the names that fit the patterns. A pattern that is itself a name means only that one."""
    selected: list[str] = []
    unknown = []
    for pattern in patterns:
        found = (
            [pattern] if pattern in names else [name for name in names if matches(name, pattern)]
        )
        selected += found
        if not found:
            unknown.append(f"{pattern!r}. {suggestion(pattern, names)}")
    refuse_if_any(unknown, heading)
    return list(dict.fromkeys(selected))


def matching(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Make the test of whether a name fits any of the patterns."""
    exact, wild = (
        set(patterns),
        [each for each in patterns if not each.isascii() or {"*", "?"} & set(each)],
    )
    return lambda name: name in exact or any(matches(name, pattern) for pattern in wild)
