"""From values on `voxel` to places in the image, and back."""

from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np
import xarray as xr

from bnsp_dask.errors import BnspError, listing, suggestion
from bnsp_dask.io.volumes import Grid, to_image


def grid_of(maps: xr.Dataset) -> Grid:
    if not maps.attrs.get("grid"):
        raise BnspError("This query needs images. Features and connectomes lie on no grid.")
    return Grid(**maps.attrs["grid"])


def voxel_index(maps: xr.Dataset | xr.DataArray) -> tuple[Any, ...]:
    return tuple(maps[axis].values for axis in "ijk")


def millimetres(dataset: xr.Dataset) -> Any:
    """The centres of the voxels or the regions, a row each."""
    return np.column_stack([dataset[axis].values for axis in "xyz"])


def at_point(maps: xr.Dataset, point: tuple[float, float, float]) -> xr.Dataset:
    inverse = np.linalg.inv(grid_of(maps).affine)
    if not np.isfinite(point).all():
        raise BnspError(f"x, y and z must be numbers in mm, not {_written(point)}.")
    wanted = np.floor(nib.affines.apply_affine(inverse, point) + 0.5)
    found = np.flatnonzero((np.column_stack(voxel_index(maps)) == wanted).all(axis=1))
    if len(found):
        return maps.isel(voxel=found[0])
    centres = millimetres(maps)
    distances = np.linalg.norm(centres - point, axis=1)
    raise BnspError(
        f"{_written(point)} mm is outside the mask. The nearest voxel is at "
        f"{_written(centres[distances.argmin()])}, {distances.min():.1f} mm away."
    )


def _written(point: Any) -> str:
    return f"({', '.join(f'{value:g}' for value in point)})"


def select_maps(maps: xr.Dataset, variable: str, labels: Mapping[str, Any]) -> xr.DataArray:
    known = [str(name) for name, own in maps.data_vars.items() if "voxel" in own.dims]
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


def dense_volume(values: xr.DataArray, grid: Grid) -> xr.DataArray:
    values = values.transpose(..., "voxel")
    fill = np.nan if values.dtype.kind == "f" else 0
    dense = np.full((*values.shape[:-1], *grid.shape), fill, values.dtype)
    dense[..., *voxel_index(values)] = values.values
    coords: dict[Any, Any] = {
        name: own.variable for name, own in values.coords.items() if "voxel" not in own.dims
    }
    affine = np.array(grid.affine)
    for axis, row in zip("xyz", affine, strict=False):
        # On an oblique grid, a position in mm depends on more than one index.
        if len(along := np.flatnonzero(np.abs(row[:3]) > 1e-6)) == 1:
            positions = row[along[0]] * np.arange(grid.shape[along[0]]) + row[3]
            coords[axis] = ("ijk"[along[0]], positions, {"units": "mm"})
    attrs = values.attrs | {"affine": grid.affine}
    return xr.DataArray(dense, coords, (*values.dims[:-1], *"ijk"), values.name, attrs)


def nifti_image(values: xr.DataArray, grid: Grid, fill: float | None) -> Any:
    for dim in values.dims:
        if dim != "voxel" and values.sizes[dim] > 1:
            raise BnspError(
                f"{values.name} has a map for each {dim}. Choose one with {dim}=..., "
                f"from {listing(values[dim].values)}."
            )
    if fill is None:
        fill = 1 if values.name == "qvalue" else 0
    return to_image(values.values.ravel(), voxel_index(values), grid, fill)
