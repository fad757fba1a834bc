"""The single edges: a few effects that are too large for the diffuse part and fit no pattern.

An edge has one with a chance that depends on whether both of its nodes are active.
"""

import math

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.network.kernels.default.dimensions import low_rank_effect
from bnsp_dask.network.kernels.default.state import (
    Data,
    Prior,
    State,
    Workspace,
    add_scaled,
    info_and_score,
)
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.variates import gamma, normal_log_evidence, spike_or_slab

# Edges with an inactive end are many and seldom matter, so a sweep visits an eighth of them, but
# within these bounds.
_LEAST_VISITED, _MOST_VISITED = 256, 4096
_RELOCATING = 0.25  # the share of that work which goes to moving an effect to another edge


@jit
def update_singles(
    data: Data, prior: Prior, state: State, work: Workspace, rng: np.random.Generator
) -> None:
    """Draw the edges' own effects one by one, and then their variance and their shares."""
    edges, variance = len(state.singles), state.single_variance[0]
    first, visited = (
        int(rng.integers(0, edges)),
        min(max(edges // 8, _LEAST_VISITED), _MOST_VISITED),
    )
    log_odds = np.log(state.single_shares / (1 - state.single_shares)) - prior.single_cost
    candidates, present, squares = np.zeros(2), np.zeros(2), 0.0
    if rng.random() < _RELOCATING * min(visited / edges, 1):
        _relocate(data, state, work, log_odds, rng)
        _relocate_pair(data, state, work, rng)
    for turn in range(edges):
        edge = first + turn if first + turn < edges else first + turn - edges
        if not data.supported[edge]:
            continue
        inside = state.active[data.node_a[edge]] & state.active[data.node_b[edge]]
        effect, has_turn = state.singles[edge], inside or turn < visited
        if has_turn or effect != 0:
            info, score = info_and_score(data.design[edge], work)
            odds = log_odds[inside] if has_turn else math.inf  # out of turn, only its size moves
            effect = spike_or_slab(rng, info, score + effect * info, variance, odds)
            set_single(data, state, work, edge, effect)
        candidates[inside] += 1
        present[inside] += effect != 0
        squares += effect * effect
    dof = prior.tail_dof + 1
    state.single_variance[0] = 1 / gamma(
        rng, (dof + present.sum()) / 2, (dof * prior.single_scale**2 + squares) / 2
    )
    for inside, (some, none) in enumerate((prior.outside_shapes, prior.inside_shapes)):
        share = rng.beta(some + present[inside], none + candidates[inside] - present[inside])
        state.single_shares[inside] = min(max(share, 1e-300), 1 - 1e-12)


@jit
def _relocate(
    data: Data, state: State, work: Workspace, log_odds: Floats, rng: np.random.Generator
) -> None:
    """Take one single edge's effect away, and draw which of all the edges without one gets it.

    Of two edges that are nearly the same, the first to have an effect would else keep it for ever.
    """
    present, variance = np.flatnonzero(state.singles), state.single_variance[0]
    if len(present) == 0:
        return
    chosen, best = present[rng.integers(0, len(present))], -math.inf
    set_single(data, state, work, chosen, 0.0)
    for edge in range(len(state.singles)):
        if data.supported[edge] and state.singles[edge] == 0:
            info, score = info_and_score(data.design[edge], work)
            inside = state.active[data.node_a[edge]] & state.active[data.node_b[edge]]
            weight = log_odds[inside] + normal_log_evidence(info, score, variance)
            weight -= math.log(rng.standard_exponential())  # so that the largest is a draw
            if weight > best:
                chosen, best = edge, weight
    info, score = info_and_score(data.design[chosen], work)
    set_single(data, state, work, chosen, spike_or_slab(rng, info, score, variance, math.inf))


@jit
def _relocate_pair(data: Data, state: State, work: Workspace, rng: np.random.Generator) -> None:
    """If just two nodes are active, draw which edge's ends they are. Its whole effect goes along.

    A lone strong edge is mostly held by the low-rank part, which `_relocate` cannot move.
    """
    pair = np.flatnonzero(state.active)
    old = data.edge_of[pair[0], pair[1]] if len(pair) == 2 else -1
    if old < 0 or not data.supported[old]:
        return
    single, low_rank = state.singles[old], low_rank_effect(data, state, old)
    set_single(data, state, work, old, 0.0)
    add_scaled(work.residual, low_rank, data.design[old])
    chosen, best = old, -math.inf
    for edge in range(len(state.singles)):
        if data.supported[edge] and state.singles[edge] == 0:
            growth = math.exp(state.scale_power[0] * (data.log_scales[edge] - data.log_scales[old]))
            effect = single + growth * low_rank
            info, score = info_and_score(data.design[edge], work)
            weight = effect * (score - info * effect / 2) - math.log(rng.standard_exponential())
            if weight > best:
                chosen, best = edge, weight
    positions = state.positions[pair]
    for node in pair:
        state.active[node], state.positions[node, :] = 0, 0.0
    for end, node in enumerate((data.node_a[chosen], data.node_b[chosen])):
        state.active[node] = 1
        add_scaled(state.positions[node], 1.0, positions[end])
    add_scaled(work.residual, -low_rank_effect(data, state, chosen), data.design[chosen])
    set_single(data, state, work, chosen, single)


@inline
def set_single(data: Data, state: State, work: Workspace, edge: int, effect: float) -> None:
    if effect != state.singles[edge]:
        add_scaled(work.residual, state.singles[edge] - effect, data.design[edge])
        state.singles[edge] = effect


@inline
def add_single(
    data: Data,
    prior: Prior,
    state: State,
    work: Workspace,
    edge: int,
    effect: float,
    rng: np.random.Generator,
) -> float:
    """Give an edge with no effect this one or, for NaN, a draw, as if both its nodes were active.

    Returns the log evidence of their being so, with the effect integrated out.
    """
    (outside, inside), variance = state.single_shares, state.single_variance[0]
    info, score = info_and_score(data.design[edge], work)
    log_odds = math.log(inside / (1 - inside)) - prior.single_cost
    if math.isnan(effect):
        effect = spike_or_slab(rng, info, score, variance, log_odds)
    set_single(data, state, work, edge, effect)
    log_odds += normal_log_evidence(info, score, variance)
    return np.logaddexp(0.0, log_odds) + math.log((1 - inside) / (1 - outside))
