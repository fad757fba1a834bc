"""The covariance of the response given the low-rank part, its overall size, and the noise."""

import math

import numpy as np

from bnsp_dask.network.kernels.state import Data, Prior, State, Workspace, low_rank_effects
from bnsp_dask.numerics.jit import Floats, inline, jit
from bnsp_dask.numerics.linalg import add_combination, column_products, dot, factorise, whiten
from bnsp_dask.numerics.variates import gamma

TARGET_ACCEPTANCE = 0.44


@jit
def update_noise(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator, tuning: float
) -> None:
    """Rescale all local variances at once, with the noise variance integrated out; then draw it.

    Leaves the workspace's factor and residual current. A positive `tuning` adapts the step.
    """
    # A half-Cauchy tau is an inverse gamma tau^2 whose scale is this gamma variate.
    mixing = gamma(rng, 1.0, 1 / prior.noise_scale**2 + 1 / state.noise_variance[0])
    log_ratio = state.rescale_step[0] * rng.standard_normal()
    ratio = math.exp(log_ratio)
    _form_covariances(data, state, work, ratio)
    low_rank_effects(data, state, work.effects)
    _copy(data.response, work.residual)
    add_combination(work.effects, data.design, -1.0, work.residual)
    spare_residual = work.residual.copy()

    edges, rate = len(data.design), state.rate[0]
    current = _log_evidence(work.factor, work.residual, data.freedom, mixing)
    proposed = _log_evidence(work.spare_factor, spare_residual, data.freedom, mixing)
    current += _log_prior_of_log_rate(prior, rate, edges)
    proposed += _log_prior_of_log_rate(prior, rate / ratio, edges)
    accepted = math.log(rng.random()) < proposed - current
    if accepted:
        for edge in range(edges):
            state.local_variances[edge] *= ratio
        state.rate[0] /= ratio
        _copy(spare_residual, work.residual)
        for row in range(len(work.factor)):
            _copy(work.spare_factor[row], work.factor[row])
    state.rescale_step[0] *= math.exp(tuning * (accepted - TARGET_ACCEPTANCE))

    squares = dot(work.residual, work.residual)
    state.noise_variance[0] = 1 / gamma(rng, (data.freedom + 1) / 2, mixing + squares / 2)
    if math.isnan(current):
        state.noise_variance[0] = math.nan  # the factorisation failed; the chain stops


@inline
def _copy(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inline
def _form_covariances(data: Data, state: State, work: Workspace, ratio: float) -> None:
    edges, rows = data.design.shape
    for edge in range(edges):
        spread = math.sqrt(state.local_variances[edge])
        for row in range(rows):
            work.scaled_design[edge, row] = spread * data.design[edge, row]
    column_products(work.scaled_design, work.factor)
    for row in range(rows):
        for column in range(rows):
            work.spare_factor[row, column] = ratio * work.factor[row, column]
        work.factor[row, row] += 1.0
        work.spare_factor[row, row] += 1.0


@jit
def _log_evidence(covariance: Floats, residual: Floats, freedom: int, mixing: float) -> float:
    """Factorises the covariance and whitens the residual on the way."""
    log_determinant = factorise(covariance)
    whiten(covariance, residual)
    return -log_determinant - (freedom + 1) / 2 * math.log(mixing + dot(residual, residual) / 2)


@inline
def _log_prior_of_log_rate(prior: Prior, rate: float, edges: int) -> float:
    if prior.adaptive:
        # The unstructured part's total variance, 2 edges / rate, is BetaPrime(1/2, 1).
        return math.log(rate) - 1.5 * math.log1p(rate / (2 * edges))
    return math.log(rate) - rate
