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
MAPS_AT_ONCE = 104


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
        if self._maps == 0:
            first = z[:, 0]
            self.observed_z = (
                first[:, 0].copy() if z.shape[2] == 1 else np.linalg.norm(first, axis=1)
            )
            squares = sum(float(np.square(own[:, 1:]).sum()) for own in _slabs(pooled))
            self._unit = max(math.sqrt(squares / pooled[:, 1:].size), 1e-12)
            size, scores = self._scored(pooled[:, :1], z[:, :1])
            self._observed, self._observed_pooled = scores[:, 0], _passing(_bins(size))
        self._maps += z.shape[1]
        # These two only enter a correction, so a few permutations will do.
        self._pooled, self._own, few = *np.zeros((2, _BINS)), min(z.shape[1], 33)
        for own_pooled, own in zip(_slabs(pooled), _slabs(z), strict=True):
            size, scores = self._scored(own_pooled, own)
            self._scores += _passing(scores)
            self._pooled += _passing(_bins(size[:, 1:few])) / (few - 1)
            self._own += _passing(_bins(_OWN_EVIDENCE * np.abs(own[:, 1:few, 0])))

    def _scored(self, pooled: Floats, z: Floats) -> tuple[Floats, Integers]:
        """The pooled evidence's size, and the score's bin."""
        if z.shape[2] == 1:
            size, own = np.abs(pooled[..., 0]), z[..., 0] * np.sign(pooled[..., 0])
        else:
            size = np.sqrt(np.einsum("vmc,vmc->vm", pooled, pooled))
            own = np.einsum("vmc,vmc->vm", pooled, z) / np.maximum(size, 1e-12)
        size /= self._unit
        return size, _bins(np.minimum(size, _OWN_EVIDENCE * own))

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


def _slabs(values: Floats) -> list[Floats]:
    """Views of so few voxels that what is computed from them stays in the cache."""
    return [values[start : start + 1024] for start in range(0, len(values), 1024)]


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
    batches = min(math.ceil(count * width / MAPS_AT_ONCE), count // 16)
    for some in np.array_split(maps, batches, axis=1):
        correlations, freedom = correlate(read_blocks(), weights, basis, some.reshape(subjects, -1))
        z = correlations.reshape(len(freedom), -1, width)
        for own, own_freedom in zip(_slabs(z), _slabs(freedom), strict=True):
            own[:] = z_scores(own, own_freedom)
        counts.add(z)
    return counts.qvalues(), counts.observed_z
