"""The posterior predictive distribution, from draws of the linear predictor."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from bnsp_dask.arrays import Floats


class Predictions(NamedTuple):
    """On subjects. For a binary trait, a probability and its credible interval."""

    prediction: Floats
    lower: Floats
    upper: Floats


def edge_contributions(effects: Floats, weights: Floats) -> Floats:
    """From (draw, edge) and (subject, edge), on (draw, subject). Skips unfitted edges."""
    fitted = np.isfinite(effects[0])
    return effects[:, fitted].astype(np.float64) @ weights[:, fitted].T


def summarise_predictive(linear: Floats, noise_sd: Floats | None) -> Predictions:
    """`linear` is on (draw, subject). A binary trait has no noise sd."""
    if noise_sd is None:
        probability = ndtr(linear)
        return Predictions(
            probability.mean(axis=0), *np.quantile(probability, [0.025, 0.975], axis=0)
        )
    lower, upper = (_mixture_quantile(linear, noise_sd[:, None], level) for level in (0.025, 0.975))
    return Predictions(linear.mean(axis=0), lower, upper)


def _mixture_quantile(means: Floats, sds: Floats, level: float) -> Floats:
    """By bisection, which adds no Monte Carlo error as drawing the noise would."""
    low, high = (means - 2 * sds).min(axis=0), (means + 2 * sds).max(axis=0)
    for _ in range(24):
        middle = (low + high) / 2
        below = ndtr((middle - means) / sds).mean(axis=0) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2
