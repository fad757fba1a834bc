"""The parcels of CIFTI's parcellated scalars: features that can go back into such a file."""

import numpy as np

from bnsp_dask.spaces import grayordinates
from bnsp_dask.spaces.features import Features
from bnsp_dask.spaces.space import Writers


class Parcels(Features, grayordinates.CiftiSpace):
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

    def map_writers(self, stem: str) -> Writers:
        return self.cifti_writers(stem, ".pscalar.nii")
