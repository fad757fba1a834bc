"""Tables of numbers in text, such as time series or vectors of edges.

A fault's message continues a sentence on the file.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.io.matrix_text import find_delimiter, is_label, read_weights
from bnsp_dask.io.participants import id_keys
from bnsp_dask.io.text import split_rows


class Numbers(NamedTuple):
    values: Floats  # (row, column)
    columns: tuple[str, ...] | None
    rows: tuple[str, ...] | None


def parse_numbers(text: str) -> Numbers:
    """Parse numbers, perhaps with a header, and with a first column that names the rows."""
    lines = [line for line in text.splitlines() if line.strip()]
    # AFNI puts a # before each name of the header, and other tools one before a comment.
    lines = [x.replace("#", "") if 1 < x.count("#") == len(x.split()) else x for x in lines]
    lines = [line for line in lines if not line.lstrip().startswith("#")]
    delimiter = find_delimiter(lines)
    rows = [row.cells for row in split_rows("\n".join(lines), delimiter)]
    if not rows:
        raise BnspError("holds no numbers")
    if not any(row[-1] for row in rows):  # a delimiter ends each line
        rows = [row[:-1] for row in rows]
    header = rows.pop(0) if len(rows) > 1 and _is_header(rows[0], rows[1]) else None
    if header and len(header) == len(rows[0]) - 1:  # R has no heading for its row names
        header = ["", *header]
    if any(len(row) != len(header or rows[0]) for row in rows):
        raise BnspError("has rows of different lengths; is it cut short?")
    names = None
    has_corner = header is not None and (not header[0] or id_keys().is_key(header[0]))
    if has_corner or all(is_label(row[0]) for row in rows):
        names, rows = tuple(row[0] for row in rows), [row[1:] for row in rows]
        header = header and header[1:]
    values = read_weights([cell for row in rows for cell in row], delimiter).reshape(len(rows), -1)
    return Numbers(values, tuple(header) if header else None, names)


def _is_header(first: list[str], second: list[str]) -> bool:
    """Whether the first row is names, or an atlas's rising numbers above values that are not."""
    if len(first) == 1:
        return is_label(first[0])
    if 2 * sum(map(is_label, first[1:])) >= len(first) - 1:
        return True

    def rises(cells: list[str]) -> bool:
        whole = len(cells) > 1 and all(cell.isdecimal() for cell in cells)
        return whole and bool((np.diff(list(map(int, cells))) > 0).all())

    return rises(first[1:]) and (not first[0] or rises(first)) and not rises(second[1:])
