"""Small meshes and files of the cortex, for tests."""

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ScalarAxis

from tests.cohorts import AFFINE

ROWS, COLUMNS = 24, 12
VERTICES = ROWS * COLUMNS


def sulcus(rows=ROWS, columns=COLUMNS):
    """A sheet of 1 mm squares, folded so that its first and last rows lie 1 mm apart."""
    row, column = np.indices((rows, columns)).reshape(2, -1)
    points = np.column_stack([row >= rows / 2, column, np.abs(row - (rows - 1) / 2)])
    corner = np.flatnonzero((row < rows - 1) & (column < columns - 1))[:, None]
    halves = np.array([[0, 1, columns], [1, columns + 1, columns]])
    return points.astype("f4"), np.vstack([corner + half for half in halves]).astype("i4")


def write_mesh(path, points, triangles, **meta):
    arrays = [
        nib.gifti.GiftiDataArray(points, "pointset", meta=meta),
        nib.gifti.GiftiDataArray(triangles, "triangle"),
    ]
    nib.GiftiImage(darrays=arrays).to_filename(path)
    return path


def write_meshes(folder):
    return [write_mesh(folder / f"{side}.surf.gii", *sulcus()) for side in ("lh", "rh")]


def write_overlay(path, maps, **meta):
    """Write one hemisphere's maps in the format that the name tells."""
    maps = np.atleast_2d(maps).astype("f4")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gii":
        arrays = [nib.gifti.GiftiDataArray(each) for each in maps]
        nib.GiftiImage(meta=nib.gifti.GiftiMetaData(meta), darrays=arrays).to_filename(path)
    elif path.suffix in (".mgh", ".mgz"):
        stack = maps.T[:, None, None]
        nib.MGHImage(stack if len(maps) > 1 else stack[..., 0], np.eye(4)).to_filename(path)
    else:
        nib.freesurfer.write_morph_data(path, maps[0])
    return path


def brain_models():
    """Both hemispheres less their first row, and two structures of voxels that touch."""
    thalamus = np.zeros((8, 4, 4), bool)
    thalamus[:4] = True
    cortex = (
        BrainModelAxis.from_surface(np.arange(COLUMNS, VERTICES), VERTICES, f"Cortex{side}")
        for side in ("Left", "Right")
    )
    left = BrainModelAxis.from_mask(thalamus, "ThalamusLeft", AFFINE)
    return (
        next(cortex)
        + next(cortex)
        + left
        + BrainModelAxis.from_mask(~thalamus, "BrainStem", AFFINE)
    )


def cifti(maps, axis, names=None, labels=None):
    maps = np.atleast_2d(maps).astype("f4")
    names = names or [f"map{n}" for n in range(len(maps))]
    if labels is None:
        return nib.Cifti2Image(maps, (ScalarAxis(names), axis))
    table = {key: (name, (0, 0, 0, 1)) for key, name in enumerate(labels)}
    return nib.Cifti2Image(maps, (LabelAxis(names, table), axis))
