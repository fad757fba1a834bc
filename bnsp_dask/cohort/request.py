"""What all the ingests take: the participants, their genotypes, and where to write."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd
import xarray as xr

from bnsp_dask.errors import BnspError, listing, refuse_if_any
from bnsp_dask.io.genotypes import read_genotypes
from bnsp_dask.io.paths import bare, find_file, named_subject
from bnsp_dask.io.subjects import ID_COLUMNS, Source, as_sources, read_participants_table
from bnsp_dask.io.tables import read_verbatim
from bnsp_dask.options import Names, Settings
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.opening import open_kind, read_attributes
from bnsp_dask.storage.participants import read_participants
from bnsp_dask.storage.variables import Kind

logger = logging.getLogger(__name__)

Files = PathLike | Iterable[PathLike]


class IngestSettings(Settings):
    categorical: Names = ()
    file_column: str | None = None
    variants: Names = ()
    coding: Literal["additive", "dominant", "recessive", "genotypic"] = "additive"
    transform: Literal["log1p", "fisher-z"] | None = None
    append: bool = False
    overwrite: bool = False


class Request(NamedTuple):
    kind: Kind
    out: Location
    settings: IngestSettings
    table: pd.DataFrame  # with the variants' dosages
    variants: dict[str, dict[str, Any]]
    genotyped: set[str]
    listed: list[Source] | None  # from a column of paths
    earlier: xr.Dataset | None  # the cohort to append to

    def given_sources(self, files: Any) -> list[Source] | None:
        """The sources if their ids came with them, or None if they are to be found in paths."""
        if (files is None) == (self.listed is None):
            raise BnspError("Give the files, or --file-column, and not both.")
        return as_sources(files) if isinstance(files, Mapping) else self.listed


def read_request(kind: Kind, arguments: Mapping[str, Any]) -> Request:
    """From an ingest function's arguments."""
    settings, out = IngestSettings.among(arguments), Location.of(arguments["out"])
    if settings.append and settings.overwrite:
        raise BnspError("Give --append or --overwrite, not both.")
    earlier = open_kind(out.url, kind)[1] if settings.append and read_attributes(out) else None
    if settings.append and earlier is None:
        logger.warning("There is no cohort at %s yet, so this starts one.", out)
    if settings.file_column is not None and arguments["subjects"] is not None:
        raise BnspError("Give --subjects or --file-column, not both.")
    text = [*settings.categorical, *filter(None, [settings.file_column])]
    known_text = [] if earlier is None else read_participants(out).select_dtypes(exclude="number")
    table = read_participants_table(arguments["participants"], text, list(known_text))
    listed = None
    if settings.file_column is not None:
        if settings.file_column not in table:
            raise BnspError("--file-column should name a column of paths, not the ids.")
        paths = read_paths(arguments["participants"], settings.file_column)
        listed, table = as_sources(paths), table.drop(columns=settings.file_column)
    if (arguments["genotypes"] is None) != (not settings.variants):
        raise BnspError("--genotypes and --variants go together.")
    variants: dict[str, dict[str, Any]] = {}
    genotyped: set[str] = set()
    if settings.variants:
        table, variants, genotyped = _add_genotypes(table, arguments["genotypes"], settings)
    return Request(kind, out, settings, table, variants, genotyped, listed, earlier)


def read_paths(participants: Any, column: str) -> dict[str, Path]:
    """Each subject's file. A relative path starts at the table's folder."""
    read_participants_table(participants, [column])  # names a column that is not there
    paths = read_verbatim(participants, ID_COLUMNS, column)
    on_disk = isinstance(participants, str | os.PathLike)
    folder = Path(participants).expanduser().parent if on_disk else Path()
    found = {subject: folder / Path(path).expanduser() for subject, path in paths.items()}
    refuse_if_any((str(path) for path in found.values() if not path.is_file()), "No such file:")
    files = pd.Series({subject: path.resolve() for subject, path in found.items()})
    if repeated := files[files.duplicated(keep=False)].index.tolist():
        raise BnspError(f"Column {column} gives one file to several subjects: {listing(repeated)}.")
    ids = set(map(bare, found))
    refuse_if_any(
        (
            f"{who}: {path}"
            for who, path in found.items()
            if named_subject(path) in ids - {bare(who)}
        ),
        f"Column {column} gives some subjects a file that is named for another:",
    )
    return found


def _add_genotypes(
    table: pd.DataFrame, path: PathLike, settings: IngestSettings
) -> tuple[pd.DataFrame, dict[str, dict[str, Any]], set[str]]:
    subjects, variants = read_genotypes(find_file(path), settings.variants)
    if taken := [variant.name for variant in variants if variant.name in table]:
        raise BnspError(f"The participants table already has a column {listing(taken)}.")
    dosages = pd.DataFrame({each.name: each.dosages for each in variants}, map(bare, subjects))
    if dosages.index.has_duplicates:
        raise BnspError(f"{path} has a subject both with and without the prefix sub-.")
    genotyped = {subject for subject in table.index if bare(subject) in dosages.index}
    if not genotyped:
        raise BnspError(
            f"No subject of {path} (ids like {listing(subjects[:2])}) is in the participants "
            f"table (ids like {listing(table.index[:2])})."
        )
    described = {
        each.name: {"counted": each.counted, "other": each.other, "coding": settings.coding}
        for each in variants
    }
    joined = table.join(dosages.reindex(table.index.map(bare)).set_axis(table.index))
    return joined, described, genotyped
