"""Voxels of an image grid: their neighbours, and their way back into images."""

import functools
import gzip
from types import MappingProxyType
from typing import Any

import nibabel as nib
import numpy as np
import xarray as xr
from scipy import ndimage, sparse

from bnsp_dask.arrays import Floats, Integers, Mask
from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.atlas import UNLABELLED
from bnsp_dask.io.volumes import Grid, to_image
from bnsp_dask.spaces.queries import RegionQueries, one_map, select_maps
from bnsp_dask.spaces.space import SCALES, MappedSpace, Pooler, Writers
from bnsp_dask.storage.variables import data, label

REACH = 2.01  # of the Gaussian, in sds
MOST_PAIRS = 2e8  # of neighbours


class VolumeQueries(RegionQueries):
    """The queries of images, in a cohort or a result."""

    def at(self, *, x: float, y: float, z: float) -> xr.Dataset:
        """Select the voxel that holds a point.

        Outside the mask, the error names the nearest voxel.

        Parameters
        ----------
        x, y, z : float
            The point, in mm (RAS).

        Returns
        -------
        xarray.Dataset
            Every variable at that voxel, without the dimension ``voxel``.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.open_store("bnsp-demo/voxelwise.zarr")
        >>> maps.bnsp.at(x=-22, y=26, z=14).pip.to_series().idxmax()
        'cocaine'
        """
        return self._dataset.isel(voxel=Volume.of(self._dataset).voxel_at((x, y, z)))

    def to_volume(self, variable: str, **labels: Any) -> xr.DataArray:
        """Put a variable on the images' whole grid, in memory.

        Parameters
        ----------
        variable : str
            Any variable on (..., voxel).
        **labels
            Labels to select on its other dimensions, such as ``term="age"``.

        Returns
        -------
        xarray.DataArray
            On (..., i, j, k), with NaN, 0 or False outside the mask. It has the attribute
            ``affine``, and the coordinates ``x``, ``y`` and ``z`` unless the grid is oblique.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.open_store("bnsp-demo/voxelwise.zarr")
        >>> maps.bnsp.to_volume("pip").dims
        ('term', 'i', 'j', 'k')
        >>> int(maps.bnsp.to_volume("pip", term="age").count()) == maps.sizes["voxel"]
        True
        """
        return Volume.of(self._dataset).dense(select_maps(self._dataset, variable, labels))

    def to_nifti(self, variable: str, *, fill: float | None = None, **labels: Any) -> Any:
        """Make an image of one map.

        Parameters
        ----------
        variable : str
            Any variable on (..., voxel).
        fill : float, default None
            The value outside the mask, and where nothing was fitted. By default the first is 0, or
            1 for q-values and p-values, and the second is NaN.
        **labels
            A label for each of its other dimensions, such as ``term="age"``.

        Returns
        -------
        nibabel.Nifti1Image
            A 3D float32 image on the input's grid.

        Examples
        --------
        >>> import bnsp_dask as bnsp
        >>> maps = bnsp.open_store("bnsp-demo/voxelwise.zarr")
        >>> image = maps.bnsp.to_nifti("qvalue", term="age")
        >>> image.ndim, int(image.dataobj[0, 0, 0])  # a corner, outside the mask
        (3, 1)
        >>> image.to_filename("age-qvalue.nii.gz")
        """
        volume = Volume.of(self._dataset)
        inside, fill = one_map(self._dataset, variable, labels, fill)
        return to_image(inside, tuple(volume.index.T), volume.grid, fill)


class Volume(MappedSpace):
    name, cohort_kind, contents = "volume", "image cohort", "images"
    unit, marker = "voxel", "i"
    coordinates = (
        *(
            label(
                a, "voxel", f"Index {a} of the voxel in the image, from 0; -1 for a vertex", "int32"
            )
            for a in "ijk"
        ),
        *(
            label(a, "voxel", f"Its centre, {a} in mm (RAS), or a vertex's in its mesh", "float64")
            for a in "xyz"
        ),
        label("region", "voxel", f"Atlas region, or {UNLABELLED}", optional=True),
    )
    values = data("value", "subject voxel", "Image value as read; NaN if missing", "float32")
    attribute_names = ("grid",)
    zeros = "by voxel"  # pipelines write it where they have no data
    geometry, position = ("i", "j", "k"), ("x", "y", "z")
    extents = MappingProxyType({"volume_mm3": "mm³"})
    Queries = VolumeQueries

    @property
    def grid(self) -> Grid:
        return Grid(**self.attributes["grid"])

    @functools.cached_property
    def index(self) -> Integers:
        """The voxels' places in the grid, a row each."""
        return np.column_stack([self.labels[axis] for axis in "ijk"])

    @property
    def centres(self) -> Floats:
        """The voxels' centres in mm, a row each."""
        return np.column_stack([self.labels[axis] for axis in "xyz"])

    @property
    def spacing(self) -> float:
        """The side of a cube of a voxel's volume."""
        return round(self.extent(np.arange(1))["volume_mm3"] ** (1 / 3), 6)

    def extent(self, points: Integers) -> dict[str, float]:
        return {"volume_mm3": len(points) * float(abs(np.linalg.det(self.grid.affine)))}

    def describe(self, cohort: xr.Dataset) -> dict[str, str]:
        return {"Voxels": f"{self.size:,}", "Grid": str(self.grid)}

    def in_words(self, position: Any) -> str:
        # A browser would break the line at a plain space or a hyphen.
        text = _written(np.round(position, 1) + 0.0).replace(" ", "\N{NO-BREAK SPACE}")
        return text.replace("-", "\N{MINUS SIGN}") + " mm"

    def connection_in_words(self, connectivity: int) -> str:
        return f"{connectivity}-connected"

    def scales(self, sd: float | None) -> list[float]:
        self._gaussian(sd or self.spacing)
        return [sd] if sd else [self.spacing * scale for scale in SCALES]

    def poolers(self, among: Mask, sd: float | None) -> list[Pooler]:
        """Each wider scale spreads the narrowest one's steps further apart."""
        steps, heights = self._gaussian(sd or self.spacing)
        scales = (1,) if sd else SCALES
        return [Pooler((self._stencil(among, steps * scale, heights),)) for scale in scales]

    def count_neighbours(self, sd: float | None) -> int:
        return len(self._gaussian(sd or self.spacing)[0]) * len(self.scales(sd))

    def adjacency(self, among: Mask, connectivity: int) -> sparse.csr_array:
        touching = ndimage.generate_binary_structure(3, {6: 1, 18: 2, 26: 3}[connectivity])
        return self._stencil(among, np.argwhere(touching) - 1, np.ones(connectivity + 1))

    def _gaussian(self, sd: float) -> tuple[Integers, Floats]:
        """List the steps to a voxel's neighbours, itself included, and the Gaussian at each."""
        axes = np.asarray(self.grid.affine)[:3, :3]
        reach = (REACH * sd * np.linalg.norm(np.linalg.inv(axes), axis=1)).astype(int)
        if np.prod(2.0 * reach + 1) / 2 * max(self.size, 100) > MOST_PAIRS:
            raise BnspError(
                f"Pooling {self.size:,} voxels over an sd of {sd:g} mm needs too much memory. "
                f"Lower {named('smoothing')}, or use a smaller mask."
            )
        steps = np.indices(2 * reach + 1).reshape(3, -1).T - reach
        distances = np.linalg.norm(steps @ axes.T, axis=1) / sd
        return steps[distances < REACH], np.exp(-(distances[distances < REACH] ** 2) / 2)

    def _stencil(self, among: Mask, steps: Integers, heights: Floats) -> sparse.csr_array:
        """Put a height at each step from each of some voxels."""
        margin, index = np.abs(steps).max(axis=0), self.index[among]
        index = index - index.min(axis=0) + margin
        shape = index.max(axis=0) + margin + 1
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        numbers, places = np.full(shape.prod(), -1, np.int32), index @ strides
        numbers[places] = np.arange(len(index))
        neighbours = numbers.take(places[:, None] + steps @ strides)
        inside = neighbours >= 0
        values = np.broadcast_to(heights.astype(np.float32), inside.shape)[inside]
        starts = np.append(0, np.cumsum(np.count_nonzero(inside, axis=1))).astype(np.int32)
        return sparse.csr_array((values, neighbours[inside], starts), shape=(len(index),) * 2)

    def map_writers(self, stem: str) -> Writers:
        def write(values: Floats, fill: float) -> bytes:
            image = to_image(values, tuple(self.index.T), self.grid, fill)
            return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)

        return {f"{stem}.nii.gz": write}

    def voxel_at(self, point: tuple[float, float, float]) -> int:
        """Find the voxel that holds a point in mm."""
        if not np.isfinite(point).all():
            raise BnspError(f"x, y and z must be numbers in mm, not {_written(point)}.")
        wanted = np.floor(nib.affines.apply_affine(np.linalg.inv(self.grid.affine), point) + 0.5)
        if len(found := np.flatnonzero((self.index == wanted).all(axis=1))):
            return int(found[0])
        distances = np.linalg.norm(self.centres - point, axis=1)
        raise BnspError(
            f"{_written(point)} mm is outside the mask. The nearest voxel is at "
            f"{_written(self.centres[distances.argmin()])}, {distances.min():.1f} mm away."
        )

    def dense(self, values: xr.DataArray) -> xr.DataArray:
        """Put values on the whole grid, with NaN, 0 or False outside the mask."""
        grid, values = self.grid, values.transpose(..., "voxel")
        fill = np.nan if values.dtype.kind == "f" else 0
        dense = np.full((*values.shape[:-1], *grid.shape), fill, values.dtype)
        dense[..., *self.index.T] = values.values
        coords: dict[Any, Any] = {
            name: each.variable for name, each in values.coords.items() if "voxel" not in each.dims
        }
        affine = np.array(grid.affine)
        for axis, row in zip("xyz", affine, strict=False):
            # On an oblique grid, a position in mm depends on more than one index.
            if len(along := np.flatnonzero(np.abs(row[:3]) > 1e-6)) == 1:
                positions = row[along[0]] * np.arange(grid.shape[along[0]]) + row[3]
                coords[axis] = ("ijk"[along[0]], positions, {"units": "mm"})
        attrs = values.attrs | {"affine": grid.affine}
        return xr.DataArray(dense, coords, (*values.dims[:-1], *"ijk"), values.name, attrs)


def _written(point: Any) -> str:
    return f"({', '.join(f'{value:g}' for value in point)})"
