"""The variance that the low-rank part and the single edges leave, and the diffuse part's share."""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.default.state import Data, Prior, State, Workspace
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.linalg import dot
from bnsp_dask.numerics.variates import gamma

# The share's prior ends here, where single precision could no longer see the noise.
LOWEST_LOGIT, HIGHEST_LOGIT = -30.0, 10.0
_SLICE_WIDTH = 12.0


@inline
def correlated_with(data: Data, values: Floats, subject: int) -> float:
    """Multiply one row of the inverse of the noise's correlation by values of the subjects."""
    total = 0.0
    for at in range(data.starts[subject], data.starts[subject + 1]):
        total += data.precisions[at] * values[data.others[at]]
    return total


@inline
def spare_squares(data: Data, state: State, work: Workspace) -> float:
    """Sum the squares of the shifted response in the directions beyond the rows."""
    if data.spare == 0:
        return 0.0
    total = data.spare_squares - dot(work.rotated_shifts, work.rotated_shifts)
    for subject in range(len(state.shifts)):
        shift = state.shifts[subject]
        if shift != 0:
            slope = 2 * data.spare_slopes[subject] + correlated_with(data, state.shifts, subject)
            total += shift * slope
    return max(total, 0.0)


@jit
def update_variances(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Draw the diffuse share by slice sampling (Neal 2003), and then the residual variance.

    Given gamma variates for its own prior and for each outlier's, that is inverse gamma, and
    is integrated out of the share's update.
    """
    spare, shape, rate = spare_squares(data, state, work), 0.0, 0.0
    if not prior.latent:
        variance = state.residual_variance[0]
        shape = (len(work.residual) - data.covariates + data.spare) / 2 + prior.variance_shape
        rate = gamma(rng, 2 * prior.variance_shape, 1 + 1 / variance)
        for shift in state.shifts:
            if shift != 0:
                size = (shift / prior.outlier_scale) ** 2
                shape, rate = (
                    shape + 0.5,
                    rate + size * gamma(rng, 1.0, (1 + size / variance) / 2) / 2,
                )
    old = state.diffuse_logit[0]
    level = _log_density(data, prior, work, old, spare, shape, rate)[0] - rng.standard_exponential()
    low = old - _SLICE_WIDTH * rng.random()
    high = low + _SLICE_WIDTH
    while True:
        new = rng.uniform(low, high)
        density, half_squares = _log_density(data, prior, work, new, spare, shape, rate)
        if not density < level:  # NaN ends the loop too
            break
        low, high = (new, high) if new < old else (low, new)
    state.diffuse_logit[0] = new
    if not prior.latent:
        state.residual_variance[0] = 1 / gamma(rng, shape, rate + half_squares)


@inline
def _log_density(
    data: Data, prior: Prior, work: Workspace, logit: float, spare: float, shape: float, rate: float
) -> tuple[float, float]:
    """Give the log posterior of the share's logit, and half the whitened sum of squares."""
    if not LOWEST_LOGIT <= logit <= HIGHEST_LOGIT:
        return -math.inf, 0.0
    diffuse, noise = 1 / (1 + math.exp(-logit)), 1 / (1 + math.exp(logit))
    logs, squares = data.spare * math.log(noise), spare / noise
    for row in range(0 if prior.latent else data.covariates, len(work.residual)):
        variance = _row_variance(data, prior, row, diffuse, noise)
        logs += math.log(variance)
        squares += work.residual[row] ** 2 / variance
    density = prior.diffuse_shapes[0] * math.log(diffuse) + prior.diffuse_shapes[1] * math.log(
        noise
    )
    density -= logs / 2 + (squares / 2 if prior.latent else shape * math.log(rate + squares / 2))
    return density, squares / 2


@inline
def _row_variance(data: Data, prior: Prior, row: int, diffuse: float, noise: float) -> float:
    if row < data.covariates:
        return noise + prior.covariate_variance
    return noise + diffuse * data.eigenvalues[row]


@inline
def set_weights(data: Data, prior: Prior, state: State, work: Workspace, heat: float) -> None:
    """Weigh each row by one over its variance, to which annealing adds `heat`."""
    variance, logit = state.residual_variance[0], state.diffuse_logit[0]
    diffuse, noise = variance / (1 + math.exp(-logit)), heat + variance / (1 + math.exp(logit))
    for row in range(len(work.weights)):
        work.weights[row] = 1 / _row_variance(data, prior, row, diffuse, noise)
    work.spare_weight[0] = 1 / noise if data.spare else 0.0
