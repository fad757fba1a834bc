"""Cells of delimited text, and the numbers in them."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bnsp_dask.errors import BnspError

DELIMITERS = ("\t", ";", ",")
# "None" is not here: it is a level in many a table.
_MISSING = {"", "n/a", "na", "nan", "#n/a", "null", "."}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BnspError(f"{path} is not UTF-8 text. Save it as TSV or CSV in UTF-8.") from None
    except OSError as error:
        raise BnspError(f"{path} cannot be read: {error.strerror}.") from None


def split_rows(text: str, delimiter: str) -> list[Row]:
    """The rows that hold anything, without the spaces around their cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    try:
        rows = [
            Row(reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader
        ]
    except csv.Error:
        return []
    return [row for row in rows if any(row.cells)]


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def to_number(cell: str) -> float | None:
    """The number in a cell, with a decimal point or a decimal comma."""
    plain = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return float(plain) if _NUMBER.fullmatch(plain) else None


def ambiguous_number(cells: Iterable[str], mark: str) -> str | None:
    """A cell like 1,234, unless another cell shows that `mark` does not group thousands."""
    marked = [cell for cell in cells if mark in cell]
    return marked[0] if marked and all(map(_MAYBE_THOUSANDS.fullmatch, marked)) else None
