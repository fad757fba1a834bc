"""Lambda, the multiplier of each latent dimension."""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.paper.state import Data, State, Workspace, whiten_combinations
from bnsp_dask.numerics.jit import jit
from bnsp_dask.numerics.linalg import dot, multiply
from bnsp_dask.numerics.variates import with_log_odds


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
def update_lambdas(state: State, work: Workspace, fits: Floats, rng: np.random.Generator) -> None:
    """Draw each lambda given the others, and keep the residual current."""
    for dimension, fit in enumerate(fits):
        old = state.lambdas[dimension]
        # The log likelihood is score * lambda - info * lambda^2 / 2 (info is Fisher's).
        info = dot(fit, fit) / state.noise_variance[0]
        score = dot(fit, work.residual) / state.noise_variance[0] + old * info
        zero_odds = (dimension + 1.0) ** 1.01 / 2
        new = _draw_sign(info, score, zero_odds, rng)
        state.lambdas[dimension] = new
        for row in range(len(fit)):
            work.residual[row] -= (new - old) * fit[row]


@jit
def _draw_sign(info: float, score: float, zero_odds: float, rng: np.random.Generator) -> float:
    log_evidence = abs(score) + math.log1p(math.exp(-2 * abs(score))) - math.log(2) - info / 2
    if not with_log_odds(rng, log_evidence - math.log(zero_odds)):
        return 0.0
    return 1.0 if with_log_odds(rng, 2 * score) else -1.0
