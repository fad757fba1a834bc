"""Checks on the cells that a fit uses: faults and codes among them would change its answer."""

import logging
import re
from collections.abc import Callable, Collection

import pandas as pd

from bnsp_dask.errors import Note, named, refuse_if_any
from bnsp_dask.io.codes import declaring, describe_suspects, suspect_codes
from bnsp_dask.io.columns import as_levels, describe_unread, settled, unread_cells

logger = logging.getLogger(__name__)

_UNORDERED = re.compile(
    r".*(site|scanner|cent(er|re)|batch|study|cohort|machine|manufacturer|vendor|hospital|clinic"
    r"|coil|protocol)s?(id|n[or]|num|number|code|serial|serialnumber|model|type|name|mri)?\d*"
    r"|(device)?serial(number)?|race\d*|ethnicity|(f|p|x)?54(i?\d+)?"  # 54: UK Biobank's centre
)
_NO_SITE = re.compile(
    r"composite|parasite|opposite|(years?|months?|days?|time|visits?|^n)(of|at|in)"
)
_MOST_SITES = 100


def checked_cells(
    table: pd.DataFrame, covariates: Collection[str], is_measured: Callable[[str], bool]
) -> pd.DataFrame:
    """Refuse unread cells and likely codes for missing, and make numbered sites categorical."""
    refuse_if_any(
        (describe_unread(name, cells) for name in table if len(cells := unread_cells(table[name]))),
        "Some cells that this fit uses cannot be read:",
    )
    columns = {name: settled(table[name]) for name in table}
    codes = {}
    for name, column in columns.items():
        if column.dtype.kind == "f" and not is_measured(name):
            is_site = name in covariates and _numbers_sites(column)
            # A site's number may be anything, but for being negative.
            codes[name] = [c for c in suspect_codes(column.to_numpy()) if c < 0 or not is_site]
            if is_site and not codes[name]:
                columns[name] = as_levels(column)
                note = f"The numbers in {name} are taken as {column.nunique()} levels."
                logger.warning(Note(f"{note} For a slope, pass {named('numeric', name)}."))
    if found := {name: each for name, each in codes.items() if each}:
        refuse_if_any(
            (describe_suspects(columns[name], each) for name, each in found.items()),
            "Some values look like codes for missing. If they are, pass "
            f"{declaring({code for each in found.values() for code in each})}. If they are "
            f"measurements, pass {named('numeric', ','.join(found))}.",
        )
    return pd.DataFrame(columns, table.index)


def _numbers_sites(column: pd.Series) -> bool:
    """Whether a column has a few whole numbers, and a name like site or scanner.

    With two, a slope is the same model.
    """
    name, values = re.sub(r"[\W_]", "", str(column.name)).casefold(), column.dropna().unique()
    few = 2 < len(values) <= min(_MOST_SITES, len(column) / 2)
    is_named = _UNORDERED.fullmatch(name) and not _NO_SITE.search(name)
    return bool(few and is_named and (values == values.round()).all())
