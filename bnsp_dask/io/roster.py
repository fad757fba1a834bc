"""The participants' tables, each with a row for a person or for a visit, and each scan's row."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.errors import listing, refuse_if_any
from bnsp_dask.io.columns import settled
from bnsp_dask.io.ids import bare, person_of, unpadded
from bnsp_dask.io.keys import fold_name
from bnsp_dask.io.participants import combine, listed_tables, with_ids
from bnsp_dask.io.sessions import (
    SESSION_ID,
    SESSION_KEYS,
    as_session,
    doubt_about,
    has_sessions,
    in_visit_order,
    scan_key,
    scan_label,
    session_columns,
    session_in,
    session_key,
    session_of,
)
from bnsp_dask.io.tables import Table, TableLike, TableReader

logger = logging.getLogger(__name__)

# BIDS's sub-01/sub-01_sessions.tsv, with the person in the file's name or else in its folder's.
_SESSIONS_FILE = re.compile(r"(?:^|/)(sub-[^/]+)[_/]sessions\.tsv(?:\.gz)?$")


class Sheet(NamedTuple):
    """One table, indexed by person, with the session of each row."""

    table: Table
    sessions: list[str]  # empty text for a row that names none
    named_by: Sequence[str] = ()  # the column of sessions, or several that disagree
    by_visit: bool = False  # whether its rows are visits, whatever the scans are

    @property
    def scans(self) -> list[str]:
        return list(map(scan_label, self.table.frame.index, self.sessions))

    def by_scan(self) -> Table:
        frame = self.table.frame.set_axis(pd.Index(self.scans, dtype=object))
        return self.table._replace(frame=frame)


class ScanRows(NamedTuple):
    table: pd.DataFrame  # for the scans that have a row, as a person or as a visit
    unlisted: list[str]  # the scans that the tables of visits lack
    visits: list[str]  # all that those tables have


class Roster(NamedTuple):
    sheets: list[Sheet]

    @property
    def header(self) -> list[str]:
        """The tables' columns, with those that were not read."""
        return list(dict.fromkeys(name for sheet in self.sheets for name in sheet.table.header))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for sheet in self.sheets for name in sheet.table.frame))

    @property
    def people(self) -> pd.Index:
        ids: dict[str, str] = {}
        for who in (who for sheet in self.sheets for who in sheet.table.frame.index):
            ids.setdefault(bare(who), who)
        return pd.Index(list(ids.values()), dtype=object)

    @property
    def has_visits(self) -> bool:
        return any(sheet.by_visit for sheet in self.sheets)

    def without(self, column: str | None) -> "Roster":
        return Roster([_without(sheet, [column]) for sheet in self.sheets])

    def rows_for(self, scans: Sequence[str]) -> ScanRows:
        """Give each scan its person's columns and its visit's. Where both have one, the visit's."""
        of_people, of_visits = self._divided(scans)
        people = _picked(of_people, scans, [bare(person_of(scan)) for scan in scans])
        visits = _picked(of_visits, scans, list(map(scan_key, scans)))
        listed = list(dict.fromkeys(scan for table in of_visits for scan in table.frame.index))
        repeated = {bare(person_of(visit)) for visit in listed if session_of(visit)}
        unlisted = [scan for scan in scans if of_visits and scan not in visits.index]
        refuse_if_any(
            (scan for scan in unlisted if not session_of(scan) and bare(scan) in repeated),
            "The participants table has a row for each visit, but it is not known which visit "
            "these scans are from. Ingest them with that table, and with ses-<label> in their "
            "paths or ids; or give a table with one row for each person:",
        )
        if both := [name for name in visits if name in people and name != SESSION_ID]:
            logger.warning(
                "Given for people and for visits, so the visit's is used: %s.", listing(both)
            )
        index = pd.Index([s for s in scans if s in people.index or s in visits.index], dtype=object)
        columns = {
            name: settled((visits if name in visits else people)[name].reindex(index))
            for name in self.columns
            if name != SESSION_ID or not has_sessions(scans)
        }
        return ScanRows(pd.DataFrame(columns, index), unlisted, listed)

    def _divided(self, scans: Sequence[str]) -> tuple[list[Table], list[Table]]:
        """Divide the tables into those of people and those of visits.

        One that has a single row for each person is of visits if it names a session of the scans.
        """
        scanned = {session_key(session_of(scan)) for scan in scans} - {""}
        of_people, of_visits = [], []
        for sheet in self.sheets:
            origin = sheet.table.origin
            if len(sheet.named_by) > 1 and (scanned or sheet.by_visit):
                raise doubt_about(sheet.named_by, origin)
            is_scanned = not scanned.isdisjoint(map(session_key, sheet.sessions))
            if sheet.by_visit or is_scanned:
                of_visits.append(sheet.by_scan())
            else:
                of_people.append(sheet.table)
            if scanned and sheet.named_by and not is_scanned:
                logger.warning(
                    "No scan has a session that %s names in its column %s (%s), so %s.",
                    origin,
                    sheet.named_by[0],
                    listing(in_visit_order(sheet.sessions), 4),
                    "it is not used" if sheet.by_visit else "a row is for all its person's scans",
                )
        return of_people, of_visits


def _picked(tables: list[Table], scans: Sequence[str], keys: list[str]) -> pd.DataFrame:
    """Join the tables, and give each scan the row with its key, if there is one."""
    if not tables:
        return pd.DataFrame()
    frame = combine(tables).frame
    rows = frame.index.map(scan_key).get_indexer(keys)
    return frame.iloc[rows[rows >= 0]].set_axis(pd.Index(scans, dtype=object)[rows >= 0])


def require_same_sessions(scans: Iterable[str], visits: Sequence[str]) -> None:
    """Refuse scans of a session that no row has: the tables may name or count them otherwise."""
    sessions = in_visit_order(map(session_of, visits))
    known = {"", *map(session_key, sessions)}
    refuse_if_any(
        (scan for scan in scans if session_key(session_of(scan)) not in known),
        "Sessions must be named alike in the data and in the participants table, which has "
        f"{listing(sessions)}. Rename them there, or add the rows. It has no such session as in:",
    )


def read_roster(tables: Any, reader: TableReader) -> Roster:
    """Read one table or several. A column of sessions is read even if it is not to be kept."""
    given = listed_tables(tables)
    sheets = _spelled_alike([_read_sheet(each, reader, len(given) > 1) for each in given])
    # A file for each visit has every person once, so a column's sessions count across the tables.
    seen = defaultdict(set)
    for sheet in sheets:
        for who, session in zip(sheet.table.frame.index, sheet.sessions, strict=True):
            if session:
                seen[_sessions_name(sheet), bare(who)].add(session_key(session))
    long = {name for (name, _), sessions in seen.items() if len(sessions) > 1}
    return Roster(
        [
            sheet._replace(by_visit=True)
            if any(sheet.sessions) and _sessions_name(sheet) in long
            else sheet
            for sheet in sheets
        ]
    )


def _sessions_name(sheet: Sheet) -> str:
    return fold_name(sheet.named_by[0]) if sheet.named_by else ""


def _read_sheet(given: TableLike, reader: TableReader, among_others: bool) -> Sheet:
    path = "" if isinstance(given, pd.DataFrame) else Path(str(given)).absolute().as_posix()
    if match := _SESSIONS_FILE.search(path):
        return _read_sessions_file(given, match[1], reader)
    with_sessions = reader._replace(only=lambda n: reader.only(n) or SESSION_KEYS.is_key(n))
    table = with_ids(with_sessions(given), reader.paths)
    frame, columns = table.frame, session_columns(table.frame)
    if has_sessions(frame.index):
        by_person = frame.set_axis(pd.Index(map(person_of, frame.index), dtype=object))
        sheet = Sheet(table._replace(frame=by_person), list(map(session_of, frame.index)), (), True)
    else:
        sessions = next(iter(columns.values()), [""] * len(frame))
        if reader.paths in frame:
            sessions = list(map(_session_of_row, sessions, frame[reader.paths]))
        is_bids = among_others and path.removesuffix(".gz").endswith("/sessions.tsv")
        by_visit = bool(columns) and (is_bids or frame.index.has_duplicates)
        sheet = Sheet(table, sessions, list(columns), by_visit)
    return _without(sheet, [name for name in frame if not reader.only(name)])


def _session_of_row(session: str, path: Any) -> str:
    """Give a row the session in its path, unless its own cell names another."""
    found = "" if pd.isna(path) else session_in(Path(path))
    return found if not session or session_key(found) == session_key(session) else session


def _read_sessions_file(given: TableLike, person: str, reader: TableReader) -> Sheet:
    """Read one person's BIDS table of sessions, which has no column of ids."""
    table = reader._replace(
        keys=SESSION_KEYS, only=lambda name: reader.only(name) and name != "participant_id"
    )(given)
    frame = table.frame.set_axis(pd.Index([person] * len(table.frame), dtype=object))
    return Sheet(table._replace(frame=frame), list(map(as_session, table.frame.index)), (), True)


def _without(sheet: Sheet, columns: Sequence[str | None]) -> Sheet:
    frame = sheet.table.frame.drop(columns=list(columns), errors="ignore")
    return sheet._replace(table=sheet.table._replace(frame=frame))


def _spelled_alike(sheets: list[Sheet]) -> list[Sheet]:
    """Spell each person's id as the first table that has it does, unless that merges two people."""
    spellings: dict[str, str] = {}
    respelled = []
    for sheet in sheets:
        frame = sheet.table.frame
        keys = [unpadded(who) or bare(who) for who in frame.index]
        if len(set(keys)) == len(set(map(bare, frame.index))):
            ids = list(map(spellings.get, keys, frame.index))
            frame = frame.set_axis(pd.Index(ids, dtype=object))
        for key, who in zip(keys, frame.index, strict=True):
            spellings.setdefault(key, who)
        respelled.append(sheet._replace(table=sheet.table._replace(frame=frame)))
    return respelled
