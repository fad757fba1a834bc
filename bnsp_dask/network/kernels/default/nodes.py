"""Which nodes are active, and where they lie."""

import math

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.kernels.default.singles import add_single, set_single
from bnsp_dask.network.kernels.default.state import (
    Data,
    Prior,
    State,
    Workspace,
    active_pairs,
    add_scaled,
    combine_edges,
    info_and_score,
    weighted_dot,
)
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.linalg import factorise_tiny
from bnsp_dask.numerics.variates import with_log_odds

_JUMPING = 0.25  # the chance that a node tries to change sides together with its single edges


@jit
def update_nodes(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Draw each node's indicator with its position integrated out, and then the position."""
    nodes, rank = state.positions.shape
    used, others = np.flatnonzero(state.lambdas), state.active.sum()
    factor, position = np.zeros((len(used), len(used))), np.zeros(len(used))
    earlier, first = np.zeros(nodes), int(rng.integers(0, nodes))  # no node is always the first
    for turn in range(nodes):
        node = (first + turn) % nodes
        others -= state.active[node]
        partners = _set_slopes(data, state, work, node, used)
        if state.active[node]:
            for index, dimension in enumerate(used):
                add_scaled(work.residual, state.positions[node, dimension], work.slopes[index])
        log_odds = _factorise(work, factor) + _prior_log_odds(prior, state, work, others)
        if rng.random() < _JUMPING:
            _jump(
                data, prior, state, work, node, partners, log_odds, factor, position, earlier, rng
            )
        log_odds += _whitened_score(work, factor, position)
        state.active[node] = with_log_odds(
            rng, log_odds + _singles_odds(data, state, work, partners)
        )
        others += state.active[node]
        for r in range(rank):
            state.positions[node, r] = rng.standard_normal() if state.active[node] else 0.0
        if state.active[node]:
            for index in range(len(used) - 1, -1, -1):
                position[index] += state.positions[node, used[index]]
                for later in range(index + 1, len(used)):
                    position[index] -= factor[index, later] * position[later]
                position[index] /= factor[index, index]
                state.positions[node, used[index]] = position[index]
                add_scaled(work.residual, -position[index], work.slopes[index])


@inline
def _set_slopes(data: Data, state: State, work: Workspace, node: int, used: Integers) -> int:
    """List a node's edges to active partners, and find the fit's slope in its position."""
    partners = 0
    for other in range(len(state.active)):
        edge = data.edge_of[node, other]
        if state.active[other] and edge >= 0:
            scale = math.exp(state.scale_power[0] * data.log_scales[edge])
            for index in range(len(used)):
                loading = state.lambdas[used[index]] * state.positions[other, used[index]]
                work.loadings[index, partners] = scale * loading
            work.edges[partners] = edge
            partners += 1
    combine_edges(data, work, partners, len(used))
    return partners


@inline
def _factorise(work: Workspace, factor: Floats) -> float:
    """Factorise the position's posterior precision. Returns the log of Occam's factor."""
    for row in range(len(factor)):
        for column in range(row, len(factor)):
            factor[row, column] = weighted_dot(work.slopes[row], work.weights, work.slopes[column])
        factor[row, row] += 1.0
    return -factorise_tiny(factor)


@inline
def _whitened_score(work: Workspace, factor: Floats, score: Floats) -> float:
    """Set the position's whitened score. Returns the log likelihood that a position can gain."""
    gain = 0.0
    for row in range(len(score)):
        score[row] = info_and_score(work.slopes[row], work)[1]
        for above in range(row):
            score[row] -= factor[above, row] * score[above]
        score[row] /= factor[row, row]
        gain += score[row] ** 2 / 2
    return gain


@inline
def _prior_log_odds(prior: Prior, state: State, work: Workspace, others: int) -> float:
    """The log odds of one more active node, which also narrows the lambdas' prior."""
    log_odds = math.log((1 + others) / (prior.inactive_shape + len(state.active) - 1 - others))
    fewer, more = active_pairs(others), active_pairs(others + 1)
    for dimension in range(len(state.lambdas)):
        if state.lambdas[dimension] != 0:
            size = work.lambda_precisions[dimension] * state.lambdas[dimension] ** 2
            log_odds += (math.log(more / fewer) - (more - fewer) * size) / 2
    return log_odds


@inline
def _singles_odds(data: Data, state: State, work: Workspace, partners: int) -> float:
    """The log evidence that a node is active, from which of its listed edges are single ones."""
    present = candidates = 0
    for at in range(partners):
        candidates += data.supported[work.edges[at]]
        present += state.singles[work.edges[at]] != 0
    outside, inside = state.single_shares
    absent = candidates - present
    return present * math.log(inside / outside) + absent * math.log((1 - inside) / (1 - outside))


@inline
def _jump(
    data: Data,
    prior: Prior,
    state: State,
    work: Workspace,
    node: int,
    partners: int,
    log_odds: float,
    factor: Floats,
    score: Floats,
    earlier: Floats,
    rng: np.random.Generator,
) -> None:
    """Propose that a node gains or loses all its single edges to active nodes, and its activity.

    Where such edges are common, a node could not change sides one edge at a time. A birth draws
    them in turn, each given those before, so that the Metropolis ratio is the product of their
    evidences. A death finds the same product for the edges that it has.
    """
    dying = state.active[node] == 1
    for at in range(partners):
        earlier[at] = state.singles[work.edges[at]]
        if earlier[at] != 0 and not dying:
            return  # no death leads here
    for at in range(partners):
        set_single(data, state, work, work.edges[at], 0.0)
    for at in range(partners):
        if data.supported[work.edges[at]]:
            effect = earlier[at] if dying else math.nan
            log_odds += add_single(data, prior, state, work, work.edges[at], effect, rng)
    log_odds += _whitened_score(work, factor, score)
    accepted = -rng.standard_exponential() < (-log_odds if dying else log_odds)
    if accepted == dying:
        for at in range(partners):
            set_single(data, state, work, work.edges[at], 0.0)
