"""Connectivity matrices: delimited text, `.npy`, `.npz` stacks, and objects in memory."""

import functools
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError
from bnsp_dask.io.subjects import Source
from bnsp_dask.io.text import (
    DELIMITERS,
    MAYBE_THOUSANDS,
    doubtful_numbers,
    is_missing,
    read_text,
    split_rows,
    to_number,
)

_NUMPY_FAULTS = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


class Matrix(NamedTuple):
    values: NDArray[np.float64]  # symmetric, with a diagonal of zero
    names: tuple[str, ...] | None


def stack_sources(path: Path) -> list[Source]:
    subjects = _from_stack(path, "subject_ids")
    if subjects is None or subjects.ndim != 1:
        raise BnspError(f"{path} needs an array subject_ids, with one id for each matrix.")
    return [Source(subject, path, layer) for layer, subject in enumerate(_texts(subjects))]


def matrix_reader() -> Callable[[Source], Matrix]:
    """A reader that loads a stack once for all its layers."""
    stack = functools.lru_cache(maxsize=1)(_read_stack)

    def read(source: Source) -> Matrix:
        if source.layer is not None:
            matrices, names = stack(source.content)
            return _symmetric(matrices[source.layer], names)
        if source.in_memory:
            return _from_memory(source.content)
        if source.content.suffix == ".npy":
            try:
                return _symmetric(np.load(source.content), None)
            except _NUMPY_FAULTS:
                raise BnspError("is not a whole NumPy file of numbers") from None
        return _parse(read_text(source.content))

    return read


def _from_memory(content: Any) -> Matrix:
    try:
        if isinstance(content, pd.DataFrame):
            values = content.to_numpy(float, na_value=np.nan)
            return _labelled(values, _texts(content.index), _texts(content.columns))
        return _symmetric(np.ma.filled(np.ma.asarray(content, float), np.nan), None)
    except (TypeError, ValueError):
        raise BnspError("is not a dense array or a data frame of numbers") from None


def _texts(labels: Any) -> tuple[str, ...]:
    return tuple(
        (label.decode() if isinstance(label, bytes) else str(label)).strip() for label in labels
    )


def _from_stack(path: Path, key: str) -> NDArray[Any] | None:
    try:
        with np.load(path) as stack:
            return stack.get(key)
    except (*_NUMPY_FAULTS, TypeError):
        raise BnspError(
            f"{path} is not a whole .npz file of plain arrays. Pickles are never loaded, so save "
            "names with numpy.array(names, dtype=str)."
        ) from None


def _read_stack(path: Path) -> tuple[NDArray[Any], tuple[str, ...] | None]:
    matrices, names = _from_stack(path, "matrices"), _from_stack(path, "node_names")
    subjects = len(stack_sources(path))
    if matrices is None or matrices.ndim != 3 or len(matrices) != subjects:
        raise BnspError(
            f"{path} needs an array matrices[subject, node, node] of {subjects} subjects"
        )
    return matrices, None if names is None else _texts(names.ravel())


def _parse(text: str) -> Matrix:
    text = "\n".join("" if line.lstrip().startswith("#") else line for line in text.splitlines())
    last_line = text.rstrip().rpartition("\n")[2]
    delimiter = next((mark for mark in DELIMITERS if mark in last_line), " ")
    rows = [row.cells for row in split_rows(text, delimiter)]
    if len(rows) < 2:
        raise BnspError("holds no matrix")
    while all(len(row) > 1 and not row[-1] for row in rows[1:]):
        rows = [row if row[-1] else row[:-1] for row in rows]

    header = rows.pop(0) if _has_header(rows) else None
    row_names = None
    if _is_label(rows[-1][0]) or (header and len(rows[0]) == len(rows) + 1):
        row_names, rows = tuple(row[0] for row in rows), [row[1:] for row in rows]
    if len({len(row) for row in rows}) > 1:
        raise BnspError("has rows of different lengths; is it cut short?")
    if doubtful := doubtful_numbers((cell for row in rows for cell in row), delimiter):
        raise BnspError(f"holds {min(doubtful)!r}, which {MAYBE_THOUSANDS}")
    values = np.array([[_weight(cell) for cell in row] for row in rows])
    column_names = tuple(header[-values.shape[1] :]) if header else None
    return _labelled(values, row_names, column_names)


def _is_label(cell: str) -> bool:
    try:
        _weight(cell)
    except BnspError:
        return True
    return False


def _has_header(rows: list[list[str]]) -> bool:
    """Regions may be labelled by number, and then look like the first region's weights."""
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


def _counts_up(cells: Any) -> bool:
    """Numbering from 0 or 1, which gives positions rather than names."""
    return any(list(cells) == [str(start + n) for n in range(len(cells))] for start in (0, 1))


def _weight(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        number = np.nan if is_missing(cell) else to_number(cell)
    if number is None:
        raise BnspError(f"holds {cell[:40]!r} where a number should be")
    return number


def _labelled(values: NDArray[Any], *labels: tuple[str, ...] | None) -> Matrix:
    """Takes the labels of the rows and of the columns; either may stand for both."""
    named = [names for names in labels if names and not _counts_up(names)]
    if not named:
        return _symmetric(values, None)
    rows, columns = named[0], named[-1]
    if rows != columns and len(rows) == len(columns) == values.shape[1]:
        # R turns a column name such as ctx-lh-insula into ctx.lh.insula, and 3 into X3.
        plain_rows, plain_columns = ([_plain(name) for name in names] for names in (rows, columns))
        if sorted(rows) == sorted(columns):
            values = values[:, [columns.index(name) for name in rows]]
        elif plain_rows != plain_columns:
            raise BnspError("has different names on its rows and its columns")
        columns = rows
    return _symmetric(values, columns)


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name)).removeprefix("X")


def _symmetric(values: NDArray[Any], names: tuple[str, ...] | None) -> Matrix:
    if values.ndim != 2 or len(values) != values.shape[1] or len(values) < 3:
        shape = " by ".join(map(str, values.shape))
        raise BnspError(f"is {shape}, not a square matrix of at least 3 regions")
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
    if not np.allclose(filled[0], filled[-1], rtol=1e-4, atol=tolerance, equal_nan=True):
        raise BnspError("is not symmetric; average it with its transpose if that is what you mean")
    whole = np.zeros(values.shape)
    whole[above] = whole.T[above] = (filled[0] + filled[-1]) / 2
    return Matrix(whole, names)
