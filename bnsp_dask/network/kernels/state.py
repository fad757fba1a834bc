"""What the sampler takes, and what it carries from sweep to sweep.

    response = design' (low rank + unstructured) + noise
    low rank[k, l] = scale * sum over r of signs[r] * positions[k, r] * positions[l, r]
    unstructured[edge] ~ Normal(0, noise_variance * local_variances[edge])

The intercept and the adjustment covariates are already integrated out of the data.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.numerics.jit import Floats, Integers, inline, jit


class Data(NamedTuple):
    design: Floats  # (edge, row)
    response: Floats  # (row)
    freedom: int  # subjects, less the columns integrated out; there may be fewer rows
    node_a: Integers  # (edge)
    node_b: Integers
    edge_of: Integers  # (node, node), -1 where there is no edge


class Prior(NamedTuple):
    noise_scale: float  # of the half-Cauchy on tau
    adaptive: bool  # the default prior, rather than the paper's kappa = 1, theta ~ Gamma(1, 1)
    low_rank_scale: float  # of the half-Cauchy on kappa, if adaptive
    wishart_freedom: float  # nu
    inactive_weight: float  # Delta ~ Beta(1, this)


class State(NamedTuple):
    """A checkpoint is this and nothing more. Numbers are arrays of one, to change in place."""

    positions: Floats  # u, (node, dimension); zero for an inactive node
    active: Integers  # xi, (node)
    signs: Floats  # lambda, (dimension)
    precision: Floats  # inverse of M, (dimension, dimension)
    scale: Floats  # kappa
    local_variances: Floats  # s, (edge)
    rate: Floats  # theta
    noise_variance: Floats  # tau^2
    rescale_step: Floats  # sd of the Metropolis step on log theta


class Workspace(NamedTuple):
    """Rebuilt in every sweep. Sigma = I + design' diag(local_variances) design."""

    factor: Floats  # of Sigma
    residual: Floats  # response less the low-rank fit, whitened by the factor
    effects: Floats  # gamma, (edge)
    unstructured: Floats  # r, (edge)
    # Scratch:
    scaled_design: Floats
    spare_factor: Floats


@jit
def new_workspace(data: Data) -> Workspace:
    edges, rows = data.design.shape
    return Workspace(
        np.zeros((rows, rows)),
        np.zeros(rows),
        np.zeros(edges),
        np.zeros(edges),
        np.zeros((edges, rows)),
        np.zeros((rows, rows)),
    )


@inline
def low_rank_effects(data: Data, state: State, out: Floats) -> None:
    for edge in range(len(out)):
        node_a, node_b, total = data.node_a[edge], data.node_b[edge], 0.0
        if state.active[node_a] and state.active[node_b]:
            for dimension, sign in enumerate(state.signs):
                total += (
                    sign * state.positions[node_a, dimension] * state.positions[node_b, dimension]
                )
        out[edge] = state.scale[0] * total
