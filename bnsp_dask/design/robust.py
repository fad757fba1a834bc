"""Centres and spreads that a few bad scans cannot move, and the values that lie far from them."""

import numpy as np
from numpy.typing import ArrayLike

from bnsp_dask.arrays import Floats, Integers

WILD = 15  # robust standard deviations
_LEAST_SCANS, _MOST_SAMPLED = 10, 255


def robust_sd(values: ArrayLike) -> float:
    """Estimate a standard deviation from the median absolute deviation."""
    known = np.asarray(values)[~np.isnan(values)]
    return 1.4826 * float(np.median(np.abs(known - np.median(known))))


def row_quantiles(values: Floats, *levels: float) -> list[Floats]:
    """Give each row's quantiles, passing over NaN, far sooner than `np.nanquantile` does.

    Each is the nearest value on the median's side.
    """
    ordered, last = np.sort(values), np.maximum((~np.isnan(values)).sum(axis=1) - 1, 0)
    ranks = ((np.ceil if level < 0.5 else np.floor)(level * last).astype(int) for level in levels)
    return [ordered[np.arange(len(values)), rank] for rank in ranks]


def typical_scan(values: Floats) -> tuple[Floats, Floats]:
    """Give each point's median and spread, from values on (subject, point) with NaN for missing."""
    some = np.ascontiguousarray(values.T, float)
    (median,) = row_quantiles(some, 0.5)
    middle, far = row_quantiles(np.abs(some - median[:, None]), 0.5, 0.9)
    # Where most scans agree exactly, as on a rare edge, only the far quantile shows a spread.
    return median, np.maximum(middle / 0.6745, far / 1.645)


def wild_values(values: Floats) -> tuple[tuple[Integers, Integers], Floats]:
    """Find the lone values, on (subject, point), that would decide their point's fit by themselves.

    Gives their places, and their distances from the median in robust standard deviations. Such
    values in three scans, and in over 1% of them, are a group's or a long tail's, and are not wild.
    """
    sample = values[:: -(-len(values) // _MOST_SAMPLED)]
    median, spread = typical_scan(sample)
    # Where most scans agree exactly, as in a lesion map, any other value would seem wild.
    judged = (np.abs(sample - median) > 0).sum(axis=0) >= max(len(sample) / 2, _LEAST_SCANS - 1)
    reach = np.where(judged, WILD * spread, np.inf)
    points = np.flatnonzero(
        (np.fmax.reduce(values) > median + reach) | (np.fmin.reduce(values) < median - reach)
    )
    sizes = np.abs(values[:, points] - median[points]) / spread[points]
    far = sizes > WILD
    subjects, at = np.nonzero(far & (far.sum(axis=0) <= max(2, len(values) / 100)))
    return (subjects, points[at]), sizes[subjects, at]
