"""A table of subjects by features, such as tract profiles or region means, into a cohort."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.cohort.request import read_request
from bnsp_dask.cohort.rows import Rows, digest
from bnsp_dask.cohort.writing import Intake, make_intake, write_cohort
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.subjects import ID_COLUMNS, Source, join
from bnsp_dask.io.tables import TableLike, read_table
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import open_store


def ingest_table(
    file: TableLike,
    participants: TableLike,
    out: PathLike,
    *,
    categorical: str | Sequence[str] | None = None,
    genotypes: PathLike | None = None,
    variants: str | Sequence[str] | None = None,
    coding: str | None = None,
    append: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Join a row of features per subject to the participants table by id, and return the cohort.

    The arguments are the options of `bnsp ingest table`.
    """
    arguments = dict(locals())
    with Runner(workers, scheduler, cluster) as runner:
        write_cohort(runner, check_table(runner, arguments))
    return open_store(out)


def check_table(runner: Runner, arguments: Mapping[str, Any]) -> Intake:
    request = read_request("table cohort", arguments)
    features = read_table(arguments["file"], ID_COLUMNS)
    if words := list(features.select_dtypes(exclude="number")):
        raise BnspError(f"Features must be numbers, but {listing(words)} holds words.")
    if features.empty:
        raise BnspError("The table of features has no column but the ids.")
    if request.earlier is not None:
        stored = pd.Index(request.earlier["feature"].values.tolist())
        if len(differing := stored.symmetric_difference(features.columns)):
            raise BnspError(f"The features are not the cohort's: see {listing(differing)}.")
        features = features[stored]
    values = features.to_numpy(np.float32)
    joined = join(list(map(Source, features.index, values)), request.table)
    rows = Rows(_read_rows, {source.subject: digest(source.content) for source in joined.sources})
    return make_intake(runner, request, joined, rows, {"feature": features.columns}, {"grid": None})


def _read_rows(sources: Sequence[Source], store: Location) -> Iterator[tuple[str, NDArray[Any]]]:
    return ((digest(source.content), source.content) for source in sources)
