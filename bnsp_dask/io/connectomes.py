"""Reading any source of a connectivity matrix."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.ids import bare
from bnsp_dask.io.matrices import Matrix, as_texts, labelled, symmetric, transformed
from bnsp_dask.io.matrix_arrays import SUFFIXES, read_arrays
from bnsp_dask.io.matrix_text import parse_matrix
from bnsp_dask.io.subjects import Source, layer_sources
from bnsp_dask.io.text import read_text


class MatrixReader(NamedTuple):
    """Reads sources as symmetric, transformed matrices, with the options of an ingest."""

    key: str | None = None
    symmetrize: bool = False
    transform: str | None = None

    def layers(self, path: Path, subjects: Sequence[str] | None) -> list[Source] | None:
        """Split a stack into its subjects, or give None if the file holds one matrix with no id.

        A layer that is all NaN, as CONN leaves an unprocessed subject, is no data.
        """
        if path.suffix.lower() not in SUFFIXES:
            return None
        matrices, _, ids = read_arrays(path, self.key)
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

    def __call__(self, sources: Iterable[Source]) -> Iterator[Matrix | BnspError]:
        """Read each source's matrix, or give its fault. A stack is loaded only once."""
        arrays = functools.lru_cache(maxsize=1)(functools.partial(read_arrays, key=self.key))
        for source in sources:
            try:
                if source.in_memory:
                    matrix = _from_memory(source.content)
                elif source.content.suffix.lower() in SUFFIXES:
                    values, names, ids = arrays(source.content)
                    if ids and bare(ids[source.layer or 0]) != bare(source.subject):
                        raise BnspError(f"has the id {ids[0]} inside, and not {source.subject}")
                    if values.ndim == 3 and len(values) > 1 and source.layer is None:
                        raise BnspError(f"holds {len(values)} matrices, and not one subject's")
                    matrix = labelled(
                        values[source.layer or 0] if values.ndim == 3 else values, names
                    )
                else:
                    matrix = parse_matrix(read_text(source.content))
                yield transformed(symmetric(matrix, self.symmetrize), self.transform)
            except BnspError as fault:
                yield fault


def _from_memory(content: Any) -> Matrix:
    try:
        if not isinstance(content, pd.DataFrame):
            return Matrix(np.ma.filled(np.ma.asarray(content, float), np.nan), None)
        values = content.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise BnspError("is not a dense array or a data frame of numbers") from None
    return labelled(values, as_texts(content.index), as_texts(content.columns))
