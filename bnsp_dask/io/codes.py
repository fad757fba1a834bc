"""Numbers and words that stand for a missing value: those declared, and those suspected."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import listing, named
from bnsp_dask.io.columns import Unread, settled
from bnsp_dask.io.names import matches, select_columns
from bnsp_dask.io.text import to_number, trimmed

_NINES = re.compile(r"-?9+(\.9+)?")
_CODE = re.compile(
    rf"{_NINES.pattern}|-?9+[5-8]|-?999+\d|-?(77|88)|-[1-8]|-100+"
    r"|-?(?P<digit>\d)(?P=digit){2,}(\.(?P=digit)+)?"  # as in 555 and 888.8
    r"|-818|-121|-313"  # UK Biobank's
    r"|32767|-32768|65535|-?214748364[78]"  # the ends of integer types
)
_STRAY = 10  # times the width of the middle 80% of the values


def codes_for(column: str, missing: Sequence[str]) -> set[str]:
    """Pick a column's codes from entries like -9, for any column, and iq=999, for that one."""
    entries = (entry.rpartition("=") for entry in missing)
    return {
        trimmed(code).casefold() for name, _, code in entries if not name or matches(column, name)
    }


def require_known_columns(missing: Sequence[str], header: Collection[str]) -> None:
    names = filter(None, (entry.rpartition("=")[0] for entry in missing))
    select_columns(header, list(names), f"{named('missing')} names no column:")


def without_codes(column: pd.Series, codes: Collection[str]) -> pd.Series:
    """Make the codes missing. A number is one however it is written."""
    numbers = {number for code in codes if (number := to_number(code)) is not None}
    if column.dtype.kind == "f":
        return column.mask(column.isin(numbers)) if numbers else column

    def is_code(cell: float | str | Unread) -> bool:
        if isinstance(cell, float):
            return cell in numbers
        text = cell.text if isinstance(cell, Unread) else cell
        return text.casefold() in codes or to_number(text) in numbers

    found = [cell for cell in column.dropna().unique() if is_code(cell)] if codes else []
    return settled(column.mask(column.isin(found))) if found else column


def suspect_codes(values: Floats) -> list[float]:
    """Find the values that look like codes for missing, and lie far from all the others."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    # Only a few values at either end can be far from the rest.
    ends = {*range(len(distinct))[:12], *range(len(distinct))[-12:]}
    suspects = [at for at in ends if _CODE.fullmatch(_written(distinct[at]))]
    ordinary = np.ones(len(distinct), bool)
    ordinary[suspects] = False
    if not suspects or not ordinary.any():
        return []
    # One that is near the rest joins them, so that -1, -2 and -3 continue a scale.
    middle = np.median(distinct[ordinary])
    for at in sorted(suspects, key=lambda at: abs(distinct[at] - middle)):
        ordinary[at] = not _is_far(distinct[at], distinct[ordinary], counts[ordinary])
    return [float(_written(code)) for code in distinct[~ordinary]]


def _written(value: Any) -> str:
    """A number in the fewest digits that its own precision needs."""
    return np.format_float_positional(value, trim="-")


def suspect_levels(column: pd.Series) -> list[float]:
    """Find the levels that are a code such as -9, or such as 999 among words."""
    levels = {level: to_number(level) for level in column.dropna().unique()}
    numbers = [number for number in levels.values() if number is not None]
    among_words = 2 * len(numbers) <= len(levels)
    return sorted(
        number
        for number in numbers
        if _NINES.fullmatch(_written(number)) and (number < 0 or (among_words and number >= 999))
    )


def _is_far(code: float, rest: Floats, counts: Integers) -> bool:
    nines = _NINES.fullmatch(_written(code))
    # A stray value, such as a year among ages, must not hide a code by widening the range.
    low, high = np.quantile(rest, [0.1, 0.9], weights=counts, method="inverted_cdf")
    if (width := high - low) > 0:
        near = (rest >= low - _STRAY * width) & (rest <= high + _STRAY * width)
        rest, counts = rest[near], counts[near]
    gap = max(rest[0] - code, code - rest[-1])
    if 0 < code < min(rest[0], 999):
        return False  # a child of 9 among adults
    if len(rest) == 1:
        return bool(nines or abs(code) > 100) and gap >= 5
    never_negative = code < 0 <= rest[0] and counts.sum() >= 10
    if never_negative and (nines or code < -9):
        return True  # however widely the column spreads
    if gap < 3 * np.diff(rest).min():
        return False
    sd = np.sqrt(np.cov(rest, fweights=counts))
    return bool(gap >= (sd if never_negative else min(np.ptp(rest), 4 * sd)))


def describe_suspects(column: pd.Series, codes: Sequence[float]) -> str:
    """Name the cells that hold the codes, and say where the column's other values lie."""
    if column.dtype.kind != "f":
        coded = column[column.astype(object).map(to_number, na_action="ignore").isin(codes)]
        return f"{column.name}, {listing((f'{row}: {cell}' for row, cell in coded.items()), 5)}"
    coded = column.isin(np.array(codes, column.dtype))
    cells = zip(map(str, column.index[coded]), map(_written, column[coded].to_numpy()), strict=True)
    rest = column[~coded]
    return (
        f"{column.name}, {listing(map(': '.join, cells), 5)}; the rest run from {rest.min():.4g} "
        f"to {rest.max():.4g}"
    )


def declaring(codes: Mapping[str, Collection[float]]) -> str:
    """Word the option that makes these columns' codes missing.

    A code that could be a true value in another column is tied to its own.
    """
    entries = (
        _written(code) if code <= -99 else f"{name}={_written(code)}"
        for name, each in codes.items()
        for code in each
    )
    return named("missing", ",".join(list(dict.fromkeys(entries))[:20]))
