"""Figures of a network result: its regions and edges. It also lists those of its workings."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bnsp_dask.arrays import Floats, Mask
from bnsp_dask.errors import BnspError
from bnsp_dask.network.model_plots import effective_rank, latent_positions, traces
from bnsp_dask.network.settings import ANALYSIS
from bnsp_dask.network.tables import Queries
from bnsp_dask.network.variables import Attributes
from bnsp_dask.presentation.canvas import (
    GREY,
    VERMILION,
    finished,
    name_rows,
    new_figure,
    panels,
    short,
)
from bnsp_dask.presentation.edges import draw_graph, draw_matrix
from bnsp_dask.spaces.edges import Edges
from bnsp_dask.storage.opening import StoreLike, opened

__all__ = [
    "connectome",
    "edge_intervals",
    "edge_matrix",
    "edge_pattern",
    "effective_rank",
    "latent_positions",
    "node_probabilities",
    "system_pairs",
    "traces",
]

_PATTERN = "Covariance with the prediction"
_LEGEND: dict[str, Any] = {"loc": "outside upper right", "ncols": 2, "frameon": False}


def effect_label(network: xr.Dataset) -> str:
    attrs = Attributes.of(network)
    weight = f"{attrs.transform or ''} weight".strip()
    return f"Effect ({short(attrs.likelihood.words.unit)} per unit of {weight})"


def connectome(result: StoreLike, most: int = 200, mni: bool | None = None) -> Figure:
    """Draw the selected edges in three views, or on a circle if regions lack coordinates.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result.
    most : int, default 200
        Most edges to draw, in the order of ``.bnsp.edges()``.
    mni : bool, default None
        Whether to draw the glass brain. By default it is drawn if the coordinates fit it.

    Returns
    -------
    matplotlib.figure.Figure
        Edges are coloured by their effect's sign, and widen with its size.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> figure = bnsp.plots.connectome("bnsp-demo/network.zarr", most=10)
    >>> figure.get_suptitle().startswith("Edges selected for memory: 10 of")
    True
    """
    network = opened(result, ANALYSIS.kind)
    selected = Queries(network).edges().query("selected")
    figure = draw_graph(Edges.of(network), selected[:most], network["node_selected"].values, mni)
    count = f"{most} of {len(selected):,}" if most < len(selected) else f"{len(selected):,}"
    figure.suptitle(f"Edges selected for {short(Attributes.of(network).response)}: {count}")
    return finished(figure)


def edge_matrix(result: StoreLike) -> Figure:
    """Draw all edges' mean effects below the diagonal, and the selected ones' above it.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result.

    Returns
    -------
    matplotlib.figure.Figure
        A matrix of regions by regions, ordered by lobe or system if they have one.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> figure = bnsp.plots.edge_matrix("bnsp-demo/network.zarr")
    >>> figure.axes[0].images[0].get_array().shape
    (68, 68)
    """
    network = opened(result, ANALYSIS.kind)
    values, selected = network["edge_mean"].values, network["edge_selected"].values
    return _two_triangles(network, values, selected, "those selected", effect_label(network))


def edge_pattern(result: StoreLike) -> Figure:
    """Draw each edge's covariance with the prediction, and above the diagonal the clear ones'.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result.

    Returns
    -------
    matplotlib.figure.Figure
        A matrix of regions by regions, ordered by lobe or system if they have one.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> figure = bnsp.plots.edge_pattern("bnsp-demo/network.zarr")
    >>> figure.axes[0].images[0].get_array().shape
    (68, 68)
    """
    network = opened(result, ANALYSIS.kind)
    if "edge_pattern" not in network:
        raise BnspError("This result is from a release that had no pattern. Fit it again.")
    fdr = Attributes.of(network).settings.fdr
    values, clear = network["edge_pattern"].values, network["edge_pattern_qvalue"].values <= fdr
    return _two_triangles(network, values, clear, f"those with q ≤ {fdr:g}", _PATTERN)


def _two_triangles(
    network: xr.Dataset, values: Floats, chosen: Mask, which: str, label: str
) -> Figure:
    space = Edges.of(network)
    order = np.ix_(space.by_section, space.by_section)
    whole, above = (space.matrix(each).to_numpy()[order] for each in (values, chosen))
    shown = np.where(above | np.tri(len(whole), dtype=bool), whole, np.nan)
    title = f"Below the diagonal: all edges. Above: {which}."
    return finished(draw_matrix(space, shown, title, label))


def system_pairs(result: StoreLike, most: int = 30) -> Figure:
    """Draw the leading pairs of systems: their edges' average pattern, and their summed effect.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result whose regions have lobes, or another grouping.
    most : int, default 30
        Most pairs to draw, in the order of ``.bnsp.systems()``.

    Returns
    -------
    matplotlib.figure.Figure
        A row for each pair, with 95% intervals. The selected ones are in colour.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> pattern, effect = bnsp.plots.system_pairs("bnsp-demo/network.zarr", most=5).axes
    >>> len(pattern.get_yticks())
    5
    """
    network = opened(result, ANALYSIS.kind)
    pairs = Queries(network).systems().dropna(subset="pattern")[:most]
    figure, fdr = new_figure(1.4 + 0.18 * len(pairs)), Attributes.of(network).settings.fdr
    both = panels(figure, 2, 2, sharey=True)
    labels = {"pattern": f"Average pattern\n({_PATTERN.lower()})", "effect": "Sum of the effects"}
    for axes, (name, label) in zip(both, labels.items(), strict=True):
        values = pairs[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()
        _draw_intervals(axes, values, pairs[f"{name}_qvalue"].to_numpy() <= fdr)
        axes.set_xlabel(label)
        axes.locator_params(axis="x", nbins=3)
    names = zip(pairs["a"], pairs["b"], strict=True)
    name_rows(both[0], (f"{short(a)} to {short(b)}" for a, b in names))
    figure.legend(*both[0].get_legend_handles_labels(), **_LEGEND)
    return finished(figure)


def _draw_intervals(axes: Any, values: Floats, selected: Mask) -> None:
    """Draw a row for each mean, lower end and upper end."""
    for chosen, colour, face, label in (
        (selected, VERMILION, VERMILION, "selected"),
        (~selected, GREY, "white", "not selected"),
    ):
        rows, (mean, lower, upper) = np.flatnonzero(chosen), values[chosen].T
        axes.hlines(rows, lower, upper, color=colour)
        axes.plot(mean, rows, "o", color=colour, markerfacecolor=face, ms=4, label=label)
    axes.axvline(0, color="black", linewidth=0.8)


def edge_intervals(result: StoreLike, most: int = 30) -> Figure:
    """Draw the leading edges' mean effects and 95% credible intervals.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result.
    most : int, default 30
        Most edges to draw, in the order of ``.bnsp.edges()``.

    Returns
    -------
    matplotlib.figure.Figure
        A row for each edge. The selected ones are in colour.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> (axes,) = bnsp.plots.edge_intervals("bnsp-demo/network.zarr", most=5).axes
    >>> len(axes.get_yticks()), axes.get_xlabel()
    (5, 'Effect (memory per unit of weight)')
    """
    network = opened(result, ANALYSIS.kind)
    edges = Queries(network).edges().dropna(subset="mean")[:most]
    figure = new_figure(1.2 + 0.18 * len(edges))
    axes = figure.subplots()
    _draw_intervals(
        axes, edges[["mean", "lower", "upper"]].to_numpy(), edges["selected"].to_numpy()
    )
    axes.set_xlabel(effect_label(network))
    pairs = zip(edges["node_a"], edges["node_b"], strict=True)
    name_rows(axes, (f"{short(a)} to {short(b)}" for a, b in pairs))
    figure.legend(**_LEGEND)
    return finished(figure)


def node_probabilities(result: StoreLike, most: int = 70) -> Figure:
    """Draw each region's probability of being influential, the most probable first.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result.
    most : int, default 70
        Most regions to draw.

    Returns
    -------
    matplotlib.figure.Figure
        A bar for each region. The selected ones are in colour.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> (axes,) = bnsp.plots.node_probabilities("bnsp-demo/network.zarr", most=6).axes
    >>> sorted({label.get_text().split("-")[-1] for label in axes.get_yticklabels()})
    ['entorhinal', 'parahippocampal', 'precuneus']
    """
    network = opened(result, ANALYSIS.kind)
    nodes, selected = (network[name].to_series() for name in ("node_probability", "node_selected"))
    shown = nodes.dropna().sort_values(ascending=False, kind="stable")[:most]
    columns = 1 if len(shown) <= 24 else 2
    rows = -(-len(shown) // columns)
    figure = new_figure(1 + 0.17 * rows)
    for number, axes in enumerate(panels(figure, columns, columns)):
        column = shown[number * rows : (number + 1) * rows]
        axes.barh(
            range(len(column)), column, color=np.where(selected[column.index], VERMILION, GREY)
        )
        axes.set(xlim=(0, 1), xlabel="Probability of being influential")
        name_rows(axes, [*map(short, column.index), *[""] * (rows - len(column))])
    if len(shown) < len(nodes):
        figure.suptitle(f"The {len(shown)} most probable of {len(nodes)} regions")
    return finished(figure)
