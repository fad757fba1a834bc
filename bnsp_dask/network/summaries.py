"""Summaries of draws, which are on (chain, draw, ...)."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.model import Units
from bnsp_dask.numerics.discoveries import bayesian_qvalues, benjamini_hochberg

# The share of the false discovery budget that is spread over all edges alike.
_EVEN_SHARE = 0.2
_LEAST_SHARING = 10  # edges, among which the rest is spread


def summarise_edges(effects: Floats) -> dict[str, Floats]:
    """Give each edge's mean, sd and 95% interval, and twice the chance of its rarer sign."""
    pooled = effects.reshape(-1, effects.shape[-1]).astype(np.float64)
    mean, sd = pooled.mean(axis=0), pooled.std(axis=0, ddof=1)
    lower, upper = np.quantile(pooled, [0.025, 0.975], axis=0)
    rarer_sign = np.minimum((pooled > 0).sum(axis=0), (pooled < 0).sum(axis=0))
    # A sign that was never drawn is not impossible: the normal tail says how rare it is.
    unseen = np.minimum(ndtr(-np.abs(mean) / sd), 1 / len(pooled))
    tail = np.where(rarer_sign > 0, rarer_sign / len(pooled), unseen)
    return {"mean": mean, "sd": sd, "lower": lower, "upper": upper, "two_sided": 2 * tail}


def edge_qvalues(summary: dict[str, Floats], nodes: Floats, units: Units, preset: str) -> Floats:
    """Give each edge's q-value. `nodes` are the regions' probabilities of being influential.

    The default is Benjamini-Hochberg on tail / budget, where the budgets average one:
    budget[k, l] = 0.2 + 0.8 p[k] p[l] / mean(p p), and is more even when few regions are likely.
    """
    if preset == "paper":
        standardised = summary["mean"].copy()
        standardised[units.fitted_edges] *= units.edge_scales
        return bayesian_qvalues(_lower_component(standardised))
    # Edges between influential regions get most of the error budget. The shares come from the
    # same data, so they are bounded, and no edge is selected on its share alone.
    likely = np.outer(nodes, nodes)[np.triu_indices(len(nodes), 1)] * units.fitted_edges
    edges = units.fitted_edges.sum()
    shares = likely / max(likely.sum(), min(_LEAST_SHARING, edges))
    budget = (1 - (1 - _EVEN_SHARE) * shares.sum()) + (1 - _EVEN_SHARE) * shares * edges
    tails = summary["two_sided"]
    return np.clip(benjamini_hochberg(tails / budget), tails, 1)


def _lower_component(means: Floats) -> Floats:
    """Apply the paper's rule: the chance of the lower of two normals fitted to log |mean|."""
    from sklearn.mixture import GaussianMixture  # slow to import, and only the preset needs it

    fitted = np.isfinite(means)
    sizes = np.log(np.abs(means[fitted]))[:, None]
    null: Any = np.where(fitted, 1.0, np.nan)
    if len(sizes) > 2:
        # Left free, one normal tends to take the long tail of the tiniest means, and then, being
        # the wider, the largest ones too.
        sizes = np.maximum(sizes, np.quantile(sizes, 0.1))
        mixture = GaussianMixture(2, covariance_type="tied", n_init=3, random_state=0).fit(sizes)
        null[fitted] = mixture.predict_proba(sizes)[:, mixture.means_.argmin()]
    return null


def node_probabilities(active: Integers, effective_rank: Integers, preset: str) -> Floats:
    """Give each chain's probability that each region is influential, on (chain, node)."""
    if preset != "paper":
        # With no dimension in use, or no partner, a node's indicator only echoes its prior.
        active = active * ((effective_rank > 0) & (active.sum(axis=-1) > 1))[..., None]
    return active.mean(axis=1)
