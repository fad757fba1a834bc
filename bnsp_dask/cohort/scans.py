"""An ingest's scans, given or stored already: their labels, and their rows of the table.

Labels have sessions once a person has two scans, or a table has a row for each visit. Until then
they are the people's ids, and the store notes the sessions, so that an append can label them.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from bnsp_dask.cohort.participants import read_scans
from bnsp_dask.cohort.request import INGEST_AGAIN, Request
from bnsp_dask.cohort.unchanged import ALWAYS_READ, marks_of, noted
from bnsp_dask.errors import BnspError, Note, listing, named, refuse_if_any
from bnsp_dask.io.ids import bare, person_of
from bnsp_dask.io.roster import ScanRows, require_same_sessions
from bnsp_dask.io.sessions import (
    has_sessions,
    scan_key,
    scan_label,
    session_key,
    session_of,
)
from bnsp_dask.io.subjects import Source, identified

logger = logging.getLogger(__name__)


class Joined(NamedTuple):
    """Sources and their rows, sorted by label so that the order of rows and files cannot matter."""

    sources: list[Source]  # to read
    table: pd.DataFrame  # of the sources, and of the stored scans that have a row
    stored: pd.Index  # the labels that the stored scans will have, in the order that they now have
    sessions: dict[str, str]  # by label, even if that has none
    presumed: Sequence[str] = ()  # sources with a session, taken for a stored scan that has none
    unchanged: Sequence[Source] = ()  # the other sources: stored, and their files are as they were
    marks: Mapping[str, str] = {}  # of all the sources' files, from before any was read


def join(request: Request, sources: Sequence[Source]) -> Joined:
    """Label the sources, and find their rows. A row may lack data, but data must have a row."""
    if not sources:
        raise BnspError("No subjects were given.")
    joined = _joined(request, identified(sources, request.people.index))
    labels, first = [source.subject for source in joined.sources], joined.sources[0]
    if left_out := sorted(set(request.people.index) - set(map(person_of, joined.sessions))):
        logger.warning("Left out for having no data (%d): %s.", len(left_out), listing(left_out))
    example = "" if first.in_memory else f" {first.subject} is from {first.content}."
    logger.info("Matched (%d): %s.%s", len(labels), listing(labels, most=100), example)
    marks, known = marks_of(joined.sources), noted(request.earlier)
    first_few, rest = joined.sources[:ALWAYS_READ], joined.sources[ALWAYS_READ:]
    return joined._replace(
        sources=first_few + [each for each in rest if marks.get(each.subject) not in known],
        unchanged=[each for each in rest if marks.get(each.subject) in known],
        marks=marks,
    )


def join_stored(request: Request) -> Joined:
    """Find the rows of a cohort's scans, for a change to its table alone."""
    return _joined(request, [])


def _joined(request: Request, sources: list[Source]) -> Joined:
    stored = {} if request.earlier is None else read_scans(request.earlier)
    given = _spelled_alike([source.subject for source in sources], stored.values())
    _require_distinct(given, sources)
    held, given = _completed(list(stored.values()), given, request)
    scans = sorted({*held, *given})
    is_repeated = len(set(map(person_of, scans))) < len(scans)
    by_session = is_repeated or request.roster.has_visits or has_sessions(stored)
    label = {scan: scan if by_session else person_of(scan) for scan in scans}
    if not by_session:
        _note_other_visits(request, given)
    elif not request.roster.has_visits:
        _note_sessions_files(request)
    ordered = [
        source._replace(subject=label[scan]) for source, scan in zip(sources, given, strict=True)
    ]
    return Joined(
        sorted(ordered, key=lambda source: source.subject),
        _rows(request, sorted(label.values()), {label[scan] for scan in given}),
        pd.Index([label[scan] for scan in held], dtype=object),
        {label[scan]: session_of(scan) for scan in scans},
        [label[now] for was, now in zip(stored.values(), held, strict=True) if was != now],
    )


def _spelled_alike(given: list[str], stored: Iterable[str]) -> list[str]:
    """Give each session one spelling: the cohort's, or else the longest, as ses-01 for ses-1."""
    found = sorted(set(map(session_of, given)), key=lambda session: (len(session), session))
    spelling = {session_key(each): each for each in [*found, *map(session_of, stored)]}
    new = {session: spelling[session_key(session)] for session in found}
    if changes := [f"{old} as {new[old]}" for old in found if new[old] != old]:
        logger.warning("Spellings are read as one session: %s.", listing(changes))
    return [scan_label(person_of(scan), new[session_of(scan)]) for scan in given]


def _require_distinct(scans: list[str], sources: list[Source]) -> None:
    by_scan = defaultdict(list)
    for scan, source in zip(scans, sources, strict=True):
        by_scan[scan].append(source)
    refuse_if_any(
        (f"{scan}: {listing(same)}" for scan, same in by_scan.items() if len(same) > 1),
        "A person has one scan for each session, which ses-<label> in a path or an id names. Of "
        "several runs, choose one or average them. Some subjects are given more than once:",
    )
    repeated = {person_of(scan) for scan in scans if session_of(scan)}
    refuse_if_any(
        (str(same[0]) for scan, same in by_scan.items() if scan in repeated),
        "These scans have no session, but others of the same people do. Put ses-<label> in "
        "their paths or ids:",
    )


def _completed(held: list[str], given: list[str], request: Request) -> tuple[list[str], list[str]]:
    """Take a person's one stored scan and one given scan as the same, if only one has a session.

    Their values are compared later, so another visit is refused and never taken for this one.
    """
    scans_of = defaultdict(set)
    for scan in (*held, *given):
        scans_of[person_of(scan)].add(scan)
    unsure = {who: scans - {who} for who, scans in scans_of.items() if who in scans}
    refuse_if_any(
        (f"{who}: {listing(sorted(scans))}" for who, scans in unsure.items() if len(scans) > 1),
        f"A scan with no session, in {request.out} or among the new ones, could be any of its "
        f"person's others. Give each its ses-<label>.{INGEST_AGAIN}",
    )
    same = {who: min(scans) for who, scans in unsure.items() if scans}
    return [same.get(scan, scan) for scan in held], [same.get(scan, scan) for scan in given]


def _rows(request: Request, scans: list[str], given: set[str]) -> pd.DataFrame:
    """Give the scans' rows, with their people's genotypes."""
    rows = request.roster.rows_for(scans)
    table = rows.table
    if rows.visits:
        _check_visits(rows, scans, set(scans) if request.destination.revise else given)
        if not request.destination.revise:  # an append's tables need not list the earlier visits
            table = table.drop(index=list(set(rows.unlisted) - given), errors="ignore")
    dosages = request.people.reindex(table.index.map(person_of)).set_axis(table.index)
    return pd.concat([table, dosages], axis="columns")


def _check_visits(rows: ScanRows, scans: list[str], wanted: set[str]) -> None:
    """Refuse `wanted` scans that have no row at all, and note the visits and scans left over."""
    unlisted = [scan for scan in rows.unlisted if scan in wanted]
    require_same_sessions(unlisted, rows.visits)
    refuse_if_any(
        (scan for scan in unlisted if scan not in rows.table.index),
        "The participants table has a row for each visit, but none for:",
    )
    if unlisted:
        logger.warning(
            "With no row for their visit, and so none of its columns (%d): %s.",
            len(unlisted),
            listing(unlisted),
        )
    keys, people = set(map(scan_key, scans)), {bare(person_of(scan)) for scan in scans}
    missed = [v for v in rows.visits if scan_key(v) not in keys and bare(person_of(v)) in people]
    if missed:
        logger.warning("Visits with no data (%d): %s.", len(missed), listing(sorted(missed)))


def _note_other_visits(request: Request, scans: list[str]) -> None:
    """Point out a person's only scan, where their only row names another session."""
    sessions = {bare(person_of(scan)): session_of(scan) for scan in scans if session_of(scan)}
    for sheet in request.roster.sheets:
        differing = [
            f"{who} ({listed}, with a scan of {sessions[bare(who)]})"
            for who, listed in zip(sheet.table.frame.index, sheet.sessions, strict=True)
            if listed and session_key(sessions.get(bare(who), listed)) != session_key(listed)
        ]
        if differing:
            logger.warning(
                "Joined by person, though their row in %s may be of another visit (%d): %s.",
                sheet.table.origin,
                len(differing),
                listing(differing, 3),
            )


def _note_sessions_files(request: Request) -> None:
    """Point out BIDS's tables of sessions, which are read only when they are given."""
    for folder in {path.parent for path in request.files if path.name == "participants.tsv"}:
        for pattern in ("sessions.tsv", "sub-*/sub-*_sessions.tsv"):
            if any(folder.glob(pattern)):
                option = named("participants", str(folder / pattern))
                logger.warning(Note(f"To read the visits' own columns, add {option}."))
