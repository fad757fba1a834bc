"""Drawing edges: as a graph in the brain or on a circle, and as a matrix."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.presentation import anatomy
from bnsp_dask.presentation.canvas import (
    BLUE,
    DIVERGING,
    GREY,
    UNKNOWN,
    VERMILION,
    name_runs,
    new_figure,
    short,
    symmetric_limit,
)
from bnsp_dask.spaces.edges import Edges

_MOST_NAMES = 80


def draw_graph(space: Edges, edges: pd.DataFrame, selected: Mask, mni: bool | None) -> Figure:
    """Draw some edges in three views, or on a circle if the regions have no coordinates.

    `edges` has the columns node_a, node_b and mean. `selected` marks the regions to stand out.
    """
    if (centres := space.centres) is not None:
        in_mni = anatomy.fit_the_template(centres) if mni is None else mni
        figure = new_figure(3.7)
        views = (anatomy.SAGITTAL, anatomy.CORONAL, anatomy.AXIAL)
        all_axes = figure.subplots(1, 3, width_ratios=(233, 197, 165))
        for axes, view in zip(all_axes, views, strict=True):
            if in_mni:
                anatomy.draw_glass_brain(axes, view)
            _draw_lines(axes, space, edges, selected, centres[:, [view.across, view.up]])
            if in_mni:
                anatomy.label_sides(axes, view)
            else:  # nothing says which way such coordinates run
                axes.set(xlabel="xyz"[view.across], ylabel="xyz"[view.up], aspect="equal")
    else:
        figure = new_figure(7.5, 7.5)
        _draw_circle(figure.subplots(), space, edges, selected)
    keys = [
        Line2D([], [], color=VERMILION, linewidth=2, label="positive effect"),
        Line2D([], [], color=BLUE, linewidth=2, label="negative effect"),
        Line2D([], [], color="black", marker="o", linestyle="", label="selected region"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_lines(axes: Any, space: Edges, edges: pd.DataFrame, selected: Mask, places: Any) -> None:
    ends = [places[space.nodes.get_indexer(edges[end])] for end in ("node_a", "node_b")]
    lines = LineCollection(
        list(np.stack(ends, axis=1)),
        colors=[VERMILION if mean > 0 else BLUE for mean in edges["mean"]],
        linewidths=0.5 + 1.5 * edges["mean"].abs() / symmetric_limit(edges["mean"]),
        alpha=0.85,
        zorder=3,
    )
    axes.add_collection(lines)
    axes.scatter(*places[~selected].T, s=8, color=GREY, linewidths=0, zorder=2)
    axes.scatter(*places[selected].T, s=36, color="black", edgecolors="white", zorder=4)


def _draw_circle(axes: Any, space: Edges, edges: pd.DataFrame, selected: Mask) -> None:
    names, shown = space.nodes, space.by_section
    if len(names) > _MOST_NAMES:
        involved = selected.copy()
        involved[names.get_indexer([*edges["node_a"], *edges["node_b"]])] = True
        shown = shown[involved[shown]]
        axes.figure.text(0.01, 0.06, f"Only the {len(shown)} regions\ninvolved, of {len(names)}")
    angles = np.full(len(names), np.nan)
    angles[shown] = np.linspace(0, 2 * np.pi, len(shown), endpoint=False)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    _draw_lines(axes, space, edges, selected, places)
    for node in shown:
        right = angles[node] < np.pi
        axes.text(
            *1.04 * places[node],
            short(names[node]),
            rotation=(90 if right else 270) - np.degrees(angles[node]),
            rotation_mode="anchor",
            ha="left" if right else "right",
            va="center",
            fontsize=min(7, 700 / len(shown)),
        )
    axes.set(xlim=(-2, 2), ylim=(-2, 2), aspect="equal")
    axes.set_axis_off()


def draw_matrix(space: Edges, shown: Floats, title: str, label: str) -> Figure:
    """Draw a matrix whose rows and columns are in the order of `space.by_section`."""
    order, limit = space.by_section, symmetric_limit(shown)
    figure = new_figure(7.5 if len(order) > 20 else 5)
    axes = figure.subplots()
    image = axes.imshow(shown, cmap=DIVERGING, vmin=-limit, vmax=limit, interpolation="nearest")
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.6)
    if space.sections is not None:
        for axis, angle in ((axes.xaxis, 90), (axes.yaxis, 0)):
            borders = name_runs(axis, space.sections[order], rotation=angle)
        for draw in (axes.hlines, axes.vlines):
            draw(borders, -0.5, len(order) - 0.5, GREY, linewidth=0.5)
    elif len(order) <= _MOST_NAMES:
        for axis, angle in ((axes.xaxis, 90), (axes.yaxis, 0)):
            name_runs(axis, space.nodes, rotation=angle, fontsize=6)
    else:
        axes.set(xlabel="Region, numbered from 0 in the cohort's order", ylabel="Region")
    axes.set_title(title, fontsize=10)
    figure.colorbar(image, label=label, shrink=0.7)
    return figure


def draw_map(
    space: Edges, values: Any, label: str, colours: Any, peaks: Any, unknown: Any
) -> Figure:
    """Draw a value for each edge as a matrix."""
    order = np.ix_(space.by_section, space.by_section)
    title = "Pale yellow: not known" if unknown.any() else ""
    figure = draw_matrix(space, space.matrix(values).to_numpy()[order], title, label)
    axes = figure.axes[0]
    axes.images[0].set(cmap=colours["cmap"], clim=(colours["vmin"], colours["vmax"]))
    gaps = np.where(space.matrix(unknown).to_numpy()[order], 1, np.nan)
    axes.imshow(gaps, cmap=ListedColormap([UNKNOWN]), interpolation="nearest")
    return figure
