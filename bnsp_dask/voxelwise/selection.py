"""Clusters of significant voxels, and selecting again from the stored q-values."""

import math

import numpy as np
import xarray as xr

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, StatisticalWarning, named, warn
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise.screening import LENIENT
from bnsp_dask.voxelwise.settings import VoxelwiseSettings
from bnsp_dask.voxelwise.variables import Attributes


def number_clusters(
    space: MappedSpace, significant: Mask, direction: Floats, settings: VoxelwiseSettings
) -> Integers:
    signs = np.where((direction < 0) & settings.split_signs, -1, 1) * significant
    least = space.least_cluster(settings.min_cluster)
    return space.number_clusters(signs, settings.connectivity, least)


def select_at(maps: xr.Dataset, fdr: float) -> dict[str, xr.DataArray]:
    """Give `significant` and `cluster` at another level, lazily."""
    attrs, space = Attributes.of(maps), space_of(maps)
    if attrs.pooling and attrs.pooling.scales is None:
        _check_permutations(attrs.pooling.permutations, fdr)
    elif attrs.pooling and fdr > max(LENIENT, attrs.fitted_fdr or attrs.settings.fdr):
        caution = (
            f"Terms with a q-value above {LENIENT} have no map. A fit at {fdr:g} may find more."
        )
        warn(StatisticalWarning(caution))
    changed = {"significant": maps["qvalue"] <= fdr}
    if isinstance(space, MappedSpace):
        changed["cluster"] = xr.apply_ufunc(
            lambda *one_term: number_clusters(space, one_term[0], one_term[1], attrs.settings),
            *(each.chunk(voxel=-1) for each in (changed["significant"], _directions(maps))),
            input_core_dims=[["voxel"], ["voxel"]],
            output_core_dims=[["voxel"]],
            vectorize=True,
            dask="parallelized",
            output_dtypes=[maps["cluster"].dtype],
        )
    return changed


def _check_permutations(count: int, fdr: float) -> None:
    """Check a level against format 1's q-values, which were counted on null maps."""
    if fdr < (least := 1 / (count + 1)):
        raise BnspError(
            f"With {count} permutations no q-value is below {least:.2g}, so nothing could be "
            f"selected at {fdr:g}. Fit again with {named('fdr', float(fdr))}."
        )
    if count < (wanted := math.ceil(10 / fdr)):
        caution = (
            f"These q-values rest on {count} permutations, where {fdr:g} needs {wanted}. A new fit "
            "may select more."
        )
        warn(StatisticalWarning(caution))


def _directions(maps: xr.Dataset) -> xr.DataArray:
    """Give the signs by which the fit split its clusters. Several levels have no one sign."""
    if "z_score" in maps:
        return maps["z_score"]
    if "term" not in maps.dims:
        columns = np.flatnonzero(maps["term_of"].values == maps["term"].item())
        signed = (
            maps["effect_mean"].isel(coefficient=columns[0]) if len(columns) == 1 else maps["pip"]
        )
        return signed.reset_coords(drop=True)
    terms = range(maps.sizes["term"])
    return xr.concat([_directions(maps.isel(term=number)) for number in terms], "term")
