"""Each edge's departure from the low-rank part, and the variances that shrink it."""

import math

import numpy as np

from bnsp_dask.network.kernels.paper.state import Data, Prior, State, Workspace, low_rank_effects
from bnsp_dask.numerics.jit import jit
from bnsp_dask.numerics.linalg import add_combination, back_substitute, dot, project, whiten
from bnsp_dask.numerics.variates import gamma, reciprocal_inverse_gaussian

# Bounds a horseshoe's local scale, squared, so that the covariance can still be factorised.
LONGEST_TAIL = 1e10


@jit
def update_effects(data: Data, state: State, work: Workspace, rng: np.random.Generator) -> None:
    """Draw the unstructured part and the coefficients jointly, and total the effects.

    It perturbs and solves once (Bhattacharya, Chakraborty and Mallick 2016).
    """
    edges, rows = data.design.shape
    noise_sd = math.sqrt(state.noise_variance[0])
    for edge in range(edges):
        sd = noise_sd * math.sqrt(state.local_variances[edge])
        work.unstructured[edge] = sd * rng.standard_normal()
    perturbed = np.zeros(rows)
    for row in range(rows):
        perturbed[row] = noise_sd * rng.standard_normal()
    add_combination(work.unstructured, data.design, -1.0, perturbed)
    for index in range(len(data.covariates)):
        work.coefficients[index] = rng.standard_normal()
    add_combination(work.coefficients, data.covariates, -1.0, perturbed)
    whiten(work.factor, perturbed)
    for row in range(rows):
        perturbed[row] += work.residual[row]
    back_substitute(work.factor, perturbed)
    for index, column in enumerate(data.covariates):
        work.coefficients[index] += dot(column, perturbed)
    correction = np.zeros(edges)
    project(data.design, perturbed, correction)
    low_rank_effects(data, state, work.effects)
    for edge in range(edges):
        work.unstructured[edge] += state.local_variances[edge] * correction[edge]
        work.effects[edge] += work.unstructured[edge]


@jit
def update_local_variances(state: State, work: Workspace, rng: np.random.Generator) -> None:
    """Draw the Bayesian lasso's local variances (Park and Casella 2008)."""
    rate = state.rate[0]
    per_unit = 1 / math.sqrt(rate * state.noise_variance[0])
    for edge in range(len(work.unstructured)):
        state.local_variances[edge] = reciprocal_inverse_gaussian(
            rng.standard_normal(), rng.random(), abs(work.unstructured[edge]) * per_unit, rate
        )


@jit
def update_rate(prior: Prior, state: State, rng: np.random.Generator) -> None:
    """Draw theta, given that the local variances are exponential with rate theta / 2."""
    edges, half_sum = len(state.local_variances), state.local_variances.sum() / 2
    if prior.latent:
        # Metropolis, proposing from all of the conditional but the half-normal's tail.
        proposed = gamma(rng, edges - 0.5, half_sum)
        growth = 2 * edges * (1 / proposed - 1 / state.rate[0])
        if rng.random() < math.exp(-growth / (2 * prior.unstructured_scale**2)):
            state.rate[0] = proposed
    else:
        # A beta prime is a gamma whose rate is a gamma variate.
        prior_rate = 1.0 if prior.paper else gamma(rng, 1.5, 2 * edges + state.rate[0])
        state.rate[0] = gamma(rng, edges + 1.0, prior_rate + half_sum)


@jit
def update_horseshoe(state: State, work: Workspace, rng: np.random.Generator) -> None:
    """Draw local variances as 2 / theta times a squared half-Cauchy (Makalic and Schmidt 2016).

    Theta itself moves only in the joint rescaling.
    """
    overall = 2 / state.rate[0]
    for edge, effect in enumerate(work.unstructured):
        mixing = rng.standard_exponential() / (1 + overall / state.local_variances[edge])
        signal = effect * effect / (2 * overall * state.noise_variance[0])
        local = (mixing + signal) / rng.standard_exponential()
        if local < LONGEST_TAIL:
            state.local_variances[edge] = overall * local
