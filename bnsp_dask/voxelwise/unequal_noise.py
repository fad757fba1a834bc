"""Discounting a term's evidence where the subjects that it rests on are noisier than the rest.

Each voxel's sandwich variance tells this, but too roughly to divide by. So the spread of the true
excess over the voxels is learned, and each voxel's evidence is averaged over its own posterior, as
in limma (Smyth 2004). Where noise is equal, nothing is lost.
"""

import numpy as np
from scipy.special import logsumexp

from bnsp_dask.arrays import Floats
from bnsp_dask.voxelwise.measuring import Measured

_EXCESSES = (1.3 ** np.arange(13))[:, None].astype(np.float32)
_SAMPLE, _ROUNDS = 4096, 100
_PRIOR = 0.5 ** np.arange(len(_EXCESSES)) / 2  # worth one voxel


def discounted_z(measured: Measured) -> tuple[Floats, Floats]:
    """Give each voxel's |z|, which is chi if it is null, and the factor on its variance."""
    # The model's variance comes from the same residuals, and so the ratio varies the less.
    spread = 1 / measured.excess_dof.clip(1) - 1 / measured.dof
    # In a large cohort, an excess must not fall between two of the grid's.
    spread = np.maximum(spread, np.square(np.log(measured.excess.clip(1))).clip(1e-4, 1 / 120))
    ratios = measured.excess.clip(1e-3, _EXCESSES[-1]) / _EXCESSES
    log_likelihood = (np.log(ratios) - ratios) / (2 * spread)
    log_likelihood -= log_likelihood.max(axis=0)
    sample = np.exp(log_likelihood[:, :: 1 + len(spread) // _SAMPLE].astype(float))
    shares = _PRIOR
    for _ in range(_ROUNDS):
        counts = shares * (sample @ (1 / (shares @ sample))) + _PRIOR
        shares = counts / counts.sum()
    posterior = log_likelihood + np.log(shares, dtype=np.float32)[:, None]
    posterior -= logsumexp(posterior, axis=0)
    width, dof = measured.t.shape[1], measured.dof
    # Bartlett's correction of the likelihood ratio.
    squares = (dof + width / 2 - 1) * np.log1p(np.square(measured.t).sum(axis=1) / dof / _EXCESSES)
    z = np.sqrt(np.maximum(-2 * logsumexp(posterior - squares / 2, axis=0), 0))
    return z, (np.exp(posterior) * _EXCESSES).sum(axis=0)
