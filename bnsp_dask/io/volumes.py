"""NIfTI volumes, and the grid that they lie on."""

import contextlib
import functools
import gzip
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, named
from bnsp_dask.io.subjects import Source, layer_sources

_NIBABEL_FAULTS = (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError)
MOST_VOXELS = 512**3
_AFFINE_TOLERANCE = 1e-3  # mm; headers round to single precision


class Grid(NamedTuple):
    """An image's shape and place in space, in plain numbers, as attributes store it."""

    shape: list[int]
    affine: list[list[float]]
    space_code: int  # NIfTI's: 1 scanner, 2 aligned, 3 Talairach, 4 MNI

    def matches(self, other: "Grid") -> bool:
        close = np.allclose(self.affine, other.affine, rtol=0, atol=_AFFINE_TOLERANCE)
        return self.shape == other.shape and bool(close)

    def __str__(self) -> str:
        sizes = nib.affines.voxel_sizes(np.array(self.affine))
        return (
            f"{'x'.join(map(str, self.shape))} voxels of {'x'.join(f'{s:g}' for s in sizes)} mm, "
            f"{''.join(map(str, nib.aff2axcodes(np.array(self.affine))))}, "
            f"origin ({', '.join(f'{row[3]:g}' for row in self.affine[:3])})"
        )


class Volume(NamedTuple):
    """A 3D image's values, and their grid."""

    values: NDArray[np.float32]  # NaN where the file has NaN or infinity
    grid: Grid


def image_layers(path: Path, subjects: Sequence[str] | None) -> list[Source] | None:
    """Split a 4D file into a source for each subject, or give None if none are listed."""
    if subjects is None:
        return None
    with _as_fault():
        return layer_sources(path, int(np.prod(nib.load(path).shape[3:])), subjects)


def read_volumes(
    sources: Iterable[Source], grid: Grid | None = None
) -> Iterator[Volume | BnspError]:
    """Read each source's volume, on the grid if one is given, or give its fault."""
    # Kept open, a compressed 4D file is not read again from its start for each volume.
    load = functools.lru_cache(maxsize=1)(functools.partial(nib.load, keep_file_open=True))
    for source in sources:
        try:
            with _as_fault():
                image = source.content if source.layer is None else load(source.content)
            volume = read_volume(image, source.layer)
            yield volume if grid is None else Volume(on_grid(volume, grid), grid)
        except BnspError as fault:
            yield fault


def read_volume(content: Any, layer: int | None = None) -> Volume:
    """Read a path or a nibabel image. A fault's message continues a sentence on the file."""
    with _as_fault():
        image = nib.load(content) if isinstance(content, Path) else content
        if not isinstance(image, SpatialImage) or image.affine is None:
            raise BnspError("is not a volume image with an affine")
        one = np.prod(image.shape[3:]) == 1
        if image.ndim < 3 or not (one or (layer is not None and image.ndim == 4)):
            raise BnspError(
                f"has the shape {image.shape}, but should be one volume, or 4D with "
                f"{named('subjects')}"
            )
        if math.prod(map(int, image.shape[:3])) > MOST_VOXELS:
            raise BnspError(f"has the shape {image.shape}; the limit is {MOST_VOXELS:,} voxels")
        if image.get_data_dtype().kind not in "biuf":
            raise BnspError("does not hold real numbers")
        grid = Grid(list(map(int, image.shape[:3])), image.affine.tolist(), _space_code(image))
        stored = image.dataobj if one else image.dataobj[..., layer]
        values = np.asarray(stored).astype(np.float32).reshape(grid.shape)
    return Volume(np.where(np.isfinite(values), values, np.nan), grid)


def check_compression(path: Path) -> None:
    """Read a .gz file to its checksum, which nibabel stops short of, to find damage."""
    if path.suffix == ".gz":
        with _as_fault(), gzip.open(path) as stream:
            while stream.read(2**22):
                pass


@contextlib.contextmanager
def _as_fault() -> Iterator[None]:
    try:
        yield
    except BnspError:  # a ValueError too
        raise
    except _NIBABEL_FAULTS:
        raise BnspError(
            "cannot be read as a NIfTI image; is it empty, damaged or cut short?"
        ) from None


def on_grid(volume: Volume, grid: Grid) -> NDArray[np.float32]:
    """Flip and swap a volume's axes to match the grid. Any other difference is refused."""
    actual, wanted = (nib.io_orientation(np.array(each.affine)) for each in (volume.grid, grid))
    change = nib.orientations.ornt_transform(actual, wanted)
    values = nib.apply_orientation(volume.values, change)
    affine = volume.grid.affine @ nib.orientations.inv_ornt_aff(change, volume.grid.shape)
    if not grid.matches(Grid(list(values.shape), affine, 0)):
        raise BnspError(f"has {volume.grid}, but should have {grid}")
    return values


def _space_code(image: SpatialImage) -> int:
    """The image's NIfTI space code. Refuses unknown left and right, which nibabel would guess."""
    if np.linalg.matrix_rank(np.nan_to_num(image.affine)) < 4:
        raise BnspError("has an affine that is not a grid")
    if isinstance(image, nib.MGHImage):
        return 2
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


def to_image(values: NDArray[Any], index: tuple[Any, ...], grid: Grid, fill: float) -> Any:
    """Values at voxels as a float32 image, with `fill` elsewhere and in place of NaN."""
    dense = np.full(grid.shape, fill, np.float32)
    dense[index] = np.nan_to_num(values, nan=fill)
    image = nib.Nifti1Image(dense, np.array(grid.affine))
    image.set_sform(image.affine, grid.space_code)
    image.header.set_xyzt_units("mm")
    return image
