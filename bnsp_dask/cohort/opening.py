"""A cohort as an analysis takes it, and as `bnsp info` describes it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.design.attributes import describe_subjects
from bnsp_dask.design.participants import Participants
from bnsp_dask.errors import listing
from bnsp_dask.spaces import SPACES, space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import Published, StoreLike, open_kind, open_store
from bnsp_dask.storage.variables import Variable, label

_SUBJECTS = (
    label("subject", "subject", "Participant id, sorted within each ingest"),
    label("participants/subject", "subject", "Participant id, as in the root group"),
)


class Cohort(NamedTuple):
    """All of a cohort but its values, which tasks read from `store`.

    A pipeline checks its analyses against a cohort whose store is yet to be written.
    """

    participants: Participants
    space: Space
    attributes: Mapping[str, Any]
    store: Published


def cohort_variables(kind: str) -> tuple[Variable, ...]:
    space = next(space for space in SPACES if space.cohort_kind == kind)
    return (*_SUBJECTS, *space.coordinates, space.values)


def cohort_kinds(dimension: str | None = None) -> list[str]:
    """List the kinds of cohort whose values lie on this dimension, or all of them."""
    return [space.cohort_kind for space in SPACES if dimension in (None, space.values.dims[1])]


def open_cohort(store: StoreLike, dimension: str | None = None) -> Cohort:
    published, dataset = open_kind(store, *cohort_kinds(dimension))
    participants = Participants.of(read_participants(published.location), dataset.attrs)
    return Cohort(participants, space_of(dataset), dataset.attrs, published)


def describe_cohort(location: Location) -> dict[str, str]:
    cohort, table = open_store(location.url), read_participants(location)
    lines = describe_subjects(
        len(table), cohort.attrs["subjects_left_out"], cohort.attrs["variants"]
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
