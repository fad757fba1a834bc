"""Slices through a voxelwise result's maps."""

from typing import Any

import nibabel as nib
import numpy as np
import xarray as xr
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from bnsp_dask.errors import BnspError
from bnsp_dask.plots import anatomy
from bnsp_dask.plots.anatomy import AXIAL, CORONAL, MNI, SAGITTAL, View
from bnsp_dask.plots.canvas import (
    DIVERGING,
    SEQUENTIAL,
    finished,
    new_figure,
    opened,
    panels,
    short,
    symmetric_limit,
)
from bnsp_dask.results.map_tables import cluster_table
from bnsp_dask.results.volumes import grid_of, millimetres, select_maps, voxel_index
from bnsp_dask.storage.opening import StoreLike

_SAGITTAL_SLICES, _PEAK_SLICES = 6, 3
_PIXELS = 240  # along the longest side
_MASK_COLOUR = ListedColormap(["#BDBDBD"])


def slices(result: StoreLike, term: str, variable: str | None = None) -> Figure:
    """A term's significant voxels: sagittal slices, and two more through the largest cluster.

    `variable` is "z_score", "effect_mean" or "pip". The default is the first that the term has.
    """
    maps = opened(result, "voxelwise result")
    grid_of(maps)
    significant = select_maps(maps, "significant", {"term": term}).values
    coefficients = maps["coefficient"].values[maps["term_of"].values == term]
    signed = len(coefficients) == 1
    labels = {
        "z_score": "z-score" if signed else "z-score, over all levels",
        "effect_mean": f"Effect (image units per unit\nof {short(coefficients[0])})",
        "pip": "Inclusion probability",
    }
    choices = [name for name in labels if name in maps and (signed or name != "effect_mean")]
    if (variable := variable or choices[0]) not in choices:
        raise BnspError(f"{term} can be drawn as {' or '.join(choices)}, not as {variable!r}.")
    which = {"coefficient": coefficients[0]} if variable == "effect_mean" else {"term": term}
    values = np.where(significant, maps[variable].sel(which).values, np.nan)
    limit = 1 if variable == "pip" else symmetric_limit(values)
    colours = {"cmap": SEQUENTIAL, "vmin": 0, "vmax": limit}
    if signed and variable != "pip":
        colours |= {"cmap": DIVERGING, "vmin": -limit}
    peaks = cluster_table(maps.sel(term=[term]))[["x", "y", "z"]].to_numpy(float)[:_PEAK_SLICES]
    figure = montage(maps, values, peaks, labels[variable], colours)
    figure.suptitle(f"{short(term)}: {significant.sum():,} significant voxels")
    return finished(figure)


def montage(maps: xr.Dataset, values: Any, peaks: Any, label: str, colours: Any) -> Figure:
    """`values` are on `voxel`, and NaN where nothing is to be drawn. `peaks` are rows in mm."""
    grid = grid_of(maps)
    centres = millimetres(maps)
    sizes = nib.affines.voxel_sizes(np.array(grid.affine))
    low, high = centres.min(axis=0) - 2 * sizes.max(), centres.max(axis=0) + 2 * sizes.max()
    if in_mni := grid.space_code == MNI:
        low, high = np.minimum(low, (-78, -112, -72)), np.maximum(high, (78, 78, 86))
    mask, dense = np.full((2, *grid.shape), np.nan, np.float32)
    mask[voxel_index(maps)], dense[voxel_index(maps)] = 1, values

    cuts = _cuts(centres, np.isfinite(values), peaks, sizes.min())
    figure = new_figure(4.6)
    all_axes = panels(figure, len(cuts), 4)
    for axes, (view, position) in zip(all_axes, cuts, strict=True):
        points = _plane(view, position, low, high)
        extent = low[view.across], high[view.across], low[view.up], high[view.up]
        placing = {"origin": "lower", "extent": extent, "interpolation": "nearest"}
        if in_mni:
            brain = anatomy.sample(*anatomy.template(), points, order=1)
            if (inside := brain > 0.05).any():  # the outline shows through a map that covers it
                axes.contour(inside, [0.5], colors="#444444", linewidths=0.4, extent=extent)
            brain[~inside] = np.nan
            axes.imshow(brain, cmap="gray", vmin=-0.3, vmax=1.25, **placing)
        else:
            axes.imshow(anatomy.sample(mask, grid.affine, points), cmap=_MASK_COLOUR, **placing)
        image = axes.imshow(anatomy.sample(dense, grid.affine, points), **colours, **placing)
        axes.set_title(_title(view, position, in_mni), fontsize=9)
        anatomy.label_sides(axes, view)
    figure.colorbar(image, ax=all_axes, label=label, shrink=0.7, aspect=25)
    behind = "the MNI template" if in_mni else "the mask"
    figure.supxlabel(
        f"Over {behind}. Sagittal slices run from left to right. "
        "L left, R right, P posterior, A anterior.",
        fontsize=8,
    )
    return figure


def _cuts(centres: Any, drawn: Any, peaks: Any, step: float) -> list[tuple[View, float]]:
    """Sagittal slices go through the peaks, and then spread over what is drawn."""
    pool = centres[drawn] if drawn.any() else centres
    shares = (np.arange(_SAGITTAL_SLICES) + 0.5) / _SAGITTAL_SLICES
    spread = np.quantile(pool[:, 0], shares, method="nearest")
    chosen: list[float] = []
    for x in peaks[:, 0]:
        chosen += [x] if all(abs(x - other) > step / 2 for other in chosen) else []
    while len(chosen) < _SAGITTAL_SLICES:
        gaps = np.abs(spread[:, None] - chosen).min(axis=1, initial=np.inf)
        if gaps.max() <= step / 2:
            break
        chosen.append(spread[gaps.argmax()])
    focus = (
        peaks[0] if len(peaks) else pool[np.square(pool - pool.mean(axis=0)).sum(axis=1).argmin()]
    )
    return [*((SAGITTAL, x) for x in sorted(chosen)), (CORONAL, focus[1]), (AXIAL, focus[2])]


def _plane(view: View, position: float, low: Any, high: Any) -> Any:
    """Pixel centres in mm. Sampling in mm draws any order or tilt of the axes the same way up."""
    counts = np.ceil(_PIXELS * (high - low) / (high - low).max()).astype(int)
    across, up = (
        low[axis] + (np.arange(counts[axis]) + 0.5) * (high - low)[axis] / counts[axis]
        for axis in (view.across, view.up)
    )
    points = np.full((len(up), len(across), 3), position)
    points[..., view.across], points[..., view.up] = np.meshgrid(across, up)
    return points


def _title(view: View, position: float, in_mni: bool) -> str:
    rounded = round(position, 1) + 0.0
    title = f"{'xyz'[view.through]} = {rounded:g} mm"
    # Only a standard space has its midline at zero.
    if in_mni and view == SAGITTAL and rounded:
        title += " (left)" if rounded < 0 else " (right)"
    return title
