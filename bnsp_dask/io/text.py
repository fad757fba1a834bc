"""Cells of delimited text, and the numbers in them."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bnsp_dask.errors import BnspError

DELIMITERS = ("\t", ";", ",")
MAYBE_THOUSANDS = (
    "may have decimals or thousands; save with tabs, decimal points and no thousands marks"
)
# "None" is not here: it is a level in many a table.
_MISSING = {"", "n/a", "na", "nan", "#n/a", "null", "."}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+\N{MINUS SIGN}-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED = re.compile(r"[+\N{MINUS SIGN}-]?(\d{1,3}([.,' ]\d{3})+([.,]\d+)?|[\d.,]+ ?%)")


class Row(NamedTuple):
    """The cells of one row, and the line on which it starts."""

    line: int
    cells: list[str]
    runaway: bool  # a stray quote has pulled later rows into a cell


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BnspError(f"{path} is not UTF-8 text. Save it as TSV or CSV in UTF-8.") from None
    except OSError as error:
        raise BnspError(f"{path} cannot be read: {error.strerror}.") from None


def split_rows(text: str, delimiter: str) -> list[Row]:
    """The rows that hold anything, without the spaces around their cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    rows, line = [], 1
    try:
        for cells in reader:
            swallowed = (cell.count(delimiter) for cell in cells if "\n" in cell)
            runaway = max(swallowed, default=0) >= max(len(cells) - 1, 1)
            rows.append(Row(line, [" ".join(cell.split()) for cell in cells], runaway))
            line = reader.line_num + 1
    except csv.Error:
        return []
    return [row for row in rows if any(row.cells)]


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or a usual mark for no value, such as n/a."""
    return cell.casefold() in _MISSING


def to_number(cell: str) -> float | None:
    """The number in a cell, with a decimal point or a decimal comma."""
    plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(plain) if _NUMBER.fullmatch(plain) else None


def is_formatted_number(cell: str) -> bool:
    """Whether a cell is like 85% or 1,400,000: neither a plain number nor a word."""
    return bool(_FORMATTED.fullmatch(cell))


def doubtful_numbers(cells: Iterable[str], delimiter: str) -> set[str]:
    """Cells like 1,234, unless another cell shows that the mark does not group thousands."""
    # Semicolons go with decimal commas, and there it is the point that may group thousands.
    mark = "." if delimiter == ";" else ","
    marked = {cell for cell in cells if mark in cell and to_number(cell) is not None}
    return marked if all(map(_GROUPED.fullmatch, marked)) else set()
