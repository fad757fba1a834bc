"""How much noisier than the others each scan is, and so how much less it weighs in a fit."""

import numpy as np
from numpy.typing import ArrayLike

from bnsp_dask.arrays import Floats, Mask

LEAST_POINTS = 20  # with fewer, a scan's noise cannot be told from one unusual value
MOST_POINTS = 4096  # are enough to measure it on
_USUAL, _SDS = 1.3, 2  # up to this ratio, or this many sds of the logs, a scan is ordinary
_ROUNDS = 8


def robust_sd(values: ArrayLike) -> float:
    """Estimate a standard deviation from the median absolute deviation."""
    known = np.asarray(values)[~np.isnan(values)]
    return 1.4826 * float(np.median(np.abs(known - np.median(known))))


def noise_levels(values: Floats, covariates: Floats) -> Floats:
    """Give each scan's noise level: 1 if it is ordinary, and else its sd over the typical one.

    The values are on (subject, point), with NaN for missing. Noise is what the covariates leave,
    so a group or a site is not noisy for being different. With r the log of a scan's ratio and c
    the limit of the ordinary,

        log level = min(r, 2 (r - c)), or 0 if r < c

    which rises from the limit with no jump. A weight is one over the square of the level.
    """
    levels, present = np.ones(len(values)), ~np.isnan(values)
    design = np.column_stack([np.ones(len(values)), covariates - covariates.mean(axis=0)])
    # A noisy scan spoils the others' residuals, until it weighs less.
    for _ in range(_ROUNDS):
        basis = np.linalg.qr(design / levels[:, None]).Q
        residuals = unit_residuals(values, present, 1 / levels, basis)
        counts = present[:, residuals.any(axis=0)].sum(axis=1)
        left = 1 - np.square(basis).sum(axis=1)
        squares = np.square(residuals, dtype=float).sum(axis=1)
        known = (counts >= LEAST_POINTS) & (left > 1e-6) & (squares > 0)
        if known.sum() < 5:
            break
        ratios = np.log(levels[known]) + np.log(squares[known] / (counts * left)[known]) / 2
        ratios -= np.median(ratios)
        limit = max(np.log(_USUAL), _SDS * robust_sd(ratios))
        earlier = levels.copy()
        levels[known] = np.exp(np.minimum(ratios, 2 * (ratios - limit)).clip(min=0))
        if np.allclose(levels, earlier, rtol=0.02):
            break
    return levels


def unit_residuals(values: Floats, present: Mask, inverse_noise: Floats, basis: Floats) -> Floats:
    """Regress each point's whitened values on a basis, and give the residuals unit length.

    The values are on (subject, point). A gap's residual is zero, as are all of a constant point's.
    """
    gaps = ~present.all(axis=0)
    residuals = values - np.fmax.reduce(values, axis=0).astype(np.float64)
    if gaps.any():
        np.copyto(residuals, 0, where=~present)
    residuals *= inverse_noise[:, None]
    before, coefficients = np.einsum("sv,sv->v", residuals, residuals), basis.T @ residuals
    if gaps.any():
        size = basis.shape[1]
        pairs = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
        grams = (present[:, gaps].T @ pairs).reshape(-1, size, size) + 1e-10 * np.eye(size)
        coefficients[:, gaps] = np.linalg.solve(grams, coefficients.T[gaps, :, None])[..., 0].T
    residuals -= basis @ coefficients
    if gaps.any():
        residuals *= present
    after = np.einsum("sv,sv->v", residuals, residuals)
    residuals *= np.where(after > 1e-10 * before, after, np.inf) ** -0.5
    return residuals.astype(np.float32)
