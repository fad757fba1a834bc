"""Vertices of meshes and, in CIFTI, the voxels below them. No neighbour is in another structure."""

import functools
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.io.brain_models import surface_name
from bnsp_dask.io.meshes import Mesh
from bnsp_dask.io.overlays import as_gifti, as_mgz
from bnsp_dask.spaces import grayordinates
from bnsp_dask.spaces.space import SCALES, MappedSpace, Pooler, Writers
from bnsp_dask.spaces.surface_queries import SurfaceQueries
from bnsp_dask.spaces.volume import MOST_PAIRS, REACH, Volume
from bnsp_dask.storage.variables import label

# What is smooth already need be sampled only this far apart, in sds of the next pooling.
_APART = 0.75
# On a sheet, a pooling must reach four times as far as in a volume to take in as many points.
_MESH_SCALES = (*SCALES, 8, 16)


class Surface(MappedSpace, grayordinates.CiftiSpace):
    name, cohort_kind, contents = "surface", grayordinates.KIND, "surfaces"
    unit, marker = "vertex", "vertex"
    coordinates = (
        label(
            "structure", "voxel", "left or right, or in CIFTI one like cortex_left or brain_stem"
        ),
        label("vertex", "voxel", "Its number in its mesh, from 0; -1 for a voxel", "int32"),
        grayordinates.PLACE,
        label("area", "voxel", "A vertex's share of its mesh, in mm²", "float64", optional=True),
        *(entry._replace(optional=True) for entry in Volume.coordinates),
        grayordinates.BRAIN_MODEL,
        label("mesh_point", "mesh_vertex axis", "The meshes' points, in mm", "float64", True),
        label("mesh_triangle", "triangle corner", "Their triangles' points", "int32", True),
    )
    values = Volume.values
    attribute_names = (*grayordinates.ATTRIBUTES, "meshed")
    zeros = "by voxel"
    geometry = ("structure", "vertex", *"ijk", "mesh_point", "mesh_triangle")
    position = ("structure", "vertex", *"xyz")
    Queries = SurfaceQueries

    def __init__(self, labels: Mapping[Any, Any], attributes: Mapping[Any, Any]) -> None:
        super().__init__(labels, attributes)
        self.is_voxel: Mask = self.labels["vertex"] < 0
        self.extents = {"area_mm2": "mm²"}
        if self.attributes["grid"]:
            self.unit, self.extents = "grayordinate", {**self.extents, **Volume.extents}

    @property
    def first_points(self) -> dict[str, int]:
        """Where each surface's vertices start among the points of `mesh`."""
        counts = {name: count for name, count in self.attributes["structures"] if count}
        return dict(zip(counts, np.cumsum([0, *counts.values()]).tolist(), strict=False))

    @property
    def mesh(self) -> Mesh | None:
        """All the surfaces' meshes as one, if the cohort was given them."""
        if not self.attributes["meshed"]:
            return None
        if "mesh_point" not in self.labels:
            raise BnspError("This selection has lost the mesh. Use the whole dataset.")
        return Mesh(self.labels["mesh_point"], self.labels["mesh_triangle"])

    @functools.cached_property
    def mesh_places(self) -> Integers:
        """Each vertex's place among the points of `mesh`. A voxel has -1."""
        places = self.labels["vertex"].copy()
        for name, first in self.first_points.items():
            places[self.labels["structure"] == name] += first
        return places

    @functools.cached_property
    def voxels(self) -> Volume | None:
        """The voxels, as a space of their own."""
        if not self.is_voxel.any():
            return None
        some = {name: self.labels[name][self.is_voxel] for name in "ijkxyz" if name in self.labels}
        return Volume(some, self.attributes)

    @functools.cached_property
    def _sides(self) -> sparse.csr_array:
        """The lengths of the triangles' sides, between the space's own points."""
        if (mesh := self.mesh) is None:
            return sparse.csr_array((self.size,) * 2)
        numbers = np.full(len(mesh.points), -1)
        numbers[self.mesh_places[~self.is_voxel]] = np.flatnonzero(~self.is_voxel)
        ends = np.array(mesh.touching.nonzero())
        ends = ends[:, (numbers[ends] >= 0).all(axis=0)]
        lengths = np.linalg.norm(mesh.points[ends[0]] - mesh.points[ends[1]], axis=1)
        return sparse.csr_array((lengths + 1e-9, tuple(numbers[ends])), (self.size,) * 2)

    @functools.cached_property
    def spacing(self) -> float:
        """The usual distance between neighbours in mm, or 0 if there are none."""
        if self._sides.nnz:
            return round(float(np.median(self._sides.data)), 6)
        return self.voxels.spacing if self.voxels else 0.0

    def scales(self, sd: float | None) -> list[float]:
        if not self.spacing:
            return []
        if sd and self.count_neighbours(sd) * self.size > MOST_PAIRS:
            raise BnspError(
                f"Pooling over {sd:g} mm needs too much memory. Lower {named('smoothing')}."
            )
        steps = _MESH_SCALES if self._sides.nnz else SCALES
        return [sd] if sd else [self.spacing * scale for scale in steps]

    def count_neighbours(self, sd: float | None) -> int:
        if not self.spacing:
            return 0
        on_mesh = 4 * (REACH * sd / self.spacing) ** 2 if sd else 16 * len(_MESH_SCALES)
        return int(max(on_mesh, self.voxels.count_neighbours(sd) if self.voxels else 0))

    def poolers(self, among: Mask, sd: float | None) -> list[Pooler]:
        """Each wider scale pools only some vertices, which lie evenly apart."""
        from bnsp_dask.numerics.paths import within_reach  # a query need not wait for numba

        sides = self._sides[among][:, among]
        matrices: list[sparse.csr_array] = []
        graph = sides.indptr.astype(np.int64), sides.indices.astype(np.int64), sides.data
        for scale in self.scales(sd):
            apart = _APART * scale if matrices else 0.0
            points, sources, distances = within_reach(*graph, REACH * scale, apart)
            heights = np.exp(-((distances / scale) ** 2) / 2) * ~self.is_voxel[among][points]
            matrices.append(sparse.csr_array((heights, (points, sources)), sides.shape, np.float32))
        if self.voxels and among[self.is_voxel].any():
            for at, pooler in enumerate(self.voxels.poolers(among[self.is_voxel], sd)):
                matrices[at] += self._within_structures(pooler.steps[0], among)
        return [Pooler((matrix,)) for matrix in matrices]

    def adjacency(self, among: Mask, connectivity: int) -> sparse.csr_array:
        touching = self._sides[among][:, among]
        if self.voxels and among[self.is_voxel].any():
            of_voxels = self.voxels.adjacency(among[self.is_voxel], connectivity)
            touching += self._within_structures(of_voxels, among)
        return touching

    def _within_structures(self, of_voxels: sparse.csr_array, among: Mask) -> sparse.csr_array:
        """Put a matrix of some voxels among the vertices, less what joins two structures."""
        entries, places = of_voxels.tocoo(), np.flatnonzero(self.is_voxel[among])
        structure = pd.factorize(self.labels["structure"][among][places])[0]
        same = structure[entries.row] == structure[entries.col]
        pairs = places[entries.row[same]], places[entries.col[same]]
        return sparse.csr_array((entries.data[same], pairs), (int(among.sum()),) * 2)

    def extent(self, points: Integers) -> dict[str, float]:
        if self.voxels and self.is_voxel[points[0]]:
            return self.voxels.extent(points)
        return {"area_mm2": self.labels["area"][points].sum() if "area" in self.labels else np.nan}

    def describe(self, cohort: xr.Dataset) -> dict[str, str]:
        names, counts = np.unique(self.labels["structure"][~self.is_voxel], return_counts=True)
        mesh = "none, so vertices have no neighbours"
        if self.attributes["meshed"]:
            mesh = f"{np.nansum(self.labels['area']):,.0f} mm², with sides of {self.spacing:.2g} mm"
        vertices = listing(f"{n:,} of {name}" for name, n in zip(names, counts, strict=True))
        return {
            "Vertices": vertices,
            "Mesh": vertices and mesh,
            **(self.voxels.describe(cohort) if self.voxels else {}),
        }

    def in_words(self, position: Any) -> str:
        structure, vertex, *millimetres = position
        if self.voxels and vertex < 0:
            return f"{self.voxels.in_words(np.array(millimetres))} of {structure}"
        return f"vertex\N{NO-BREAK SPACE}{vertex} of {structure}"

    def connection_in_words(self, connectivity: int) -> str:
        return "mesh-connected" + (
            f" or, of voxels, {connectivity}-connected" if self.voxels else ""
        )

    def on_meshes(self, values: Floats, fill: float) -> dict[str, Floats]:
        """Give each surface's values, at every vertex of its mesh."""
        parts = {}
        for name, count in self.attributes["structures"]:
            if count:
                held = self.labels["structure"] == name
                parts[name] = np.full(count, fill, np.float32)
                parts[name][self.labels["vertex"][held]] = values[held]
        return parts

    def map_writers(self, stem: str) -> Writers:
        """Workbench cannot open FreeSurfer's overlays, so those come as GIFTI too."""

        def half(side: str, gifti: bool, values: Floats, fill: float) -> bytes:
            part = self.on_meshes(values, fill)[side]
            return as_gifti(part, stem, side) if gifti else as_mgz(part)

        if (form := self.attributes["surface_format"]) == "cifti":
            return self.cifti_writers(stem, ".dscalar.nii")
        endings = (".func.gii",) if form == "gifti" else (".func.gii", ".mgz")
        return {
            f"hemi-{side[0].upper()}_{stem}{ending}": partial(half, side, ending == ".func.gii")
            for side in self.first_points
            for ending in endings
        }

    def point_at(self, structure: str | None, vertex: int) -> int:
        """Find a vertex among the points. `structure` may be left out if there is one surface."""
        surfaces = list(self.first_points)
        if np.ndim(vertex):
            raise BnspError("Give one vertex. For several, select by the coordinate vertex.")
        if structure is None and len(surfaces) != 1:
            raise BnspError(f"Say whose vertex it is with structure=..., from {listing(surfaces)}.")
        wanted = surface_name(structure or surfaces[0])
        if not (matching := [name for name in surfaces if surface_name(name) == wanted]):
            raise BnspError(f"There is no surface {structure!r}. {suggestion(wanted, surfaces)}")
        held = (self.labels["structure"] == matching[0]) & (self.labels["vertex"] == vertex)
        if not held.any():
            raise BnspError(
                f"Vertex {vertex!r} of {matching[0]} is not in this dataset. Its mesh's are "
                f"numbered 0 to {dict(self.attributes['structures'])[matching[0]] - 1}, less the "
                "medial wall and whatever a mask or a selection leaves out."
            )
        return int(held.argmax())
