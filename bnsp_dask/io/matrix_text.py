"""Matrices and edge lists in delimited text."""

import re

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError
from bnsp_dask.io.matrices import MOST_NODES, Matrix, labelled
from bnsp_dask.io.text import (
    DELIMITERS,
    MAYBE_THOUSANDS,
    doubtful_numbers,
    is_missing,
    split_rows,
    to_number,
)


def parse_matrix(text: str) -> Matrix:
    """Parse a matrix, with or without labels, or a list of edges."""
    text = "\n".join("" if line.lstrip().startswith("#") else line for line in text.splitlines())
    last_line = re.sub(r'"[^"]*"', "", text.rstrip().rpartition("\n")[2])  # but for its names
    delimiter = next((mark for mark in DELIMITERS if mark in last_line), " ")
    rows = [row.cells for row in split_rows(text, delimiter)]
    if len(rows) < 2:
        raise BnspError("holds no matrix")
    # A delimiter may end each line, but an empty cell under a name is a missing weight.
    while all(len(row) > 1 and not row[-1] for row in rows[1:]) and not (
        rows[0][-1] and len(rows[0]) == len(rows[1])
    ):
        rows = [row if row[-1] else row[:-1] for row in rows]
    if len(rows) > 3 and all(len(row) == 3 for row in rows) and not _is_small_matrix(rows):
        if rows[0] == ["0", "1", "2"] and delimiter == ",":
            raise BnspError("starts with 0,1,2: delete it if it is a header, or write 0,1,2.0")
        return _edge_list(rows[1:] if all(map(_is_label, rows[0])) else rows, delimiter)

    header = rows.pop(0) if _has_header(rows) else None
    row_names = None
    if _is_label(rows[-1][0]) or (header and len(rows[0]) == len(rows) + 1):
        row_names, rows = tuple(row[0] for row in rows), [row[1:] for row in rows]
    if len({len(row) for row in rows}) > 1:
        raise BnspError("has rows of different lengths; is it cut short?")
    values = _weights([cell for row in rows for cell in row], delimiter).reshape(len(rows), -1)
    column_names = tuple(header[-values.shape[1] :]) if header else None
    return labelled(values, row_names, column_names)


def _is_small_matrix(rows: list[list[str]]) -> bool:
    """Whether three rows under a header mirror their columns, and so are not three edges."""
    body = rows[1:]
    return len(body) == 3 and all(body[a][b] == body[b][a] for a in range(3) for b in range(a))


def _edge_list(rows: list[list[str]], delimiter: str) -> Matrix:
    """Build a matrix from lines of two regions and a weight. A pair not listed gets zero."""
    ends = [[_node_label(cell) for cell in row[:2]] for row in rows]
    names, numbers = np.unique(ends, return_inverse=True)
    if len(names) > MOST_NODES:
        raise BnspError(f"lists {len(names):,} regions, and the limit is {MOST_NODES:,}")
    first, second = numbers.reshape(-1, 2).T
    weights = _weights([row[2] for row in rows], delimiter)
    values = np.zeros((len(names), len(names)))
    pairs = {(a, b) for a, b in zip(first, second, strict=True) if a != b}
    if not any((b, a) in pairs for a, b in pairs):  # else the list is directed
        values[second, first] = weights
    values[first, second] = weights
    if not np.array_equal(values[first, second], weights, equal_nan=True):
        raise BnspError("lists one pair of regions twice, with different weights")
    return Matrix(values, tuple(names.tolist()), listed=True)


def _node_label(cell: str) -> str:
    number = to_number(cell)
    if is_missing(cell) or (number is not None and not (number.is_integer() and number >= 0)):
        raise BnspError(f"is not lines of region, region, weight: {cell!r} is no region")
    return cell if number is None else str(int(number))


def _weights(cells: list[str], delimiter: str) -> NDArray[np.float64]:
    if doubtful := doubtful_numbers(cells, delimiter):
        raise BnspError(f"holds {min(doubtful)!r}, which {MAYBE_THOUSANDS}")
    return np.array([_weight(cell) for cell in cells])


def _is_label(cell: str) -> bool:
    try:
        _weight(cell)
    except BnspError:
        return True
    return False


def _has_header(rows: list[list[str]]) -> bool:
    """Whether the first row is labels, which may be numbers that look like weights."""
    corner, *rest = rows[0]
    if rest and all(map(_is_label, rest)):
        return True
    numbers = [to_number(cell) for cell in rest]
    labels = [number for number in numbers if number is not None and number.is_integer()]
    if len(set(labels)) < max(len(rest), 2) or len(rows[1]) < 2:
        return False
    if len(rows[0]) < len(rows):
        return True  # one row too many for a square
    if labels != [to_number(row[0]) for row in rows[1:]] and corner:
        return False
    unlike_diagonal = _is_label(corner) or (is_missing(corner) and corner != rows[1][1])
    # Weights that are whole numbers and rise along a row this long would be a fluke.
    return unlike_diagonal or (len(labels) > 7 and labels == sorted(labels))


def _weight(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        number = np.nan if is_missing(cell) else to_number(cell)
    if number is None:
        raise BnspError(f"holds {cell[:40]!r} where a number should be")
    return number
