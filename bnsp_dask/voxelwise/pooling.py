"""Q-values from evidence pooled over neighbouring voxels, calibrated by permutation."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bnsp_dask.numerics.jit import Floats, Integers
from bnsp_dask.voxelwise.evidence import (
    ReadBlocks,
    correlate,
    residualised,
    reweighted,
    with_permutations,
    z_scores,
)
from bnsp_dask.voxelwise.screening import Screened
from bnsp_dask.voxelwise.sums import Design

# Smoothing bleeds past an effect's edge, so a voxel's score is at most this many times its own z.
_OWN_EVIDENCE = 1.5
_BIN, _BINS = 0.01, 4000
_MAPS_AT_ONCE = 104


def permutation_count(fdr: float) -> int:
    """No q-value is below one over the number of maps, so stricter levels need more."""
    return max(100, math.ceil(10 / fdr))


def nuisance_basis(design: Design, term: int, others: Sequence[int]) -> Floats:
    """The adjustment and the other terms; empty if they leave nothing of this one."""
    basis, own = design.basis, design.columns[:, design.of_term(term)]
    for other in (each for each in others if each != term):
        wider = np.column_stack(
            [basis, residualised(design.columns[:, design.of_term(other)], basis)]
        )
        if np.linalg.svd(own - wider @ (wider.T @ own), compute_uv=False)[-1] < 1e-4:
            return np.empty((len(basis), 0))
        basis = wider
    return basis


class ThresholdCounts:
    """How often scores pass each threshold, in the observed map and in all the maps."""

    def __init__(self, smoother: sparse.csr_array) -> None:
        self._smoother, self._maps = smoother, 0
        self._scores, self._pooled, self._own = np.zeros((3, _BINS))

    def add(self, z: Floats) -> None:
        """`z` is on (voxel, map, column), and the very first map is the observed one."""
        pooled = (self._smoother @ z.reshape(len(z), -1)).reshape(z.shape)
        size = np.sqrt(np.einsum("vmc,vmc->vm", pooled, pooled))
        own = np.einsum("vmc,vmc->vm", pooled, z) / np.maximum(size, 1e-12)
        if self._maps == 0:
            self.observed_z = (
                z[:, 0, 0].copy() if z.shape[2] == 1 else np.linalg.norm(z[:, 0], axis=1)
            )
            self._unit = max(float(np.sqrt(np.mean(np.square(pooled[:, 1:])))), 1e-12)
        size /= self._unit
        scores = _bins(np.minimum(size, _OWN_EVIDENCE * own))
        if self._maps == 0:
            self._observed, self._observed_pooled = scores[:, 0].copy(), _passing(_bins(size[:, 0]))
        self._maps += z.shape[1]
        self._scores += _passing(scores)
        # These two only enter a correction, so a few permutations will do.
        self._pooled = _passing(_bins(size[:, 1:33])) / size[:, 1:33].shape[1]
        self._own = _passing(_bins(_OWN_EVIDENCE * np.abs(z[:, 1:33, 0])))

    def qvalues(self) -> Floats:
        """The false voxels at a threshold are of two kinds. Those far from any effect are as many
        as in a permuted map. Those beside one need only their own z to pass, by chance."""
        selected, halfway = _passing(self._observed), np.arange(_BINS) // 2
        far = self._scores / self._maps
        touched = (self._observed_pooled - self._pooled)[halfway]
        chance = self._own / self._own[0] / 2
        beside = np.maximum(touched - selected, 0) * chance / (1 - chance)
        rates = np.minimum((far + beside) / np.maximum(selected, 1), 1)
        return np.minimum.accumulate(rates)[self._observed]


def _bins(values: Floats) -> Integers:
    return np.clip(values / _BIN, 0, _BINS - 1).astype(np.intp)


def _passing(bins: Integers) -> Integers:
    return np.cumsum(np.bincount(bins.ravel(), minlength=_BINS)[::-1])[::-1]


def pool_evidence(
    design: Design,
    screened: Screened,
    term: int,
    read_blocks: ReadBlocks,
    smoother: sparse.csr_array,
    permutations: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Each voxel's q-value and its own z. A term that those held fixed determine has none."""
    design, weights = reweighted(design, screened.weights), screened.weights
    basis = nuisance_basis(design, term, screened.held_fixed.tolist())
    if basis.shape[1] == 0:
        return np.ones(smoother.shape[0]), np.zeros(smoother.shape[0])
    maps = with_permutations(design.columns[:, design.of_term(term)], basis, permutations, rng)
    counts, (subjects, count, width) = ThresholdCounts(smoother), maps.shape
    batches = min(math.ceil(count * width / _MAPS_AT_ONCE), count // 16)
    for some in np.array_split(maps, batches, axis=1):
        correlations, freedom = correlate(read_blocks(), weights, basis, some.reshape(subjects, -1))
        counts.add(z_scores(correlations.reshape(len(freedom), -1, width), freedom))
    return counts.qvalues(), counts.observed_z
