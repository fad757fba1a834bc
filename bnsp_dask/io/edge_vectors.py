"""Connectomes as vectors of their edges. A fault's message continues a sentence on the file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.matrices import MOST_NODES
from bnsp_dask.io.matrix_arrays import SUFFIXES, read_numbers
from bnsp_dask.io.number_tables import parse_numbers
from bnsp_dask.io.text import read_text


def read_vectors(path: Path, key: str | None) -> tuple[Floats, tuple[str, ...] | None]:
    """Read a vector or a stack of them, on (subject, edge), with their ids if the file has any."""
    if path.suffix.lower() in SUFFIXES:
        values, ids = read_numbers(path, key)
    else:
        values, _, ids = parse_numbers(read_text(path))
    if values.ndim > 2:
        raise BnspError(f"holds matrices. Leave out {named('triangle')}")
    if values.ndim == 1 or values.shape[1] == 1:
        return values.reshape(1, -1), ids if ids and len(ids) == 1 else None
    return values, ids


def as_matrix(vector: Any, triangle: str) -> Floats:
    """Put a vector's edges in a triangle, row by row, with zeros in the other."""
    side, has_diagonal = triangle.partition("-")[0], triangle.endswith("diagonal")
    if (values := np.squeeze(vector)).ndim != 1 or values.dtype.kind not in "biuf":
        raise BnspError(f"is not a vector of numbers, as {named('triangle')} needs")
    rows = math.isqrt(2 * len(values))
    if rows * (rows + 1) // 2 != len(values):
        raise BnspError(f"has {len(values):,} values, which fill no matrix's triangle")
    if (nodes := rows + (not has_diagonal)) > MOST_NODES:
        raise BnspError(f"has {nodes:,} regions, and the limit is {MOST_NODES:,}")
    matrix, offset = np.zeros((nodes, nodes)), int(not has_diagonal)
    places = np.triu_indices(nodes, offset) if side == "upper" else np.tril_indices(nodes, -offset)
    matrix[places] = values
    return matrix
