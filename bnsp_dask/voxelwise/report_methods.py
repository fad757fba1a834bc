"""The methods paragraph of a voxelwise report."""

import xarray as xr

from bnsp_dask.design.robust import WILD
from bnsp_dask.design.terms import INTERCEPT
from bnsp_dask.errors import listing, plural
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import counted
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise.evidence import least_to_stand_out
from bnsp_dask.voxelwise.unfitted import unfitted_voxels
from bnsp_dask.voxelwise.variables import Attributes

WORKS = {
    "Azadeh et al. 2016": "Integrative Bayesian analysis of neuroimaging-genetic data with "
    "application to cocaine dependence. NeuroImage.",
    "Benjamini and Hochberg 1995": "Controlling the false discovery rate: a practical and powerful "
    "approach to multiple testing. Journal of the Royal Statistical Society, Series B.",
    "Chipman 1996": "Bayesian variable selection with related predictors. Canadian Journal of "
    "Statistics.",
    "Hemerik et al. 2020": "Robust testing in generalized linear models by sign flipping score "
    "contributions. Journal of the Royal Statistical Society, Series B.",
    "Parekh et al. 2024": "FEMA: Fast and efficient mixed-effects algorithm for large sample "
    "whole-brain imaging data. Human Brain Mapping.",
    "Smith and Nichols 2009": "Threshold-free cluster enhancement: addressing problems of "
    "smoothing, threshold dependence and localisation in cluster inference. NeuroImage.",
    "Wang et al. 2020": "A simple new approach to variable selection in regression, with "
    "application to genetic fine mapping. Journal of the Royal Statistical Society, Series B.",
    "Zanella and Roberts 2019": "Scalable importance tempering and Bayesian variable selection. "
    "Journal of the Royal Statistical Society, Series B.",
}
_INCLUSION = {
    "learned": "each term's prior inclusion probability was learned from the data",
    "beta-binomial": "all model sizes were equally likely a priori",
}
_ZEROS = {
    "missing": "missing",
    "value": "values",
    "by voxel": "missing, except at voxels whose other values adjoined them",
}
_SEARCH = {
    "exact": "Models were enumerated exactly",
    "informed": "Models were drawn by weighted tempered Gibbs sampling (Zanella and Roberts 2019)",
    "birth-death": "Models were drawn by a birth-death chain",
}


def voxelwise_methods(maps: xr.Dataset) -> str:
    attrs, unit = Attributes.of(maps), space_of(maps).unit
    terms = [term for term in maps["term"].values if term not in attrs.settings.contrast]
    error = f", with Monte Carlo standard errors of at most {attrs.max_pip_error:.3f}"
    if attrs.method == "exact":
        error = f" or, at {plural(unit)} with missing values, sampled{error}"
    only_some = attrs.one_posterior and attrs.settings.method in (None, "auto")
    among = ", over the terms that were held fixed" if only_some else ""
    sentences = [
        f"At each of {counted(attrs.voxels_fitted, unit)}, we regressed the values of "
        f"{attrs.sample} on subsets of {counted(len(terms), 'term')} "
        f"({listing(terms, 40)}){subjects.adjusting(attrs)}, and averaged over these "
        "models (Azadeh et al. 2016).",
        *subjects.coding_sentences(attrs),
        *_design(attrs),
        *_prior(maps),
        f"{_SEARCH[attrs.method]}{among}{error if attrs.max_pip_error else ''}.",
        *_missing_values(maps),
        *_selection(maps),
        *subjects.closing_sentences(attrs),
    ]
    return " ".join(sentences)


def _design(attrs: Attributes) -> list[str]:
    sentences = subjects.random_intercepts(attrs)
    if sentences:
        sentences.append("Each place had its own shares, on a grid (after Parekh et al. 2024).")
    if attrs.parents:
        sentences.append(
            "An interaction entered only with its parents, and its prior probability was "
            "conditional on theirs (Chipman 1996)."
        )
    if (attrs.coding or {}).get(INTERCEPT) == []:
        sentences.append(
            "The intercept, or mean at the covariates' means, was fitted apart from the other "
            "terms, and not shrunk."
        )
    if attrs.settings.contrast:
        sentences.append(
            f"Each contrast ({'; '.join(attrs.settings.contrast)}) was a term in an average of its "
            "own, with the other differences between those levels in every model."
        )
    return sentences


def _missing_values(maps: xr.Dataset) -> list[str]:
    attrs, unit, counts = Attributes.of(maps), space_of(maps).unit, maps["n_subjects"].values
    sentences = [f"Zeros were taken as {_ZEROS[attrs.zeros]}."]
    if wild := attrs.wild_values:
        sentences.append(
            f"We took as missing {counted(wild, 'lone value')} over {WILD} robust standard "
            f"deviations from the {unit}'s median."
        )
    if partial := ((counts > 0) & (counts < attrs.subjects_used)).sum():
        sentences.append(
            f"At {counted(partial, unit)}, only the subjects with a value were fitted."
        )
    if causes := unfitted_voxels(maps):
        sentences.append(f"We left out some {plural(unit)}: {causes}.")
    return sentences


def _prior(maps: xr.Dataset) -> list[str]:
    attrs, unit = Attributes.of(maps), space_of(maps).unit
    zellner = f"Coefficients had Zellner's g-prior with g = {attrs.g:g}"
    if not attrs.one_posterior:
        given = f"each term's prior inclusion probability was {attrs.inclusion}"
        return [f"{zellner}, and {_INCLUSION.get(str(attrs.inclusion), given)}."]
    source = f"all the {plural(unit)}"
    if attrs.pooling and attrs.pooling.scales:
        source = (
            f"its neighbours' evidence given the {unit}'s own, pooled over "
            f"{attrs.scales_in_words(maps)}"
        )
    sizes = "The sizes of its effects were learned too" if attrs.learned_sizes else zellner
    return [f"A term's prior probability at a {unit} was learned from {source}. {sizes}."]


def _rule(maps: xr.Dataset) -> list[str]:
    attrs, unit = Attributes.of(maps), space_of(maps).unit
    pooling, rate = attrs.pooling, f"The false discovery rate was set at {attrs.settings.fdr:g}"
    if not pooling:
        return [f"{rate} for each term, by the Bayesian rule on inclusion probabilities."]
    if pooling.scales is None:
        return [
            f"{rate} for each term, by the software's own test, which pooled evidence with a "
            f"Gaussian of sd {pooling.smoothing:.3g} mm and was calibrated by "
            f"{pooling.permutations:,} permutations of the term's residuals."
        ]
    whose = "groups'" if attrs.dependence else "subjects'"
    sentences = [
        "Terms that passed a lenient screen were tested for an effect anywhere, by up to "
        f"{pooling.permutations:,} random flips of the signs of whole {whose} scores (Hemerik et "
        "al. 2020) with a fitted tail.",
        f"{rate} across all terms (Benjamini and Hochberg 1995), and again within the map of each "
        f"that passed, where a {unit} also needed a probability above 0.5.",
    ]
    if not attrs.one_posterior:
        sentences.append("That probability was under a prior learned for the selection alone.")
    if not attrs.dependence:
        sentences.append(
            f"Any term that rested on under {least_to_stand_out(maps.sizes['term']):.0f} subjects "
            "had its residuals permuted, instead or as well (Freedman and Lane 1983)."
        )
    if (maps["linked_set"] != "").any():
        sentences.append(
            "Linked terms that the data could not tell apart were mapped as a 95% credible set "
            "(after Wang et al. 2020)."
        )
    return sentences


def _selection(maps: xr.Dataset) -> list[str]:
    settings, pooling = Attributes.of(maps).settings, Attributes.of(maps).pooling
    sentences = _rule(maps)
    if settings.familywise:
        sentences.append(
            "Familywise p-values were by threshold-free cluster enhancement (Smith and Nichols "
            f"2009; H = 2, E = 0.5), with {settings.permutations:,} null maps."
        )
    if pooling and pooling.held_fixed:
        sentences.append(
            f"In testing other terms, we held fixed {listing(pooling.held_fixed, 40)}."
        )
    if isinstance(space := space_of(maps), MappedSpace):
        least = space.least_cluster(settings.min_cluster)
        sentences.append(
            f"{space.cluster_word.capitalize()}s were "
            f"{space.connection_in_words(settings.connectivity)} sets of at least "
            f"{counted(least, 'significant ' + space.unit)}"
            f"{' of one sign' if settings.split_signs else ''}."
        )
    return sentences
