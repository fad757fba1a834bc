"""Tables of features: wide, with a row for each subject, or long, as AFQ writes them."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.errors import BnspError, Note, listing, named, refuse_if_any
from bnsp_dask.io.columns import as_levels, describe_unread, holds_numbers, unread_cells
from bnsp_dask.io.keys import fold_name, name_words
from bnsp_dask.io.names import matching, select_columns
from bnsp_dask.io.participants import Subjects, combine, listed_tables, with_ids
from bnsp_dask.io.sessions import (
    SESSION_KEYS,
    doubt_about,
    has_sessions,
    scan_label,
    session_columns,
    session_in,
    session_key,
)
from bnsp_dask.io.tables import Table, TableLike, TableReader

logger = logging.getLogger(__name__)

# Words in the names of columns that are no measurement of the brain. Some count only as the
# first word: later on, dx may mean dexter.
_COVARIATE = re.compile(r"age|sex|gender|scanner|diagnosis|(exam|scan)?date")
_COVARIATE_FIRST = re.compile(r"site|dx|group|unnamed|fid|rid")
_VISIT = re.compile(
    r"ses|session|visit|viscode|event|eventname|time|timepoint|wave|run|phase|(exam|scan)?date"
)
_PLACE = re.compile(
    r"(node|point|position|pos|segment|section|vertex|index|label|roi|region|parcel|tract|bundle"
    r"|structure|struct|hemi|hemisphere|side|measure|metric|feature|variable|name)"
    r"_?(id|index|number|no|name)?"
)
_LEAST_TO_COMPARE = 8  # subjects, for a feature to be a covariate by its values alone


def read_features(tables: Any, reader: TableReader, chosen: Sequence[str]) -> Subjects:
    """Read the `chosen` columns or, with none, all, with a row for each scan."""
    read = combine([_read_one(table, reader, chosen) for table in listed_tables(tables)])
    select_columns(read.header, chosen, "The table of features has no column")
    return read


def only_features(
    features: pd.DataFrame,
    chosen: Sequence[str],
    participants: pd.DataFrame,
    covariates: Collection[str],
) -> pd.DataFrame:
    """Drop the covariates, unless the columns were `chosen`, and refuse what is no number.

    `covariates` are names that the participants' tables have, whether or not they were read.
    """
    if not chosen:
        others = _find_covariates(features, participants, set(map(fold_name, covariates)))
        if others and len(others) == features.shape[1]:
            raise BnspError(
                f"All columns of the table of features seem covariates: {listing(others)}. "
                f"Choose the features with {named('features')}."
            )
        if others:
            note = f"These are covariates or words, and so no features: {listing(others, 30)}."
            logger.warning(Note(f"{note} To choose otherwise, pass {named('features')}."))
        features = features.drop(columns=others)
    if features.empty:
        raise BnspError("The table of features has no column but the ids.")
    faulty = [features[name] for name, dtype in features.dtypes.items() if dtype.kind != "f"]
    if words := [column.name for column in faulty if not holds_numbers(column)]:
        raise BnspError(f"Features must be numbers, but {listing(words)} holds words.")
    refuse_if_any(
        (describe_unread(column.name, unread_cells(column)) for column in faulty),
        "Some cells of the table of features cannot be read:",
    )
    return features


def _read_one(given: TableLike, reader: TableReader, chosen: Sequence[str]) -> Table:
    """Read a table with a row for each scan, widening it if it is long."""
    is_chosen = matching(chosen or "*")
    reader = reader._replace(text=SESSION_KEYS.is_key)
    some = reader._replace(only=lambda name: is_chosen(name) or SESSION_KEYS.is_key(name))
    table = _by_scan(with_ids(some(given)), given)
    table = table._replace(frame=table.frame[list(filter(is_chosen, table.frame))])
    table.require_distinct_columns(is_chosen)
    if table.frame.index.value_counts().median() == 1:
        return table
    # Other columns say where a row belongs, and there NA may be the nucleus accumbens.
    whole = _by_scan(with_ids(reader._replace(words=["NA"])(given)), given)
    return _widened(whole, list(table.frame) if chosen else None)


def _by_scan(table: Table, given: TableLike) -> Table:
    """Add to a table's ids the sessions in its column of them, or else the one in its path."""
    frame, columns = table.frame, session_columns(table.frame)
    of_file = "" if isinstance(given, pd.DataFrame) else session_in(Path(given).absolute())
    if len(columns) > 1 and frame[list(columns)].groupby(level=0).nunique().max(axis=None) > 1:
        raise doubt_about(columns, table.origin)
    sessions = next(iter(columns.values())) if len(columns) == 1 else [""] * len(frame)
    if of_file and len(keys := set(map(session_key, sessions))) == 1:
        if keys - {"", session_key(of_file)}:
            logger.warning(
                "%s is read as %s, by its path, though its column %s says %s.",
                table.origin,
                of_file,
                listing(columns),
                sessions[0],
            )
        sessions = [of_file] * len(frame)
    if not has_sessions(frame.index):
        frame = frame.set_axis(pd.Index(map(scan_label, frame.index, sessions), dtype=object))
    return table._replace(frame=frame.drop(columns=list(filter(SESSION_KEYS.is_key, frame))))


def _has_word(name: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, name_words(name)))


def _names_covariate(name: str) -> bool:
    first = name_words(name)[:1]
    return _has_word(name, _COVARIATE) or any(map(_COVARIATE_FIRST.fullmatch, first))


def _find_places(table: Table) -> list[str]:
    """Find the columns that say where a long table's rows lie: words first, and then numbers.

    Those named as places count even if constant, as in a file for each tract. Other columns of
    words count only while they are needed to tell a subject's rows apart.
    """
    frame = table.frame
    varying = list(frame.columns[frame.groupby(level=0).nunique().max() > 1])
    places = [name for name in frame if _PLACE.fullmatch(fold_name(name))]
    for name in varying:
        ambiguous = frame[places].reset_index().duplicated().any()
        if ambiguous and name not in places and not holds_numbers(frame[name]):
            places.append(name)
    if not places or any(_has_word(name, _VISIT) for name in varying):
        table.require_unique()  # they are visits, and no places
    return sorted(places, key=lambda name: (holds_numbers(frame[name]), fold_name(name)))


def _widened(table: Table, measures: list[str] | None) -> Table:
    """Turn a row for each subject and place into a row for each subject."""
    frame, places = table.frame, _find_places(table)
    if measures is None:
        measures = [name for name in frame if name not in places and holds_numbers(frame[name])]
        measures = [name for name in measures if not _names_covariate(name)]
        if len(measures) > 1:
            raise BnspError(
                f"{table.origin} has a row for each subject and {listing(places)}. Choose what to "
                f"read from {listing(measures)}, as in {named('features', measures[0])}."
            )
    measures = [name for name in measures if name not in places]
    refuse_if_any(
        (f"line {line}" for line in table.lines[frame[places].isna().any(axis="columns")]),
        f"Some rows of {table.origin} lack their {' or '.join(places)}:",
    )
    numbers = frame.reset_index(drop=True).groupby(places, observed=True).ngroup().to_numpy()
    examples = frame[places].iloc[np.unique(numbers, return_index=True)[1]]
    labels = ["_".join(row) for row in examples.apply(as_levels).to_numpy()]
    rows = frame[measures].set_index(numbers, append=True)
    if len(twice := rows.index[rows.index.duplicated()]):
        cells = listing((f"{who} at {labels[number]}" for who, number in twice), 5)
        raise BnspError(f"{table.origin} has more than one row for {cells}.")
    wide = rows.unstack().infer_objects()
    if len(rows) < wide.shape[0] * len(labels) / 2:
        raise BnspError(
            f"{table.origin} has several rows for a subject, and few subjects share a "
            f"{' and '.join(places)}. It needs a row for each subject, or subject and place."
        )
    logger.info("%s is long: its features are named by %s.", table.origin, " and ".join(places))
    names = [f"{name}_{labels[n]}" if len(measures) > 1 else labels[n] for name, n in wide.columns]
    return table._replace(frame=wide.set_axis(names, axis="columns"))


def _find_covariates(features: pd.DataFrame, table: pd.DataFrame, names: set[str]) -> list[str]:
    """Find the columns of words, those named as a covariate, and those that repeat one's values."""
    known = table.select_dtypes("number").reindex(features.index)
    copies = {
        hash(column.to_numpy(np.float32).tobytes())
        for _, column in known.items()
        if column.count() >= _LEAST_TO_COMPARE and column.nunique() > 1
    }
    return [
        name
        for name, column in features.items()
        if fold_name(name) in names
        or _names_covariate(name)
        or not holds_numbers(column)
        or (column.dtype.kind == "f" and hash(column.to_numpy(np.float32).tobytes()) in copies)
    ]
