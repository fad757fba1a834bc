"""The report of a cross-validation."""

import pandas as pd
import xarray as xr

from bnsp_dask.errors import as_flag, listing
from bnsp_dask.network import report
from bnsp_dask.network.evaluation.competitors import COMPETITORS, WORKS, in_words, procedures
from bnsp_dask.network.evaluation.validation import plots
from bnsp_dask.network.evaluation.validation.variables import Attributes
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import Content, Section, counted, picture, table


def content(result: xr.Dataset) -> Content:
    attrs, settings = Attributes.of(result), Attributes.of(result).settings
    scores = result["score"].to_pandas()
    failed = int(result["unconverged_folds"].values.sum())
    fits = len(scores) * settings.folds * settings.repeats
    return Content(
        title=f"Cross-validation of {attrs.response}",
        findings=_findings(result, scores),
        accuracy=f"{fits - failed:,} of {counted(fits, 'fit')} converged.",
        sections=[_scores(result, scores), _predictions(result)],
        methods=" ".join(_methods(result)),
        works=report.WORKS | WORKS,
    )


def _findings(result: xr.Dataset, scores: pd.DataFrame) -> list[str]:
    attrs = Attributes.of(result)
    metric, chance, guess = attrs.likelihood.headline
    name, ranked = plots.METRICS[metric], scores[metric].sort_values(ascending=False)
    findings = [
        f"For each of {attrs.sample}, {attrs.likelihood.words.trait} was "
        f"predicted by a fit that had not seen them{subjects.adjusting(attrs)}.",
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
    if not (attrs.grouped_by or attrs.settings.groups):
        findings.append(
            f"If subjects are related, keep families together with {as_flag('groups')}."
        )
    return findings


def _scores(result: xr.Dataset, scores: pd.DataFrame) -> Section:
    frame = scores.assign(failed=result["unconverged_folds"].values).reset_index()
    headings = {"method": "Method", **plots.METRICS, "failed": "Fits not converged"}
    marks = (
        "chance"
        if Attributes.of(result).likelihood.classifies
        else "an R² of 0, and the intervals' nominal 95%"
    )
    return Section(
        "Scores",
        [
            picture(plots.scores(result), f"Scores on held-out subjects. Dashes mark {marks}."),
            table(frame, headings, "The same scores, averaged over repeats."),
        ],
    )


def _predictions(result: xr.Dataset) -> Section:
    first = " This is the first repeat." if result.sizes["repeat"] > 1 else ""
    if Attributes.of(result).likelihood.classifies:
        caption = "The curves pool all folds, so their areas can differ from AUC within folds."
        return Section("ROC curves", [picture(plots.roc_curves(result), caption + first)])
    caption = "Each subject's prediction and 95% interval. Perfect ones would lie on the line."
    return Section("Predictions", [picture(plots.predictions(result), caption + first)])


def _methods(result: xr.Dataset) -> list[str]:
    attrs, settings = Attributes.of(result), Attributes.of(result).settings
    used, groups = procedures(settings.methods), attrs.kept_together
    sentences = [
        f"We predicted {attrs.likelihood.words.trait} from the connectomes of "
        f"{attrs.sample}{subjects.adjusting(attrs)}.",
        f"We used {counted(settings.repeats, 'repeat')} of "
        f"{'stratified ' if attrs.likelihood.classifies else ''}"
        f"{settings.folds}-fold cross-validation"
        + (f", keeping each {groups} in one fold." if groups else "."),
        f"On the same folds, we tested: {in_words(settings.methods)}.",
        *subjects.coding_sentences(attrs),
        "Scaling and tuning used only the training subjects.",
    ]
    if "tuned" in used:
        sentences.append("Penalties were tuned by inner cross-validation.")
    if "sampled" in used:
        length = (
            f"for {settings.draws:,} sweeps"
            if settings.draws
            else f"until the predictions converged, or for {settings.max_draws:,} sweeps"
        )
        sentences.append(
            f"Bayesian methods ran {settings.chains} chains {length}, after "
            f"{settings.warmup:,} of warm-up."
        )
    if any(COMPETITORS[name].has_regions for name in settings.methods):
        sentences.append(f"The rank was at most {settings.rank}.")
    if not settings.standardize:
        sentences.append("The edges were not standardised.")
    if attrs.likelihood.classifies:
        sentences.append("AUC compared subjects within folds, where those had both classes.")
    return [*sentences, *subjects.closing_sentences(attrs)]
