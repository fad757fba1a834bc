"""A network result's regions, latent space and chains."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from bnsp_dask.errors import BnspError
from bnsp_dask.plots.canvas import (
    BLUE,
    GREY,
    PALETTE,
    VERMILION,
    finished,
    name_rows,
    new_figure,
    opened,
    panels,
    short,
)
from bnsp_dask.results.edge_tables import edge_table
from bnsp_dask.storage.opening import StoreLike, open_store
from bnsp_dask.storage.variables import POSTERIOR

_MOST_NAMED, _MOST_CHAINS = 12, len(PALETTE)


def node_probabilities(result: StoreLike, most: int = 70) -> Figure:
    """The probability that each region is influential, for the most probable."""
    nodes = opened(result, "network result")["node_probability"].to_series()
    shown = nodes.dropna().sort_values(ascending=False, kind="stable")[:most]
    columns = 1 if len(shown) <= 24 else 2
    rows = -(-len(shown) // columns)
    figure = new_figure(1 + 0.17 * rows)
    for number, axes in enumerate(panels(figure, columns, columns)):
        own = shown[number * rows : (number + 1) * rows]
        axes.barh(range(len(own)), own, color=np.where(own > 0.5, VERMILION, GREY))
        axes.axvline(0.5, color="black", linewidth=0.8, linestyle="--")
        axes.set(xlim=(0, 1), xlabel="Probability of being influential")
        name_rows(axes, [*map(short, own.index), *[""] * (rows - len(own))])
    if len(shown) < len(nodes):
        figure.suptitle(f"The {len(shown)} most probable of {len(nodes)} regions")
    return finished(figure)


def latent_positions(result: StoreLike) -> Figure:
    """The regions in the two strongest latent dimensions, with the selected ones named."""
    network = opened(result, "network result").isel(dimension=slice(2))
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
    for own, colour in ((~selected, GREY), (selected, VERMILION)):
        (x, y), (x_sd, y_sd) = mean[:, own], sd[:, own]
        axes.errorbar(x, y, y_sd, x_sd, "none", ecolor=colour, linewidth=0.6, alpha=0.4)
        axes.plot(x, y, "o", color=colour, markersize=5)
    named = np.argsort(-probability, kind="stable")[: min(selected.sum(), _MOST_NAMED)]
    # Influential regions often share a position, so their names stand beside the plot.
    for row, node in enumerate(named[np.argsort(-mean[1, named])]):
        axes.annotate(
            short(network["node"].values[node]),
            tuple(mean[:, node]),
            (1.04, 1 - (row + 0.5) / len(named)),
            textcoords="axes fraction",
            fontsize=8,
            va="center",
            arrowprops={"arrowstyle": "-", "color": "#BBBBBB", "lw": 0.5, "relpos": (0, 0.5)},
        )
    axes.set(xlabel=labels[0], ylabel=labels[1])
    return finished(figure)


def effective_rank(result: StoreLike) -> Figure:
    """The posterior of the number of latent dimensions in use."""
    ranks = opened(result, "network result")["rank_probability"].to_series()
    figure = new_figure(2.4, 6)
    axes = figure.subplots()
    axes.bar(ranks.index, ranks, color=BLUE)
    axes.set_xticks(ranks.index[:: 1 + len(ranks) // 16])
    axes.set(xlabel="Latent dimensions in use", ylabel="Probability", ylim=(0, 1))
    return finished(figure)


def traces(result: StoreLike) -> Figure:
    """Up to eight chains' draws: of the whole model, the leading edge and the worst mixed one."""
    network = opened(result, "network result")
    if "source" not in network.encoding:
        raise BnspError("Traces are read from the store. Pass its path or what open_store returns.")
    posterior = open_store(network.encoding["source"], POSTERIOR).isel(chain=slice(_MOST_CHAINS))
    edges = edge_table(network)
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
