"""What all the ingests take: the participants, their genotypes, and where to write."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.cohort.genotypes import add_genotypes
from bnsp_dask.cohort.participants import read_participants, text_columns
from bnsp_dask.cohort.settings import Destination, FileSettings, IngestSettings
from bnsp_dask.design.coding import matches, select_columns
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.paths import bare, named_subject, on_disk
from bnsp_dask.io.subjects import ID_COLUMNS, Source, as_sources, read_participants_table
from bnsp_dask.io.tables import read_verbatim
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import read_attributes
from bnsp_dask.storage.opening import Published, open_whole

logger = logging.getLogger(__name__)

Files = PathLike | Iterable[PathLike]


class Request(NamedTuple):
    kind: str
    destination: Destination
    table: pd.DataFrame  # everyone in it, with the variants' dosages
    variants: dict[str, dict[str, Any]]
    genotyped: set[str]
    files: list[Path]  # that the table was read from
    earlier: Published | None  # the cohort to append to

    @property
    def out(self) -> Location:
        return Location.of(self.destination.out)


def read_request(kind: str, settings: IngestSettings, destination: Destination) -> Request:
    """Read the participants and their genotypes, and open the cohort to append to."""
    out, append = Location.of(destination.out), destination.append
    if append and destination.overwrite:
        raise BnspError(f"Give {named('append', True)} or {named('overwrite', True)}, not both.")
    earlier = open_whole(out.url, kind) if append and read_attributes(out) else None
    if append and earlier is None:
        logger.warning("There is no cohort at %s yet, so this starts one.", out)
    paths = [column] if (column := getattr(settings, "file_column", None)) is not None else []
    known_text = (
        [] if earlier is None or destination.revise else text_columns(read_participants(earlier))
    )
    wanted, seen = (
        [*(settings.columns or "*"), *paths],
        {*ID_COLUMNS, *(each.partition("=")[0] for each in settings.variants)},
    )

    def is_wanted(name: str) -> bool:
        seen.add(name)
        return any(matches(name, pattern) for pattern in wanted)

    table = read_participants_table(
        settings.participants, [*settings.categorical, *paths], known_text, is_wanted
    )
    select_columns(sorted(seen), settings.columns)  # refuses a name that is no column's
    if paths and column not in table:
        raise BnspError(f"{named('file_column')} should name a column of paths, not the ids.")
    table = table.drop(columns=paths)
    if earlier is not None:
        table.index = _spelled_as(pd.Index(earlier.read("subject")), table.index)
    if (settings.genotypes is None) != (not settings.variants):
        raise BnspError(f"{named('genotypes')} and {named('variants')} go together.")
    variants: dict[str, dict[str, Any]] = {}
    genotyped: set[str] = set()
    if settings.variants:
        table, variants, genotyped = add_genotypes(table, settings)
    files = on_disk(settings.participants, settings.genotypes)
    return Request(kind, destination, table, variants, genotyped, files, earlier)


def _spelled_as(stored: pd.Index, ids: pd.Index) -> pd.Index:
    """Give ids the prefix sub- or not, as a cohort's have it, so that they sort among those."""
    known, prefixed = {bare(who): who for who in stored}, stored.str.startswith("sub-")
    if prefixed.all() or not prefixed.any():
        ids = ids.map(lambda who: ("sub-" if prefixed[0] else "") + bare(who))
    return ids.map(lambda who: known.get(bare(who), who))


def given_sources(settings: FileSettings) -> list[Source] | None:
    """Give the sources if their ids came with them, or None if they are to be found in paths."""
    if (settings.files is None) == (settings.file_column is None):
        raise BnspError(f"Give the files, or {named('file_column')}, and not both.")
    if settings.file_column is None:
        return as_sources(settings.files) if isinstance(settings.files, Mapping) else None
    if settings.subjects is not None:
        raise BnspError(f"Give {named('subjects')} or {named('file_column')}, not both.")
    return as_sources(read_paths(settings.participants, settings.file_column))


def read_paths(participants: Any, column: str) -> dict[str, Path]:
    """Read each subject's path from a column. A relative path starts at the table's folder."""
    read_participants_table(
        participants, [column], only=column.__eq__
    )  # names a column that is not there
    paths = read_verbatim(participants, ID_COLUMNS, column)
    folder = Path(participants).expanduser().parent if on_disk(participants) else Path()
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
