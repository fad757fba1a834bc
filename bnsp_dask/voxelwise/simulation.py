"""Simulated covariates and smooth noise, for trials of voxelwise analyses."""

import numpy as np
from scipy.ndimage import gaussian_filter

from bnsp_dask.arrays import Floats, Integers


def smooth_noise(
    rng: np.random.Generator, mask: Integers, subjects: int, sd: float = 0.85, tails: float = np.inf
) -> Floats:
    """On (subject, voxel), of unit variance. `sd` is in voxels.

    With finite `tails`, a smooth random scale makes each value Student's t of that many degrees.
    """

    def field() -> Floats:
        white = rng.standard_normal((subjects, *mask.shape), np.float32)
        smooth = gaussian_filter(white, (0, sd, sd, sd), mode="wrap")[:, mask]
        return smooth / smooth.std()

    if np.isinf(tails):
        return field()
    scale = np.sqrt(sum(field() ** 2 for _ in range(int(tails))) / (tails - 2))
    return field() / scale


def genotypes(rng: np.random.Generator, subjects: int, variants: int) -> Floats:
    """Counts of alleles whose frequencies lie between 0.15 and 0.5."""
    return rng.binomial(2, rng.uniform(0.15, 0.5, variants), (subjects, variants)).astype(float)
