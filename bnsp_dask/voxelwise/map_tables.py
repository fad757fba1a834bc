"""Tables made from a voxelwise result, most of them from one term's maps at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.queries import BaseQueries
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise.settings import ANALYSIS
from bnsp_dask.voxelwise.variables import (
    ESTIMATES,
    FAMILYWISE,
    INTERVALS,
    STANDARDIZED,
    TERM_TESTS,
    VARIABLES,
)

_CLUSTER_EFFECTS = {
    "peak_lower": "effect_lower",
    "peak_upper": "effect_upper",
    "peak_standardized": "standardized_effect",
    "mean_standardized": "standardized_effect",
}


class MapQueries(BaseQueries):
    """What the classes of a voxelwise result's queries share."""

    kind = ANALYSIS.kind

    @property
    def _maps(self) -> xr.Dataset:
        """The result, with a dimension `term` even if one term was selected."""
        return with_term_dimension(self._result)


def with_term_dimension(maps: xr.Dataset) -> xr.Dataset:
    if "term" in maps.dims:
        return maps
    on_terms = (entry.name for entry in VARIABLES if "term" in entry.dims)
    single = maps[[name for name in on_terms if name in maps.data_vars]].expand_dims("term")
    return maps.drop_vars("term").assign(single.data_vars)


def _require_maps(maps: xr.Dataset) -> None:
    if not (maps.sizes.get("voxel") and "coefficient" in maps.dims):
        raise BnspError("This needs the dimensions voxel and coefficient. Select on them by lists.")


def of_term(maps: xr.Dataset, term: str) -> xr.Dataset:
    """Load one term's main maps. Unlike a list of names, this keeps a mesh and the regions."""
    _require_maps(maps)
    names = ["pip", "qvalue", "significant", "cluster", "z_score", "effect_mean", "effect_sd"]
    entries = (*INTERVALS, *STANDARDIZED, *ESTIMATES, *TERM_TESTS, *FAMILYWISE)
    names += ["n_subjects", *(entry.name for entry in entries)]
    single = maps.drop_vars([name for name in maps.data_vars if name not in names])
    return single.sel(term=[term]).isel(coefficient=(maps["term_of"] == term).values).compute()


def mapped_terms(maps: xr.Dataset) -> dict[str, str]:
    """Give the terms with a map of their own, and words for each. A linked set has one map."""
    words = {term: term for term in maps["term"].values.tolist()}
    for _, members in _sets(maps).groupby("linked_set")["term"]:
        lead, *others = members
        words = {term: each for term, each in words.items() if term not in others}
        words[lead] = f"{lead} or {listing(others, 5)}" if others else lead
    return words


def _sets(maps: xr.Dataset) -> pd.DataFrame:
    """Make a row for each member of a linked set, with its lead first."""
    names = ["linked_set", "term", "set_probability", "term_qvalue"]
    table = pd.DataFrame(
        {name: maps[name].values if "linked_set" in maps else [] for name in names}
    )
    table = table[table["linked_set"] != ""].sort_values(
        "set_probability", ascending=False, kind="stable"
    )
    others = table["term"] != table["linked_set"]
    return table.iloc[np.lexsort((others, pd.factorize(table["linked_set"])[0]))]


def set_table(maps: xr.Dataset) -> pd.DataFrame:
    table = _sets(maps)
    counts = maps["significant"].isel(term=table.index.to_numpy(int)).sum("voxel").values
    return table.assign(voxels_significant=counts)[counts > 0].reset_index(drop=True)


def _by_term(
    maps: xr.Dataset, terms: Iterable[str], effects: list[str]
) -> Iterator[tuple[str, pd.DataFrame, xr.Dataset]]:
    """Give each term, its voxels, and some of its variables on (coefficient, voxel)."""
    places = {name: each.values for name, each in maps.coords.items() if each.dims == ("voxel",)}
    names = ["pip", "qvalue", "significant", "cluster", "z_score", "familywise_p"]
    for term in terms:
        evidence = maps[[name for name in names if name in maps]].sel(term=term).compute()
        voxels = pd.DataFrame(places | {name: values.values for name, values in evidence.items()})
        yield (
            term,
            voxels,
            maps[effects].isel(coefficient=(maps["term_of"] == term).values).compute(),
        )


def feature_table(maps: xr.Dataset, more: Sequence[str] = ()) -> pd.DataFrame:
    """Make a row for each coefficient and feature or edge, with its term's evidence."""
    familywise = [entry.name for entry in FAMILYWISE if entry.name in maps]
    evidence = maps[[*more, "pip", "qvalue", "significant", *familywise]].sel(term=maps["term_of"])
    names = ["effect_mean", "effect_sd", "n_subjects"]
    names += [entry.name for entry in INTERVALS + STANDARDIZED + ESTIMATES if entry.name in maps]
    table, space = xr.merge([evidence, maps[names]], compat="override"), space_of(maps)
    places = space.position if isinstance(space, MappedSpace) else [space.marker]
    columns = ["term", "coefficient", *places, *map(str, table.data_vars)]
    return table.to_dataframe(["coefficient", "voxel"]).reset_index()[columns]


def significant_points(single: xr.Dataset, more: Sequence[str] = ()) -> pd.DataFrame:
    """List one term's significant features or edges, the clearest first."""
    scores = ["z_score"] if "z_score" in single else []
    table = feature_table(single, [*more, *scores]).query("significant")
    if scores:  # the least q-value is shared by all the strong ones
        table = table.sort_values("z_score", key=lambda z: -z.abs(), kind="stable")
    return table.sort_values("qvalue", kind="stable").assign(
        pip=lambda rows: of_whole_set(single, rows["pip"])
    )


def cluster_table(maps: xr.Dataset) -> pd.DataFrame:
    """Make a row for each cluster. Its peak is its likeliest voxel; of ties, the strongest."""
    _require_maps(maps)
    if not isinstance(space := space_of(maps), MappedSpace):
        raise BnspError(
            f"Clusters need images, surfaces or edges, and this result is of {space.contents}."
        )
    main = "effect_if_included" if "effect_if_included" in maps else "effect_mean"  # as in format 1
    sources = {"peak_effect": main, "mean_effect": main} | _CLUSTER_EFFECTS
    sources = {column: name for column, name in sources.items() if name in maps}
    sets = _sets(maps).groupby("linked_set")["term"].agg("; ".join)
    columns = ["term", "cluster", "voxels", *space.extents, *space.position, "pip", "qvalue"]
    columns += ["coefficient", *sources, *(["peak_z", "mean_z"] if "z_score" in maps else [])]
    columns += ["familywise_p"] if "familywise_p" in maps else []
    columns += ["linked_set"] if len(sets) else []
    columns += ["peak_region", "regions"] if "region" in maps.coords else []
    clustered, rows = maps["cluster"].max("voxel").to_series(), []
    terms = [term for term in mapped_terms(maps) if clustered[term]]
    for term, voxels, effects in _by_term(maps, terms, sorted({*sources.values()})):
        sizes = np.abs(effects[main].fillna(0).values)
        voxels["pip"] = of_whole_set(maps.sel(term=term), voxels["pip"])
        voxels["certainty"] = voxels["pip"].round(6)
        voxels["strength"] = voxels["z_score"].abs() if "z_score" in voxels else sizes.max(axis=0)
        for number, members in voxels[voxels["cluster"] > 0].groupby("cluster"):
            peak = members.sort_values(["certainty", "strength"]).index[-1]
            largest = effects.isel(coefficient=sizes[:, peak].argmax())
            row = {"term": term, "cluster": number, "linked_set": sets.get(term, "")}
            row |= {"coefficient": largest["coefficient"].item(), **_extent(space, members, peak)}
            for column, name in sources.items():
                values = largest[name].values
                row[column] = values[peak] if "peak" in column else values[members.index].mean()
            rows.append(row)
    return pd.DataFrame(rows, columns=columns)


def of_whole_set(one_term: xr.Dataset, values: Any) -> Any:
    """Turn a term's `pip` or `effect_mean` into that of its linked set, if it has one."""
    return values / one_term["set_probability"].values if "set_probability" in one_term else values


def _extent(space: MappedSpace, members: pd.DataFrame, peak: int) -> dict[str, Any]:
    """Describe a cluster's size, place and evidence."""
    row: dict[str, Any] = {
        "voxels": len(members),
        **space.extent(members.index.to_numpy()),
    }
    row |= members.loc[peak, [*space.position, "pip", "qvalue"]].to_dict()
    if "z_score" in members:
        row |= {"peak_z": members.at[peak, "z_score"], "mean_z": members["z_score"].mean()}
    if "familywise_p" in members:
        row["familywise_p"] = members["familywise_p"].min()
    if "region" in members:
        shares = members["region"].value_counts(normalize=True).items()
        row["peak_region"] = members.at[peak, "region"]
        row["regions"] = "; ".join(f"{name} ({share:.0%})" for name, share in shares)
    return row


def region_table(maps: xr.Dataset) -> pd.DataFrame:
    if "region" not in maps.coords:
        raise BnspError(
            f"This result has no regions. Images and surfaces get them from {named('atlas')}."
        )
    tables = {}
    for term, voxels, effects in _by_term(maps, maps["term"].values, ["effect_mean"]):
        effect = effects["effect_mean"].values[0] if effects.sizes["coefficient"] == 1 else np.nan
        for name, values in (("pip", voxels["pip"]), ("effect", effect)):
            voxels[name] = of_whole_set(maps.sel(term=term), values)
        tables[term] = voxels.groupby("region").agg(
            voxels_fitted=("pip", "count"),
            voxels_significant=("significant", "sum"),
            mean_pip=("pip", "mean"),
            mean_effect=("effect", "mean"),
        )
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
