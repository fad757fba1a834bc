"""A term's learned prior, in the form that the kernels take.

They are run with a flat prior on the coefficients, and a factor for each term at each voxel:
its prior odds, times the Bayes factor of the learned sizes over that of the flat prior.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bnsp_dask.arrays import Floats
from bnsp_dask.spaces.space import Pooler
from bnsp_dask.voxelwise.discoveries import THRESHOLDS, count_false
from bnsp_dask.voxelwise.learning import learn_prior
from bnsp_dask.voxelwise.measuring import Measured
from bnsp_dask.voxelwise.neighbours import Neighbours, NoisePattern
from bnsp_dask.voxelwise.subnetworks import subnetwork_context
from bnsp_dask.voxelwise.unequal_noise import discounted_z

CERTAIN = 30.0  # log odds


class LocalPrior(NamedTuple):
    """Each array is on (voxel)."""

    probability: Floats
    log_factor: Floats
    log_odds: Floats  # after the evidence, with the held terms in the model
    shrinkage: Floats  # of the estimate
    excess: Floats  # of its variance, where the term's subjects are noisier

    @staticmethod
    def nothing() -> list[float]:
        """Give the fields' values where the term cannot be measured."""
        return [0.0, -CERTAIN, -CERTAIN, 1.0, 1.0]


class Learned(NamedTuple):
    """What holds for the term's whole map."""

    false_counts: Floats
    mean_probability: float
    g: float  # the mean square of its effects, in standard errors

    @classmethod
    def nothing(cls) -> "Learned":
        return cls(np.full(len(THRESHOLDS), np.inf), 0.0, np.nan)


def learn_term(
    measured: Measured,
    poolers: Sequence[Pooler],
    g: float | None,
) -> tuple[LocalPrior, Learned]:
    (lengths, excess), width = discounted_z(measured), measured.t.shape[1]
    squares = np.square(measured.t, dtype=float).sum(axis=1)
    neighbours = Neighbours.measure(poolers, measured.probes)
    # The slope on the voxel's own evidence is an estimate too, and its error grows with that.
    variance = excess * (1 + squares / measured.dof)
    contexts = neighbours.contexts(measured.t)
    for regions in (each.regions for each in poolers if each.regions is not None):
        contexts = np.vstack([contexts, [subnetwork_context(regions, measured.t, measured.probes)]])
    contexts = contexts / np.sqrt(variance)[:, None]
    z = measured.t * (lengths / np.sqrt(np.maximum(squares, 1e-30)))[:, None]
    prior = learn_prior(z, contexts, NoisePattern.measure(neighbours, measured.probes), g)
    log_odds, probability = prior.log_posterior_odds(z), expit(prior.log_odds)
    log_factor = log_odds - (measured.dof + width) / 2 * np.log1p(squares / measured.dof)
    # More cannot make an effect more certain, and it keeps the kernels' products in range.
    log_factor = np.where(log_odds > CERTAIN, np.maximum(log_factor, -CERTAIN), log_factor)
    shrinkage = prior.sizes.shrinkage(lengths)
    if g is None:  # it is a shift in standard errors, of which a large t has many more than its z
        shrinkage = 1 - (1 - shrinkage) * np.sqrt(lengths**2 * excess / squares.clip(1e-30)).clip(
            max=1
        )
    local = LocalPrior(probability, log_factor, log_odds, shrinkage, excess)
    size = float(prior.sizes.shares @ prior.sizes.mean_squares)
    return local, Learned(count_false(prior, bool(poolers)), float(probability.mean()), size)
