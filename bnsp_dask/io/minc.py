"""The axes and the scaling of a MINC file, which nibabel uses but does not give."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np
from nibabel import Minc1Image, Minc2Image
from nibabel.openers import ImageOpener
from scipy.io import netcdf_file

from bnsp_dask.arrays import Floats


class MincLayout(NamedTuple):
    """Which axes are spatial, and the step between stored values, which may differ by slice."""

    spatial: list[int]
    step: Floats  # broadcasts against the image; zero for floats


def read_layout(image: Minc1Image) -> MincLayout:
    """Read the layout from an image's file: HDF5 for MINC 2, and netCDF for MINC 1."""
    if isinstance(image, Minc2Image):
        with h5py.File(image.get_filename()) as file:
            group = file["minc-2.0/image/0"]
            attributes = dict(group["image"].attrs)
            axes = attributes["dimorder"].decode().split(",")[: image.ndim]
            span = group["image-max"][()] - group["image-min"][()]
    else:
        with ImageOpener(image.get_filename()) as stream, netcdf_file(stream, mmap=False) as file:
            variables = file.variables
            attributes, axes = vars(variables["image"]), variables["image"].dimensions
            span = variables["image-max"].data - variables["image-min"].data
    spatial = [axis for axis, name in enumerate(axes) if name.endswith("space")]
    dtype = image.get_data_dtype()
    if dtype.kind == "f":
        return MincLayout(spatial, np.zeros(()))
    step = np.abs(span) / _levels(attributes, dtype)
    return MincLayout(spatial, step.reshape(step.shape + (1,) * (image.ndim - step.ndim)))


def _levels(attributes: Mapping[str, Any], dtype: np.dtype) -> float:
    """The width of the range of stored integers."""
    limits = np.iinfo(dtype)
    ends = attributes.get("valid_min", limits.min), attributes.get("valid_max", limits.max)
    low, high = map(float, attributes.get("valid_range", ends))
    return abs(high - low)
