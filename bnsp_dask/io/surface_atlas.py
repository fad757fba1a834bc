"""Atlases and masks on the cortex, matched to the data's vertices and voxels."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bnsp_dask.arrays import Mask
from bnsp_dask.errors import BnspError
from bnsp_dask.io.atlas import UNLABELLED
from bnsp_dask.io.brain_models import BrainModels, surface_name
from bnsp_dask.io.hemispheres import side_in_name
from bnsp_dask.io.image_files import reading_as
from bnsp_dask.io.meshes import by_position, listed_files
from bnsp_dask.io.overlays import Overlay, read_overlay

_WALL = re.compile(r"(?i).*medial[\W_]?wall.*|([lr]h?[\W_])?corpuscallosum")
_UNKNOWN = re.compile(r"(?i)([lr]h?[\W_])?unknown")
_MOST_WALL = 0.15  # of a hemisphere; an atlas of a few areas calls all the rest unknown too


def read_regions(given: Any, key: str | None, models: BrainModels) -> tuple[NDArray[Any], Mask]:
    """Name the region at each of the data's places, and find those in the medial wall.

    A name that both hemispheres have gets its side. A voxel with no label gets its structure.
    """
    names = np.full(models.size, "", object)
    for path, atlas, places in _matched("The atlas", given, models):
        try:
            if not atlas.labels:
                raise BnspError("has no labels. Give an .annot, a label GIFTI or a .dlabel.nii")
            number = atlas.number_of(key, "atlas_key")
            found = pd.Series(atlas.values[number, places[places >= 0]]).map(atlas.labels[number])
        except BnspError as error:
            raise BnspError(f"The atlas {path} {error.marked}.") from None
        names[places >= 0] = found.fillna("").replace("???", "")  # Workbench's word for none
    structures = np.array(list(map(surface_name, models.structures)), object)[models.rows[:, 0]]
    table, on_mesh = pd.DataFrame({"name": names, "side": structures}), models.rows[:, 1] >= 0
    if (names == "").all():
        raise BnspError("The atlas labels none of the data's vertices.")
    unknown = table["name"].str.fullmatch(_UNKNOWN) & on_mesh
    is_small = unknown.groupby(table["side"]).transform("mean") < _MOST_WALL
    wall = table["name"].str.fullmatch(_WALL) & on_mesh | (unknown & is_small)
    sides = table["side"].where(on_mesh).groupby(table["name"]).transform("nunique")
    regions = np.where((sides > 1) & on_mesh, names + " " + structures, names)
    absent = (names == "") | unknown
    return np.where(absent, np.where(on_mesh, UNLABELLED, structures), regions), wall.to_numpy()


def read_mask(given: Any, models: BrainModels) -> Mask:
    """Find the data's places that a mask keeps. It may say nothing of CIFTI's voxels."""
    inside, lacking = np.ones(models.size, bool), models.rows[:, 1] >= 0
    for path, mask, places in _matched("The mask", given, models):
        if len(mask.values) > 1 or not np.isin(np.nan_to_num(mask.values), (0, 1)).all():
            raise BnspError(f"The mask {path} should be one map of zeros and ones.")
        covered = np.isin(models.rows[:, 0], models.rows[places >= 0, 0])
        inside &= ~covered | ((places >= 0) & (mask.values[0, places] == 1))
        lacking &= ~covered
    if lacking.any():
        name = list(models.structures)[models.rows[lacking.argmax(), 0]]
        raise BnspError(f"The mask says nothing of {name}. Give one for each hemisphere.")
    return inside


def _matched(role: str, given: Any, models: BrainModels) -> Iterator[tuple[Path, Overlay, Any]]:
    """Read each file, and find the data's places in it."""
    files, seen = listed_files(given), np.zeros(models.size, bool)
    for path, side in zip(files, by_position(files, models.surfaces), strict=True):
        try:
            if path.suffix == ".label":
                overlay = _of_label_file(path, side, models)
            else:
                overlay = read_overlay(path, side)
            places = models.places_in(overlay.models)
            if not (places >= 0).any():
                raise BnspError(f"has {overlay.models}, and the data have {models}")
            if seen[places >= 0].any():
                raise BnspError("is a second one of its hemisphere")
        except BnspError as error:
            raise BnspError(f"{role} {path} {error.marked}.") from None
        seen |= places >= 0
        yield path, overlay, places


def _of_label_file(path: Path, side: str | None, models: BrainModels) -> Overlay:
    """Read FreeSurfer's list of vertices, such as lh.cortex.label, as zeros and ones."""
    counts = {surface_name(name): count for name, count in models.surfaces.items()}
    if (side := side_in_name(path) or side) not in counts:
        raise BnspError("is not named as one of the data's hemispheres")
    with reading_as("a FreeSurfer label"):
        lines = path.read_text().splitlines()[2:]  # nibabel warns of one with no vertex
        vertices = np.array([int(line.split()[0]) for line in lines if line.strip()], int)
    if vertices.max(initial=0) >= counts[side]:
        raise BnspError(f"lists vertex {vertices.max():,}, and the data have {counts[side]:,}")
    values = np.isin(np.arange(counts[side]), vertices)[None].astype(float)
    return Overlay(values, BrainModels.of_meshes({side: counts[side]}), "freesurfer")
