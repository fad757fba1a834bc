"""Figures of a network fit's workings: its latent space, and its chains."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from bnsp_dask.network.settings import ANALYSIS
from bnsp_dask.network.tables import Queries
from bnsp_dask.network.variables import POSTERIOR
from bnsp_dask.presentation.canvas import (
    BLUE,
    GREY,
    PALETTE,
    VERMILION,
    finished,
    new_figure,
    panels,
    short,
)
from bnsp_dask.storage.opening import StoreLike, opened, store_behind

_MOST_NAMED, _MOST_CHAINS = 12, len(PALETTE)


def latent_positions(result: StoreLike) -> Figure:
    """Draw the regions' positions in the two strongest latent dimensions.

    If the result has only one, the second axis is the probability of being influential.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result.

    Returns
    -------
    matplotlib.figure.Figure
        Each region's mean and sd. Up to twelve selected regions are named.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> (axes,) = bnsp.plots.latent_positions("bnsp-demo/network.zarr").axes
    >>> "ctx-lh-precuneus" in [name.get_text() for name in axes.texts]
    True
    """
    network = opened(result, ANALYSIS.kind).isel(dimension=slice(2))
    probability, selected = network["node_probability"].values, network["node_selected"].values
    mean, sd = network["latent_position"].values.T, network["latent_position_sd"].values.T
    labels = [
        f"Dimension {n + 1} (standardised units)\n"
        f"like positions {'raise' if sign > 0 else 'lower'} an edge's effect"
        for n, sign in enumerate(network["dimension_sign"].values)
    ]
    if len(labels) == 1:
        mean, sd = np.vstack([mean, probability]), np.vstack([sd, np.zeros_like(sd)])
        labels.append("Probability of being influential")
    figure = new_figure(4.4)
    axes = figure.subplots()
    for some, colour in ((~selected, GREY), (selected, VERMILION)):
        (x, y), (x_sd, y_sd) = mean[:, some], sd[:, some]
        axes.errorbar(x, y, y_sd, x_sd, "none", ecolor=colour, linewidth=0.6, alpha=0.4)
        axes.plot(x, y, "o", color=colour, markersize=5)
    labelled = np.argsort(-probability, kind="stable")[: min(selected.sum(), _MOST_NAMED)]
    # Influential regions often share a position, so their names stand beside the plot.
    for row, node in enumerate(labelled[np.argsort(-mean[1, labelled])]):
        axes.annotate(
            short(network["node"].values[node]),
            tuple(mean[:, node]),
            (1.04, 1 - (row + 0.5) / len(labelled)),
            textcoords="axes fraction",
            fontsize=8,
            va="center",
            arrowprops={"arrowstyle": "-", "color": "#BBBBBB", "lw": 0.5, "relpos": (0, 0.5)},
        )
    axes.set(xlabel=labels[0], ylabel=labels[1])
    return finished(figure)


def effective_rank(result: StoreLike) -> Figure:
    """Draw the posterior of the number of latent dimensions in use.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result.

    Returns
    -------
    matplotlib.figure.Figure
        A bar for each number, from 0 to the fit's `rank`.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> (axes,) = bnsp.plots.effective_rank("bnsp-demo/network.zarr").axes
    >>> axes.get_xticks().tolist()
    [0, 1, 2, 3, 4, 5]
    """
    ranks = opened(result, ANALYSIS.kind)["rank_probability"].to_series()
    figure = new_figure(2.4, 6)
    axes = figure.subplots()
    axes.bar(ranks.index, ranks, color=BLUE)
    axes.set_xticks(ranks.index[:: 1 + len(ranks) // 16])
    axes.set(xlabel="Latent dimensions in use", ylabel="Probability", ylim=(0, 1))
    return finished(figure)


def traces(result: StoreLike) -> Figure:
    """Draw the draws of up to eight chains, to show how well they mix.

    Parameters
    ----------
    result : path or xarray.Dataset
        A network result. A dataset must come from a store, where the draws are read.

    Returns
    -------
    matplotlib.figure.Figure
        Four panels: the noise sd (for classes, the intercept), the number of active
        regions, and the effects of the leading edge and of the edge with the largest R-hat.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> noise = bnsp.plots.traces("bnsp-demo/network.zarr").axes[0]
    >>> noise.get_title(), len(noise.lines)  # a line for each chain
    ('Noise sd', 4)
    """
    network = opened(result, ANALYSIS.kind)
    posterior = store_behind(network).dataset(POSTERIOR).isel(chain=slice(_MOST_CHAINS))
    edges = Queries(network).edges()
    noise = "noise_sd" if "noise_sd" in posterior else "intercept"
    series = {
        "Noise sd" if noise == "noise_sd" else "Intercept (probits)": posterior[noise],
        "Active regions": posterior["node_active"].sum("node"),
    }
    for role, edge in (("Leading edge", edges.index[0]), ("Worst edge", edges["rhat"].idxmax())):
        a, b, rhat = edges.loc[edge, ["node_a", "node_b", "rhat"]]
        title = f"{role}'s effect, R-hat {rhat:.3f}\n{short(a)} to {short(b)}"
        series[title] = posterior["edge_effect"].sel(edge=edge)
    figure = new_figure(4.8)
    for axes, (title, draws) in zip(panels(figure, 4, 2, sharex=True), series.items(), strict=True):
        for chain, colour in zip(draws.values, itertools.cycle(PALETTE)):
            axes.plot(chain, color=colour, linewidth=0.5, alpha=0.7)
        axes.set_title(title, fontsize=9)
    figure.supxlabel("Draw, after warm-up and thinning. Each colour is a chain.", fontsize=10)
    return finished(figure)
