"""Our models, and the Bayesian lasso and the horseshoe: the paper's with no low-rank part."""

from typing import Any

import numpy as np

from bnsp_dask.network.convergence import ChainsInMemory, sample_until_converged
from bnsp_dask.network.evaluation.folds import Outcome, Split
from bnsp_dask.network.likelihoods import Normal
from bnsp_dask.network.regression import prepare
from bnsp_dask.network.samplers import make_model
from bnsp_dask.network.samplers.model import Draws, Model, linear_predictor
from bnsp_dask.network.samplers.paper import PaperModel
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import qvalues, selected_nodes, summarise
from bnsp_dask.numerics.discoveries import benjamini_hochberg

_FOR_PREDICTING = ("noise_sd", "cutpoints")


def fit_bayesian(
    split: Split, settings: NetworkSettings, rng: Any = None, preset: str = "default"
) -> Outcome:
    """Fit our model. The chains take their random numbers from the settings' seed."""
    settings = settings.model_copy(update={"preset": preset})
    return _sample(make_model(prepare(split.training, settings), settings), split)


def fit_shrinkage(
    split: Split, settings: NetworkSettings, rng: Any = None, horseshoe: bool = False
) -> Outcome:
    """Fit the Bayesian lasso or the horseshoe. They take an ordinal trait as a numeric one."""
    settings, training = settings.model_copy(update={"rank": 0}), split.training
    if not training.likelihood.classifies:
        training = training._replace(likelihood=Normal(training.likelihood.trait))
    return _sample(PaperModel(prepare(training, settings), settings, horseshoe), split)


def _sample(model: Model, split: Split) -> Outcome:
    """Sample until what is scored has converged: the predictions, or the edges and the regions."""

    def keep(draws: Draws) -> Draws:
        kept = draws if split.effects_wanted else {name: draws[name] for name in _FOR_PREDICTING}
        return kept | {"linear": linear_predictor(draws, split.weights, split.adjustment)}

    chains = ChainsInMemory(model, "edge_effect" if split.effects_wanted else "linear", keep)
    verdict = sample_until_converged(chains, regions=split.effects_wanted)
    draws = chains.draws("linear", *_FOR_PREDICTING)
    linear, noise_sd, cutpoints = map(np.concatenate, draws.values())
    if model.calibrates:
        linear += chains.calibration().correction(split.weights, split.adjustment)
    predictions = model.regression.likelihood.predict(linear, noise_sd[:, None], cutpoints)
    outcome = Outcome(predictions, verdict.converged, noise_sd=noise_sd.mean())
    return _with_effects(outcome, chains, model) if split.effects_wanted else outcome


def _with_effects(outcome: Outcome, chains: ChainsInMemory, model: Model) -> Outcome:
    edges, settings = summarise(chains.draws("edge_effect")["edge_effect"]), chains.settings
    outcome = outcome._replace(effects=np.nan_to_num(edges["mean"]))
    if not settings.rank:
        return outcome._replace(selected=benjamini_hochberg(edges["two_sided"]) <= settings.fdr)
    nodes = chains.node_probabilities().mean(axis=0)
    weights, scales = model.regression.weights, model.regression.edge_scales
    of_edges, of_nodes = qvalues(edges, nodes, weights, scales, settings.preset)
    return outcome._replace(
        selected=of_edges <= settings.fdr,
        selected_nodes=selected_nodes(of_nodes, settings),
        node_probabilities=nodes,
        rank_probabilities=chains.rank_probabilities(),
    )
