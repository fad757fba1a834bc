"""The report of a simulation study."""

from typing import Any

import pandas as pd
import xarray as xr

from bnsp_dask import plots
from bnsp_dask.errors import listing
from bnsp_dask.plots.study import STUDY_METRICS
from bnsp_dask.reporting import subjects
from bnsp_dask.reporting.content import Content, Section, counted, picture, table
from bnsp_dask.reporting.network import sample_longer
from bnsp_dask.reporting.validation import METHODS, TUNED
from bnsp_dask.results.study_tables import best_methods, summary_table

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


def study_content(result: xr.Dataset) -> Content:
    settings, converged = result.attrs["settings"], result["fit_converged"].values
    cases, wins = len(settings["cases"]), best_methods(result).value_counts()
    ours = [method for method in settings["methods"] if method.startswith("bnsp")]
    summary = summary_table(result)
    return Content(
        title=f"Simulation study of {counted(cases, 'case')}",
        findings=[
            f"Each case was simulated {counted(settings['repeats'], 'time')}, and each data set "
            f"was fitted by {counted(len(settings['methods']), 'method')}.",
            "The lowest median error of the edges' effects is that of "
            f"{listing(f'{name} in {count}' for name, count in wins.items())} of the cases. "
            "Differences are not tested; compare them with the spread over repeats.",
        ],
        accuracy=f"{converged.sum():,} of {counted(converged.size, 'fit')} converged. The scores "
        "include any that did not.",
        remedy=sample_longer(settings),
        cautions=[],
        sections=[
            _cases(settings),
            *(_metric(result, name, summary.loc[name]) for name in summary.index.unique("metric")),
            *(_regions(result, method) for method in ours),
        ],
        methods=" ".join(_methods(result)),
    )


def _cases(settings: dict[str, Any]) -> Section:
    cases = pd.DataFrame.from_dict(settings["cases"], orient="index").rename_axis("case")
    caption = "Sparsity is the share with no effect. With no true rank, each edge has its own."
    return Section("Cases", [table(cases.reset_index(), _CASE_HEADINGS, caption, _MOST_CASES)])


def _metric(result: xr.Dataset, metric: str, summary: pd.DataFrame) -> Section:
    medians = summary["median"].unstack("method", sort=False).reset_index()
    headings = {"case": "Case"} | {name: name for name in result["method"].values}
    caption = "Medians, with bars from the least repeat to the greatest."
    return Section(
        STUDY_METRICS[metric],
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
    settings = result.attrs["settings"]
    length = settings["draws"] or settings["max_draws"]
    methods = set(settings["methods"])
    sampling = (
        f"Bayesian methods ran {settings['chains']} chains for "
        f"{'' if settings['draws'] else 'up to '}{length:,} sweeps after {settings['warmup']:,} of "
        f"warm-up, and selected edges at a false discovery rate of {settings['fdr']:g}."
    )
    tuning = "Penalties were tuned by cross-validation; a lasso selects the edges that it keeps."
    return [
        f"We simulated {counted(settings['repeats'], 'data set')} for each of "
        f"{counted(len(settings['cases']), 'case')}, after Guha and Rodriguez 2020 but with a "
        "fixed number of active regions.",
        f"To each we fitted: {'; '.join(METHODS[name] for name in settings['methods'])}.",
        *[sampling] * bool(methods - TUNED - {"baseline"}),
        *[tuning] * bool(methods & TUNED),
        *subjects.closing_sentences(result.attrs),
    ]
