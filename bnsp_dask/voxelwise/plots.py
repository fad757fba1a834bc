"""Figures of a voxelwise result: the terms and models as a whole. It also lists those of a term."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bnsp_dask.presentation.canvas import (
    BLUE,
    DIVERGING,
    SEQUENTIAL,
    VERMILION,
    draw_map,
    finished,
    name_rows,
    new_figure,
    panels,
    short,
)
from bnsp_dask.spaces import space_of
from bnsp_dask.storage.opening import StoreLike, opened
from bnsp_dask.voxelwise.map_tables import require_comparison
from bnsp_dask.voxelwise.settings import ANALYSIS
from bnsp_dask.voxelwise.term_plots import profiles, slices, surfaces, term_matrix

__all__ = [
    "design_correlations",
    "model_fit",
    "model_size",
    "profiles",
    "slices",
    "surfaces",
    "term_matrix",
    "term_summary",
]

_MOST_NAMES = 60


def term_summary(result: StoreLike, most: int = 40) -> Figure:
    """Draw each term's number of significant voxels, and its mean inclusion probability.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result.
    most : int, default 40
        Most terms to draw. Those with most significant voxels come first.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels, with a bar for each term.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> figure = bnsp.plots.term_summary("bnsp-demo/voxelwise.zarr", most=3)
    >>> sorted(label.get_text() for label in figure.axes[0].get_yticklabels())
    ['age', 'cocaine', 'snp03']
    """
    maps = opened(result, ANALYSIS.kind)
    counts, pip = maps["significant"].sum("voxel").values, maps["pip"].mean("voxel").values
    order = np.lexsort((-pip, -counts))[:most]
    unit = space_of(maps).units
    figure = new_figure(1 + 0.22 * len(order))
    left, right = panels(figure, 2, 2, sharey=True)
    bars = left.barh(range(len(order)), counts[order], color=VERMILION)
    left.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
    left.set(xlabel=f"Significant {unit}", xlim=(0, 1.15 * max(counts.max(), 1)))
    left.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    right.barh(range(len(order)), pip[order], color=BLUE)
    right.set_xlabel(f"Inclusion probability, mean over {unit}")
    name_rows(left, map(short, maps["term"].values[order]))
    if len(order) < len(counts):
        figure.suptitle(f"The first {len(order)} of {len(counts)} terms")
    return finished(figure)


def model_size(result: StoreLike) -> Figure:
    """Draw the mean number of terms in the model, at each voxel or feature.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result.

    Returns
    -------
    matplotlib.figure.Figure
        Slices for images, or a dot for each feature of a table.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> figure = bnsp.plots.model_size("bnsp-demo/voxelwise.zarr")
    >>> figure.axes[-1].get_ylabel()  # the colour bar
    'Mean number of terms'
    """
    maps = opened(result, ANALYSIS.kind)
    sizes = maps["model_size"].values
    colours = {"cmap": SEQUENTIAL, "vmin": 0, "vmax": np.nanmax(sizes)}
    return finished(
        draw_map(space_of(maps), sizes, "Mean number of terms", colours, unknown=np.isnan(sizes))
    )


def design_correlations(result: StoreLike) -> Figure:
    """Draw the correlations between the terms' columns, after adjustment.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result.

    Returns
    -------
    matplotlib.figure.Figure
        A matrix of coefficients by coefficients, which are named if there are at most 60.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> figure = bnsp.plots.design_correlations("bnsp-demo/voxelwise.zarr")
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()][:4]
    ['cocaine', 'age', 'sex[M]', 'snp01']
    """
    maps = opened(result, ANALYSIS.kind)
    names = [short(name) for name in maps["coefficient"].values]
    side = min(3 + 0.15 * len(names), 8)
    figure = new_figure(side, side + 1)
    axes = figure.subplots()
    image = axes.imshow(maps["design_correlation"].values, cmap=DIVERGING, vmin=-1, vmax=1)
    if len(names) <= _MOST_NAMES:
        axes.set_xticks(range(len(names)), names, fontsize=8, rotation=90)
        axes.set_yticks(range(len(names)), names, fontsize=8)
    else:
        axes.set(xlabel="Coefficient, numbered from 0", ylabel="Coefficient")
    figure.colorbar(image, label="Correlation", shrink=0.7)
    return finished(figure)


def model_fit(result: StoreLike) -> Figure:
    """Draw histograms over voxels of the averaged model's scores, less the full model's.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result that was fitted with ``compare=True``.

    Returns
    -------
    matplotlib.figure.Figure
        Panels for DIC, BIC, and the predictive score at each share of subjects held out. Values
        below zero favour averaging.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> maps = bnsp.fit_voxelwise(
    ...     "bnsp-demo/images.zarr", "cocaine,age", "compared.zarr", adjust="site", compare=True
    ... )
    >>> [axes.get_title() for axes in bnsp.plots.model_fit(maps).axes][:3]
    ['DIC', 'BIC', 'Predictive score, 33% held out']
    """
    maps = opened(result, ANALYSIS.kind)
    require_comparison(maps)
    measures = {"DIC": maps["dic"], "BIC": maps["bic"]}
    for share in maps["test_share"].values:
        measures[f"Predictive score, {share:.0%} held out"] = maps["lps"].sel(test_share=share)
    figure = new_figure(4.6)
    for axes, (name, scores) in zip(
        panels(figure, len(measures), 3), measures.items(), strict=True
    ):
        difference = np.subtract(*scores.values)
        axes.hist(difference[np.isfinite(difference)], bins=40, color=BLUE, histtype="stepfilled")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_title(name, fontsize=10)
    figure.supxlabel("Averaged minus full model: below zero favours averaging", fontsize=10)
    figure.supylabel(space_of(maps).units.capitalize(), fontsize=10)
    return finished(figure)
