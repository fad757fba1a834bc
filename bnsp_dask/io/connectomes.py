"""Reading any source of a connectivity matrix."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.cifti import read_pconn
from bnsp_dask.io.edge_vectors import as_matrix, read_vectors
from bnsp_dask.io.ids import bare, person_of
from bnsp_dask.io.matrices import (
    Matrix,
    as_texts,
    labelled,
    symmetric,
    transformed,
    without_empty_regions,
)
from bnsp_dask.io.matrix_arrays import SUFFIXES, Arrays, read_arrays
from bnsp_dask.io.matrix_text import parse_matrix
from bnsp_dask.io.sessions import session_key, session_of
from bnsp_dask.io.subjects import Source, layer_sources
from bnsp_dask.io.text import read_text

_SAVE = "Save the matrix as text, .npy, .npz or .mat"
_OTHER_KINDS = {
    (".dconn.nii", ".dpconn.nii", ".pdconn.nii"): (
        "a CIFTI connectome of vertices. Make a .pconn.nii with wb_command -cifti-parcellate"
    ),
    (".ptseries.nii", ".dtseries.nii"): (
        f"a CIFTI time series, not a connectome. For one of parcels, give {named('timeseries')}"
    ),
    (".pscalar.nii", ".dscalar.nii", ".dlabel.nii", ".gii"): "a surface map, not a connectome",
    (".pconn.nii.gz",): "a compressed CIFTI file. Unpack it first",
    (".nii", ".nii.gz", ".mgh", ".mgz", ".mnc", ".head", ".brik", ".brik.gz", ".hdr", ".img"): (
        "an image, not a connectome. Read it with bnsp ingest images"
    ),
    (".tck", ".trk", ".trx"): "a tractogram, not a connectome",
    (".xlsx", ".xlsm", ".xls", ".ods"): f"a workbook. {_SAVE}",
    (".pkl", ".pickle", ".gpickle", ".joblib", ".pt"): f"a pickle, which is never loaded. {_SAVE}",
    (".rds", ".rda", ".rdata"): f"an R data file. {_SAVE}",
    (".h5", ".hdf5", ".nc"): f"an HDF5 or netCDF file. {_SAVE}",
    (".parquet", ".feather"): f"an Arrow table. {_SAVE}",
    (".graphml", ".gml", ".gexf"): f"a graph file. {_SAVE}",
    (".png", ".jpg", ".jpeg", ".svg", ".pdf"): "a picture, not a connectome",
    (".tsv.gz",): f"compressed. Unpack it first or, for time series, give {named('timeseries')}",
    (".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"): "an archive. Unpack it first",
}


class MatrixReader(NamedTuple):
    """Reads sources as symmetric, transformed matrices, with the options of an ingest."""

    key: str | None = None
    symmetrize: bool = False
    transform: str | None = None
    regions: frozenset[str] = frozenset()  # the names known beforehand, which may be large numbers
    keep_zero_rows: bool = False
    triangle: str | None = None  # that the sources' vectors fill, if they are no matrices

    def layers(self, path: Path, subjects: Sequence[str] | None) -> list[Source] | None:
        """Split a stack into its subjects, or give None if the file holds one matrix with no id.

        A layer that is all NaN, as CONN leaves an unprocessed subject, is no data.
        """
        if self.triangle is None and path.suffix.lower() not in SUFFIXES:
            return None
        matrices, _, ids = self._arrays(path)
        if matrices.ndim != 3 and not (ids or subjects):
            return None
        if ids and subjects and list(ids) != list(subjects):
            raise BnspError(f"has subject_ids of its own, which differ from {named('subjects')}")
        stack = matrices if matrices.ndim == 3 else matrices[None]
        if not (ids or subjects) and len(stack) == 1:
            return None
        sources = layer_sources(path, len(stack), ids or subjects)
        return [
            each for each, layer in zip(sources, stack, strict=True) if not pd.isna(layer).all()
        ]

    def _arrays(self, path: Path) -> Arrays:
        """Read a file that may be a stack. A vector is a layer of one row."""
        if self.triangle is None:
            return read_arrays(path, self.key)
        return read_vectors(path, self.key, self.triangle)

    def __call__(self, sources: Iterable[Source]) -> Iterator[Matrix | BnspError]:
        """Read each source's matrix, or give its fault. A stack is loaded only once."""
        arrays = functools.lru_cache(maxsize=1)(self._arrays)
        for source in sources:
            try:
                if source.in_memory:
                    matrix = _from_memory(source.content)
                    matrix = matrix._replace(names=None) if self.triangle else matrix
                elif self.triangle or source.content.suffix.lower() in SUFFIXES:
                    values, names, ids = arrays(source.content)
                    if ids and _differ(ids[source.layer or 0], source.subject):
                        raise BnspError(f"has the id {ids[0]} inside, and not {source.subject}")
                    if values.ndim == 3 and len(values) > 1 and source.layer is None:
                        raise BnspError(f"holds {len(values)} matrices, and not one subject's")
                    matrix = labelled(
                        values[source.layer or 0] if values.ndim == 3 else values, names
                    )
                else:
                    matrix = _from_file(source.content, self.regions)
                if self.triangle:
                    matrix = Matrix(as_matrix(matrix.values, self.triangle), matrix.names)
                matrix = symmetric(matrix, self.symmetrize)
                matrix = matrix if self.keep_zero_rows else without_empty_regions(matrix)
                yield transformed(matrix, self.transform)
            except BnspError as fault:
                yield fault


def _differ(scan: str, other: str) -> bool:
    """Whether two labels name different people, or different sessions."""
    sessions = {session_key(session_of(each)) for each in (scan, other)} - {""}
    return bare(person_of(scan)) != bare(person_of(other)) or len(sessions) > 1


def _from_file(path: Path, regions: frozenset[str]) -> Matrix:
    """Read CIFTI or text, which may have any ending that does not tell of another kind."""
    name = path.name.lower()
    if name.endswith(".pconn.nii"):
        return read_pconn(path)
    for endings, kind in _OTHER_KINDS.items():
        if name.endswith(endings):
            raise BnspError(f"is {kind}")
    return parse_matrix(read_text(path), regions)


def _from_memory(content: Any) -> Matrix:
    try:
        cells = np.asarray(content)
        if cells.dtype.kind in "OSU" and any("_" in str(cell) for cell in cells.flat):
            raise ValueError  # Python reads 1_0 as 10
        if not isinstance(content, pd.DataFrame):
            return Matrix(np.ma.filled(np.ma.asarray(content, float), np.nan), None)
        values = content.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise BnspError("is not a dense array or a data frame of numbers") from None
    return labelled(values, as_texts(content.index), as_texts(content.columns))
