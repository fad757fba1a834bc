"""Regions' time series, and the connectomes that nilearn makes of them.

A fault's message continues a sentence on the file.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.covariance import ledoit_wolf

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.io.cifti import ENDINGS, read_ptseries
from bnsp_dask.io.matrices import MOST_NODES, as_texts, labelled
from bnsp_dask.io.matrix_arrays import SUFFIXES, read_numbers
from bnsp_dask.io.number_tables import parse_numbers
from bnsp_dask.io.text import read_text

LEAST_VOLUMES = 10
_TIME = re.compile(r"(?i)time(point)?s?|t|tr|volumes?|frames?|run|index|unnamed: 0")
_KINDS = {"correlation": "correlation", "partial": "partial correlation"}


class Series(NamedTuple):
    values: Floats  # (volume, region); all zero for a region that is missing
    names: tuple[str, ...] | None

    @property
    def missing(self) -> Mask:
        return np.count_nonzero(self.values, axis=0) == 0

    def of_regions(self, wanted: Sequence[str], unnamed: Sequence[str]) -> "Series":
        """Put the regions in an order. `unnamed` are their names, if the file has none."""
        order = pd.Index(self.names or unnamed).get_indexer(wanted)
        return Series(np.pad(self.values, [(0, 0), (0, 1)])[:, order], tuple(wanted))


def read_series(content: Any, key: str | None, regions: int | None) -> Series:
    """Read a file, an array or a data frame, with a row for each volume.

    `regions` is their number, if that is known. A volume with no value was censored, and is left
    out. A region that is constant, or has a gap, is missing.
    """
    values, names = _read(content, key)
    if values.ndim != 2 or values.dtype.kind not in "iuf":
        raise BnspError("is not a table of real numbers, with a column for each region")
    if np.isinf(values := values.astype(float)).any():
        raise BnspError("holds an infinite value")
    kept = [not _TIME.fullmatch(name) for name in names or [""] * values.shape[1]]
    if kept and _is_no_region(values):
        kept[0] = False
    values, names = values[:, kept], names and tuple(itertools.compress(names, kept))
    names = labelled(values, names).names
    if names is None and values.shape[1] != regions:
        if len(values) == regions:
            values = values.T
        elif regions is None and values.shape[1] >= len(values):
            raise BnspError(
                f"has {len(values)} rows and {values.shape[1]} columns, with no names, so either "
                f"could be the regions. List the regions in {named('nodes')}"
            )
    _check_shape(values := values[~np.isnan(values).all(axis=1)], names)
    series = Series(np.where(np.ptp(values, axis=0) > 0, values, 0), names)
    if (~series.missing).sum() < 3:
        raise BnspError("has under 3 regions that vary, and have no gap")
    return series


def _read(content: Any, key: str | None) -> tuple[Any, tuple[str, ...] | None]:
    if isinstance(content, pd.DataFrame):
        return content.to_numpy(), as_texts(content.columns)
    if not isinstance(content, Path):
        return np.asarray(content), None
    if content.name.lower().endswith(".dtseries.nii"):
        raise BnspError("has a series for each vertex. Use wb_command -cifti-parcellate first")
    if content.name.lower().endswith(ENDINGS):
        return read_ptseries(content)
    if content.suffix.lower() in SUFFIXES:
        return read_numbers(content, key)[0], None
    values, columns, rows = parse_numbers(read_text(content))
    if rows and not all(row.replace(".", "").isdecimal() for row in rows):
        raise BnspError(f"has names down its first column ({rows[0]}). Regions must be columns")
    return values, columns


def _is_no_region(values: Floats) -> bool:
    """Whether the first column only rises, or alone has whole numbers: times, or rows' labels."""
    if len(values) >= LEAST_VOLUMES and (np.diff(values[:, 0]) > 0).all():
        return True
    is_whole = np.count_nonzero(np.nan_to_num(values % 1), axis=0) == 0
    return bool(is_whole[0] and np.ptp(values[:, 0]) > 0 and is_whole.mean() < 0.5)


def _check_shape(values: Floats, names: tuple[str, ...] | None) -> None:
    volumes, regions = values.shape
    if volumes == regions and np.allclose(values, values.T, equal_nan=True):
        raise BnspError(f"is a symmetric matrix. Leave out {named('timeseries')}")
    if volumes < LEAST_VOLUMES:
        raise BnspError(f"has {volumes} volumes, and a connectome needs {LEAST_VOLUMES}")
    if regions > MOST_NODES:
        raise BnspError(f"has {regions:,} regions, and the limit is {MOST_NODES:,}")
    if repeated := [name for name, count in Counter(names or ()).items() if count > 1]:
        raise BnspError(f"gives one name to several regions: {listing(repeated, 4)}")


def covariance(series: Series) -> Floats:
    """Shrink the covariance as nilearn does by default (Ledoit and Wolf 2004)."""
    return ledoit_wolf(series.values)[0]


def connectome(series: Series, kind: str, whitening: Floats | None = None) -> Floats:
    """Make a matrix, with NaN for missing regions. `whitening` is a tangent's reference's."""
    from nilearn.connectome import ConnectivityMeasure

    if whitening is None:
        matrix = ConnectivityMeasure(kind=_KINDS[kind]).fit_transform([series.values])[0]
    else:  # nilearn can do this only in the object that found the reference
        matrix = _of_eigenvalues(np.log, whitening @ covariance(series) @ whitening)
    matrix[series.missing] = matrix[:, series.missing] = np.nan
    np.fill_diagonal(matrix, 0)
    return matrix


def whitening_of(reference: Floats) -> Floats:
    return _of_eigenvalues(lambda values: values**-0.5, reference)


def _of_eigenvalues(function: Any, matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


class _Given(BaseEstimator):
    """Hands nilearn covariances that are known already, so that no time series need be kept."""

    def fit(self, covariance: Floats) -> Self:
        self.covariance_ = covariance
        return self


def geometric_mean(covariances: Iterable[Floats]) -> Floats:
    """Find the reference of tangent connectomes (Varoquaux et al. 2010)."""
    from nilearn.connectome import ConnectivityMeasure

    return ConnectivityMeasure(_Given(), kind="tangent").fit(list(covariances)).mean_
