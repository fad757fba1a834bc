"""The sign of each latent dimension, and the scale that they share."""

import math

import numpy as np

from bnsp_dask.network.kernels.state import Data, Prior, State, Workspace
from bnsp_dask.numerics.jit import Floats, inline, jit
from bnsp_dask.numerics.linalg import add_combination, dot, multiply, whiten_rows
from bnsp_dask.numerics.variates import gamma


@jit
def dimension_fits(data: Data, state: State, work: Workspace) -> Floats:
    """Each dimension's whitened fit at sign and scale one, on (dimension, row)."""
    edges, rows = data.design.shape
    rank = len(state.signs)
    products, fits = np.zeros((rank, edges)), np.zeros((rank, rows))
    for edge in range(edges):
        node_a, node_b = data.node_a[edge], data.node_b[edge]
        if state.active[node_a] and state.active[node_b]:
            for dimension in range(rank):
                products[dimension, edge] = (
                    state.positions[node_a, dimension] * state.positions[node_b, dimension]
                )
    multiply(products, data.design, fits)
    whiten_rows(work.factor, fits)
    return fits


@inline
def zero_weight(dimension: int) -> float:
    """Prior weight of a zero sign, against one each for plus and minus."""
    return (dimension + 1.0) ** 1.01


@jit
def update_signs(state: State, work: Workspace, fits: Floats, rng: np.random.Generator) -> None:
    scale, noise_variance = state.scale[0], state.noise_variance[0]
    for dimension, fit in enumerate(fits):
        old = state.signs[dimension]
        size = scale * scale * dot(fit, fit)
        match = scale * dot(fit, work.residual) + old * size
        log_plus = (match - size / 2) / noise_variance
        log_minus = (-match - size / 2) / noise_variance
        highest = max(0.0, log_plus, log_minus)
        plus, minus = math.exp(log_plus - highest), math.exp(log_minus - highest)
        target = rng.random() * (plus + minus + zero_weight(dimension) * math.exp(-highest))
        new = 1.0 if target < plus else -1.0 if target < plus + minus else 0.0
        state.signs[dimension] = new
        for row in range(len(fit)):
            work.residual[row] -= (new - old) * scale * fit[row]


@jit
def update_scale(
    prior: Prior, state: State, work: Workspace, fits: Floats, rng: np.random.Generator
) -> None:
    """Draw the scale as a Cauchy, which is conjugate, and hand a minus over to the signs."""
    old, noise_variance = state.scale[0], state.noise_variance[0]
    fit = np.zeros(fits.shape[1])
    add_combination(state.signs, fits, 1.0, fit)
    size = dot(fit, fit)
    precision = size / noise_variance + gamma(rng, 1.0, (prior.low_rank_scale**2 + old * old) / 2)
    mean = (dot(fit, work.residual) + old * size) / noise_variance / precision
    new = mean + rng.standard_normal() / math.sqrt(precision)
    for row in range(len(fit)):
        work.residual[row] -= (new - old) * fit[row]
    state.scale[0] = abs(new)
    if new < 0:
        for dimension in range(len(state.signs)):
            state.signs[dimension] = 0.0 - state.signs[dimension]
