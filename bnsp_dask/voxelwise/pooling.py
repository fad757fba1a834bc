"""Q-values from evidence pooled over neighbouring voxels, calibrated by permutation."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.voxelwise.evidence import (
    ReadBlocks,
    correlate,
    residualised,
    whitened,
    with_permutations,
    z_scores,
)
from bnsp_dask.voxelwise.kernels.thresholds import BINS, count_scores
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.sums import Regressors

MAPS_AT_ONCE = 104


def permutation_count(fdr: float) -> int:
    """How many permutations a level needs: no q-value is below one over the number of maps."""
    return max(100, math.ceil(10 / fdr))


def nuisance_basis(regressors: Regressors, term: int, others: Sequence[int]) -> Floats:
    """Make a basis of the adjustment and `others`; empty if they leave nothing of the term."""
    basis, columns = regressors.basis, regressors.columns[:, regressors.of_term(term)]
    for other in (each for each in others if each != term):
        wider = np.column_stack(
            [basis, residualised(regressors.columns[:, regressors.of_term(other)], basis)]
        )
        if np.linalg.svd(columns - wider @ (wider.T @ columns), compute_uv=False)[-1] < 1e-4:
            return np.empty((len(basis), 0))
        basis = wider
    return basis


class ThresholdCounts:
    """How often scores pass each threshold, in the observed map and in all the maps."""

    def __init__(self, smoother: sparse.csr_array) -> None:
        self._smoother, self._maps = smoother, 0
        self._scores = np.zeros(BINS)

    def add(self, z: Floats) -> None:
        """Count maps on (voxel, map, column). The very first map must be the observed one."""
        pooled = (self._smoother @ z.reshape(len(z), -1)).reshape(z.shape)
        if self._maps == 0:
            squares = np.einsum("vmc,vmc->m", pooled, pooled)[1:].mean(dtype=float)
            self._unit = max(math.sqrt(squares / z[:, 0].size), 1e-12)
        # Pooled sizes and unpooled evidence only enter a correction, so a few maps will do.
        null_maps = min(z.shape[1] - 1, 32)
        counts, first = np.zeros((4, BINS)), np.zeros(len(z), int)
        count_scores(pooled, z, self._unit, null_maps, counts, first)
        scores, first_pooled, self._pooled, self._unpooled = _passing(counts)
        if self._maps == 0:
            self._observed, self._observed_pooled = first, first_pooled
            single = z.shape[2] == 1
            self.observed_z = z[:, 0, 0].copy() if single else np.linalg.norm(z[:, 0], axis=1)
        self._maps += z.shape[1]
        self._scores += scores
        self._pooled /= null_maps

    def qvalues(self) -> Floats:
        """Each voxel's q-value: the least false discovery rate of a threshold that it passes.

            rate = (far + beside) / selected

        False voxels far from any effect are as many as in a permuted map. Those beside one need
        only their own z to pass, by chance.
        """
        selected = _passing(np.bincount(self._observed, minlength=BINS))
        halfway = np.arange(BINS) // 2
        far = self._scores / self._maps
        touched = (self._observed_pooled - self._pooled)[halfway]
        chance = self._unpooled / self._unpooled[0] / 2
        beside = np.maximum(touched - selected, 0) * chance / (1 - chance)
        rates = np.minimum((far + beside) / np.maximum(selected, 1), 1)
        return np.minimum.accumulate(rates)[self._observed]


def _slabs(values: Floats) -> list[Floats]:
    """Split values into views of so few voxels that what is computed stays in the cache."""
    return [values[start : start + 1024] for start in range(0, len(values), 1024)]


def _passing(counts: Floats | Integers) -> Floats:
    return np.cumsum(counts[..., ::-1], axis=-1, dtype=float)[..., ::-1]


def pool_evidence(
    regressors: Regressors,
    screened: Screened,
    term: int,
    read_blocks: ReadBlocks,
    smoother: sparse.csr_array,
    permutations: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Test a term's pooled map by permutation, and give each voxel's q-value and its own z.

    A term that those held fixed determine gets q-values of 1, and z-scores of 0.
    """
    regressors, inverse_noise = whitened(regressors, screened.inverse_noise), screened.inverse_noise
    basis = nuisance_basis(regressors, term, screened.held_fixed.tolist())
    if basis.shape[1] == 0:
        return np.ones(smoother.shape[0]), np.zeros(smoother.shape[0])
    columns = regressors.columns[:, regressors.of_term(term)]
    maps = with_permutations(columns, basis, permutations, rng)
    counts, (subjects, count, width) = ThresholdCounts(smoother), maps.shape
    batches = min(math.ceil(count * width / MAPS_AT_ONCE), count // 16)
    for batch in np.array_split(maps, batches, axis=1):
        cross, dof = correlate(read_blocks(), inverse_noise, basis, batch.reshape(subjects, -1))
        z = cross.reshape(len(dof), -1, width)
        for slab, slab_dof in zip(_slabs(z), _slabs(dof), strict=True):
            slab[:] = z_scores(slab, slab_dof)
        counts.add(z)
    return counts.qvalues(), counts.observed_z
