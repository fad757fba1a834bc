"""Figures of one term's map, in each space."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bnsp_dask.errors import BnspError
from bnsp_dask.presentation.canvas import (
    BLUE,
    DIVERGING,
    SEQUENTIAL,
    VERMILION,
    draw_map,
    finished,
    new_figure,
    panels,
    short,
    symmetric_limit,
)
from bnsp_dask.presentation.features import label_features, shade_unknown
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.queries import select_maps
from bnsp_dask.storage.opening import StoreLike, opened
from bnsp_dask.voxelwise.map_tables import cluster_table, of_whole_set, with_term_dimension
from bnsp_dask.voxelwise.settings import ANALYSIS

_MOST_LEVELS = 4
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
    return with_term_dimension(maps)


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
