"""Images into an image cohort."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from nibabel.affines import apply_affine
from nibabel.spatialimages import SpatialImage
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.ingest.cohort import digest, fault_of, survey, write_cohort
from bnsp_dask.io.atlas import read_region_names, regions_at
from bnsp_dask.io.subjects import (
    Source,
    as_sources,
    find_files,
    join,
    name_files,
    read_participants_table,
)
from bnsp_dask.io.tables import TableLike
from bnsp_dask.io.volumes import Grid, Volume, on_grid, read_volume
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import open_store


class _Seen(NamedTuple):
    """What a batch of images showed."""

    digests: list[str]
    faults: list[str]
    covered: NDArray[np.uint8]  # packed bits: where any of them has a value other than zero


def ingest_images(
    files: PathLike | Iterable[PathLike] | Mapping[str, SpatialImage],
    participants: TableLike,
    out: PathLike,
    *,
    mask: PathLike | SpatialImage | None = None,
    atlas: PathLike | SpatialImage | None = None,
    atlas_labels: TableLike | None = None,
    categorical: str | Sequence[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Join one image per subject to the participants table by id, and return the cohort.

    `files` is a path, a pattern or a list of them, or a dict from id to nibabel image. The rest
    are the options of `bnsp ingest images`.
    """
    table = read_participants_table(participants, categorical)
    if isinstance(files, Mapping):
        joined = join(as_sources(files), table)
    else:
        joined = join(name_files(find_files(files), table), table)
    grid = _usual_grid(joined.sources)
    inside = None if mask is None else _read_mask(mask, grid)
    if atlas is None and atlas_labels is not None:
        raise BnspError("--atlas-labels needs --atlas.")
    atlas_volume = None if atlas is None else _read_named("The atlas", atlas, lambda volume: volume)
    region_names = None if atlas_labels is None else read_region_names(atlas_labels)

    with Runner(workers, scheduler) as runner:
        digests, covered = _check_all(runner, joined.sources, grid)
        inside = covered if inside is None else inside
        if not (inside & covered).any():
            raise BnspError("The images hold only zeros and NaN inside the mask.")
        index = np.argwhere(inside)
        millimetres = apply_affine(grid.affine, index)
        labels = dict(zip("ijkxyz", [*index.T, *millimetres.T], strict=True))
        if atlas_volume is not None:
            labels["region"] = regions_at(atlas_volume, region_names, millimetres)
        write_cohort(
            runner,
            Location.of(out),
            "image cohort",
            joined,
            digests=digests,
            labels=labels,
            read_rows=functools.partial(_read_rows, grid),
            attributes={"grid": grid._asdict()},
            overwrite=overwrite,
        )
    return open_store(out)


def _usual_grid(sources: list[Source]) -> Grid:
    """The grid of most of the first few images, so that an odd first one is the one blamed."""
    volumes, faults = [], []
    for source in sources[:5]:
        try:
            volumes.append(read_volume(source.content))
        except BnspError as error:
            faults.append(fault_of(source, error))
    if not volumes:
        refuse_if_any(faults, "Some images cannot be used:")
    grids = [volume.grid for volume in volumes]
    return max(grids, key=lambda grid: sum(map(grid.matches, grids)))


def _read_named(role: str, image: PathLike | SpatialImage, use: Callable[[Volume], Any]) -> Any:
    on_disk = isinstance(image, str | os.PathLike)
    name, content = (f"{role} {image}", find_files(image)[0]) if on_disk else (role, image)
    try:
        return use(read_volume(content))
    except BnspError as error:
        raise BnspError(f"{name} {error}.") from None


def _read_mask(mask: PathLike | SpatialImage, grid: Grid) -> NDArray[np.bool_]:
    inside = _read_named("The mask", mask, lambda volume: _has_value(on_grid(volume, grid)))
    if not inside.any():
        raise BnspError("The mask is empty.")
    return inside


def _has_value(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.abs(values) > 0


def _check_all(
    runner: Runner, sources: list[Source], grid: Grid
) -> tuple[list[str], NDArray[np.bool_]]:
    digests, faults = {}, []
    covered = np.packbits(np.zeros(grid.shape, bool))
    for number, seen in survey(runner, sources, functools.partial(_inspect, grid), 8):
        digests[number] = seen.digests
        faults += seen.faults
        covered |= seen.covered
    refuse_if_any(sorted(faults), "Some images cannot be used:")
    dense = np.unpackbits(covered, count=int(np.prod(grid.shape))).reshape(grid.shape)
    return [each for number in sorted(digests) for each in digests[number]], dense.astype(bool)


def _inspect(grid: Grid, sources: list[Source]) -> _Seen:
    digests, faults, covered = [], [], np.zeros(grid.shape, bool)
    for source in sources:
        try:
            values = on_grid(read_volume(source.content), grid)
            digests.append(digest(values))
            covered |= _has_value(values)
        except BnspError as error:
            faults.append(fault_of(source, error))
    return _Seen(digests, faults, np.packbits(covered))


def _read_rows(
    grid: Grid, sources: Sequence[Source], draft: Draft
) -> Iterator[tuple[str, NDArray[Any]]]:
    index = tuple(np.asarray(draft.array(axis)[:]) for axis in "ijk")
    for source in sources:
        values = on_grid(read_volume(source.content), grid)
        yield digest(values), values[index]
