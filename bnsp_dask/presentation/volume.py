"""Drawing a volume, as slices."""

from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from bnsp_dask.presentation import anatomy
from bnsp_dask.presentation.anatomy import AXIAL, CORONAL, MNI, SAGITTAL, View
from bnsp_dask.presentation.canvas import (
    UNKNOWN,
    new_figure,
    panels,
)
from bnsp_dask.spaces.volume import Volume

KEY = "Sagittal slices run from left to right. L left, R right, P posterior, A anterior."
_SAGITTAL_SLICES, _PEAK_SLICES = 6, 3
_PIXELS = 240  # along the longest side
_MASK_COLOUR, _GAP_COLOUR = ListedColormap(["#BDBDBD"]), ListedColormap([UNKNOWN])


def draw_map(
    volume: Volume, values: Any, label: str, colours: Any, peaks: Any, unknown: Any
) -> Figure:
    """Draw slices, with a colour bar and a key."""
    figure = new_figure(4.6)
    image = draw_slices(figure, volume, values, colours, peaks, unknown)
    figure.colorbar(image, ax=figure.axes, label=label, shrink=0.7, aspect=25)
    behind = "the MNI template" if volume.grid.space_code == MNI else "the mask"
    figure.supxlabel(
        f"Over {behind}. {KEY}" + (" Pale yellow: not known." if unknown.any() else ""), fontsize=8
    )
    return figure


def draw_slices(
    figure: Any, volume: Volume, values: Any, colours: Any, peaks: Any, unknown: Any
) -> Any:
    """Draw sagittal slices, and two more through the first peak. Returns the last one's image."""
    grid, centres = volume.grid, volume.centres
    sizes = nib.affines.voxel_sizes(np.array(grid.affine))
    low, high = centres.min(axis=0) - 2 * sizes.max(), centres.max(axis=0) + 2 * sizes.max()
    if in_mni := grid.space_code == MNI:
        low, high = np.minimum(low, (-78, -112, -72)), np.maximum(high, (78, 78, 86))
    mask, dense, gaps = np.full((3, *grid.shape), np.nan, np.float32)
    mask[*volume.index.T], dense[*volume.index.T] = 1, values
    gaps[*volume.index[unknown].T] = 1

    cuts = _cuts(centres, np.isfinite(values), peaks[:_PEAK_SLICES].astype(float), sizes.min())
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
        if unknown.any():
            axes.imshow(anatomy.sample(gaps, grid.affine, points), cmap=_GAP_COLOUR, **placing)
        image = axes.imshow(anatomy.sample(dense, grid.affine, points), **colours, **placing)
        axes.set_title(_title(view, position, in_mni), fontsize=9)
        anatomy.label_sides(axes, view)
    return image


def _cuts(centres: Any, drawn: Any, peaks: Any, step: float) -> list[tuple[View, float]]:
    """Choose the slices. Sagittal ones go through the peaks, and then over what is drawn."""
    pool = centres[drawn] if drawn.any() else centres
    shares = (np.arange(_SAGITTAL_SLICES) + 0.5) / _SAGITTAL_SLICES
    candidates = np.quantile(pool[:, 0], shares, method="nearest")
    chosen: list[float] = []
    for x in peaks[:, 0]:
        chosen += [x] if all(abs(x - other) > step / 2 for other in chosen) else []
    while len(chosen) < _SAGITTAL_SLICES:
        gaps = np.abs(candidates[:, None] - chosen).min(axis=1, initial=np.inf)
        if gaps.max() <= step / 2:
            break
        chosen.append(candidates[gaps.argmax()])
    focus = (
        peaks[0] if len(peaks) else pool[np.square(pool - pool.mean(axis=0)).sum(axis=1).argmin()]
    )
    return [*((SAGITTAL, x) for x in sorted(chosen)), (CORONAL, focus[1]), (AXIAL, focus[2])]


def _plane(view: View, position: float, low: Any, high: Any) -> Any:
    """List a slice's pixels in mm, so that any order or tilt of the axes is drawn one way up."""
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
