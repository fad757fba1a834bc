"""A study result as tables: for `.bnsp`, `bnsp info` and `bnsp export`."""

import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.network.evaluation.study.settings import ANALYSIS
from bnsp_dask.network.evaluation.study.variables import Attributes
from bnsp_dask.presentation.export import Files
from bnsp_dask.queries import BaseQueries


class Queries(BaseQueries):
    """The queries of a study result."""

    kind = ANALYSIS.kind

    def summary(self) -> pd.DataFrame:
        """Summarise a study's scores over its repeats.

        Returns
        -------
        pandas.DataFrame
            ``median``, ``mean``, ``min`` and ``max``, indexed by metric, case and method. A method
            has no row for a metric that it lacks.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> cases = {"small": {"nodes": 8, "true_rank": 1}}
        >>> study = bnsp.study(cases, "small.zarr", repeats=2, methods="bnsp,lasso")
        >>> errors = study.bnsp.summary().loc["error", "median"]
        >>> errors.idxmin()
        ('small', 'bnsp')
        """
        result = self._result
        scores = result["score"].to_series().dropna()
        grouped = scores.groupby(["metric", "case", "method"], sort=False)
        return grouped.agg(["median", "mean", "min", "max"]).reindex(
            result["metric"].values, level=0
        )


def best_methods(result: xr.Dataset) -> pd.Series:
    """Find each case's method with the lowest median error of the effects."""
    return (
        result["score"].sel(metric="error").compute().median("repeat").idxmin("method").to_series()
    )


def describe(result: xr.Dataset) -> dict[str, str]:
    wins = best_methods(result).value_counts()
    return {
        "Cases": f"{listing(result['case'].values)}; repeats: {result.sizes['repeat']}",
        "Methods": listing(result["method"].values),
        "Converged": Attributes.of(result).verdict,
        "Lowest error": listing(f"{name} in {count}" for name, count in wins.items()),
    }


def export_files(result: xr.Dataset) -> Files:
    scores = result["score"].to_dataset("metric").assign(fit_converged=result["fit_converged"])
    yield "scores.tsv", scores.compute().to_dataframe(["case", "repeat", "method"]).reset_index()
    yield "summary.tsv", Queries(result).summary().reset_index()
    for name, variables in (
        ("nodes", ["node_probability", "node_active"]),
        ("ranks", ["rank_probability"]),
    ):
        table = result[variables].to_dataframe(result[variables[0]].dims)
        yield f"{name}.tsv", table.dropna().reset_index()
