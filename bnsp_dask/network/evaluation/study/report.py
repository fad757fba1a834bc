"""The report of a simulation study."""

import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.network import report
from bnsp_dask.network.evaluation.competitors import COMPETITORS, WORKS, in_words, procedures
from bnsp_dask.network.evaluation.study import plots
from bnsp_dask.network.evaluation.study.settings import StudySettings
from bnsp_dask.network.evaluation.study.tables import Queries, best_methods
from bnsp_dask.network.evaluation.study.variables import METRICS, Attributes
from bnsp_dask.presentation import subjects
from bnsp_dask.presentation.content import Content, Section, counted, picture, table

_CASE_HEADINGS = {
    "case": "Case",
    "nodes": "Regions",
    "subjects": "Subjects",
    "test_subjects": "Tested",
    "true_rank": "True rank",
    "node_sparsity": "Node sparsity",
    "edge_sparsity": "Edge sparsity",
    "noise_sd": "Noise sd",
    "weights": "Weights",
    "rank": "Fitted rank",
}
_MOST_CASES = 100


def content(result: xr.Dataset) -> Content:
    settings, converged = Attributes.of(result).settings, result["fit_converged"].values
    cases, wins = len(settings.cases), best_methods(result).value_counts()
    ours = [method for method in settings.methods if COMPETITORS[method].has_regions]
    summary = Queries(result).summary()
    return Content(
        title=f"Simulation study of {counted(cases, 'case')}",
        findings=[
            f"Each case was simulated {counted(settings.repeats, 'time')}, and each data set "
            f"was fitted by {counted(len(settings.methods), 'method')}.",
            "The lowest median error of the edges' effects is that of "
            f"{listing(f'{name} in {count}' for name, count in wins.items())} of the cases. "
            "Differences are not tested; compare them with the spread over repeats.",
        ],
        accuracy=f"{converged.sum():,} of {counted(converged.size, 'fit')} converged. The scores "
        "include any that did not.",
        sections=[
            _cases(settings),
            *(_metric(result, name, summary.loc[name]) for name in summary.index.unique("metric")),
            *(_regions(result, method) for method in ours),
        ],
        methods=" ".join(filter(None, _methods(result))),
        works=report.WORKS | WORKS,
    )


def _cases(settings: StudySettings) -> Section:
    cases = pd.DataFrame.from_dict(
        {name: dict(case) for name, case in settings.cases.items()}, orient="index"
    ).rename_axis("case")
    caption = "Sparsity is the share with no effect. With no true rank, each edge has its own."
    return Section("Cases", [table(cases.reset_index(), _CASE_HEADINGS, caption, _MOST_CASES)])


def _metric(result: xr.Dataset, metric: str, summary: pd.DataFrame) -> Section:
    medians = summary["median"].unstack("method", sort=False).reset_index()
    headings = {"case": "Case"} | {name: name for name in result["method"].values}
    caption = "Medians, with bars from the least repeat to the greatest."
    return Section(
        METRICS[metric],
        [
            picture(plots.study_scores(result, metric), caption),
            table(medians, headings, "The medians.", _MOST_CASES),
        ],
    )


def _regions(result: xr.Dataset, method: str) -> Section:
    nodes = "The first repeat. A dot marks a region that is truly active."
    ranks = "Averaged over repeats. A dot marks the true rank, where there is one."
    return Section(
        f"Regions and rank under {method}",
        [
            picture(plots.study_nodes(result, method), nodes),
            picture(plots.study_ranks(result, method), ranks),
        ],
    )


def _methods(result: xr.Dataset) -> list[str]:
    settings = Attributes.of(result).settings
    used, length = procedures(settings.methods), "until they converged"
    if sweeps := settings.draws or settings.max_draws:
        length = f"for {'' if settings.draws else 'up to '}{sweeps:,} sweeps"
    sampling = (
        f"Bayesian methods ran {settings.chains} chains {length} after {settings.warmup:,} sweeps "
        f"of warm-up, and selected edges at a false discovery rate of {settings.fdr:g}."
    )
    tuning = "Penalties were tuned by cross-validation; a lasso selects the edges that it keeps."
    return [
        f"We simulated {counted(settings.repeats, 'data set')} for each of "
        f"{counted(len(settings.cases), 'case')}, after Guha and Rodriguez 2020 but with a "
        "fixed number of active regions.",
        f"To each we fitted: {in_words(settings.methods)}.",
        sampling if "sampled" in used else "",
        tuning if "tuned" in used else "",
        *subjects.closing_sentences(Attributes.of(result)),
    ]
