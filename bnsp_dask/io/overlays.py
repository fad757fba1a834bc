"""Maps on the cortex: GIFTI, FreeSurfer's overlays, and CIFTI.

A fault's message continues a sentence on the file.
"""

import gzip
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np

from bnsp_dask.arrays import Floats
from bnsp_dask.errors import BnspError, listing, named, suggestion
from bnsp_dask.io import cifti
from bnsp_dask.io.brain_models import BrainModels
from bnsp_dask.io.hemispheres import ANATOMY, SIDES, agreed_side, gifti_entry
from bnsp_dask.io.image_files import reading_as
from bnsp_dask.io.surfaces import is_surface_shape

GIFTI_ENDINGS = (".gii", ".gii.gz")
_IMAGE_ENDINGS = (".mgh", ".mgz", ".nii", ".nii.gz")
_CURVATURE = b"\xff\xff\xff"  # starts FreeSurfer's files like lh.thickness
_A_MESH = "is a mesh, with no values. Give it as"


class Overlay(NamedTuple):
    """A file's maps."""

    values: Floats  # (map, place)
    models: BrainModels
    format: str  # cifti, gifti or freesurfer
    names: Sequence[str] = ()  # of the maps, if they have any
    labels: Sequence[Mapping[int, str]] = ()  # of each map's values, if they are an atlas's

    def number_of(self, key: str | None, option: str) -> int:
        """Find the map that an option names or numbers from 1, or else the only one."""
        count, known = len(self.values), list(self.names)
        if key is None and count > 1:
            names = f" ({listing(known, 4)})" if any(known) else ""
            raise BnspError(f"holds {count} maps{names}. Choose one with {named(option)}")
        if key is None or known.count(key) == 1:
            return known.index(key) if key else 0
        if not (key.isdecimal() and 1 <= int(key) <= count):
            raise BnspError(
                f"has no one map {key!r}, among its {count}. {suggestion(key, known)}".rstrip(". ")
            )
        return int(key) - 1


def is_cifti(path: Path) -> bool:
    return path.name.lower().endswith(cifti.ENDINGS)


def read_overlay(content: Any, side: str | None = None) -> Overlay:
    """Read a file, or maps in memory. `side` is for a file that does not tell its hemisphere."""
    if isinstance(content, nib.Cifti2Image) or (isinstance(content, Path) and is_cifti(content)):
        maps = cifti.read_maps(content)
        labels = maps.labels if any(maps.labels) else ()
        return Overlay(maps.values, maps.models, "cifti", maps.names, labels)
    if not isinstance(content, Path):
        return _from_memory(content)
    anatomy, form = "", "freesurfer"
    if content.name.lower().endswith(GIFTI_ENDINGS):
        with reading_as("GIFTI"):
            image: Any = nib.load(content)
            values, described = _of_gifti(image)
        anatomy, form = gifti_entry(image, ANATOMY), "gifti"
    else:
        with reading_as("a FreeSurfer overlay"):
            values, described = _of_freesurfer(content)
    side = agreed_side(content, anatomy, side)
    return Overlay(values, BrainModels.of_meshes({side: values.shape[1]}), form, **described)


def _of_gifti(image: Any) -> tuple[Floats, dict[str, Any]]:
    intents = {nib.nifti1.intent_codes.label[array.intent] for array in image.darrays}
    if "triangle" in intents:
        raise BnspError(f"{_A_MESH} {named('mesh')}")
    if "node index" in intents:
        raise BnspError("has values at only some vertices. Save it with one for every vertex")
    values = np.vstack([np.atleast_2d(array.data.T) for array in image.darrays])
    described: dict[str, Any] = {}
    if len(values) == len(image.darrays):
        described["names"] = [array.meta.get("Name", "") for array in image.darrays]
    if "label" in intents:
        names = {label.key: getattr(label, "label", "") for label in image.labeltable.labels}
        described["labels"] = [names] * len(values)
    return values, described


def _of_freesurfer(path: Path) -> tuple[Floats, dict[str, Any]]:
    if path.suffix == ".annot":
        values, _, names = nib.freesurfer.read_annot(path)
        return values[None], {"labels": [{-1: ""} | dict(enumerate(map(bytes.decode, names)))]}
    if path.name.lower().endswith(_IMAGE_ENDINGS):
        content = path.read_bytes()
        if path.suffix.lower() in (".gz", ".mgz"):  # to its checksum, which nibabel stops short of
            content = gzip.decompress(content)
        is_mgh = path.suffix.lower() in (".mgh", ".mgz")
        image: Any = nib.MGHImage.from_bytes(content) if is_mgh else nib.load(path)
        if isinstance(image, nib.Cifti2Image):
            raise BnspError("is CIFTI, so its name should end in .dscalar.nii or .pscalar.nii")
        sides = tuple(map(int, (*image.shape, 1, 1)[:3]))
        if sides[1:] != (1, 1) and not is_surface_shape(sides):
            raise BnspError("is a volume. Read it with bnsp ingest images")
        return np.asarray(image.dataobj).reshape(np.prod(sides), -1, order="F").T, {}
    content = path.read_bytes()
    if not content.startswith(_CURVATURE):
        if content.startswith(b"\xff\xff\xfe"):
            raise BnspError(f"{_A_MESH} {named('mesh')}")
        raise BnspError("is not GIFTI, CIFTI or a FreeSurfer overlay")
    # nibabel would read a file that is cut short as one with fewer vertices.
    return np.frombuffer(content, ">f4", int.from_bytes(content[3:7]), 15)[None], {}


def _from_memory(content: Any) -> Overlay:
    """Read nilearn's SurfaceImage, or a dict from left and right to a value for each vertex."""
    parts = getattr(getattr(content, "data", None), "parts", content)
    if not (isinstance(parts, Mapping) and parts and set(parts) <= set(SIDES)):
        raise BnspError("is not a CIFTI image, a SurfaceImage, or a dict of left and right arrays")
    try:
        halves = {s: np.atleast_2d(np.asarray(parts[s], float).T) for s in SIDES if s in parts}
        values = np.hstack(list(halves.values()))
    except (TypeError, ValueError):
        raise BnspError("does not hold a number for each vertex") from None
    models = BrainModels.of_meshes({side: half.shape[1] for side, half in halves.items()})
    return Overlay(values, models, "gifti")


def as_gifti(values: Floats, name: str, side: str) -> bytes:
    """Write one hemisphere's map as Workbench's metric file."""
    array = nib.gifti.GiftiDataArray(values.astype(np.float32), meta={"Name": name})
    meta = nib.gifti.GiftiMetaData({ANATOMY: f"Cortex{side.capitalize()}"})
    return bytes(nib.GiftiImage(meta=meta, darrays=[array]).to_bytes())


def as_mgz(values: Floats) -> bytes:
    image = nib.MGHImage(values.astype(np.float32)[:, None, None], np.eye(4))
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
