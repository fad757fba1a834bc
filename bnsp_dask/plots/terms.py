"""A voxelwise result as a whole: its terms, its models' sizes and their fit."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bnsp_dask.errors import BnspError
from bnsp_dask.plots.canvas import (
    BLUE,
    DIVERGING,
    SEQUENTIAL,
    VERMILION,
    finished,
    name_rows,
    new_figure,
    opened,
    panels,
    short,
)
from bnsp_dask.plots.features import label_features
from bnsp_dask.plots.montage import montage
from bnsp_dask.storage.opening import StoreLike

_MOST_NAMES = 60


def term_summary(result: StoreLike, most: int = 40) -> Figure:
    """Significant voxels and mean inclusion probability, for the terms with most findings."""
    maps = opened(result, "voxelwise result")
    counts, pip = maps["significant"].sum("voxel").values, maps["pip"].mean("voxel").values
    order = np.lexsort((-pip, -counts))[:most]
    unit = "voxels" if maps.attrs["grid"] else "features"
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
    """The mean number of terms in the model, at each voxel or feature."""
    maps = opened(result, "voxelwise result")
    sizes, label = maps["model_size"].values, "Mean number of terms"
    if maps.attrs["grid"]:
        colours = {"cmap": SEQUENTIAL, "vmin": 0, "vmax": np.nanmax(sizes)}
        return finished(montage(maps, sizes, np.empty((0, 3)), label, colours))
    figure = new_figure(3.6)
    axes = figure.subplots()
    axes.plot(sizes, "o", color=BLUE, markersize=5 if len(sizes) <= 200 else 2)
    axes.set(ylabel=label, ylim=(0, None))
    label_features([axes], maps)
    return finished(figure)


def design_correlations(result: StoreLike) -> Figure:
    """Correlations between the terms' columns."""
    maps = opened(result, "voxelwise result")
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
    """Histograms over voxels of the averaged model's scores, less the full model's."""
    maps = opened(result, "voxelwise result")
    if "dic" not in maps:
        raise BnspError("This result has no comparison with the full model. Fit with --compare.")
    measures = {"DIC": maps["dic"], "BIC": maps["bic"]}
    for share in maps["test_share"].values:
        measures[f"Predictive score, {share:.0%} held out"] = maps["lps"].sel(test_share=share)
    figure = new_figure(4.6)
    for axes, (name, own) in zip(panels(figure, len(measures), 3), measures.items(), strict=True):
        difference = np.subtract(*own.values)
        axes.hist(difference[np.isfinite(difference)], bins=40, color=BLUE, histtype="stepfilled")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_title(name, fontsize=10)
    figure.supxlabel("Averaged minus full model: below zero favours averaging", fontsize=10)
    figure.supylabel("Voxels" if maps.attrs["grid"] else "Features", fontsize=10)
    return finished(figure)
