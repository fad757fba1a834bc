"""Tables with a header and one column that names the rows, as people and programs save them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any, suggestion
from bnsp_dask.io.text import (
    DELIMITERS,
    MAYBE_THOUSANDS,
    Row,
    doubtful_numbers,
    is_formatted_number,
    is_missing,
    read_text,
    split_rows,
    to_number,
)
from bnsp_dask.io.workbooks import sheet_as_text
from bnsp_dask.storage.location import PathLike

TableLike: TypeAlias = PathLike | pd.DataFrame


class _Cells(NamedTuple):
    header: list[str]
    key: str
    rows: list[Row]
    delimiter: str


def read_table(
    table: TableLike,
    keys: Sequence[str],
    text: Collection[str] = (),
    also_text: Collection[str] = (),
    only: Callable[[str], bool] | None = None,
) -> pd.DataFrame:
    """Read a table in its own order, indexed by the first of `keys` that it has, as text.

    A column is numbers, with NaN for missing, or text. Those in `text` must be there, and are text
    in any case, as are any of `also_text`. With `only`, columns that fail it are not read.
    """
    origin, cells = _read_cells(table, keys)
    columns = _columns(cells, origin)
    refuse_if_any(
        (f"{name!r}. {suggestion(name, columns)}" for name in text if name not in columns),
        f"{origin} has no column",
    )
    text = {*text, *also_text}
    if isinstance(table, pd.DataFrame):
        text |= set(map(str, table.select_dtypes("category").columns))
    names, lines = columns.pop(cells.key), [row.line for row in cells.rows]
    refuse_if_any(
        (f"line {line}" for line, name in zip(lines, names, strict=True) if not name),
        f"Some rows of {origin} have no {cells.key}:",
    )
    if repeated := _repeated(names):
        raise BnspError(f"{origin} has more than one row for {listing(repeated)}.")

    values, faults = {}, []
    for name, column in columns.items():
        if only is not None and not only(name):
            continue
        try:
            as_numbers = None if name in text else _numbers(column, lines, cells.delimiter)
            values[name] = _levels(column) if as_numbers is None else as_numbers
        except BnspError as fault:
            faults.append(f"column {name!r}, {fault.marked}")
    refuse_if_any(faults, f"Some cells of {origin} cannot be read:")
    return pd.DataFrame(values, index=pd.Index(names, dtype=object))


def read_verbatim(table: TableLike, keys: Sequence[str], column: str) -> pd.Series:
    """Read a column's cells that are not missing, as written: in a path, case matters."""
    origin, cells = _read_cells(table, keys)
    columns = _columns(cells, origin)
    by_id = pd.Series(columns[column], columns[cells.key])
    return by_id[~by_id.map(is_missing)]


def _read_cells(table: TableLike, keys: Sequence[str]) -> tuple[str, _Cells]:
    if isinstance(table, pd.DataFrame):
        return "the data frame", _find_header(_as_text(table, keys), keys, "the data frame")
    if not isinstance(table, str | os.PathLike):
        raise BnspError(f"A table is a path or a pandas data frame, not a {type(table).__name__}.")
    path = Path(table).expanduser()
    content = (
        sheet_as_text(path, lambda cell: _folded(cell) in keys)
        if path.suffix.lower() == ".xlsx"
        else read_text(path)
    )
    return str(table), _find_header(content, keys, str(table))


def _as_text(table: pd.DataFrame, keys: Sequence[str]) -> str:
    """Write a data frame as TSV, to be read like a file. Its index counts unless row numbers."""
    index = table.index
    if index.name is not None and _folded(str(index.name)) in keys and index.name not in table:
        return table.to_csv(sep="\t")
    has_key = any(_folded(str(name)) in keys for name in table.columns)
    positional = index.name is None and pd.api.types.is_numeric_dtype(index)
    return table.to_csv(sep="\t", index=not (has_key or positional), index_label=keys[0])


def _folded(name: str) -> str:
    return name.casefold().replace(" ", "_")


def _repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _find_header(content: str, keys: Sequence[str], origin: str) -> _Cells:
    """Split at the first row that holds a key, so that a title may stand above the header."""
    splits = {delimiter: split_rows(content, delimiter) for delimiter in DELIMITERS}
    for key in keys:
        for delimiter, rows in splits.items():
            for position, row in enumerate(rows[:20]):
                if found := [cell for cell in row.cells if _folded(cell) == key]:
                    candidates = [cell for cell in row.cells if _folded(cell) in keys]
                    if key != keys[0] and len(candidates) > 1:
                        raise BnspError(
                            f"{' or '.join(candidates)} could name the rows of {origin}. "
                            f"Rename the right one to {keys[0]}."
                        )
                    return _Cells(row.cells, found[0], rows[position + 1 :], delimiter)
    raise BnspError(
        f"{origin} has no column named {keys[0]}. It needs a header row, with tabs, commas or "
        "semicolons between the columns."
    )


def _columns(cells: _Cells, origin: str) -> dict[str, list[str]]:
    header, rows = cells.header, cells.rows
    if not rows:
        raise BnspError(f"{origin} has a header but no rows.")
    if repeated := _repeated([name for name in header if name]):
        raise BnspError(f"{origin} has more than one column named {listing(repeated)}.")
    refuse_if_any(
        (f"line {row.line}" for row in rows if row.runaway),
        f"A quote in {origin} is not closed on its line, and swallows the rows after it:",
    )
    width = max(position + 1 for position, name in enumerate(header) if name)
    refuse_if_any(
        (
            f"line {row.line} has {len(row.cells)}"
            for row in rows
            if any(row.cells[width:]) or len(row.cells) < width
        ),
        f"The header of {origin} has {width} cells (in R, write with row.names = FALSE), but",
    )
    # A column with no name holds the row numbers that R and pandas write.
    return {name: [row.cells[at] for row in rows] for at, name in enumerate(header) if name}


def _numbers(column: list[str], lines: list[int], delimiter: str) -> list[float] | None:
    """The column's numbers, or None if it is text."""
    parsed = [np.nan if is_missing(cell) else to_number(cell) for cell in column]
    filled = [cell for cell in column if not is_missing(cell) and cell.strip("-?")]
    numeric = sum(to_number(cell) is not None or is_formatted_number(cell) for cell in filled)
    if numeric < len(filled) / 2:
        return None
    if stray := [at for at, number in enumerate(parsed) if number is None or np.isinf(number)]:
        raise BnspError(
            f"{listing((f'line {lines[at]}: {column[at]!r}' for at in stray), most=3)}: not a "
            "plain number, in a column of numbers. Write n/a if it is missing, or name the "
            f"column in {named('categorical')}."
        )
    if doubtful := doubtful_numbers(column, delimiter):
        cell = min(doubtful, key=column.index)
        raise BnspError(f"line {lines[column.index(cell)]}: {cell!r} {MAYBE_THOUSANDS}.")
    return [number for number in parsed if number is not None]


def _levels(column: list[str]) -> list[str | None]:
    """A text column's cells. Those that differ only by case get their commonest spelling."""
    column = [re.sub(r"^(-?\d+)\.0$", r"\1", cell) for cell in column]  # pandas writes 1 as 1.0
    counts = Counter(column)
    spelling = {cell.casefold(): cell for cell in sorted(counts, key=lambda c: (counts[c], c))}
    return [None if is_missing(cell) else spelling[cell.casefold()] for cell in column]
