"""The report of a network regression."""

from typing import Any

import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.network import plots
from bnsp_dask.network.association import PERMUTATIONS
from bnsp_dask.network.tables import Queries, name_selected_regions, variance_in_words
from bnsp_dask.network.variables import Attributes, learned_the_rank, learned_the_variance
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import Content, Section, counted, percent, picture, table
from bnsp_dask.spaces.edges import Edges

WORKS = {
    "Guha and Rodriguez 2020": "Bayesian regression with undirected network predictors with an "
    "application to brain connectome data. Journal of the American Statistical Association.",
    "Haufe et al. 2014": "On the interpretation of weight vectors of linear models in "
    "multivariate neuroimaging. NeuroImage.",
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
    "support": "Subjects who differ",
    "ess": "Effective draws",
}
_PATTERN_HEADINGS = {
    "node_a": "Region",
    "node_b": "Region",
    "pattern": "Covariance",
    "pattern_lower": "2.5%",
    "pattern_upper": "97.5%",
    "qvalue": "q-value",
    "support": "Subjects who differ",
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
            *([_pattern(result)] if attrs.is_associated else []),
            _regions(result),
            _connections(result, edges),
            *([_latent_space(result)] if learned_the_rank(result) else []),
            _chains(result),
        ],
        methods=" ".join(filter(None, _methods(result))),
        works=WORKS,
    )


def _findings(result: xr.Dataset, edges: pd.DataFrame) -> list[str]:
    attrs = Attributes.of(result)
    tested = (
        f"The connectomes of {attrs.sample} were tested against "
        f"{attrs.likelihood.words.trait}{subjects.adjusting(attrs)}."
    )
    return [tested, *_as_a_whole(result), _of_regions(result), _of_edges(attrs, edges)]


def _as_a_whole(result: xr.Dataset) -> list[str]:
    attrs, findings = Attributes.of(result), []
    if attrs.association_p is not None:
        verdict = "is associated" if attrs.is_associated else "shows no association"
        findings.append(
            f"Taken as a whole, the connectome {verdict} with the trait (permutation p = "
            f"{attrs.association_p:.2g})."
        )
    if learned_the_variance(result):
        left = " that the covariates leave" if attrs.adjusted_for else ""
        findings.append(f"Of the variance{left}, it explains {variance_in_words(attrs)}.")
    if attrs.is_associated:
        fdr = attrs.settings.fdr
        found = counted(int((result["edge_pattern_qvalue"].values <= fdr).sum()), "connection")
        if "system_pair" in result.coords:
            pairs = Queries(result).systems().query("pattern_qvalue <= @fdr")
            names = f" ({listing(pairs['a'] + ' to ' + pairs['b'], 5)})" if len(pairs) else ""
            found += f", and {len(pairs)} of {result.sizes['system_pair']} pairs of systems{names}"
        findings.append(
            f"Each taken by itself, these go with the prediction at a false discovery rate of "
            f"{percent(fdr)}: {found}."
        )
    return findings


def _of_regions(result: xr.Dataset) -> str:
    chosen, nodes = name_selected_regions(result), result["node_probability"].to_series()
    if chosen:
        return (
            f"Regions selected as influential, with their probabilities ({len(chosen)} of "
            f"{len(nodes)}): {listing(chosen)}."
        )
    return f"None of the {len(nodes)} regions stands out as influential, given all the others."


def _of_edges(attrs: Attributes, edges: pd.DataFrame) -> str:
    rate = percent(attrs.settings.fdr)
    if edges.empty:
        meaning = (
            "So the effect seems to be spread over many, or shared among correlated ones."
            if attrs.is_associated
            else "That does not show that there is no effect: it may be too weak for this many "
            "subjects."
        )
        return f"No connection was selected at a false discovery rate of {rate}. {meaning}"
    first, positive = edges.iloc[0], int((edges["mean"] > 0).sum())
    raised = attrs.likelihood.words.increase
    split = f"{raised} in {positive:,} of them, and with the opposite in {len(edges) - positive:,}"
    if positive in (0, len(edges)):
        split = f"{raised if positive else raised.replace('higher', 'lower', 1)} in each"
    return (
        f"At a false discovery rate of {rate}, the fit selected {len(edges):,} of "
        f"{counted(attrs.edges_fitted, 'connection')}. A greater weight goes with {split}. "
        f"The clearest joins {first['node_a']} and {first['node_b']}, with an effect of "
        f"{first['mean']:.3g} (95% interval {first['lower']:.3g} to {first['upper']:.3g})."
    )


def _pattern(result: xr.Dataset) -> Section:
    blocks: list[Any] = [
        "The pattern is each connection's covariance with the model's prediction. It shows what "
        "goes with the trait, even where no one connection matters given all the others."
    ]
    if "system_pair" in result.coords:
        caption = "The clearest pairs of systems, with 95% credible intervals."
        blocks.append(picture(plots.system_pairs(result), caption))
    blocks.append(picture(plots.edge_pattern(result), "The pattern of every connection."))
    edges = Queries(result).edges().eval("qvalue = pattern_qvalue")
    if len(clear := edges[edges["qvalue"] <= Attributes.of(result).settings.fdr]):
        caption = "The connections that go with the prediction."
        blocks.append(table(clear.sort_values("qvalue"), _PATTERN_HEADINGS, caption, most=15))
    return Section("Pattern", blocks)


def _regions(result: xr.Dataset) -> Section:
    caption = "Selected regions are in colour. A low probability may only echo the prior."
    blocks: list[Any] = [picture(plots.node_probabilities(result), caption)]
    if "lobe" in result.coords and result["node_selected"].values.any():
        headings = {"lobe": "Lobe", "regions": "Regions", "selected": "Selected", "names": "Which"}
        blocks.append(table(Queries(result).lobes().reset_index(), headings, "Regions by lobe."))
    return Section("Regions", blocks)


def _connections(result: xr.Dataset, edges: pd.DataFrame) -> Section:
    order = "as in the cohort" if Edges.of(result).sections is None else "by lobe or system"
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
    caption = "Mean positions, with bars of one sd. Selected regions are coloured."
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
    newer = attrs.association_p is not None  # than format 1
    outliers = "" if attrs.likelihood.latent else ", and allows for outlying subjects"
    beyond = f": it adds a diffuse part and single edges to the low rank{outliers}" if newer else ""
    regions = "at a posterior probability above 0.5"
    if newer and not paper:
        regions += f" and a Bayesian false discovery rate of {settings.fdr:g}"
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
        f"We imputed {counted(attrs.values_imputed, 'missing weight')} by their edges' means."
        if attrs.values_imputed
        else "",
        *subjects.coding_sentences(attrs),
        *subjects.random_intercepts(attrs, attrs.averaged_within),
        f"Weights were {attrs.transform + '-transformed and ' if attrs.transform else ''}"
        f"{scaling}.",
        "The prior was "
        + (
            "the paper's, but for a half-Cauchy on the noise"
            if paper
            else "the software's default, which differs from the paper's" + beyond
        )
        + f". It had at most {counted(settings.rank, 'latent dimension')}.",
        f"We ran {settings.chains} Gibbs chains for {attrs.sweeps:,} sweeps each{until}. "
        f"We discarded the first {discarded:,}, and kept {attrs.draws:,} draws of each"
        + (f", thinned by {attrs.thinning}." if attrs.thinning > 1 else "."),
        "Convergence was judged by rank-normalised R-hat and bulk effective sample size (Vehtari "
        f"et al. 2021), whose worst values over edges were {attrs.max_rhat:.3f} and "
        f"{attrs.min_ess:,.0f}.",
        f"We tested for any association by {PERMUTATIONS:,} permutations of the trait's residuals, "
        "combining sums of squared scores over all edges, the strongest region and the strongest "
        "edge. The pattern was the edges' covariance with each draw's prediction (Haufe et al. "
        "2014), under the Bayesian bootstrap."
        if newer
        else "",
        f"Regions were selected {regions}, and edges at a false "
        f"discovery rate of {settings.fdr:g}, by {rule}.",
        *subjects.closing_sentences(attrs),
    ]
