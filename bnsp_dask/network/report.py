"""The report of a network regression."""

from typing import Any

import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.network import plots
from bnsp_dask.network.tables import Queries
from bnsp_dask.network.variables import Attributes
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import Content, Section, counted, percent, picture, table

WORKS = {
    "Guha and Rodriguez 2020": "Bayesian regression with undirected network predictors with an "
    "application to brain connectome data. Journal of the American Statistical Association.",
    "Vehtari et al. 2021": "Rank-normalization, folding, and localization: an improved R-hat for "
    "assessing convergence of MCMC. Bayesian Analysis.",
}
_EDGE_HEADINGS = {
    "node_a": "Region",
    "node_b": "Region",
    "mean": "Effect",
    "lower": "2.5%",
    "upper": "97.5%",
    "qvalue": "q-value",
    "ess": "Effective draws",
}
_SCALINGS = {  # by whether the prior is the paper's, and by standardize
    (True, True): "standardised",
    (True, False): "kept in their units",
    (False, True): "scaled by their standard deviations, shrunk towards a common value",
    (False, False): "given one common scale",
}


def content(result: xr.Dataset) -> Content:
    attrs, edges = Attributes.of(result), Queries(result).edges().query("selected")
    return Content(
        title=f"Network regression of {attrs.response}",
        findings=_findings(result, edges),
        accuracy=f"Over {attrs.settings.chains} chains of {attrs.sweeps:,} sweeps, the "
        f"largest R-hat of an edge is {attrs.max_rhat:.3f}, and the fewest effective draws are "
        f"{attrs.min_ess:,.0f}.",
        sections=[
            _regions(result),
            _connections(result, edges),
            _latent_space(result),
            _chains(result),
        ],
        methods=" ".join(filter(None, _methods(result))),
        works=WORKS,
    )


def _findings(result: xr.Dataset, edges: pd.DataFrame) -> list[str]:
    attrs, rate = Attributes.of(result), percent(Attributes.of(result).settings.fdr)
    nodes = result["node_probability"].to_series().sort_values(ascending=False, kind="stable")
    chosen = [f"{name} ({probability:.2f})" for name, probability in nodes[nodes > 0.5].items()]
    findings = [
        f"The connectomes of {attrs.sample} were tested against "
        f"{attrs.likelihood.words.trait}{subjects.adjusting(attrs)}."
    ]
    if chosen:
        findings.append(
            f"Regions more likely than not to be influential, with their probabilities "
            f"({len(chosen)} of {len(nodes)}): {listing(chosen)}."
        )
    else:
        findings.append(
            f"No region is more likely than not to be influential. The most probable of the "
            f"{len(nodes)} is {nodes.index[0]}, at {nodes.iloc[0]:.2f}."
        )
    if edges.empty:
        return [
            *findings,
            f"No connection was selected at a false discovery rate of {rate}. That does not show "
            "that there is no effect: it may be too weak or too diffuse for this many subjects.",
        ]
    first, positive = edges.iloc[0], int((edges["mean"] > 0).sum())
    raised = attrs.likelihood.words.increase
    split = f"{raised} in {positive:,} of them, and with the opposite in {len(edges) - positive:,}"
    if positive in (0, len(edges)):
        split = f"{raised if positive else raised.replace('higher', 'lower', 1)} in each"
    return [
        *findings,
        f"At a false discovery rate of {rate}, the fit selected {len(edges):,} of "
        f"{counted(attrs.edges_fitted, 'connection')}. A greater weight goes with {split}. "
        f"The clearest joins {first['node_a']} and {first['node_b']}, with an effect of "
        f"{first['mean']:.3g} (95% interval {first['lower']:.3g} to {first['upper']:.3g}).",
    ]


def _regions(result: xr.Dataset) -> Section:
    caption = "A region is selected if its probability passes the dashed line."
    blocks: list[Any] = [picture(plots.node_probabilities(result), caption)]
    if "lobe" in result.coords and result["node_selected"].values.any():
        headings = {"lobe": "Lobe", "regions": "Regions", "selected": "Selected", "names": "Which"}
        blocks.append(table(Queries(result).lobes().reset_index(), headings, "Regions by lobe."))
    return Section("Regions", blocks)


def _connections(result: xr.Dataset, edges: pd.DataFrame) -> Section:
    order = "by lobe" if "lobe" in result.coords else "as in the cohort"
    blocks: list[Any] = [
        picture(
            plots.edge_matrix(result),
            f"Mean effects, with regions ordered {order}. Edges that were not fitted are blank.",
        ),
        picture(
            plots.edge_intervals(result),
            "The most convincing edges, with 95% credible intervals. An interval can exclude zero "
            "and yet not pass the correction for testing every edge.",
        ),
    ]
    if edges.empty:
        return Section("Connections", ["No edge was selected. These are the estimates.", *blocks])
    layout = (
        "If the coordinates fit MNI space, they are taken to be in it, and a brain is drawn: "
        "L is left, R right, P posterior and A anterior."
        if "x" in result.coords
        else "The regions have no coordinates, so they stand on a circle."
    )
    graph = picture(plots.connectome(result), f"A thicker line is a larger effect. {layout}")
    listed = table(edges, _EDGE_HEADINGS, f"The selected edges. {plots.effect_label(result)}.")
    return Section("Connections", [graph, *blocks, listed])


def _latent_space(result: xr.Dataset) -> Section:
    ranks = result["rank_probability"].to_series()
    blocks: list[Any] = [
        "The model gives each influential region a position, and an edge's effect follows from "
        f"its two regions' positions. The likeliest number of dimensions is {ranks.idxmax()}, "
        f"with probability {ranks.max():.2f}.",
        picture(plots.effective_rank(result), "The effective rank. At 0, no region stands out."),
    ]
    if result["node_selected"].values.any():
        caption = "Mean positions, with bars of one sd. Selected regions are coloured."
    else:
        caption = "Mean positions, with bars of one sd. With no region selected, they say little."
    return Section("Latent space", [*blocks, picture(plots.latent_positions(result), caption)])


def _chains(result: xr.Dataset) -> Section:
    caption = "If the chains have converged, they overlap and do not drift."
    return Section("Chains", [picture(plots.traces(result), caption)])


def _methods(result: xr.Dataset) -> list[str]:
    attrs, settings = Attributes.of(result), Attributes.of(result).settings
    paper, unfitted = settings.preset == "paper", result.sizes["edge"] - attrs.edges_fitted
    scaling = _SCALINGS[paper, settings.standardize]
    discarded = attrs.sweeps - attrs.draws * attrs.thinning
    until = "" if settings.draws or not attrs.converged else ", until they had converged"
    rule = (
        "a two-normal mixture on the logarithms of their absolute means"
        if paper
        else "a Benjamini-Hochberg rule on posterior sign probabilities, weighted by their "
        "regions' probabilities"
    )
    return [
        f"We related {attrs.likelihood.words.trait} to {counted(attrs.edges_fitted, 'edge')} among "
        f"{result.sizes['node']} regions in {attrs.sample} by Bayesian "
        f"network regression (Guha and Rodriguez 2020){attrs.likelihood.link}"
        f"{subjects.adjusting(attrs)}.",
        f"We left out {counted(unfitted, 'edge')} as constant or incomplete." if unfitted else "",
        *subjects.coding_sentences(attrs),
        *subjects.random_intercepts(attrs, attrs.averaged_within),
        f"Weights were {attrs.transform + '-transformed and ' if attrs.transform else ''}"
        f"{scaling}.",
        "The prior was "
        + (
            "the paper's, but for a half-Cauchy on the noise"
            if paper
            else "the software's default, which differs from the paper's"
        )
        + f", with at most {counted(settings.rank, 'latent dimension')}.",
        f"We ran {settings.chains} Gibbs chains for {attrs.sweeps:,} sweeps each{until}. "
        f"We discarded the first {discarded:,}, and kept {attrs.draws:,} draws of each"
        + (f", thinned by {attrs.thinning}." if attrs.thinning > 1 else "."),
        "Convergence was judged by rank-normalised R-hat and bulk effective sample size (Vehtari "
        f"et al. 2021), whose worst values over edges were {attrs.max_rhat:.3f} and "
        f"{attrs.min_ess:,.0f}.",
        "Regions were selected at a posterior probability above 0.5, and edges at a false "
        f"discovery rate of {settings.fdr:g}, by {rule}.",
        *subjects.closing_sentences(attrs),
    ]
