"""From a cohort's numbers to the sampler's: leaving out, scaling, and integrating out."""

from typing import NamedTuple

import numpy as np

from bnsp_dask.network.kernels.state import Data, Prior
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.numerics.jit import Floats, Integers


class Units(NamedTuple):
    """How to take the sampler's draws back to the user's edges, nodes and units."""

    fitted_edges: Integers  # a mask over all edges
    fitted_nodes: Integers  # a mask over all nodes
    response_scale: float
    edge_scales: Floats  # (fitted edge)
    # The intercept and the adjustment effects, given the rest, are
    # fixed_mean - fixed_slopes @ effects + noise_sd * fixed_root @ normals.
    fixed_mean: Floats
    fixed_slopes: Floats
    fixed_root: Floats


class Model(NamedTuple):
    data: Data
    prior: Prior
    units: Units


def usable_edges(weights: Floats) -> Integers:
    # A comparison with NaN is false, so this drops edges with gaps as well as constant ones.
    return np.ptp(weights, axis=0) > 1e-12 * np.abs(weights).max(axis=0)


def make_model(
    weights: Floats, response: Floats, adjustment: Floats, settings: NetworkSettings
) -> Model:
    """`weights` is on (subject, edge), with the edges of the upper triangle row by row."""
    fitted_edges = usable_edges(weights)
    weights = weights[:, fitted_edges]
    fixed = np.column_stack([np.ones(len(response)), adjustment])
    count = fixed.shape[1]
    # One rotation splits off the rows that the flat prior uses up, and leaves at most as many
    # others as there are edges, however many subjects there are.
    triangle = np.asarray(np.linalg.qr(np.column_stack([fixed, weights, response]), mode="r"))
    freedom = len(response) - count
    adjusted_sd = float(np.linalg.norm(triangle[count:, -1]) / np.sqrt(freedom))

    response_scale, edge_scales = adjusted_sd, weights.std(axis=0, ddof=1)
    if not settings.standardize and settings.preset == "paper":
        response_scale, edge_scales = 1.0, np.ones(len(edge_scales))
    elif not settings.standardize:
        # The default prior is free of units, so the edges still need one scale in common.
        edge_scales = np.full(len(edge_scales), np.sqrt(np.mean(edge_scales**2)))

    fitted_nodes, node_a, node_b, edge_of = _graph(fitted_edges)
    design = np.ascontiguousarray((triangle[count:, count:-1] / edge_scales).T)
    data = Data(design, triangle[count:, -1] / response_scale, freedom, node_a, node_b, edge_of)
    root = np.linalg.inv(triangle[:count, :count])
    units = Units(
        fitted_edges,
        fitted_nodes,
        response_scale,
        edge_scales,
        fixed_mean=root @ triangle[:count, -1],
        fixed_slopes=root @ triangle[:count, count:-1],
        fixed_root=root,
    )
    return Model(data, make_prior(settings, len(design), adjusted_sd / response_scale), units)


def make_prior(settings: NetworkSettings, edges: int, response_sd: float) -> Prior:
    wishart_freedom = max(10.0, settings.rank + 1.0)
    return Prior(
        noise_scale=response_sd,
        adaptive=settings.preset != "paper",
        low_rank_scale=(8 / edges) ** 0.5 * max(wishart_freedom - settings.rank - 1, 1),
        wishart_freedom=wishart_freedom,
        inactive_weight=1.0,
    )


def _graph(fitted_edges: Integers) -> tuple[Integers, Integers, Integers, Integers]:
    """The nodes that have a fitted edge, and the edges in those nodes' numbering."""
    nodes = round((1 + np.sqrt(1 + 8 * len(fitted_edges))) / 2)
    ends = np.array(np.triu_indices(nodes, 1))[:, fitted_edges]
    fitted_nodes = np.isin(np.arange(nodes), ends)
    node_a, node_b = np.ascontiguousarray((np.cumsum(fitted_nodes) - 1)[ends])
    edge_of = np.full((fitted_nodes.sum(),) * 2, -1)
    edge_of[node_a, node_b] = edge_of[node_b, node_a] = np.arange(len(node_a))
    return fitted_nodes, node_a, node_b, edge_of
