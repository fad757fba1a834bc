"""What the sampler takes, and what it carries from sweep to sweep.

    response = design' (low rank + unstructured) + covariates' coefficients + noise
    low rank[k, l] = sum over r of lambdas[r] * positions[k, r] * positions[l, r]
    unstructured[edge] ~ Normal(0, noise_variance * local_variances[edge])

For an observed response, the intercept and the adjustment are already integrated out, and
`covariates` is empty. For a latent one, the noise has variance one, and the coefficients are
standard normal. With no dimension r, as a latent response must have, this is
the Bayesian lasso or the horseshoe.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.numerics.jit import inline, jit
from bnsp_dask.numerics.linalg import column_products, whiten_rows


class Data(NamedTuple):
    """The response and the design, in the sampler's units."""

    design: Floats  # (edge, row)
    covariates: Floats  # (coefficient, row)
    response: Floats  # (row); if it is latent, its sign: 1 or -1
    dof: int  # subjects, less the columns integrated out; there may be fewer rows
    node_a: Integers  # (edge)
    node_b: Integers
    edge_of: Integers  # (node, node), -1 where there is no edge
    cycle: int = 1  # sweeps that share one set of local variances, and so one factor


class Prior(NamedTuple):
    """Which priors and likelihood apply, and their hyperparameters."""

    paper: bool  # theta ~ Gamma(1, 1); else 2 edges / theta ~ BetaPrime(1/2, 1)
    latent: bool  # the response is seen only by its sign, and the noise has variance one
    horseshoe: bool  # local variances are squared half-Cauchy rather than exponential
    noise_scale: float  # unless latent: of the half-Cauchy on tau
    unstructured_scale: float  # if latent: of the half-normal on sqrt(2 edges / theta)
    wishart_dof: float  # nu


class State(NamedTuple):
    """A chain's parameters, and all of a checkpoint. Numbers are arrays of one, to be mutable."""

    positions: Floats  # u, (node, dimension); zero for an inactive node
    active: Integers  # xi, (node)
    lambdas: Floats  # (dimension)
    precision: Floats  # inverse of M, (dimension, dimension)
    local_variances: Floats  # s, (edge)
    rate: Floats  # theta
    noise_variance: Floats  # tau^2
    response: Floats  # (row): the data's, or the latent one
    rescale_step: Floats  # sd of the Metropolis step on log theta


class Workspace(NamedTuple):
    """What is derived from the state, and rebuilt in every cycle.

    Sigma = base + design' diag(local_variances) design
    """

    base: Floats  # I + covariates' covariates
    factor: Floats  # of Sigma
    residual: Floats  # response less the low-rank fit, whitened by the factor
    effects: Floats  # gamma, (edge)
    unstructured: Floats  # r, (edge)
    coefficients: Floats
    design: Floats  # the data's or, which pays over a cycle of several sweeps, a whitened copy
    # Scratch:
    scaled_design: Floats
    spare_factor: Floats  # through a cycle, for a latent response, the factor's inverse


@jit
def new_workspace(data: Data) -> Workspace:
    edges, rows = data.design.shape
    base, scaled_design = np.zeros((rows, rows)), np.zeros((edges, rows))
    column_products(data.covariates, base)
    for row in range(rows):
        base[row, row] += 1.0
    return Workspace(
        base=base,
        factor=np.zeros((rows, rows)),
        residual=np.zeros(rows),
        effects=np.zeros(edges),
        unstructured=np.zeros(edges),
        coefficients=np.zeros(len(data.covariates)),
        design=scaled_design if data.cycle > 1 else data.design,
        scaled_design=scaled_design,
        spare_factor=np.zeros((rows, rows)),
    )


@inline
def whiten_combinations(data: Data, work: Workspace, combinations: Floats) -> None:
    """Whiten rows that were combined from the workspace's design, unless that is white already."""
    if data.cycle == 1:
        whiten_rows(work.factor, combinations)


@inline
def low_rank_effects(data: Data, state: State, out: Floats) -> None:
    """Write each edge's low-rank effect to `out`."""
    for edge in range(len(out)):
        node_a, node_b, total = data.node_a[edge], data.node_b[edge], 0.0
        if state.active[node_a] and state.active[node_b]:
            for r, lambda_r in enumerate(state.lambdas):
                total += lambda_r * state.positions[node_a, r] * state.positions[node_b, r]
        out[edge] = total
