"""From a column's cells to numbers or levels.

A column of numbers is float64, with NaN for missing. If some of its cells are no numbers, it holds
objects, and those cells are `Unread`: they stop only what uses them. Any other column is text.
"""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bnsp_dask.errors import listing, named
from bnsp_dask.io.levels import as_level
from bnsp_dask.io.text import (
    MAYBE_THOUSANDS,
    MISSING_MARKS,
    doubtful_numbers,
    is_formatted_number,
    is_missing,
    is_spreadsheet_error,
    may_be_thousands,
    to_number,
    trimmed,
)

UNCALCULATED = "#UNCALCULATED!"  # stands for a formula whose result the workbook does not hold

_BOUND = re.compile(r"(?:[<>]=?|[\u2264\u2265]) ?(.+)|(.+?) ?\+")
_MARKS = pa.array(sorted({form for m in MISSING_MARKS for form in (m, m.upper())} | {"NaN"}))


@dataclass(frozen=True)
class Unread:
    """A cell, in a column of numbers, that is not plainly one."""

    text: str


class Column(NamedTuple):
    values: NDArray[Any]
    bounds: Sequence[str] = ()  # cells like 89+, which were read as their number


def read_column(
    cells: pa.ChunkedArray,
    delimiter: str = "\t",
    as_text: bool = False,
    codes: Collection[str] = (),
    levels: Collection[str] = (),
) -> Column:
    """Read cells as numbers if most are, or else as text.

    `codes` will be missing, so they have no say in that. `levels` are never marks for missing.
    """
    if not as_text and delimiter != ";":  # there, a point may group thousands
        with contextlib.suppress(pa.ArrowInvalid):
            filled = pc.if_else(pc.is_in(cells, _MARKS), None, cells)
            if not np.isinf(numbers := pc.cast(filled, pa.float64()).to_numpy()).any():
                return Column(numbers)
    encoded = cells.combine_chunks().dictionary_encode()
    distinct, rows = list(map(trimmed, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
    if as_text or not _mostly_numbers(distinct, np.bincount(rows), codes):
        # pandas writes the code 1 as 1.0.
        texts = (re.sub(r"^(-?\d+)\.0$", r"\1", cell) for cell in distinct)
        kept = [None if is_missing(cell) and cell not in levels else cell for cell in texts]
        return Column(np.array(kept, object)[rows])
    bounds = {cell: number for cell in distinct if (number := _bound(cell))}
    plain = [bounds.get(cell, cell) for cell in distinct]
    doubtful = doubtful_numbers(plain, delimiter)
    read = [Unread(cell) if cell in doubtful else _number(cell) for cell in plain]
    dtype = object if any(isinstance(each, Unread) for each in read) else float
    return Column(np.array(read, dtype)[rows], sorted(bounds))


def _bound(cell: str) -> str | None:
    """The number in a cell like 89+ or >1700."""
    number = (match[1] or match[2]) if (match := _BOUND.fullmatch(cell)) else ""
    return None if to_number(number) is None else number


def _number(cell: str) -> float | Unread:
    if is_missing(cell):
        return np.nan
    number = to_number(cell)
    return Unread(cell) if number is None or np.isinf(number) else number


def _mostly_numbers(distinct: list[str], counts: Iterable[int], codes: Collection[str]) -> bool:
    numbers = words = bounds = 0
    for cell, count in zip(distinct, counts, strict=True):
        if to_number(cell) is not None or is_formatted_number(cell):
            numbers += count
        elif _bound(cell):
            bounds += count
        elif cell.strip("-?") and not (is_missing(cell) or is_spreadsheet_error(cell)):
            words += 0 if cell.casefold() in codes else count
    # With no plain number beside them, <65 and 65+ are levels.
    return numbers >= words and bool(numbers or not bounds)


def read_series(series: pd.Series, as_text: bool, codes: Collection[str] = ()) -> Column:
    """Take a data frame's column as the type that it has.

    Only text that mixes numbers with other cells is read as a file's would be: pandas leaves a
    column so for one stray word.
    """
    series, types = series.infer_objects(), pd.api.types
    if types.is_any_real_numeric_dtype(series) and not as_text:
        numbers = series.to_numpy(float, na_value=np.nan)
        if not np.isinf(numbers).any():
            return Column(numbers)
    cells = pa.chunked_array([[cell_as_text(cell) for cell in series]], pa.string())
    if isinstance(series.dtype, pd.CategoricalDtype):
        return read_column(cells, as_text=True, levels=category_order(series))
    texts = all(isinstance(cell, str) for cell in series.dropna())
    filled = [cell for cell in cells.unique().to_pylist() if cell]
    if texts and filled and all(to_number(cell) is not None for cell in filled):
        as_text = True
    return read_column(cells, as_text=as_text or filled == ["NA"], codes=codes, levels=["NA"])


def cell_as_text(cell: Any) -> str:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    return trimmed(str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell))


def category_order(series: pd.Series) -> list[str]:
    return list(filter(None, map(cell_as_text, series.cat.categories)))


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is of numbers, even if some of its cells are unread."""
    if column.dtype != object:
        return bool(pd.api.types.is_numeric_dtype(column))
    return isinstance(next(iter(column.dropna()), ""), float | Unread)


def settled(column: pd.Series) -> pd.Series:
    """Make a column of numbers float64 again, once it has no unread cell."""
    if column.dtype == object and holds_numbers(column) and unread_cells(column).empty:
        return column.astype(float)
    return column


def as_levels(column: pd.Series) -> pd.Series:
    """Make a column of numbers categorical."""
    if not holds_numbers(column):
        return column
    texts = [
        cell.text if isinstance(cell, Unread) else None if pd.isna(cell) else as_level(cell)
        for cell in column
    ]
    return pd.Series(texts, column.index, object, column.name)


def as_numbers(column: pd.Series) -> pd.Series:
    """Make a categorical column numeric."""
    if holds_numbers(column):
        return column
    numbers = [np.nan if pd.isna(cell) else _number(cell) for cell in column]
    return pd.Series(numbers, column.index, object, column.name).infer_objects()


def unread_cells(column: pd.Series) -> pd.Series:
    """Give the text of the cells that are neither a number, a level nor missing."""
    if column.dtype.kind == "f":
        return pd.Series(dtype=object)
    faulty = [
        cell
        for cell in column.dropna().unique()
        if isinstance(cell, Unread) or (isinstance(cell, str) and is_spreadsheet_error(cell))
    ]
    return column[column.isin(faulty)].astype(object).map(lambda cell: getattr(cell, "text", cell))


def describe_unread(name: str, cells: pd.Series, remedies: bool = True) -> str:
    """Name a column's unread cells by their index, with the cause and the remedy."""
    first = cells.iloc[0]
    if first == UNCALCULATED:
        return (
            f"column {name!r} has formulas with no value, in {listing(cells.index, 5)}. Open the "
            "workbook in Excel, and save it."
        )
    shown = listing((f"{row}: {text[:40]!r}" for row, text in cells.items()), 5)
    if may_be_thousands(first):
        return f"column {name!r}, {shown} {MAYBE_THOUSANDS}."
    broken = is_spreadsheet_error(first)
    cause = "a spreadsheet's error" if broken else "not a plain number, in a column of numbers"
    remedy = f" If it means missing, pass {named('missing', first[:40])}." if remedies else ""
    if remedies and not broken:
        remedy += f" If it is a level, pass {named('categorical', name)}."
    return f"column {name!r}, {shown}: {cause}.{remedy}"
