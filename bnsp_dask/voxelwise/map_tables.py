"""Tables made from a voxelwise result, most of them from one term's maps at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from bnsp_dask.errors import BnspError, named
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise.variables import INTERVALS


def _by_term(maps: xr.Dataset) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Give each term, its voxels, and their effects with a column for each of its coefficients."""
    places = {name: each.values for name, each in maps.coords.items() if each.dims == ("voxel",)}
    names = [
        name for name in ("pip", "qvalue", "significant", "cluster", "z_score") if name in maps
    ]
    for term in maps["term"].values:
        evidence = maps[names].sel(term=term).compute()
        effects = maps["effect_mean"].isel(coefficient=(maps["term_of"] == term).values)
        voxels = pd.DataFrame(places | {name: values.values for name, values in evidence.items()})
        yield term, voxels, pd.DataFrame(effects.values.T, columns=effects["coefficient"].values)


def feature_table(maps: xr.Dataset) -> pd.DataFrame:
    """Make a row for each coefficient and feature, with its term's evidence."""
    evidence = maps[["pip", "qvalue", "significant"]].sel(term=maps["term_of"])
    names = ["effect_mean", "effect_sd", "n_subjects"]
    names += [entry.name for entry in INTERVALS if entry.name in maps]
    table = xr.merge([evidence, maps[names]], compat="override")
    columns = ["term", "coefficient", space_of(maps).marker, *map(str, table.data_vars)]
    return table.to_dataframe(["coefficient", "voxel"]).reset_index()[columns]


def cluster_table(maps: xr.Dataset) -> pd.DataFrame:
    """Make a row for each cluster. Its peak is its likeliest voxel; of ties, the strongest."""
    if not isinstance(space := space_of(maps), MappedSpace):
        raise BnspError(f"There are no neighbours, and so no clusters, in {space.contents}.")
    columns = ["term", "cluster", "voxels", space.extent_name, *space.position, "pip", "qvalue"]
    columns += [
        "coefficient",
        "peak_effect",
        "mean_effect",
        *(["mean_z"] if "z_score" in maps else []),
    ]
    rows = []
    for term, voxels, effects in _by_term(maps):
        voxels = voxels.assign(certainty=voxels["pip"].round(6), size=effects.abs().max(axis=1))
        for number, members in voxels[voxels["cluster"] > 0].groupby("cluster"):
            peak = members.sort_values(["certainty", "size"]).index[-1]
            coefficient = effects.loc[peak].abs().idxmax()
            row = [term, number, len(members), space.extent(members.index.to_numpy())]
            row += [*members.loc[peak, [*space.position, "pip", "qvalue"]], coefficient]
            row += [effects.at[peak, coefficient], effects.loc[members.index, coefficient].mean()]
            row += [members["z_score"].mean()] if "z_score" in members else []
            if "region" in members:
                shares = members["region"].value_counts(normalize=True).items()
                row += [
                    members.at[peak, "region"],
                    "; ".join(f"{name} ({s:.0%})" for name, s in shares),
                ]
            rows.append(row)
    regional = ["peak_region", "regions"] if "region" in maps.coords else []
    return pd.DataFrame(rows, columns=columns + regional)


def region_table(maps: xr.Dataset) -> pd.DataFrame:
    if "region" not in maps.coords:
        raise BnspError(f"This result has no regions. Ingest its cohort with {named('atlas')}.")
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
    """Summarise the chain's diagnostics over voxels, as Table S1 of Azadeh et al. does."""
    if "acceptance" not in maps:
        raise BnspError(f"This result has no diagnostics. Fit with {named('diagnostics', True)}.")
    return pd.DataFrame(
        {"voxels": scope, "measure": name, **_quartiles(maps[name].values[voxels])}
        for scope, voxels in _scopes(maps, chosen).items()
        for name in ("model_size", "acceptance", "frequency_correlation")
    )


def require_comparison(maps: xr.Dataset) -> None:
    if "dic" not in maps:
        raise BnspError(
            f"This result has no comparison with the full model. Fit with {named('compare', True)}."
        )


def fit_table(maps: xr.Dataset, chosen: xr.DataArray) -> pd.DataFrame:
    """Summarise both models' DIC, BIC and predictive scores, with one-sided paired t-tests.

    This is Table S2 of Azadeh et al., and more.
    """
    require_comparison(maps)
    measures = {"dic": maps["dic"].values, "bic": maps["bic"].values}
    for share in maps["test_share"].values:
        measures[f"lps {share:.0%}"] = maps["lps"].sel(test_share=share).values
    rows = []
    for scope, voxels in _scopes(maps, chosen).items():
        for measure, values in measures.items():
            averaged, full = values[:, voxels & np.isfinite(values).all(axis=0)]
            for model, scores in {
                "averaged": averaged,
                "full": full,
                "difference": averaged - full,
            }.items():
                rows.append(
                    {"voxels": scope, "measure": measure, "model": model, **_quartiles(scores)}
                )
            if len(full) > 1:
                test = scipy.stats.ttest_rel(averaged, full, alternative="less")
                rows[-1] |= {"t": test.statistic, "p": test.pvalue}
    return pd.DataFrame(rows)


def coefficient_table(maps: xr.Dataset) -> pd.DataFrame:
    """Compare the averaged and the full model's effects, over the voxels that have both.

    These are the figures of section S4 of Azadeh et al.
    """
    require_comparison(maps)
    rows = []
    for name, term in zip(maps["coefficient"].values, maps["term_of"].values, strict=True):
        chosen = maps[["effect_mean", "full_effect_mean", "significant", "full_significant"]]
        chosen = chosen.sel(coefficient=name, term=term).compute()
        table = pd.DataFrame({key: values.values for key, values in chosen.items()}).dropna()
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
