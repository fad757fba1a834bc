"""What all the ingests take: the participants, their genotypes, and where to write."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.cohort.genotypes import read_dosages
from bnsp_dask.cohort.participants import read_participants, text_columns
from bnsp_dask.cohort.settings import Destination, FileSettings, IngestSettings, TableSettings
from bnsp_dask.design.dependence import names_families
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.codes import require_known_columns
from bnsp_dask.io.ids import bare, named_subject, person_of
from bnsp_dask.io.names import matching, select_columns
from bnsp_dask.io.participants import combine, id_keys, listed_tables, require_id_columns
from bnsp_dask.io.paths import find_file, find_files, local_copies, on_disk, require_readable
from bnsp_dask.io.remote import is_url, original_of
from bnsp_dask.io.roster import Roster, read_roster
from bnsp_dask.io.sessions import scan_key, scan_label, session_in
from bnsp_dask.io.subjects import Source, as_sources, read_subject_list
from bnsp_dask.io.tables import TableReader
from bnsp_dask.options import Checked
from bnsp_dask.storage.location import Location, PathLike
from bnsp_dask.storage.metadata import read_attributes
from bnsp_dask.storage.opening import Published, open_whole

logger = logging.getLogger(__name__)

INGEST_AGAIN = f" Ingest all again with {named('overwrite', True)}."
Files = PathLike | Iterable[PathLike]


class Request(NamedTuple):
    kind: str
    destination: Destination
    roster: Roster
    people: pd.DataFrame  # everyone in the roster, with the variants' dosages
    variants: dict[str, dict[str, Any]]
    genotyped: set[str]
    files: list[Path]  # that the table was read from
    earlier: Published | None  # the cohort to append to

    @property
    def out(self) -> Location:
        return Location.of(self.destination.out)


@contextlib.contextmanager
def with_local_inputs(settings: Checked) -> Iterator[dict[str, Any]]:
    """Fetch the inputs that are at URLs, but for the subjects' `files`, which tasks fetch.

    Gives the options that then name the copies.
    """
    found = {}
    for name, usage in ((each.name, each.usage) for each in settings.options()):
        given = getattr(settings, name)
        if usage.metavar == "LEFT,RIGHT" and isinstance(given, str):
            given = given.split(",")
        listed = given if isinstance(given, list | tuple) else [given]
        if usage.source in ("subjects", "layout") and name != "files" and any(map(is_url, listed)):
            found[name] = [x for y in listed for x in (find_files(y, True) if is_url(y) else [y])]
    with local_copies(file for files in found.values() for file in files) as copy:
        copies = {name: [copy(file) for file in files] for name, files in found.items()}
        yield {name: files if len(files) > 1 else files[0] for name, files in copies.items()}


def read_request(kind: str, settings: IngestSettings, destination: Destination) -> Request:
    """Read the participants and their genotypes, and open the cohort to append to."""
    out, append = Location.of(destination.out), destination.append
    if append and destination.overwrite:
        raise BnspError(f"Give {named('append', True)} or {named('overwrite', True)}, not both.")
    earlier = open_whole(out.url, kind) if append and read_attributes(out) else None
    if append and earlier is None:
        logger.warning("There is no cohort at %s yet, so this starts one.", out)
    known_text = (
        [] if earlier is None or destination.revise else text_columns(read_participants(earlier))
    )
    roster = _read_participants(settings, known_text)
    ids = roster.people
    if earlier is not None:
        ids = _spelled_as(pd.Index(earlier.read("subject")).map(person_of), ids)
    people = pd.DataFrame(index=ids)
    if (settings.genotypes is None) != (not settings.variants):
        raise BnspError(f"{named('genotypes')} and {named('variants')} go together.")
    variants: dict[str, dict[str, Any]] = {}
    genotyped: set[str] = set()
    if settings.variants:
        path, wanted = find_file(settings.genotypes), settings.variants
        people, variants, genotyped = read_dosages(
            ids, roster.columns, path, wanted, settings.coding
        )
    select_columns(list(dict.fromkeys([*roster.header, *variants])), settings.columns)
    files = on_disk(settings.participants, settings.genotypes)
    return Request(kind, destination, roster, people, variants, genotyped, files, earlier)


def _read_participants(settings: IngestSettings, known_text: list[str]) -> Roster:
    file_column, *other_files = getattr(settings, "file_columns", ()) or [None]
    features = getattr(settings, "features", ())
    is_wanted, is_feature = matching(settings.columns or "*"), matching(features)
    # One table may hold both the covariates and the features.
    shared = bool({*on_disk(settings.participants)} & {*on_disk(getattr(settings, "file", None))})

    def is_copied(name: str) -> bool:
        if name == file_column:
            return True  # its paths may name the rows' sessions
        if name in other_files or (shared and not settings.columns and is_feature(name)):
            return False
        return is_wanted(name) or names_families(name)  # or relatives would pass for strangers

    text = matching([*settings.categorical, *known_text])
    reader = TableReader(
        id_keys(settings.id_column, file_column),
        is_copied,
        text,
        settings.missing,
        paths=file_column,
    )
    read = read_roster(settings.participants, reader)
    select_columns(read.header, settings.categorical)
    if not isinstance(settings, TableSettings):  # there, these may be for the table of features
        require_id_columns(settings.id_column, read.header)
        require_known_columns(settings.missing, read.header)
    return read.without(file_column)


def _spelled_as(stored: pd.Index, ids: pd.Index) -> pd.Index:
    """Give ids the prefix sub- or not, as a cohort's have it, so that they sort among those."""
    known, prefixed = {bare(who): who for who in stored}, stored.str.startswith("sub-")
    if prefixed.all() or not prefixed.any():
        ids = ids.map(lambda who: ("sub-" if prefixed[0] else "") + bare(who))
    return ids.map(lambda who: known.get(bare(who), who))


def given_sources(settings: FileSettings, people: pd.Index) -> list[Source] | None:
    """Give the sources if their ids came with them, or None if they are to be found in paths."""
    if (settings.files is None) == (settings.file_column is None):
        raise BnspError(f"Give the files, or {named('file_column')}, and not both.")
    if settings.subjects is not None and _is_data(settings.files):
        return _with_ids(settings.files, settings.subjects, people)
    if settings.file_column is None:
        return as_sources(settings.files) if isinstance(settings.files, Mapping) else None
    if settings.subjects is not None:
        raise BnspError(f"Give {named('subjects')} or {named('file_column')}, not both.")
    first, *others = (read_paths(settings, column) for column in settings.file_columns)
    if not others:
        return as_sources(first)
    if len(others) > 1:
        raise BnspError(f"{named('file_column')} takes one column, or one for each hemisphere.")
    refuse_if_any(
        sorted(first.keys() ^ others[0].keys()), "These have a file of one hemisphere only:"
    )
    right = {each.subject: each.content for each in as_sources(others[0])}
    return [each._replace(partner=right[each.subject]) for each in as_sources(first)]


def _is_data(files: Any) -> bool:
    """Whether it is an array, or a list of arrays or images, with a subject on its first axis."""
    is_sequence = isinstance(files, list | tuple | np.ndarray) and len(files) > 0
    return is_sequence and not isinstance(files[0], str | os.PathLike)


def _with_ids(data: Any, subjects: Any, people: pd.Index) -> list[Source]:
    if isinstance(subjects, str | os.PathLike):
        subjects = read_subject_list(Path(subjects).expanduser(), people)
    if len(ids := list(map(str, subjects))) != len(data):
        raise BnspError(f"The data have {len(data)} subjects first, but there are {len(ids)} ids.")
    return list(map(Source, ids, data))


def read_paths(settings: IngestSettings, column: str) -> dict[str, Any]:
    """Read each scan's path from a column. A relative path starts at the table's folder."""
    reader = TableReader(id_keys(settings.id_column, column), column.__eq__, paths=column)
    tables, header = [], []
    for given in listed_tables(settings.participants):
        (sheet,) = read_roster([given], reader).sheets
        table, folder = sheet.by_scan(), next((path.parent for path in on_disk(given)), Path())
        anchored = table.frame.map(
            lambda x, at=folder: x if is_url(x) else str(original_of(at / Path(x).expanduser())),
            "ignore",
        )
        header += table.header
        if column in anchored:
            tables.append(table._replace(frame=anchored.astype(object)))
    select_columns(list(dict.fromkeys(header)), [column])
    read = combine(tables)
    found: dict[str, Any] = {
        subject: find_file(path, urls=True) if is_url(path) else Path(path)
        for subject, path in read.frame[column].dropna().items()
    }
    require_readable(path for path in found.values() if not is_url(path))
    files = pd.Series({who: str(x if is_url(x) else x.resolve()) for who, x in found.items()})
    if repeated := files[files.duplicated(keep=False)].index.tolist():
        raise BnspError(f"Column {column} gives one file to several subjects: {listing(repeated)}.")
    people, scans = {bare(person_of(who)) for who in found}, set(map(scan_key, found))

    def is_anothers(scan: str, path: Path) -> bool:
        person, visit = named_subject(path), scan_key(scan_label(person_of(scan), session_in(path)))
        if person in people and person != bare(person_of(scan)):
            return True
        return visit in scans and visit != scan_key(scan)

    refuse_if_any(
        (f"{scan}: {path}" for scan, path in found.items() if is_anothers(scan, path)),
        f"Column {column} gives some subjects a file that is named for another:",
    )
    return found
