"""A cohort as an analysis takes it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.cohort.changes import changed_participants
from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.cohort.quality import QUALITY_VARIABLES, read_quality
from bnsp_dask.design.design import Design, make_design
from bnsp_dask.design.participants import Participants
from bnsp_dask.design.scans import judge_scans
from bnsp_dask.design.variants import Variant, counting_as
from bnsp_dask.errors import named, refuse_if_any
from bnsp_dask.io.ids import bare
from bnsp_dask.io.names import matching
from bnsp_dask.io.paths import on_disk
from bnsp_dask.options import FitChanges, TableChanges
from bnsp_dask.spaces import SPACES, space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import Published, StoreLike, open_whole
from bnsp_dask.storage.variables import Variable, label

_SUBJECTS = (
    label("subject", "subject", "Name of the scan, sorted within each ingest"),
    label("participant_id", "subject", "Whose scan it is; not in format 1", optional=True),
    label("session_id", "subject", "Its session, or empty; only if a scan has one", optional=True),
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
    quality: pd.DataFrame | None = None  # None until its values are written
    keep: Collection[str] = ()  # subjects to fit whatever their scans

    def design(self, zeros_are_values: bool = False, **model: Any) -> Design:
        """Make a design of the subjects with usable scans. `model` is for `make_design`."""
        quality, table = self.quality, self.participants.table
        scans = None if quality is None else judge_scans(quality, table, zeros_are_values)
        return make_design(self.participants, scans=scans, keep=self.keep, **model)

    def inputs(self, design: Design) -> str:
        """Make a digest of what a fit with this design reads."""
        if (data := self.attributes.get("data_fingerprint")) is not None:
            return fingerprint(data, design.fingerprint)
        # Format 1 has one digest of the data and the table, which its results are known by.
        whole = self.attributes["fingerprint"]
        unchanged = self.participants.source is None and not self.keep
        return whole if unchanged else fingerprint(whole, design.fingerprint)


def cohort_variables(kind: str) -> tuple[Variable, ...]:
    space = next(space for space in SPACES if space.cohort_kind == kind)
    values = space.values._replace(shards={space.values.dims[1]: 8})
    return (*_SUBJECTS, *space.coordinates, values, *QUALITY_VARIABLES)


def cohort_kinds(dimension: str | None = None) -> list[str]:
    """List the kinds of cohort whose values lie on this dimension, or all of them."""
    return [space.cohort_kind for space in SPACES if dimension in (None, space.values.dims[1])]


def open_cohort(
    store: StoreLike,
    dimension: str | None = None,
    changes: TableChanges | None = None,
    columns: Sequence[str] = (),
    fitted: Mapping[str, Variant] = {},
) -> Cohort:
    """Open a cohort for one fit. Of tables in its `changes`, only the `columns` are read.

    Its variants refer to the same alleles as those that were `fitted` earlier.
    """
    published = open_whole(store, *cohort_kinds(dimension))
    dataset, table = published.dataset(), read_participants(published)
    variants = {
        name: counting_as(each, fitted[name]) if name in fitted else each
        for name, each in dataset.attrs["variants"].items()
    }
    attributes = dataset.attrs | {"variants": variants}
    cohort = cohort_with(table, space_of(dataset), attributes, published, changes, columns)
    return cohort._replace(quality=read_quality(published))


def cohort_with(
    table: pd.DataFrame,
    space: Space,
    attributes: Mapping[str, Any],
    store: Published,
    changes: TableChanges | None,
    columns: Sequence[str],
) -> Cohort:
    """Make a cohort from its stored table and a fit's changes to it."""
    changes = changes or TableChanges()
    participants = changed_participants(table, attributes, changes, columns)
    sources = store.location, *map(Location.of, on_disk(changes.participants))
    keep = _find_subjects(table.index, changes.keep if isinstance(changes, FitChanges) else ())
    return Cohort(participants, space, attributes, store, sources, keep=keep)


def _find_subjects(subjects: pd.Index, wanted: Sequence[str]) -> list[str]:
    ids = {who: bare(who) for who in subjects} if wanted else {}
    fitting = {each: matching([bare(each)]) for each in wanted}
    found = {each: [who for who in ids if fitting[each](ids[who])] for each in wanted}
    refuse_if_any(
        (each for each in wanted if not found[each]), f"{named('keep')} names no one in the cohort:"
    )
    return [who for each in wanted for who in found[each]]
