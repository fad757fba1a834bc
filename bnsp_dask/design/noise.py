"""How much noisier than the others each scan is, and so how much less it weighs in a fit."""

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.robust import robust_sd, row_quantiles

LEAST_POINTS = 20  # with fewer, a scan's noise cannot be told from one unusual value
MOST_POINTS = 4096  # are enough to measure it on
_USUAL, _SDS = 1.3, 3  # up to this ratio, or this many sds of the logs, a scan is ordinary
_ROUNDS, _QUANTILE, _MOST_MAPS = 8, 0.8, 5
_DENSE = 0.25  # the share of scans that must differ from a point's median, for it to show noise


def noise_levels(values: Floats, covariates: Floats) -> Floats:
    """Give each scan's noise level: 1 if it is ordinary, and else its sd over the typical one.

    The values are on (subject, point), with NaN for missing. Noise is what the covariates leave,
    so a group or a site is not noisy for being different. Nor is a scan for having more of an
    effect than its covariates predict, as the sickest patients do. A weight is 1 / level².
    """
    (median,) = row_quantiles(values.T, 0.5)
    values = values - median.astype(float)
    values = values[:, (np.abs(values) > 0).mean(axis=0) >= _DENSE]
    levels: Floats = np.ones(len(values))
    present = ~np.isnan(values)
    design = np.column_stack([np.ones(len(values)), covariates - covariates.mean(axis=0)])
    # A noisy scan spoils the others' residuals, and the effects' maps, until it weighs less.
    for number in range(_ROUNDS if values.shape[1] >= LEAST_POINTS else 0):
        basis = np.linalg.qr(design / levels[:, None]).Q
        residuals = unit_residuals(values, present, 1 / levels, basis)
        used, left = present & residuals.any(axis=0), 1 - np.square(basis).sum(axis=1)
        factors = levels / np.sqrt(np.where(left > 1e-6, left, np.nan))
        earlier, levels = levels, _levels(residuals, used, factors)
        if number:
            maps = _effect_maps(np.where(present, values, 0) / earlier[:, None], basis)
            levels = np.minimum(
                levels, _levels(residuals - residuals @ maps @ maps.T, used, factors)
            )
        if (levels == 1).all() or (number and np.allclose(levels, earlier, rtol=0.02)):
            break
    return levels


def _levels(residuals: Floats, used: Mask, factors: Floats) -> Floats:
    """Turn residuals into levels. With r the log of a scan's ratio, and c the ordinary's limit,

        log level = min(r, 2 (r - c)), or 0 if r < c

    which rises from the limit with no jump. A quantile measures the size, so a lesion is no noise.
    """
    sizes = factors * row_quantiles(np.where(used, np.abs(residuals), np.nan), _QUANTILE)[0]
    known, levels = (used.sum(axis=1) >= LEAST_POINTS) & (sizes > 0), np.ones(len(sizes))
    if known.sum() >= 5:
        ratios = np.log(sizes[known] / np.median(sizes[known]))
        limit = max(np.log(_USUAL), _SDS * robust_sd(ratios))
        levels[known] = np.exp(np.minimum(ratios, 2 * (ratios - limit)).clip(min=0))
    return levels


def _effect_maps(values: Floats, basis: Floats) -> Floats:
    """Give the covariates' leading patterns over the points, as orthonormal columns."""
    coefficients = basis.T @ values
    lengths = np.linalg.norm(values - basis @ coefficients, axis=0)
    maps = coefficients[1:] / np.where(lengths > 0, lengths, np.inf)
    return np.linalg.svd(maps.T, full_matrices=False).U[:, : min(_MOST_MAPS, len(lengths) // 10)]


def count_present(present: Mask) -> Integers:
    """Count each point's subjects. Most have all, which is far quicker to see than to count."""
    counts, gaps = np.full(present.shape[1], len(present)), ~present.all(axis=0)
    counts[gaps] = present[:, gaps].sum(axis=0)
    return counts


def unit_residuals(values: Floats, present: Mask, inverse_noise: Floats, basis: Floats) -> Floats:
    """Regress each point's whitened values on a basis, and give the residuals unit length.

    The values are on (subject, point). A gap's residual is zero, as are all of a constant point's.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        residuals, left = _residuals(values, present, inverse_noise, basis)
    # Single precision is twice as fast. It fails where nearly all is explained, or out of range.
    if values.dtype == np.float32 and (again := left < 1e-3).any():
        some = values[:, again].astype(float)
        residuals[:, again] = _residuals(some, present[:, again], inverse_noise, basis)[0]
    return residuals


def _residuals(
    values: Floats, present: Mask, inverse_noise: Floats, basis: Floats
) -> tuple[Floats, Floats]:
    """Give the unit residuals, and the share of each point's squares that they hold."""
    gaps, dtype = ~present.all(axis=0), np.result_type(values, np.float32)
    # A shift keeps a large mean from swamping the variance, but needs an intercept to absorb it.
    has_intercept = np.allclose(basis @ (basis.T @ inverse_noise), inverse_noise)
    residuals = np.subtract(values, np.fmax.reduce(values) if has_intercept else 0, dtype=dtype)
    if gaps.any():
        np.copyto(residuals, 0, where=~present)
    if (inverse_noise != 1).any():
        residuals *= inverse_noise[:, None].astype(dtype)
    columns = basis.astype(dtype, copy=False)
    before, coefficients = np.einsum("sv,sv->v", residuals, residuals), columns.T @ residuals
    if gaps.any() and basis.size:
        size = basis.shape[1]
        pairs = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
        grams = (present[:, gaps].T @ pairs).reshape(-1, size, size) + 1e-10 * np.eye(size)
        products = basis.T @ residuals[:, gaps]
        coefficients[:, gaps] = np.linalg.solve(grams, products.T[..., None])[..., 0].T
    residuals -= np.dot(columns, coefficients)
    if gaps.any():
        residuals *= present
    after = np.einsum("sv,sv->v", residuals, residuals)
    with np.errstate(invalid="ignore", divide="ignore"):
        left = np.nan_to_num(after / before, posinf=0) * (before > np.finfo(dtype).tiny ** 0.5)
    residuals *= np.where(left > 1e-10, after, np.inf) ** -0.5
    return residuals.astype(np.float32, copy=False), left
