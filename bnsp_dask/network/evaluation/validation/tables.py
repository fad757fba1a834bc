"""A validation result as tables: for `bnsp info` and `bnsp export`."""

import pandas as pd
import xarray as xr

from bnsp_dask.io.sessions import with_people
from bnsp_dask.network.evaluation.validation.variables import Attributes
from bnsp_dask.presentation.export import Files


def describe(result: xr.Dataset) -> dict[str, str]:
    attrs = Attributes.of(result)
    together = f", keeping each {attrs.kept_together} together" if attrs.kept_together else ""
    given = f" of {attrs.settings.fold_column}" if attrs.settings.fold_column else ""
    lines = attrs.describe_design() | {
        "Response": attrs.likelihood.words.coding,
        "Folds": f"{count_folds(result)}{given}{together}; repeats: {result.sizes['repeat']}",
        "Converged": attrs.verdict,
    }
    for method, scores in result["score"].to_pandas().iterrows():
        lines[method] = "  ".join(
            f"{metric} {value:<7.3g}" for metric, value in scores.items()
        ).strip()
    metric = attrs.likelihood.headline[0]
    if attrs.gain_of is not None:
        scores, gains = (with_intervals(result, name, metric) for name in ("score", "gain"))
        lines[f"{metric} (95% interval)"] = f"{attrs.gain_of} {scores[attrs.gain_of]}"
        lines["Its gain over"] = "; ".join(gains.index + " " + gains)
    if "permutation_p" in result:
        lines["Permutation p"] = permutations_in_words(result)
    return lines


def count_folds(result: xr.Dataset) -> int:
    return int(result["fold"].values.max()) + 1


def with_intervals(result: xr.Dataset, name: str, metric: str) -> pd.Series:
    """Word each method's score, or the gain over each rival, with its 95% interval."""
    ends = result[[name, f"{name}_lower", f"{name}_upper"]].sel(metric=metric, drop=True)
    table = ends.to_dataframe()
    words = ["{:.3f} ({:.3f} to {:.3f})".format(*row) for row in table.to_numpy()]
    leader = [Attributes.of(result).gain_of] if name == "gain" else []
    worded = pd.Series(words, table.index, object).drop(leader)
    return worded[table[name].notna()] if leader else worded


def permutations_in_words(result: xr.Dataset) -> str:
    pvalues = result["permutation_p"].to_series().drop("baseline", errors="ignore")
    return "; ".join(f"{method} {p:.2g}" for method, p in pvalues.items())


def export_files(result: xr.Dataset) -> Files:
    scores = result["score"].to_dataset("metric")
    if "permutation_p" in result:
        scores["permutation_p"] = result["permutation_p"]
    yield "scores.tsv", scores.to_dataframe().reset_index()
    if "gain" in result:
        names = [f"{name}{end}" for name in ("score", "gain") for end in ("", "_lower", "_upper")]
        yield "intervals.tsv", result[names].to_dataframe(["method", "metric"]).reset_index()
    predictions = result[["fold", "observed", "prediction", "lower", "upper"]]
    table = predictions.to_dataframe(["method", "repeat", "subject"]).reset_index()
    yield "predictions.tsv", with_people(table, "subject")
