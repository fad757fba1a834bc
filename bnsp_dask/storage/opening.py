"""Opening finished stores, so that reading them gives what was written or an error."""

import copy
import functools
import math
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.arrays import Integers
from bnsp_dask.errors import BnspError, DamagedError, listing, suggestion
from bnsp_dask.storage.access import RECORD
from bnsp_dask.storage.arrays import METADATA, StoredArray
from bnsp_dask.storage.lease import LEASES
from bnsp_dask.storage.location import RESTORE, Location, PathLike
from bnsp_dask.storage.metadata import (
    WORK,
    Document,
    fingerprint,
    members,
    read_attributes,
    read_root,
)
from bnsp_dask.storage.variables import CHUNKS, is_cohort, variables_of

StoreLike = PathLike | xr.Dataset
_FOR_READERS = ("checksum", "seals", "coordinates")  # attributes that say nothing of the data


@dataclass(frozen=True)
class Published:
    """A finished store as it was when it was opened. It is small, so tasks can carry it.

    A cohort's subjects are in the order of their ids here, whenever each was appended.
    """

    location: Location
    stamp: str  # a digest of the root document

    @property
    def attributes(self) -> dict[str, Any]:
        return _root(self)["attributes"]

    @property
    def documents(self) -> dict[str, Document]:
        """The metadata of its arrays and groups, by path."""
        return members(_root(self))

    @property
    def paths(self) -> list[str]:
        return [path for path, each in self.documents.items() if each["node_type"] == "array"]

    def array(self, path: str) -> StoredArray:
        """Give a variable as it is stored, with a cohort's subjects in their order of arrival."""
        return StoredArray(
            self.location,
            path,
            self.documents[path],
            self.attributes.get("seals"),
            self._after_read,
        )

    @property
    def order(self) -> Integers | None:
        """Each subject's stored row, or None if they are stored in order."""
        return _order(self)

    def read(self, path: str, index: Any = ...) -> NDArray[Any]:
        """Read part of a variable. A cohort's subjects may be picked by an array of numbers."""
        array = self.array(path)
        parts: Any = np.index_exp[slice(None) if index is ... else index]
        rows, rest = parts[0], parts[1:]
        by_subject = array.metadata["dimension_names"][0] == "subject"
        if not by_subject or (self.order is None and not isinstance(rows, np.ndarray)):
            return array[index]
        stored = rows if self.order is None else self.order[rows]
        chunks, within = np.divmod(stored, CHUNKS["subject"])
        values = None
        for chunk in np.unique(chunks):
            block = array[chunk * CHUNKS["subject"] : (chunk + 1) * CHUNKS["subject"], *rest]
            values = (
                np.empty((len(stored), *block.shape[1:]), block.dtype) if values is None else values
            )
            values[chunks == chunk] = block[within[chunks == chunk]]
        return np.asarray(values)

    def require_files(self) -> None:
        """Refuse a store that has lost a file, without reading its values."""
        for path in self.paths if "seals" in self.attributes else ():
            self.array(path).require_files()

    def batches(self) -> list[Integers]:
        """Split a cohort's subjects into those that are stored together, and so read fastest."""
        count = self.array("subject").shape[0]
        arrivals = np.arange(count) if self.order is None else np.argsort(self.order)
        return np.split(arrivals, range(CHUNKS["subject"], count, CHUNKS["subject"]))

    def dataset(self, group: str = "") -> xr.Dataset:
        """Open a group lazily, but for its labels: xarray cannot group by lazy ones."""
        groups = {path.rpartition("/")[0] for path in self.paths}
        if group not in groups:
            raise BnspError(
                f"{self.location} has no group {group!r}. {suggestion(group, groups - {''})}"
            )
        attributes = self.documents[group]["attributes"] if group else self.attributes
        labels, variables = {}, {}
        for path in (path for path in self.paths if path.rpartition("/")[0] == group):
            array, name = self.array(path), path.rpartition("/")[2]
            dims, described = array.metadata["dimension_names"], array.metadata["attributes"]
            if dims == [name] or name in attributes.get("coordinates", "").split():
                labels[name] = (dims, array[...], dict(described))
            else:
                token = f"bnsp-{fingerprint(self.location.url, self.stamp, path)}"
                lazy = dask.array.from_array(
                    array, _for_dask(array), token, fancy=False, meta=np.empty(0, array.dtype)
                )
                variables[name] = (dims, lazy, dict(described))
        shown = {key: value for key, value in attributes.items() if key not in _FOR_READERS}
        dataset = xr.Dataset(variables, labels, copy.deepcopy(shown))
        if self.order is not None:
            dataset = dataset.isel(subject=self.order)
        dataset.encoding["source"] = self.location.url
        return dataset

    def _after_read(self, path: str, fault: str | None) -> None:
        # In format 1, a store that is gone or replaced reads as missing values, with no fault.
        if fault or self.attributes["format_version"] == 1:
            _read_unchanged(self)
        if fault:
            raise DamagedError(
                f"{self.location} is damaged: its variable {path} {fault}. {RESTORE}"
            ) from None


def _for_dask(array: StoredArray) -> tuple[int, ...]:
    """Join small chunks along the last dimension, up to 4 MB: a task costs more than they."""
    *outer, last = array.chunks
    return *outer, last * max(2**22 // (math.prod(array.chunks) * array.dtype.itemsize), 1)


def _read_unchanged(store: Published) -> Document:
    root = read_root(store.location)
    if root is None or fingerprint(root) != store.stamp:
        raise BnspError(
            f"{store.location} has been replaced, moved or deleted since it was opened, or a "
            "worker cannot see it. Open it again."
        )
    return root


_root = functools.lru_cache(maxsize=32)(_read_unchanged)


@functools.lru_cache(maxsize=32)
def _order(store: Published) -> Integers | None:
    if not is_cohort(store.attributes["kind"]):
        return None
    order = np.argsort(store.array("subject")[...])
    return None if (np.diff(order) == 1).all() else order


def open_published(location: Location) -> Published:
    if (root := read_root(location)) is None:
        if read_attributes(location / WORK):
            raise BnspError(f"{location} is unfinished. Run its command again to resume it.")
        if location.is_vacant(LEASES, RECORD):
            raise BnspError(f"{location} does not exist.")
        if inside := sorted(name for name in location.children() if name.endswith(".zarr")):
            raise BnspError(f"{location} is a folder of stores. Name one: {listing(inside)}.")
        raise BnspError(f"{location} is not one of our stores, or has lost its {METADATA}.")
    stored = members(root) if root.get("consolidated_metadata") else {}
    table = variables_of(root["attributes"]["kind"])
    if lacking := [entry.path for entry in table if not (entry.optional or entry.path in stored)]:
        raise DamagedError(f"{location} is damaged: it lacks {listing(lacking)}. {RESTORE}")
    return Published(location, fingerprint(root))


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
    return open_published(Location.of(store)).dataset(group)


def store_behind(dataset: xr.Dataset) -> Published:
    """Open the store that a dataset, or a selection from it, was read from."""
    if "source" not in dataset.encoding:
        raise BnspError("This is read from the store. Pass its path, or what open_store returns.")
    store = open_published(Location.of(dataset.encoding["source"]))
    if store.attributes["fingerprint"] != dataset.attrs.get("fingerprint"):
        raise BnspError(f"{store.location} has been replaced since it was opened. Open it again.")
    return store


def open_whole(given: StoreLike, *kinds: str) -> Published:
    """Open a path, or an unchanged dataset's store: workers read that, never the object."""
    if not isinstance(given, xr.Dataset):
        store = open_published(Location.of(given))
    elif "source" not in given.encoding or not _is_whole(given, store := store_behind(given)):
        raise BnspError(
            "This dataset is not a whole, unchanged store. Pass the store's path or what "
            "open_store returns."
        )
    if kinds and (kind := store.attributes["kind"]) not in kinds:
        raise BnspError(f"{store.location} is of the kind '{kind}', not '{kinds[0]}'.")
    return store


def _is_whole(given: xr.Dataset, store: Published) -> bool:
    """Say whether a dataset is all of a store, as we open it or as plain xarray does."""
    if "checksum" in given.attrs or store.attributes["format_version"] == 1:
        given = given.copy()
        given.attrs = {key: each for key, each in given.attrs.items() if key not in _FOR_READERS}
        if store.order is not None and not given.indexes["subject"].is_monotonic_increasing:
            given = given.sortby("subject")
    return given.identical(store.dataset())


def opened(result: StoreLike, kind: str) -> xr.Dataset:
    """Open a result of this kind, or take such a dataset as it is, even a selection."""
    dataset = result if isinstance(result, xr.Dataset) else open_store(result)
    if dataset.attrs.get("kind") != kind:
        raise BnspError(f"This needs a {kind}, but the kind here is {dataset.attrs.get('kind')!r}.")
    return dataset
