"""Profiles along a table's features."""

import re
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bnsp_dask.errors import BnspError
from bnsp_dask.plots.canvas import (
    BLUE,
    GREY,
    VERMILION,
    finished,
    name_runs,
    new_figure,
    opened,
    panels,
    short,
)
from bnsp_dask.results.volumes import select_maps
from bnsp_dask.storage.opening import StoreLike

_MOST_NAMES, _MOST_LEVELS = 50, 4


def profiles(result: StoreLike, term: str) -> Figure:
    """A term's inclusion probability and effect at each feature, for up to four of its levels."""
    maps = opened(result, "voxelwise result")
    if "feature" not in maps.coords:
        raise BnspError("Profiles are for a table of features. For images, use plots.slices.")
    significant = select_maps(maps, "significant", {"term": term}).values
    levels = maps["coefficient"].values[maps["term_of"].values == term]
    shown = levels[:_MOST_LEVELS]
    figure = new_figure(3.2 + 1.8 * len(shown))
    top, *rest = panels(figure, 1 + len(shown), 1, sharex=True)
    _dots(top, maps["pip"].sel(term=term).values, significant)
    top.set(ylabel="Inclusion\nprobability", ylim=(-0.05, 1.05))
    for axes, coefficient in zip(rest, shown, strict=True):
        mean, sd = (maps[f"effect_{n}"].sel(coefficient=coefficient).values for n in ("mean", "sd"))
        axes.axhline(0, color="black", linewidth=0.6)
        axes.vlines(np.arange(len(mean)), mean - sd, mean + sd, color="#BBD7EA", linewidth=1)
        _dots(axes, mean, significant)
        axes.set_ylabel(f"Effect ± sd (feature units\nper {short(coefficient)})", fontsize=9)
    label_features([top, *rest], maps)
    figure.legend(handles=top.lines[:2], loc="outside upper right", ncols=2, frameon=False)
    cut = f"; {len(shown)} of {len(levels)} contrasts" if len(shown) < len(levels) else ""
    figure.suptitle(f"{short(term)}: {significant.sum():,} significant{cut}", x=0.02, ha="left")
    return finished(figure)


def _dots(axes: Any, values: Any, significant: Any) -> None:
    size = 5 if len(values) <= 200 else 2
    for chosen, colour, marker, label in (
        (~significant, BLUE, "o", "not significant"),
        (significant, VERMILION, "D", "significant"),
    ):
        axes.plot(np.flatnonzero(chosen), values[chosen], marker, c=colour, ms=size, label=label)


def feature_groups(maps: xr.Dataset) -> list[str]:
    """Names without their closing number, so that the points along a tract share one."""
    return [re.sub(r"[\W_]*\d+$", "", name) or name for name in maps["feature"].values]


def label_features(stacked: list[Any], maps: xr.Dataset) -> None:
    """Name each feature if they are few, else each run of like names if those are."""
    bottom, features = stacked[-1], maps["feature"].values
    bottom.set_xlim(-1, len(features))
    groups = np.array(features if len(features) <= _MOST_NAMES else feature_groups(maps))
    if not 1 < 1 + np.count_nonzero(groups[1:] != groups[:-1]) <= _MOST_NAMES:
        bottom.set_xlabel("Feature, numbered from 0 in the table's order")
        return
    borders = name_runs(bottom.xaxis, groups, rotation=45, ha="right", rotation_mode="anchor")
    for axes in stacked if len(features) > _MOST_NAMES else ():
        axes.vlines(borders, 0, 1, GREY, linewidth=0.4, transform=axes.get_xaxis_transform())
