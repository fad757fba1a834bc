"""A validation result as tables: for `bnsp info` and `bnsp export`."""

import xarray as xr

from bnsp_dask.io.sessions import with_people
from bnsp_dask.network.evaluation.validation.variables import Attributes
from bnsp_dask.presentation.export import Files


def describe(result: xr.Dataset) -> dict[str, str]:
    attrs = Attributes.of(result)
    settings = attrs.settings
    together = f", keeping each {attrs.kept_together} together" if attrs.kept_together else ""
    lines = attrs.describe_design() | {
        "Response": attrs.likelihood.words.coding,
        "Folds": f"{settings.folds}{together}; repeats: {settings.repeats}",
        "Converged": attrs.verdict,
    }
    for method, scores in result["score"].to_pandas().iterrows():
        lines[method] = "  ".join(
            f"{metric} {value:<7.3g}" for metric, value in scores.items()
        ).strip()
    return lines


def export_files(result: xr.Dataset) -> Files:
    yield "scores.tsv", result["score"].to_dataset("metric").to_dataframe().reset_index()
    predictions = result[["fold", "observed", "prediction", "lower", "upper"]]
    table = predictions.to_dataframe(["method", "repeat", "subject"]).reset_index()
    yield "predictions.tsv", with_people(table, "subject")
