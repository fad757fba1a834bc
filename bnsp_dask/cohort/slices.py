"""A cohort that was sliced in xarray, as the subjects and voxels of its store that it has.

Workers read the store and never the object, so the object must hold just what is stored.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError
from bnsp_dask.spaces import space_of
from bnsp_dask.storage.opening import Published, StoreLike, open_whole, store_behind

_CHANGED = (
    "This dataset is not a stored cohort, nor a slice of one by subject or by voxel. Pass what "
    "open_store returns, or its .sel or .isel. To analyse changed values, ingest them first."
)


def open_slice(
    given: StoreLike, kinds: Sequence[str]
) -> tuple[Published, pd.Index | None, Integers | None]:
    """Open a cohort's store, and give the chosen subjects' ids and voxels' places; None for all."""
    if not isinstance(given, xr.Dataset):
        return open_whole(given, *kinds), None, None
    if "source" not in given.encoding:
        raise BnspError(_CHANGED)
    store = open_whole(store_behind(given).location.url, *kinds)
    whole = store.dataset()
    name = space_of(whole).values.name
    if name not in given or given[name].dims != whole[name].dims or not given[name].size:
        raise BnspError(_CHANGED)
    places = {dim: _places(given, whole, str(dim)) for dim in whole[name].dims}
    moved = {dim: at for dim, at in places.items() if not _is_all(at, whole.sizes[dim])}
    if "edge" in moved or ("node" in given.dims and given.sizes["node"] != whole.sizes["node"]):
        raise BnspError(
            "A connectome cohort can be sliced only by subject. To fit some regions, ingest those."
        )
    if not given[name].variable.equals(whole[name].isel(moved).variable):
        raise BnspError(_CHANGED)
    subjects = given.indexes["subject"] if "subject" in moved else None
    voxels = np.sort(moved["voxel"]) if "voxel" in moved else None
    return (
        store,
        subjects,
        None if voxels is None or len(voxels) == whole.sizes["voxel"] else voxels,
    )


def _places(given: xr.Dataset, whole: xr.Dataset, dim: str) -> Integers:
    """Find a slice's points in the store, by all their coordinates."""
    names = [name for name, labels in whole.coords.items() if labels.dims == (dim,)]
    if not all(name in given.coords for name in names):
        raise BnspError(_CHANGED)
    ours, stored = (
        pd.MultiIndex.from_arrays([each[name].values for name in names]) for each in (given, whole)
    )
    if ours.has_duplicates:
        raise BnspError(f"This slice has a {dim} more than once. Each can be fitted only once.")
    if ((places := stored.get_indexer(ours)) < 0).any():
        raise BnspError(_CHANGED)
    return places


def _is_all(places: Integers, size: int) -> bool:
    return np.array_equal(places, np.arange(size))


def read_points(store: Published, name: str, voxels: Integers | None, points: slice) -> Floats:
    """Read all subjects' values at some of the chosen `voxels`, a stored chunk at a time."""
    if voxels is None:
        return store.read(name, np.s_[:, points])
    width = store.array(name).chunks[1]
    chunks, within = np.divmod(voxels[points], width)
    return np.hstack(
        [
            store.read(name, np.s_[:, at * width : (at + 1) * width])[:, within[chunks == at]]
            for at in np.unique(chunks).tolist()
        ]
    )
