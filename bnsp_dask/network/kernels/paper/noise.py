"""The covariance of the response given the low-rank part, its overall size, and the noise."""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.paper.state import Data, Prior, State, Workspace, low_rank_effects
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.linalg import (
    add_combination,
    column_products,
    dot,
    factorise,
    whiten,
    whiten_many_rows,
)
from bnsp_dask.numerics.variates import gamma

TARGET_ACCEPTANCE = 0.44


@jit
def update_noise(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator, tuning: float
) -> None:
    """Rescale all local variances at once, with the noise variance integrated out; then draw it.

    Leaves the workspace's factor and residual current. A positive `tuning` adapts the step.
    """
    mixing = _draw_mixing(prior, state, rng)
    ratio = math.exp(state.rescale_step[0] * rng.standard_normal())
    # Labels fix only a latent response's signs, so half the time it grows with the rest.
    stretch = math.sqrt(ratio) if prior.latent and rng.random() < 0.5 else 1.0
    _form_covariances(data, state, work, ratio)
    low_rank_effects(data, state, work.effects)
    _copy(state.response, work.residual, 1.0)
    add_combination(work.effects, data.design, -1.0, work.residual)
    spare_residual = np.zeros(len(work.residual))
    _copy(work.residual, spare_residual, stretch)

    edges, rate = len(data.design), state.rate[0]
    current = _log_evidence(prior, work.factor, work.residual, data.dof, mixing)
    proposed = _log_evidence(prior, work.spare_factor, spare_residual, data.dof, mixing)
    current += _log_prior_of_log_rate(prior, rate, edges)
    proposed += _log_prior_of_log_rate(prior, rate / ratio, edges)
    accepted = math.log(rng.random()) < proposed - current + len(state.response) * math.log(stretch)
    if accepted:
        state.rate[0] /= ratio
        _copy(state.local_variances, state.local_variances, ratio)
        _copy(state.response, state.response, stretch)
        _copy(spare_residual, work.residual, 1.0)
        for row in range(len(work.factor)):
            _copy(work.spare_factor[row], work.factor[row], 1.0)
    state.rescale_step[0] *= math.exp(tuning * (accepted - TARGET_ACCEPTANCE))

    if math.isnan(current):
        state.noise_variance[0] = math.nan  # the factorisation failed; the chain stops
        return
    _draw_noise(data, prior, state, work, mixing, rng)
    if data.cycle > 1:
        for edge in range(edges):
            _copy(data.design[edge], work.design[edge], 1.0)
        whiten_many_rows(work.factor, work.design)


@jit
def update_noise_alone(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Draw only the noise variance, within a cycle, where the local variances stay."""
    _draw_noise(data, prior, state, work, _draw_mixing(prior, state, rng), rng)


@jit
def _draw_mixing(prior: Prior, state: State, rng: np.random.Generator) -> float:
    """Draw the gamma scale that makes an inverse gamma tau^2 a half-Cauchy tau."""
    return gamma(rng, 1.0, 1 / prior.noise_scale**2 + 1 / state.noise_variance[0])


@jit
def _draw_noise(
    data: Data, prior: Prior, state: State, work: Workspace, mixing: float, rng: np.random.Generator
) -> None:
    if not prior.latent:
        squares = dot(work.residual, work.residual)
        state.noise_variance[0] = 1 / gamma(rng, (data.dof + 1) / 2, mixing + squares / 2)


@inline
def _copy(source: Floats, target: Floats, factor: float) -> None:
    for index in range(len(source)):
        target[index] = factor * source[index]


@inline
def _form_covariances(data: Data, state: State, work: Workspace, ratio: float) -> None:
    edges, rows = data.design.shape
    for edge in range(edges):
        sd = math.sqrt(state.local_variances[edge])
        for row in range(rows):
            work.scaled_design[edge, row] = sd * data.design[edge, row]
    column_products(work.scaled_design, work.factor)
    for row in range(rows):
        for column in range(rows):
            work.spare_factor[row, column] = (
                work.base[row, column] + ratio * work.factor[row, column]
            )
            work.factor[row, column] += work.base[row, column]


@jit
def _log_evidence(
    prior: Prior, covariance: Floats, residual: Floats, dof: int, mixing: float
) -> float:
    """The log marginal likelihood. Factorises the covariance and whitens the residual in place."""
    log_determinant = factorise(covariance)
    whiten(covariance, residual)
    half_squares = dot(residual, residual) / 2
    if prior.latent:
        return -log_determinant - half_squares
    return -log_determinant - (dof + 1) / 2 * math.log(mixing + half_squares)


@inline
def _log_prior_of_log_rate(prior: Prior, rate: float, edges: int) -> float:
    total = 2 * edges / rate  # the unstructured part's variance, in units of the noise's
    if prior.paper:
        return math.log(rate) - rate
    if prior.latent:  # separable classes cannot tame a heavy tail
        return math.log(total) / 2 - total / (2 * prior.unstructured_scale**2)
    return math.log(total) / 2 - 1.5 * math.log1p(total)  # BetaPrime(1/2, 1)
