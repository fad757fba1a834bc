"""Connectivity matrices into a connectome cohort."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.cohort.intake import Intake, make_intake, require_same_labels
from bnsp_dask.cohort.nodes import Regions, agree_on_nodes
from bnsp_dask.cohort.request import INGEST_AGAIN, Files, given_sources, read_request
from bnsp_dask.cohort.rows import ReadLabels, Rows, digest, fault_of, survey
from bnsp_dask.cohort.scans import join
from bnsp_dask.cohort.settings import (
    CONNECTOMES,
    ConnectomeSettings,
    Destination,
)
from bnsp_dask.cohort.writing import ingest
from bnsp_dask.errors import BnspError, listing, refuse_if_any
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
from bnsp_dask.storage.opening import Published

logger = logging.getLogger(__name__)


class _Seen(NamedTuple):
    regions: Regions
    digest: str
    emptied: int


@documented(CONNECTOMES.command)
def ingest_connectomes(
    files: Files | Mapping[str, Any] | xr.DataArray | None,
    participants: TableLike | Sequence[TableLike],
    out: PathLike,
    *,
    nodes: TableLike | None = None,
    key: str | None = None,
    symmetrize: bool = False,
    transform: str | None = None,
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
    """Read a matrix for each scan, joined to the participants table by id, into a cohort.

    In memory, `files` is a dict from id to array or data frame, or a DataArray on
    (subject, node, node).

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
    key, transform, nodes = settings.key, settings.transform, settings.nodes
    given = None if nodes is None else read_nodes(nodes)
    stored = None if request.earlier is None else request.earlier.read("node").tolist()
    known = frozenset(stored or () if given is None else given.index)
    read = MatrixReader(key, settings.symmetrize, transform, known)
    joined = join(request, _sources(settings, request.people.index, read))
    if request.earlier is not None:
        read = read._replace(keep_zero_rows=request.earlier.attributes.get("zero_rows_kept", False))
    found = _check_all(runner, joined.sources, read)
    if not read.keep_zero_rows and _zero_rows_are_usual(found.values()):
        logger.warning("Most matrices have many regions with only zeros, so those are values.")
        found = _check_all(runner, joined.sources, read := read._replace(keep_zero_rows=True))
    seen = {str(source): found[source.subject].regions for source in joined.sources}
    table, labels = agree_on_nodes(seen, given, stored)
    require_same_labels(request, joined, table.drop(columns=_groupings(table)), "node")
    _require_same_systems(request.earlier, _labels(table))
    if any(each.listed for each in seen.values()):
        logger.warning("In edge lists, a pair that is not listed has the weight 0.")
    else:
        _log_lacking({subject: outcome.regions for subject, outcome in found.items()}, labels)
    read_rows = partial(_read_rows, read, dict(zip(table.index, labels, strict=True)))
    rows = Rows(read_rows, {subject: outcome.digest for subject, outcome in found.items()})
    how: dict[str, Any] = {"transform": transform, "key": key}
    how |= {"zero_rows_kept": True} if read.keep_zero_rows else {}
    return make_intake(runner, request, joined, rows, _labels(table), how)


def _check_all(runner: Runner, sources: list[Source], read: MatrixReader) -> dict[str, _Seen]:
    found: dict[str, Any] = {}
    for batch in survey(runner, sources, partial(_inspect, read), 32):
        found |= batch
    faults = sorted(outcome for outcome in found.values() if isinstance(outcome, str))
    refuse_if_any(faults, "Some matrices cannot be used:")
    return found


def _zero_rows_are_usual(seen: Collection[_Seen]) -> bool:
    """Whether most matrices have only zeros for over a fifth of the regions.

    That is then their nature, and no scan's failure.
    """
    return 2 * sum(5 * each.emptied > each.regions.size for each in seen) > max(len(seen), 4)


def _sources(settings: ConnectomeSettings, people: pd.Index, read: MatrixReader) -> list[Source]:
    files, given = settings.files, given_sources(settings)
    if isinstance(files, xr.DataArray):
        if files.ndim != 3 or "subject" not in files.indexes:
            raise BnspError("A DataArray of matrices needs ids on a dimension named subject.")
        layers = files.transpose("subject", ...)
        return [Source(str(layer["subject"].item()), layer.to_pandas()) for layer in layers]
    return find_sources(files, people, settings.subjects, read.layers) if given is None else given


def _digest(matrix: Matrix) -> str:
    return fingerprint(digest(matrix.values), matrix.names)


def _inspect(read: MatrixReader, sources: list[Source]) -> dict[str, _Seen | str]:
    return {
        source.subject: fault_of(source, matrix)
        if isinstance(matrix, BnspError)
        else _Seen(Regions.of(matrix), _digest(matrix), matrix.emptied)
        for source, matrix in zip(sources, read(sources), strict=True)
    }


def _log_lacking(seen: Mapping[str, Regions], nodes: list[str]) -> None:
    lacking = {subject: seen[subject].lacking(nodes) for subject in sorted(seen)}
    if lines := [f"{who} lacks {listing(names, 4)}" for who, names in lacking.items() if names]:
        logger.warning(
            "A region's edges are missing where a matrix has no row for it, or only NaN, or the "
            "only zeros (%d): %s%s.",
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
