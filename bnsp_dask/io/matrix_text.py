"""Matrices and edge lists in delimited text."""

import contextlib
import re
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.cut_off import check_last_diagonal, check_last_edge, check_last_row
from bnsp_dask.io.matrices import MOST_NODES, Matrix, labelled
from bnsp_dask.io.text import (
    DELIMITERS,
    MAYBE_THOUSANDS,
    doubtful_numbers,
    is_missing,
    split_rows,
    to_number,
)

_NUMBERED_EDGE = re.compile(r"\s*(\d+)[\s,;]+(\d+)[\s,;]+[^\s,;]+\s*")


def parse_matrix(text: str, regions: Collection[str] = ()) -> Matrix:
    """Parse a matrix, with or without labels, or a list of edges.

    Numbers in an edge list are positions, and so limited, unless they are names among `regions`.
    """
    lines = ["" if line.lstrip().startswith("#") else line for line in text.splitlines()]
    unended = bool(lines and lines[-1].strip()) and not text.endswith(("\n", "\r"))
    if len(lines) > MOST_NODES:  # splitting millions of lines takes a while
        edges = filter(None, map(_NUMBERED_EDGE.fullmatch, lines))
        _check_numbering((end for edge in edges for end in edge.groups()), regions)
    delimiter = find_delimiter(lines[:-1] if unended else lines)
    rows = [row.cells for row in split_rows("\n".join(lines), delimiter)]
    if len(rows) < 2:
        raise BnspError(f"holds no matrix. For a vector of edges, give {named('triangle')}")
    check_last_row(rows)
    if unended and len(rows[-1]) == len(rows[-2]) - 1 and not rows[-2][-1]:
        rows[-1].append("")  # the last line may lack the delimiter that ends the others
    # A delimiter may end each line, but an empty cell under a name is a missing weight.
    while all(len(row) > 1 and not row[-1] for row in rows[1:]) and not (
        rows[0][-1] and len(rows[0]) == len(rows[1])
    ):
        rows = [row if row[-1] else row[:-1] for row in rows]
    if len(rows) > 3 and all(len(row) == 3 for row in rows) and not _is_small_matrix(rows):
        if rows[0] == ["0", "1", "2"] and delimiter == ",":
            raise BnspError("starts with 0,1,2: delete it if it is a header, or write 0,1,2.0")
        rows = rows[1:] if all(map(is_label, rows[0])) else rows
        if unended:
            check_last_edge(rows)
        return _edge_list(rows, delimiter, regions)

    header = rows.pop(0) if _has_header(rows) else None
    row_names = None
    # In rows that are square as they stand, one word is a faulty weight.
    is_name = is_label(rows[-1][0]) and (len(rows[0]) != len(rows) or is_label(rows[0][0]))
    if is_name or (header and len(rows[0]) == len(rows) + 1):
        row_names, rows = tuple(row[0] for row in rows), [row[1:] for row in rows]
    if len({len(row) for row in rows}) > 1:
        raise BnspError("has rows of different lengths; is it cut short?")
    if unended and rows[-1]:
        check_last_diagonal(rows)
    values = read_weights([cell for row in rows for cell in row], delimiter).reshape(len(rows), -1)
    column_names = tuple(header[-values.shape[1] :]) if header else None
    return labelled(values, row_names, column_names)


def find_delimiter(lines: list[str]) -> str:
    """The mark that each of the last few lines has outside its quoted names, or else a space."""
    last = [re.sub(r'"[^"]*"', "", line) for line in [line for line in lines if line.strip()][-3:]]
    return next(
        (mark for mark in DELIMITERS if all(mark in line.rstrip(" ") for line in last)), " "
    )


def _check_numbering(labels: Iterable[str], regions: Collection[str]) -> None:
    for label in labels:
        if label.isdecimal() and float(label) > MOST_NODES and label not in regions:
            raise BnspError(
                f"has a region numbered {label}, and the limit is {MOST_NODES:,} regions. If the "
                f"numbers are an atlas's codes, list them as the names in {named('nodes')}"
            )


def _is_small_matrix(rows: list[list[str]]) -> bool:
    """Whether three rows under a header mirror their columns, and so are not three edges."""
    body = rows[1:]
    return len(body) == 3 and all(body[a][b] == body[b][a] for a in range(3) for b in range(a))


def _edge_list(rows: list[list[str]], delimiter: str, regions: Collection[str]) -> Matrix:
    """Build a matrix from lines of two regions and a weight. A pair not listed gets zero."""
    ends = [[_node_label(cell) for cell in row[:2]] for row in rows]
    names, numbers = np.unique(ends, return_inverse=True)
    _check_numbering(names.tolist()[::-1], regions)
    if len(names) > MOST_NODES:
        raise BnspError(f"lists {len(names):,} regions, and the limit is {MOST_NODES:,}")
    first, second = numbers.reshape(-1, 2).T
    weights = read_weights([row[2] for row in rows], delimiter)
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


def read_weights(cells: list[str], delimiter: str) -> NDArray[np.float64]:
    with contextlib.suppress(ValueError):  # plain numbers, at once
        if delimiter != ";" and "_" not in "".join(cells):
            return np.array(cells, float)
    if doubtful := doubtful_numbers(cells, delimiter):
        raise BnspError(f"holds {min(doubtful)!r}, which {MAYBE_THOUSANDS}")
    return np.array([_weight(cell) for cell in cells])


def is_label(cell: str) -> bool:
    try:
        _weight(cell)
    except BnspError:
        return True
    return False


def _has_header(rows: list[list[str]]) -> bool:
    """Whether the first row is labels, which may be numbers that look like weights."""
    corner, *rest = rows[0]
    named = [cell for cell in rest if cell != "NA"]  # which may be the nucleus accumbens
    if named and len(named) >= len(rest) - 1 and all(map(is_label, named)):
        return True
    numbers = [to_number(cell) for cell in rest]
    labels = [number for number in numbers if number is not None and number.is_integer()]
    if len(set(labels)) < max(len(rest), 2) or len(rows[1]) < 2:
        return False
    if len(rows[0]) < len(rows):
        return True  # one row too many for a square
    if labels != [to_number(row[0]) for row in rows[1:]] and corner:
        return False
    unlike_diagonal = is_label(corner) or (is_missing(corner) and corner != rows[1][1])
    # Weights that are whole numbers and rise along a row this long would be a fluke.
    return unlike_diagonal or (len(labels) > 7 and labels == sorted(labels))


def _weight(cell: str) -> float:
    try:
        number = None if "_" in cell else float(cell)  # Python reads 1_0 as 10
    except ValueError:
        number = np.nan if is_missing(cell) else to_number(cell)
    if number is None:
        raise BnspError(f"holds {cell[:40]!r} where a number should be")
    return number
