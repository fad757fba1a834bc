"""Images into an image cohort."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from nibabel.affines import apply_affine
from nibabel.spatialimages import SpatialImage
from numpy.typing import NDArray

from bnsp_dask.arrays import Mask
from bnsp_dask.cohort.intake import Intake, make_intake
from bnsp_dask.cohort.request import INGEST_AGAIN, Files, given_sources, read_request
from bnsp_dask.cohort.rows import ReadLabels, Rows, digest, fault_of, survey
from bnsp_dask.cohort.scans import Joined, join
from bnsp_dask.cohort.settings import (
    IMAGES,
    Destination,
    ImageSettings,
)
from bnsp_dask.cohort.writing import ingest
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.atlas import read_region_names, regions_at
from bnsp_dask.io.masks import voxels_inside
from bnsp_dask.io.paths import find_file
from bnsp_dask.io.subjects import Source, SubjectList, find_sources, on_this_machine
from bnsp_dask.io.tables import TableLike
from bnsp_dask.io.volumes import Grid, Volume, image_layers, read_volume, read_volumes
from bnsp_dask.options import documented
from bnsp_dask.storage.location import PathLike

logger = logging.getLogger(__name__)

_VOTERS = 5  # the images that choose a cohort's grid
Image: TypeAlias = PathLike | SpatialImage


class _Seen(NamedTuple):
    """What a batch of images showed."""

    digests: dict[str, str]
    faults: list[str]
    blank: list[str]
    covered: NDArray[np.uint8]  # packed bits: where any of them has a value other than zero


@documented(IMAGES.command)
def ingest_images(
    files: Files | Mapping[str, SpatialImage] | None,
    participants: TableLike | Sequence[TableLike],
    out: PathLike,
    *,
    mask: Image | None = None,
    mask_threshold: float | None = None,
    atlas: Image | None = None,
    atlas_labels: TableLike | None = None,
    subjects: SubjectList | None = None,
    file_column: str | None = None,
    id_column: str | Sequence[str] = (),
    missing: str | float | Sequence[str | float] = (),
    columns: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    genotypes: PathLike | None = None,
    variants: str | Sequence[str] = (),
    coding: str = "additive",
    append: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: PathLike | None = None,
) -> xr.Dataset:
    """Read an image for each scan, joined to the participants table by id, into a cohort.

    In memory, `files` is a dict from id, such as sub-01 or sub-01_ses-2, to nibabel image.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The cohort, with ``value`` on (subject, voxel), and each voxel's ``x``, ``y`` and ``z``.

    Examples
    --------
    >>> import bnsp_dask as bnsp
    >>> cohort = bnsp.ingest_images(
    ...     "bnsp-demo/data/*_fa.nii.gz",
    ...     "bnsp-demo/data/participants.tsv",
    ...     "images.zarr",
    ...     mask="bnsp-demo/data/mask.nii.gz",
    ... )
    >>> cohort.sizes["subject"]
    120
    """
    return ingest(IMAGES, locals())


def check(runner: Runner, settings: ImageSettings, destination: Destination) -> Intake:
    request = read_request(IMAGES.kind, settings, destination)
    mask, atlas, atlas_labels = settings.mask, settings.atlas, settings.atlas_labels
    if atlas is None and atlas_labels is not None:
        raise BnspError(f"{named('atlas_labels')} needs {named('atlas')}.")
    if mask is None and settings.mask_threshold is not None:
        raise BnspError(f"{named('mask_threshold')} needs {named('mask')}.")
    sources, earlier = (
        given_sources(settings, request.people.index),
        None if request.earlier is None else request.earlier.dataset(),
    )
    if sources is None:
        sources = find_sources(
            settings.files, request.people.index, settings.subjects, image_layers
        )
    joined = join(request, sources)
    grid = _usual_grid(joined.sources) if earlier is None else _grid_to_keep(earlier, joined)
    inside = None
    if mask is not None:
        inside = voxels_inside(_read_named("The mask", mask), settings.mask_threshold, grid)
    # Single precision would merge labels past 2^24.
    atlas_volume = None if atlas is None else _read_named("The atlas", atlas, np.float64)
    region_names = None if atlas_labels is None else read_region_names(atlas_labels)

    digests, covered = _check_all(runner, joined.sources, grid)
    index = np.argwhere(covered if inside is None else inside)
    if earlier is not None and inside is None:
        index = np.column_stack([earlier[axis] for axis in "ijk"])
        if not earlier.attrs.get("masked") and (lost := covered.sum() - covered[*index.T].sum()):
            raise BnspError(
                f"{lost:,} voxels with data lie outside the cohort, whose first ingest chose its "
                f"voxels. If it had a {named('mask')}, give that.{INGEST_AGAIN}"
            )
    if not covered[*index.T].any():
        raise BnspError("The images hold only zeros and NaN inside the mask.")
    millimetres = apply_affine(grid.affine, index)
    labels = dict(zip("ijkxyz", [*index.T, *millimetres.T], strict=True))
    if atlas_volume is not None:
        labels["region"] = regions_at(atlas_volume, region_names, millimetres)
    if earlier is not None and not all(
        name in earlier and np.array_equal(earlier[name], values) for name, values in labels.items()
    ):
        raise BnspError("A cohort's mask and atlas are fixed at its first ingest; these differ.")
    rows = Rows(partial(_read_rows, grid), digests)
    return make_intake(
        runner, request, joined, rows, labels, {"grid": grid._asdict(), "masked": mask is not None}
    )


def _usual_grid(sources: list[Source]) -> Grid:
    """Find the grid of most of the first few images, so that an odd first one is blamed."""
    few = (
        sources[:_VOTERS]
        if sources[0].layer is None
        else [min(sources, key=lambda source: source.layer or 0)]
    )
    with on_this_machine(few) as local:
        found = list(zip(local, read_volumes(local), strict=True))
    grids = [volume.grid for _, volume in found if isinstance(volume, Volume)]
    if not grids:
        faults = (
            fault_of(source, volume) for source, volume in found if isinstance(volume, BnspError)
        )
        refuse_if_any(faults, "Some images cannot be used:")
    return max(grids, key=lambda grid: sum(map(grid.matches, grids)))


def _grid_to_keep(cohort: xr.Dataset, joined: Joined) -> Grid:
    """Give a cohort's grid, unless new images would lead one ingest of all to another."""
    grid, stored = Grid(**cohort.attrs["grid"]), joined.stored
    known = set(stored)
    new = {source.subject: source for source in joined.sources if source.subject not in known}
    first = sorted([*stored, *new])[:_VOTERS]
    with on_this_machine([new[who] for who in first if who in new]) as local:
        read = dict(zip((each.subject for each in local), read_volumes(local), strict=True))
    grids = [getattr(read.get(who), "grid", grid) for who in first]
    usual = max(grids, key=lambda each: sum(map(each.matches, grids)))
    if not (usual.matches(grid) and usual.space_code == grid.space_code):
        raise BnspError(
            f"The first images now have {usual}, in space {usual.space_code}, but should have "
            f"{grid}, in space {grid.space_code}, as the cohort does."
        )
    return grid


def _read_named(role: str, image: Image, dtype: type[np.floating] = np.float32) -> Volume:
    on_disk = isinstance(image, str | os.PathLike)
    name, content = (f"{role} {image}", find_file(image)) if on_disk else (role, image)
    try:
        return read_volume(content, dtype)
    except BnspError as error:
        raise BnspError(f"{name} {error.marked}.") from None


def _has_value(values: NDArray[Any]) -> Mask:
    return np.abs(values) > 0


def _check_all(runner: Runner, sources: list[Source], grid: Grid) -> tuple[dict[str, str], Mask]:
    digests, faults, blank, covered = _Seen({}, [], [], np.packbits(np.zeros(grid.shape, bool)))
    for seen in survey(runner, sources, partial(_inspect, grid), 8):
        digests |= seen.digests
        faults += seen.faults
        blank += seen.blank
        covered |= seen.covered
    refuse_if_any(sorted(faults), "Some images cannot be used:")
    if blank:
        logger.warning("These images hold only zeros and NaN: %s.", listing(sorted(blank)))
    dense = np.unpackbits(covered, count=int(np.prod(grid.shape))).reshape(grid.shape)
    return digests, dense.astype(bool)


def _inspect(grid: Grid, sources: list[Source]) -> _Seen:
    digests, faults, blank, covered = {}, [], [], np.zeros(grid.shape, bool)
    for source, volume in zip(sources, read_volumes(sources, grid, checksums=True), strict=True):
        if isinstance(volume, BnspError):
            faults.append(fault_of(source, volume))
            continue
        digests[source.subject], valued = digest(volume.values), _has_value(volume.values)
        blank += [] if valued.any() else [source.subject]
        covered |= valued
    return _Seen(digests, faults, blank, np.packbits(covered))


def _read_rows(
    grid: Grid, sources: Sequence[Source], stored: ReadLabels
) -> Iterator[tuple[str, NDArray[Any]]]:
    index = tuple(stored(axis) for axis in "ijk")
    for source, volume in zip(sources, read_volumes(sources, grid), strict=True):
        if isinstance(volume, BnspError):
            raise BnspError(fault_of(source, volume))
        yield digest(volume.values), volume.values[index]
