"""A cohort's participants with one fit's changes: other tables, codes, types and codings."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bnsp_dask.cohort.participants import text_columns
from bnsp_dask.design.dependence import names_families
from bnsp_dask.design.participants import Participants
from bnsp_dask.errors import BnspError, listing, named
from bnsp_dask.io.codes import codes_for, require_known_columns, without_codes
from bnsp_dask.io.columns import as_levels, as_numbers, settled
from bnsp_dask.io.ids import bare, person_of
from bnsp_dask.io.names import matching, select_columns
from bnsp_dask.io.participants import id_keys, listed_tables, require_id_columns
from bnsp_dask.io.paths import on_disk
from bnsp_dask.io.roster import Roster, read_roster, require_same_sessions
from bnsp_dask.io.sessions import scan_key
from bnsp_dask.io.tables import TableReader
from bnsp_dask.options import TableChanges

logger = logging.getLogger(__name__)


def changed_participants(
    table: pd.DataFrame,
    attributes: Mapping[str, Any],
    changes: TableChanges,
    columns: Sequence[str],
) -> Participants:
    """Apply the changes to a cohort's table. Of other tables, only the `columns` are read."""
    variants, made, header = dict(attributes["variants"]), [], list(table)
    if changes.participants is not None:
        text = matching([*changes.categorical, *text_columns(table)])
        wanted = matching([*columns, *changes.categorical])

        def only(name: str) -> bool:
            return wanted(name) or names_families(name)

        reader = TableReader(id_keys(changes.id_column), only, text, changes.missing)
        given = read_roster(changes.participants, reader)
        require_id_columns(changes.id_column, given.header)
        header = list(dict.fromkeys([*header, *given.header]))
        files = (on_disk(each) for each in listed_tables(changes.participants))
        made.append(" and ".join(each[0].name if each else "a data frame" for each in files))
        table = table.assign(**_for_scans(given, table.index, made[0]))
        variants = {name: each for name, each in variants.items() if name not in given.columns}
    elif changes.id_column:
        raise BnspError(f"{named('id_column')} describes the table in {named('participants')}.")
    if changes.missing:
        require_known_columns(changes.missing, header)
        table = _without_codes(
            table, [name for name in table if name not in variants], changes.missing
        )
        made.append(f"{listing(changes.missing)} as missing")
    if changes.coding is not None and any(
        each["coding"] != changes.coding for each in variants.values()
    ):
        variants = {name: each | {"coding": changes.coding} for name, each in variants.items()}
        made.append(f"{changes.coding} coding")
    categorical = select_columns(table, changes.categorical)
    for name in categorical:
        if name in variants:
            variants[name] = variants[name] | {"coding": "genotypic"}
        else:
            table = table.assign(**{name: as_levels(table[name])})
        made.append(f"{name} as categorical")
    # A wildcard only vouches for numbers. A column of levels must be named to become a slope.
    for name in (name for name in changes.numeric if name in table):
        if name in categorical:
            raise BnspError(f"{name} is in both {named('categorical')} and {named('numeric')}.")
        table = table.assign(**{name: as_numbers(table[name])})
    made += [f"{listing(changes.numeric)} as numeric"] if changes.numeric else []
    return Participants.of(
        table,
        {**attributes, "variants": variants},
        source=", ".join(made) or None,
        measured=changes.numeric,
        unread=[name for name in header if name not in table],
    )


def _without_codes(table: pd.DataFrame, names: list[str], missing: Sequence[str]) -> pd.DataFrame:
    left = {name: without_codes(table[name], codes_for(name, missing)) for name in names}
    counts = {name: table[name].count() - left[name].count() for name in names}
    if found := listing(f"{name} ({count})" for name, count in counts.items() if count):
        logger.warning("Codes are read as missing: %s.", found)
    return table.assign(**left)


def _for_scans(roster: Roster, scans: pd.Index, name: str) -> dict[str, pd.Series]:
    """Pick the tables' rows for a cohort's scans. One that has no row has missing values."""
    table, unlisted, visits = roster.rows_for(list(scans))
    # A table may be of some sessions only. But a row left over beside a scan may be that scan's.
    scanned = set(map(scan_key, scans))
    spare = {bare(person_of(visit)) for visit in visits if scan_key(visit) not in scanned}
    require_same_sessions((scan for scan in unlisted if bare(person_of(scan)) in spare), visits)
    if len(table) == 0:
        raise BnspError(
            f"No subject of the cohort (ids like {listing(scans[:2])}) has a row in {name} "
            f"(ids like {listing(visits[:2] or roster.people[:2])})."
        )
    absent = scans[~scans.isin(table.index) | scans.isin(unlisted)]
    if len(absent):
        logger.warning(
            "With no row in %s, and so none of its columns (%d): %s.",
            name,
            len(absent),
            listing(absent),
        )
    return {name: settled(each) for name, each in table.reindex(scans).items()}
