"""Volumes, and the grid that they lie on."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from numpy.typing import NDArray

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError
from bnsp_dask.io.image_files import ImageFile, compression_fault, open_image, reading
from bnsp_dask.io.subjects import Source, layer_sources

_AFFINE_TOLERANCE = 1e-3  # mm; headers round to single precision


class Grid(NamedTuple):
    """An image's shape and place in space, in plain numbers, as attributes store it."""

    shape: list[int]
    affine: list[list[float]]
    space_code: int  # NIfTI's: 1 scanner, 2 aligned, 3 Talairach, 4 MNI

    def matches(self, other: "Grid") -> bool:
        finest = nib.affines.voxel_sizes(np.array(self.affine)).min()
        tolerance = min(_AFFINE_TOLERANCE, finest / 100)  # a microscope's voxels are smaller
        close = np.allclose(self.affine, other.affine, rtol=0, atol=tolerance)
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

    values: Floats  # NaN where the file has NaN or infinity
    grid: Grid
    rounding: float = 0.0  # the most that storing scaled integers has moved a value


def image_layers(path: Path, subjects: Sequence[str] | None) -> list[Source] | None:
    """Split a 4D file into a source for each subject, or give None for one volume with no list."""
    try:
        with reading(path):
            image = open_image(path)
        if subjects is not None:
            return layer_sources(path, image.volumes, subjects)
        image.require_one_volume()
    except BnspError as fault:
        raise compression_fault(path) or fault from None
    return None


def read_volumes(
    sources: Iterable[Source], grid: Grid | None = None, checksums: bool = False
) -> Iterator[Volume | BnspError]:
    """Read each source's volume, on the grid if one is given, or give its fault.

    With `checksums`, a compressed file is read to its end; a stack, with its first volume.
    """
    # Kept open, a compressed 4D file is not read again from its start for each volume.
    open_stack = functools.lru_cache(maxsize=1)(functools.partial(open_image, keep_open=True))
    damage = functools.lru_cache(maxsize=1)(compression_fault)
    for source in sources:
        path = None if source.in_memory else source.content
        try:
            with reading(source.content):
                if source.layer is None:
                    image = open_image(source.content)
                    image.require_one_volume()
                else:
                    image = open_stack(source.content)
                volume = _volume(image, source.layer or 0, np.float32)
            if grid is not None:
                volume = volume._replace(values=on_grid(volume, grid), grid=grid)
        except BnspError as fault:
            yield damage(path) or fault  # a damaged header can pass for any other fault
        else:
            yield (damage(path) if checksums and not source.layer else None) or volume


def read_volume(content: Any, dtype: type[np.floating] = np.float32) -> Volume:
    """Read a path or a nibabel image. A fault's message continues a sentence on the file."""
    if damage := compression_fault(content):
        raise damage
    with reading(content):
        image = open_image(content)
        if image.volumes > 1:
            raise BnspError(f"holds {image.volumes} volumes, but should be one")
        return _volume(image, 0, dtype)


def _volume(image: ImageFile, layer: int, dtype: type[np.floating]) -> Volume:
    grid = Grid(image.shape, image.affine.tolist(), image.space_code)
    return Volume(image.read(layer, dtype), grid, float(image.rounding.max()))


def reoriented(volume: Volume, grid: Grid) -> Volume:
    """Flip and swap a volume's axes to run as the grid's do."""
    actual, wanted = (nib.io_orientation(np.array(each.affine)) for each in (volume.grid, grid))
    change = nib.orientations.ornt_transform(actual, wanted)
    values = nib.apply_orientation(volume.values, change)
    affine = volume.grid.affine @ nib.orientations.inv_ornt_aff(change, volume.grid.shape)
    turned = Grid(list(values.shape), affine.tolist(), volume.grid.space_code)
    return volume._replace(values=values, grid=turned)


def on_grid(volume: Volume, grid: Grid) -> Floats:
    """Flip and swap a volume's axes to match the grid. Any other difference is refused."""
    turned = reoriented(volume, grid)
    if not grid.matches(turned.grid):
        raise BnspError(f"has {volume.grid}, but should have {grid}")
    return turned.values


def to_image(values: NDArray[Any], index: tuple[Any, ...], grid: Grid, fill: float) -> Any:
    """Values at voxels as a float32 image, with `fill` elsewhere."""
    dense = np.full(grid.shape, fill, np.float32)
    dense[index] = values
    image = nib.Nifti1Image(dense, np.array(grid.affine))
    image.set_sform(image.affine, grid.space_code)
    image.header.set_xyzt_units("mm")
    return image
