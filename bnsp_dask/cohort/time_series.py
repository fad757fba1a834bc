"""Connectomes from time series: checking the files, the tangent's reference, and the rows."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.nodes import Regions
from bnsp_dask.cohort.rows import ReadLabels, digest, fault_of, in_memory, read_here
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io import time_series
from bnsp_dask.io.matrices import Matrix, transformed
from bnsp_dask.io.subjects import Source
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import StoreLike, open_store

_MOST_HELD = 2**26  # values of the covariances that the reference is found from
_LEAST_HELD = 32  # scans


class SeriesReader(NamedTuple):
    """Reads sources as time series, with the options of an ingest."""

    kind: str
    key: str | None
    transform: str | None
    regions: int | None  # their number, if it is known beforehand

    def __call__(self, source: Source) -> tuple[time_series.Series, str]:
        """Give a source's series and their digest."""
        try:
            series = time_series.read_series(source.content, self.key, self.regions)
        except BnspError as fault:
            raise BnspError(fault_of(source, fault)) from None
        return series, fingerprint(digest(series.values), series.values.shape, series.names)

    def inspect(self, source: Source) -> tuple[Regions, str]:
        series, found = self(source)
        empty = tuple(np.flatnonzero(series.missing).tolist())
        return Regions(series.values.shape[1], series.names, empty=empty), found

    def rows(
        self, labels: dict[str, str], sources: Sequence[Source], stored: ReadLabels
    ) -> Iterator[tuple[str, NDArray[Any]]]:
        """Make each source's edges. `labels` are as for a matrix's."""
        wanted, whitening = [labels[node] for node in stored("node")], None
        if self.kind == "tangent":
            whitening = time_series.whitening_of(stored("tangent_reference"))
        for source in sources:
            series, found = self(source)
            series = series.of_regions(wanted, list(labels.values()))
            matrix = Matrix(time_series.connectome(series, self.kind, whitening), series.names)
            try:
                values = transformed(matrix, self.transform).values
            except BnspError as fault:
                raise BnspError(fault_of(source, fault)) from None
            yield found, values[np.triu_indices(len(wanted), 1)]


def find_reference(
    runner: Runner, read: SeriesReader, sources: list[Source], nodes: list[str]
) -> Floats:
    """Find the geometric mean of the scans' covariances or, of very many, of some evenly apart."""
    if len(sources) < 2:
        raise BnspError(
            "A tangent connectome is a scan's distance from a group's mean. For one scan, name a "
            f"cohort or a fit in {named('tangent_reference')}."
        )
    most = max(_MOST_HELD // len(nodes) ** 2, _LEAST_HELD)
    chosen = sources[:: -(-len(sources) // most)]
    task = partial(_mean_of, read, nodes)
    return dict(runner.map("Finding the reference", task, [chosen], in_memory(chosen)))[0]


def _mean_of(read: SeriesReader, nodes: list[str], sources: list[Source]) -> Floats:
    each = (read_here(lambda one: read(one[0])[0], [source]) for source in sources)
    series = (found.of_regions(nodes, nodes) for found in each)
    return time_series.geometric_mean(map(time_series.covariance, series))


def reference_in(store: StoreLike, nodes: list[str]) -> Floats:
    """Read the reference of a cohort or a network fit, for these regions."""
    dataset = store if isinstance(store, xr.Dataset) else open_store(store)
    if "tangent_reference" not in dataset.coords:
        raise BnspError(f"The store in {named('tangent_reference')} has no tangent connectomes.")
    known = dataset.indexes["node"]
    if len(differing := known.symmetric_difference(nodes)):
        raise BnspError(f"The reference is of other regions: see {listing(differing, 5)}.")
    order, reference = known.get_indexer(nodes), dataset["tangent_reference"].values
    if reference.shape != reference.T.shape or not np.allclose(reference, reference.T):
        raise BnspError(f"{named('tangent_reference')} needs a whole store, and not a selection.")
    return reference[np.ix_(order, order)]
