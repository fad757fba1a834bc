"""Reading and writing CIFTI. A fault's message continues a sentence on the file."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from nibabel import Nifti2Header
from nibabel.cifti2 import (
    BrainModelAxis,
    Cifti2Extension,
    Cifti2Image,
    ParcelsAxis,
    ScalarAxis,
    SeriesAxis,
)

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.io.brain_models import BrainModels
from bnsp_dask.io.image_files import reading_as
from bnsp_dask.io.matrices import Matrix, as_texts, labelled

_KINDS = ("dscalar", "pscalar", "dlabel", "plabel", "dtseries", "ptseries", "dconn", "pconn")
ENDINGS = tuple(f".{kind}.nii" for kind in _KINDS)
_EXTENSION = 32  # NIfTI's code for CIFTI's XML


class CiftiMaps(NamedTuple):
    values: Floats  # (map, vertex or voxel or parcel)
    names: list[str]
    models: BrainModels
    labels: list[dict[int, str]]  # of each map's values, in a label file


def _read_parcels(path: Path, rows: type, kind: str) -> tuple[Floats, list[Any]]:
    with reading_as("CIFTI-2"):
        image = Cifti2Image.from_filename(path, mmap=False)
        axes = [image.header.get_axis(axis) for axis in range(image.ndim)]
        if list(map(type, axes)) != [rows, ParcelsAxis]:
            raise BnspError(f"is CIFTI, but not {kind}")
        return np.asarray(image.dataobj), axes


def read_pconn(path: Path) -> Matrix:
    """Read a matrix of parcels by parcels, with their names."""
    values, axes = _read_parcels(path, ParcelsAxis, "a matrix of parcels by parcels")
    return labelled(values, *(as_texts(axis.name) for axis in axes))


def read_ptseries(path: Path) -> tuple[Floats, tuple[str, ...]]:
    """Read time series on (time, parcel), and the parcels' names."""
    values, axes = _read_parcels(path, SeriesAxis, "the time series of parcels")
    return values, as_texts(axes[1].name)


def read_maps(content: Path | Cifti2Image) -> CiftiMaps:
    """Read dense or parcellated scalars, or labels."""
    with reading_as("CIFTI-2"):
        if isinstance(content, Cifti2Image):
            values, xml = np.asarray(content.dataobj), content.header.to_xml()
        else:
            with content.open("rb") as file:
                header = Nifti2Header.from_fileobj(file, check=False)
                values = header.data_from_fileobj(file)[0, 0, 0, 0]
            xml = next(each.content for each in header.extensions if each.code == _EXTENSION)
        axes = ElementTree.fromstring(xml.rstrip(b"\0")).iterfind("Matrix/MatrixIndicesMap")
        by_number = {axis.get("AppliesToMatrixDimension"): axis for axis in axes}
        maps = by_number["0"].findall("NamedMap") if by_number.keys() == {"0", "1"} else []
        if not maps and values.shape[:-1] == (1,):  # the HCP saves a contrast as a series of one
            maps = [by_number["0"]]
        models = _models(ElementTree.tostring(by_number["1"])) if maps else None
        if models is None:
            raise BnspError("is CIFTI, but holds a time series or a connectome, and not maps")
        labels = [
            {int(label.attrib["Key"]): label.text or "" for label in each.iter("Label")}
            for each in maps
        ]
        names = [each.findtext("MapName", "").strip() for each in maps]
        return CiftiMaps(values.reshape(len(maps), models.size), names, models, labels)


@functools.lru_cache(maxsize=4)
def _models(axis_xml: bytes) -> BrainModels | None:
    """Parse an axis. That takes far longer than reading a map, and a cohort's files share one."""
    xml = b'<CIFTI Version="2"><Matrix>%s</Matrix></CIFTI>' % axis_xml
    axis = Cifti2Extension(_EXTENSION, xml).get_content().get_axis(1)
    return BrainModels.of_axis(axis) if isinstance(axis, BrainModelAxis | ParcelsAxis) else None


def as_cifti(values: Floats, names: Sequence[str], axis: Any) -> Cifti2Image:
    """Make dense or parcellated scalars from values on (map, place)."""
    image = Cifti2Image(values.astype(np.float32), (ScalarAxis(list(names)), axis))
    intent = "ConnDenseScalar" if isinstance(axis, BrainModelAxis) else "ConnParcelScalr"
    image.nifti_header.set_intent(intent, name=intent)
    return image
