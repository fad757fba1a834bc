"""Gathering what a network fit's tasks have saved into the variables of its result."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats
from bnsp_dask.design.dependence import COMPONENTS
from bnsp_dask.design.design import Design
from bnsp_dask.network.convergence import Chains
from bnsp_dask.network.pattern import summing_by_pair
from bnsp_dask.network.records import load_weights
from bnsp_dask.network.summaries import qvalues, selected_nodes, summarise, where_supported
from bnsp_dask.network.tasks import NetworkTasks, name_in
from bnsp_dask.network.variables import LOG_LIKELIHOOD, POSTERIOR
from bnsp_dask.network.weights import MOST_MISSING, Weights, edge_blocks
from bnsp_dask.numerics.discoveries import benjamini_hochberg
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.storage.draft import Draft

logger = logging.getLogger(__name__)


def of_all_edges(draft: Draft, prefix: str, blocks: int) -> dict[str, Floats]:
    """Join what a stage saved for each block of edges."""
    parts = [draft.load(f"{prefix}{block}") for block in range(blocks)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def write_draws(
    tasks: NetworkTasks, chains: Chains, space: Edges, covariates: Sequence[str]
) -> None:
    """Write the labels and the draws, and lay out those of the edges' effects."""
    draft, likelihood, settings = tasks.draft, tasks.likelihood, tasks.settings
    count = len(chains.schedule.window(chains.segments).slots)
    numbers = {"chain": np.arange(settings.chains), "draw": np.arange(count)}
    draft.put(space.labels)
    draft.put({f"{LOG_LIKELIHOOD}/{name}": values for name, values in numbers.items()})
    labels: dict[str, Any] = numbers | {dim: space.labels[dim] for dim in ("node", "edge")}
    optional = {
        "noise_sd": not likelihood.latent,
        "cutpoints": likelihood.latent and not likelihood.classifies,
        "scale_power": settings.preset != "paper",
    }
    names = ["node_active", "effective_rank", "variance_explained", *filter(optional.get, optional)]
    posterior = labels | chains.draws(*names)
    if covariates:
        posterior["covariate"] = np.array(covariates)
    draft.put({f"{POSTERIOR}/{name}": values for name, values in posterior.items()})
    for group in tasks.groups:
        for name in ("intercept", "adjustment_effect") if covariates else ("intercept",):
            (values,) = chains.draws(name_in(group, name)).values()
            draft.put({f"{group}/{name}": values})
        draft.create(f"{group}/edge_effect", {dim: len(values) for dim, values in labels.items()})


def write_summaries(
    draft: Draft, chains: Chains, design: Design, pairs: pd.DataFrame
) -> dict[str, Any]:
    """Write the summaries at every level, and give those that are attributes."""
    weights, scaling, settings = load_weights(draft), draft.load("scaling"), chains.settings
    _write_regions_and_edges(draft, chains, weights, scaling["edge_scales"])
    if len(pairs):
        _write_systems(draft, chains, weights, pairs)
    if design.nesting.is_dependent:
        draft.put({"component": COMPONENTS, "variance_share": scaling["variance_shares"]})
    explained = chains.draws("variance_explained")["variance_explained"]
    calibration = draft.load("calibration")
    found = {
        "scans_weighing_less": design.record_weights(draft, scaling["scan_noise"]),
        "edges_fitted": int(weights.fitted.sum()),
        "values_imputed": _count_gaps(weights, design.subjects),
        "association_p": draft.load("association")["p"],
        "variance_explained": (explained.mean(), *np.quantile(explained, [0.025, 0.975])),
        "loo_variance_explained": calibration["explained"],
    }
    if settings.preset == "paper":
        return found
    draft.put({"edge_correction": calibration["edges"]})
    return found | {
        "calibration_slope": calibration["slope"],
        "covariate_correction": calibration["covariates"].tolist(),
    }


def _write_regions_and_edges(
    draft: Draft, chains: Chains, weights: Weights, scales: Floats
) -> None:
    blocks, settings = len(edge_blocks(len(weights.fitted))), chains.settings
    edges = of_all_edges(draft, "effects/", blocks) | chains.diagnostics()
    nodes = chains.node_probabilities().mean(axis=0)
    of_edges, of_nodes = qvalues(edges, nodes, weights, scales, settings.preset)
    pattern = of_all_edges(draft, "patterns/", blocks)
    for name in ("mean", "lower", "upper"):
        pattern[name][weights.fitted] *= scales
    tails = where_supported(pattern["two_sided"], weights.supported)
    draft.put(
        {f"edge_{name}": edges[name] for name in edges.keys() - {"two_sided"}}
        | {f"weight_{name}": getattr(weights, name) for name in ("mean", "sd", "floor", "ceiling")}
        | _named("edge_pattern", pattern, benjamini_hochberg(tails))
        | {
            "edge_support": weights.support,
            "edge_missing": weights.missing,
            "edge_qvalue": of_edges,
            "edge_selected": of_edges <= settings.fdr,
            "node_probability": np.where(weights.fitted_nodes, nodes, np.nan),
            "node_qvalue": of_nodes,
            "node_selected": selected_nodes(of_nodes, settings),
            "rank": np.arange(settings.rank + 1),
            "rank_probability": chains.rank_probabilities(),
        }
    )


def _write_systems(draft: Draft, chains: Chains, weights: Weights, pairs: pd.DataFrame) -> None:
    """Write the summaries of pairs of systems. Each grouping has its own false discoveries."""
    summing = summing_by_pair(draft.load("systems")["pairs"])
    counts, supported = summing @ weights.fitted, summing @ (weights.fitted & weights.supported) > 0
    names = pairs["system_grouping"] + ": " + pairs["system_a"] + "--" + pairs["system_b"]
    draft.put({name: column.to_numpy(object) for name, column in pairs.items()})
    draft.put({"system_pair": names.to_numpy(object), "system_edges": counts})
    draws = chains.draws("system_effect", "system_pattern", "prediction_sd")
    for name, sizes in (("system_effect", None), ("system_pattern", draws["prediction_sd"])):
        summary = summarise(np.where(counts > 0, draws[name], np.nan), sizes)
        tails = pd.Series(where_supported(summary["two_sided"], supported))
        qvalue = tails.groupby(pairs["system_grouping"]).transform(
            lambda some: benjamini_hochberg(some.to_numpy())
        )
        draft.put(_named(name, summary, qvalue.to_numpy()))


def _named(name: str, summary: dict[str, Floats], qvalue: Floats) -> dict[str, Floats]:
    ends = {f"{name}_{end}": summary[end] for end in ("lower", "upper")}
    return {name: summary["mean"], **ends, f"{name}_qvalue": qvalue}


def _count_gaps(weights: Weights, subjects: int) -> int:
    """Tell the user of the missing weights, and count those that were imputed."""
    gaps = weights.missing[weights.fitted]
    if gaps.any():
        logger.warning("Imputed %d missing weights, of %d edges.", gaps.sum(), (gaps > 0).sum())
    if lost := (weights.missing > MOST_MISSING * subjects).sum():
        logger.warning("Left out %d edges that over %.0f%% lack.", lost, 100 * MOST_MISSING)
    return int(gaps.sum())
