"""Connectivity matrices into a connectome cohort."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bnsp_dask.cohort.intake import Intake, make_intake, require_same_labels
from bnsp_dask.cohort.nodes import Regions, agree_on_nodes
from bnsp_dask.cohort.request import INGEST_AGAIN, Files, Request, given_sources, read_request
from bnsp_dask.cohort.rows import ReadLabels, Rows, digest, fault_of, survey
from bnsp_dask.cohort.scans import Joined, join
from bnsp_dask.cohort.settings import (
    CONNECTOMES,
    ConnectomeSettings,
    Destination,
)
from bnsp_dask.cohort.time_series import SeriesReader, find_reference, reference_in
from bnsp_dask.cohort.writing import ingest
from bnsp_dask.errors import BnspError, Note, listing, named, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.connectomes import MatrixReader
from bnsp_dask.io.matrices import Matrix
from bnsp_dask.io.nodes import GROUPING, read_nodes
from bnsp_dask.io.subjects import Source, SubjectList, find_sources
from bnsp_dask.io.tables import TableLike
from bnsp_dask.options import documented
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.storage.location import PathLike
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import Published, StoreLike

logger = logging.getLogger(__name__)

_NO_ROW = "a matrix has no row for it, or only NaN, or the only zeros"
_NO_SERIES = "its time series is absent or constant, or has a gap"
_COMPUTED = 1e-9  # how far two machines' connectomes of one time series may differ


class _Seen(NamedTuple):
    regions: Regions
    digest: str
    emptied: int


@documented(CONNECTOMES.command)
def ingest_connectomes(
    files: Files | Mapping[str, Any] | ArrayLike | None,
    participants: TableLike | Sequence[TableLike],
    out: PathLike,
    *,
    nodes: TableLike | None = None,
    key: str | None = None,
    symmetrize: bool = False,
    transform: str | None = None,
    triangle: str | None = None,
    timeseries: str | None = None,
    tangent_reference: StoreLike | None = None,
    subjects: SubjectList | None = None,
    file_column: str | None = None,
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
    """Read or make a matrix for each scan, joined to the participants table by id, into a cohort.

    In memory, `files` is a dict from id to array or data frame, a DataArray on
    (subject, node, node), or an array or list with its ids in `subjects`.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The cohort, with ``weight`` on (subject, edge).

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cohort = bnsp.ingest_connectomes(
    ...     "bnsp-demo/data/*_connectome.csv",
    ...     "bnsp-demo/data/participants.tsv",
    ...     "connectomes.zarr",
    ...     nodes="desikan68",
    ... )
    >>> cohort.weight.shape
    (120, 2278)
    """
    return ingest(CONNECTOMES, locals())


def check(runner: Runner, settings: ConnectomeSettings, destination: Destination) -> Intake:
    request = read_request(CONNECTOMES.kind, settings, destination)
    earlier = request.earlier
    given = None if settings.nodes is None else read_nodes(settings.nodes)
    stored = None if earlier is None else earlier.read("node").tolist()
    known = frozenset(stored or () if given is None else given.index)
    how: dict[str, Any] = {"transform": settings.transform, "key": settings.key}
    for name in ("triangle", "timeseries"):  # a cohort of matrices has neither attribute
        if getattr(settings, name) or (earlier is not None and name in earlier.attributes):
            how[name] = getattr(settings, name)
    check_files = _check_series if settings.timeseries else _check_matrices
    read, joined, found = check_files(runner, request, settings, known)
    if not settings.timeseries and read.keep_zero_rows:
        how["zero_rows_kept"] = True
    seen = {str(source): found[source.subject].regions for source in joined.sources}
    table, names = agree_on_nodes(seen, given, stored)
    require_same_labels(request, joined, table.drop(columns=_groupings(table)), "node")
    _require_same_systems(earlier, labels := _labels(table))
    if any(each.listed for each in seen.values()):
        logger.warning("In edge lists, a pair that is not listed has the weight 0.")
    else:
        where = _NO_SERIES if settings.timeseries else _NO_ROW
        _log_lacking({subject: each.regions for subject, each in found.items()}, names, where)
    in_files = dict(zip(table.index, names, strict=True))
    digests = {subject: outcome.digest for subject, outcome in found.items()}
    if settings.timeseries:
        rows = Rows(partial(read.rows, in_files), digests, _COMPUTED)
    else:
        rows = Rows(partial(_read_rows, read, in_files), digests)
    if settings.timeseries == "tangent":
        labels |= _reference(runner, request, settings, read, joined.sources, names)
        if earlier is None and settings.tangent_reference is None:
            how["reference_scans"] = len(joined.sources)
        elif earlier is not None:
            _note_outgrown(earlier.attributes.get("reference_scans"), len(joined.sessions))
    return make_intake(runner, request, joined, rows, labels, how)


def _check_series(
    runner: Runner, request: Request, settings: ConnectomeSettings, nodes: frozenset[str]
) -> tuple[Any, Joined, dict[str, _Seen]]:
    read = SeriesReader(
        str(settings.timeseries), settings.key, settings.transform, len(nodes) or None
    )
    joined = join(request, _sources(settings, request.people.index, _is_no_stack))
    found = _check_all(runner, joined.sources, partial(_inspect_series, read), "time series")
    return read, joined, found


def _check_matrices(
    runner: Runner, request: Request, settings: ConnectomeSettings, nodes: frozenset[str]
) -> tuple[Any, Joined, dict[str, _Seen]]:
    kept = request.earlier is not None and request.earlier.attributes.get("zero_rows_kept", False)
    read = MatrixReader(
        settings.key, settings.symmetrize, settings.transform, nodes, kept, settings.triangle
    )
    joined = join(request, _sources(settings, request.people.index, read.layers))
    found = _check_all(runner, joined.sources, partial(_inspect, read), "matrices")
    if request.earlier is None and _zero_rows_are_usual(found.values()):
        logger.warning("Most matrices have many regions with only zeros, so those are values.")
        read = read._replace(keep_zero_rows=True)
        found = _check_all(runner, joined.sources, partial(_inspect, read), "matrices")
    return read, joined, found


def _reference(
    runner: Runner,
    request: Request,
    settings: ConnectomeSettings,
    read: SeriesReader,
    sources: list[Source],
    nodes: list[str],
) -> dict[str, Any]:
    """Give the tangent's reference as a coordinate. An append keeps the cohort's."""
    given = settings.tangent_reference
    reference = None if given is None else reference_in(given, nodes)
    if request.earlier is None:
        found = find_reference(runner, read, sources, nodes) if reference is None else reference
        return {"tangent_reference": found}
    if reference is not None and not np.allclose(
        reference, reference_in(request.earlier.dataset(), nodes), atol=0
    ):
        raise BnspError(f"The cohort has another reference than {named('tangent_reference')}.")
    return {}


def _note_outgrown(first: int | None, now: int) -> None:
    if first and now > 2 * first:
        note = f"The tangent's reference is the mean of the first {first} scans, of now {now}."
        logger.warning(Note(f"{note} For that of all, ingest them as a new cohort."))


def _check_all(runner: Runner, sources: list[Source], inspect: Any, what: str) -> dict[str, _Seen]:
    found: dict[str, Any] = {}
    for batch in survey(runner, sources, inspect, 32):
        found |= batch
    faults = sorted(outcome for outcome in found.values() if isinstance(outcome, str))
    refuse_if_any(faults, f"Some {what} cannot be used:")
    return found


def _zero_rows_are_usual(seen: Collection[_Seen]) -> bool:
    """Whether most matrices have only zeros for over a fifth of the regions.

    That is then their nature, and no scan's failure.
    """
    return 2 * sum(5 * each.emptied > each.regions.size for each in seen) > max(len(seen), 4)


def _sources(settings: ConnectomeSettings, people: pd.Index, layers: Any) -> list[Source]:
    files, given = settings.files, given_sources(settings, people)
    if isinstance(files, xr.DataArray):
        if files.ndim != 3 or "subject" not in files.indexes:
            raise BnspError("A DataArray of matrices needs ids on a dimension named subject.")
        stack = files.transpose("subject", ...)
        return [Source(str(layer["subject"].item()), layer.to_pandas()) for layer in stack]
    return find_sources(files, people, settings.subjects, layers) if given is None else given


def _is_no_stack(path: Path, subjects: Sequence[str] | None) -> None:
    if subjects is not None:
        raise BnspError(f"is one scan's time series, so leave out {named('subjects')}")


def _digest(matrix: Matrix) -> str:
    return fingerprint(digest(matrix.values), matrix.names)


def _inspect(read: MatrixReader, sources: list[Source]) -> dict[str, _Seen | str]:
    return {
        source.subject: fault_of(source, matrix)
        if isinstance(matrix, BnspError)
        else _Seen(Regions.of(matrix), _digest(matrix), matrix.emptied)
        for source, matrix in zip(sources, read(sources), strict=True)
    }


def _inspect_series(read: SeriesReader, sources: list[Source]) -> dict[str, _Seen | str]:
    found: dict[str, _Seen | str] = {}
    for source in sources:
        try:
            found[source.subject] = _Seen(*read.inspect(source), 0)
        except BnspError as fault:
            found[source.subject] = fault.marked
    return found


def _log_lacking(seen: Mapping[str, Regions], nodes: list[str], where: str) -> None:
    lacking = {subject: seen[subject].lacking(nodes) for subject in sorted(seen)}
    if lines := [f"{who} lacks {listing(names, 4)}" for who, names in lacking.items() if names]:
        logger.warning(
            "A region's edges are missing where %s (%d): %s%s.",
            where,
            len(lines),
            "; ".join(lines[:20]),
            f"; and {len(lines) - 20} more" if len(lines) > 20 else "",
        )


def _groupings(nodes: pd.DataFrame) -> list[str]:
    return [column for column in nodes if column.startswith(GROUPING)]


def _require_same_systems(earlier: Published | None, labels: Mapping[str, Any]) -> None:
    """Refuse to append with other systems. A cohort that has none stays so."""
    if earlier is not None and "system" in earlier.paths and "system" in labels:
        stored, given = Edges.of(earlier.dataset()), Edges(labels, earlier.attributes)
        if not stored.groupings.equals(given.groupings.loc[stored.nodes]):
            raise BnspError(f"The nodes' systems are not those in the cohort.{INGEST_AGAIN}")


def _labels(nodes: pd.DataFrame) -> dict[str, Any]:
    names = nodes.index.to_numpy(dtype=object)
    node_a, node_b = (names[end] for end in np.triu_indices(len(names), 1))
    groupings = _groupings(nodes)
    described = {column: nodes[column].to_numpy() for column in nodes.columns.drop(groupings)}
    if groupings:
        described["grouping"] = np.array(
            [each.removeprefix(GROUPING) for each in groupings], object
        )
        described["system"] = nodes[groupings].to_numpy(object)
    edges = {"node_a": node_a, "node_b": node_b, "edge": node_a + "--" + node_b}
    return {"node": names, **described, **edges}


def _read_rows(
    read: MatrixReader, labels: dict[str, str], sources: Sequence[Source], stored: ReadLabels
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Read each source's edges in the store's order.

    `labels` are what the files call each region, in the order of unlabelled matrices.
    """
    wanted = [labels[node] for node in stored("node")]
    node_a, node_b = np.triu_indices(len(wanted), 1)
    for source, matrix in zip(sources, read(sources), strict=True):
        if isinstance(matrix, BnspError):
            raise BnspError(fault_of(source, matrix))
        # A region that the matrix lacks gets -1, which is the padding.
        order = pd.Index(matrix.names or list(labels.values())).get_indexer(wanted)
        padded = np.pad(matrix.values, (0, 1), constant_values=0 if matrix.listed else np.nan)
        yield _digest(matrix), padded[order[node_a], order[node_b]]
