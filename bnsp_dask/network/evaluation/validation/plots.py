"""Figures of a validation result: its methods, side by side."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from bnsp_dask.errors import BnspError
from bnsp_dask.network.evaluation.folds import one_repeat
from bnsp_dask.network.evaluation.validation.settings import ANALYSIS
from bnsp_dask.network.evaluation.validation.variables import Attributes
from bnsp_dask.network.scores import METRICS
from bnsp_dask.presentation.canvas import (
    BLUE,
    GREY,
    PALETTE,
    finished,
    name_rows,
    new_figure,
    panels,
    short,
)
from bnsp_dask.storage.opening import StoreLike, opened

__all__ = ["calibration", "predictions", "roc_curves", "scores"]

_MOST_BINS, _IN_A_BIN = 10, 15


def scores(result: StoreLike) -> Figure:
    """Draw the methods' cross-validated scores side by side.

    Parameters
    ----------
    result : path or xarray.Dataset
        A validation result.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each metric, with each method's score and its 95% interval.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cv = bnsp.validate(
    ...     "bnsp-demo/connectomes.zarr", "memory", "cv.zarr", folds=3, methods="ridge,baseline"
    ... )
    >>> [axes.get_xlabel().splitlines()[0] for axes in bnsp.plots.scores(cv).axes[:4]]
    ['R²', 'Mean squared error', 'Coverage', 'Interval length']
    """
    validation = opened(result, ANALYSIS.kind)
    methods, metrics = validation["method"].values, validation["metric"].values
    columns = 4 if len(metrics) < 5 or len(metrics) > 6 else len(metrics)
    figure = new_figure((1.0 + 0.3 * len(methods)) * -(-len(metrics) // columns))
    all_axes = panels(figure, len(metrics), columns, sharey=True)
    for axes, name in zip(all_axes, metrics, strict=True):
        one, rows = validation.sel(metric=name), range(len(methods))
        title, better, mark = METRICS[name]
        if "score_lower" in one:
            axes.hlines(rows, one["score_lower"].values, one["score_upper"].values, color=BLUE)
        axes.plot(one["score"].values, rows, "o", color=BLUE)
        axes.grid(axis="y", color="#E5E5E5")
        axes.margins(x=0.15)
        if name == "calibration_slope":  # that of a nearly constant prediction can be anything
            axes.set_xlim(-0.5, 3)
        if mark is not None:
            axes.axvline(mark, color=GREY, linewidth=0.8, linestyle="--")
        aim = {1: "higher is better", -1: "lower is better", 0: f"{mark} is right"}[better]
        axes.set_xlabel(f"{title}\n({aim})")
    name_rows(all_axes[0], methods)
    return finished(figure)


def calibration(result: StoreLike, repeat: int = 0) -> Figure:
    """Draw what was observed against what was predicted, in up to ten bins of the prediction.

    Parameters
    ----------
    result : path or xarray.Dataset
        A validation result.
    repeat : int, default 0
        Which split into folds to draw, counted from 0.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each method, with each bin's mean and its standard error. A calibrated method
        lies on the line.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cv = bnsp.validate(
    ...     "bnsp-demo/connectomes.zarr", "memory", "cv.zarr", folds=3, methods="ridge,baseline"
    ... )
    >>> [axes.get_title() for axes in bnsp.plots.calibration(cv).axes]
    ['ridge', 'baseline']
    """
    validation = opened(result, ANALYSIS.kind)
    observed, attrs = validation["observed"].values, Attributes.of(validation)
    bins = int(np.clip(len(observed) // _IN_A_BIN, 2, _MOST_BINS))
    figure, all_axes = _a_panel_each(validation["method"].values, observed.mean())
    for axes, predicted in zip(
        all_axes, one_repeat(validation["prediction"], repeat).values, strict=True
    ):
        table = pd.DataFrame({"predicted": predicted, "observed": observed})
        binned = table.groupby(np.ceil(bins * table["predicted"].rank(pct=True)))
        means, errors = binned.mean(), binned["observed"].sem()
        axes.errorbar(means["predicted"], means["observed"], errors, fmt="o", color=BLUE, ms=3)
    what = (
        f"share of {short(attrs.classes[1])}"
        if attrs.likelihood.classifies and attrs.classes
        else short(attrs.response)
    )
    figure.supxlabel(f"Predicted {what}", fontsize=10)
    figure.supylabel(f"Observed {what}", fontsize=10)
    return finished(figure)


def _a_panel_each(methods: Any, centre: float) -> tuple[Figure, list[Any]]:
    """Lay out a panel for each method, with the line on which both axes are equal."""
    figure = new_figure(0.6 + 2.5 * -(-len(methods) // 4), 0.8 + 2.1 * max(min(len(methods), 4), 2))
    all_axes = panels(figure, len(methods), 4, sharex=True, sharey=True)
    for axes, method in zip(all_axes, methods, strict=True):
        axes.axline((centre, centre), slope=1, color="black", linewidth=0.8, zorder=3)
        axes.set_title(method, fontsize=10)
    return figure, all_axes


def predictions(result: StoreLike, repeat: int = 0) -> Figure:
    """Draw a numeric trait's cross-validated predictions against its observed values.

    Parameters
    ----------
    result : path or xarray.Dataset
        A validation result of a numeric trait.
    repeat : int, default 0
        Which split into folds to draw, counted from 0.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each method, with each subject's 95% interval if the method gives one.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cv = bnsp.validate(
    ...     "bnsp-demo/connectomes.zarr", "memory", "cv.zarr", folds=3, methods="ridge,baseline"
    ... )
    >>> [axes.get_title() for axes in bnsp.plots.predictions(cv).axes]
    ['ridge', 'baseline']
    """
    validation = opened(result, ANALYSIS.kind)
    if Attributes.of(validation).likelihood.classifies:
        raise BnspError("This trait has two classes. Use plots.roc_curves.")
    chosen, observed = one_repeat(validation, repeat), validation["observed"].values
    methods, response = validation["method"].values, short(Attributes.of(validation).response)
    figure, all_axes = _a_panel_each(methods, observed.mean())
    for number, axes in enumerate(all_axes):
        mean, lower, upper = (
            chosen[name][number].values for name in ("prediction", "lower", "upper")
        )
        axes.vlines(observed, lower, upper, color="#D5E5F0", linewidth=0.6)
        axes.plot(observed, mean, "o", color=BLUE, markersize=2.5)
    figure.supxlabel(f"Observed {response}", fontsize=10)
    figure.supylabel(f"Predicted {response}", fontsize=10)
    return finished(figure)


def roc_curves(result: StoreLike, repeat: int = 0) -> Figure:
    """Draw each method's ROC curve for a binary trait, with the folds pooled.

    Parameters
    ----------
    result : path or xarray.Dataset
        A validation result of a trait with two classes.
    repeat : int, default 0
        Which split into folds to draw, counted from 0.

    Returns
    -------
    matplotlib.figure.Figure
        A curve for each method, and the diagonal of chance.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cv = bnsp.validate(
    ...     "bnsp-demo/connectomes.zarr", "sex", "cv-sex.zarr", folds=3, methods="ridge"
    ... )
    >>> (axes,) = bnsp.plots.roc_curves(cv).axes
    >>> axes.get_ylabel(), [line.get_label() for line in axes.lines]
    ('True positive rate, among M', ['ridge', 'chance'])
    """
    validation = opened(result, ANALYSIS.kind)
    likelihood = Attributes.of(validation).likelihood
    if not (likelihood.classifies and (classes := likelihood.classes)):
        raise BnspError("This trait is numeric or ordinal. Use plots.predictions.")
    figure = new_figure(4.4, 6.4)
    axes = figure.subplots()
    styles = zip(itertools.cycle(PALETTE), itertools.cycle(("-", "--", "-.")))
    for predicted, (colour, dashes) in zip(
        one_repeat(validation["prediction"], repeat), styles, strict=False
    ):
        false, true, _ = roc_curve(validation["observed"].values, predicted.values)
        axes.plot(false, true, color=colour, linestyle=dashes, label=predicted["method"].item())
    axes.plot((0, 1), (0, 1), color=GREY, linewidth=0.8, linestyle=":", label="chance")
    axes.set_xlabel(f"False positive rate, among {short(classes[0])}")
    axes.set(ylabel=f"True positive rate, among {short(classes[1])}", aspect="equal")
    figure.legend(loc="outside right upper", frameon=False)
    return finished(figure)
