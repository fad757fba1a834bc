"""Which of an image's zeros are gaps, and which are values."""

from typing import Literal

import numpy as np

from bnsp_dask.arrays import Floats, Mask

Zeros = Literal["missing", "value", "by voxel"]

_LEAST_VALUES, _LEAST_SHARE = 5, 0.1  # that are not zero, to show how a voxel's values spread
_SIGNED = 0.02  # of the magnitudes on the rarer side; less is the ringing of an interpolation


def mark_gaps(values: Floats, zeros: Zeros) -> Floats:
    """Put NaN in place of the zeros that are gaps, in values on (subject, voxel)."""
    if zeros != "value" and (gaps := values == 0).any():
        if zeros == "by voxel":
            gaps[:, zeros_adjoin(values)] = False
        values[gaps] = np.nan
    return values


def has_spread(values: Floats) -> Mask:
    """Find the voxels with enough values other than zero to judge their zeros by."""
    return (np.abs(values) > 0).sum(axis=0) >= max(_LEAST_VALUES, _LEAST_SHARE * len(values))


def zeros_adjoin(values: Floats) -> Mask:
    """Find the voxels whose other values run up to their zeros, as in a clipped or probability map.

    If k zeros are the clipped tail of a voxel's values, the next k / 2 values are near zero too:
    within the sd of those that are not zero, or within two if that holds for most voxels with a
    zero. A signed map has no such floor, and any zero in it is a gap.
    """
    judged, distances = (
        (values == 0).any(axis=0) & has_spread(values),
        np.full(values.shape[1], np.inf),
    )
    above, below = np.fmax(values, 0).sum(dtype=float), -np.fmin(values, 0).sum(dtype=float)
    if min(above, below) > _SIGNED * max(above, below):
        return np.zeros_like(judged)
    for voxels in np.array_split(np.flatnonzero(judged), 1 + values.size // 2**22):
        sizes = np.abs(values[:, voxels].T)
        zeros, others = (sizes == 0).sum(axis=1), (sizes > 0).sum(axis=1)
        sizes[sizes == 0] = np.nan
        sizes.sort(axis=1)
        near = sizes[np.arange(len(voxels)), (np.minimum(zeros, others // 2) - 1) // 2]
        distances[voxels] = near / np.maximum(np.nanstd(sizes, axis=1), 1e-6 * near)
    mostly_adjoin = 2 * (distances <= 1).sum() > judged.sum()
    return distances <= (2 if mostly_adjoin else 1)
