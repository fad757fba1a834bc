"""Drawing features, side by side along an axis."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bnsp_dask.presentation.canvas import (
    BLUE,
    GREY,
    UNKNOWN,
    name_runs,
    new_figure,
)
from bnsp_dask.spaces.features import Features

_MOST_NAMES = 50


def draw_map(
    space: Features, values: Any, label: str, colours: Any, peaks: Any, unknown: Any
) -> Figure:
    """Draw a dot for each feature, at the height of its value."""
    figure = new_figure(3.6)
    axes = figure.subplots()
    axes.plot(values, "o", color=BLUE, markersize=5 if len(values) <= 200 else 2)
    axes.set(ylabel=label, ylim=(colours["vmin"], None))
    shade_unknown(axes, unknown)
    label_features([axes], space)
    return figure


def shade_unknown(axes: Any, unknown: Any) -> None:
    """Put a pale yellow band behind each feature of which nothing is known."""
    if unknown.any():
        bands = [(at - 0.5, 1) for at in np.flatnonzero(unknown)]
        axes.broken_barh(bands, (0, 1), color=UNKNOWN, transform=axes.get_xaxis_transform())
        axes.set_title("Pale yellow: not known", fontsize=8, loc="right")


def label_features(stacked: list[Any], space: Features) -> None:
    """Name each feature if they are few, else each run of like names if those are."""
    bottom, features = stacked[-1], space.labels["feature"]
    bottom.set_xlim(-1, len(features))
    groups = np.array(features if len(features) <= _MOST_NAMES else space.groups)
    if not 1 < 1 + np.count_nonzero(groups[1:] != groups[:-1]) <= _MOST_NAMES:
        bottom.set_xlabel("Feature, numbered from 0 in the table's order")
        return
    borders = name_runs(bottom.xaxis, groups, rotation=45, ha="right", rotation_mode="anchor")
    for axes in stacked if len(features) > _MOST_NAMES else ():
        axes.vlines(borders, 0, 1, GREY, linewidth=0.4, transform=axes.get_xaxis_transform())
