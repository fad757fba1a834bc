"""Measures of predictions against what was observed."""

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from bnsp_dask.network.predictive import Predictions
from bnsp_dask.numerics.jit import Floats


def score(observed: Floats, predictions: Predictions, binary: bool) -> dict[str, float]:
    predicted, lower, upper = predictions
    if binary:
        return {
            "auc": roc_auc_score(observed, predicted),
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
