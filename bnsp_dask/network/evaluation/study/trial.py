"""One simulated data set, fitted by one method, and scored against its truth."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from bnsp_dask.datasets import networks
from bnsp_dask.network.evaluation.competitors import COMPETITORS
from bnsp_dask.network.evaluation.folds import Outcome, split_off
from bnsp_dask.network.evaluation.study.settings import Case
from bnsp_dask.network.evaluation.study.variables import METRICS
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.regression import Sample
from bnsp_dask.network.settings import NetworkSettings


def run_trial(
    case: Case, method: str, settings: NetworkSettings, rng: np.random.Generator
) -> dict[str, Any]:
    """Simulate a data set, fit it by one method, and give its part of a study's variables."""
    if case.true_rank:
        truth = networks.low_rank_truth(rng, case.nodes, case.true_rank, case.node_sparsity)
    else:
        truth = networks.full_rank_truth(rng, case.nodes, case.node_sparsity, case.edge_sparsity)
    everyone = np.arange(case.test_subjects + case.subjects)
    tested = everyone < case.test_subjects
    simulated = networks.simulate_subjects(rng, truth, len(everyone), case.noise_sd, case.weights)
    sample, competitor = Sample(*simulated, Normal("y")), COMPETITORS[method]
    # Simulated weights have no outliers to cap or weigh less, and the response is made of them.
    split = split_off(sample, everyone, tested)._replace(
        weights=sample.weights[tested], effects_wanted=True
    )
    settings = settings.model_copy(
        update={"standardize": not competitor.paper, "weigh_scans": False}
    )
    outcome = competitor.fit(split, settings, np.random.default_rng(settings.seed))
    scores = sample.likelihood.score(
        sample.response[tested], outcome.predictions, 0 * everyone[tested]
    )
    scores |= score_effects(outcome, truth) | {"relative_mspe": 1 - scores["r2"]}
    return {
        "score": np.array([scores.get(name, np.nan) for name in METRICS]),
        "node_probability": outcome.node_probabilities,
        "rank_probability": outcome.rank_probabilities,
        "active": truth.active,
        "converged": outcome.converged,
    }


def score_effects(fit: Outcome, truth: networks.Truth) -> dict[str, float]:
    """Measure the estimated edges, regions and rank against the true ones."""
    real = truth.effects != 0
    scores = (
        {"error": float(np.mean((fit.effects - truth.effects) ** 2))} if len(fit.effects) else {}
    )
    if fit.selected is not None:
        scores["false_share"] = (fit.selected & ~real).sum() / max(fit.selected.sum(), 1)
        for name, edges in (("true_positive_rate", real), ("false_positive_rate", ~real)):
            scores[name] = fit.selected[edges].mean() if edges.any() else np.nan
    if len(fit.node_probabilities):
        scores["effective_rank"] = float(
            fit.rank_probabilities @ np.arange(len(fit.rank_probabilities))
        )
        if 0 < truth.active.sum() < len(truth.active):
            scores["node_auc"] = roc_auc_score(truth.active, fit.node_probabilities)
    return scores
