"""A cohort as an analysis takes it, and as `bnsp info` describes it."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.cohort.participants import read_participants, text_columns
from bnsp_dask.design.attributes import describe_subjects, without_ids
from bnsp_dask.design.coding import as_level, select_columns
from bnsp_dask.design.design import Design
from bnsp_dask.design.participants import Participants
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.io.paths import bare, on_disk
from bnsp_dask.io.subjects import read_participants_table
from bnsp_dask.options import TableChanges
from bnsp_dask.spaces import SPACES, space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import Published, StoreLike, open_whole
from bnsp_dask.storage.variables import Variable, label

logger = logging.getLogger(__name__)

_SUBJECTS = (
    label("subject", "subject", "Name of the scan, sorted within each ingest"),
    label("participant_id", "subject", "Whose scan it is; not in format 1", optional=True),
    label("participants/subject", "subject", "Name of the scan, as in the root group"),
)


class Cohort(NamedTuple):
    """All of a cohort but its values, which tasks read from `store`.

    A pipeline checks its analyses against a cohort whose store is yet to be written.
    """

    participants: Participants
    space: Space
    attributes: Mapping[str, Any]
    store: Published
    sources: tuple[Location, ...] = ()  # all that was read, which a result must keep as private

    def inputs(self, design: Design) -> str:
        """Make a digest of what a fit with this design reads."""
        if (data := self.attributes.get("data_fingerprint")) is not None:
            return fingerprint(data, design.fingerprint)
        # Format 1 has one digest of the data and the table, which its results are known by.
        whole = self.attributes["fingerprint"]
        return whole if self.participants.source is None else fingerprint(whole, design.fingerprint)


def cohort_variables(kind: str) -> tuple[Variable, ...]:
    space = next(space for space in SPACES if space.cohort_kind == kind)
    return (*_SUBJECTS, *space.coordinates, space.values._replace(shards={space.values.dims[1]: 8}))


def cohort_kinds(dimension: str | None = None) -> list[str]:
    """List the kinds of cohort whose values lie on this dimension, or all of them."""
    return [space.cohort_kind for space in SPACES if dimension in (None, space.values.dims[1])]


def open_cohort(
    store: StoreLike, dimension: str | None = None, changes: TableChanges | None = None
) -> Cohort:
    published = open_whole(store, *cohort_kinds(dimension))
    dataset = published.dataset()
    return cohort_with(
        read_participants(published),
        space_of(dataset),
        dataset.attrs,
        published,
        changes or TableChanges(),
    )


def cohort_with(
    table: pd.DataFrame,
    space: Space,
    attributes: Mapping[str, Any],
    store: Published,
    changes: TableChanges,
) -> Cohort:
    """Make a cohort from its stored table and a fit's changes to it."""
    variants, made, files = dict(attributes["variants"]), [], []
    if changes.participants is not None:
        given = read_participants_table(
            changes.participants, (), [*changes.categorical, *text_columns(table)]
        )
        files = on_disk(changes.participants)
        made.append(files[0].name if files else "a data frame")
        table = table.assign(**_for_subjects(given, table.index, made[0]))
        variants = {name: variant for name, variant in variants.items() if name not in given}
    if changes.coding is not None and any(
        each["coding"] != changes.coding for each in variants.values()
    ):
        variants = {name: each | {"coding": changes.coding} for name, each in variants.items()}
        made.append(f"{changes.coding} coding")
    for name in select_columns(table, changes.categorical):
        if name in variants:
            variants[name] = variants[name] | {"coding": "genotypic"}
        else:
            table = table.assign(
                **{name: table[name].map(as_level, na_action="ignore").astype(object)}
            )
        made.append(f"{name} as categorical")
    participants = Participants.of(
        table, {**attributes, "variants": variants}, ", ".join(made) or None
    )
    return Cohort(
        participants, space, attributes, store, (store.location, *map(Location.of, files))
    )


def _for_subjects(table: pd.DataFrame, subjects: pd.Index, name: str) -> pd.DataFrame:
    """Pick a table's rows for a cohort's subjects. One who has no row has missing values."""
    table, wanted = table.set_axis(table.index.map(bare)), subjects.map(bare)
    absent = subjects[~wanted.isin(table.index)]
    if len(absent) == len(subjects):
        raise BnspError(
            f"No subject of the cohort (ids like {listing(subjects[:2])}) has a row in {name} "
            f"(ids like {listing(table.index[:2])})."
        )
    if len(absent):
        logger.warning(
            "With no row in %s, and so none of its columns (%d): %s.",
            name,
            len(absent),
            listing(absent),
        )
    return table.reindex(wanted).set_axis(subjects)


def describe_cohort(store: Published) -> dict[str, str]:
    cohort, table = store.dataset(), read_participants(store)
    lines = describe_subjects(
        len(table), without_ids(cohort.attrs)["left_out"], cohort.attrs["variants"]
    )
    lines |= space_of(cohort).describe(cohort)
    lines |= {f"Column {name}": _column(column) for name, column in list(table.items())[:30]}
    return lines | {"More columns": listing(table.columns[30:])}


def _column(column: pd.Series) -> str:
    missing = f"; {count} missing" if (count := column.isna().sum()) else ""
    if pd.api.types.is_numeric_dtype(column):
        return f"numeric, {column.min():g} to {column.max():g}{missing}"
    levels = (f"{level} ({n})" for level, n in column.value_counts().sort_index().items())
    return f"categorical: {listing(levels, 6)}{missing}"
