"""Our model, and the Bayesian lasso and the horseshoe, which are the same with no low-rank part."""

import numpy as np

from bnsp_dask.network.chain import Draws, sample_in_memory
from bnsp_dask.network.competitors.folds import Outcome, Split
from bnsp_dask.network.convergence import verdict
from bnsp_dask.network.model import Model, Sample, make_model
from bnsp_dask.network.predictive import edge_contributions, summarise_predictive
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.numerics.diagnostics import diagnose

_CHANGES: dict[str, dict[str, int | str]] = {
    "bnsp": {},
    "bnsp-paper": {"preset": "paper"},
    "bayesian-lasso": {"rank": 0},
    "horseshoe": {"rank": 0},
}
BAYESIAN_METHODS = tuple(_CHANGES)


def model_of(
    method: str, sample: Sample, settings: NetworkSettings
) -> tuple[Model, NetworkSettings]:
    settings = settings.model_copy(update=_CHANGES[method])
    model = make_model(sample, settings)
    return model._replace(prior=model.prior._replace(horseshoe=method == "horseshoe")), settings


def predict_bayesian(method: str, split: Split, settings: NetworkSettings) -> Outcome:
    """Sample until the predictions, rather than all the edges, have converged."""
    model, settings = model_of(method, split.training, settings)

    def linear_predictor(draws: Draws) -> Draws:
        linear = draws["intercept"][:, None] + draws["adjustment_effect"] @ split.adjustment.T
        linear += edge_contributions(draws["edge_effect"], split.weights)
        return {"linear": linear, "noise_sd": draws["noise_sd"]}

    for draws in sample_in_memory(model, settings, linear_predictor):
        if converged := verdict(**diagnose(draws["linear"]))["converged"]:
            break
    noise_sd = None if split.training.binary else draws["noise_sd"].ravel()
    return Outcome(summarise_predictive(np.concatenate(draws["linear"]), noise_sd), converged)
