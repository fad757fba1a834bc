"""The report of a cross-validation."""

import pandas as pd
import xarray as xr

from bnsp_dask import plots
from bnsp_dask.errors import listing
from bnsp_dask.plots.validation import METRICS
from bnsp_dask.reporting import subjects
from bnsp_dask.reporting.content import Content, Section, counted, picture, table
from bnsp_dask.reporting.network import sample_longer

METHODS = {
    "bnsp": "Bayesian network regression (Guha and Rodriguez 2020) with the software's prior",
    "bnsp-paper": "Bayesian network regression (Guha and Rodriguez 2020) with the paper's prior, "
    "but a half-Cauchy on the noise",
    "bayesian-lasso": "the Bayesian lasso with the software's global prior",
    "horseshoe": "horseshoe regression with the software's global prior",
    "ridge": "ridge regression",
    "lasso": "the lasso",
    "network-lasso": "the network lasso (Arroyo Relión et al. 2019)",
    "baseline": "a baseline without the connectome",
}
TUNED = {"ridge", "lasso", "network-lasso"}


def validation_content(result: xr.Dataset) -> Content:
    attrs, settings = result.attrs, result.attrs["settings"]
    scores = result["score"].to_pandas()
    failed = int(result["unconverged_folds"].values.sum())
    fits = len(scores) * settings["folds"] * settings["repeats"]
    cautions = ["If subjects are related, keep families together with --groups."]
    return Content(
        title=f"Cross-validation of {attrs['response']}",
        findings=_findings(result, scores),
        accuracy=f"{fits - failed:,} of {counted(fits, 'fit')} converged.",
        remedy=sample_longer(settings),
        cautions=[] if settings["groups"] else cautions,
        sections=[_scores(result, scores), _predictions(result), subjects.left_out_section(attrs)],
        methods=" ".join(_methods(result)),
    )


def _findings(result: xr.Dataset, scores: pd.DataFrame) -> list[str]:
    attrs = result.attrs
    metric, chance = ("auc", 0.5) if attrs["classes"] else ("r2", 0)
    guess = "chance" if attrs["classes"] else "guessing the mean"
    name, ranked = METRICS[metric], scores[metric].sort_values(ascending=False)
    findings = [
        f"For each of {attrs['subjects_used']:,} subjects, {subjects.trait(attrs)} was predicted "
        f"by a fit that had not seen them{subjects.adjusting(attrs)}.",
        f"{name}, from the highest: {listing(f'{m} {value:.2f}' for m, value in ranked.items())}. "
        f"A perfect prediction scores 1, and {guess} scores {chance}.",
    ]
    others = ranked.drop("baseline", errors="ignore")
    if ranked.iloc[0] <= chance:
        findings.append(f"No method predicts better than {guess}.")
    elif "baseline" in ranked and len(others):
        gain = others.iloc[0] - ranked["baseline"]
        findings.append(
            f"The best method that uses the connectome, {others.index[0]}, is {gain:.2f} above "
            "the baseline, which does not. Differences are not tested; small ones may be chance."
            if gain > 0
            else "No method that uses the connectome beats the baseline, which does not."
        )
    return findings


def _scores(result: xr.Dataset, scores: pd.DataFrame) -> Section:
    frame = scores.assign(failed=result["unconverged_folds"].values).reset_index()
    headings = {"method": "Method", **METRICS, "failed": "Fits not converged"}
    marks = "chance" if result.attrs["classes"] else "an R² of 0, and the intervals' nominal 95%"
    return Section(
        "Scores",
        [
            picture(plots.scores(result), f"Scores on held-out subjects. Dashes mark {marks}."),
            table(frame, headings, "The same scores, averaged over repeats."),
        ],
    )


def _predictions(result: xr.Dataset) -> Section:
    first = " This is the first repeat." * (result.sizes["repeat"] > 1)
    if result.attrs["classes"]:
        caption = "The curves pool all folds, so their areas can differ from AUC within folds."
        return Section("ROC curves", [picture(plots.roc_curves(result), caption + first)])
    caption = "Each subject's prediction and 95% interval. Perfect ones would lie on the line."
    return Section("Predictions", [picture(plots.predictions(result), caption + first)])


def _methods(result: xr.Dataset) -> list[str]:
    attrs, settings = result.attrs, result.attrs["settings"]
    methods, groups = set(settings["methods"]), settings["groups"]
    described = [METHODS[name] for name in settings["methods"]]
    sentences = [
        f"We predicted {subjects.trait(attrs)} from the connectomes of {attrs['subjects_used']:,} "
        f"subjects{subjects.adjusting(attrs)}.",
        f"We used {counted(settings['repeats'], 'repeat')} of "
        f"{'stratified ' * bool(attrs['classes'])}{settings['folds']}-fold cross-validation"
        + (f", keeping each {groups} in one fold." if groups else "."),
        f"On the same folds, we tested: {'; '.join(described)}.",
        *subjects.coding_sentences(attrs),
        "Scaling and tuning used only the training subjects.",
    ]
    if methods & TUNED:
        sentences.append("Penalties were tuned by inner cross-validation.")
    if methods - TUNED - {"baseline"}:
        length = (
            f"for {settings['draws']:,} sweeps"
            if settings["draws"]
            else f"until the predictions converged, or for {settings['max_draws']:,} sweeps"
        )
        sentences.append(
            f"Bayesian methods ran {settings['chains']} chains {length}, after "
            f"{settings['warmup']:,} of warm-up."
        )
    if methods & {"bnsp", "bnsp-paper"}:
        sentences.append(f"The rank was at most {settings['rank']}.")
    if attrs["classes"]:
        sentences.append("AUC compared subjects within folds, where those had both classes.")
    return [*sentences, *subjects.closing_sentences(attrs)]
