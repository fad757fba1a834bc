"""The queries of surfaces, in a cohort or a result."""

import pkgutil
from typing import Any

import xarray as xr

from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.brain_models import surface_name
from bnsp_dask.spaces.queries import RegionQueries, one_map


class SurfaceQueries(RegionQueries):
    """The queries of surfaces, in a cohort or a result."""

    @property
    def _surface(self) -> Any:
        # By name, since that class imports this one.
        return pkgutil.resolve_name("bnsp_dask.spaces.surface:Surface").of(self._dataset)

    def at(
        self,
        *,
        vertex: int | None = None,
        structure: str | None = None,
        x: float | None = None,
        y: float | None = None,
        z: float | None = None,
    ) -> xr.Dataset:
        """Select a vertex or, in CIFTI, the voxel that holds a point.

        Parameters
        ----------
        vertex : int, default None
            Its number in its mesh, from 0.
        structure : str, default None
            Its hemisphere, left or right, if there are two.
        x, y, z : float, default None
            A point in mm, in place of those.

        Returns
        -------
        xarray.Dataset
            Every variable there, without the dimension ``voxel``.

        Examples
        --------
        >>> import numpy as np
        >>> import pandas as pd
        >>> import bnsp_dask as bnsp
        >>> people = pd.DataFrame({"participant_id": ["01"], "age": [30]})
        >>> maps = {"01": {"left": np.full(10242, 2.5)}}
        >>> cohort = bnsp.ingest_surfaces(maps, people, "left.zarr", mesh="fsaverage5")
        >>> cohort.bnsp.at(vertex=0, structure="left").value.values.tolist()
        [2.5]
        """
        surface = self._surface
        if vertex is not None and (x, y, z) == (None, None, None):
            return self._dataset.isel(voxel=surface.point_at(structure, vertex))
        if vertex is not None or None in (x, y, z) or not surface.voxels:
            raise BnspError("Give a vertex. Only CIFTI's voxels can be found by x, y and z.")
        voxel = surface.voxels.voxel_at((x, y, z))
        return self._dataset.isel(voxel=surface.is_voxel.nonzero()[0][voxel])

    def to_surface(self, variable: str, *, fill: float | None = None, **labels: Any) -> Any:
        """Make nilearn's image of one map on the meshes.

        Parameters
        ----------
        variable : str
            Any variable on (..., voxel).
        fill : float, default None
            The value in the medial wall, and where nothing was fitted. By default the first is 0,
            or 1 for q-values and p-values, and the second is NaN.
        **labels
            A label for each of its other dimensions, such as ``term="age"``.

        Returns
        -------
        nilearn.surface.SurfaceImage
            With the cohort's meshes. CIFTI's voxels are not in it.

        Examples
        --------
        >>> import numpy as np
        >>> import pandas as pd
        >>> import bnsp_dask as bnsp
        >>> people = pd.DataFrame({"participant_id": ["01"], "age": [30]})
        >>> maps = {"01": {"left": np.full(10242, 2.5)}}
        >>> cohort = bnsp.ingest_surfaces(maps, people, "left.zarr", mesh="fsaverage5")
        >>> cohort.bnsp.to_surface("value", subject="01").data.parts["left"].shape
        (10242,)
        """
        from nilearn.surface import InMemoryMesh, SurfaceImage

        surface = self._surface
        if (mesh := surface.mesh) is None:
            raise BnspError(f"The cohort has no mesh. Ingest it with {named('mesh')}.")
        meshes, values = {}, surface.on_meshes(*one_map(self._dataset, variable, labels, fill))
        for name, first in surface.first_points.items():
            meshes[surface_name(name)] = InMemoryMesh(*mesh.part(first, len(values[name]))[:2])
        return SurfaceImage(meshes, {surface_name(name): each for name, each in values.items()})

    def to_cifti(self, variable: str, *, fill: float | None = None, **labels: Any) -> Any:
        """Make dense scalars of one map, if the cohort's files were CIFTI.

        Parameters
        ----------
        variable : str
            Any variable on (..., voxel).
        fill : float, default None
            The value where the cohort has no point, and where nothing was fitted. By default the
            first is 0, or 1 for q-values and p-values, and the second is NaN.
        **labels
            A label for each of its other dimensions, such as ``term="age"``.

        Returns
        -------
        nibabel.Cifti2Image
            One float32 map, with the input's brain models.

        Examples
        --------
        >>> import nibabel as nib
        >>> import numpy as np
        >>> import pandas as pd
        >>> import bnsp_dask as bnsp
        >>> cortex = nib.cifti2.BrainModelAxis.from_surface([0, 2], 3, "CortexLeft")
        >>> image = nib.Cifti2Image(np.array([[2.5, 3]]), (nib.cifti2.ScalarAxis(["mm"]), cortex))
        >>> people = pd.DataFrame({"participant_id": ["01"], "age": [30]})
        >>> cohort = bnsp.ingest_surfaces({"01": image}, people, "cifti.zarr")
        >>> cohort.bnsp.to_cifti("value", subject="01").get_fdata().tolist()
        [[2.5, 3.0]]
        """
        values, fill = one_map(self._dataset, variable, labels, fill)
        return self._surface.to_cifti(values, variable, fill)
