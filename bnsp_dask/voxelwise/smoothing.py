"""Gaussian weights between voxels of the mask, by their distance in mm."""

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.errors import BnspError

_REACH = 2.01  # in sds
_MOST_WEIGHTS = 2e8


def voxel_size(affine: Floats) -> float:
    """The side of a cube of the voxel's volume."""
    return float(abs(np.linalg.det(np.asarray(affine)[:3, :3])) ** (1 / 3))


def neighbourhood(affine: Floats, sd: float, voxels: int) -> tuple[Integers, Floats]:
    """The steps to a voxel's neighbours, itself included, and their weights."""
    axes = np.asarray(affine)[:3, :3]
    reach = (_REACH * sd * np.linalg.norm(np.linalg.inv(axes), axis=1)).astype(int)
    if np.prod(2.0 * reach + 1) / 2 * max(voxels, 100) > _MOST_WEIGHTS:
        raise BnspError(
            f"Pooling {voxels:,} voxels over an sd of {sd:g} mm needs too much memory. "
            "Lower --smoothing, or use a smaller mask."
        )
    steps = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    distances = np.linalg.norm(steps @ axes.T, axis=1) / sd
    return steps[distances < _REACH], np.exp(-(distances[distances < _REACH] ** 2) / 2)


def smoother(index: Integers, affine: Floats, sd: float) -> sparse.csr_array:
    """For voxels at `index`, on (voxel, axis). Independent values keep their variance."""
    steps, weights = neighbourhood(affine, sd, len(index))
    margin = np.abs(steps).max(axis=0)
    index = index - index.min(axis=0) + margin
    numbers = np.full(index.max(axis=0) + margin + 1, -1, np.int32)
    numbers[*index.T] = np.arange(len(index))
    neighbours = np.stack([numbers[*(index + step).T] for step in steps], axis=1)
    inside = neighbours >= 0
    own = np.where(inside, weights.astype(np.float32), 0)
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    starts = np.concatenate([[0], np.cumsum(inside.sum(axis=1))]).astype(np.int32)
    return sparse.csr_array((own[inside], neighbours[inside], starts), shape=(len(index),) * 2)
