"""From a cohort's numbers to the sampler's: leaving out, scaling, and integrating out."""

from typing import NamedTuple

import numpy as np
from scipy.special import polygamma

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.kernels.state import Data, Prior
from bnsp_dask.network.settings import NetworkSettings

# The prior sd, in probits, of a binary trait's intercept and of its standardised covariates.
_FIXED_SD = 5.0


class Sample(NamedTuple):
    """Subjects to fit. The edges are those of the upper triangle, row by row."""

    weights: Floats  # (subject, edge)
    adjustment: Floats  # (subject, column)
    response: Floats  # 1 or 0 if binary
    binary: bool = False


class Units(NamedTuple):
    """How to take the sampler's draws back to the user's edges, nodes and units."""

    fitted_edges: Integers  # a mask over all edges
    fitted_nodes: Integers  # a mask over all nodes
    response_scale: float
    edge_scales: Floats  # (fitted edge)
    # The intercept and the adjustment effects are fixed_mean - fixed_slopes @ effects +
    # fixed_root @ shocks. A binary trait's chain draws the shocks; else they are like the noise.
    fixed_mean: Floats
    fixed_slopes: Floats
    fixed_root: Floats


class Model(NamedTuple):
    data: Data
    prior: Prior
    units: Units


class _Rows(NamedTuple):
    """The regression that is left for the sampler, before scaling."""

    weights: Floats
    fixed: Floats
    response: Floats
    dof: int
    response_sd: float
    to_fixed: tuple[Floats, Floats, Floats]  # the last three fields of Units


def usable_edges(weights: Floats) -> Integers:
    # A comparison with NaN is false, so this drops edges with gaps as well as constant ones.
    return np.ptp(weights, axis=0) > 1e-12 * np.abs(weights).max(axis=0)


def trusted_range(weights: Floats) -> Floats:
    """On (2, edge): the range of the fitted subjects, made twice as wide.

    New weights are held within it. An edge that is nearly always zero has a tiny scale, and one
    ordinary count on it would swamp a prediction.
    """
    low, high = weights.min(axis=0), weights.max(axis=0)
    return np.array([low - (high - low) / 2, high + (high - low) / 2])


def make_model(sample: Sample, settings: NetworkSettings) -> Model:
    fitted_edges = usable_edges(sample.weights)
    sample = sample._replace(weights=sample.weights[:, fitted_edges])
    rows = _centre(sample) if sample.binary else _integrate_out(sample)
    raw = settings.preset == "paper" and not settings.standardize
    response_scale = 1.0 if raw else rows.response_sd
    scales = edge_scales(sample.weights, settings.preset, settings.standardize)
    fitted_nodes, node_a, node_b, edge_of = fitted_graph(fitted_edges)
    design = np.ascontiguousarray((rows.weights / scales).T)
    cycle = cycle_length(design.shape[1]) if settings.rank else 1
    data = Data(
        design,
        rows.fixed,
        rows.response / response_scale,
        rows.dof,
        node_a,
        node_b,
        edge_of,
        cycle,
    )
    prior = _prior(settings, len(design), rows.response_sd / response_scale, sample.binary)
    return Model(
        data, prior, Units(fitted_edges, fitted_nodes, response_scale, scales, *rows.to_fixed)
    )


def cycle_length(rows: int) -> int:
    """New local variances cost about `rows` times what the rest of a sweep does."""
    return 1 if rows < 200 else 4 if rows < 1000 else 8


def edge_scales(weights: Floats, preset: str = "default", standardize: bool = True) -> Floats:
    variances = weights.var(axis=0, ddof=1)
    if preset == "paper":
        return np.sqrt(variances) if standardize else np.ones(len(variances))
    if not standardize:
        # The default prior is free of units, so the edges still need one scale in common.
        return np.full(len(variances), np.sqrt(variances.mean()))
    # Scaling by the sampling error of each sd would spoil a low-rank pattern of effects. So log
    # variances shrink together by the share of their spread that sampling explains.
    logs, sampling = np.log(variances), polygamma(1, (len(weights) - 1) / 2)
    kept = 1 - sampling / max(logs.var(), sampling)
    return np.exp((logs.mean() + kept * (logs - logs.mean())) / 2)


def _integrate_out(sample: Sample) -> _Rows:
    """One rotation splits off the rows that the flat prior uses up, and leaves at most one more
    than there are edges, however many subjects there are."""
    subjects, count = len(sample.response), 1 + sample.adjustment.shape[1]
    columns = np.column_stack(
        [np.ones(subjects), sample.adjustment, sample.weights, sample.response]
    )
    used, left = np.vsplit(np.asarray(np.linalg.qr(columns, mode="r")), [count])
    left[:-1] = left[-2::-1].copy()  # the triangle's zeros go first, where the sampler skips them
    root = np.linalg.inv(used[:, :count])
    return _Rows(
        weights=left[:, count:-1],
        fixed=np.zeros((0, len(left))),
        response=left[:, -1],
        dof=subjects - count,
        response_sd=float(np.linalg.norm(left[:, -1]) / np.sqrt(subjects - count)),
        to_fixed=(root @ used[:, -1], root @ used[:, count:-1], root),
    )


def _centre(sample: Sample) -> _Rows:
    subjects, adjustment, means = len(sample.response), sample.adjustment, sample.weights.mean(0)
    root = _FIXED_SD * np.diag([1, *(1 / adjustment.std(axis=0))])
    root[0, 1:] = -adjustment.mean(axis=0) @ root[1:, 1:]
    slopes = np.zeros((len(root), len(means)))
    slopes[0] = means
    return _Rows(
        weights=sample.weights - means,
        fixed=np.ascontiguousarray((np.column_stack([np.ones(subjects), adjustment]) @ root).T),
        response=2.0 * sample.response - 1,
        dof=subjects,
        response_sd=1.0,
        to_fixed=(np.zeros(len(root)), slopes, root),
    )


def _prior(settings: NetworkSettings, edges: int, response_sd: float, binary: bool) -> Prior:
    paper, rank = settings.preset == "paper", settings.rank
    return Prior(
        paper=paper,
        latent=binary,
        light_tails=binary,
        horseshoe=False,
        noise_scale=response_sd,
        unstructured_scale=2.0,
        # Positions have variance 1/4 at any rank, so a weight of 4 sqrt(8 / edges) explains half
        # of the variance with a quarter of the nodes. A normal needs more room than a Cauchy.
        lambda_scale=(12 if binary else 4) * (8 / edges) ** 0.5,
        wishart_dof=max(10.0, rank + 1.0) if paper else rank + 5.0,
        inactive_shape=1.0 if paper else 3.0,
    )


def fitted_graph(fitted_edges: Integers) -> tuple[Integers, Integers, Integers, Integers]:
    """The nodes that have a fitted edge, and the edges in those nodes' numbering."""
    nodes = round((1 + np.sqrt(1 + 8 * len(fitted_edges))) / 2)
    ends = np.array(np.triu_indices(nodes, 1))[:, fitted_edges]
    fitted_nodes = np.isin(np.arange(nodes), ends)
    node_a, node_b = np.ascontiguousarray((np.cumsum(fitted_nodes) - 1)[ends])
    edge_of = np.full((fitted_nodes.sum(),) * 2, -1)
    edge_of[node_a, node_b] = edge_of[node_b, node_a] = np.arange(len(node_a))
    return fitted_nodes, node_a, node_b, edge_of
