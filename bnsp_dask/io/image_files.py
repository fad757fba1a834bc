"""Opening an image in NIfTI, MGH, AFNI or MINC, and what its format says of its values and space.

A fault's message continues a sentence on the file.
"""

import contextlib
import gzip
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.brikhead import AFNIImage
from nibabel.filename_parser import splitext_addext
from nibabel.spatialimages import SpatialImage

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError, named
from bnsp_dask.io import afni
from bnsp_dask.io.surfaces import NOT_A_VOLUME, is_surface_name, is_surface_shape

MOST_VOXELS = 512**3
_FORMATS = {
    ".nii": "a NIfTI image",
    **dict.fromkeys((".hdr", ".img"), "a NIfTI or Analyze pair"),
    ".mgh": "a FreeSurfer .mgh image",
    ".mgz": "a FreeSurfer .mgz image",
    **dict.fromkeys((".head", ".brik"), "an AFNI dataset"),
    ".mnc": "a MINC image with regular spacing",
}
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # in NIfTI's units of metres and microns


class ImageFile(NamedTuple):
    """An opened image of one volume or a stack, whose values have not been read."""

    image: SpatialImage
    spatial: list[int]  # its three axes in space
    affine: Floats  # to mm
    space_code: int
    rounding: Floats  # the most that storing scaled integers has moved a value; it broadcasts

    @property
    def shape(self) -> list[int]:
        return [int(self.image.shape[axis]) for axis in self.spatial]

    @property
    def volumes(self) -> int:
        return math.prod(map(int, self.image.shape)) // math.prod(self.shape)

    def require_one_volume(self) -> None:
        if self.volumes > 1:
            raise BnspError(
                f"holds {self.volumes} volumes. If each is a subject's, list their ids, in order, "
                f"in {named('subjects')}; if not, save the one to use as a file of its own"
            )

    def read(self, layer: int, dtype: type[np.floating]) -> Floats:
        """Read a volume, with NaN for infinity, and 0 for what its scaling cannot tell from 0."""
        index = tuple(
            slice(None) if axis in self.spatial else layer if size > 1 else 0
            for axis, size in enumerate(self.image.shape)
        )
        stored = np.asarray(self.image.dataobj[index])
        values = stored.astype(dtype)
        if self.rounding.any():
            values[np.abs(stored) <= np.broadcast_to(self.rounding, self.image.shape)[index]] = 0
        return np.where(np.isfinite(values), values, np.nan)


def open_image(content: Any, keep_open: bool = False) -> ImageFile:
    """Open a path or a nibabel image, and refuse what is not volumes with known left and right."""
    image = _load(content, keep_open) if isinstance(content, Path) else content
    if isinstance(image, nib.Cifti2Image | nib.GiftiImage):
        raise BnspError(NOT_A_VOLUME)
    if not isinstance(image, SpatialImage) or image.affine is None:
        raise BnspError("is not a volume image with an affine")
    spatial, rounding = [0, 1, 2], _rounding(image.dataobj)
    if isinstance(image, nib.Minc1Image) and nib.is_proxy(image.dataobj):
        from bnsp_dask.io.minc import read_layout  # HDF5 is slow to import

        spatial, step = read_layout(image)
        rounding = 0.500001 * step  # zero may lie midway between two steps
    _check_shape(image, spatial)
    if image.get_data_dtype().kind not in "biuf":
        raise BnspError("does not hold real numbers")
    code, affine = _space_code(image), np.array(image.affine, float)
    if isinstance(image.header, nib.Nifti1Header):
        affine[:3] *= _MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    return ImageFile(image, spatial, affine, code, rounding)


@contextlib.contextmanager
def reading_as(kind: str | None) -> Iterator[None]:
    """Turn a library's error on a file into a fault that names its format."""
    try:
        yield
    except (BnspError, MemoryError, ImportError):
        raise
    except Exception:  # each of nibabel's formats has its own errors for a damaged file
        raise BnspError(f"cannot be read as {kind}; is it empty, damaged or cut short?") from None


def reading(content: Any) -> contextlib.AbstractContextManager[None]:
    """The same for a volume, whose format its name tells."""
    return reading_as(_format(content) if isinstance(content, Path) else "an image")


def compression_fault(content: Any) -> BnspError | None:
    """Read an image's gzip stream to its checksum, which nibabel stops short of, to find damage."""
    if not isinstance(content, Path) or (kind := _format(content)) is None:
        return None
    body = {".HEAD": ".BRIK", ".hdr": ".img"}.get(content.suffix)
    path = content if body is None else content.with_suffix(body)
    if body is not None and not path.exists():
        path = content.with_suffix(f"{body}.gz")
    if path.suffix.lower() not in (".gz", ".mgz") or not path.exists():
        return None
    try:
        with gzip.open(path) as stream:
            while stream.read(2**22):
                pass
    except (OSError, EOFError, zlib.error) as error:
        return BnspError(f"cannot be read as {kind}: it is damaged or cut short ({error})")
    return None


def _format(path: Path) -> str | None:
    return _FORMATS.get(splitext_addext(path.name)[1].lower())


def _load(path: Path, keep_open: bool) -> Any:
    if path.name.lower().endswith(".pconn.nii"):
        raise BnspError("is a CIFTI connectome, not a volume. Read it with bnsp ingest connectomes")
    if _format(path) is None:
        if is_surface_name(path.name):
            raise BnspError(NOT_A_VOLUME)
        raise BnspError("is not named as a NIfTI, MGH, AFNI or MINC image; convert it to NIfTI")
    if _format(path) == _FORMATS[".head"]:
        afni.check_dataset(path)
    return nib.load(path, keep_file_open=keep_open)


def _rounding(stored: Any) -> Floats:
    """Half the step of scaled integers, and the error of an intercept in single precision."""
    if not isinstance(stored, ArrayProxy) or stored.dtype.kind not in "iu":
        return np.zeros(())
    if isinstance(stored, nib.brikhead.AFNIArrayProxy):
        return np.zeros(()) if stored.scaling is None else np.abs(stored.scaling) / 2
    if (stored.slope, stored.inter) == (1, 0):
        return np.zeros(())
    return np.array(abs(stored.slope) / 2 + abs(stored.inter) * 2.0**-22)


def _check_shape(image: SpatialImage, spatial: list[int]) -> None:
    shape = tuple(map(int, image.shape))
    sides = tuple((*shape, 1, 1)[axis] for axis in spatial)
    if min(shape) < 1:
        raise BnspError(f"has the shape {shape}, and so no voxels")
    overlay = isinstance(image, nib.MGHImage) and sides[0] > 1 and sides[1:] == (1, 1)
    if overlay or is_surface_shape(sides):
        raise BnspError(NOT_A_VOLUME)
    stacked = [size for axis, size in enumerate(shape) if axis not in spatial and size > 1]
    if len(shape) < 3 or len(stacked) > 1:
        raise BnspError(f"has the shape {shape}, but should be one volume or a stack of them")
    if math.prod(sides) > MOST_VOXELS:
        raise BnspError(f"has the shape {shape}; the limit is {MOST_VOXELS:,} voxels")


def _space_code(image: SpatialImage) -> int:
    """The image's NIfTI space code. Refuses unknown left and right, which nibabel would guess."""
    if np.linalg.matrix_rank(np.nan_to_num(image.affine)) < 4:
        raise BnspError("has an affine that is not a grid")
    if isinstance(image, nib.MGHImage | nib.Minc1Image):
        return 2
    if isinstance(image, AFNIImage):
        return afni.space_code(image)
    header = image.header
    nifti = isinstance(header, nib.Nifti1Header)
    if not nifti or not (header["sform_code"] or header["qform_code"]):
        raise BnspError(
            "does not record left and right. Find out which side is which, and save it as NIfTI "
            "with the true affine: nibabel.Nifti1Image(data, affine).to_filename(...)"
        )
    if header["sform_code"] and header["qform_code"]:
        sform, qform = header.get_sform()[:3, :3], header.get_qform()[:3, :3]
        if np.linalg.det(sform) * np.linalg.det(qform) < 0 or sform[0] @ qform[0] < 0:
            raise BnspError(
                "has a qform and an sform that disagree on left and right. Copy the true one over "
                "the other, with fslorient -copysform2qform or -copyqform2sform"
            )
    return int(header["sform_code"] or header["qform_code"])
