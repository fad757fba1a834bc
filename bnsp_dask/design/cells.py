"""Checks on the cells that a fit uses: faults and codes among them would change its answer."""

import logging
import re
from collections.abc import Callable, Collection

import pandas as pd

from bnsp_dask.errors import Note, named, refuse_if_any
from bnsp_dask.io.codes import declaring, describe_suspects, suspect_codes, suspect_levels
from bnsp_dask.io.columns import as_levels, describe_unread, holds_numbers, settled, unread_cells
from bnsp_dask.io.keys import name_words

logger = logging.getLogger(__name__)

_SITE = re.compile(
    r"(mri?|scan|study)?(site|scanner|cent(er|re)|batch|machine|manufacturer|vendor|hospital|clinic"
    r"|coil|device|race|ethnicity)s?(id|no|num|number|code)?|.*serial(no|number)?"
)
_ALONE = re.compile(r"(study|cohort|protocol)( (id|no|num|number|code))?")
_UK_BIOBANK_CENTRE = re.compile(r"(participant )?([fpx] )?54( i)?( \d+)*")
_QUANTITY = re.compile(
    r"(year|month|week|day|hour|minute|visit|admission)s?|time|age|size|count|n|distance|duration"
    r"|score|mean|volume|stay"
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
    for name in (name for name in table if not is_measured(name)):
        column = columns[name]
        if column.dtype.kind == "f" and name in covariates and _numbers_sites(column):
            columns[name] = column = as_levels(column)
            note = f"The numbers in {name} are taken as {column.nunique()} levels."
            logger.warning(Note(f"{note} For a slope, pass {named('numeric', name)}."))
        is_numeric = column.dtype.kind == "f"
        if found := suspect_codes(column.to_numpy()) if is_numeric else suspect_levels(column):
            codes[name] = found
    if numeric := [name for name in codes if holds_numbers(columns[name])]:
        or_else = f" If they are measurements, pass {named('numeric', ','.join(numeric))}."
    else:
        or_else = " If they are levels, give them other names."
    refuse_if_any(
        (describe_suspects(columns[name], each) for name, each in codes.items()),
        f"Some values look like codes for missing. If they are, pass {declaring(codes)}.{or_else}",
    )
    return pd.DataFrame(columns, table.index)


def names_sites(name: str) -> bool:
    """Whether a column's name is like site or scanner, and not like years_at_site."""
    words = name_words(name)
    if any(pattern.fullmatch(" ".join(words)) for pattern in (_ALONE, _UK_BIOBANK_CENTRE)):
        return True
    return any(map(_SITE.fullmatch, words)) and not any(map(_QUANTITY.fullmatch, words))


def _numbers_sites(column: pd.Series) -> bool:
    """Whether a column so named has a few whole numbers. With two, a slope is the same model."""
    values = column.dropna().unique()
    few = 2 < len(values) <= min(_MOST_SITES, len(column) / 2)
    return bool(few and names_sites(str(column.name)) and (values == values.round()).all())
