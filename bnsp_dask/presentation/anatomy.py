"""Views of the brain: which way they face, and the MNI template behind them."""

import functools
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from matplotlib.patheffects import withStroke
from scipy import ndimage

MNI = 4  # NIfTI's code for the space


class View(NamedTuple):
    across: int
    up: int
    through: int
    sides: str  # on the picture's left and right


SAGITTAL, CORONAL, AXIAL = View(1, 2, 0, "PA"), View(0, 2, 1, "LR"), View(0, 1, 2, "LR")


@functools.cache
def template() -> tuple[Any, Any]:
    """Load the ICBM152 T1 image that ships with nilearn, from 0 to 1, and its affine."""
    from nilearn.datasets import load_mni152_template  # slow to import

    image = load_mni152_template(resolution=1)
    return image.get_fdata(dtype=np.float32), image.affine


def sample(volume: Any, affine: Any, points: Any, order: int = 0) -> Any:
    """Read the volume at points in mm, which are on (..., 3). It is NaN beyond its grid."""
    index = np.moveaxis(nib.affines.apply_affine(np.linalg.inv(affine), points), -1, 0)
    return ndimage.map_coordinates(volume, index, order=order, mode="grid-constant", cval=np.nan)


def fit_the_template(centres: Any) -> bool:
    """Say whether points could be a human's in MNI space: nearly all in the brain, spanning it."""
    inside = sample(*template(), centres) > 0
    return bool(inside.mean() >= 0.9 and np.ptp(centres, axis=0).max() > 60)


def draw_glass_brain(axes: Any, view: View) -> None:
    volume, affine = template()
    across, up = (
        affine[axis, axis] * np.arange(volume.shape[axis]) + affine[axis, 3]
        for axis in (view.across, view.up)
    )
    depth = ndimage.gaussian_filter((volume > 0).sum(axis=view.through).T.astype(float), 1)
    axes.contourf(across, up, depth, [4, np.inf], colors="#F3F3F3")
    axes.contour(across, up, depth, [4], colors="#777777", linewidths=1)
    # One slice's grey and white matter give the eye some landmarks.
    landmarks = volume.take(volume.shape[view.through] // 2 + 6, axis=view.through).T
    axes.contour(across, up, landmarks, [0.74], colors="#CFCFCF", linewidths=0.6)


def label_sides(axes: Any, view: View) -> None:
    style = {"ha": "center", "va": "top", "weight": "bold", "fontsize": 9}
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for place, side in zip((0.1, 0.9), view.sides, strict=True):
        axes.text(place, 0.97, side, transform=axes.transAxes, path_effects=halo, **style)
    axes.set_aspect("equal")
    axes.set_axis_off()
