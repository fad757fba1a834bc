"""What a draw says of diffuse effects: the variance explained, the pattern, and pairs of systems.

The pattern is each edge's covariance with the prediction, cov(X) effects (Haufe et al. 2014). Where
edges are correlated, many go with a good prediction, though none matters given all the others.
"""

import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.regression import Regression
from bnsp_dask.network.samplers.model import Draws, Fits


def explain(
    regression: Regression, draws: Draws, fits: Fits, pairs: Integers, rng: np.random.Generator
) -> Draws:
    """Give the draws of these summaries. An edge's pattern is its scale * design @ `pattern_rows`.

    `pairs` numbers each edge's pair of systems, on (grouping, edge), with -1 for none.
    """
    rotation, fitted = regression.rotation, regression.weights.fitted
    variance = np.square(fits.fitted).sum(axis=1) / rotation.dof
    # The Bayesian bootstrap (Rubin 1981) makes the covariance as uncertain as the sample leaves it.
    shares = rng.dirichlet(np.ones(len(rotation.axes)), len(variance)) * len(rotation.axes)
    by_subject = shares * (fits.fitted.astype(np.float32) @ rotation.axes.T)
    rows = by_subject.astype(np.float32) @ rotation.axes / rotation.dof
    summing = summing_by_pair(pairs)[:, np.flatnonzero(fitted)]
    scaled = summing @ sparse.diags_array(regression.edge_scales, dtype=np.float32)
    return {
        "variance_explained": variance / (variance + draws["noise_sd"] ** 2),
        "prediction_sd": np.sqrt(variance),
        "pattern_rows": rows,
        "system_effect": draws["edge_effect"][:, fitted] @ summing.T,
        "system_pattern": rows @ (scaled @ rotation.design).T / np.maximum(summing.sum(axis=1), 1),
    }


def summing_by_pair(pairs: Integers) -> sparse.csr_array:
    """Make the matrix that sums the edges of each pair of systems."""
    groupings, edges = np.nonzero(pairs >= 0)
    ones: Floats = np.ones(len(edges), np.float32)
    shape = pairs.max(initial=-1) + 1, pairs.shape[1]
    return sparse.csr_array((ones, (pairs[groupings, edges], edges)), shape)
