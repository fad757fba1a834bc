"""Lambda, the multiplier of each latent dimension."""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.state import Data, Prior, State, Workspace, whiten_combinations
from bnsp_dask.numerics.jit import jit
from bnsp_dask.numerics.linalg import dot, multiply
from bnsp_dask.numerics.variates import gamma, with_log_odds


@jit
def dimension_fits(data: Data, state: State, work: Workspace) -> Floats:
    """Each dimension's whitened fit at a lambda of one, on (dimension, row)."""
    edges, rows = data.design.shape
    rank = len(state.lambdas)
    products, fits = np.zeros((rank, edges)), np.zeros((rank, rows))
    for edge in range(edges):
        node_a, node_b = data.node_a[edge], data.node_b[edge]
        if state.active[node_a] and state.active[node_b]:
            for r in range(rank):
                products[r, edge] = state.positions[node_a, r] * state.positions[node_b, r]
    multiply(products, work.design, fits)
    whiten_combinations(data, work, fits)
    return fits


@jit
def update_lambdas(
    prior: Prior, state: State, work: Workspace, fits: Floats, rng: np.random.Generator
) -> None:
    """Draw each lambda given the others, and keep the residual current."""
    for dimension, fit in enumerate(fits):
        old = state.lambdas[dimension]
        # The log likelihood is slope * lambda - curvature * lambda^2 / 2.
        curvature = dot(fit, fit) / state.noise_variance[0]
        slope = dot(fit, work.residual) / state.noise_variance[0] + old * curvature
        zero_odds = (dimension + 1.0) ** 1.01 / 2
        if prior.paper:
            new = _draw_sign(curvature, slope, zero_odds, rng)
        else:
            new = _draw_spike_or_slab(prior, old, curvature, slope, zero_odds, rng)
        state.lambdas[dimension] = new
        for row in range(len(fit)):
            work.residual[row] -= (new - old) * fit[row]


@jit
def _draw_sign(curvature: float, slope: float, zero_odds: float, rng: np.random.Generator) -> float:
    log_evidence = abs(slope) + math.log1p(math.exp(-2 * abs(slope))) - math.log(2) - curvature / 2
    if not with_log_odds(rng, log_evidence - math.log(zero_odds)):
        return 0.0
    return 1.0 if with_log_odds(rng, 2 * slope) else -1.0


@jit
def _draw_spike_or_slab(
    prior: Prior,
    old: float,
    curvature: float,
    slope: float,
    zero_odds: float,
    rng: np.random.Generator,
) -> float:
    """Draw a lambda that is zero or continuous, so that a dimension can be born small and grow."""
    slab = 1 / prior.lambda_scale**2
    if not prior.light_tails:
        # A Cauchy is a normal whose precision is a gamma variate.
        slab = gamma(rng, 1.0 if old else 0.5, (prior.lambda_scale**2 + old * old) / 2)
    precision = curvature + slab
    log_evidence = (math.log(slab / precision) + slope * slope / precision) / 2
    if not with_log_odds(rng, log_evidence - math.log(zero_odds)):
        return 0.0
    return slope / precision + rng.standard_normal() / math.sqrt(precision)
