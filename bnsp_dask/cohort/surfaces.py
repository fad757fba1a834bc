"""Maps on the cortex into a surface cohort."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from bnsp_dask.arrays import Mask
from bnsp_dask.cohort.intake import Intake, make_intake
from bnsp_dask.cohort.request import INGEST_AGAIN, Files, read_request
from bnsp_dask.cohort.rows import ReadLabels, Rows, digest, fault_of, survey
from bnsp_dask.cohort.scans import join
from bnsp_dask.cohort.settings import SURFACES, Destination, SurfaceSettings
from bnsp_dask.cohort.surface_files import Scan, find_scans, read_scans
from bnsp_dask.cohort.writing import ingest
from bnsp_dask.errors import BnspError, Note, listing, named, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.brain_models import BrainModels
from bnsp_dask.io.meshes import read_meshes
from bnsp_dask.io.subjects import Source, SubjectList, on_this_machine
from bnsp_dask.io.surface_atlas import read_mask, read_regions
from bnsp_dask.io.tables import TableLike
from bnsp_dask.options import documented
from bnsp_dask.spaces import grayordinates, space_of
from bnsp_dask.storage.location import PathLike

logger = logging.getLogger(__name__)

_VOTERS = 5  # the scans that choose a cohort's layout


class _Seen(NamedTuple):
    """What a batch of scans showed."""

    digests: dict[str, str]
    faults: list[str]
    covered: NDArray[np.uint8]  # packed bits: where any of them has a value other than zero


@documented(SURFACES.command)
def ingest_surfaces(
    files: Files | Mapping[str, Any] | None,
    participants: TableLike | Sequence[TableLike],
    out: PathLike,
    *,
    mesh: Any = None,
    mask: Files | None = None,
    atlas: Files | None = None,
    atlas_key: str | int | None = None,
    key: str | int | None = None,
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
    """Read each scan's map of the cortex, joined to the participants table by id, into a cohort.

    In memory, `files` is a dict from id to a CIFTI image, to nilearn's SurfaceImage, or to a dict
    of ``left`` and ``right`` arrays.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    xarray.Dataset
        The cohort, with ``value`` on (subject, voxel), and each point's ``structure`` and
        ``vertex``. Parcels are named in ``feature``.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import bnsp_dask as bnsp
    >>> people = pd.DataFrame({"participant_id": ["01"], "age": [30]})
    >>> maps = {"01": {"left": np.full(10242, 2.5)}}
    >>> bnsp.ingest_surfaces(maps, people, "left.zarr", mesh="fsaverage5").value.shape
    (1, 9502)
    """
    return ingest(SURFACES, locals())


def check(runner: Runner, settings: SurfaceSettings, destination: Destination) -> Intake:
    request = read_request(SURFACES.kind, settings, destination)
    if settings.atlas is None and settings.atlas_key is not None:
        raise BnspError(f"{named('atlas_key')} needs {named('atlas')}.")
    joined = join(request, find_scans(settings, request.people.index))
    stored = None if request.earlier is None else space_of(request.earlier.dataset())
    if stored is None:
        models, form = _usual_layout(joined.sources, settings.key)
    else:
        models = grayordinates.stored_models(stored.labels, stored.attributes)
        form = stored.attributes["surface_format"]
    of_points, others, inside = (_of_parcels if models.parcels else _of_vertices)(models, settings)
    digests, covered = _check_all(runner, joined.sources, settings.key, models)
    of_layout, attributes = grayordinates.as_stored(models, form)
    places = np.flatnonzero(inside & covered if stored is None else inside)
    if stored is not None:
        if settings.mesh is None and (stored.attributes.get("meshed")):
            raise BnspError(f"The cohort has a mesh, so give the same {named('mesh')} again.")
        if len(lost := np.setdiff1d(np.flatnonzero(inside & covered), stored.labels["place"])):
            raise BnspError(
                f"{len(lost):,} {stored.units} with data lie outside the cohort. If its first "
                f"ingest had a {named('mask')} or an {named('atlas')}, give that.{INGEST_AGAIN}"
            )
        places = np.intersect1d(places, stored.labels["place"])
    if not len(places):
        raise BnspError(
            "The files hold only zeros and NaN, outside the medial wall and in the mask."
        )
    labels = {name: values[places] for name, values in of_points.items()} | others | of_layout
    labels["place"] = places
    if stored is not None and not all(
        name in stored.labels and _are_alike(stored.labels[name], values)
        for name, values in labels.items()
    ):
        raise BnspError(
            "A cohort's mesh, mask and atlas are fixed at its first ingest; these differ."
        )
    attributes |= {"key": settings.key}
    if not models.parcels:
        attributes["meshed"] = settings.mesh is not None
    rows = Rows(partial(_read_rows, settings.key), digests)
    return make_intake(runner, request, joined, rows, labels, attributes)


def _are_alike(stored: NDArray[Any], given: NDArray[Any]) -> bool:
    if given.dtype.kind == "f" and stored.shape == given.shape:
        return np.allclose(stored, given, equal_nan=True)
    return np.array_equal(stored, given)


def _usual_layout(sources: list[Source], key: str | None) -> tuple[BrainModels, str]:
    """Find the layout of most of the first few scans, so that an odd first one is blamed."""
    with on_this_machine(sources[:_VOTERS]) as few:
        found = list(zip(few, read_scans(few, key), strict=True))
    if not (scans := [scan for _, scan in found if isinstance(scan, Scan)]):
        faults = (fault_of(source, scan) for source, scan in found if isinstance(scan, BnspError))
        refuse_if_any(faults, "Some files cannot be used:")
    votes = Counter(scan.models.key for scan in scans)
    usual = max(scans, key=lambda scan: votes[scan.models.key])
    return usual.models, usual.format


_Described = tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]], Mask]


def _of_parcels(models: BrainModels, settings: SurfaceSettings) -> _Described:
    if given := [name for name in ("mesh", "mask", "atlas") if getattr(settings, name) is not None]:
        raise BnspError(f"These files hold parcels, so leave out {listing(map(named, given))}.")
    names = np.array(models.parcels, object)
    counts = Counter(models.parcels)
    refuse_if_any((name for name in counts if counts[name] > 1), "Several parcels have one name:")
    return {"feature": names}, {}, np.ones(models.size, bool)


def _of_vertices(models: BrainModels, settings: SurfaceSettings) -> _Described:
    """Give the coordinates of a file's places, those of the meshes, and the places to keep."""
    structure, vertex, index = models.rows[:, 0], models.rows[:, 1], models.rows[:, 2:]
    labels = {"structure": np.array(list(models.structures), object)[structure], "vertex": vertex}
    inside, centres = np.ones(models.size, bool), np.full((models.size, 3), np.nan)
    of_meshes = {}
    if models.grid:
        labels |= dict(zip("ijk", index.T, strict=True))
        centres[vertex < 0] = apply_affine(models.grid.affine, index[vertex < 0])
    if settings.mesh is not None:
        if not models.surfaces:
            raise BnspError(f"These files hold only voxels, so leave out {named('mesh')}.")
        meshes = read_meshes(settings.mesh, models.surfaces)
        labels["area"] = np.full(models.size, np.nan)
        for name, mesh in zip(models.surfaces, meshes, strict=True):
            held = labels["structure"] == name
            centres[held], labels["area"][held] = (
                mesh.points[vertex[held]],
                mesh.areas[vertex[held]],
            )
            if mesh.medial_wall is not None and settings.mask is None:
                inside[held] = ~mesh.medial_wall[vertex[held]]
        firsts = np.cumsum([0, *models.surfaces.values()])
        triangles = [mesh.triangles + first for mesh, first in zip(meshes, firsts, strict=False)]
        of_meshes["mesh_point"] = np.vstack([mesh.points for mesh in meshes])
        of_meshes["mesh_triangle"] = np.vstack(triangles)
    elif models.surfaces:
        note = (
            "With no mesh, vertices have no neighbours, so a fit finds less and forms no clusters."
        )
        logger.warning(Note(f"{note} Give {named('mesh')}."))
    if settings.atlas is not None:
        labels["region"], wall = read_regions(settings.atlas, settings.atlas_key, models)
        inside &= ~wall
    if settings.mask is not None:
        inside &= read_mask(settings.mask, models)
    return labels | dict(zip("xyz", centres.T, strict=True)), of_meshes, inside


def _check_all(
    runner: Runner, sources: list[Source], key: str | None, models: BrainModels
) -> tuple[dict[str, str], Mask]:
    digests, faults, covered = _Seen({}, [], np.packbits(np.zeros(models.size, bool)))
    inspect = partial(_inspect, key, models.key, str(models), models.size)
    for seen in survey(runner, sources, inspect, 16):
        digests |= seen.digests
        faults += seen.faults
        covered |= seen.covered
    refuse_if_any(sorted(faults), "Some files cannot be used:")
    return digests, np.unpackbits(covered, count=models.size).astype(bool)


def _inspect(
    key: str | None, layout: str, in_words: str, size: int, sources: list[Source]
) -> _Seen:
    digests, faults, covered = {}, [], np.zeros(size, bool)
    for source, scan in zip(sources, read_scans(sources, key), strict=True):
        if isinstance(scan, BnspError):
            faults.append(fault_of(source, scan))
        elif scan.models.key != layout:
            others = "other ones, or another order" if str(scan.models) == in_words else in_words
            faults.append(f"{source} has {scan.models}, and the cohort has {others}")
        else:
            digests[source.subject] = digest(scan.values)
            covered |= np.abs(scan.values) > 0
    return _Seen(digests, faults, np.packbits(covered))


def _read_rows(
    key: str | None, sources: Sequence[Source], stored: ReadLabels
) -> Iterator[tuple[str, NDArray[Any]]]:
    places = stored("place")
    for source, scan in zip(sources, read_scans(sources, key), strict=True):
        if isinstance(scan, BnspError):
            raise BnspError(fault_of(source, scan))
        yield digest(scan.values), scan.values[places]
