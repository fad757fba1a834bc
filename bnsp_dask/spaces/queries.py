"""What the spaces' queries share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.io.names import select_columns
from bnsp_dask.options import split_names


class RegionQueries:
    """The queries of any space that an atlas can label."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    def in_region(self, regions: str | Sequence[str]) -> xr.Dataset:
        """Select the voxels or vertices of some regions of the atlas.

        Parameters
        ----------
        regions : str or list of str
            Their names; * is a wildcard.

        Returns
        -------
        xarray.Dataset
            With only those on the dimension ``voxel``.

        Examples
        --------
        >>> import nibabel as nib
        >>> import numpy as np
        >>> import pandas as pd
        >>> import bnsp_dask as bnsp
        >>> people = pd.DataFrame({"participant_id": ["01"], "age": [30]})
        >>> image = nib.Nifti1Image(np.arange(1.0, 9).reshape(2, 2, 2), np.eye(4))
        >>> cohort = bnsp.ingest_images({"01": image}, people, "cube.zarr", atlas=image)
        >>> cohort.bnsp.in_region("2,7").value.values.tolist()
        [[2.0, 7.0]]
        """
        if "region" not in self._dataset.coords:
            raise BnspError(f"There are no regions. Ingest the cohort with {named('atlas')}.")
        known = sorted(set(names := self._dataset["region"].values))
        asked: Any = [regions] if regions in known else split_names(regions)
        chosen = select_columns(known, asked, "The atlas has no region")
        return self._dataset.isel(voxel=np.isin(names, chosen))


def one_map(
    maps: xr.Dataset, variable: str, labels: Mapping[str, Any], fill: float | None
) -> tuple[Floats, float]:
    """Give the values of one map, and what goes where the space has no point."""
    values = select_maps(maps, variable, labels)
    for dim in values.dims:
        if dim != "voxel" and values.sizes[dim] > 1:
            raise BnspError(
                f"{variable} has a map for each {dim}. Choose one with {dim}=..., "
                f"from {listing(values[dim].values)}."
            )
    inside = values.values.ravel()
    if fill is None:
        return inside, float(variable == "qvalue" or variable.startswith("familywise_p"))
    return np.nan_to_num(inside, nan=fill), fill


def select_maps(maps: xr.Dataset, variable: str, labels: Mapping[str, Any]) -> xr.DataArray:
    known = [str(name) for name, values in maps.data_vars.items() if "voxel" in values.dims]
    if variable not in known:
        raise BnspError(f"There is no map {variable!r}. {suggestion(variable, known)}")
    values = maps[variable]
    for dim, label in labels.items():
        if dim not in values.dims:
            raise BnspError(f"{variable} is on {listing(values.dims)}, and not on {dim}.")
        for each in np.atleast_1d(label).tolist():
            if each not in values[dim].values:
                choices = suggestion(str(each), map(str, values[dim].values))
                raise BnspError(f"The result has no {dim} {each!r}. {choices}")
    return values.sel(labels)
