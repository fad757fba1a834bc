"""One simulated data set, fitted by one method, and scored against its truth."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator
from sklearn.metrics import roc_auc_score

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.network import simulation
from bnsp_dask.network.chain import sample_in_memory
from bnsp_dask.network.competitors.bayesian import BAYESIAN_METHODS, model_of
from bnsp_dask.network.competitors.folds import Split, split_off
from bnsp_dask.network.competitors.penalised import predict_penalised
from bnsp_dask.network.convergence import verdict
from bnsp_dask.network.predictive import Predictions, edge_contributions, summarise_predictive
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import edge_qvalues, node_probabilities, summarise_edges
from bnsp_dask.numerics.diagnostics import diagnose
from bnsp_dask.numerics.discoveries import benjamini_hochberg
from bnsp_dask.options import Checked
from bnsp_dask.pipelines.scores import score

METRICS = (
    "error",
    "node_auc",
    "true_positive_rate",
    "false_positive_rate",
    "false_share",
    "relative_mspe",
    "coverage",
    "interval_length",
    "effective_rank",
)


class Case(Checked):
    nodes: int = Field(default=20, ge=3, le=400)
    subjects: int = Field(default=70, ge=10, le=100_000)
    test_subjects: int = Field(default=200, ge=2, le=10_000)
    true_rank: int | None = Field(default=None, ge=1, le=30)  # None: every edge has its own effect
    node_sparsity: float = Field(default=0.5, ge=0, le=1)
    edge_sparsity: float = Field(default=0.0, ge=0, le=1)
    noise_sd: float = Field(default=1.0, ge=1e-3, le=1e6)
    weights: Literal["normal", "modular", "joined"] = "normal"
    rank: int = Field(default=5, ge=1, le=30)
    data: str | None = None  # the case whose random numbers it shares

    @model_validator(mode="after")
    def _is_one_design(self) -> Self:
        if self.true_rank and self.edge_sparsity:
            raise ValueError("edge_sparsity would spoil true_rank; give one or the other")
        return self

    @property
    def edges(self) -> int:
        return self.nodes * (self.nodes - 1) // 2


class _Fit(NamedTuple):
    predictions: Predictions
    converged: bool
    effects: Floats
    selected: Integers | None
    nodes: Floats = np.empty(0)
    ranks: Floats = np.empty(0)


def run_trial(
    case: Case, method: str, settings: NetworkSettings, rng: np.random.Generator
) -> dict[str, Any]:
    if case.true_rank:
        truth = simulation.low_rank_truth(rng, case.nodes, case.true_rank, case.node_sparsity)
    else:
        truth = simulation.full_rank_truth(rng, case.nodes, case.node_sparsity, case.edge_sparsity)
    everyone = np.arange(case.test_subjects + case.subjects)
    tested = everyone < case.test_subjects
    sample = simulation.simulate_subjects(rng, truth, len(everyone), case.noise_sd, case.weights)
    # Simulated weights have no outliers to cap, and the response is made of them as they are.
    split = split_off(sample, everyone, tested)._replace(weights=sample.weights[tested])
    fit = _fit(method, split, settings)
    scores = _score_effects(fit, truth) | _score_predictions(fit, sample.response[tested])
    return {
        "score": np.array([scores.get(name, np.nan) for name in METRICS]),
        "node_probability": fit.nodes,
        "rank_probability": fit.ranks,
        "active": truth.active,
        "converged": fit.converged,
    }


def _fit(method: str, split: Split, settings: NetworkSettings) -> _Fit:
    if method in BAYESIAN_METHODS:
        # The paper's simulations are in their own units.
        own = settings.model_copy(update={"standardize": method != "bnsp-paper"})
        return _fit_bayesian(method, split, own)
    predictions, converged, effects = predict_penalised(
        method, split, np.random.default_rng(settings.seed)
    )
    return _Fit(predictions, converged, effects, effects != 0 if "lasso" in method else None)


def _fit_bayesian(method: str, split: Split, settings: NetworkSettings) -> _Fit:
    """Until the edges and the regions have converged, as `bnsp network` does."""
    model, settings = model_of(method, split.training, settings)
    for draws in sample_in_memory(model, settings):
        nodes = node_probabilities(draws["node_active"], draws["effective_rank"], settings.preset)
        checked = verdict(**diagnose(draws["edge_effect"]), node_probabilities=nodes)
        if checked["converged"]:
            break
    edges, nodes = summarise_edges(draws["edge_effect"]), nodes.mean(axis=0)
    linear = edge_contributions(np.concatenate(draws["edge_effect"]), split.weights)
    linear += draws["intercept"].reshape(-1, 1)
    predictions = summarise_predictive(linear, draws["noise_sd"].ravel())
    fit = _Fit(predictions, checked["converged"], np.nan_to_num(edges["mean"]), None)
    if not settings.rank:
        return fit._replace(selected=benjamini_hochberg(edges["two_sided"]) <= settings.fdr)
    ranks = np.bincount(draws["effective_rank"].ravel(), minlength=settings.rank + 1)
    selected = edge_qvalues(edges, nodes, model.units, settings.preset) <= settings.fdr
    return fit._replace(selected=selected, nodes=nodes, ranks=ranks / ranks.sum())


def _score_effects(fit: _Fit, truth: simulation.Truth) -> dict[str, float]:
    real = truth.effects != 0
    scores = {"error": float(np.mean((fit.effects - truth.effects) ** 2))}
    if fit.selected is not None:
        scores["false_share"] = (fit.selected & ~real).sum() / max(fit.selected.sum(), 1)
        for name, edges in (("true_positive_rate", real), ("false_positive_rate", ~real)):
            scores[name] = fit.selected[edges].mean() if edges.any() else np.nan
    if len(fit.nodes):
        scores["effective_rank"] = float(fit.ranks @ np.arange(len(fit.ranks)))
        if 0 < truth.active.sum() < len(truth.active):
            scores["node_auc"] = roc_auc_score(truth.active, fit.nodes)
    return scores


def _score_predictions(fit: _Fit, observed: Floats) -> dict[str, float]:
    scores = score(observed, fit.predictions, False, np.zeros(0, int))
    return scores | {"relative_mspe": 1 - scores["r2"]}
