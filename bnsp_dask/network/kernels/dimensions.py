"""The weight of each latent dimension."""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.state import Data, Prior, State, Workspace, whiten_combinations
from bnsp_dask.numerics.jit import jit
from bnsp_dask.numerics.linalg import dot, multiply
from bnsp_dask.numerics.variates import gamma, with_log_odds


@jit
def dimension_fits(data: Data, state: State, work: Workspace) -> Floats:
    """Each dimension's whitened fit at weight one, on (dimension, row)."""
    edges, rows = data.design.shape
    rank = len(state.lambdas)
    products, fits = np.zeros((rank, edges)), np.zeros((rank, rows))
    for edge in range(edges):
        node_a, node_b = data.node_a[edge], data.node_b[edge]
        if state.active[node_a] and state.active[node_b]:
            for dimension in range(rank):
                products[dimension, edge] = (
                    state.positions[node_a, dimension] * state.positions[node_b, dimension]
                )
    multiply(products, work.design, fits)
    whiten_combinations(data, work, fits)
    return fits


@jit
def update_lambdas(
    prior: Prior, state: State, work: Workspace, fits: Floats, rng: np.random.Generator
) -> None:
    for dimension, fit in enumerate(fits):
        old = state.lambdas[dimension]
        # The log likelihood of a weight w is match * w - size * w^2 / 2.
        size = dot(fit, fit) / state.noise_variance[0]
        match = dot(fit, work.residual) / state.noise_variance[0] + old * size
        zero_odds = (dimension + 1.0) ** 1.01 / 2
        if prior.paper:
            new = _draw_sign(size, match, zero_odds, rng)
        else:
            new = _draw_spike_or_slab(prior, old, size, match, zero_odds, rng)
        state.lambdas[dimension] = new
        for row in range(len(fit)):
            work.residual[row] -= (new - old) * fit[row]


@jit
def _draw_sign(size: float, match: float, zero_odds: float, rng: np.random.Generator) -> float:
    log_evidence = abs(match) + math.log1p(math.exp(-2 * abs(match))) - math.log(2) - size / 2
    if not with_log_odds(rng, log_evidence - math.log(zero_odds)):
        return 0.0
    return 1.0 if with_log_odds(rng, 2 * match) else -1.0


@jit
def _draw_spike_or_slab(
    prior: Prior, old: float, size: float, match: float, zero_odds: float, rng: np.random.Generator
) -> float:
    """A dimension can be born small and grow, or shrink and die: so chains change rank."""
    slab = 1 / prior.lambda_scale**2
    if not prior.light_tails:
        # A Cauchy is a normal whose precision is a gamma variate.
        slab = gamma(rng, 1.0 if old else 0.5, (prior.lambda_scale**2 + old * old) / 2)
    precision = size + slab
    log_evidence = (math.log(slab / precision) + match * match / precision) / 2
    if not with_log_odds(rng, log_evidence - math.log(zero_odds)):
        return 0.0
    return match / precision + rng.standard_normal() / math.sqrt(precision)
