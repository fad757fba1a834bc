"""Q-values from evidence pooled over neighbouring voxels, calibrated by null maps."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.voxelwise.covariance import Covariance
from bnsp_dask.voxelwise.evidence import (
    LEAST_TO_FLIP,
    ReadBlocks,
    families_behind,
    transformed,
)
from bnsp_dask.voxelwise.flipping import ScoreTest
from bnsp_dask.voxelwise.kernels.thresholds import BINS, count_scores
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.sums import Regressors

MAPS_AT_ONCE = 104
_LEAST_UNPOOLED = 500


def permutation_count(fdr: float, pooled: bool = True) -> int:
    """How many null maps a level needs: no q-value is below one over the number of maps.

    A table's few features give few null scores a map, and so it takes more maps.
    """
    return max(100 if pooled else _LEAST_UNPOOLED, math.ceil(10 / fdr))


def nuisance_basis(regressors: Regressors, term: int, others: Sequence[int]) -> Floats | None:
    """Make a basis of the adjustment and `others`; None if they leave nothing of the term."""
    basis, columns = regressors.basis, regressors.columns[:, regressors.of_term(term)]
    for other in dict.fromkeys(each for each in others if each != term):
        added = regressors.columns[:, regressors.of_term(other)]
        axes, sizes, _ = np.linalg.svd(added - basis @ (basis.T @ added), full_matrices=False)
        wider = np.column_stack([basis, axes[:, sizes > 1e-6]])
        if np.linalg.svd(columns - wider @ (wider.T @ columns), compute_uv=False)[-1] < 1e-4:
            return None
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
        if self._smoother.nnz == self._smoother.shape[0]:  # no voxel has a neighbour
            beside[:] = 0
        rates = np.minimum((far + beside) / np.maximum(selected, 1), 1)
        return np.minimum.accumulate(rates)[self._observed]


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
    ratios: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Test a term's pooled map against null maps, and give each voxel's q-value and its own z.

    An interaction's parents are held fixed, with the screened terms. A term that those determine
    gets q-values of 1, and z-scores of 0. Dependent scans need their `ratios`, on (2, voxel).
    """
    voxels, inverse_noise, nesting = smoother.shape[0], screened.inverse_noise, regressors.nesting
    shuffled = not nesting.is_dependent and families_behind(regressors)[term] < LEAST_TO_FLIP
    regressors = transformed(regressors, lambda columns: columns * inverse_noise[:, None])
    held = [*regressors.parents_of(term), *screened.held_fixed.tolist()]
    if (basis := nuisance_basis(regressors, term, held)) is None:
        return np.ones(voxels), np.zeros(voxels)
    columns = regressors.columns[:, regressors.of_term(term)]
    ratios = np.zeros((2, voxels)) if ratios is None else ratios
    test = ScoreTest(columns, basis, Covariance(nesting, inverse_noise), ratios, shuffled)
    counts, maps, width = ThresholdCounts(smoother), 1 + permutations, columns.shape[1]
    batches = min(math.ceil(maps * width / MAPS_AT_ONCE), maps // 16)
    for batch in np.array_split(range(maps), batches):
        z, plain = test.z_maps(read_blocks(), test.draw(len(batch), rng, first=batch[0] == 0))
        counts.add(z)
        if batch[0] == 0:
            observed = plain[:, 0] if width == 1 else np.linalg.norm(plain, axis=1)
    return counts.qvalues(), observed
