"""The baseline: the paper's prior, sampled one conditional at a time, with nothing integrated out
but a node's own position. The effects are drawn by the fast solve of Bhattacharya et al. (2016)."""

import math

import numba
import numpy as np

from bnsp_dask.numerics.variates import (
    draw_wishart,
    gamma,
    reciprocal_inverse_gaussian,
    with_log_odds,
)


@numba.njit
def draw_effects(design, response, prior_mean, variances, noise, rng):
    guess = prior_mean + np.sqrt(noise * variances) * rng.standard_normal(len(variances))
    mismatch = response - guess @ design - math.sqrt(noise) * rng.standard_normal(len(response))
    scaled = design * variances.reshape(-1, 1)
    return guess + scaled @ np.linalg.solve(design.T @ scaled + np.eye(len(response)), mismatch)


@numba.njit
def draw_node(node, edge_of, effects, variances, positions, active, signs, precision, rng):
    posterior, shift = precision.copy(), np.zeros(len(signs))
    for other in range(len(active)):
        if other != node and active[other]:
            edge = edge_of[node, other]
            for row in range(len(signs)):
                loading = signs[row] * positions[other, row] / variances[edge]
                shift[row] += loading * effects[edge]
                for column in range(len(signs)):
                    posterior[row, column] += loading * signs[column] * positions[other, column]
    root, others = np.linalg.cholesky(posterior), active.sum() - active[node]
    inverse = np.linalg.inv(root)
    whitened = inverse @ shift
    evidence = (np.linalg.slogdet(precision)[1] + whitened @ whitened) / 2
    evidence += math.log((1 + others) / (len(active) - others)) - np.log(np.diag(root)).sum()
    active[node] = with_log_odds(rng, evidence)
    positions[node] = active[node] * ((whitened + rng.standard_normal(len(signs))) @ inverse)


@numba.njit
def draw_signs(products, effects, variances, signs, rng):
    for dimension in range(len(products)):
        product = products[dimension]
        left = (effects - signs @ products + signs[dimension] * product) / variances
        match, size = left @ product, (product / variances) @ product
        logs = np.array([-match - size / 2, 1.01 * math.log(dimension + 1), match - size / 2])
        signs[dimension] = np.argmax(logs - np.log(rng.standard_exponential(3))) - 1


@numba.njit
def plain_gibbs(data, prior, state, rng, sweeps):
    """Effects on (sweep, edge). Takes what our own sampler does."""
    design, response, signs = data.design, data.response, state.lambdas
    variances, noise, rate = state.local_variances, state.noise_variance[0], state.rate[0]
    kept, low_rank = np.zeros((sweeps, len(design))), np.zeros(len(design))
    for sweep in range(sweeps):
        kept[sweep] = effects = draw_effects(design, response, low_rank, variances, noise, rng)
        residual, departure = response - effects @ design, effects - low_rank
        mixing = gamma(rng, 1.0, 1 / prior.noise_scale**2 + 1 / noise)
        squares = residual @ residual + (departure / variances) @ departure
        noise = 1 / gamma(rng, (data.dof + len(design) + 1) / 2, mixing + squares / 2)
        for edge, size in enumerate(np.abs(departure) / math.sqrt(rate * noise)):
            variances[edge] = reciprocal_inverse_gaussian(
                rng.standard_normal(), rng.random(), size, rate
            )
        rate, spreads = gamma(rng, len(design) + 1.0, 1 + variances.sum() / 2), noise * variances
        positions, active, precision = state.positions, state.active, state.precision
        for node in range(len(active)):
            draw_node(
                node, data.edge_of, effects, spreads, positions, active, signs, precision, rng
            )
        scatter = np.eye(len(signs)) + positions.T @ positions
        draw_wishart(rng, prior.wishart_dof + active.sum(), scatter, precision)
        for row in range(len(signs)):
            precision[row:, row] = precision[row, row:]
        products = np.ascontiguousarray((positions[data.node_a] * positions[data.node_b]).T)
        if sweep >= 500:  # held at first, as ours are
            draw_signs(products, effects, spreads, signs, rng)
        low_rank = signs @ products
    return kept
