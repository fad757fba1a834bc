"""Rank-normalised R-hat and bulk effective sample size (Vehtari et al. 2021).

These give ArviZ's numbers, but for thousands of continuous quantities at once and without the GIL.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

from bnsp_dask.arrays import Floats


def diagnose(draws: Floats) -> dict[str, Floats]:
    """R-hat and ESS of each quantity, from draws on (chain, draw, quantity). NaN gives NaN."""
    rhat, ess = np.full((2, draws.shape[-1]), np.nan)
    known, half = np.flatnonzero(np.isfinite(draws[0, 0])), draws.shape[1] // 2
    for start in range(0, len(known), 32):  # few enough to stay in the cache
        batch = known[start : start + 32]
        chains = np.moveaxis(draws[..., batch], -1, 0)
        split = np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)
        bulk = _normal_scores(split)
        tails = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
        rhat[batch], ess[batch] = np.maximum(_rhat(bulk), _rhat(tails)), _effective_size(bulk)
    return {"rhat": rhat, "ess": ess}


def _normal_scores(values: Floats) -> Floats:
    flat = values.reshape(len(values), -1)
    count = flat.shape[1]
    scores = np.empty(flat.shape)
    ordered = ndtri((np.arange(1, count + 1) - 3 / 8) / (count + 1 / 4))
    np.put_along_axis(scores, np.argsort(flat, axis=1), ordered, axis=1)
    return scores.reshape(values.shape)


def _variances(chains: Floats) -> tuple[Floats, Floats]:
    """The variance within chains, and the pooled estimate of the posterior's."""
    length, within = chains.shape[2], chains.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (length - 1) / length + chains.mean(axis=2).var(axis=1, ddof=1)


def _rhat(chains: Floats) -> Floats:
    within, pooled = _variances(chains)
    return np.sqrt(pooled / within)


def _effective_size(chains: Floats) -> Floats:
    length, count = chains.shape[2], chains[0].size
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(chains - chains.mean(axis=2, keepdims=True), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, padded)[:, : length // 2 * 2] / length
    within, pooled = _variances(chains)
    correlation = 1 - (within[:, None] - covariance) / pooled[:, None]
    correlation[:, 0] = 1
    # Geyer's sequence: sums of pairs, made to fall, for as long as they are positive.
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    autocorrelation_time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1
    return count / np.maximum(autocorrelation_time, 1 / np.log10(count))
