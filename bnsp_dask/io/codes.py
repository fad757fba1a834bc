"""Numbers and words that stand for a missing value: those declared, and those suspected."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import listing, named
from bnsp_dask.io.columns import Unread, settled
from bnsp_dask.io.levels import as_level
from bnsp_dask.io.names import matches, select_columns
from bnsp_dask.io.text import to_number, trimmed

# Runs of nines, perhaps ending as 998 does; runs of another digit; the ends of integer types.
_NINES = re.compile(r"-?9+(\.9+)?")
_CODE = re.compile(
    rf"{_NINES.pattern}|-?9+[5-8]|-?999+\d|-?(555+|666+|77+|88+)|-[1-8]|-100+|32767|-32768|65535"
)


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
    suspects = [at for at in ends if _CODE.fullmatch(f"{distinct[at]:.7g}")]
    ordinary = np.ones(len(distinct), bool)
    ordinary[suspects] = False
    if not suspects or not ordinary.any():
        return []
    # One that is near the rest joins them, so that -1, -2 and -3 continue a scale.
    middle = np.median(distinct[ordinary])
    for at in sorted(suspects, key=lambda at: abs(distinct[at] - middle)):
        ordinary[at] = not _is_far(distinct[at], distinct[ordinary], counts[ordinary])
    return [float(f"{code:.7g}") for code in distinct[~ordinary]]


def _is_far(code: float, rest: Floats, counts: Integers) -> bool:
    gap, nines = max(rest[0] - code, code - rest[-1]), _NINES.fullmatch(f"{code:.7g}")
    if 0 < code < min(rest[0], 999):
        return False  # a child of 9 among adults
    if len(rest) == 1:
        return bool(nines) and gap >= 5
    if gap < 3 * np.diff(rest).min():
        return False
    sd = np.sqrt(np.cov(rest, fweights=counts))
    # A lone -9 stands out in a column that is never negative, even if that is widely spread.
    if nines and code < 0 <= rest[0] and counts.sum() >= 10:
        return bool(gap >= sd / 2 or code <= -99)
    return bool(gap >= min(np.ptp(rest), 4 * sd))


def describe_suspects(column: pd.Series, codes: Sequence[float]) -> str:
    """Name the cells that hold the codes, and say where the column's other values lie."""
    coded = column.isin(np.array(codes, column.dtype))
    cells = listing((f"{row}: {value:.7g}" for row, value in column[coded].items()), 5)
    rest = column[~coded]
    return f"{column.name}, {cells}; the rest run from {rest.min():.4g} to {rest.max():.4g}"


def declaring(codes: Collection[float]) -> str:
    """Word the option that makes these codes missing."""
    return named("missing", ",".join(map(as_level, sorted(codes))))
