"""Summaries of draws, which are on (chain, draw, ...), and the rules that select from them."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.weights import Weights
from bnsp_dask.numerics.discoveries import bayesian_qvalues, benjamini_hochberg

# The share of the false discovery budget that is spread over all edges alike.
_EVEN_SHARE = 0.2
_LEAST_SHARING = 10  # edges, among which the rest is spread


def summarise(draws: Floats, sizes: Floats | None = None) -> dict[str, Floats]:
    """Give each quantity's mean, sd and 95% interval, and twice the chance of its rarer sign.

    `sizes` are positive factors that all of a draw's quantities share, and that say nothing of a
    sign.
    """
    pooled = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T, np.float64)
    mean, sd = pooled.mean(axis=1), pooled.std(axis=1, ddof=1)
    lower, upper = np.quantile(np.sort(pooled), [0.025, 0.975], axis=1)
    rarer_sign = np.minimum((pooled > 0).sum(axis=1), (pooled < 0).sum(axis=1))
    # A sign that was never drawn is not impossible: the normal tail says how rare it is.
    scaled, count = pooled if sizes is None else pooled / sizes.ravel(), pooled.shape[1]
    with np.errstate(invalid="ignore"):  # what is zero in every draw has no sign
        z = np.abs(scaled.mean(axis=1)) / scaled.std(axis=1, ddof=1)
    tail = np.where(rarer_sign > 0, rarer_sign / count, np.minimum(ndtr(-z), 1 / count))
    return {"mean": mean, "sd": sd, "lower": lower, "upper": upper, "two_sided": 2 * tail}


def qvalues(
    edges: dict[str, Floats], nodes: Floats, weights: Weights, scales: Floats, preset: str
) -> tuple[Floats, Floats]:
    """Give the edges' and the regions' q-values, from a summary and the regions' probabilities."""
    of_nodes = node_qvalues(np.where(weights.fitted_nodes, nodes, np.nan))
    if preset != "paper":
        return edge_qvalues(edges["two_sided"], nodes, weights.supported), of_nodes
    standardised = edges["mean"].copy()
    standardised[weights.fitted] *= scales
    return papers_qvalues(standardised), of_nodes


def selected_nodes(qvalues: Any, settings: NetworkSettings) -> Any:
    """Select regions at the false discovery rate or, by the paper's rule, if they are likely."""
    return qvalues < 1 if settings.preset == "paper" else qvalues <= settings.fdr


def edge_qvalues(two_sided: Floats, nodes: Floats, supported: Mask) -> Floats:
    """Give each edge's q-value. `nodes` are the regions' probabilities of being influential.

    It is Benjamini-Hochberg on tail / budget, where the budgets average one:
    budget[k, l] = 0.2 + 0.8 p[k] p[l] / mean(p p), and is more even when few regions are likely.
    An edge that is not `supported` by enough subjects gets 1, unless other edges make it likely
    that both of its regions are influential.
    """
    # Edges between influential regions get most of the error budget. The shares come from the
    # same data, so they are bounded, and no edge is selected on its share alone.
    fitted = np.isfinite(two_sided)
    likely = np.outer(nodes, nodes)[np.triu_indices(len(nodes), 1)] * fitted
    shares = likely / max(likely.sum(), min(_LEAST_SHARING, fitted.sum()))
    budget = (1 - (1 - _EVEN_SHARE) * shares.sum()) + (1 - _EVEN_SHARE) * shares * fitted.sum()
    tails = where_supported(two_sided, supported | (likely > 0.5))
    return np.clip(benjamini_hochberg(tails / budget), tails, 1)


def where_supported(tails: Floats, supported: Mask) -> Floats:
    return np.where(supported | np.isnan(tails), tails, 1)


def papers_qvalues(means: Floats) -> Floats:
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
    return bayesian_qvalues(null)


def node_qvalues(probabilities: Floats) -> Floats:
    """Give the least false discovery rate that selects each region, or 1 if it is unlikely.

    Among many sure regions, the rate alone would leave room for one that is probably false.
    """
    return np.where(probabilities <= 0.5, 1, bayesian_qvalues(1 - probabilities))
