"""One term's findings, in a voxelwise report."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.errors import listing
from bnsp_dask.io.atlas import UNLABELLED
from bnsp_dask.presentation.content import Section, counted, picture, table
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.spaces.features import Features
from bnsp_dask.spaces.space import MappedSpace
from bnsp_dask.voxelwise import map_tables, term_plots
from bnsp_dask.voxelwise.edge_queries import EdgeQueries
from bnsp_dask.voxelwise.variables import (
    Attributes,
)

_MOST_ROWS, _MOST_REGIONS = 12, 3
_CLUSTER_HEADINGS = {
    "peak": "Peak",
    "pip": "Peak probability",
    "qvalue": "Peak q-value",
    "coefficient": "Coefficient",
    "peak_effect": "Peak effect",
    "interval": "95% interval",
    "mean_effect": "Mean effect",
    "mean_standardized": "Mean, in sds",
    "mean_z": "Mean z",
    "familywise_p": "Familywise p",
    "regions": "Main regions",
}
_REGION_HEADINGS = {
    "region": "Region",
    "voxels_significant": "Significant {}",
    "voxels_fitted": "Fitted {}",
    "mean_pip": "Mean probability",
    "mean_effect": "Mean effect, over all models",
}
_SYSTEM_HEADINGS = {
    "grouping": "Grouping",
    "a": "System",
    "b": "Other system",
    "edges_fitted": "Fitted edges",
    "rising": "Significant, rising",
    "falling": "Falling",
    "mean_pip": "Mean probability",
    "mean_effect": "Mean effect, over all models",
}
_FEATURE_HEADINGS = {
    "feature": "Feature",
    "node_a": "Region",
    "node_b": "Other region",
    "coefficient": "Coefficient",
    "pip": "Probability",
    "qvalue": "q-value",
    "effect_mean": "Averaged effect",
    "effect_sd": "Sd",
    "effect_if_included": "Effect if included",
    "effect_lower": "95% from",
    "effect_upper": "to",
    "standardized_effect": "In sds",
    "familywise_p": "Familywise p",
    "n_subjects": "Subjects",
}


def describe_term(maps: xr.Dataset, term: str, words: str) -> tuple[str, Section]:
    """Give a sentence for the top of the page, and the section of a term or its linked set."""
    single = map_tables.of_term(maps, term)
    significant = single["significant"].values[0]
    place, blocks = (_in_clusters if isinstance(space_of(maps), MappedSpace) else _in_features)(
        single, term
    )
    found = counted(significant.sum(), space_of(maps).unit)
    if len(members := map_tables.set_table(maps).query("linked_set == @term")):
        caption = "One of these has the effect, with a probability of 95%. They share this map."
        headings = {"term": "Linked term", "set_probability": "Probability"}
        blocks.append(table(members, headings, caption, _MOST_ROWS))
    sentence = f"{words}: {found}, {_direction(single, term)}. {place}"
    return sentence, Section(f"Term: {words}", [sentence, *blocks])


def _direction(single: xr.Dataset, term: str) -> str:
    attrs = Attributes.of(single)
    bases = (attrs.coding or {}).get(term)
    signs = single.get("z_score", single["effect_mean"]).values[0][single["significant"].values[0]]
    higher, lower = np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)
    subject, up, down, against = "values", "rise", "fall", f" as {term} increases"
    if single.sizes["coefficient"] > 1:
        if bases and len(bases) > 1:
            others = " and ".join(basis.column for basis in bases[1:])
            return f"where the effect of {bases[0].column} depends on {others}"
        if bases and bases[0].function:
            return f"where values vary with {bases[0].column}"
        return "where values differ between its levels"
    if bases == []:
        subject, up, down, against = "the mean is", "above", "below", " zero"
    elif term in attrs.settings.contrast:
        subject, up, down, against = "the contrast is", "positive", "negative", ""
    elif term in attrs.parents:
        subject, up, down, against = (
            f"{single['coefficient'].item()} is",
            "positive",
            "negative",
            "",
        )
    elif reference := attrs.reference_levels.get(term):
        level = single["coefficient"].item()[len(term) + 1 : -1]
        up, down, against = "are higher", "are lower", f" in {level} than in {reference}"
    if higher and lower:
        return f"where {subject} {up} ({higher:,}) or {down} ({lower:,}){against}"
    return f"where {subject} {up if higher else down}{against}"


def _without_needless_contrast(frame: pd.DataFrame, term: str) -> pd.DataFrame:
    return frame.drop(columns="coefficient") if (frame["coefficient"] == term).all() else frame


def _in_clusters(single: xr.Dataset, term: str) -> tuple[str, list[Any]]:
    space: Any = space_of(single)
    least = space.least_cluster(Attributes.of(single).settings.min_cluster)
    cluster = space.cluster_word
    caption = f"The {space.units} that are significant for {term}."
    if "z_score" in single and not Attributes.of(single).one_posterior:
        caption += (
            " Selection pools neighbours, so a voxel can be significant while its own inclusion "
            "probability, and so its averaged effect, is small."
        )
    blocks: list[Any] = [picture(term_plots.draw_term(single, term), caption)]
    clusters = _without_needless_contrast(map_tables.cluster_table(single), term)
    place = f"They form no {cluster} of {counted(least, space.unit)} or more."
    if len(clusters):
        peaks = clusters[list(space.position)].to_numpy()
        clusters["peak"] = [space.in_words(peak) for peak in peaks]
        if "peak_lower" in clusters:
            ends = clusters[["peak_lower", "peak_upper"]].to_numpy()
            clusters["interval"] = [f"{lower:.3g} to {upper:.3g}" for lower, upper in ends]
            clusters = clusters.drop(columns="mean_z", errors="ignore")  # to fit the page
        first = clusters.iloc[0]
        which = (
            f"The largest of {len(peaks)} {cluster}s" if len(peaks) > 1 else f"The one {cluster}"
        )
        region = first.get("peak_region", UNLABELLED)
        place = (
            f"{which} has {counted(first['voxels'], space.unit)}, and peaks at {first['peak']}"
            + ("." if region == UNLABELLED else f", in {region}.")
        )
        if "regions" in clusters:
            clusters["regions"] = clusters["regions"].str.split("; ").str[:_MOST_REGIONS]
            clusters["regions"] = clusters["regions"].str.join("; ")
        caption = (
            f"{cluster.capitalize()}s of at least {counted(least, space.unit)}. "
            "Effects are in the input's units, per unit of the term or against its reference level."
        )
        headings = {"cluster": cluster.capitalize(), "voxels": space.units.capitalize()}
        headings |= {**space.extents, **_CLUSTER_HEADINGS}
        blocks.append(table(clusters.dropna(axis=1, how="all"), headings, caption, _MOST_ROWS))
    if isinstance(space, Edges):
        blocks += _of_edges(single, space, term)
    if "region" in single.coords:
        regions = map_tables.region_table(single).query("voxels_significant > 0")
        regions = regions.sort_values("voxels_significant", ascending=False)
        caption = f"Atlas regions with significant {space.units}. Means are over the whole region."
        headings = {key: each.format(space.units) for key, each in _REGION_HEADINGS.items()}
        blocks.append(table(regions.dropna(axis=1), headings, caption, _MOST_ROWS))
    return place, blocks


def _clearest(single: xr.Dataset, term: str) -> pd.DataFrame:
    points = _without_needless_contrast(map_tables.significant_points(single), term)
    return points.drop(columns=["effect_mean", "effect_sd"] if "effect_lower" in points else [])


def _of_edges(single: xr.Dataset, space: Edges, term: str) -> list[Any]:
    caption = "The significant edges, the clearest first."
    blocks = [table(_clearest(single, term), _FEATURE_HEADINGS, caption, _MOST_ROWS)]
    if len(space.system_pairs()[0]):
        pairs = EdgeQueries(single).systems().eval("share = (rising + falling) / edges_fitted")
        pairs = pairs.query("share > 0").sort_values("share", ascending=False).dropna(axis=1)
        headings = dict(_SYSTEM_HEADINGS)
        if single.sizes["coefficient"] > 1:  # several levels have no one sign
            headings["rising"], pairs = "Significant", pairs.drop(columns="falling")
        caption = "Pairs of systems, by their share of significant edges. Means are over all edges."
        blocks.append(table(pairs, headings, caption, _MOST_ROWS))
    return blocks


def _in_features(single: xr.Dataset, term: str) -> tuple[str, list[Any]]:
    groups = pd.Series(Features.of(single).groups)[single["significant"].values[0]].value_counts()
    features = _clearest(single, term)
    place = f"The clearest is {features['feature'].iloc[0]}."
    if 1 < len(groups) <= groups.sum() / 2:
        leading = (f"{name} ({count})" for name, count in groups.items())
        place = f"They lie in {listing(leading, _MOST_REGIONS)}."
    caption = "The significant features, the clearest first."
    return place, [
        picture(
            term_plots.profiles(single, term), f"The evidence for {term}, and its averaged effect."
        ),
        table(features, _FEATURE_HEADINGS, caption, _MOST_ROWS),
    ]
