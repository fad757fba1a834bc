"""Tables with a row for each subject: their ids, and several of them as one."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any, suggestion
from bnsp_dask.io.columns import as_levels, as_numbers, holds_numbers, settled
from bnsp_dask.io.ids import as_id, id_from_path, person_of, unpadded
from bnsp_dask.io.keys import Keys, fold_name
from bnsp_dask.io.levels import in_order, level_orders, respelled
from bnsp_dask.io.paths import find_files
from bnsp_dask.io.sessions import scan_key, scan_label, session_of
from bnsp_dask.io.tables import Table, TableLike

logger = logging.getLogger(__name__)

_USUAL_IDS = (
    ("participant_id",),
    ("subject_id", "subjectid", "participant", "subject", "id"),
    # UK Biobank, ENIGMA, ABIDE, the NIMH Data Archive, ADNI and PLINK
    ("eid", "f.eid", "participant.eid", "subjid", "subj_id", "sub_id", "subid"),
    ("src_subject_id", "ptid", "iid", "#iid"),
    ("subjectkey", "participantid", "record_id", "subj", "sub"),
    ("lh.*.*", "rh.*.*", "measure:*"),  # the corner cells of FreeSurfer's tables
)


class Subjects(NamedTuple):
    """One or more tables as one, indexed by id."""

    frame: pd.DataFrame
    header: list[str]  # also of the columns that were not read


def id_keys(id_column: Sequence[str] = (), file_column: str | None = None) -> Keys:
    """The names of a column of ids: those given, the usual ones, and last a column of paths."""
    ranks = [*([name] for name in id_column), *_USUAL_IDS]
    weak = "" if "id" in map(fold_name, id_column) else "id"
    return Keys(
        ranks,
        "participant_id",
        f", or name it in {named('id_column')}",
        weak,
        file_column,
        row_names=True,
    )


def require_id_columns(id_column: Sequence[str], header: Sequence[str]) -> None:
    """Refuse a name for the ids that no table has: one of the usual names has stood in for it."""
    refuse_if_any(
        (
            f"{name!r}. {suggestion(name, header)}"
            for name in id_column
            if fold_name(name) not in map(fold_name, header)
        ),
        f"{named('id_column')} names no column:",
    )


def listed_tables(tables: Any) -> list[TableLike]:
    """List one table or several, with wildcards expanded."""
    given = tables if isinstance(tables, list | tuple) else [tables]
    if not given:
        raise BnspError("No table was given.")
    return [
        table for each in given for table in (find_files(each) if isinstance(each, str) else [each])
    ]


def with_ids(table: Table, file_column: str | None = None) -> Table:
    """Index a table by id, taking the ids from its paths if those are all that name its rows.

    Where PLINK's individual ids repeat between families, the ids are FID_IID.
    """
    frame, names = table.frame, list(table.frame.index)
    ids = list(map(as_id, names))
    family = next((name for name in frame if fold_name(name) in ("fid", "#fid")), None)
    if table.key == file_column:
        ids = list(map(id_from_path, names))
    elif fold_name(table.key) == "iid" and family and _in_several_families(frame[family]):
        ids = [f"{fid}_{iid}" for fid, iid in zip(as_levels(frame[family]), ids, strict=True)]
    if fold_name(table.key) != "participant_id":
        logger.info("The ids of %s are from its column %s.", table.origin, table.key)
    return table._replace(frame=frame.set_axis(pd.Index(ids, dtype=object)))


def _in_several_families(families: pd.Series) -> bool:
    return bool(families.groupby(level=0).nunique(dropna=False).max() > 1)


def combine(tables: Sequence[Table]) -> Subjects:
    """Gather all rows and all columns. A cell that several tables fill must be the same in each."""
    spellings: dict[str, str] = {}
    frames = []
    for table in tables:
        table.require_unique()
        ids = table.frame.index
        compared = pd.Series(ids, list(map(scan_key, ids)), object)
        twice = compared[compared.index.duplicated(keep=False)]
        refuse_if_any(
            (" and ".join(same) for _, same in twice.groupby(level=0)),
            f"{table.origin} has more than one row for a subject:",
        )
        if len(tables) > 1:
            spelled = [spellings.setdefault(_unpadded_key(who), who) for who in ids]
            ids = pd.Index(spelled if len(set(spelled)) == len(ids) else ids, dtype=object)
        frames.append(table.frame.set_axis(ids))
    header = list(dict.fromkeys(name for table in tables for name in table.header))
    frame = frames[0] if len(frames) == 1 else _merged(frames, [each.origin for each in tables])
    return Subjects(frame, header)


def _unpadded_key(scan: str) -> str:
    person = person_of(scan)
    return scan_key(scan_label(unpadded(person) or person, session_of(scan)))


def _merged(frames: list[pd.DataFrame], origins: list[str]) -> pd.DataFrame:
    ids = pd.Index(dict.fromkeys(who for frame in frames for who in frame.index), dtype=object)
    orders = {name: order for frame in frames[::-1] for name, order in level_orders(frame).items()}
    columns, faults, partial = {}, [], []
    for name in dict.fromkeys(name for frame in frames for name in frame):
        parts = [frame[name] for frame in frames if name in frame]
        cells = parts[0] if len(parts) == 1 else _stacked(parts).dropna()
        if len(parts) > 1:
            first = cells[~cells.index.duplicated()]
            if len(differing := cells.index[cells.to_numpy() != first[cells.index].to_numpy()]):
                faults.append(f"{name}, for {listing(differing.unique(), 5)}")
            cells = first
        if absent := len(ids) - len({who for part in parts for who in part.index}):
            partial.append(f"{name} ({absent})")
        cells = cells.reindex(ids)
        columns[name] = in_order(cells, orders[name]) if name in orders else settled(cells)
    refuse_if_any(faults, f"The tables {listing(origins)} disagree on:")
    if partial:
        logger.warning(
            "Some subjects are in no table that has these columns: %s.", listing(partial)
        )
    return pd.DataFrame(columns, ids)


def _stacked(parts: list[pd.Series]) -> pd.Series:
    """Stack a column's parts, as numbers if most of its cells are, and otherwise as levels."""
    numbers = sum(part.count() for part in parts if holds_numbers(part))
    if 2 * numbers >= sum(part.count() for part in parts):
        return pd.concat(map(as_numbers, parts))
    return respelled(pd.concat(as_levels(part).astype(object) for part in parts))[0]
