"""What surfaces and parcels share: how a store keeps the layout of the files that were read."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.io.brain_models import BrainModels
from bnsp_dask.io.cifti import as_cifti
from bnsp_dask.io.volumes import Grid
from bnsp_dask.spaces.space import Space, Writers
from bnsp_dask.storage.variables import label

KIND = "surface cohort"
ATTRIBUTES = ("surface_format", "structures", "grid")
PLACE = label("place", "voxel", "Its place among the values of a file, from 0", "int32")
BRAIN_MODEL = label(
    "brain_model",
    "grayordinate model_field",
    "Each vertex and voxel of the CIFTI files: structure number, vertex, i, j, k, or -1",
    "int32",
    optional=True,
)
PARCELS = (
    label("parcel", "parcel", "Each parcel of the CIFTI files"),
    label("parcel_of", "grayordinate", "The place of its parcel", "int32"),
)


def as_stored(models: BrainModels, form: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the coordinates and the attributes that keep the files' layout."""
    labels: dict[str, Any] = {"brain_model": models.rows} if form == "cifti" else {}
    if models.parcels:
        labels |= {"parcel": np.array(models.parcels, object), "parcel_of": models.parcel_of}
    return labels, {
        "surface_format": form,
        "structures": [[name, count] for name, count in models.structures.items()],
        "grid": models.grid and models.grid._asdict(),
    }


def stored_models(labels: Mapping[str, Any], attributes: Mapping[str, Any]) -> BrainModels:
    structures, grid = dict(attributes["structures"]), attributes["grid"]
    if attributes["surface_format"] != "cifti":
        return BrainModels.of_meshes(structures)
    if "brain_model" not in labels:
        raise BnspError(
            "This selection has lost the coordinate brain_model. Use the whole dataset."
        )
    models = BrainModels(structures, labels["brain_model"], grid and Grid(**grid))
    if "parcel" not in labels:
        return models
    return models._replace(parcels=tuple(labels["parcel"]), parcel_of=labels["parcel_of"])


class CiftiSpace(Space):
    """A space whose maps can go back into the CIFTI files that it was read from."""

    @functools.cached_property
    def _axis(self) -> Any:
        return stored_models(self.labels, self.attributes).as_axis()

    def to_cifti(self, values: Floats, name: str, fill: float) -> Any:
        """Lay a map out as a file's, with `fill` where the cohort has no point."""
        if self.attributes["surface_format"] != "cifti":
            raise BnspError("The cohort's files were not CIFTI. Use to_surface.")
        whole = np.full((1, len(self._axis)), fill, np.float32)
        whole[0, self.labels["place"]] = values
        return as_cifti(whole, [name], self._axis)

    def cifti_writers(self, stem: str, ending: str) -> Writers:
        return {stem + ending: lambda values, fill: self.to_cifti(values, stem, fill).to_bytes()}
