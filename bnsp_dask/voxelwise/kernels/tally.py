"""Weighted sums along a chain, with Monte Carlo errors from batch means."""

import math
from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.lanes import Lanes, add_to, aligned_zeros
from bnsp_dask.voxelwise.kernels.conditionals import Conditionals
from bnsp_dask.voxelwise.kernels.problem import Averages
from bnsp_dask.voxelwise.kernels.swept import load

# Rows of Tally.sums, after one for each chain's open batch. The last two multiply a batch's sum
# by itself and by the batch's total importance.
INCLUSION, SECOND_INCLUSION, MEAN, MEAN_SQUARE, BATCH_SQUARED, BATCH_BY_TOTAL = range(2, 8)
# Entries of Tally.totals: sums of importance, and a count.
TOTAL, SECOND_TOTAL, TOTAL_SQUARED, BATCHES = range(4)


class Tally(NamedTuple):
    """One voxel's running sums, laid out by the constants above."""

    sums: Floats  # (8, padded column)
    totals: Floats


@jit
def new_tally(padded: int) -> Tally:
    return Tally(aligned_zeros((8, padded)), np.zeros(4))


@inline
def clear(tally: Tally) -> None:
    for row in range(len(tally.sums)):
        for column in range(tally.sums.shape[1]):
            tally.sums[row, column] = 0.0
    for entry in range(len(tally.totals)):
        tally.totals[entry] = 0.0


@inline
def count(
    tally: Tally, conditionals: Conditionals, chain: int, start: int, included: Lanes
) -> None:
    """Add a state to one vector of columns. `included` is its importance times P(in)."""
    add_to(tally.sums, (chain, start), included)
    add_to(tally.sums, (MEAN, start), included * load(conditionals.mean, start))
    add_to(tally.sums, (MEAN_SQUARE, start), included * load(conditionals.mean_square, start))


@inline
def close_batch(tally: Tally, chain: int, importance: float, second: int) -> None:
    """Add a chain's open batch, whose states' total is `importance`, to the sums.

    `second` is 1 if the batch is of the second chain, or of the second half of the only one.
    """
    for column in range(tally.sums.shape[1]):
        batch = tally.sums[chain, column]
        tally.sums[INCLUSION, column] += batch
        tally.sums[SECOND_INCLUSION, column] += batch * second
        tally.sums[BATCH_SQUARED, column] += batch * batch
        tally.sums[BATCH_BY_TOTAL, column] += batch * importance
        tally.sums[chain, column] = 0.0
    tally.totals[TOTAL] += importance
    tally.totals[SECOND_TOTAL] += importance * second
    tally.totals[TOTAL_SQUARED] += importance * importance
    tally.totals[BATCHES] += 1


@inline
def write_averages(tally: Tally, out: Averages, voxel: int) -> float:
    """Write the averages so far, and return the largest error of an inclusion probability."""
    importance, batches, largest = tally.totals[TOTAL], tally.totals[BATCHES], 0.0
    for column in range(out.inclusion.shape[1]):
        inclusion = tally.sums[INCLUSION, column] / importance
        scatter = (
            tally.sums[BATCH_SQUARED, column]
            - 2 * inclusion * tally.sums[BATCH_BY_TOTAL, column]
            + inclusion * inclusion * tally.totals[TOTAL_SQUARED]
        )
        error = math.sqrt(max(scatter, 0.0) * batches / (batches - 1)) / importance
        # Batch means miss a chain that is stuck; a gap too wide to be chance gives it away.
        gap = abs(tally.sums[SECOND_INCLUSION, column] / tally.totals[SECOND_TOTAL] - inclusion)
        error = gap if gap > 3 * error else error
        if not math.isfinite(gap):  # a chain has yet to see a state that counts
            error = 1.0
        out.inclusion[voxel, column] = inclusion
        out.mean[voxel, column] = tally.sums[MEAN, column] / importance
        out.mean_square[voxel, column] = tally.sums[MEAN_SQUARE, column] / importance
        out.inclusion_error[voxel, column] = error
        largest = max(largest, error)
    return largest
