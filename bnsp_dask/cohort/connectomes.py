"""Connectivity matrices into a connectome cohort."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.cohort.nodes import Regions, agree_on_nodes
from bnsp_dask.cohort.request import Files, Request, read_request
from bnsp_dask.cohort.rows import Rows, digest, fault_of, survey
from bnsp_dask.cohort.writing import Intake, make_intake, write_cohort
from bnsp_dask.errors import BnspError, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.connectomes import MatrixReader
from bnsp_dask.io.matrices import Matrix
from bnsp_dask.io.nodes import read_nodes
from bnsp_dask.io.subjects import Source, SubjectList, find_sources, join
from bnsp_dask.io.tables import TableLike
from bnsp_dask.storage.beginning import fingerprint
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import open_store

logger = logging.getLogger(__name__)


def ingest_connectomes(
    files: Files | Mapping[str, Any] | xr.DataArray | None,
    participants: TableLike,
    out: PathLike,
    *,
    nodes: TableLike | None = None,
    key: str | None = None,
    symmetrize: bool = False,
    transform: str | None = None,
    subjects: SubjectList | None = None,
    file_column: str | None = None,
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
    """Join one matrix per subject to the participants table by id, and return the cohort.

    `files` is a path, a pattern or a list of them; a dict from id to array or data frame; or a
    DataArray on (subject, node, node). The rest are the options of `bnsp ingest connectomes`.
    """
    arguments = dict(locals())
    with Runner(workers, scheduler, cluster) as runner:
        write_cohort(runner, check_connectomes(runner, arguments))
    return open_store(out)


def check_connectomes(runner: Runner, arguments: Mapping[str, Any]) -> Intake:
    request = read_request("connectome cohort", arguments)
    key, transform, nodes = arguments["key"], arguments["transform"], arguments["nodes"]
    read = MatrixReader(key, arguments["symmetrize"], transform)
    given = None if nodes is None else read_nodes(nodes)
    stored = None if request.earlier is None else request.earlier["node"].values.tolist()
    joined = join(_sources(arguments["files"], request, read, arguments["subjects"]), request.table)
    found: dict[str, Any] = {}
    for batch in survey(runner, joined.sources, partial(_inspect, read), 32):
        found |= batch
    faults = sorted(own for own in found.values() if isinstance(own, str))
    refuse_if_any(faults, "Some matrices cannot be used:")
    seen = {str(source): found[source.subject][0] for source in joined.sources}
    table, labels = agree_on_nodes(seen, given, stored)
    if any(each.listed for each in seen.values()):
        logger.warning("In edge lists, a pair that is not listed has the weight 0.")
    read_rows = partial(_read_rows, read, dict(zip(table.index, labels, strict=True)))
    rows = Rows(read_rows, {subject: own[1] for subject, own in found.items()})
    return make_intake(
        runner, request, joined, rows, _labels(table), {"transform": transform, "key": key}
    )


def _sources(
    files: Any, request: Request, read: MatrixReader, subjects: SubjectList | None
) -> list[Source]:
    if isinstance(files, xr.DataArray):
        if files.ndim != 3 or "subject" not in files.indexes:
            raise BnspError("A DataArray of matrices needs ids on a dimension named subject.")
        layers = files.transpose("subject", ...)
        return [Source(str(own["subject"].item()), own.to_pandas()) for own in layers]
    given = request.given_sources(files)
    return find_sources(files, request.table, subjects, read.layers) if given is None else given


def _digest(matrix: Matrix) -> str:
    return fingerprint(digest(matrix.values), matrix.names)


def _inspect(read: MatrixReader, sources: list[Source]) -> dict[str, tuple[Regions, str] | str]:
    return {
        source.subject: fault_of(source, own)
        if isinstance(own, BnspError)
        else (Regions(len(own.values), own.names, own.listed), _digest(own))
        for source, own in zip(sources, read(sources), strict=True)
    }


def _labels(nodes: pd.DataFrame) -> dict[str, Any]:
    names = nodes.index.to_numpy(dtype=object)
    node_a, node_b = (names[end] for end in np.triu_indices(len(names), 1))
    described = {column: nodes[column].to_numpy() for column in nodes.columns}
    edges = {"node_a": node_a, "node_b": node_b, "edge": node_a + "--" + node_b}
    return {"node": names, **described, **edges}


def _read_rows(
    read: MatrixReader, labels: dict[str, str], sources: Sequence[Source], store: Location
) -> Iterator[tuple[str, NDArray[Any]]]:
    """`labels` are what the files call each region, in the order of unlabelled matrices."""
    wanted = [labels[node] for node in np.asarray((store / "node").array()[:]).tolist()]
    node_a, node_b = np.triu_indices(len(wanted), 1)
    for source, matrix in zip(sources, read(sources), strict=True):
        if isinstance(matrix, BnspError):
            raise BnspError(fault_of(source, matrix))
        # A region that an edge list lacks gets -1, which is the padding.
        order = pd.Index(matrix.names or list(labels.values())).get_indexer(wanted)
        yield _digest(matrix), np.pad(matrix.values, (0, 1))[order[node_a], order[node_b]]
