"""Q-values. NaN marks what was not fitted, and stays out of the correction."""

import numpy as np

from bnsp_dask.arrays import Floats, Integers


def bayesian_qvalues(null_probabilities: Floats) -> Floats:
    """The mean null probability of everything at least as convincing."""
    ordered = np.sort(null_probabilities)
    means = np.cumsum(ordered) / np.arange(1, len(ordered) + 1)
    return means[_last_among_ties(ordered, null_probabilities)]


def benjamini_hochberg(pvalues: Floats) -> Floats:
    """Adjusted p-values that control the false discovery rate (Benjamini and Hochberg 1995)."""
    ordered = np.sort(pvalues)
    scaled = ordered * np.isfinite(pvalues).sum() / np.arange(1, len(ordered) + 1)
    return np.fmin.accumulate(scaled[::-1])[::-1][_last_among_ties(ordered, pvalues)]


def _last_among_ties(ordered: Floats, values: Floats) -> Integers:
    return np.searchsorted(ordered, values, side="right") - 1
