"""Figures of a validation result: its methods, side by side."""

import itertools

from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from bnsp_dask.errors import BnspError
from bnsp_dask.network.evaluation.folds import one_repeat
from bnsp_dask.network.evaluation.validation.settings import ANALYSIS
from bnsp_dask.network.evaluation.validation.variables import Attributes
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

__all__ = ["predictions", "roc_curves", "scores"]

METRICS = {
    "r2": "R²",
    "mspe": "Mean squared error",
    "coverage": "Coverage",
    "interval_length": "Interval length",
    "auc": "AUC",
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
}
_AIMS = {"coverage": "0.95 is right"} | dict.fromkeys(("r2", "auc", "accuracy"), "higher is better")
_MARKS = {"r2": 0, "coverage": 0.95, "auc": 0.5}


def scores(result: StoreLike) -> Figure:
    """Draw the methods' cross-validated scores side by side.

    Parameters
    ----------
    result : path or xarray.Dataset
        A validation result.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each metric, with a row for each method.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cv = bnsp.validate(
    ...     "bnsp-demo/connectomes.zarr", "memory", "cv.zarr", folds=3, methods="ridge,baseline"
    ... )
    >>> [axes.get_xlabel().splitlines()[0] for axes in bnsp.plots.scores(cv).axes]
    ['R²', 'Mean squared error', 'Coverage', 'Interval length']
    """
    table = opened(result, ANALYSIS.kind)["score"].to_dataset("metric").to_dataframe()
    figure = new_figure(1.2 + 0.3 * len(table))
    all_axes = panels(figure, len(table.columns), 4, sharey=True)
    for axes, (metric, values) in zip(all_axes, table.items(), strict=True):
        axes.plot(values.to_numpy(), range(len(values)), "o", color=BLUE)
        axes.grid(axis="y", color="#E5E5E5")
        axes.margins(x=0.15)
        if metric in _MARKS:
            axes.axvline(_MARKS[metric], color=GREY, linewidth=0.8, linestyle="--")
        axes.set_xlabel(f"{METRICS[metric]}\n({_AIMS.get(metric, 'lower is better')})")
    name_rows(all_axes[0], table.index)
    return finished(figure)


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
    figure = new_figure(0.6 + 2.5 * -(-len(methods) // 4), 0.8 + 2.1 * max(min(len(methods), 4), 2))
    for number, axes in enumerate(panels(figure, len(methods), 4, sharex=True, sharey=True)):
        mean, lower, upper = (
            chosen[name][number].values for name in ("prediction", "lower", "upper")
        )
        axes.vlines(observed, lower, upper, color="#D5E5F0", linewidth=0.6)
        axes.plot(observed, mean, "o", color=BLUE, markersize=2.5)
        axes.axline((observed.mean(),) * 2, slope=1, color="black", linewidth=0.8)
        axes.set_title(methods[number], fontsize=10)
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
    if not (classes := Attributes.of(validation).classes):
        raise BnspError("This trait is numeric. Use plots.predictions.")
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
