"""The wanted columns of delimited text, in memory that grows only with them.

Each line is checked against the header, and batches of lines then go to Arrow's parser.
"""

import csv
import io
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bnsp_dask.arrays import Integers
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.keys import Keys
from bnsp_dask.io.text import DELIMITERS, Row, is_missing, parse_rows, split_rows, to_number

logger = logging.getLogger(__name__)

MOST_CELLS = 200_000_000  # of the columns that are read
MOST_COLUMNS = 500_000
HEADER_WITHIN = 20  # rows
_LONGEST_LINE = 2**26  # characters; a longer one is cut, and so has the wrong number of cells
_BATCH = 2**23  # characters
_MOST_FAULTS, _LEAST_IN_A_PATTERN = 21, 9


class Header(NamedTuple):
    names: list[str]  # empty for a column of row numbers, as R and pandas write
    key: str
    delimiter: str
    last_line: int


class Cells(NamedTuple):
    """Columns of text as it is written, the key's among them."""

    header: Header
    columns: dict[str, pa.ChunkedArray]
    lines: Integers  # on which each row starts


def read_cells(
    file: TextIO, size: int, origin: str, keys: Keys, only: Callable[[str], bool]
) -> Cells:
    """Read the key and the columns that pass `only`. `size` is at most the text's length."""
    lines = iter(lambda: file.readline(_LONGEST_LINE), "")
    head = [*_take(lines, 2**18), *itertools.islice(lines, 2)]
    header = _find_header("".join(head), keys, origin)
    if _describes_columns(head[header.last_line :], header):
        logger.warning("In %s, the row under the header describes the columns: skipped.", origin)
        header = header._replace(last_line=header.last_line + 1)
    wanted = wanted_columns(header.names, header.key, only, origin)
    below: Iterator[str] = itertools.chain(head[header.last_line :], lines)
    if header.delimiter == " ":  # PLINK takes any white space
        below = (line.replace("\t", " ") for line in below)
    body = _Body(below, header, origin)
    rows, tables, seen = iter(body), [], 0
    # Each batch costs some time for each column, so wide tables have longer ones.
    while batch := _take(rows, _BATCH + 4096 * len(wanted)):
        seen += sum(map(len, batch))
        # The file's size tells early that there will be too many rows. Lines differ, so allow some.
        _require_room(int(len(body.starts) * max(0.8 * size / seen, 1)), len(wanted), origin)
        tables.append(_parse(batch, header, wanted, origin))
    if not tables:
        raise BnspError(f"{origin} has a header but no rows.")
    columns = dict(zip(wanted, pa.concat_tables(tables).columns, strict=True))
    if not body.ends_line and _looks_cut(columns.get(header.names[-1])):
        raise BnspError(
            f"{origin} seems cut off within its last line: that has no line break, and its last "
            "cell is a stump of those above it. If the file is whole, end it with a line break."
        )
    return Cells(header, columns, np.array(body.starts))


def wanted_columns(
    names: Sequence[str], key: str, only: Callable[[str], bool], origin: str
) -> list[str]:
    """List the key and the columns that pass `only`. Of a name that repeats, no column is read."""
    counts = Counter(name for name in names if name == key or (name and only(name)))
    repeated = [name for name, count in counts.items() if count > 1]
    if key in repeated:
        raise BnspError(f"{origin} has more than one column named {key}.")
    if repeated:
        logger.warning(
            "Not read, as %s has several columns so named: %s.", origin, listing(repeated)
        )
    return [name for name in counts if name not in repeated]


def _describes_columns(lines: list[str], header: Header) -> bool:
    """Whether the first row has a phrase for its id, and no number, as NDA's and Qualtrics's do."""
    rows = list(itertools.islice(parse_rows(lines, header.delimiter), 2))
    at = header.names.index(header.key)
    if len(rows) < 2 or rows[0].last_line > 1 or min(len(row.cells) for row in rows) <= at:
        return False
    first, second = ([to_number(cell) is not None for cell in row.cells] for row in rows)
    is_phrase = " " in rows[0].cells[at] and " " not in rows[1].cells[at]
    # A subject whose values are all missing has no number either.
    above_numbers = (
        cell for cell, is_number in zip(rows[0].cells, second, strict=False) if is_number
    )
    has_words = any(not is_missing(cell) and cell != rows[0].cells[at] for cell in above_numbers)
    return is_phrase and not any(first) and has_words and _filled(rows[0]) >= _filled(rows[1])


def _take(lines: Iterator[str], characters: int) -> list[str]:
    taken = []
    for line in lines:
        taken.append(line)
        if (characters := characters - len(line)) <= 0:
            break
    return taken


def _require_room(rows: int, columns: int, origin: str) -> None:
    if rows * columns > MOST_CELLS:
        raise BnspError(
            f"{origin} has {rows:,} rows or more, of {columns:,} columns to read, and the limit is "
            f"{MOST_CELLS:,} cells. At an ingest, choose columns with {named('columns')}, or "
            f"features with {named('features')}."
        )


def _find_header(head: str, keys: Keys, origin: str) -> Header:
    """Find the first row that holds a key, so that a title may stand above the header."""
    marked = [
        (delimiter, row)
        for delimiter in DELIMITERS
        for row in split_rows(head, delimiter)[: HEADER_WITHIN + 1]
    ]
    # Any title splits at its spaces, so there the next row must have as many cells.
    spaced = [
        (" ", row)
        for row, below in itertools.pairwise(
            split_rows(head.replace("\t", " "), " ")[: HEADER_WITHIN + 1]
        )
        if _filled(row) == _filled(below)
    ]
    for rows in (sorted(marked, key=lambda pair: pair[1].line), spaced):
        keyed = [(delimiter, row) for delimiter, row in rows if keys.ranked(row.cells)]
        # A title's row may hold such a word too, but it has few cells.
        widest = max((_filled(row) for _, row in keyed), default=0)
        keyed = [(delimiter, row) for delimiter, row in keyed if 2 * _filled(row) > widest]
        if keyed and (key := keys.find(keyed[0][1].cells, origin)):
            delimiter, row = keyed[0]
            width = max(position + 1 for position, name in enumerate(row.cells) if name)
            if width > MOST_COLUMNS:
                raise BnspError(f"{origin} has {width:,} columns; the limit is {MOST_COLUMNS:,}.")
            return Header(row.cells[:width], key, delimiter, row.last_line)
    for (delimiter, row), (_, below) in itertools.pairwise(marked if keys.row_names else ()):
        has_row_names = not row.cells[0] and below.cells[0] and to_number(below.cells[0]) is None
        if row.line == 1 and has_row_names and len(row.cells) == len(below.cells) > 1:
            return Header([keys.name, *row.cells[1:]], keys.name, delimiter, row.last_line)
    raise BnspError(
        f"{keys.absent_from(origin)} It needs a header row, with tabs, commas, semicolons or "
        "spaces between the columns."
    )


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


class _Body:
    """The rows under a header, each as one line of exactly the header's cells."""

    def __init__(self, lines: Iterable[str], header: Header, origin: str) -> None:
        self._lines, self._header, self._origin = iter(lines), header, origin
        self.starts: list[int] = []
        self.ends_line = True

    def __iter__(self) -> Iterator[str]:
        delimiter, width, origin = self._header.delimiter, len(self._header.names), self._origin
        number, faults = self._header.last_line, []
        for line in self._lines:
            start = number = number + 1
            self.ends_line = line.endswith("\n")
            if not self._is_plain(line):
                row = next(parse_rows(itertools.chain([line], self._lines), delimiter))
                number += row.last_line - 1
                if row.runaway:
                    raise BnspError(
                        f"A quote in {origin} is not closed on its line, {start}, and swallows "
                        "the rows after it."
                    )
                if not any(row.cells):
                    continue
                if len(row.cells) < width and not self.ends_line:
                    raise BnspError(
                        f"{origin} is cut off within its last line, which has {len(row.cells)} of "
                        f"{width} cells. Copy or download it again."
                    )
                if len(row.cells) < width or any(row.cells[width:]):
                    faults.append(f"line {start} has {len(row.cells)}")
                    if len(faults) == _MOST_FAULTS:
                        break
                    continue
                text = io.StringIO()
                csv.writer(text, delimiter=delimiter).writerow(row.cells[:width])
                line = text.getvalue()
            self.starts.append(start)
            yield line
        refuse_if_any(
            faults,
            f"The header of {origin} has {width} cells (in R, write with row.names = FALSE), but",
            _MOST_FAULTS,
        )

    def _is_plain(self, line: str) -> bool:
        """Whether a line is one whole row that needs no mending, as nearly all are."""
        delimiter = self._header.delimiter
        return (
            line.count(delimiter) == len(self._header.names) - 1
            and ('"' not in line or not (line.count('"') % 2 or ' "' in line))
            and bool(line.lstrip(f'{delimiter}" \t\n\N{NO-BREAK SPACE}'))
            and not (delimiter == " " and ("  " in line or line != line.strip(" ")))
        )


def _parse(batch: list[str], header: Header, wanted: list[str], origin: str) -> pa.Table:
    text, chosen = "".join(batch).encode(), set(wanted)
    numbers = list(map(str, range(len(header.names))))  # its own names may be empty, or repeat
    kept = [number for number, name in zip(numbers, header.names, strict=True) if name in chosen]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=numbers
            ),
            pyarrow.csv.ParseOptions(delimiter=header.delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(kept, pa.string()), include_columns=kept
            ),
        )
    except pa.ArrowInvalid as error:
        raise BnspError(f"A quote in {origin} is out of place. {str(error)[:200]}") from None
    if len(table) != len(batch):
        raise BnspError(f"A quote in {origin} is not closed on its line, and swallows other rows.")
    return table


def _looks_cut(column: pa.ChunkedArray | None) -> bool:
    """Whether the last cell lacks the decimals that all others have, or is the start of a word."""
    if column is None:
        return False
    last, others = column[-1].as_py(), [c for c in column[:-1].to_pylist() if not is_missing(c)]
    if len(others) < _LEAST_IN_A_PATTERN or not last or last in others:
        return False
    if to_number(others[0]) is None:
        return len(last) < min(map(len, others)) and any(c.startswith(last) for c in others)
    decimals, *unlike = {_decimals(cell) for cell in others}
    return not unlike and to_number(last + "0") is not None and _decimals(last) < decimals


def _decimals(number: str) -> int:
    return len(number.strip().replace(",", ".").partition(".")[2])
