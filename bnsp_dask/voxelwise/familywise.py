"""Familywise p-values, from the largest cluster-enhanced score (TFCE) of each null map."""

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats
from bnsp_dask.voxelwise.flipping import ScoreTest, must_shuffle
from bnsp_dask.voxelwise.kernels.enhancement import enhance


def enhanced(z: Floats, adjacency: sparse.csr_array) -> Floats:
    z, scores = np.ascontiguousarray(z, float), np.empty(len(z))
    starts, neighbours = (np.asarray(x, np.int32) for x in (adjacency.indptr, adjacency.indices))
    enhance(z, np.argsort(-np.abs(z)), starts, neighbours, adjacency.shape[1] - len(z), scores)
    return scores


def enhanced_maps(
    test: ScoreTest,
    adjacency: sparse.csr_array,
    permutations: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Give the observed map's scores, and the largest of each null map."""
    observed: Floats = np.zeros(0)
    largest = []
    for batch in test.batches(permutations, rng, must_shuffle(test.model)):
        for z in np.divide(batch.z.swapaxes(0, 1), batch.whole_noise[:, None] ** 0.5, order="C"):
            scores = enhanced(_as_normal(z, batch.dof), adjacency)
            if len(observed):
                largest.append(scores.max())
            else:
                observed = scores
    return observed, np.array(largest)


def familywise_pvalues(observed: Floats, largest: Floats) -> Floats:
    # A null map may be the observed one, but for rounding.
    below = np.searchsorted(np.sort(largest), observed * (1 - 1e-4))
    return (1 + len(largest) - below) / (1 + len(largest))


def _as_normal(z: Floats, dof: Floats) -> Floats:
    """Put a map on (voxel, column) on the normal scale, so that terms of any width compare.

    Its likelihood ratio is chi-squared. That of several columns has no sign, and becomes a
    one-sided z (Wilson and Hilferty 1931).
    """
    explained = np.square(z).sum(axis=1) / np.maximum(dof, 1)
    squares, width = -dof * np.log1p(-explained.clip(max=1 - 1e-6)), z.shape[1]
    if width == 1:
        return np.copysign(np.sqrt(squares), z[:, 0])
    variance = 2 / (9 * width)
    return np.maximum(np.cbrt(squares / width) - 1 + variance, 0) / variance**0.5
