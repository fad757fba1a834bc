"""What the default sampler takes, and what it carries from sweep to sweep.

    response + shifts = design' (low rank + single edges + diffuse) + covariates + noise
    low rank[k, l] = scale[k, l] ** scale_power * sum over r of lambdas[r] * u[k, r] * u[l, r]

The subjects are rotated onto the eigenvectors of their connectomes' Gram matrix, called rows. With
the diffuse part and the covariates integrated out, the rows are independent, and row j has

    variance = residual_variance * (1 - diffuse_share + diffuse_share * eigenvalues[j])

The covariates have the first rows to themselves. Where subjects outnumber the edges, the directions
beyond the rows hold only noise, and are kept as sums. A subject's shift is their whole latent
response if the trait has classes. Else it is zero, unless they are an outlier.
"""

from typing import NamedTuple

import numpy as np

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.numerics.jit import inline, jit


class Data(NamedTuple):
    """The rotated regression, in the sampler's units."""

    design: Floats  # (edge, row), single precision
    eigenvalues: Floats  # (row); they average one over all directions but the covariates'
    response: Floats  # (row); zero if it is latent
    covariates: int  # rows
    node_a: Integers  # (edge)
    node_b: Integers
    edge_of: Integers  # (node, node), -1 where there is no edge
    log_scales: Floats  # (edge): of what each was divided by, over a typical edge's
    supported: Mask  # (edge): enough subjects differ on it for an effect of its own
    basis: Floats  # (subject, row), single precision: how the rows move with a subject's shift
    classes: Integers  # (subject): numbered from 0, if the response is latent
    # The inverse of the noise's correlation between subjects, in compressed sparse rows:
    starts: Integers
    others: Integers
    precisions: Floats
    # The directions beyond the rows:
    spare: int  # their number
    spare_squares: float  # the response's sum of squares in them
    spare_slopes: Floats  # (subject): half of that sum's slope in each shift


class Prior(NamedTuple):
    """The hyperparameters. Sizes are in sds of the response, or of a latent one's residual."""

    latent: bool  # the response is seen only by its class, and the residual variance is one
    covariate_variance: float  # of their rows; infinite for a flat prior
    variance_shape: float  # unless latent, residual_variance ~ BetaPrime(this, this)
    diffuse_shapes: tuple[float, float]  # diffuse_share ~ Beta
    inactive_shape: float  # the share of active nodes ~ Beta(1, this)
    zero_odds: float  # lambdas[r] is zero with odds (r + 1) times this
    tail_dof: float  # of the Student t priors on the next two
    dimension_scale: float  # of a lambda, times the root of the number of active pairs
    single_scale: float  # of the single edges' effects, which share one variance
    inside_shapes: tuple[float, float]  # the share of single edges between active nodes ~ Beta
    outside_shapes: tuple[float, float]  # and that of the others
    single_cost: float  # the whole prior is multiplied by exp(-this) for each single edge
    outlier_odds: float
    outlier_scale: float  # of their Cauchy prior, in residual sds
    most_outliers: int
    cutpoint_sd: float


class State(NamedTuple):
    """A chain's parameters, and all of a checkpoint. Numbers are arrays of one, to be mutable."""

    positions: Floats  # u ~ Normal(0, 1), (node, dimension); zero for an inactive node
    active: Integers  # (node)
    lambdas: Floats  # (dimension)
    scale_power: Floats  # 0 if the low rank is in standardised units, 1 if in the weights' own
    singles: Floats  # (edge); most are zero
    single_variance: Floats
    single_shares: Floats  # of the edges with an inactive end, and of those with none
    residual_variance: Floats  # of the diffuse part and the noise together
    diffuse_logit: Floats  # of the diffuse part's share of that
    shifts: Floats  # (subject)
    cutpoints: Floats  # the classes' bounds: -inf, 0, ..., inf


class Workspace(NamedTuple):
    """What is derived from the state."""

    residual: Floats  # (row): response and shifts, less the low-rank and single edges' fit
    rotated_shifts: Floats  # (row)
    weights: Floats  # (row): one over the variance
    spare_weight: Floats  # the same for the directions beyond the rows, or zero if there are none
    lambda_precisions: Floats  # (dimension): given these, the Student t priors are normal
    slopes: Floats  # (dimension, row), single precision; scratch
    edges: Integers  # scratch: a list of edges
    loadings: Floats  # (dimension, edge in that list), single precision; scratch


@jit
def new_workspace(data: Data, state: State) -> Workspace:
    (edges, rows), rank = data.design.shape, len(state.lambdas)
    return Workspace(
        residual=np.zeros(rows),
        rotated_shifts=np.zeros(rows),
        weights=np.zeros(rows),
        spare_weight=np.zeros(1),
        lambda_precisions=np.zeros(rank),
        slopes=np.zeros((rank, rows), np.float32),
        edges=np.zeros(edges, np.int64),
        loadings=np.zeros((rank, edges), np.float32),
    )


@inline
def add_scaled(target: Floats, factor: float | np.float32, source: Floats) -> None:
    for index in range(len(target)):
        target[index] += factor * source[index]


@inline
def weighted_dot(left: Floats, weights: Floats, right: Floats) -> float:
    total = 0.0
    for index in range(len(weights)):
        total += left[index] * weights[index] * right[index]
    return total


@inline
def info_and_score(column: Floats, work: Workspace) -> tuple[float, float]:
    """Give the log likelihood of adding x times a column to the fit: score x - info x^2 / 2."""
    info = score = 0.0
    for row in range(len(column)):
        weighted = column[row] * work.weights[row]
        info += weighted * column[row]
        score += weighted * work.residual[row]
    return info, score


@inline
def combine_edges(data: Data, work: Workspace, count: int, sums: int) -> None:
    """Set the first `sums` slopes to their loadings' sums of the first `count` listed edges."""
    design, edges, slopes, loadings = data.design, work.edges, work.slopes, work.loadings
    for index in range(sums):
        for row in range(slopes.shape[1]):
            slopes[index, row] = 0
    fours = count // 4 * 4  # four at a time, since storing a sum costs more than forming it
    for at in range(0, fours, 4):
        first, second = design[edges[at]], design[edges[at + 1]]
        third, fourth = design[edges[at + 2]], design[edges[at + 3]]
        for index in range(sums):
            out, a, b = slopes[index], loadings[index, at], loadings[index, at + 1]
            c, d = loadings[index, at + 2], loadings[index, at + 3]
            for row in range(len(out)):
                out[row] += a * first[row] + b * second[row] + c * third[row] + d * fourth[row]
    for at in range(fours, count):
        for index in range(sums):
            add_scaled(slopes[index], loadings[index, at], design[edges[at]])


@inline
def active_pairs(active: int) -> float:
    """Count the pairs of active nodes, among which a dimension's prior variance is shared."""
    return max(1.0, active * (active - 1) / 2)
