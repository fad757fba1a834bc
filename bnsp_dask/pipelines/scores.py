"""Measures of predictions against what was observed."""

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network.predictive import Predictions


def score(
    observed: Floats, predictions: Predictions, binary: bool, fold: Integers
) -> dict[str, float]:
    predicted, lower, upper = predictions
    if binary:
        return {
            "auc": _auc(observed, predicted, fold),
            "accuracy": np.mean((predicted > 0.5) == observed),
            "log_loss": log_loss(observed, predicted),
        }
    error = np.mean((predicted - observed) ** 2)
    return {
        "r2": 1 - error / observed.var(),
        "mspe": error,
        "coverage": np.mean((lower <= observed) & (observed <= upper)),
        "interval_length": np.mean(upper - lower),
    }


def _auc(observed: Floats, predicted: Floats, fold: Integers) -> float:
    """Over pairs that one fit predicted. Across folds, a fit's share of cases biases the order."""
    pairs = np.bincount(fold, observed) * np.bincount(fold, 1 - observed)
    if not pairs.any():
        return roc_auc_score(observed, predicted)
    own = [roc_auc_score(observed[fold == n], predicted[fold == n]) for n in np.flatnonzero(pairs)]
    return np.average(own, weights=pairs[pairs > 0])
