"""Reading a cohort's values for a fit, and measuring its scans' noise on them."""

from dataclasses import dataclass

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.cohort.slices import read_points
from bnsp_dask.design.noise import MOST_POINTS, noise_levels, unit_residuals
from bnsp_dask.design.robust import wild_values
from bnsp_dask.spaces.zeros import Zeros, mark_gaps
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import chunk_count, chunk_slice
from bnsp_dask.voxelwise.sums import Regressors

_SAMPLED_BLOCKS = 8
_MOST_SAMPLED = 2**23  # values, so that a large cohort's sample has fewer voxels


@dataclass(frozen=True)
class CohortValues:
    """A cohort's values, for the subjects in a fit."""

    store: Published
    name: str  # of its variable
    used: Mask
    voxels: int
    zeros: Zeros
    checked: Mask  # of those subjects: whose noise and wild values count against them
    selection: Integers | None = None  # the voxels' places in the store, unless they are all

    @property
    def blocks(self) -> int:
        return chunk_count("voxel", self.voxels)

    def some_blocks(self, most: int) -> list[int]:
        """Choose blocks that are spread evenly over the voxels."""
        return np.unique(((np.arange(most) + 0.5) * self.blocks / most).astype(int)).tolist()

    def as_stored(self, block: int) -> Floats:
        values = read_points(self.store, self.name, self.selection, chunk_slice("voxel", block))
        values = values.astype(np.float32, copy=False)  # edges are stored in double precision
        return values if self.used.all() else values[self.used]

    def whole(self, block: int) -> Floats:
        """Read a block, with NaN for all that is missing."""
        return self.cleaned(block)[0]

    def cleaned(self, block: int) -> tuple[Floats, Integers]:
        """Read a block without its gaps and wild values, and count each subject's wild ones."""
        values = mark_gaps(self.as_stored(block), self.zeros)
        counts = np.zeros(len(values), int)
        if self.checked.any():
            (subjects, voxels), _ = wild_values(values)
            chosen = self.checked[subjects]
            values[subjects[chosen], voxels[chosen]] = np.nan
            np.add.at(counts, subjects[chosen], 1)
        return values, counts


def measure_noise(cohort: CohortValues, regressors: Regressors) -> Floats:
    """Give the scans' noise levels, on a sample of the voxels.

    Noise is what the adjustment and the terms leave. Of many terms, the leading ones will do.
    """
    blocks, subjects = cohort.some_blocks(_SAMPLED_BLOCKS), len(regressors.matrix)
    each = min(MOST_POINTS, max(_MOST_SAMPLED // subjects, 256)) // len(blocks)
    parts = []
    for values in map(cohort.whole, blocks):
        usable = np.flatnonzero(np.isnan(values).mean(axis=0) < 0.5)
        parts.append(values[:, usable[:: -(-len(usable) // each) or 1]])
    values = np.hstack(parts)
    basis = regressors.basis
    if regressors.of_mean:
        basis = np.column_stack([np.full(subjects, subjects**-0.5), basis])
    residuals = unit_residuals(values, ~np.isnan(values), np.ones(subjects), basis)
    explained = np.square(regressors.columns.T @ residuals).sum(axis=1)
    leading = np.argsort(-explained, kind="stable")[: (subjects - regressors.nuisance) // 3]
    if regressors.of_mean:
        leading = leading[:0]
    covariates = np.column_stack([basis[:, 1:], regressors.columns[:, leading]])
    return np.where(cohort.checked, noise_levels(values, covariates), 1)
