"""A table of subjects by features, such as tract profiles or region means, into a cohort."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.cohort.intake import Intake, make_intake, require_same_labels
from bnsp_dask.cohort.request import Request, read_request
from bnsp_dask.cohort.rows import ReadLabels, Rows, digest
from bnsp_dask.cohort.scans import join
from bnsp_dask.cohort.settings import (
    TABLE,
    Destination,
    TableSettings,
)
from bnsp_dask.cohort.writing import ingest
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.codes import require_known_columns
from bnsp_dask.io.feature_tables import only_features, read_features
from bnsp_dask.io.ids import near_id, person_of
from bnsp_dask.io.participants import id_keys, require_id_columns
from bnsp_dask.io.paths import on_disk
from bnsp_dask.io.sessions import session_of
from bnsp_dask.io.subjects import Source, table_ids
from bnsp_dask.io.tables import TableLike, TableReader
from bnsp_dask.options import documented
from bnsp_dask.storage.location import PathLike

logger = logging.getLogger(__name__)

_MOST_STRAYS = 0.01  # of a table's rows


@documented(TABLE.command)
def ingest_table(
    file: TableLike | Sequence[TableLike],
    participants: TableLike | Sequence[TableLike],
    out: PathLike,
    *,
    features: str | Sequence[str] = (),
    id_column: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    columns: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    genotypes: PathLike | None = None,
    variants: str | Sequence[str] = (),
    coding: str = "additive",
    append: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Read a row of features per subject, joined to the participants table by id, into a cohort.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The cohort, with ``value`` on (subject, voxel), and each voxel's name in ``feature``.

    Examples
    --------
    >>> import pandas as pd
    >>> import bnsp_dask as bnsp
    >>> people = pd.DataFrame({"participant_id": ["01", "02"], "age": [31, 45]})
    >>> tracts = pd.DataFrame({"participant_id": ["02", "01"], "arcuate": [0.5, 0.25]})
    >>> bnsp.ingest_table(tracts, people, "two.zarr").value.values.tolist()
    [[0.25], [0.5]]
    """
    return ingest(TABLE, locals())


def check(runner: Runner, settings: TableSettings, destination: Destination) -> Intake:
    request = read_request(TABLE.kind, settings, destination)
    reader = TableReader(id_keys(settings.id_column), missing=settings.missing)
    # If one table holds both, its covariates are the columns that were copied.
    shared = {*on_disk(settings.file)} & {*request.files} or settings.file is settings.participants
    roster = request.roster
    covariates = [*roster.columns, *request.variants] if shared else roster.header
    read, header = read_features(settings.file, reader, settings.features)
    require_id_columns(settings.id_column, [*roster.header, *header])
    require_known_columns(settings.missing, [*roster.header, *header])
    read = read.drop(index=_strays(request, read.index))
    # Until the features are known, a source's content is the number of its row.
    joined = join(request, list(map(Source, read.index, range(len(read)))))
    read = read.iloc[[source.content for source in joined.sources]]
    read = read.set_axis([source.subject for source in joined.sources])
    features = only_features(read, settings.features, joined.table, covariates)
    if request.earlier is not None:
        stored = pd.Index(request.earlier.read("feature"))
        if len(differing := stored.symmetric_difference(features.columns)):
            raise BnspError(f"The features are not the cohort's: see {listing(differing)}.")
    names = features.columns if request.earlier is None else stored
    values = features[names].to_numpy(np.float32)
    joined = joined._replace(sources=list(map(Source, features.index, values)))
    require_same_labels(request, joined, pd.DataFrame(index=features.columns), "feature")
    rows = Rows(_read_rows, {source.subject: digest(source.content) for source in joined.sources})
    intake = make_intake(runner, request, joined, rows, {"feature": names}, {"grid": None})
    return intake._replace(files=intake.files + on_disk(settings.file))


def _strays(request: Request, scans: pd.Index) -> list[str]:
    """Find the few rows, in tables of sessions, whose people the participants table lacks.

    A visit's table may list someone who never joined the study, and a row cannot be passed over as
    a file can. More of them, or an id that is near a known one, is a mistake for `join` to refuse.
    """
    people = request.people.index
    known = table_ids(map(person_of, scans), people)
    strays = [scan for scan in scans if person_of(scan) not in known]
    if not 0 < len(strays) <= _MOST_STRAYS * len(scans):
        return []
    if any(not session_of(scan) or near_id(person_of(scan), people) for scan in strays):
        return []
    logger.warning(
        "Left out for having no row in the participants table (%d): %s.",
        len(strays),
        listing(strays),
    )
    return strays


def _read_rows(sources: Sequence[Source], stored: ReadLabels) -> Iterator[tuple[str, NDArray[Any]]]:
    return ((digest(source.content), source.content) for source in sources)
