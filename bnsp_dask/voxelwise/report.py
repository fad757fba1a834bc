"""The report of voxelwise model averaging."""

from typing import Any

import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing, plural
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import Content, Section, counted, percent, picture, table
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise import map_tables, plots
from bnsp_dask.voxelwise.report_methods import WORKS, voxelwise_methods
from bnsp_dask.voxelwise.report_term import describe_term
from bnsp_dask.voxelwise.tables import Queries
from bnsp_dask.voxelwise.unfitted import unfitted_sentences
from bnsp_dask.voxelwise.variables import Attributes

# These bound the page's size, however many terms there are.
MOST_TERMS_DRAWN, _MOST_TERMS_TOLD, _MOST_TERMS_LISTED = 30, 6, 200

_FIT_HEADINGS = {
    "measure": "Measure",
    "voxels": "Over",
    "count": "Count",
    "25%": "25%",
    "median": "Median",
    "mean": "Mean",
    "75%": "75%",
    "t": "t",
    "p": "p",
}
_FULL_HEADINGS = {
    "coefficient": "Coefficient",
    "sd_averaged": "Sd of effects, averaged",
    "sd_full": "Sd of effects, full",
    "correlation": "Correlation",
    "significant_averaged": "Significant, averaged",
    "significant_full": "Interval excludes 0, full",
}


def content(maps: xr.Dataset) -> Content:
    attrs, terms = Attributes.of(maps), _term_table(maps)
    words = map_tables.mapped_terms(maps)
    found = [term for term in terms["term"][terms["significant"] > 0] if term in words]
    described = [describe_term(maps, term, words[term]) for term in found[:MOST_TERMS_DRAWN]]
    return Content(
        title=f"Model averaging over {counted(attrs.voxels_fitted, space_of(maps).unit)}",
        findings=[
            *_findings(maps, found, [sentence for sentence, _ in described]),
            *unfitted_sentences(maps),
        ],
        accuracy=f"The largest Monte Carlo standard error of an inclusion probability is "
        f"{attrs.max_pip_error:.3f}."
        if attrs.max_pip_error
        else "The inclusion probabilities have no Monte Carlo error.",
        sections=[
            *([_truth(maps)] if attrs.planted is not None else []),
            _all_terms(maps, terms, len(found)),
            *(section for _, section in described),
            _model_size(maps),
            _design(maps),
            *([_model_fit(maps)] if "dic" in maps else []),
            *([_chain(maps)] if "acceptance" in maps else []),
        ],
        methods=voxelwise_methods(maps),
        works=WORKS,
    )


def _term_table(maps: xr.Dataset) -> pd.DataFrame:
    columns = {
        "term": maps["term"],
        "significant": maps["significant"].sum("voxel"),
        "qvalue": maps["qvalue"].min("voxel"),
        "prior": maps["prior_probability"],
        "pip": maps["pip"].mean("voxel"),
    }
    if "term_qvalue" in maps:
        columns["term_qvalue"] = maps["term_qvalue"]
        del columns["qvalue"]
    if isinstance(space_of(maps), MappedSpace):
        columns["clusters"] = maps["cluster"].max("voxel")
    terms = pd.DataFrame({name: values.values for name, values in columns.items()})
    return terms.sort_values(["significant", "pip"], ascending=False)


def _findings(maps: xr.Dataset, found: list[str], sentences: list[str]) -> list[str]:
    attrs, unit, total = Attributes.of(maps), space_of(maps).unit, maps.sizes["term"]
    fdr = attrs.settings.fdr
    tested = (
        f"In {attrs.sample}, {counted(total, 'term')} "
        f"{'was' if total == 1 else 'were'} tested by {unit}{subjects.adjusting(attrs)}."
    )
    if not found:
        return [
            tested,
            f"No term has a significant {unit} at a false discovery rate of {percent(fdr)}. That "
            "does not show that there is no effect: it may be too weak for this many subjects.",
        ]
    findings = [
        f"{tested} At a false discovery rate of {percent(fdr)}, {len(found)} "
        f"{'has' if len(found) == 1 else 'have'} significant {plural(unit)}.",
        *sentences[:_MOST_TERMS_TOLD],
    ]
    if rest := found[_MOST_TERMS_TOLD:]:
        findings.append(f"There are also findings for {listing(rest, 24)}.")
    without = maps["pip"].notnull().any("voxel") & ~maps["significant"].any("voxel")
    if nothing := maps["term"].values[without.values].tolist():
        findings.append(f"Nothing was found for {listing(nothing, 24)}.")
    if total > 1 and "term_qvalue" not in maps:
        findings.append(
            "The rate is set for each term, and not across terms: among many terms with no effect, "
            "a few will show something by chance."
        )
    return findings


def _all_terms(maps: xr.Dataset, terms: pd.DataFrame, found: int) -> Section:
    headings = {
        "term": "Term",
        "significant": f"Significant {space_of(maps).units}",
        "clusters": f"{getattr(space_of(maps), 'cluster_word', '').capitalize()}s",
        "qvalue": "Least q-value",
        "term_qvalue": "q-value across terms",
        "prior": "Prior probability",
        "pip": "Mean inclusion probability",
    }
    blocks: list[Any] = [
        picture(
            plots.term_summary(maps),
            "The inclusion probability is the chance that a term belongs in the model.",
        ),
        table(terms, headings, "The terms, by their findings.", _MOST_TERMS_LISTED),
    ]
    if found > MOST_TERMS_DRAWN:
        blocks.append(
            f"Of the {found} terms with findings, the first {MOST_TERMS_DRAWN} are drawn below. "
            "bnsp export writes all of them."
        )
    return Section("All terms", blocks)


def _truth(maps: xr.Dataset) -> Section:
    frame = Queries(maps).against_truth().reset_index()
    caption = "This cohort is simulated. Voxels with a planted effect, those found, and false ones."
    headings = {name: name.capitalize() for name in frame}
    return Section("Against the truth", [table(frame, headings, caption, _MOST_TERMS_LISTED)])


def _model_size(maps: xr.Dataset) -> Section:
    caption = f"How many terms the model holds at each {space_of(maps).unit}, on average."
    return Section("Model size", [picture(plots.model_size(maps), caption)])


def _design(maps: xr.Dataset) -> Section:
    blocks: list[Any] = [
        "Correlated terms compete for one effect. Those linked beyond 0.8 are named at the top."
    ]
    if shares := subjects.describe_shares(maps):
        blocks.append(f"Of the variance that the covariates leave, the mean shares are: {shares}.")
    if maps.sizes["coefficient"] > 1:
        caption = "Correlations between the terms' columns, after adjustment."
        blocks.append(picture(plots.design_correlations(maps), caption))
    return Section("Design", blocks)


def _model_fit(maps: xr.Dataset) -> Section:
    queries, unit = Queries(maps), space_of(maps).unit
    differences = queries.model_fit().query("model == 'difference' and count > 0")
    if differences.empty:
        return Section("Model fit", [f"No {unit} has every subject, so nothing was compared."])
    caption = (
        "Averaged minus full model. lps is minus the mean log predictive density, with that share "
        f"held out. The one-sided t-tests treat {plural(unit)} as independent, and so overstate "
        "the case."
    )
    return Section(
        "Model fit",
        [
            picture(plots.model_fit(maps), "Averaging, against the model that holds every term."),
            table(differences, _FIT_HEADINGS, caption),
            table(
                queries.full_model(), _FULL_HEADINGS, f"Effects over {plural(unit)}, in each model."
            ),
        ],
    )


def _chain(maps: xr.Dataset) -> Section:
    summary = Queries(maps).chain_summary().query("count > 0")
    return Section("Chain", [table(summary, _FIT_HEADINGS, "The birth-death chain's behaviour.")])
