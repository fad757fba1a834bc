"""Tables of numbers in text, such as time series or vectors of edges.

A fault's message continues a sentence on the file.
"""

import itertools
from typing import NamedTuple

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.io.ids import as_id
from bnsp_dask.io.matrix_text import find_delimiter, is_label, read_weights
from bnsp_dask.io.participants import id_keys
from bnsp_dask.io.text import split_rows


class Numbers(NamedTuple):
    values: Floats  # (row, column)
    columns: tuple[str, ...] | None
    rows: tuple[str, ...] | None


def parse_numbers(text: str, may_have_ids: bool = False) -> Numbers:
    """Parse numbers, perhaps with a header, and with a first column that names the rows."""
    lines = [line for line in text.splitlines() if line.strip()]
    comments = list(itertools.takewhile(lambda line: line.lstrip().startswith("#"), lines))
    delimiter = find_delimiter(lines := lines[len(comments) :])
    if not (rows := _cells(lines, delimiter)):
        raise BnspError("holds no numbers")
    # NumPy puts a # before the header, and AFNI one before each name.
    commented = _cells([line.replace("#", "") for line in comments[-1:]], delimiter)
    header = rows.pop(0) if len(rows) > 1 and _is_header(rows[0], rows[1]) else None
    header = header or next((row for row in commented if len(row) == len(rows[0]) > 1), None)
    if header and len(header) == len(rows[0]) - 1:  # R has no heading for its row names
        header = ["", *header]
    if any(len(row) != len(header or rows[0]) for row in rows):
        raise BnspError("has rows of different lengths; is it cut short?")
    names = None
    has_corner = header and (not header[0] or (may_have_ids and id_keys().is_key(header[0])))
    if has_corner or all(is_label(row[0]) for row in rows):
        names, rows = tuple(row[0] for row in rows), [row[1:] for row in rows]
        header = header and header[1:]
    values = read_weights([cell for row in rows for cell in row], delimiter).reshape(len(rows), -1)
    return Numbers(values, tuple(map(as_id, header)) if header else None, names)


def _cells(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = [row.cells for row in split_rows("\n".join(lines).strip(" "), delimiter)]
    # A delimiter may end each line.
    return rows if any(row[-1] for row in rows) else [row[:-1] for row in rows]


def _is_header(first: list[str], second: list[str]) -> bool:
    """Whether the first row is names, or an atlas's numbers above values that are unlike them."""
    if 2 * sum(map(is_label, first)) >= len(first):
        return True
    labels, below = ([as_id(cell) for cell in row[not first[0] :]] for row in (first, second))
    if not 2 < len(set(labels)) == len(labels) or not all(map(str.isdecimal, labels)):
        return False
    if 2 * sum(map(str.isdecimal, below)) < len(below):
        return True
    return len(labels) > 7 and labels == sorted(labels, key=int)  # whole values seldom rise so long
