"""Opening finished stores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, listing, suggestion
from bnsp_dask.storage.lease import LEASES
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.variables import (
    FORMAT_VERSION,
    KINDS,
    variables_of,
)

METADATA = "zarr.json"
WORK = "work"

StoreLike = PathLike | xr.Dataset


def read_attributes(location: Location) -> dict[str, Any] | None:
    """Read a group's attributes, if it is one of ours."""
    attributes = (location.read_json(METADATA) or {}).get("attributes", {})
    if not {"kind", "format_version", "fingerprint"} <= attributes.keys():
        return None
    if attributes["format_version"] != FORMAT_VERSION or attributes["kind"] not in KINDS:
        raise BnspError(
            f"{location} is a {attributes['kind']} in format {attributes['format_version']}, "
            f"and this bnsp-dask reads format {FORMAT_VERSION}. Upgrade bnsp-dask."
        )
    return attributes


def open_store(store: PathLike, group: str = "") -> xr.Dataset:
    """Open a cohort or a result lazily.

    Parameters
    ----------
    store : path or URL
        A store that an ingest or an analysis wrote.
    group : str, default ''
        'participants' for a cohort's table, or 'posterior' for a network fit's draws.

    Returns
    -------
    xarray.Dataset
        Backed by Dask, with its labels loaded. Each variable has a ``description`` attribute.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> bnsp.open_store("bnsp-demo/voxelwise.zarr").pip.dims
    ('term', 'voxel')
    >>> bnsp.open_store("bnsp-demo/images.zarr", "participants").sizes["subject"]
    120
    """
    location = Location.of(store)
    attributes = read_attributes(location)
    if attributes is None:
        if read_attributes(location / WORK):
            raise BnspError(f"{location} is unfinished. Run its command again to resume it.")
        reason = "does not exist" if location.is_vacant(LEASES) else "is not one of our stores"
        raise BnspError(f"{location} {reason}.")
    table = variables_of(attributes["kind"])
    if group not in (groups := {entry.group for entry in table}):
        raise BnspError(f"{location} has no group {group!r}. {suggestion(group, groups - {''})}")

    dataset = xr.open_zarr(
        location.zarr_store(), group=group or None, zarr_format=3, consolidated=True
    )
    faulty = [
        entry.name
        for entry in table
        if entry.group == group
        and (
            dataset[entry.name].dims != entry.dims if entry.name in dataset else not entry.optional
        )
    ]
    if faulty:
        raise BnspError(f"{location} is damaged: it lacks {listing(faulty)}.")
    # Labels are small, and xarray cannot group by lazy ones.
    for name in dataset.coords.keys() - dataset.dims:
        dataset.variables[name].load(scheduler="synchronous")
    # With NumPy's own string type, which cannot hold NaN, `idxmax` and `where` fail.
    texts = {name: labels for name, labels in dataset.coords.items() if labels.dtype.kind == "T"}
    dataset = dataset.assign_coords(
        {n: labels.variable.astype(object) for n, labels in texts.items()}
    )
    dataset.encoding["source"] = location.url
    return dataset


def locate(store: StoreLike) -> Location:
    """Find where a path or an opened store is. Workers read the store, never the object."""
    if not isinstance(store, xr.Dataset):
        return Location.of(store)
    source = store.encoding.get("source")
    if source is None or not store.identical(open_store(source)):
        raise BnspError(
            "This dataset is not a whole, unchanged store. Pass the store's path or what "
            "open_store returns. To analyse a selection or changed values, ingest them first."
        )
    return Location.of(source)


@dataclass(frozen=True)
class Published:
    """A finished store as a run's tasks read it: it must stay what it was when the run began."""

    location: Location
    fingerprint: str
    subjects: int | None  # of a cohort; an unfinished append leaves further rows behind

    def read(self, path: str, index: Any) -> NDArray[Any]:
        try:
            array = (self.location / path).array()
            if self.subjects is not None:
                parts: Any = np.index_exp[slice(None) if index is ... else index]
                index = (slice(*parts[0].indices(self.subjects)), *parts[1:])
            return np.asarray(array[index])
        finally:
            # Chunks that are being replaced would read as missing values, with no error.
            if (read_attributes(self.location) or {}).get("fingerprint") != self.fingerprint:
                raise BnspError(
                    f"{self.location} changed during the run, or a worker cannot see it."
                )


def open_kind(store: StoreLike, *kinds: str) -> tuple[Published, xr.Dataset]:
    """Open a whole store of one of these kinds, for tasks to read and for the driver."""
    location = locate(store)
    dataset = open_store(location.url)
    if dataset.attrs["kind"] not in kinds:
        raise BnspError(f"{location} is of the kind '{dataset.attrs['kind']}', not '{kinds[0]}'.")
    return Published(location, dataset.attrs["fingerprint"], dataset.sizes.get("subject")), dataset


def opened(result: StoreLike, kind: str) -> xr.Dataset:
    """Open a result of this kind, or take a dataset as it is, even if it is a selection."""
    dataset = result if isinstance(result, xr.Dataset) else open_store(result)
    if dataset.attrs.get("kind") != kind:
        raise BnspError(f"This needs a {kind}, but the kind here is {dataset.attrs.get('kind')!r}.")
    return dataset
