"""Which nodes are active, where they lie, and the covariance of their positions."""

import math

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.kernels.paper.state import Data, Prior, State, Workspace, whiten_combinations
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.linalg import back_substitute, dot, factorise_tiny, multiply, whiten
from bnsp_dask.numerics.variates import draw_wishart, with_log_odds


@jit
def update_nodes(data: Data, state: State, work: Workspace, rng: np.random.Generator) -> None:
    """Draw each node's indicator with its position integrated out, and then the position."""
    nodes, rank = state.positions.shape
    rows = len(work.residual)
    used = np.flatnonzero(state.lambdas)
    design, edge_rows = np.zeros((len(used), rows)), np.zeros((nodes, rows))
    loadings = np.zeros((len(used), nodes))
    precision, position = np.zeros((rank, rank)), np.zeros(rank)
    prior_log_determinant = factorise_tiny(state.precision.copy())
    others_active = state.active.sum()

    for node in range(nodes):
        informed = used[:0]  # the dimensions on which the data say something of this node
        if _node_design(data, state, work, node, used, loadings, edge_rows, design):
            whiten_combinations(data, work, design)
            informed = used
        _add_fit(design, informed, state.positions[node], 1.0, work.residual)
        _set_posterior(state, design, informed, work.residual, precision, position)
        log_determinant = factorise_tiny(precision)
        whiten(precision, position)
        log_evidence = prior_log_determinant - log_determinant + dot(position, position) / 2

        others_active -= state.active[node]
        prior_odds = (1 + others_active) / (nodes - others_active)
        active = with_log_odds(rng, math.log(prior_odds) + log_evidence)
        state.active[node] = active
        others_active += active
        if active:
            for dimension in range(rank):
                position[dimension] += rng.standard_normal()
            back_substitute(precision, position)
            _add_fit(design, informed, position, -1.0, work.residual)
        for dimension in range(rank):
            state.positions[node, dimension] = position[dimension] if active else 0.0


@inline
def _node_design(
    data: Data,
    state: State,
    work: Workspace,
    node: int,
    used: Integers,
    loadings: Floats,
    edge_rows: Floats,
    design: Floats,
) -> bool:
    """Fill `design`, the fit's slope in one node's position. Returns False if there is none."""
    if len(used) == 0:
        return False
    partners = 0
    for other in range(len(state.active)):
        edge = data.edge_of[node, other]
        if state.active[other] and edge >= 0:
            for index, dimension in enumerate(used):
                lambda_r = state.lambdas[dimension]
                loadings[index, partners] = lambda_r * state.positions[other, dimension]
            for row in range(edge_rows.shape[1]):
                edge_rows[partners, row] = work.design[edge, row]
            partners += 1
    if partners:
        multiply(loadings, edge_rows[:partners], design)
    return partners > 0


@inline
def _add_fit(design: Floats, used: Integers, position: Floats, sign: float, out: Floats) -> None:
    for index, dimension in enumerate(used):
        coordinate = sign * position[dimension]
        if coordinate != 0:
            for row in range(len(out)):
                out[row] += coordinate * design[index, row]


@inline
def _set_posterior(
    state: State, design: Floats, used: Integers, residual: Floats, precision: Floats, shift: Floats
) -> None:
    """Set the position's posterior precision, and the precision times its mean."""
    for row in range(len(shift)):
        shift[row] = 0.0
        for column in range(len(shift)):
            precision[row, column] = state.precision[row, column]
    scale = 1 / state.noise_variance[0]
    for index, dimension in enumerate(used):
        shift[dimension] = scale * dot(design[index], residual)
        for later in range(index, len(used)):
            precision[dimension, used[later]] += scale * dot(design[index], design[later])


@jit
def update_precision(prior: Prior, state: State, rng: np.random.Generator) -> None:
    """Draw the precision of the active nodes' positions from its Wishart conditional."""
    nodes, rank = state.positions.shape
    scatter = np.zeros((rank, rank))
    for row in range(rank):
        scatter[row, row] = 1.0
        for column in range(row, rank):
            for node in range(nodes):
                scatter[row, column] += state.positions[node, row] * state.positions[node, column]
    draw_wishart(rng, prior.wishart_dof + state.active.sum(), scatter, state.precision)
