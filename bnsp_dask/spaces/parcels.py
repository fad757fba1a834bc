"""The parcels of CIFTI's parcellated scalars: features that can go back into such a file."""

import functools
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.io.cifti import as_cifti
from bnsp_dask.spaces import grayordinates
from bnsp_dask.spaces.features import Features
from bnsp_dask.spaces.space import Writers


class Parcels(Features):
    name, cohort_kind, contents = "parcels", grayordinates.KIND, "parcels"
    coordinates = (
        *Features.coordinates,
        grayordinates.PLACE,
        grayordinates.BRAIN_MODEL,
        *grayordinates.PARCELS,
    )
    attribute_names = grayordinates.ATTRIBUTES
    one_unit = True
    zeros = "by voxel"  # as at the vertices that they average
    least_along = np.inf  # numbered parcels do not lie in a row

    @functools.cached_property
    def _axis(self) -> Any:
        return grayordinates.stored_models(self.labels, self.attributes).as_axis()

    def map_writers(self, stem: str) -> Writers:
        def write(values: Floats, fill: float) -> bytes:
            whole = np.full((1, len(self._axis)), fill, np.float32)
            whole[0, self.labels["place"]] = values
            return bytes(as_cifti(whole, [stem], self._axis).to_bytes())

        return {f"{stem}.pscalar.nii": write}
