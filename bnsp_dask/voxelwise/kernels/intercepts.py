"""Random intercepts for families and people, with ratios and gaps of each voxel's own.

`design/dependence.py` defines V. With w a person's sum of squared loadings m, and s their sum of
m * value, both V's inverse and its determinant follow from

    k = 1 / (1 + person ratio * w),    W = sum of k w,    S = sum of k s    (over a family's people)

Voxels lie along the last axis, and so fill the processor's vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.numerics.jit import kernel

_PER_LOG = 24  # people's factors are multiplied, and only each so many need a logarithm


class Runs(NamedTuple):
    """Rows in the order of their families and people, and where each of those starts."""

    rows: Integers
    person_start: Integers  # (person + 1), in `rows`
    family_start: Integers  # (family + 1), in the people


@kernel
def sum_by_person(
    values: Floats, present: Mask, loadings: Floats, runs: Runs, sums: Floats, sizes: Floats
) -> None:
    """Add up s and w, on (person, voxel). The values are zero where they are not `present`."""
    for person in range(len(runs.person_start) - 1):
        for row in runs.rows[runs.person_start[person] : runs.person_start[person + 1]]:
            loading = loadings[row]
            for voxel in range(values.shape[1]):
                sums[person, voxel] += loading * values[row, voxel]
                sizes[person, voxel] += loading * loading * present[row, voxel]


@kernel
def remove_intercepts(
    values: Floats,
    present: Mask,
    loadings: Floats,
    runs: Runs,
    sums: Floats,
    sizes: Floats,
    ratios: Floats,
) -> None:
    """Multiply each voxel's values by V's inverse, which takes away the predicted intercepts."""
    voxels = values.shape[1]
    family_effect, weight, effect = np.zeros(voxels), np.zeros(voxels), np.zeros(voxels)
    for family in range(len(runs.family_start) - 1):
        people = range(runs.family_start[family], runs.family_start[family + 1])
        for voxel in range(voxels):
            family_effect[voxel] = weight[voxel] = 0.0
        for person in people:
            for voxel in range(voxels):
                kept = 1 / (1 + ratios[1, voxel] * sizes[person, voxel])
                family_effect[voxel] += kept * sums[person, voxel]
                weight[voxel] += kept * sizes[person, voxel]
        for voxel in range(voxels):
            family_effect[voxel] *= ratios[0, voxel] / (1 + ratios[0, voxel] * weight[voxel])
        for person in people:
            for voxel in range(voxels):
                both = family_effect[voxel] + ratios[1, voxel] * sums[person, voxel]
                effect[voxel] = both / (1 + ratios[1, voxel] * sizes[person, voxel])
            for row in runs.rows[runs.person_start[person] : runs.person_start[person + 1]]:
                loading = loadings[row]
                for voxel in range(voxels):
                    values[row, voxel] -= loading * effect[voxel] * present[row, voxel]


@kernel
def add_likelihood_parts(
    runs: Runs, sums: Floats, sizes: Floats, ratios: Floats, absorbed: Floats, log_size: Floats
) -> None:
    """Add r'r - r' V^-1 r to `absorbed`, and the log of V's determinant to `log_size`."""
    voxels, factors = sums.shape[1], 0
    total, weight, product = np.zeros(voxels), np.zeros(voxels), np.ones(voxels)
    for family in range(len(runs.family_start) - 1):
        for person in range(runs.family_start[family], runs.family_start[family + 1]):
            for voxel in range(voxels):
                growth = 1 + ratios[1, voxel] * sizes[person, voxel]
                kept = 1 / growth
                absorbed[voxel] += ratios[1, voxel] * kept * sums[person, voxel] ** 2
                total[voxel] += kept * sums[person, voxel]
                weight[voxel] += kept * sizes[person, voxel]
                product[voxel] *= growth
            factors += 1
            if factors % _PER_LOG == 0:
                for voxel in range(voxels):
                    log_size[voxel] += math.log(product[voxel])
                    product[voxel] = 1.0
        for voxel in range(voxels):
            growth = 1 + ratios[0, voxel] * weight[voxel]
            absorbed[voxel] += ratios[0, voxel] * total[voxel] ** 2 / growth
            product[voxel] *= growth
            total[voxel] = weight[voxel] = 0.0
    for voxel in range(voxels):
        log_size[voxel] += math.log(product[voxel])
