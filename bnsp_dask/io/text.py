"""Cells of delimited text, and the numbers in them."""

import contextlib
import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from bnsp_dask.errors import BnspError

DELIMITERS = ("\t", ";", ",")
MAYBE_THOUSANDS = (
    "may have decimals or thousands; save with tabs, decimal points and no thousands marks"
)
# "None" is not here: it is a level in many a table.
MISSING_MARKS = ("", "n/a", "na", "nan", "#n/a", "null", ".")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+\N{MINUS SIGN}-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED = re.compile(r"[+\N{MINUS SIGN}-]?(\d{1,3}([.,' ]\d{3})+([.,]\d+)?|[\d.,]+ ?%)")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0_]+[!?]|Err:\d{3}|#{3,}")
# Decimal commas, true minus signs, and the full-width forms of East Asian keyboards.
_AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans(
    ",\N{FULLWIDTH COMMA}\N{MINUS SIGN}", "..-"
)


class Row(NamedTuple):
    """The cells of one row, and the lines on which it starts and ends."""

    line: int
    cells: list[str]
    runaway: bool  # a stray quote has pulled later rows into a cell
    last_line: int


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, with or without a byte order mark. One named .gz is compressed."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            yield file
    except UnicodeDecodeError:
        raise BnspError(f"{path} is not UTF-8 text. Save it as TSV or CSV in UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BnspError(f"{path} is not a whole gzip file: it is cut off or damaged.") from None
    except OSError as error:
        raise BnspError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_list(path: Path) -> list[str]:
    """Read a list that has an entry on each line."""
    return [line.strip().strip('"') for line in read_text(path).splitlines() if line.strip()]


def trimmed(cell: str) -> str:
    """A cell with single spaces between its words, and its accents in Unicode's composed form."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Parse rows one at a time, taking from `lines` only as many as each needs."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    line = 1
    try:
        for cells in reader:
            swallowed = (cell.count(delimiter) for cell in cells if "\n" in cell)
            runaway = max(swallowed, default=0) >= max(len(cells) - 1, 1)
            yield Row(line, list(map(trimmed, cells)), runaway, reader.line_num)
            line = reader.line_num + 1
    except csv.Error:  # a cell of absurd length
        yield Row(line, ['"'], True, reader.line_num)


def split_rows(text: str, delimiter: str) -> list[Row]:
    """The rows that hold anything, without the spaces around their cells."""
    return [row for row in parse_rows(io.StringIO(text), delimiter) if any(row.cells)]


def is_spreadsheet_error(cell: str) -> bool:
    """Whether a cell is like #REF!: a formula's failure, and so neither a value nor a level."""
    return bool(_SPREADSHEET_ERROR.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or a usual mark for no value, such as n/a."""
    return cell.casefold() in MISSING_MARKS


def to_number(cell: str) -> float | None:
    """The number in a cell, with a decimal point or a decimal comma."""
    plain = cell.translate(_AS_ASCII)
    return float(plain) if _NUMBER.fullmatch(plain) else None


def is_formatted_number(cell: str) -> bool:
    """Whether a cell is like 85% or 1,400,000: neither a plain number nor a word."""
    return bool(_FORMATTED.fullmatch(cell))


def doubtful_numbers(cells: Iterable[str], delimiter: str) -> set[str]:
    """Cells like 1,234, unless another cell shows that the mark does not group thousands."""
    # Semicolons go with decimal commas, and there it is the point that may group thousands.
    mark = "." if delimiter == ";" else ","
    marked = {cell for cell in cells if mark in cell and to_number(cell) is not None}
    return marked if all(map(may_be_thousands, marked)) else set()


def may_be_thousands(cell: str) -> bool:
    return bool(_GROUPED.fullmatch(cell))
