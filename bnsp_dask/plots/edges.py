"""A network result's edges."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bnsp_dask.plots import anatomy
from bnsp_dask.plots.canvas import (
    BLUE,
    DIVERGING,
    GREY,
    VERMILION,
    finished,
    name_rows,
    name_runs,
    new_figure,
    opened,
    short,
    symmetric_limit,
)
from bnsp_dask.results import edge_tables
from bnsp_dask.results.volumes import millimetres
from bnsp_dask.storage.opening import StoreLike

_MOST_NAMES = 80


def effect_label(network: xr.Dataset) -> str:
    unit = "probits" if network.attrs["classes"] else short(network.attrs["response"])
    weight = f"{network.attrs['transform'] or ''} weight".strip()
    return f"Effect ({unit} per unit of {weight})"


def _by_lobe(network: xr.Dataset) -> Any:
    """The regions' order: by lobe if they have one, and otherwise as stored."""
    if "lobe" not in network.coords:
        return np.arange(network.sizes["node"])
    return np.argsort(network["lobe"].values, kind="stable")


def connectome(result: StoreLike, most: int = 200, mni: bool | None = None) -> Figure:
    """The leading selected edges: in three views, or on a circle if regions lack coordinates.

    `mni` says whether to draw the glass brain. By default it is drawn if the coordinates fit it.
    """
    network = opened(result, "network result")
    selected = edge_tables.edge_table(network).query("selected")
    edges = selected[:most]
    if "x" in network.coords and np.isfinite(centres := millimetres(network)).all():
        in_mni = anatomy.fit_the_template(centres) if mni is None else mni
        figure = new_figure(3.7)
        views = (anatomy.SAGITTAL, anatomy.CORONAL, anatomy.AXIAL)
        all_axes = figure.subplots(1, 3, width_ratios=(233, 197, 165))
        for axes, view in zip(all_axes, views, strict=True):
            if in_mni:
                anatomy.draw_glass_brain(axes, view)
            _draw_graph(axes, network, edges, centres[:, [view.across, view.up]])
            if in_mni:
                anatomy.label_sides(axes, view)
            else:  # nothing says which way such coordinates run
                axes.set(xlabel="xyz"[view.across], ylabel="xyz"[view.up], aspect="equal")
    else:
        figure = new_figure(7.5, 7.5)
        _draw_circle(figure.subplots(), network, edges)
    keys = [
        Line2D([], [], color=VERMILION, linewidth=2, label="positive effect"),
        Line2D([], [], color=BLUE, linewidth=2, label="negative effect"),
        Line2D([], [], color="black", marker="o", linestyle="", label="selected region"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    count = f"{len(edges)} of " * (len(edges) < len(selected)) + f"{len(selected):,}"
    figure.suptitle(f"Edges selected for {short(network.attrs['response'])}: {count}")
    return finished(figure)


def _draw_graph(axes: Any, network: xr.Dataset, edges: pd.DataFrame, places: Any) -> None:
    nodes, selected = network.indexes["node"], network["node_selected"].values
    ends = [places[nodes.get_indexer(edges[end])] for end in ("node_a", "node_b")]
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


def _draw_circle(axes: Any, network: xr.Dataset, edges: pd.DataFrame) -> None:
    names = network["node"].values
    shown = _by_lobe(network)
    if len(names) > _MOST_NAMES:
        involved = network["node_selected"].values.copy()
        involved[network.indexes["node"].get_indexer([*edges["node_a"], *edges["node_b"]])] = True
        shown = shown[involved[shown]]
        axes.figure.text(0.01, 0.06, f"Only the {len(shown)} regions\ninvolved, of {len(names)}")
    angles = np.full(len(names), np.nan)
    angles[shown] = np.linspace(0, 2 * np.pi, len(shown), endpoint=False)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    _draw_graph(axes, network, edges, places)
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


def edge_matrix(result: StoreLike) -> Figure:
    """All edges' mean effects below the diagonal, and the selected ones' above, by lobe."""
    network = opened(result, "network result")
    order = _by_lobe(network)
    means, selected = (
        edge_tables.edge_matrix(network, name).to_numpy()[np.ix_(order, order)]
        for name in ("edge_mean", "edge_selected")
    )
    shown = np.where(selected | np.tri(len(order), dtype=bool), means, np.nan)
    limit = symmetric_limit(shown)
    figure = new_figure(7.5 if len(order) > 20 else 5)
    axes = figure.subplots()
    image = axes.imshow(shown, cmap=DIVERGING, vmin=-limit, vmax=limit, interpolation="nearest")
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.6)
    if "lobe" in network.coords:
        for axis, angle in ((axes.xaxis, 90), (axes.yaxis, 0)):
            borders = name_runs(axis, network["lobe"].values[order], rotation=angle)
        for draw in (axes.hlines, axes.vlines):
            draw(borders, -0.5, len(order) - 0.5, GREY, linewidth=0.5)
    elif len(order) <= _MOST_NAMES:
        for axis, angle in ((axes.xaxis, 90), (axes.yaxis, 0)):
            name_runs(axis, network["node"].values, rotation=angle, fontsize=6)
    else:
        axes.set(xlabel="Region, numbered from 0 in the cohort's order", ylabel="Region")
    axes.set_title("Below the diagonal: all edges. Above: those selected.", fontsize=10)
    figure.colorbar(image, label=effect_label(network), shrink=0.7)
    return finished(figure)


def edge_intervals(result: StoreLike, most: int = 30) -> Figure:
    """Means and 95% credible intervals of the most convincing edges."""
    network = opened(result, "network result")
    edges = edge_tables.edge_table(network).dropna(subset="mean")[:most]
    figure = new_figure(1.2 + 0.18 * len(edges))
    axes = figure.subplots()
    for chosen, colour, face, label in (
        (edges["selected"], VERMILION, VERMILION, "selected"),
        (~edges["selected"], GREY, "white", "not selected"),
    ):
        rows, own = np.flatnonzero(chosen), edges[chosen]
        axes.hlines(rows, own["lower"], own["upper"], color=colour)
        axes.plot(own["mean"], rows, "o", color=colour, markerfacecolor=face, ms=4, label=label)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel(effect_label(network))
    pairs = zip(edges["node_a"], edges["node_b"], strict=True)
    name_rows(axes, (f"{short(a)} to {short(b)}" for a, b in pairs))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return finished(figure)
