"""Q-values of a term's voxels, from their posterior odds.

A threshold on the odds must pass two estimates of its false discovery rate. One is the mean of the
selected voxels' null probabilities. The other counts every voxel's chance of being null and passing
by its own noise, given its context, and so it does not rest on the sizes of the effects.
"""

import numpy as np
from scipy.special import chdtrc, expit

from bnsp_dask.arrays import Floats
from bnsp_dask.numerics.discoveries import bayesian_qvalues
from bnsp_dask.voxelwise.learning import Prior, cosines

_LOG_ODDS = np.linspace(-30, 30, 1201)
THRESHOLDS = np.linspace(-5, 35, 401)
LIKELY = 0.5


def count_false(prior: Prior, has_neighbours: bool) -> Floats:
    """Give the number of null voxels that are expected to pass each threshold.

    Without neighbours all count as null, as in Benjamini-Hochberg: among correlated features,
    chance alone can raise the learned share of effects.
    """
    width, strength = prior.pull.shape[1], np.linalg.norm(prior.pull, axis=1)
    null = expit(-prior.log_odds) if has_neighbours else np.ones(len(strength))
    counts = np.zeros(len(_LOG_ODDS))
    nodes, weights = cosines(width)
    for log_odds, weight in zip(
        prior.log_odds_toward(np.outer(nodes, strength)), weights, strict=True
    ):
        bins = np.searchsorted(_LOG_ODDS[:-1], log_odds)
        counts += weight * np.bincount(bins, null, len(counts))
    lengths = np.linspace(0, 8 + width**0.5, 1000)
    evidence = np.maximum.accumulate(prior.sizes.log_bayes_factor(lengths))
    needed = THRESHOLDS[:, None] - _LOG_ODDS[counts > 0]
    return np.interp(needed, evidence, chdtrc(width, lengths**2)) @ counts[counts > 0]


def voxel_qvalues(log_odds: Floats, false_counts: Floats) -> Floats:
    """Give the least rate that selects each voxel, if the term matters somewhere."""
    ordered = np.sort(log_odds)
    passing = len(ordered) - np.searchsorted(ordered, ordered)
    rates = np.minimum.accumulate(np.interp(ordered, THRESHOLDS, false_counts) / passing)
    counted = rates[np.searchsorted(ordered, log_odds)].clip(max=1)
    return np.maximum(counted, bayesian_qvalues(expit(-log_odds)))


def with_term(qvalues: Floats, pip: Floats, term_qvalue: float) -> Floats:
    """Raise q-values, so that a finding is likelier true than not, and its term has passed."""
    return np.maximum(qvalues, np.where(pip < LIKELY, 1 - pip, 0)).clip(min=term_qvalue)
