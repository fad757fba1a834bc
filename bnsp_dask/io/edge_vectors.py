"""Connectomes as vectors of their edges. A fault's message continues a sentence on the file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.matrices import MOST_NODES
from bnsp_dask.io.matrix_arrays import SUFFIXES, Arrays, read_numbers
from bnsp_dask.io.number_tables import parse_numbers
from bnsp_dask.io.text import read_text

_BETWEEN_NAMES = ("--", "__", "_to_", " to ", " - ", "|", "~", ":", "-", "_")


def read_vectors(path: Path, key: str | None, triangle: str) -> Arrays:
    """Read a vector or a stack of them, as layers of one row, with any regions' names and ids."""
    columns = None
    if path.suffix.lower() in SUFFIXES:
        values, ids = read_numbers(path, key)
    elif path.name.lower().endswith(".pconn.nii"):
        raise BnspError(f"holds a matrix. Leave out {named('triangle')}")
    else:
        values, columns, ids = parse_numbers(read_text(path), may_have_ids=True)
    if values.ndim > 2:
        raise BnspError(f"holds matrices. Leave out {named('triangle')}")
    if values.ndim == 1 or values.shape[1] == 1:  # the rows' names are then the edges'
        values, columns, ids = values.reshape(1, -1), ids, ids if ids and len(ids) == 1 else None
    for mark in _BETWEEN_NAMES if columns else ():
        if found := _by_name([tuple(name.split(mark)) for name in columns or ()], triangle):
            names, order = found
            return Arrays(np.pad(values, [(0, 0), (0, 1)])[:, None, order], names, ids)
    return Arrays(values[:, None], None, ids)


def _by_name(
    pairs: list[tuple[str, ...]], triangle: str
) -> tuple[tuple[str, ...], Integers] | None:
    """If the headings are all the pairs of some regions, give those, and each place's column."""
    names = tuple(dict.fromkeys(name for pair in pairs for name in pair))
    columns = {frozenset(pair): at for at, pair in enumerate(pairs) if len(pair) == 2}
    edges = sum(len(pair) == 2 for pair in columns)
    if len(columns) < len(pairs) or not 3 <= edges == len(names) * (len(names) - 1) // 2:
        return None
    places = zip(*_places(len(names), triangle), strict=True)
    return names, np.array([columns.get(frozenset((names[a], names[b])), -1) for a, b in places])


def _places(nodes: int, triangle: str) -> tuple[Integers, ...]:
    offset = int(not triangle.endswith("diagonal"))
    is_upper = triangle.startswith("upper")
    return np.triu_indices(nodes, offset) if is_upper else np.tril_indices(nodes, -offset)


def as_matrix(vector: Any, triangle: str) -> Floats:
    """Put a vector's edges in a triangle, row by row, with zeros in the other."""
    if (values := np.squeeze(vector)).ndim != 1 or values.dtype.kind not in "biuf":
        raise BnspError(f"is not a vector of numbers, as {named('triangle')} needs")
    rows = math.isqrt(2 * len(values))
    if rows * (rows + 1) // 2 != len(values):
        raise BnspError(f"has {len(values):,} values, which fill no matrix's triangle")
    if (nodes := rows + (not triangle.endswith("diagonal"))) > MOST_NODES:
        raise BnspError(f"has {nodes:,} regions, and the limit is {MOST_NODES:,}")
    for layout in ("upper-diagonal", "lower-diagonal") if rows > 3 else ():
        # One value fills this layout's diagonal, and stands nowhere else.
        on_diagonal, known = np.equal(*_places(rows, layout)), np.nan_to_num(values, nan=np.inf)
        if layout != triangle and np.array_equal(np.isclose(known, known[0]), on_diagonal):
            raise BnspError(f"has a diagonal of {values[0]:.3g}: give {named('triangle', layout)}")
    matrix = np.zeros((nodes, nodes))
    matrix[_places(nodes, triangle)] = values
    return matrix
