"""Labelling, checking, mirroring and transforming a connectivity matrix.

A fault's message continues a sentence on the file.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, named

MOST_NODES = 2000


class Matrix(NamedTuple):
    """One subject's connection weights, with the regions' names if the source has them."""

    values: NDArray[Any]
    names: tuple[str, ...] | None
    listed: bool = False  # from an edge list, which leaves out isolated regions


def as_texts(labels: Any) -> tuple[str, ...]:
    """Labels of any type, as stripped strings."""

    def as_text(label: Any) -> str:
        if isinstance(label, float) and label.is_integer():
            return str(int(label))  # MATLAB's numbers are all floats
        return (label.decode() if isinstance(label, bytes) else str(label)).strip()

    return tuple(map(as_text, labels))


def labelled(values: NDArray[Any], *labels: tuple[str, ...] | None) -> Matrix:
    """Name a matrix's regions from its row and column labels; either may stand for both."""
    given = [names for names in labels if names and not _counts_up(names)]
    if not given:
        return Matrix(values, None)
    rows, columns = given[0], given[-1]
    if rows != columns and len(rows) == len(columns) == values.shape[1]:
        # R turns a column name such as ctx-lh-insula into ctx.lh.insula, and 3 into X3.
        plain_rows, plain_columns = ([_plain(name) for name in names] for names in (rows, columns))
        if sorted(rows) == sorted(columns):
            values = values[:, [columns.index(name) for name in rows]]
        elif plain_rows != plain_columns:
            raise BnspError("has different names on its rows and its columns")
        columns = rows
    return Matrix(values, columns)


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name)).removeprefix("X")


def _counts_up(cells: Any) -> bool:
    """Whether the cells count from 0 or 1, and so give positions rather than names."""
    return any(list(cells) == [str(start + n) for n in range(len(cells))] for start in (0, 1))


def symmetric(matrix: Matrix, symmetrize: bool) -> Matrix:
    """Check a matrix, and mirror it from either triangle or both, with a diagonal of zero."""
    values, names, _ = matrix
    if values.ndim != 2 or len(values) != values.shape[1] or len(values) < 3:
        shape = " by ".join(map(str, values.shape))
        raise BnspError(f"is {shape}, not a square matrix of at least 3 regions")
    if len(values) > MOST_NODES:
        raise BnspError(f"has {len(values):,} regions, and the limit is {MOST_NODES:,}")
    if values.dtype.kind not in "biuf":
        raise BnspError("does not hold real numbers")
    if names is not None and (len(set(names)) != len(values) or len(names) != len(values)):
        raise BnspError(f"does not have {len(values)} different names for its regions")
    above = np.triu_indices(len(values), 1)
    upper, lower = values[above].astype(float), values.T[above].astype(float)
    if np.isinf(upper).any() or np.isinf(lower).any():
        raise BnspError("holds an infinite weight")
    filled = [half for half in (upper, lower) if np.nan_to_num(half).any()]
    if not filled:
        raise BnspError("has no connection: all is zero or missing")
    tolerance = 1e-6 * np.nanmax(np.abs(filled))
    alike = np.allclose(filled[0], filled[-1], rtol=1e-4, atol=tolerance, equal_nan=True)
    if not (alike or symmetrize):
        option = named("symmetrize", True)
        raise BnspError(f"is not symmetric; {option} takes the mean of the two directions")
    mirrored = np.zeros(values.shape)
    mirrored[above] = mirrored.T[above] = (filled[0] + filled[-1]) / 2
    return matrix._replace(values=mirrored)


def transformed(matrix: Matrix, transform: str | None) -> Matrix:
    """Apply log1p, Fisher's z or nothing to the weights, refusing any out of its range."""
    values = matrix.values
    if transform == "log1p":
        if (values < 0).any():
            raise BnspError(
                f"has a negative weight, and {named('transform', 'log1p')} is for counts"
            )
        values = np.log1p(values)
    elif transform == "fisher-z":
        if (np.abs(values) >= 1).any():
            raise BnspError("has a weight of size 1 or more; is it Fisher z already?")
        values = np.arctanh(values)
    return matrix._replace(values=values)
