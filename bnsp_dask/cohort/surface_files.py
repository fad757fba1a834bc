"""Finding and reading each scan's files of the cortex: one for each hemisphere, or one for all."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.arrays import Floats
from bnsp_dask.cohort.request import given_sources
from bnsp_dask.cohort.settings import SurfaceSettings
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.brain_models import BrainModels
from bnsp_dask.io.hemispheres import SIDES, differ_beyond_side, side_in_name
from bnsp_dask.io.ids import bare, named_subject, person_of
from bnsp_dask.io.overlays import Overlay, is_cifti, read_overlay
from bnsp_dask.io.paths import find_files, local_copies
from bnsp_dask.io.sessions import session_in
from bnsp_dask.io.subjects import Source, find_sources, layer_sources

_SURE_ID = 4  # characters


class Scan(NamedTuple):
    values: Floats  # in single precision, with NaN for infinity
    models: BrainModels
    format: str


def find_scans(settings: SurfaceSettings, people: pd.Index) -> list[Source]:
    """Give each scan's source. With two hemispheres, the right one's file is its partner."""
    if (given := given_sources(settings, people)) is not None:
        return _of_one_measure(given)
    by_side, faults = defaultdict(list), []
    for path in find_files(settings.files, urls=True):
        try:
            by_side[_side_of(path)].append(path)
        except BnspError as error:
            faults.append(f"{path} {error.marked}")
    refuse_if_any(faults, "Some files cannot be used:")
    if "" in by_side and len(by_side) > 1:
        raise BnspError(
            f"Give CIFTI, like {by_side[''][0]}, or files of hemispheres, and not both."
        )
    layers = functools.partial(_layers, settings.key)
    found = {
        side: find_sources(files, people, settings.subjects, layers)
        for side, files in by_side.items()
    }
    return _paired(*(found[side] for side in SIDES)) if len(found) > 1 else found.popitem()[1]


def _side_of(path: Path) -> str:
    """Give a file's hemisphere, or nothing for CIFTI. It is opened if its name does not say."""
    if is_cifti(path):
        return ""
    if side := side_in_name(path):
        return side
    with local_copies([path]) as copy:
        return next(iter(read_overlay(copy(path)).models.structures))


def _layers(key: str | None, path: Path, subjects: Sequence[str] | None) -> list[Source] | None:
    """Split a stack into a source for each subject, or give None for one scan's file."""
    overlay = read_overlay(path)
    if subjects is None:
        if key is None and len(overlay.values) > 1:
            raise BnspError(
                f"holds {len(overlay.values)} maps. If each is a subject's, list their ids, in "
                f"order, in {named('subjects')}; if not, choose one with {named('key')}"
            )
        return None
    if key is not None:
        raise BnspError(f"is a stack with a map for each subject, so leave out {named('key')}")
    sources = layer_sources(path, len(overlay.values), subjects)
    # A short number in a name may only count the maps.
    known = {who for each in subjects if len(who := bare(person_of(each))) >= _SURE_ID}
    for source, name in zip(sources, overlay.names, strict=False):
        stated = {named_subject(Path(name))} - {None} or known & {*re.findall(r"[^\W_]+", name)}
        if stated and bare(person_of(source.subject)) not in stated:
            raise BnspError(f"has the map {name} where {named('subjects')} has {source.subject}")
    return sources


def _paired(left: list[Source], right: list[Source]) -> list[Source]:
    scans: dict[tuple[str, str], tuple[list[Source], ...]] = defaultdict(lambda: ([], []))
    for side, sources in enumerate((left, right)):
        for source in sources:
            scans[source.subject, session_in(source.content)][side].append(source)
    refuse_if_any(
        (
            f"{who}: {listing([*lefts, *rights])}"
            for (who, _), (lefts, rights) in scans.items()
            if not len(lefts) == len(rights) == 1
        ),
        "Each scan needs one file of each hemisphere, but these have other numbers:",
    )
    return _of_one_measure([a[0]._replace(partner=b[0].content) for a, b in scans.values()])


def _of_one_measure(pairs: list[Source]) -> list[Source]:
    refuse_if_any(
        (
            f"{first} and {second}"
            for first, second in dict.fromkeys((x.content, x.partner) for x in pairs if x.partner)
            if differ_beyond_side(first, second)
        ),
        "These pairs differ in more than their hemisphere, and so may be of two measures. If they "
        "belong together, name them alike:",
    )
    return pairs


def read_scans(sources: Iterable[Source], key: str | None) -> Iterator[Scan | BnspError]:
    """Read each source's map, or give its fault. A stack is loaded only once."""
    stack = functools.lru_cache(maxsize=2)(read_overlay)
    for source in sources:
        read = read_overlay if source.layer is None else stack
        try:
            scan = _one_map(read(source.content), source.layer, key)
        except BnspError as fault:
            yield fault
            continue
        try:
            if source.partner is not None:
                other = read(source.partner)
                scan = _both(scan, _one_map(other, source.layer, key))
            yield scan
        except BnspError as fault:
            yield BnspError(f"goes with {source.partner}, which {fault.marked}")


def _one_map(overlay: Overlay, layer: int | None, key: str | None) -> Scan:
    if overlay.labels:
        raise BnspError(f"holds labels, and no measure. Give it as {named('atlas')}")
    number = overlay.number_of(key, "key") if layer is None else layer
    if number >= len(overlay.values):
        raise BnspError("has too few maps")
    with np.errstate(over="ignore"):
        values = overlay.values[number].astype(np.float32)
    return Scan(np.where(np.isfinite(values), values, np.nan), overlay.models, overlay.format)


def _both(*halves: Scan) -> Scan:
    left, right = sorted(halves, key=lambda half: list(half.models.structures))
    if (*left.models.structures, *right.models.structures) != SIDES:
        raise BnspError("is not of the other hemisphere")
    if np.array_equal(left.values, right.values, equal_nan=True) and np.nanstd(left.values) > 0:
        raise BnspError("has the same values, and so is a copy")
    models = BrainModels.of_meshes(left.models.structures | right.models.structures)
    return Scan(np.concatenate([left.values, right.values]), models, left.format)
