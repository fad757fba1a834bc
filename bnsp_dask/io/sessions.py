"""Sessions' names: in scans' labels, in paths, and in a table's column."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from bnsp_dask.errors import BnspError
from bnsp_dask.io.columns import as_levels
from bnsp_dask.io.ids import as_id, bare, person_of
from bnsp_dask.io.keys import Keys
from bnsp_dask.io.levels import in_order

SESSION_ID = "session_id"
SESSION_KEYS = Keys(
    (
        (SESSION_ID,),
        ("sessionid", "session", "ses", "ses_id", "session_label"),
        (
            *("visit", "visit_id", "visitid", "visit_name", "visit_number", "visit_code"),
            *("timepoint", "time_point", "wave"),
            # The NIMH Data Archive, REDCap and ADNI
            *("eventname", "event_name", "redcap_event_name", "viscode", "viscode2"),
        ),
    ),
    SESSION_ID,
)

_ENTITY = re.compile(r"(?<![A-Za-z0-9])ses-(?:\d+\.\d+(?![A-Za-z0-9])|[A-Za-z0-9]+)")
_NUMBER = re.compile(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)")
_BASELINE = re.compile(r"bl|base.*|pre.*|before|initial|test")


def session_of(scan: str) -> str:
    """Give the session in a scan's label: `ses-2` for `sub-01_ses-2`, and nothing for `sub-01`."""
    return scan[len(person_of(scan)) + 1 :]


def scan_label(person: str, session: str) -> str:
    return f"{person}_{session}" if session else person


def has_sessions(scans: Iterable[str]) -> bool:
    return any(map(session_of, scans))


def session_in(path: Path) -> str:
    """Give the last `ses-<label>` in a path, or nothing."""
    return next(reversed(_ENTITY.findall(str(path))), "")


def as_session(cell: str) -> str:
    """Write a table's name for a session as BIDS does: `2.0` is `ses-2`."""
    name = as_id(re.sub(r"(?i)^ses-|\s", "", cell))
    return "" if name in ("", "unknown") else f"ses-{name}"  # pyAFQ's word for no session


@functools.lru_cache(maxsize=4096)
def session_key(session: str) -> str:
    """Reduce a session's name to what all its spellings share.

    That is without case, prefix, padding zeros and punctuation, but for that between two digits.
    """
    name = re.sub(r"^(ses(sion)?[-_]?)+(?=.)", "", session.casefold())
    name = re.sub(r"(\.[0-9]*[1-9])0+(?![0-9])|(?<=[0-9])\.0+(?![0-9])", r"\1", name)
    name = re.sub(r"(?<![0-9.])0+(?=[0-9])", "", name)
    return re.sub(r"(?<=\D)[\W_]|[\W_](?!\d)", "", name) or name


def scan_key(scan: str) -> str:
    """Reduce a scan's label to what all its spellings share."""
    session = session_key(session_of(scan))
    return scan_label(bare(person_of(scan)), session and f"ses-{session}")


def in_visit_order(sessions: Iterable[str]) -> list[str]:
    """Sort distinct sessions with a baseline first, and numbers by their size."""

    def place(session: str) -> tuple[bool, list[str | float], str]:
        key = session_key(session)
        parts = [float(part) if at % 2 else part for at, part in enumerate(_NUMBER.split(key))]
        return not _BASELINE.fullmatch(key), parts, session

    return sorted(set(sessions) - {""}, key=place)


def with_session_column(table: pd.DataFrame) -> pd.DataFrame:
    """Put the sessions of a table's labels in its first column, if they have any."""
    if not has_sessions(table.index):
        return table
    sessions = pd.Series([session_of(scan) or None for scan in table.index], table.index, object)
    column = in_order(sessions, in_visit_order(sessions.dropna())).rename(SESSION_ID)
    return pd.concat([column, table.drop(columns=SESSION_ID, errors="ignore")], axis="columns")


def with_people(table: pd.DataFrame, labels: str) -> pd.DataFrame:
    """Replace a column of scans' labels by `participant_id` and, if they have any, `session_id`."""
    table, at = table.copy(), table.columns.get_loc(labels)
    scans = table.pop(labels)
    if has_sessions(scans):
        table.insert(at, SESSION_ID, scans.map(session_of))
    table.insert(at, "participant_id", scans.map(person_of))
    return table


def session_columns(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Read the column that names the rows' sessions. Several are a doubt: they disagree."""
    ranked = SESSION_KEYS.ranked(list(frame.columns))
    filled = ([name for name in rank if frame[name].count()] for rank in ranked)
    readings: dict[tuple[str, ...], tuple[str, list[str]]] = {}
    for name in next(filter(None, filled), []):
        sessions = ["" if pd.isna(cell) else as_session(cell) for cell in as_levels(frame[name])]
        readings.setdefault(tuple(map(session_key, sessions)), (name, sessions))
    return dict(readings.values())


def doubt_about(columns: Iterable[str], origin: str) -> BnspError:
    return BnspError(
        f"{' or '.join(columns)} could name the sessions of {origin}, and they differ. "
        f"Rename the right one to {SESSION_ID}."
    )
