"""Tables made from a voxelwise result. Each reads one term's maps at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from bnsp_dask.errors import BnspError

_CLUSTER_COLUMNS = (
    "term cluster voxels volume_mm3 x y z pip qvalue coefficient peak_effect mean_effect"
)


def _by_term(maps: xr.Dataset) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Each term, its voxels, and their effects with a column for each of its coefficients."""
    places = {name: own.values for name, own in maps.coords.items() if own.dims == ("voxel",)}
    names = [
        name for name in ("pip", "qvalue", "significant", "cluster", "z_score") if name in maps
    ]
    for term in maps["term"].values:
        own = maps[names].sel(term=term).compute()
        effects = maps["effect_mean"].isel(coefficient=(maps["term_of"] == term).values)
        voxels = pd.DataFrame(places | {name: values.values for name, values in own.items()})
        yield term, voxels, pd.DataFrame(effects.values.T, columns=effects["coefficient"].values)


def feature_table(maps: xr.Dataset) -> pd.DataFrame:
    """A row for each coefficient and feature, with its term's evidence."""
    evidence = maps[["pip", "qvalue", "significant"]].sel(term=maps["term_of"])
    table = xr.merge(
        [evidence, maps[["effect_mean", "effect_sd", "n_subjects"]]], compat="override"
    )
    columns = ["term", "coefficient", "feature", *map(str, table.data_vars)]
    return table.to_dataframe(["coefficient", "voxel"]).reset_index()[columns]


def cluster_table(maps: xr.Dataset) -> pd.DataFrame:
    """A cluster's peak has the highest probability or, among certainties, the largest effect."""
    if maps.attrs["grid"] is None:
        raise BnspError("A table of features has no coordinates, and so no clusters.")
    volume, rows = abs(np.linalg.det(maps.attrs["grid"]["affine"])), []
    for term, voxels, effects in _by_term(maps):
        voxels = voxels.assign(certainty=voxels["pip"].round(6), size=effects.abs().max(axis=1))
        for number, own in voxels[voxels["cluster"] > 0].groupby("cluster"):
            peak = own.sort_values(["certainty", "size"]).index[-1]
            coefficient = effects.loc[peak].abs().idxmax()
            row = [term, number, len(own), len(own) * volume]
            row += [*own.loc[peak, ["x", "y", "z", "pip", "qvalue"]], coefficient]
            row += [effects.at[peak, coefficient], effects.loc[own.index, coefficient].mean()]
            row += [own["z_score"].mean()] if "z_score" in own else []
            if "region" in own:
                shares = own["region"].value_counts(normalize=True).items()
                row += [
                    own.at[peak, "region"],
                    "; ".join(f"{name} ({s:.0%})" for name, s in shares),
                ]
            rows.append(row)
    regional = ["peak_region", "regions"] if "region" in maps.coords else []
    return pd.DataFrame(
        rows, columns=_CLUSTER_COLUMNS.split() + ["mean_z"] * ("z_score" in maps) + regional
    )


def region_table(maps: xr.Dataset) -> pd.DataFrame:
    if "region" not in maps.coords:
        raise BnspError("This result has no regions. Ingest its cohort with --atlas.")
    tables = {
        term: voxels.assign(effect=effects.iloc[:, 0] if effects.shape[1] == 1 else np.nan)
        .groupby("region")
        .agg(
            voxels_fitted=("pip", "count"),
            voxels_significant=("significant", "sum"),
            mean_pip=("pip", "mean"),
            mean_effect=("effect", "mean"),
        )
        for term, voxels, effects in _by_term(maps)
    }
    return pd.concat(tables, names=["term"]).reset_index()


def _scopes(maps: xr.Dataset, chosen: xr.DataArray) -> dict[str, Any]:
    return {"all": (maps["n_subjects"] > 0).values, "significant": chosen.values}


def _quartiles(values: Any) -> dict[str, float]:
    described = pd.Series(values, dtype=float).describe().rename({"50%": "median"})
    return described[["count", "min", "25%", "median", "mean", "75%", "max"]].to_dict()


def chain_table(maps: xr.Dataset, chosen: xr.DataArray) -> pd.DataFrame:
    """Table S1 of Azadeh et al."""
    if "acceptance" not in maps:
        raise BnspError("This result has no diagnostics. Fit with --diagnostics.")
    return pd.DataFrame(
        {"voxels": scope, "measure": name, **_quartiles(maps[name].values[voxels])}
        for scope, voxels in _scopes(maps, chosen).items()
        for name in ("model_size", "acceptance", "frequency_correlation")
    )


def _require_comparison(maps: xr.Dataset) -> None:
    if "dic" not in maps:
        raise BnspError("This result has no comparison with the full model. Fit with --compare.")


def fit_table(maps: xr.Dataset, chosen: xr.DataArray) -> pd.DataFrame:
    """Table S2 of Azadeh et al., the predictive scores, and their one-sided paired t-tests."""
    _require_comparison(maps)
    measures = {"dic": maps["dic"].values, "bic": maps["bic"].values}
    for share in maps["test_share"].values:
        measures[f"lps {share:.0%}"] = maps["lps"].sel(test_share=share).values
    rows = []
    for scope, voxels in _scopes(maps, chosen).items():
        for measure, values in measures.items():
            averaged, full = values[:, voxels & np.isfinite(values).all(axis=0)]
            for model, own in {
                "averaged": averaged,
                "full": full,
                "difference": averaged - full,
            }.items():
                rows.append(
                    {"voxels": scope, "measure": measure, "model": model, **_quartiles(own)}
                )
            if len(full) > 1:
                test = scipy.stats.ttest_rel(averaged, full, alternative="less")
                rows[-1] |= {"t": test.statistic, "p": test.pvalue}
    return pd.DataFrame(rows)


def coefficient_table(maps: xr.Dataset) -> pd.DataFrame:
    """Section S4 of Azadeh et al., over the voxels that have a full model."""
    _require_comparison(maps)
    rows = []
    for name, term in zip(maps["coefficient"].values, maps["term_of"].values, strict=True):
        own = maps[["effect_mean", "full_effect_mean", "significant", "full_significant"]]
        own = own.sel(coefficient=name, term=term).compute()
        table = pd.DataFrame({key: values.values for key, values in own.items()}).dropna()
        rows.append(
            {
                "coefficient": name,
                "sd_averaged": table["effect_mean"].std(),
                "sd_full": table["full_effect_mean"].std(),
                "correlation": table["effect_mean"].corr(table["full_effect_mean"], min_periods=3),
                "significant_averaged": table["significant"].sum(),
                "significant_full": table["full_significant"].sum(),
            }
        )
    return pd.DataFrame(rows)
