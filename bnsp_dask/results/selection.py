"""Selection at another false discovery level, from the stored q-values."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from bnsp_dask.errors import BnspError
from bnsp_dask.results.volumes import voxel_index
from bnsp_dask.voxelwise.clusters import label_clusters, sides_of
from bnsp_dask.voxelwise.pooling import permutation_count

logger = logging.getLogger(__name__)


def select_at(result: xr.Dataset, fdr: float) -> xr.Dataset:
    if not 0 < fdr < 1:
        raise BnspError(f"fdr is {fdr!r}, but should lie between 0 and 1.")
    if result.attrs["kind"] == "network result":
        changed = {"edge_selected": result["edge_qvalue"] <= fdr}
    else:
        _check_permutations(result.attrs["pooling"], fdr)
        changed = {"significant": result["qvalue"] <= fdr}
        if result.attrs["grid"]:
            changed["cluster"] = _clusters(result, changed["significant"])
    settings = result.attrs["settings"]
    return result.assign(
        {name: result[name].copy(data=own.data) for name, own in changed.items()}
    ).assign_attrs(
        settings=settings | {"fdr": float(fdr)},
        fitted_fdr=result.attrs.get("fitted_fdr", settings["fdr"]),
    )


def _check_permutations(pooling: dict[str, Any] | None, fdr: float) -> None:
    if pooling is None:
        return
    count = pooling["permutations"]
    if fdr < (least := 1 / (count + 1)):
        raise BnspError(
            f"With {count} permutations no q-value is below {least:.2g}, so nothing could be "
            f"selected at {fdr:g}. Fit again with --fdr {fdr:g}, which permutes more."
        )
    if count < (wanted := permutation_count(fdr)):
        logger.warning(
            "Note: these q-values rest on %d permutations. A fit at %g would use %d, and may "
            "select a little more.",
            *(count, fdr, wanted),
        )


def _directions(maps: xr.Dataset) -> xr.DataArray:
    """The signs by which the fit split its clusters. Several levels have no one sign."""
    if "z_score" in maps:
        return maps["z_score"]
    if "term" not in maps.dims:
        own = np.flatnonzero(maps["term_of"].values == maps["term"].item())
        signed = maps["effect_mean"].isel(coefficient=own[0]) if len(own) == 1 else maps["pip"]
        return signed.reset_coords(drop=True)
    terms = range(maps.sizes["term"])
    return xr.concat([_directions(maps.isel(term=number)) for number in terms], "term")


def _clusters(maps: xr.Dataset, significant: xr.DataArray) -> xr.DataArray:
    settings, index = maps.attrs["settings"], np.column_stack(voxel_index(maps))

    def label(chosen: Any, direction: Any) -> Any:
        sides = sides_of(chosen, direction, settings["split_signs"])
        return label_clusters(index, sides, settings["connectivity"], settings["min_cluster"])

    return xr.apply_ufunc(
        label,
        *(own.chunk(voxel=-1) for own in (significant, _directions(maps))),
        input_core_dims=[["voxel"], ["voxel"]],
        output_core_dims=[["voxel"]],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[maps["cluster"].dtype],
    )
