"""Labelling, checking, mirroring and transforming a connectivity matrix.

A fault's message continues a sentence on the file.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.arrays import Mask
from bnsp_dask.errors import BnspError, listing, named

MOST_NODES = 2000
_FEWEST_DENSE = 3  # edges that are left, to show that the matrix has no other zeros


class Matrix(NamedTuple):
    """One subject's connection weights, with the regions' names if the source has them."""

    values: NDArray[Any]
    names: tuple[str, ...] | None
    listed: bool = False  # from an edge list, which leaves out isolated regions
    emptied: int = 0  # regions whose zeros were made missing

    def first_edge(self, where: Mask) -> str:
        """Describe the first of some edges, with its weight and the number of the others."""
        a, b = np.argwhere(where)[0]
        ends = [self.names[end] if self.names else f"region {end + 1}" for end in (a, b)]
        others = np.triu(where | where.T).sum() - 1
        more = f" (and {others:,} more)" if others else ""
        return f"{self.values[a, b]:g} on the edge {ends[0]} to {ends[1]}{more}"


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
    values, names = matrix.values, matrix.names
    if values.ndim != 2 or len(values) != values.shape[1] or len(values) < 3:
        shape = " by ".join(map(str, values.shape))
        hint = "; is it cut short?" if values.ndim == 2 and len(values) < values.shape[1] else ""
        if min(values.shape, default=0) < 2 or values.ndim == 1:
            hint = f". For a vector of edges, give {named('triangle')}"
        elif values.ndim == 2 and len(values) > values.shape[1] + 1:
            hint = f". For time series, give {named('timeseries')}"
        raise BnspError(f"is {shape}, not a square matrix of at least 3 regions{hint}")
    if len(values) > MOST_NODES:
        raise BnspError(f"has {len(values):,} regions, and the limit is {MOST_NODES:,}")
    if values.dtype.kind not in "biuf":
        raise BnspError("does not hold real numbers")
    if names is not None and len(names) != len(values):
        raise BnspError(f"has {len(names)} names for its {len(values)} regions")
    if repeated := [name for name, count in Counter(names or ()).items() if count > 1]:
        raise BnspError(f"gives one name to several regions: {listing(repeated, 4)}")
    above = np.triu_indices(len(values), 1)
    upper, lower = values[above].astype(float), values.T[above].astype(float)
    if np.isinf(upper).any() or np.isinf(lower).any():
        infinite = np.isinf(values) & ~np.eye(len(values), dtype=bool)
        raise BnspError(f"holds an infinite weight: {matrix.first_edge(infinite)}")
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


def without_empty_regions(matrix: Matrix) -> Matrix:
    """Make a region's edges missing if they are all zero, and no other edge is.

    Tools write zeros for a region outside the scan. But zeros are also absent connections: in an
    edge list, and in a binary or sparse matrix.
    """
    if matrix.listed:
        return matrix
    connected = np.nan_to_num(matrix.values).any(axis=1)
    count = int(connected.sum())
    if count == len(connected) or 2 * count <= len(connected):
        return matrix
    others = matrix.values[np.ix_(connected, connected)][np.triu_indices(count, 1)]
    others = others[~np.isnan(others)]
    if len(others) < _FEWEST_DENSE or not others.all() or np.ptp(others) == 0:
        return matrix
    values = np.where(np.outer(connected, connected), matrix.values, np.nan)
    np.fill_diagonal(values, 0)
    zeros = ~connected & ((matrix.values == 0).sum(axis=1) > 1)  # beside the diagonal's
    return matrix._replace(values=values, emptied=int(zeros.sum()))


def transformed(matrix: Matrix, transform: str | None) -> Matrix:
    """Apply log1p, Fisher's z or nothing to the weights, refusing any out of its range."""
    values, option = matrix.values, named("transform", transform)
    if transform == "log1p":
        if (negative := values < 0).any():
            raise BnspError(
                f"has a negative weight, {matrix.first_edge(negative)}, and {option} is for counts"
            )
        values = np.log1p(values)
    elif transform == "fisher-z":
        if (outside := np.abs(values) >= 1).any():
            causes = (
                "Is it Fisher z already, or no correlation?"
                if (np.abs(values) > 1).any()
                else "Do the two regions have the same time series?"
            )
            raise BnspError(
                f"has a weight of {matrix.first_edge(outside)}, and {option} needs correlations "
                f"above -1 and below 1. {causes}"
            )
        values = np.arctanh(values)
    return matrix._replace(values=values)
