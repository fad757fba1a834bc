"""What a file's values on the cortex stand for: vertices, and in CIFTI voxels or parcels too."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from nibabel.cifti2 import BrainModelAxis, ParcelsAxis

from bnsp_dask.arrays import Integers
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.volumes import Grid
from bnsp_dask.storage.metadata import fingerprint

_PREFIX = "CIFTI_STRUCTURE_"
_ALIGNED = 2  # NIfTI's code for a space that is not named, as CIFTI's never is


class BrainModels(NamedTuple):
    """The vertices and voxels of a file, in its order."""

    structures: dict[str, int]  # each one's number of vertices in its mesh, or 0 if it is of voxels
    # A row for each: the structure's place in that list, the vertex, i, j and k, or -1.
    rows: Integers
    grid: Grid | None = None
    # If the file has a value for each parcel, their names, and the place of each row's.
    parcels: tuple[str, ...] = ()
    parcel_of: Integers = np.zeros(0, np.int32)

    @classmethod
    def of_meshes(cls, vertices: Mapping[str, int]) -> Self:
        """Describe values at every vertex of these meshes, one after the other."""
        parts = (_rows(at, np.arange(count)) for at, count in enumerate(vertices.values()))
        return cls(dict(vertices), np.vstack(list(parts)))

    @classmethod
    def of_axis(cls, axis: BrainModelAxis | ParcelsAxis) -> Self:
        grid = None
        if axis.affine is not None:
            grid = Grid(list(map(int, axis.volume_shape)), axis.affine.tolist(), _ALIGNED)
        if isinstance(axis, BrainModelAxis):
            places, names = pd.factorize(axis.name)
            structures = {_plain(name): int(axis.nvertices.get(name, 0)) for name in names}
            rows = np.column_stack([places, axis.vertex, axis.voxel])
            return cls(structures, rows.astype(np.int32), grid)
        names = sorted(axis.nvertices)
        parts = [
            np.vstack(
                [_rows(at, vertices.get(name, ())) for at, name in enumerate(names)]
                + [np.pad(np.reshape(voxels, (-1, 3)), [(0, 0), (2, 0)], constant_values=-1)]
            )
            for voxels, vertices in zip(axis.voxels, axis.vertices, strict=True)
        ]
        return cls(
            {_plain(name): int(axis.nvertices[name]) for name in names},
            np.vstack(parts).astype(np.int32),
            grid,
            tuple(map(str, axis.name)),
            np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts))),
        )

    def as_axis(self) -> BrainModelAxis | ParcelsAxis:
        names = np.array([_PREFIX + name.upper() for name in self.structures], object)
        counts = {name: n for name, n in zip(names, self.structures.values(), strict=True) if n}
        volume = (np.array(self.grid.affine), tuple(self.grid.shape)) if self.grid else (None, None)
        if not self.parcels:
            structure, vertex, index = self.rows[:, 0], self.rows[:, 1], self.rows[:, 2:]
            return BrainModelAxis(names[structure], index, vertex, *volume, counts)
        voxels, vertices = np.empty(len(self.parcels), object), []
        for at in range(len(self.parcels)):
            rows = self.rows[self.parcel_of == at]
            voxels[at], held = rows[rows[:, 1] < 0, 2:], np.unique(rows[rows[:, 1] >= 0, 0])
            vertices.append({names[each]: rows[rows[:, 0] == each, 1] for each in held})
        return ParcelsAxis(self.parcels, voxels, vertices, *volume, counts)

    @property
    def size(self) -> int:
        """The number of values in a map."""
        return len(self.parcels) or len(self.rows)

    @property
    def surfaces(self) -> dict[str, int]:
        return {name: count for name, count in self.structures.items() if count}

    @property
    def key(self) -> str:
        """A digest that is the same for files whose values stand for the same places."""
        affine = self.grid and (np.round(self.grid.affine, 3) + 0.0).tolist()
        places = hashlib.sha256(self.rows.tobytes() + self.parcel_of.tobytes()).hexdigest()
        return fingerprint(list(self.structures.items()), affine, self.parcels, places)

    def __str__(self) -> str:
        if self.parcels:
            return f"{self.size:,} parcels ({listing(self.parcels, 2)})"
        counts = np.bincount(self.rows[self.rows[:, 1] >= 0, 0], minlength=len(self.structures))
        parts = [
            f"{count:,}{'' if count == whole else f' of {whole:,}'} vertices of {name}"
            for (name, whole), count in zip(self.structures.items(), counts, strict=True)
            if whole
        ]
        voxels = self.size - counts.sum()
        return ", ".join([*parts, f"{voxels:,} voxels"] if voxels else parts)

    def places_in(self, other: "BrainModels") -> Integers:
        """Find each of these vertices and voxels among another file's, or -1.

        A fault's message continues a sentence on that file.
        """
        ours = {surface_name(name): count for name, count in self.surfaces.items()}
        for name, count in other.surfaces.items():
            if (wanted := ours.get(surface_name(name), count)) != count:
                raise BnspError(f"has {count:,} vertices of {name}, and the data have {wanted:,}")
        if self.grid and other.grid and not self.grid.matches(other.grid):
            raise BnspError(f"has {other.grid}, and the data have {self.grid}")
        return other._index().get_indexer(self._index())

    def _index(self) -> pd.MultiIndex:
        names = np.array([surface_name(name) if n else "" for name, n in self.structures.items()])
        return pd.MultiIndex.from_arrays([names[self.rows[:, 0]], *self.rows[:, 1:].T])


def surface_name(structure: str) -> str:
    """Name a surface alike in all formats: CIFTI's cortex_left is an overlay's left."""
    return structure.removeprefix("cortex_")


def _plain(name: str) -> str:
    return str(name).removeprefix(_PREFIX).lower()


def _rows(structure: int, vertices: Any) -> Integers:
    rows = np.full((len(vertices), 5), -1, np.int32)
    rows[:, 0], rows[:, 1] = structure, vertices
    return rows
