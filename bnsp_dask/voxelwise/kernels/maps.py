"""Pooling and summarising many maps at once. They are in single precision, and lie side by side."""

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import kernel


@kernel
def pool(
    starts: Integers, neighbours: Integers, heights: Floats, maps: Floats, out: Floats
) -> None:
    """Multiply maps on (voxel, map) by a sparse matrix, several times as fast as SciPy does."""
    for voxel in range(len(maps)):
        total, at, stop = out[voxel], starts[voxel], starts[voxel + 1]
        for number in range(len(total)):
            total[number] = 0
        while at + 4 <= stop:  # four at a time, or storing the total would set the pace
            a, b = maps[neighbours[at]], maps[neighbours[at + 1]]
            c, d = maps[neighbours[at + 2]], maps[neighbours[at + 3]]
            of_a, of_b, of_c, of_d = heights[at], heights[at + 1], heights[at + 2], heights[at + 3]
            for number in range(len(total)):
                total[number] += (
                    of_a * a[number] + of_b * b[number] + of_c * c[number] + of_d * d[number]
                )
            at += 4
        for rest in range(at, stop):
            a, of_a = maps[neighbours[rest]], heights[rest]
            for number in range(len(total)):
                total[number] += of_a * a[number]


@kernel
def summarise(
    own: Floats, pooled: Floats, of_own: Floats, of_pooled: Floats, damping: Floats, out: Floats
) -> None:
    """Square a weighted sum of two maps, and give its peak, its damped peak and two power sums.

    The maps are on (voxel, column, map), the weights on (voxel), and `out` is on (4, map).
    """
    voxels, columns, maps = own.shape
    squares, largest, largest_damped = np.zeros(maps, np.float32), out[0], out[1]
    fourths, eighths = out[2], out[3]
    for voxel in range(voxels):
        a, b, factor = of_own[voxel], of_pooled[voxel], damping[voxel]
        for column in range(columns):
            first, second = own[voxel, column], pooled[voxel, column]
            for number in range(maps):
                value = a * first[number] + b * second[number]
                squares[number] += value * value
        for number in range(maps):
            largest[number] = max(squares[number], largest[number])
            largest_damped[number] = max(squares[number] * factor, largest_damped[number])
        for number in range(maps):
            fourth = squares[number] * squares[number]
            fourths[number] += fourth
            eighths[number] += fourth * fourth
            squares[number] = 0
