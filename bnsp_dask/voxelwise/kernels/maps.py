"""Pooling and summarising many maps at once. They are in single precision, and lie side by side."""

import numpy as np
from numba import float32

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import kernel
from bnsp_dask.numerics.lanes import loader, store

MAPS_AT_ONCE = 64
_load = loader(MAPS_AT_ONCE, float32)


@kernel
def pool(
    starts: Integers, neighbours: Integers, heights: Floats, maps: Floats, out: Floats
) -> None:
    """Multiply maps on (voxel, map) by a sparse matrix. They come in whole `MAPS_AT_ONCE`."""
    zeros = np.zeros(MAPS_AT_ONCE, np.float32)
    for voxel in range(len(out)):
        for first in range(0, maps.shape[1], MAPS_AT_ONCE):
            total = _load(zeros, 0)
            for at in range(np.uint64(starts[voxel]), np.uint64(starts[voxel + 1])):
                total += heights[at] * _load(maps, (neighbours[at], first))
            store(out, (voxel, first), total)


@kernel
def summarise(
    own: Floats, pooled: Floats, weights: Floats, damping: Floats, columns: int, out: Floats
) -> None:
    """Square weighted sums of two maps, and give each one's peak, damped peak and two power sums.

    A voxel's row has the first column of every map, then the second, and so on. The weights are on
    (sum, 2, voxel), and `out` is on (sum, 4, map).
    """
    maps = np.uint64(out.shape[2])
    squares = np.zeros(maps, np.float32)
    for voxel in range(len(own)):
        for view in range(len(out)):
            a, b, factor = weights[view, 0, voxel], weights[view, 1, voxel], damping[voxel]
            for column in range(np.uint64(columns)):
                for number in range(maps):
                    at = column * maps + number
                    value = a * own[voxel, at] + b * pooled[voxel, at]
                    squares[number] += value * value
            for number in range(maps):
                out[view, 0, number] = max(squares[number], out[view, 0, number])
                out[view, 1, number] = max(squares[number] * factor, out[view, 1, number])
            for number in range(maps):
                fourth = squares[number] * squares[number]
                out[view, 2, number] += fourth
                out[view, 3, number] += fourth * fourth
                squares[number] = 0
