"""The report of a cross-validation."""

import pandas as pd
import xarray as xr

from bnsp_dask.errors import as_flag, listing
from bnsp_dask.network import report
from bnsp_dask.network.evaluation.competitors import COMPETITORS, WORKS, in_words, procedures
from bnsp_dask.network.evaluation.validation import plots
from bnsp_dask.network.evaluation.validation.tables import (
    count_folds,
    permutations_in_words,
    with_intervals,
)
from bnsp_dask.network.evaluation.validation.variables import Attributes
from bnsp_dask.network.scores import METRICS
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import Content, Section, counted, picture, table


def content(result: xr.Dataset) -> Content:
    attrs, settings = Attributes.of(result), Attributes.of(result).settings
    scores = result["score"].to_pandas()
    failed = int(result["unconverged_folds"].values.sum())
    fits = len(scores) * count_folds(result) * settings.repeats
    return Content(
        title=f"Cross-validation of {attrs.response}",
        findings=_findings(result, scores),
        accuracy=f"{fits - failed:,} of {counted(fits, 'fit')} converged.",
        sections=[_scores(result, scores), _predictions(result), _calibration(result)],
        methods=" ".join(_methods(result)),
        works=report.WORKS | WORKS,
    )


def _findings(result: xr.Dataset, scores: pd.DataFrame) -> list[str]:
    attrs = Attributes.of(result)
    metric, chance, guess = attrs.likelihood.headline
    name, ranked = METRICS[metric].title, scores[metric].sort_values(ascending=False)
    findings = [
        f"For each of {attrs.sample}, {attrs.likelihood.words.trait} was "
        f"predicted by a fit that had not seen them{subjects.adjusting(attrs)}.",
        f"{name}, from the highest: {listing(f'{m} {value:.2f}' for m, value in ranked.items())}. "
        f"A perfect prediction scores 1, and {guess} scores {chance}.",
    ]
    comparable = attrs.gain_of is None or result["gain"].sel(metric=metric).notnull().any()
    others = ranked.drop("baseline", errors="ignore")
    if ranked.iloc[0] <= chance:
        findings.append(f"No method predicts better than {guess}.")
    elif "baseline" in ranked and len(others) and comparable:
        gain = others.iloc[0] - ranked["baseline"]
        findings.append(
            f"The best method that uses the connectome, {others.index[0]}, is {gain:.2f} above "
            "the baseline, which does not."
            if gain > 0
            else "No method that uses the connectome beats the baseline, which does not."
        )
    if attrs.gain_of is not None:
        score, gains = (with_intervals(result, kind, metric) for kind in ("score", "gain"))
        sentence = (
            f"With its 95% interval, the {name} of {attrs.gain_of} is {score[attrs.gain_of]}."
        )
        if len(gains):
            sentence += f" Its gain over each rival: {'; '.join(gains.index + ' ' + gains)}."
        findings.append(sentence)
    if "permutation_p" in result:
        findings.append(
            f"The p-values against {attrs.settings.permutations:,} permutations of the "
            f"connectomes: {permutations_in_words(result)}."
        )
    if not (attrs.grouped_by or attrs.settings.groups):
        findings.append(
            f"If subjects are related, keep families together with {as_flag('groups')}."
        )
    return findings


def _scores(result: xr.Dataset, scores: pd.DataFrame) -> Section:
    frame = scores.assign(failed=result["unconverged_folds"].values).reset_index()
    titles = {name: each.title for name, each in METRICS.items()}
    headings = {"method": "Method", **titles, "failed": "Fits not converged"}
    lines = " Lines are 95% intervals." if "score_lower" in result else ""
    caption = f"Scores on held-out subjects.{lines} Dashes mark chance, or the right value."
    return Section(
        "Scores",
        [
            picture(plots.scores(result), caption),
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


def _calibration(result: xr.Dataset) -> Section:
    caption = (
        "Subjects in bins of their prediction, with standard errors. Points that rise more steeply "
        "than the line mean that the predictions are too cautious; less steeply, too bold."
    )
    return Section("Calibration", [picture(plots.calibration(result), caption)])


def _methods(result: xr.Dataset) -> list[str]:
    attrs, settings = Attributes.of(result), Attributes.of(result).settings
    used, groups = procedures(settings.methods), attrs.kept_together
    given = f" with the folds of {settings.fold_column}" if settings.fold_column else ""
    sentences = [
        f"We predicted {attrs.likelihood.words.trait} from the connectomes of "
        f"{attrs.sample}{subjects.adjusting(attrs)}.",
        f"We used {counted(settings.repeats, 'repeat')} of "
        f"{'stratified ' if attrs.likelihood.classifies and not given else ''}"
        f"{count_folds(result)}-fold cross-validation{given}"
        + (f", keeping each {groups} in one fold." if groups else "."),
        f"On the same folds, we tested: {in_words(settings.methods)}.",
        *subjects.coding_sentences(attrs),
        "Imputing, scaling and tuning used only the training subjects.",
    ]
    if "tuned" in used:
        sentences.append("Penalties were tuned by inner cross-validation.")
    if "sampled" in used:
        length = (
            f"for {settings.draws:,} sweeps"
            if settings.draws
            else "until the predictions converged"
            + (f", or for {settings.max_draws:,} sweeps" if settings.max_draws else "")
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
    if attrs.gain_of is not None:
        sentences.append(
            "Intervals came from resampling the subjects, with their relatives, and their "
            "predictions. They leave out the variation between training sets."
        )
    if "permutation_p" in result:
        sentences.append(
            f"For p-values we validated the first repeat again on {settings.permutations:,} "
            "permutations of the connectomes, less their fit by the covariates, with short chains."
        )
    return [*sentences, *subjects.closing_sentences(attrs)]
