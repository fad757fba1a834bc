"""The triangle meshes that surface data lie on."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.io.brain_models import surface_name
from bnsp_dask.io.hemispheres import ANATOMY, SIDES, agreed_side, gifti_entry
from bnsp_dask.io.image_files import reading_as
from bnsp_dask.io.overlays import GIFTI_ENDINGS
from bnsp_dask.io.paths import find_files

FSAVERAGE5 = "fsaverage5"
_DISTORTED = re.compile(r"(?i)(?<![a-z])(sphere|spherical|(very)?infl(ated)?|flat)(?![a-z])")


class Mesh(NamedTuple):
    points: Floats  # (vertex, axis), in mm
    triangles: Integers  # (triangle, corner)
    medial_wall: Mask | None = None  # if it is known

    def part(self, first: int, count: int) -> "Mesh":
        """Take one surface's points from several surfaces', with its triangles."""
        triangles = self.triangles - first
        held = (triangles[:, 0] >= 0) & (triangles[:, 0] < count)
        return Mesh(self.points[first : first + count], triangles[held])

    @property
    def areas(self) -> Floats:
        """Each vertex's share of the surface, in mm²: a third of its triangles."""
        first, second, third = self.points[self.triangles.T]
        whole = np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2
        thirds = np.bincount(self.triangles.ravel(), np.repeat(whole / 3, 3), len(self.points))
        return thirds.astype(float)

    @property
    def touching(self) -> sparse.csr_array:
        """The matrix that is true where a side of a triangle joins two vertices."""
        ends = self.triangles.ravel(), np.roll(self.triangles, 1, axis=1).ravel()
        one_way = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (len(self.points),) * 2)
        return one_way + one_way.T


def listed_files(given: Any) -> list[Path]:
    """Find the files of an option that takes one, LEFT,RIGHT, or a list."""
    entries = [given] if isinstance(given, str | os.PathLike) else given
    return find_files(
        part
        for entry in entries
        for part in ([entry] if Path(entry).exists() else str(entry).split(","))
    )


def by_position(files: list[Path], surfaces: Mapping[str, int]) -> list[str | None]:
    """Give the sides that files which tell none are taken for: left and then right."""
    sides = [side for side in SIDES if side in map(surface_name, surfaces)]
    return [*sides] if len(sides) == len(files) else [None] * len(files)


def read_meshes(given: Any, surfaces: Mapping[str, int]) -> list[Mesh]:
    """Read a mesh for each of the data's surfaces, whose numbers of vertices it must have."""
    if isinstance(parts := getattr(given, "parts", None), Mapping):  # nilearn's PolyMesh
        found = {side: _checked(each.coordinates, each.faces) for side, each in parts.items()}
    elif given in (FSAVERAGE5, [FSAVERAGE5]):
        found = {side: _fsaverage5(side) for side in SIDES}
    else:
        files, found = listed_files(given), {}
        for path, presumed in zip(files, by_position(files, surfaces), strict=True):
            try:
                side, mesh = _read_mesh(path, presumed)
                if found.setdefault(side, mesh) is not mesh:
                    raise BnspError(f"is a second one of the {side} hemisphere")
            except BnspError as error:
                raise BnspError(f"The mesh {path} {error.marked}.") from None
    if lacking := [name for name in surfaces if surface_name(name) not in found]:
        raise BnspError(f"{named('mesh')} has no mesh for the data's {listing(lacking)}.")
    for name, count in surfaces.items():
        if (held := len(found[surface_name(name)].points)) != count:
            raise BnspError(f"The mesh of {name} has {held:,} vertices, and the data {count:,}.")
    return [found[surface_name(name)] for name in surfaces]


def _read_mesh(path: Path, presumed: str | None) -> tuple[str, Mesh]:
    anatomy = shape = ""
    with reading_as("a mesh in GIFTI or FreeSurfer's format"):
        if path.name.lower().endswith(GIFTI_ENDINGS):
            image: Any = nib.load(path)
            anatomy, shape = gifti_entry(image, ANATOMY), gifti_entry(image, "GeometricType")
            mesh = _checked(*image.agg_data(("pointset", "triangle")))
        else:
            mesh = _checked(*nib.freesurfer.read_geometry(path))
    if _DISTORTED.search(f"{path.name} {shape}"):
        raise BnspError(
            "is inflated, spherical or flat, so its distances and areas are not the brain's. "
            "Give the midthickness, white or pial surface"
        )
    return agreed_side(path, anatomy, presumed), mesh


def _checked(points: Any, triangles: Any) -> Mesh:
    mesh = Mesh(np.asarray(points, float), np.asarray(triangles, np.int32))
    if not (mesh.points.shape[1:] == mesh.triangles.shape[1:] == (3,) and mesh.triangles.size):
        raise BnspError("holds no triangles")
    within = 0 <= mesh.triangles.min() <= mesh.triangles.max() < len(mesh.points)
    if not (within and np.isfinite(mesh.points).all() and mesh.areas.any()):
        raise BnspError("has triangles whose corners are no points")
    return mesh


def _fsaverage5(side: str) -> Mesh:
    """Make the midthickness surface from those that come with nilearn."""
    from nilearn.datasets import load_fsaverage

    meshes = load_fsaverage(FSAVERAGE5)
    white, pial, flat = (meshes[name].parts[side] for name in ("white_matter", "pial", "flat"))
    mesh = _checked((white.coordinates.astype(float) + pial.coordinates) / 2, white.faces)
    # The flat map lacks the medial wall, and thin cuts, which do not survive an erosion.
    cut, touching = ~np.isin(np.arange(len(mesh.points)), flat.faces), mesh.touching
    return mesh._replace(medial_wall=touching @ (cut & ~(touching @ ~cut)))
