"""Figures of a voxelwise result: each term's map, and the terms and models as a whole."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bnsp_dask.errors import BnspError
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
    symmetric_limit,
)
from bnsp_dask.presentation.features import label_features, shade_unknown
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.queries import select_maps
from bnsp_dask.storage.opening import StoreLike, opened
from bnsp_dask.voxelwise.map_tables import cluster_table, of_whole_set, require_comparison
from bnsp_dask.voxelwise.settings import ANALYSIS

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

_MOST_NAMES, _MOST_LEVELS = 60, 4
_PLOT_OF = {"volume": "slices", "surface": "surfaces", "edges": "term_matrix"}


def slices(result: StoreLike, term: str, variable: str | None = None) -> Figure:
    """Draw a term's significant voxels on slices through the brain.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result of images.
    term : str
        The term to draw.
    variable : 'z_score' or 'effect_mean' or 'pip', default None
        What the colours show. By default the first of these that the term has: ``z_score`` needs
        the test, and ``effect_mean`` a term with one coefficient.

    Returns
    -------
    matplotlib.figure.Figure
        Up to six sagittal slices, then a coronal and an axial one through the peak of the largest
        cluster. They lie over the MNI template if the images' headers say MNI, else over the mask.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> figure = bnsp.plots.slices("bnsp-demo/voxelwise.zarr", "cocaine", "pip")
    >>> figure.axes[-1].get_ylabel()  # the colour bar
    'Inclusion probability'
    """
    return draw_term(_opened_for("slices", result), term, variable)


def surfaces(result: StoreLike, term: str, variable: str | None = None) -> Figure:
    """Draw a term's significant vertices on the meshes.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result of surfaces.
    term : str
        The term to draw.
    variable : 'z_score' or 'effect_mean' or 'pip', default None
        What the colours show, as in `slices`.

    Returns
    -------
    matplotlib.figure.Figure
        Each hemisphere from both sides, inflated if it is folded, and slices of CIFTI's voxels.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import bnsp_dask as bnsp
    >>> people = pd.DataFrame({"participant_id": range(30), "age": range(30, 60)})
    >>> values = np.random.default_rng(0).normal(3, 0.2, (30, 10242))
    >>> values[:, 0] -= 0.05 * people["age"]
    >>> maps = {who: {"left": each} for who, each in enumerate(values)}
    >>> cohort = bnsp.ingest_surfaces(maps, people, "thickness.zarr", mesh="fsaverage5")
    >>> fit = bnsp.fit_voxelwise(cohort, "age", "thinning.zarr")
    >>> bnsp.plots.surfaces(fit, "age").axes[0].get_title()
    'left, lateral'
    """
    return draw_term(_opened_for("surfaces", result), term, variable)


def term_matrix(result: StoreLike, term: str, variable: str | None = None) -> Figure:
    """Draw a term's significant edges as a matrix.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result of connectomes.
    term : str
        The term to draw.
    variable : 'z_score' or 'effect_mean' or 'pip', default None
        What the colours show, as in `slices`.

    Returns
    -------
    matplotlib.figure.Figure
        Regions by regions, in blocks of their lobes or systems if they have any.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> maps = bnsp.fit_voxelwise("bnsp-demo/connectomes.zarr", "memory", "edgewise.zarr")
    >>> bnsp.plots.term_matrix(maps, "memory").axes[-1].get_ylabel()  # the colour bar
    'z-score'
    """
    return draw_term(_opened_for("term_matrix", result), term, variable)


def _opened_for(plot: str, result: StoreLike) -> xr.Dataset:
    """Open a result, and refuse it if its space is drawn by another plot."""
    space = space_of(maps := opened(result, ANALYSIS.kind))
    if (suited := _PLOT_OF.get(space.name, "profiles")) != plot:
        raise BnspError(f"This result is of {space.contents}. For that, use plots.{suited}.")
    return maps


def draw_term(maps: xr.Dataset, term: str, variable: str | None = None) -> Figure:
    """Draw a term's significant points, in a space that has clusters."""
    space: Any = space_of(maps)
    significant = select_maps(maps, "significant", {"term": term}).values
    coefficients = maps["coefficient"].values[maps["term_of"].values == term]
    signed = len(coefficients) == 1
    labels = {
        "z_score": "z-score" if signed else "z-score, over all its columns",
        "effect_mean": f"Effect, in the input's units:\n{short(coefficients[0])}",
        "pip": "Inclusion probability",
    }
    choices = [name for name in labels if name in maps and (signed or name != "effect_mean")]
    if (variable := variable or choices[0]) not in choices:
        raise BnspError(f"{term} can be drawn as {' or '.join(choices)}, not as {variable!r}.")
    which = {"coefficient": coefficients[0]} if variable == "effect_mean" else {"term": term}
    values = np.where(significant, maps[variable].sel(which).values, np.nan)
    if variable != "z_score":
        values = of_whole_set(maps.sel(term=term), values)
    limit = 1 if variable == "pip" else symmetric_limit(values)
    colours = {"cmap": SEQUENTIAL, "vmin": 0, "vmax": limit}
    if signed and variable != "pip":
        colours |= {"cmap": DIVERGING, "vmin": -limit}
    untested = maps["pip"].sel(term=term).isnull().values
    peaks = cluster_table(maps.sel(term=[term]))[list(space.position)].to_numpy()
    figure = draw_map(space, values, labels[variable], colours, peaks, untested)
    figure.suptitle(f"{_title(maps, term)}: {significant.sum():,} significant {space.units}")
    return finished(figure)


def profiles(result: StoreLike, term: str) -> Figure:
    """Draw a term's inclusion probability and effect at each feature of a table.

    If there are many features, names that differ only in a closing number form one tract.

    Parameters
    ----------
    result : path or xarray.Dataset
        A voxelwise result of a table of features.
    term : str
        The term to draw.

    Returns
    -------
    matplotlib.figure.Figure
        A panel of probabilities, and one of effects ± sd for each of up to four coefficients.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import bnsp_dask as bnsp
    >>> people = pd.DataFrame({"participant_id": range(40), "age": range(20, 60)})
    >>> tract = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5))).add_prefix("arcuate_")
    >>> tract["arcuate_2"] += 0.2 * people["age"]
    >>> cohort = bnsp.ingest_table(tract.assign(participant_id=range(40)), people, "tract.zarr")
    >>> fit = bnsp.fit_voxelwise(cohort, "age", "tract-age.zarr")
    >>> bnsp.plots.profiles(fit, "age").get_suptitle()
    'age: 1 significant'
    """
    space: Any = space_of(maps := _opened_for("profiles", result))
    significant = select_maps(maps, "significant", {"term": term}).values
    levels = maps["coefficient"].values[maps["term_of"].values == term]
    shown = levels[:_MOST_LEVELS]
    figure = new_figure(3.2 + 1.8 * len(shown))
    top, *rest = panels(figure, 1 + len(shown), 1, sharex=True)
    own = maps.sel(term=term)
    _dots(top, pip := of_whole_set(own, own["pip"].values), significant)
    shade_unknown(top, np.isnan(pip))
    top.set(ylabel="Inclusion\nprobability", ylim=(-0.05, 1.05))
    for axes, coefficient in zip(rest, shown, strict=True):
        mean, sd = (maps[f"effect_{n}"].sel(coefficient=coefficient).values for n in ("mean", "sd"))
        mean, square = of_whole_set(own, mean), of_whole_set(own, mean**2 + sd**2)
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        axes.axhline(0, color="black", linewidth=0.6)
        axes.vlines(np.arange(len(mean)), mean - sd, mean + sd, color="#BBD7EA", linewidth=1)
        _dots(axes, mean, significant)
        axes.set_ylabel(f"Effect ± sd, in feature units:\n{short(coefficient)}", fontsize=9)
    label_features([top, *rest], space)
    figure.legend(handles=top.lines[:2], loc="outside upper right", ncols=2, frameon=False)
    cut = f"; {len(shown)} of {len(levels)} contrasts" if len(shown) < len(levels) else ""
    figure.suptitle(
        f"{_title(maps, term)}: {significant.sum():,} significant{cut}", x=0.02, ha="left"
    )
    return finished(figure)


def _title(maps: xr.Dataset, term: str) -> str:
    """Name a term. A member of a linked set is drawn with the whole set's probability."""
    linked = "linked_set" in maps and maps["linked_set"].sel(term=term).values != ""
    return f"{short(term)} or a linked term" if linked else short(term)


def _dots(axes: Any, values: Any, significant: Any) -> None:
    size = 5 if len(values) <= 200 else 2
    for chosen, colour, marker, label in (
        (~significant, BLUE, "o", "not significant"),
        (significant, VERMILION, "D", "significant"),
    ):
        axes.plot(np.flatnonzero(chosen), values[chosen], marker, c=colour, ms=size, label=label)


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
