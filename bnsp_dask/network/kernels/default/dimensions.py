"""The low-rank part as a whole: each dimension's lambda, and the units of its pattern."""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.default.state import (
    Data,
    Prior,
    State,
    Workspace,
    active_pairs,
    add_scaled,
    combine_edges,
    info_and_score,
)
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.variates import gamma, spike_or_slab


@inline
def list_active_edges(data: Data, state: State, work: Workspace) -> int:
    """List the edges between active nodes, and count them."""
    count = 0
    for node in range(len(state.active)):
        if state.active[node]:
            for other in range(node + 1, len(state.active)):
                if state.active[other] and data.edge_of[node, other] >= 0:
                    work.edges[count] = data.edge_of[node, other]
                    count += 1
    return count


@inline
def low_rank_effect(data: Data, state: State, edge: int) -> float:
    node_a, node_b, total = data.node_a[edge], data.node_b[edge], 0.0
    for r in range(len(state.lambdas)):
        total += state.lambdas[r] * state.positions[node_a, r] * state.positions[node_b, r]
    return total * math.exp(state.scale_power[0] * data.log_scales[edge])


@inline
def update_lambda_precisions(
    prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Draw the gamma precisions that make each lambda's normal prior a Student t."""
    pairs, dof = active_pairs(state.active.sum()), prior.tail_dof
    for dimension in range(len(state.lambdas)):
        size = pairs * state.lambdas[dimension] ** 2
        work.lambda_precisions[dimension] = gamma(
            rng, (dof + (size != 0)) / 2, (dof * prior.dimension_scale**2 + size) / 2
        )


@jit
def update_lambdas(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Draw each lambda, which may be zero, so that a dimension can be born small and grow."""
    count, rank = list_active_edges(data, state, work), len(state.lambdas)
    for at in range(count):
        edge = work.edges[at]
        scale = math.exp(state.scale_power[0] * data.log_scales[edge])
        for r in range(rank):
            product = state.positions[data.node_a[edge], r] * state.positions[data.node_b[edge], r]
            work.loadings[r, at] = scale * product
    combine_edges(data, work, count, rank)
    active = state.active.sum()
    for r in range(rank):
        old, precision = state.lambdas[r], work.lambda_precisions[r] * active_pairs(active)
        info, score = info_and_score(work.slopes[r], work)
        log_odds = -math.log(prior.zero_odds * (r + 1))
        state.lambdas[r] = spike_or_slab(rng, info, score + old * info, 1 / precision, log_odds)
        add_scaled(work.residual, old - state.lambdas[r], work.slopes[r])
        if state.lambdas[r] != 0 and active:
            _trade_sizes(state, r, active, precision, rng)


@inline
def _trade_sizes(
    state: State, r: int, active: int, precision: float, rng: np.random.Generator
) -> None:
    """Stretch a dimension's positions and shrink its lambda, which leaves the fit as it is."""
    squares = 0.0
    for node in range(len(state.active)):
        squares += state.positions[node, r] ** 2
    step = rng.standard_normal() / math.sqrt(active)
    log_ratio = (active - 2) * step - squares * math.expm1(2 * step) / 2
    log_ratio -= precision * state.lambdas[r] ** 2 * math.expm1(-4 * step) / 2
    if -rng.standard_exponential() < log_ratio:
        state.lambdas[r] *= math.exp(-2 * step)
        for node in range(len(state.active)):
            state.positions[node, r] *= math.exp(step)


@jit
def update_scale_power(data: Data, state: State, work: Workspace, rng: np.random.Generator) -> None:
    """Propose a new power of the edges' scales, whose prior is uniform from 0 to 1.

    The positions and the lambdas make up for all of the change that a node's edges have in common.
    """
    step = rng.standard_normal() * 10 ** rng.uniform(-2.5, 0.0)
    if not 0 <= state.scale_power[0] + step <= 1:
        return
    count = list_active_edges(data, state, work)
    overall, by_node = _common_log_scales(data, work, count)
    log_ratio, pairs = 0.0, active_pairs(state.active.sum())
    for r, lambda_r in enumerate(state.lambdas):
        if lambda_r != 0:
            size = work.lambda_precisions[r] * pairs * lambda_r**2
            log_ratio += _log_ratio_of_shrinking(size, step * overall)
        for node in range(len(by_node)):
            if state.active[node] and lambda_r != 0:
                size = state.positions[node, r] ** 2
                log_ratio += _log_ratio_of_shrinking(size, step * by_node[node])
    for at in range(count):
        edge = work.edges[at]
        common = overall + by_node[data.node_a[edge]] + by_node[data.node_b[edge]]
        growth = math.expm1(step * (data.log_scales[edge] - common))
        work.loadings[0, at] = growth * low_rank_effect(data, state, edge)
    combine_edges(data, work, count, 1)
    info, score = info_and_score(work.slopes[0], work)
    if -rng.standard_exponential() < log_ratio + score - info / 2:
        add_scaled(work.residual, -1.0, work.slopes[0])
        state.scale_power[0] += step
        for used in np.flatnonzero(state.lambdas):
            state.lambdas[used] *= math.exp(-step * overall)
            for node in range(len(by_node)):
                state.positions[node, used] *= math.exp(-step * by_node[node])


@jit
def _common_log_scales(data: Data, work: Workspace, count: int) -> tuple[float, Floats]:
    """Give the listed edges' mean log scale, and how far each node's lie from it."""
    sums, degrees = np.zeros(len(data.edge_of)), np.zeros(len(data.edge_of))
    for edge in work.edges[:count]:
        for node in (data.node_a[edge], data.node_b[edge]):
            sums[node] += data.log_scales[edge]
            degrees[node] += 1
    overall = sums.sum() / max(2 * count, 1)
    for node in range(len(sums)):
        sums[node] = sums[node] / degrees[node] - overall if degrees[node] else 0.0
    return overall, sums


@inline
def _log_ratio_of_shrinking(squared: float, step: float) -> float:
    """The log prior ratio and Jacobian of multiplying a standard normal variate by exp(-step)."""
    return -step - squared * math.expm1(-2 * step) / 2
