"""From a cohort's numbers to the sampler's: leaving out, scaling, and integrating out."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import polygamma

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.design.dependence import COMPONENTS, Nesting, shares_of
from bnsp_dask.design.noise import MOST_POINTS, noise_levels
from bnsp_dask.design.robust import wild_values
from bnsp_dask.network.dependence import averaging_matrix, estimate_ratios
from bnsp_dask.network.kernels.state import Data, Prior
from bnsp_dask.network.likelihoods import Likelihood, Noise, Rows
from bnsp_dask.network.settings import NetworkSettings


class Sample(NamedTuple):
    """Subjects to fit. The edges are those of the upper triangle, row by row."""

    weights: Floats  # (subject, edge)
    adjustment: Floats  # (subject, column)
    response: Floats  # as the likelihood codes it
    likelihood: Likelihood
    kept: Mask | None = None  # those whose scans count in full, whatever they hold
    nesting: Nesting | None = None  # unless they are independent
    averaged_within: str | None = None  # "family" or "person"

    def averaging(self, weights: Floats | None = None) -> sparse.csr_array:
        """Make the matrix that takes the scans to the regression's rows."""
        assert self.nesting is not None and self.averaged_within is not None
        unit = getattr(self.nesting, self.averaged_within)
        weights = np.ones(len(unit)) if weights is None else weights
        return averaging_matrix(unit, self.response, weights, self.likelihood.classifies)

    @property
    def fitted_adjustment(self) -> Floats:
        """The adjustment on the regression's rows."""
        if self.averaged_within is None:
            return self.adjustment
        return (self.averaging() @ self.adjustment).round(10)


class Units(NamedTuple):
    """How to take the sampler's draws back to the user's edges, nodes and units."""

    fitted_edges: Mask
    fitted_nodes: Mask
    response_scale: float
    edge_scales: Floats  # (fitted edge)
    scan_noise: Floats  # (subject): what each one's row was divided by
    variance_shares: Floats  # of the family, the person and the scan
    # The intercept and the adjustment effects are mean - slopes @ effects + root @ shocks. With a
    # latent response the chain draws the shocks; else they are like the noise.
    covariate_mean: Floats
    covariate_slopes: Floats
    covariate_root: Floats


class Model(NamedTuple):
    data: Data
    prior: Prior
    units: Units


def usable_edges(weights: Floats) -> Mask:
    """Find the edges that vary, and that every subject has."""
    # A comparison with NaN is false, so this drops edges with gaps as well as constant ones.
    return np.ptp(weights, axis=0) > 1e-12 * np.abs(weights).max(axis=0)


def trusted_range(weights: Floats) -> Floats:
    """Give each edge's range among the fitted subjects, made twice as wide, on (2, edge).

    New weights are held within it. An edge that is nearly always zero has a tiny scale, and one
    ordinary count on it would swamp a prediction.
    """
    low, high = weights.min(axis=0), weights.max(axis=0)
    return np.array([low - (high - low) / 2, high + (high - low) / 2])


def make_model(sample: Sample, settings: NetworkSettings) -> Model:
    fitted_edges = usable_edges(sample.weights)
    sample = sample._replace(weights=sample.weights[:, fitted_edges])
    noise = scan_noise(sample) if settings.weighs_scans else np.ones(len(sample.response))
    scales = edge_scales(_as_weighed(sample.weights, noise), settings.preset, settings.standardize)
    rows, shares = _rows(sample, noise, scales)
    raw = settings.preset == "paper" and not settings.standardize
    response_scale = 1.0 if raw else rows.response_sd
    fitted_nodes, node_a, node_b, edge_of = fitted_graph(fitted_edges)
    design = np.ascontiguousarray((rows.weights / scales).T)
    cycle = cycle_length(design.shape[1]) if settings.rank else 1
    data = Data(
        design=design,
        covariates=rows.covariates,
        response=rows.response / response_scale,
        dof=rows.dof,
        node_a=node_a,
        node_b=node_b,
        edge_of=edge_of,
        cycle=cycle,
    )
    prior = _prior(settings, len(design), rows.response_sd / response_scale, sample.likelihood)
    return Model(
        data,
        prior,
        Units(
            fitted_edges, fitted_nodes, response_scale, scales, noise, shares, *rows.to_covariates
        ),
    )


def _rows(sample: Sample, levels: Floats, scales: Floats) -> tuple[Rows, Floats]:
    """Make the regression, with random intercepts for dependent scans, and give their shares."""
    weights, adjustment, response = sample[:3]
    nesting = sample.nesting or Nesting.independent(len(response))
    if sample.averaged_within:
        averaging = sample.averaging(levels**-2)
        weights, adjustment = averaging @ weights, averaging @ adjustment
        response, levels = averaging @ response, averaging @ levels
        if sample.likelihood.classifies:
            response = response.round()
        first = np.unique(getattr(nesting, sample.averaged_within), return_index=True)[1]
        nesting = nesting.among(first)
    ratios: Floats = np.zeros(2)
    if nesting.is_dependent:
        ratios = estimate_ratios(weights / scales, adjustment, response, nesting, levels)
    rows = sample.likelihood.rows(weights, adjustment, response, Noise(levels, nesting, ratios))
    shares = shares_of(rows.ratios)
    if sample.averaged_within:  # what is left of a row is then all of that level's
        shares[COMPONENTS.index(sample.averaged_within)], shares[-1] = shares[-1], 0
    return rows, shares


def scan_noise(sample: Sample) -> Floats:
    """Give each subject's noise level, with the trait among what may explain a difference.

    A wild weight would decide its edge's effect. Its subject's level brings it within three sds,
    unless most subjects have one, as in raw counts of fibres.
    """
    some = sample.weights[:, :: -(-sample.weights.shape[1] // MOST_POINTS) or 1]
    noise = noise_levels(some, np.column_stack([sample.adjustment, sample.response]))
    (subjects, _), sizes = wild_values(sample.weights)
    wildest = np.zeros(len(noise))
    np.maximum.at(wildest, subjects, sizes)
    noise = np.maximum(noise, np.where(wildest > 10 * np.quantile(wildest, 0.8), wildest / 3, 1))
    return noise if sample.kept is None else np.where(sample.kept, 1, noise)


def _as_weighed(weights: Floats, noise: Floats) -> Floats:
    """Draw noisy subjects' weights towards the mean, so that they do not set an edge's scale."""
    if (noise == 1).all():
        return weights
    return (weights - np.average(weights, axis=0, weights=noise**-2)) / noise[:, None]


def cycle_length(rows: int) -> int:
    """Choose how many sweeps share their local variances, as new ones cost more with `rows`."""
    return 1 if rows < 200 else 4 if rows < 1000 else 8


def edge_scales(weights: Floats, preset: str = "default", standardize: bool = True) -> Floats:
    """Choose what to divide each edge by."""
    variances = weights.var(axis=0, ddof=1)
    if preset == "paper":
        return np.sqrt(variances) if standardize else np.ones(len(variances))
    if not standardize:
        # The default prior is free of units, so the edges still need one scale in common.
        return np.full(len(variances), np.sqrt(variances.mean()))
    # Scaling by the sampling error of each sd would spoil a low-rank pattern of effects. So log
    # variances shrink together by the share of their variation that sampling explains.
    logs, sampling = np.log(variances), polygamma(1, (len(weights) - 1) / 2)
    kept = 1 - sampling / max(logs.var(), sampling)
    return np.exp((logs.mean() + kept * (logs - logs.mean())) / 2)


def _prior(
    settings: NetworkSettings, edges: int, response_sd: float, likelihood: Likelihood
) -> Prior:
    paper, rank = settings.preset == "paper", settings.rank
    return Prior(
        paper=paper,
        latent=likelihood.latent,
        light_tails=likelihood.light_tails,
        horseshoe=False,
        noise_scale=response_sd,
        unstructured_scale=2.0,
        # Positions have variance 1/4 at any rank, so a weight of 4 sqrt(8 / edges) explains half
        # of the variance with a quarter of the nodes. A normal needs more room than a Cauchy.
        lambda_scale=(12 if likelihood.light_tails else 4) * (8 / edges) ** 0.5,
        wishart_dof=max(10.0, rank + 1.0) if paper else rank + 5.0,
        inactive_shape=1.0 if paper else 3.0,
    )


def fitted_graph(fitted_edges: Mask) -> tuple[Mask, Integers, Integers, Integers]:
    """Find the nodes that have a fitted edge, and the edges' ends in those nodes' numbering."""
    nodes = round((1 + np.sqrt(1 + 8 * len(fitted_edges))) / 2)
    ends = np.array(np.triu_indices(nodes, 1))[:, fitted_edges]
    fitted_nodes = np.isin(np.arange(nodes), ends)
    node_a, node_b = np.ascontiguousarray((np.cumsum(fitted_nodes) - 1)[ends])
    edge_of = np.full((fitted_nodes.sum(),) * 2, -1)
    edge_of[node_a, node_b] = edge_of[node_b, node_a] = np.arange(len(node_a))
    return fitted_nodes, node_a, node_b, edge_of
