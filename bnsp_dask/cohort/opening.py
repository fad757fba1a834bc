"""A cohort as an analysis takes it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bnsp_dask.arrays import Floats, Integers
from bnsp_dask.cohort.changes import changed_participants
from bnsp_dask.cohort.genotypes import with_variants
from bnsp_dask.cohort.participants import read_participants
from bnsp_dask.cohort.quality import QUALITY_VARIABLES, read_quality
from bnsp_dask.cohort.slices import open_slice, read_points
from bnsp_dask.design.conditions import Condition
from bnsp_dask.design.design import Design, make_design
from bnsp_dask.design.participants import Participants
from bnsp_dask.design.scans import judge_scans
from bnsp_dask.design.subgroups import EXCLUDED, NOT_SELECTED
from bnsp_dask.design.terms import possible_columns
from bnsp_dask.design.variants import Variant, counting_as
from bnsp_dask.errors import BnspError, named, refuse_if_any
from bnsp_dask.io.ids import bare, person_of
from bnsp_dask.io.names import matching
from bnsp_dask.io.paths import find_file, on_disk
from bnsp_dask.options import DesignSettings, FitChanges, TableChanges
from bnsp_dask.spaces import SPACES, coordinates_of, space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import Published, StoreLike
from bnsp_dask.storage.variables import NARROWEST, Variable, label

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
    unwanted: Mapping[str, str] = {}  # the reason for each subject whom the user left out
    voxels: Integers | None = None  # the space's places in the store, if it is a selection
    genotypes: Path | None = None  # the file that the fit was given

    def design(
        self, settings: DesignSettings, zeros_are_values: bool = False, **model: Any
    ) -> Design:
        """Make a design of the subjects with usable scans. `model` is for `make_design`."""
        quality, table = self.quality, self.participants.table
        scans = None if quality is None else judge_scans(quality, table, zeros_are_values)
        return make_design(
            self.participants,
            settings,
            unwanted=self.unwanted,
            scans=scans,
            keep=self.keep,
            **model,
        )

    def read(self, points: slice) -> Floats:
        """Read all subjects' values at some of the space's points."""
        return read_points(self.store, self.space.values.name, self.voxels, points)

    def inputs(self, design: Design) -> str:
        """Make a digest of what a fit with this design reads."""
        selection = [] if self.voxels is None else [self.voxels.tolist()]
        if (data := self.attributes.get("data_fingerprint")) is not None:
            return fingerprint(data, design.fingerprint, *selection)
        # Format 1 has one digest of the data and the table, which its results are known by.
        whole = self.attributes["fingerprint"]
        changed = (
            self.participants.source or self.genotypes or self.keep or self.unwanted or selection
        )
        return fingerprint(whole, design.fingerprint, *selection) if changed else whole


def cohort_variables(kind: str) -> tuple[Variable, ...]:
    spaces = [space for space in SPACES if space.cohort_kind == kind]
    # Narrow chunks let a task read a few points of very many subjects.
    values = spaces[0].values._replace(chunks={"voxel": NARROWEST}, shards={"voxel": 64, "edge": 8})
    coordinates = coordinates_of(space.coordinates for space in spaces)
    return (*_SUBJECTS, *coordinates, values, *QUALITY_VARIABLES)


def cohort_kinds(dimension: str | None = None) -> list[str]:
    """List the kinds of cohort whose values lie on this dimension. All can lie on `voxel`."""
    suitable = (each for each in SPACES if dimension in (None, "voxel", each.values.dims[1]))
    return list(dict.fromkeys(space.cohort_kind for space in suitable))


def open_cohort(
    store: StoreLike,
    dimension: str | None = None,
    changes: TableChanges | None = None,
    columns: Sequence[str] = (),
    fitted: Mapping[str, Variant] = {},
) -> Cohort:
    """Open a cohort, or a slice of one. Of tables in its `changes`, only the `columns` are read.

    Its variants refer to the same alleles as those that were `fitted` earlier.
    """
    published, subjects, voxels = open_slice(store, cohort_kinds(dimension))
    dataset, table = published.dataset(), read_participants(published)
    variants = {
        name: counting_as(each, fitted[name]) if name in fitted else each
        for name, each in dataset.attrs["variants"].items()
    }
    attributes = dataset.attrs | {"variants": variants}
    space = space_of(dataset if voxels is None else dataset.isel(voxel=voxels))
    cohort = cohort_with(table, space, attributes, published, changes, columns)
    outside = [] if subjects is None else table.index.difference(subjects)
    unwanted = {**cohort.unwanted, **dict.fromkeys(outside, NOT_SELECTED)}
    return cohort._replace(quality=read_quality(published), unwanted=unwanted, voxels=voxels)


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
    chosen = changes if isinstance(changes, FitChanges) else FitChanges()
    genotypes = None if chosen.genotypes is None else find_file(chosen.genotypes)
    if chosen.variants:
        if genotypes is None:
            raise BnspError(f"{named('variants')} needs {named('genotypes')}.")
        table, attributes = with_variants(table, attributes, genotypes, chosen.variants)
    participants = changed_participants(table, attributes, changes, columns)
    sources = store.location, *map(Location.of, on_disk(changes.participants, genotypes))
    keep = _find_subjects(table.index, chosen.keep, "keep")
    exclude = _find_subjects(table.index, chosen.exclude, "exclude")
    unwanted = dict.fromkeys(exclude, EXCLUDED)
    return Cohort(
        participants,
        space,
        attributes,
        store,
        sources,
        keep=keep,
        unwanted=unwanted,
        genotypes=genotypes,
    )


def possible_columns_of(settings: Any) -> list[str]:
    """List the names and wildcards of all the columns that a fit's settings may use."""
    where = [] if settings.where is None else Condition(settings.where).columns
    return [*possible_columns(settings.model_terms), *where, *filter(None, [settings.groups])]


def _find_subjects(subjects: pd.Index, ids: Sequence[str], option: str) -> list[str]:
    """Find the scans that an option names, by their own labels or by their person's id."""
    if not ids:
        return []
    scans = defaultdict(list)
    for who in subjects:
        for name in {bare(who), bare(person_of(who))}:
            scans[name].append(who)
    found = {}
    for wanted in ids:
        names = [bare(wanted)] if bare(wanted) in scans else filter(matching([bare(wanted)]), scans)
        found[wanted] = [who for name in names for who in scans[name]]
    refuse_if_any(
        (each for each in found if not found[each]), f"{named(option)} names no one in the cohort:"
    )
    return [who for each in found.values() for who in each]
