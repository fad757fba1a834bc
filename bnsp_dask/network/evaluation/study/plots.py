"""Figures of a study result: its cases and methods."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bnsp_dask.errors import BnspError, suggestion
from bnsp_dask.network.evaluation.competitors import COMPETITORS
from bnsp_dask.network.evaluation.folds import one_repeat
from bnsp_dask.network.evaluation.study.settings import ANALYSIS
from bnsp_dask.network.evaluation.study.variables import METRICS, Attributes
from bnsp_dask.presentation.canvas import (
    GREY,
    PALETTE,
    SEQUENTIAL,
    VERMILION,
    finished,
    name_rows,
    new_figure,
    short,
)
from bnsp_dask.storage.opening import StoreLike, opened

__all__ = ["study_nodes", "study_ranks", "study_scores"]

_LOGARITHMIC = ("error", "relative_mspe", "interval_length")


def study_scores(result: StoreLike, metric: str = "error") -> Figure:
    """Draw the methods' scores side by side, in each case of a study.

    Parameters
    ----------
    result : path or xarray.Dataset
        A study result.
    metric : str, default 'error'
        The score to draw: a label of the result's ``metric``, such as node_auc or coverage.

    Returns
    -------
    matplotlib.figure.Figure
        A mark at each method's median, on a bar from its least repeat to its greatest.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cases = {"small": {"nodes": 8, "true_rank": 1}}
    >>> study = bnsp.study(cases, "small.zarr", repeats=2, methods="bnsp,lasso")
    >>> (axes,) = bnsp.plots.study_scores(study).axes
    >>> axes.get_title(), axes.get_legend_handles_labels()[1]
    ("Mean squared error of the edges' effects", ['bnsp', 'lasso'])
    """
    if metric not in METRICS:
        raise BnspError(f"A study has no metric {metric!r}. {suggestion(metric, METRICS)}")
    scores = opened(result, ANALYSIS.kind)["score"].sel(metric=metric).compute()
    cases, methods = scores["case"].values, scores["method"].values
    figure = new_figure(3.6)
    axes = figure.subplots()
    for number, method in enumerate(methods):
        repeats = scores.isel({"method": number}).to_pandas()
        if repeats.notna().any(axis=None):
            at = np.arange(len(cases)) + 0.7 * ((number + 0.5) / len(methods) - 0.5)
            colour = PALETTE[number % len(PALETTE)]
            axes.vlines(at, repeats.min(axis=1), repeats.max(axis=1), color=colour, linewidth=0.9)
            axes.plot(
                at,
                repeats.median(axis=1),
                "osD^v<>p*"[number % 9],
                color=colour,
                ms=4,
                label=method,
            )
    for border in np.arange(len(cases) - 1) + 0.5:
        axes.axvline(border, color="#E5E5E5", linewidth=0.8)
    if metric == "coverage":
        axes.axhline(0.95, color=GREY, linewidth=0.8, linestyle="--")
    if metric in _LOGARITHMIC and (scores > 0).all():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("" if scores.max() > 10 * scores.min() else "{x:g}")
    names = [short(name) for name in cases]
    axes.set_xticks(range(len(cases)), names, rotation=90 if len("".join(names)) > 70 else 0)
    axes.set(xlabel="Case", xlim=(-0.5, len(cases) - 0.5))
    axes.set_title(METRICS[metric], fontsize=10)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return finished(figure)


def study_nodes(result: StoreLike, method: str = "bnsp", repeat: int = 0) -> Figure:
    """Draw each region's probability of being active, against the truth.

    Parameters
    ----------
    result : path or xarray.Dataset
        A study result.
    method : 'bnsp' or 'bnsp-paper', default 'bnsp'
        The method to draw, which the study must have run.
    repeat : int, default 0
        Which simulated data set to draw, counted from 0.

    Returns
    -------
    matplotlib.figure.Figure
        A matrix of cases by regions, with a dot on the regions that are truly active.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cases = {"small": {"nodes": 8, "true_rank": 1}}
    >>> study = bnsp.study(cases, "small.zarr", repeats=2, methods="bnsp,lasso")
    >>> (dots,) = bnsp.plots.study_nodes(study).axes[0].lines
    >>> len(dots.get_xdata())  # half of the regions are active
    4
    """
    trial = one_repeat(_of_method(result, method), repeat)
    figure, axes = _probabilities(
        trial["node_probability"], "Region", "Probability of being active"
    )
    cases, nodes = np.nonzero(trial["node_active"].values)
    axes.plot(
        trial["node"].values[nodes], cases, "o", color=VERMILION, markeredgecolor="white", ms=5
    )
    return finished(figure)


def study_ranks(result: StoreLike, method: str = "bnsp") -> Figure:
    """Draw the effective rank's posterior, averaged over repeats, against the truth.

    Parameters
    ----------
    result : path or xarray.Dataset
        A study result.
    method : 'bnsp' or 'bnsp-paper', default 'bnsp'
        The method to draw, which the study must have run.

    Returns
    -------
    matplotlib.figure.Figure
        A matrix of cases by ranks, with a dot on each case's `true_rank` if it has one.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cases = {"small": {"nodes": 8, "true_rank": 1}}
    >>> study = bnsp.study(cases, "small.zarr", repeats=2, methods="bnsp,lasso")
    >>> (dots,) = bnsp.plots.study_ranks(study).axes[0].lines
    >>> dots.get_xdata().astype(int).tolist()
    [1]
    """
    study = _of_method(result, method)
    ranks = study["rank_probability"].compute().mean("repeat", skipna=False)
    figure, axes = _probabilities(ranks, "Effective rank", "Probability")
    truth = [Attributes.of(study).settings.cases[name].true_rank for name in study["case"].values]
    axes.plot(np.array(truth, float), range(len(truth)), "o", color=VERMILION, mec="white", ms=5)
    return finished(figure)


def _of_method(result: StoreLike, method: str) -> xr.Dataset:
    study = opened(result, ANALYSIS.kind)
    if method not in (
        ours := [name for name in study["method"].values if COMPETITORS[name].has_regions]
    ):
        raise BnspError(f"The study has no regions for {method!r}. {suggestion(method, ours)}")
    return study.sel({"method": method})


def _probabilities(values: xr.DataArray, across: str, label: str) -> tuple[Figure, Any]:
    figure = new_figure(1.5 + 0.22 * len(values))
    axes, numbers = figure.subplots(), values[values.dims[1]].values
    extent = (numbers[0] - 0.5, numbers[-1] + 0.5, len(values) - 0.5, -0.5)
    image = axes.imshow(
        values.values, cmap=SEQUENTIAL, vmin=0, vmax=1, aspect="auto", extent=extent
    )
    name_rows(axes, map(short, values["case"].values))
    axes.set(xlabel=across, ylabel="Case", ylim=extent[2:])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, label=label)
    return figure, axes
