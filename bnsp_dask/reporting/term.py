"""One term's findings, in a voxelwise report."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask import plots
from bnsp_dask.errors import listing
from bnsp_dask.plots.features import feature_groups
from bnsp_dask.reporting.content import Section, counted, picture, table
from bnsp_dask.results import map_tables
from bnsp_dask.storage.variables import UNLABELLED

_MOST_ROWS, _MOST_REGIONS = 12, 3
_CLUSTER_HEADINGS = {
    "cluster": "Cluster",
    "voxels": "Voxels",
    "volume_mm3": "mm³",
    "peak": "Peak x, y, z (mm)",
    "pip": "Peak probability",
    "qvalue": "Peak q-value",
    "coefficient": "Contrast",
    "peak_effect": "Peak effect",
    "mean_effect": "Mean effect",
    "mean_z": "Mean z",
    "regions": "Main regions",
}
_REGION_HEADINGS = {
    "region": "Region",
    "voxels_significant": "Significant voxels",
    "voxels_fitted": "Fitted voxels",
    "mean_pip": "Mean probability",
    "mean_effect": "Mean effect",
}
_FEATURE_HEADINGS = {
    "feature": "Feature",
    "coefficient": "Contrast",
    "pip": "Probability",
    "qvalue": "q-value",
    "effect_mean": "Effect",
    "effect_sd": "Sd",
    "n_subjects": "Subjects",
}


def unit_of(maps: xr.Dataset) -> str:
    return "voxel" if maps.attrs["grid"] else "feature"


def describe_term(maps: xr.Dataset, term: str) -> tuple[str, Section]:
    """A sentence for the top of the page, and the term's section."""
    names = ["pip", "qvalue", "significant", "cluster", "z_score", "effect_mean", "effect_sd"]
    own = maps[[*(name for name in names if name in maps), "n_subjects"]]
    own = own.sel(term=[term]).isel(coefficient=(maps["term_of"] == term).values).compute()
    significant = own["significant"].values[0]
    place, blocks = (_in_images if maps.attrs["grid"] else _in_features)(own, term)
    sentence = (
        f"{term}: {counted(significant.sum(), unit_of(maps))}, {_direction(own, term)}. {place}"
    )
    return sentence, Section(f"Term: {term}", [sentence, *blocks])


def _direction(own: xr.Dataset, term: str) -> str:
    if own.sizes["coefficient"] > 1:
        return "where values differ between its levels"
    signs = own.get("z_score", own["effect_mean"]).values[0][own["significant"].values[0]]
    higher, lower = np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)
    if reference := own.attrs["reference_levels"].get(term):
        level = own["coefficient"].item()[len(term) + 1 : -1]
        up, down, against = "are higher", "are lower", f"in {level} than in {reference}"
    else:
        up, down, against = "rise", "fall", f"as {term} increases"
    if higher and lower:
        return f"where values {up} ({higher:,}) or {down} ({lower:,}) {against}"
    return f"where values {up if higher else down} {against}"


def _without_needless_contrast(frame: pd.DataFrame, term: str) -> pd.DataFrame:
    return frame.drop(columns="coefficient") if (frame["coefficient"] == term).all() else frame


def _unbroken(point: Any) -> str:
    """Browsers break lines at plain spaces and hyphens."""
    text = ",\N{NO-BREAK SPACE}".join(f"{value:g}" for value in point)
    return text.replace("-", "\N{MINUS SIGN}")


def _in_images(own: xr.Dataset, term: str) -> tuple[str, list[Any]]:
    least = own.attrs["settings"]["min_cluster"]
    caption = f"The voxels that are significant for {term}."
    if "z_score" in own:
        caption += (
            " Selection pools neighbours, so a voxel can be significant while its own inclusion "
            "probability, and so its averaged effect, is small."
        )
    blocks: list[Any] = [picture(plots.slices(own, term), caption)]
    clusters = _without_needless_contrast(map_tables.cluster_table(own), term)
    place = f"They form no cluster of {counted(least, 'voxel')} or more."
    if len(clusters):
        peaks = clusters[["x", "y", "z"]].to_numpy().round(1) + 0.0
        clusters["peak"] = [_unbroken(peak) for peak in peaks]
        first = clusters.iloc[0]
        which = f"The largest of {len(peaks)} clusters" if len(peaks) > 1 else "The one cluster"
        region = first.get("peak_region", UNLABELLED)
        place = (
            f"{which} has {counted(first['voxels'], 'voxel')}, and peaks at ({first['peak']}) mm"
            + ("." if region == UNLABELLED else f", in {region}.")
        )
        if "regions" in clusters:
            clusters["regions"] = clusters["regions"].str.split("; ").str[:_MOST_REGIONS]
            clusters["regions"] = clusters["regions"].str.join("; ")
        caption = (
            f"Clusters of at least {counted(least, 'voxel')}. "
            "Effects are in image units, per unit of the term or against its reference level."
        )
        blocks.append(table(clusters, _CLUSTER_HEADINGS, caption, _MOST_ROWS))
    if "region" in own.coords:
        regions = map_tables.region_table(own).query("voxels_significant > 0")
        regions = regions.sort_values("voxels_significant", ascending=False)
        caption = "Atlas regions with significant voxels. Means are over the whole region."
        blocks.append(table(regions.dropna(axis=1), _REGION_HEADINGS, caption, _MOST_ROWS))
    return place, blocks


def _in_features(own: xr.Dataset, term: str) -> tuple[str, list[Any]]:
    groups = pd.Series(feature_groups(own))[own["significant"].values[0]].value_counts()
    features = map_tables.feature_table(own).query("significant")
    features = features.sort_values("qvalue", kind="stable")
    place = f"The clearest is {features['feature'].iloc[0]}."
    if 1 < len(groups) <= groups.sum() / 2:
        leading = (f"{name} ({count})" for name, count in groups.items())
        place = f"They lie in {listing(leading, _MOST_REGIONS)}."
    caption = "The significant features, the clearest first."
    return place, [
        picture(plots.profiles(own, term), f"The evidence for {term}, and its averaged effect."),
        table(_without_needless_contrast(features, term), _FEATURE_HEADINGS, caption, _MOST_ROWS),
    ]
