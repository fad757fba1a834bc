"""Drawing surfaces: each from both sides, and CIFTI's voxels as slices below."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from nilearn.plotting import plot_surf
from scipy.spatial import ConvexHull, QhullError

from bnsp_dask.arrays import Floats
from bnsp_dask.io.brain_models import surface_name
from bnsp_dask.io.meshes import Mesh
from bnsp_dask.presentation import volume
from bnsp_dask.presentation.canvas import UNKNOWN, new_figure, panels
from bnsp_dask.spaces.surface import Surface

_FOLDED = 1.3  # times the area of its convex hull
_VERTICES_TO_A_STEP = 100  # of inflating: a finer mesh needs more for the same smoothness


def draw_map(
    surface: Surface, values: Any, label: str, colours: Any, peaks: Any, unknown: Any
) -> Figure:
    """Draw the meshes through nilearn or, with no mesh, the values in the vertices' order."""
    surfaces, mesh = surface.first_points, surface.mesh
    heights = [2.6 * len(surfaces)] if surfaces else []
    heights += [4.0] if surface.voxels else []
    figure = new_figure(sum(heights) + 0.7)
    parts = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
    shown, gaps, notes = surface.on_meshes(values, np.nan), surface.on_meshes(unknown, 0), []
    if mesh is not None:
        rows = parts[0].subplots(len(surfaces), 2, squeeze=False, subplot_kw={"projection": "3d"})
        for row, (name, first) in zip(rows, surfaces.items(), strict=True):
            part = mesh.part(first, len(shown[name]))
            inflated = _draw_surface(row, name, part, shown[name], gaps[name] > 0, colours)
        notes += ["Inflated, with the sulci darker."] if inflated else []
    elif surfaces:
        for axes, name in zip(panels(parts[0], len(surfaces), 1), surfaces, strict=True):
            axes.scatter(range(len(shown[name])), shown[name], 4, shown[name], **colours)
            axes.set(xlabel=f"Vertex of {name}", xlim=(0, len(shown[name])))
        notes.append("The cohort has no mesh to draw on.")
    if surface.voxels:
        below, deep = surface.is_voxel, peaks[peaks[:, 1] < 0, 2:] if len(peaks) else peaks
        volume.draw_slices(parts[-1], surface.voxels, values[below], colours, deep, unknown[below])
        notes.append(volume.KEY)
    scale = mpl.cm.ScalarMappable(
        mpl.colors.Normalize(colours["vmin"], colours["vmax"]), colours["cmap"]
    )
    parts[0].colorbar(scale, ax=parts[0].axes, label=label, shrink=0.7, aspect=25)
    notes += ["Pale yellow: not known."] if unknown.any() else []
    figure.supxlabel(" ".join(notes), fontsize=8)
    return figure


def _draw_surface(
    row: Any, name: str, mesh: Mesh, values: Floats, unknown: Any, colours: Any
) -> bool:
    """Draw one surface from its two sides, and say whether it was inflated."""
    points, depth = _inflated(mesh)
    points = points - points[mesh.triangles].mean(axis=(0, 1))  # as some versions of nilearn would
    corners, low, high = values[mesh.triangles], colours["vmin"], colours["vmax"]
    # nilearn leaves a triangle blank if one corner is, which would hide small findings.
    known = np.isfinite(corners).sum(axis=1)
    faces = np.clip(np.nansum(corners, axis=1) / np.where(known, known, np.nan), low, high)
    faces[unknown[mesh.triangles].any(axis=1) & (known == 0)] = low - (high - low)
    cmap = mpl.colormaps.get_cmap(colours["cmap"]).with_extremes(under=UNKNOWN)
    first, second, third = points[mesh.triangles.T]
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    grey = 0.75 - 0.55 * np.abs(normals[:, 0]) + 0.2 * (depth[mesh.triangles].mean(axis=1) > 0)
    apart = np.vstack([first, second, third]), np.arange(3 * len(faces)).reshape(3, -1).T
    # A mesh that lies on its own side of x = 0 is taken to be in RAS.
    side = {"left": -1, "right": 1}.get(surface_name(name), 0)
    side *= bool(
        np.mean(side * mesh.points[:, 0] > 0) > 0.9 and np.abs(mesh.points[:, 0]).min() < 30
    )
    for axes, sign in zip(row, (side or -1, -side or 1), strict=True):
        plot_surf(
            apart,
            np.tile(faces, 3),
            np.tile(grey, 3),
            view=(0, 0 if sign > 0 else 180),
            cmap=cmap,
            vmin=low,
            vmax=high,
            colorbar=False,
            alpha=1,
            axes=axes,
        )
        half = np.ptp(points, axis=0) / 2
        centre = points.min(axis=0) + half
        for axis, middle, reach in zip("xyz", centre, half, strict=True):
            axes.set(**{f"{axis}lim": (middle - reach, middle + reach)})
        axes.set_box_aspect(
            half + 1e-3 * half.max(), zoom=min(1.35, 0.7 * np.linalg.norm(half) / (half[2] + 1e-9))
        )
        axes.set_proj_type("ortho")
        axes.collections[0].set_clip_on(False)  # such axes are square, and a brain is not
        view = ("lateral" if sign == side else "medial") if side else f"from {'-+'[sign > 0]}x"
        axes.set_title(f"{name}, {view}", fontsize=9, y=0.95)
    return bool(depth.any())


def _inflated(mesh: Mesh) -> tuple[Floats, Floats]:
    """Smooth a folded mesh until its sulci show, and give how far outwards each point moved."""
    try:
        is_folded = mesh.areas.sum() > _FOLDED * ConvexHull(mesh.points).area
    except QhullError:  # it is flat
        is_folded = False
    if not is_folded:
        return mesh.points, np.zeros(len(mesh.points))
    touching, points = mesh.touching.astype(float), mesh.points
    counts = np.maximum(touching.sum(axis=1), 1)[:, None]
    for _ in range(len(points) // _VERTICES_TO_A_STEP):
        points = touching @ points / counts
    first, second, third = points[mesh.triangles.T]
    normals, of_triangles = np.zeros(points.shape), np.cross(second - first, third - first)
    np.add.at(normals, mesh.triangles, of_triangles[:, None])
    normals *= np.sign((of_triangles * first).sum())  # whichever way round the triangles run
    depth = ((points - mesh.points) * normals).sum(axis=1) / (
        np.linalg.norm(normals, axis=1) + 1e-12
    )
    return points, depth - np.median(depth)
