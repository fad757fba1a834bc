"""A simulation study's scores, as tables."""

import pandas as pd
import xarray as xr


def score_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each case, repeat and method, and a column for each metric."""
    scores = result["score"].to_dataset("metric").assign(fit_converged=result["fit_converged"])
    return scores.compute().to_dataframe(["case", "repeat", "method"])


def summary_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each metric, case and method, over the repeats."""
    scores = result["score"].to_series().dropna()
    grouped = scores.groupby(["metric", "case", "method"], sort=False)
    return grouped.agg(["median", "mean", "min", "max"]).reindex(result["metric"].values, level=0)


def best_methods(result: xr.Dataset) -> pd.Series:
    """For each case, the method with the lowest median error of the effects."""
    return (
        result["score"].sel(metric="error").compute().median("repeat").idxmin("method").to_series()
    )
