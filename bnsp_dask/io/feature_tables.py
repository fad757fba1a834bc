"""Tables of features: wide, with a row for each subject, or long, as AFQ writes them."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnsp_dask.errors import BnspError, listing, named, refuse_if_any
from bnsp_dask.io.columns import as_levels, describe_unread, holds_numbers, unread_cells
from bnsp_dask.io.ids import bare
from bnsp_dask.io.keys import fold_name
from bnsp_dask.io.names import matching, select_columns
from bnsp_dask.io.participants import Subjects, combine, listed_tables, with_ids
from bnsp_dask.io.tables import Table, TableLike, TableReader

logger = logging.getLogger(__name__)

# The names of columns, folded, that say something else than a measurement of the brain.
_COVARIATE = re.compile(r"age|sex|gender|site|scanner|dx|diagnosis|group|#?fid|unnamed:_\d+")
_PLACE = re.compile(
    r"(node|point|position|pos|segment|section|vertex|index|label|roi|region|parcel|tract|bundle)"
    r"_?(id|index|number|no)?"
)
_VISIT = re.compile(r"(ses|session|visit|viscode|event|eventname|time|timepoint|wave|run)_?(id)?")
_LEAST_TO_COMPARE = 8  # subjects, for a feature to be a covariate by its values alone


def read_features(
    tables: Any,
    reader: TableReader,
    chosen: Sequence[str],
    participants: pd.DataFrame,
    covariates: Collection[str],
) -> Subjects:
    """Read the `chosen` columns or, with none, all that are not covariates.

    `covariates` are names that the participants' tables have, whether or not they were read.
    """
    read = combine([_read_one(table, reader, chosen) for table in listed_tables(tables)])
    select_columns(read.header, chosen, "The table of features has no column")
    features = read.frame
    if not chosen:
        others = _find_covariates(features, participants, set(map(fold_name, covariates)))
        if others and len(others) == features.shape[1]:
            raise BnspError(
                f"All columns of the table of features seem covariates: {listing(others)}. "
                f"Choose the features with {named('features')}."
            )
        if others:
            logger.warning("Taken for covariates, and not features: %s.", listing(others, 30))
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
    return read._replace(frame=features)


def _read_one(given: TableLike, reader: TableReader, chosen: Sequence[str]) -> Table:
    table = with_ids(reader._replace(only=matching(chosen or "*"))(given))
    if table.frame.index.value_counts().median() == 1:
        return table
    whole = with_ids(reader(given)) if chosen else table  # other columns say where a row belongs
    return _widened(whole, list(table.frame) if chosen else None)


def _widened(table: Table, measures: list[str] | None) -> Table:
    """Turn a row for each subject and place into a row for each subject."""
    frame = table.frame
    varying = list(frame.columns[frame.groupby(level=0).nunique().max() > 1])
    places = [
        name
        for name in varying
        if not holds_numbers(frame[name]) or _PLACE.fullmatch(fold_name(name))
    ]
    if not places or any(_VISIT.fullmatch(fold_name(name)) for name in varying):
        table.require_unique()
    if measures is None:
        measures = [name for name in frame if name not in places and holds_numbers(frame[name])]
        measures = [name for name in measures if name and not _COVARIATE.fullmatch(fold_name(name))]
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
    names = [f"{name}_{labels[n]}" if len(measures) > 1 else labels[n] for name, n in wide.columns]
    return table._replace(frame=wide.set_axis(names, axis="columns"))


def _find_covariates(features: pd.DataFrame, table: pd.DataFrame, names: set[str]) -> list[str]:
    """Find the columns of words, those named as a covariate, and those that repeat one's values."""
    known = table.select_dtypes("number").set_axis(table.index.map(bare))
    known = known.reindex(features.index.map(bare))
    copies = {
        hash(column.to_numpy(np.float32).tobytes())
        for _, column in known.items()
        if column.count() >= _LEAST_TO_COMPARE and column.nunique() > 1
    }
    return [
        name
        for name, column in features.items()
        if fold_name(name) in names
        or _COVARIATE.fullmatch(fold_name(name))
        or not holds_numbers(column)
        or (column.dtype.kind == "f" and hash(column.to_numpy(np.float32).tobytes()) in copies)
    ]
