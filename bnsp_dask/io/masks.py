"""The voxels that a mask keeps."""

import logging

import numpy as np
from scipy.ndimage import affine_transform

from bnsp_dask.arrays import Mask
from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.volumes import Grid, Volume, reoriented

logger = logging.getLogger(__name__)


def voxels_inside(mask: Volume, threshold: float | None, grid: Grid) -> Mask:
    """Find the grid's voxels whose nearest voxel of the mask is inside it. NaN is outside."""
    mask = reoriented(mask, grid)
    inside = _binary(mask) if threshold is None else mask.values > threshold
    if not inside.any():
        above = "" if threshold is None else f" above {named('mask_threshold', threshold)}"
        raise BnspError(f"The mask is empty{above}.")
    if mask.grid.matches(grid):
        return inside
    to_mask = np.linalg.solve(mask.grid.affine, grid.affine)
    inside = affine_transform(
        inside, to_mask, output_shape=grid.shape, order=0, mode="grid-constant"
    )
    grids = f"The mask has {mask.grid}, and the images have {grid}."
    if not inside.any():
        raise BnspError(f"{grids} It covers none of their voxels. Is it in their space?")
    logger.warning(
        "%s It is taken to be in their space, and keeps %d of their voxels, by its nearest voxel.",
        grids,
        inside.sum(),
    )
    return inside


def _binary(mask: Volume) -> Mask:
    """Where a mask is not zero, if it has only one other value."""
    inside = np.abs(mask.values) > 0
    values = mask.values[inside]
    if not np.allclose(values, values[:1], rtol=1e-5, atol=0):  # MINC scales each slice apart
        whole = np.array_equal(values, values.round())
        raise BnspError(
            f"The mask is not binary: it has {len(np.unique(values)):,} values other than zero, "
            f"from {values.min():g} to {values.max():g}. Say above which a voxel is inside, as in "
            f"{named('mask_threshold', 0 if whole else 0.5)}."
        )
    return inside
