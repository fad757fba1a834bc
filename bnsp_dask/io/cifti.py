"""Connectomes in CIFTI. A fault's message continues a sentence on the file."""

from pathlib import Path

import numpy as np
from nibabel.cifti2 import Cifti2Image, ParcelsAxis

from bnsp_dask.errors import BnspError
from bnsp_dask.io.matrices import Matrix, as_texts, labelled


def read_pconn(path: Path) -> Matrix:
    """Read a matrix of parcels by parcels, with their names."""
    try:
        image = Cifti2Image.from_filename(path, mmap=False)
        axes = [image.header.get_axis(axis) for axis in range(image.ndim)]
        of_parcels = len(axes) == 2 and all(isinstance(axis, ParcelsAxis) for axis in axes)
        values = np.asarray(image.dataobj) if of_parcels else None
    except MemoryError:
        raise
    except Exception:  # the header, its XML and the values each have their own errors
        raise BnspError("cannot be read as CIFTI-2; is it empty, damaged or cut short?") from None
    if values is None:
        raise BnspError("is CIFTI, but not a matrix of parcels by parcels")
    return labelled(values, *(as_texts(axis.name) for axis in axes))
