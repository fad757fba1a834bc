"""Which of an image's zeros are gaps, and which are values."""

from typing import Literal

import numpy as np

from bnsp_dask.arrays import Floats, Mask

Zeros = Literal["missing", "value", "by voxel"]

_LEAST_VALUES, _LEAST_SHARE = 5, 0.1  # that are not zero, to show how a voxel's values spread
_RINGING = 0.2  # sds past zero, which interpolating a clipped map can bring
_SIGNED = 0.25  # the share of voxels with both signs that makes a map signed
_APPROACH = 0.33  # in a clipped map, a voxel's least value is typically under this of its quartile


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


def are_counts(values: Floats) -> bool:
    """Whether the values are small whole numbers, as in lesion maps, so that zeros may be data."""
    known = values[np.abs(values) > 0]
    return bool(len(known) and (known == known.round()).all() and np.median(np.abs(known)) < 100)


def zeros_adjoin(values: Floats) -> Mask:
    """Find the voxels whose other values run up to their zeros, as in a clipped or probability map.

    If k zeros are the clipped tail of a voxel's values, the next k / 2 values are near zero too:
    within the sd of those that are not zero, or within two if that holds for most voxels with a
    zero. No zero adjoins in a signed map, or in one whose values stop short of zero.
    """
    judged = np.flatnonzero((values == 0).any(axis=0) & has_spread(values))
    adjoin = np.zeros(values.shape[1], bool)
    if len(judged):
        parts = np.array_split(judged, 1 + len(judged) * len(values) // 2**22)
        distance, approach, signed = np.hstack([_near_zero(values[:, each].T) for each in parts])
        close = (distance <= 1) & (signed == 0)
        if close.any() and signed.mean() < _SIGNED and np.median(approach[close]) < _APPROACH:
            adjoin[judged] = (distance <= (2 if close.mean() > 0.5 else 1)) & (signed == 0)
    return adjoin


def _near_zero(values: Floats) -> Floats:
    """Describe each voxel's values near zero, from rows with a zero and some other values.

    Gives the distance of the next k / 2 in sds, the least over the lower quartile, and whether
    there are values of both signs.
    """
    sizes, rows = np.abs(values), np.arange(len(values))
    zeros, others = (sizes == 0).sum(axis=1), (sizes > 0).sum(axis=1)
    sizes[sizes == 0] = np.nan
    sizes.sort(axis=1)
    near = sizes[rows, (np.minimum(zeros, others // 2) - 1) // 2]
    low, high = (sizes[rows, (level * (others - 1)).round().astype(int)] for level in (0.25, 0.9))
    sd = np.maximum(np.nanstd(np.minimum(sizes, 2 * high[:, None]), axis=1), 1e-6 * near)
    rarer_side = np.minimum(np.fmax.reduce(values, axis=1), -np.fmin.reduce(values, axis=1))
    return np.array([near / sd, sizes[:, 0] / low, rarer_side > _RINGING * sd])
