"""Our model, and the Bayesian lasso and the horseshoe, which are the same with no low-rank part."""

from typing import Any

import numpy as np

from bnsp_dask.network.chain import Draws, linear_predictor
from bnsp_dask.network.convergence import ChainsInMemory, sample_until_converged
from bnsp_dask.network.evaluation.folds import Outcome, Split
from bnsp_dask.network.model import Model, make_model
from bnsp_dask.network.settings import NetworkSettings
from bnsp_dask.network.summaries import edge_qvalues, summarise_edges
from bnsp_dask.numerics.discoveries import benjamini_hochberg


def fit_bayesian(
    split: Split,
    settings: NetworkSettings,
    rng: Any = None,
    horseshoe: bool = False,
    **changes: Any,
) -> Outcome:
    """Sample until what is scored has converged: the predictions, or the edges and the regions.

    The chains take their random numbers from the settings' seed.
    """
    settings = settings.model_copy(update=changes)
    model = make_model(split.training, settings)
    model = model._replace(prior=model.prior._replace(horseshoe=horseshoe))

    def keep(draws: Draws) -> Draws:
        kept = draws if split.effects_wanted else {"noise_sd": draws["noise_sd"]}
        return kept | {"linear": linear_predictor(draws, split.weights, split.adjustment)}

    chains = ChainsInMemory(
        model, settings, "edge_effect" if split.effects_wanted else "linear", keep
    )
    verdict = sample_until_converged(chains, regions=split.effects_wanted)
    linear, noise_sd = map(np.concatenate, chains.draws("linear", "noise_sd").values())
    predictions = split.training.likelihood.predict(linear, noise_sd)
    outcome = Outcome(predictions, verdict.converged, noise_sd=noise_sd.mean())
    return _with_effects(outcome, chains, model) if split.effects_wanted else outcome


def _with_effects(outcome: Outcome, chains: ChainsInMemory, model: Model) -> Outcome:
    edges, settings = summarise_edges(chains.draws("edge_effect")["edge_effect"]), chains.settings
    outcome = outcome._replace(effects=np.nan_to_num(edges["mean"]))
    if not settings.rank:
        return outcome._replace(selected=benjamini_hochberg(edges["two_sided"]) <= settings.fdr)
    nodes = chains.node_probabilities().mean(axis=0)
    return outcome._replace(
        selected=edge_qvalues(edges, nodes, model.units, settings.preset) <= settings.fdr,
        node_probabilities=nodes,
        rank_probabilities=chains.rank_probabilities(),
    )
