"""Threshold-free cluster enhancement (Smith and Nichols 2009), exactly, on any graph."""

import math

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import kernel


@kernel
def enhance(
    z: Floats, order: Integers, starts: Integers, neighbours: Integers, hubs: int, out: Floats
) -> None:
    """Give each voxel the integral up to its |z| of height² * sqrt(size of its cluster there).

    Voxels join in the `order` of falling |z|. Each stands for the cluster that it completes, which
    keeps its size until a lower voxel takes it in. Clusters are of one sign.

    Neighbours past the voxels are hubs. The first voxel of each sign to reach one stands for it.
    """
    voxels = len(z)
    side, root = np.zeros(voxels, np.int8), np.empty(voxels, np.int32)
    taken_by, size = np.full(voxels, -1, np.int32), np.ones(voxels, np.int32)
    first = np.full((hubs, 2), -1, np.int32)
    for voxel in order:
        sign = 1 if z[voxel] > 0 else -1
        root[voxel] = voxel
        for at in range(starts[voxel], starts[voxel + 1]):
            other = neighbours[at]
            if other >= voxels:
                hub = other - voxels, (sign + 1) // 2
                other = first[hub] = first[hub] if first[hub] >= 0 else voxel
            if side[other] == sign:
                while root[other] != other:
                    root[other] = root[root[other]]
                    other = root[other]
                if other != voxel:
                    root[other] = taken_by[other] = voxel
                    size[voxel] += size[other]
        side[voxel] = sign
    for voxel in order[::-1]:
        lower = taken_by[voxel]
        floor, below = (abs(z[lower]), out[lower]) if lower >= 0 else (0.0, 0.0)
        out[voxel] = below + math.sqrt(size[voxel]) * (abs(z[voxel]) ** 3 - floor**3) / 3
