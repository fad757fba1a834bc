"""Scoring voxels by their pooled evidence, and counting the scores of many maps."""

import math

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, kernel

BINS, _BIN = 4000, 0.01
# Smoothing bleeds past an effect's edge, so a voxel's score is at most this many times its z.
_Z_CAP = 1.5


@kernel
def count_scores(
    pooled: Floats, z: Floats, unit: float, null_maps: int, counts: Floats, first: Integers
) -> None:
    """Score each voxel of each map, and add the scores to histograms.

        score = min(|pooled| / unit, 1.5 * z . pooled / |pooled|)

    `pooled` and `z` are on (voxel, map, column), and `unit` is a null map's pooled size. The rows
    of `counts` are histograms: of all the maps' scores, of the first map's pooled sizes, and of
    the pooled sizes and the unpooled evidence of the next `null_maps`. `first` gets each voxel's
    bin in the first map.
    """
    voxels, maps, columns = z.shape
    for voxel in range(voxels):
        for number in range(maps):
            squares, along = 0.0, 0.0
            for column in range(columns):
                squares += pooled[voxel, number, column] ** 2
                along += pooled[voxel, number, column] * z[voxel, number, column]
            size = math.sqrt(squares)
            score = _bin(min(size / unit, _Z_CAP * along / max(size, 1e-12)))
            counts[0, score] += 1
            if number == 0:
                first[voxel] = score
                counts[1, _bin(size / unit)] += 1
            elif number <= null_maps:
                counts[2, _bin(size / unit)] += 1
                counts[3, _bin(_Z_CAP * abs(z[voxel, number, 0]))] += 1


@inline
def _bin(value: float) -> int:
    return int(min(value / _BIN, BINS - 1)) if value > 0 else 0
