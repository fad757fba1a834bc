"""Who is in a fit, and why each of the others is not."""

import logging
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from bnsp_dask.design.cells import checked_cells
from bnsp_dask.design.conditions import Condition
from bnsp_dask.design.participants import Participants
from bnsp_dask.design.scans import Verdict, scans_to_leave_out
from bnsp_dask.errors import BnspError, listing, named, refuse_if_any, suggestion

logger = logging.getLogger(__name__)

# Like all reasons, these follow "left out with".
EXCLUDED, NOT_SELECTED = "an id that was excluded", "an id outside the selection"


def reasons_to_leave_out(
    participants: Participants,
    columns: Sequence[str],
    response: str | None,
    where: str | None,
    unwanted: Mapping[str, str],
    scans: Verdict | None,
    keep: Collection[str],
) -> pd.Series:
    """Give each subject's first reason, or nothing.

    First comes the user's own choice, then the condition, the `columns`, and the scan.
    """
    table = participants.table
    reasons = pd.Series([unwanted.get(who, "") for who in table.index], table.index, object)

    def those_left() -> Participants:
        if (reasons != "").all():
            counts = listing(
                f"{count:,} with {why}" for why, count in reasons.value_counts().items()
            )
            raise BnspError(f"No subject is left to fit. Left out: {counts}.")
        return participants._replace(table=table[reasons == ""])

    if where is not None:
        failing = _failing(Condition(where), participants, those_left().table.index)
        reasons[failing.index] = failing
    reasons.update(pd.Series(those_left().complete(columns, response)[1], dtype=object))
    if scans is not None:
        reasons.update(scans_to_leave_out(scans, those_left().table[list(columns)], keep))
    return reasons


def _failing(condition: Condition, participants: Participants, among: pd.Index) -> pd.Series:
    """Give the reason for each of some subjects who is not known to meet a condition."""
    table, columns = participants.table, condition.columns
    refuse_if_any(
        (
            f"{name!r}. {suggestion(name, participants.names)}"
            for name in columns
            if name not in table
        ),
        f"In {named('where')}, put levels in quotes, and give ids to {named('exclude')}. The "
        "participants table has no column",
    )
    # A code such as -999 would pass for little motion.
    cells = checked_cells(table.loc[among, columns], (), participants.is_measured)
    holds = condition.holds(cells)
    reasons = pd.Series(f"values that fail {condition.text}", among, object)
    for who, row in cells.isna()[holds.isna().to_numpy()].iterrows():
        reasons[who] = f"no {listing(row.index[row] if row.any() else row.index)}"
    logger.info("%d of %d subjects meet %s.", holds.sum(), len(among), condition.text)
    return reasons[~holds.fillna(False).to_numpy(bool)]
