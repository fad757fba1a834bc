"""Connectivity matrices into a connectome cohort."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, listing, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.ingest.cohort import digest, fault_of, survey, write_cohort
from bnsp_dask.io.matrices import matrix_reader, stack_sources
from bnsp_dask.io.nodes import read_nodes
from bnsp_dask.io.subjects import (
    Source,
    as_sources,
    find_files,
    join,
    name_files,
    read_participants_table,
)
from bnsp_dask.io.tables import TableLike
from bnsp_dask.storage.draft import Draft, fingerprint
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import open_store

Matrices = PathLike | Iterable[PathLike] | Mapping[str, Any] | xr.DataArray


class _Seen(NamedTuple):
    size: int
    names: tuple[str, ...] | None
    digest: str

    @property
    def regions(self) -> tuple[int, frozenset[str]]:
        return self.size, frozenset(self.names or ())


def ingest_connectomes(
    files: Matrices,
    participants: TableLike,
    out: PathLike,
    *,
    nodes: TableLike | None = None,
    categorical: str | Sequence[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Join one matrix per subject to the participants table by id, and return the cohort.

    `files` is a path, a pattern or a list of them; a dict from id to array or data frame; or a
    DataArray on (subject, node, node). The rest are the options of `bnsp ingest connectomes`.
    """
    table = read_participants_table(participants, categorical)
    given_nodes = None if nodes is None else read_nodes(nodes)
    joined = join(_sources(files, table), table)
    with Runner(workers, scheduler) as runner:
        stacked = joined.sources[0].layer is not None
        batches = dict(survey(runner, joined.sources, _inspect, 1024 if stacked else 32))
        found = [each for number in sorted(batches) for each in batches[number]]
        refuse_if_any(
            dict.fromkeys(each for each in found if isinstance(each, str)),
            "Some matrices cannot be used:",
        )
        seen = [each for each in found if isinstance(each, _Seen)]
        write_cohort(
            runner,
            Location.of(out),
            "connectome cohort",
            joined,
            digests=[each.digest for each in seen],
            labels=_labels(_agree_on_nodes(joined.sources, seen, given_nodes)),
            read_rows=_read_rows,
            attributes={},
            overwrite=overwrite,
        )
    return open_store(out)


def _sources(files: Matrices, table: pd.DataFrame) -> list[Source]:
    if isinstance(files, xr.DataArray):
        if files.ndim != 3 or "subject" not in files.indexes:
            raise BnspError("A DataArray of matrices needs ids on a dimension named subject.")
        return [
            Source(str(matrix["subject"].item()), matrix.to_pandas())
            for matrix in files.transpose("subject", ...)
        ]
    if isinstance(files, Mapping):
        return as_sources(files)
    paths = find_files(files)
    layers = [source for path in paths if path.suffix == ".npz" for source in stack_sources(path)]
    return layers + name_files((path for path in paths if path.suffix != ".npz"), table)


def _inspect(sources: list[Source]) -> list[_Seen | str]:
    read = matrix_reader()
    found: list[_Seen | str] = []
    for source in sources:
        try:
            values, names = read(source)
            found.append(_Seen(len(values), names, fingerprint(digest(values), names)))
        except BnspError as error:
            found.append(fault_of(source, error))
    return found


def _agree_on_nodes(
    sources: list[Source], seen: list[_Seen], given: pd.DataFrame | None
) -> pd.DataFrame:
    """The cohort's regions. The matrices that differ from the majority are the ones at fault."""
    majority = Counter(each.regions for each in seen).most_common(1)[0][0]
    usual = next(each for each in seen if each.regions == majority)
    refuse_if_any(
        (
            f"{source} {_difference(each, usual)}"
            for source, each in zip(sources, seen, strict=True)
            if each.regions != majority
        ),
        f"Most matrices have the same {usual.size} regions, but",
    )
    if given is None:
        numbered = [f"node{n + 1:0{len(str(usual.size))}}" for n in range(usual.size)]
        return pd.DataFrame(index=list(usual.names or numbered))
    listed = _Seen(len(given), tuple(given.index) if usual.names else None, "")
    if listed.regions != majority:
        raise BnspError(
            f"The matrices have {usual.size} regions, but the nodes table "
            f"{_difference(listed, usual)}."
        )
    return given


def _difference(own: _Seen, usual: _Seen) -> str:
    if not own.names or not usual.names:
        naming = "names its regions, and the rest do not" if own.names else "has no region names"
        return f"has {own.size}" if own.size != usual.size else naming
    lacking = [name for name in usual.names if name not in own.names]
    added = [name for name in own.names if name not in usual.names]
    parts = {"lacks": lacking, "adds": added}
    return " and ".join(f"{verb} {listing(names, 4)}" for verb, names in parts.items() if names)


def _labels(nodes: pd.DataFrame) -> dict[str, Any]:
    names = nodes.index.to_numpy(dtype=object)
    node_a, node_b = (names[end] for end in np.triu_indices(len(names), 1))
    described = {column: nodes[column].to_numpy() for column in nodes.columns}
    edges = {"node_a": node_a, "node_b": node_b, "edge": node_a + "--" + node_b}
    return {"node": names, **described, **edges}


def _read_rows(sources: Sequence[Source], draft: Draft) -> Iterator[tuple[str, NDArray[Any]]]:
    read, nodes = matrix_reader(), np.asarray(draft.array("node")[:]).tolist()
    node_a, node_b = np.triu_indices(len(nodes), 1)
    for source in sources:
        values, names = read(source)
        order = pd.Index(names or nodes).get_indexer(nodes)
        yield fingerprint(digest(values), names), values[order[node_a], order[node_b]]
