"""An ingest that has passed its checks: what it will write, and what the cohort will then be.

An append must give the cohort that one ingest of all the files would, or it is refused.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnsp_dask.cohort.participants import (
    describe_columns,
    differing_cells,
    read_participants,
    text_columns,
)
from bnsp_dask.cohort.request import INGEST_AGAIN, Request
from bnsp_dask.cohort.rows import Rows, in_memory
from bnsp_dask.cohort.scans import Joined
from bnsp_dask.design.attributes import NO_DATA
from bnsp_dask.design.participants import table_fingerprint
from bnsp_dask.errors import BnspError, DamagedError, listing, refuse_if_any
from bnsp_dask.execution.runner import Runner
from bnsp_dask.io.columns import holds_numbers, settled
from bnsp_dask.io.ids import bare, person_of
from bnsp_dask.io.levels import in_order, levels_of, usual_spellings
from bnsp_dask.io.paths import with_companions
from bnsp_dask.io.sessions import SESSION_ID, has_sessions, with_session_column
from bnsp_dask.io.subjects import Source
from bnsp_dask.spaces import SPACES, find_space, space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import fingerprint
from bnsp_dask.storage.opening import Published

_OF_THE_TABLE = ("columns", "level_orders", "partly_read", "left_out", "not_genotyped", "variants")
_OF_THE_VALUES = (
    *("key", "masked", "planted", "zero_rows_kept", "timeseries", "triangle", "reference_scans"),
    *(name for space in SPACES for name in space.attribute_names),
)
logger = logging.getLogger(__name__)


class Intake(NamedTuple):
    request: Request
    joined: Joined  # its sources may be stored already
    sources: list[Source]  # those to write
    table: pd.DataFrame  # of the whole cohort as it will be, in the order of the ids
    rows: Rows | None  # None if there is nothing to read
    space: Space
    attributes: dict[str, Any]
    files: list[Path]  # all that was read, which the cohort must keep as private

    @property
    def layout_fingerprint(self) -> str:
        """A digest of where the values lie, and of how they are read."""
        # Positions in mm are rounded, as their last bits depend on the libraries.
        labels = {
            name: (values.round(6) + 0.0 if values.dtype.kind == "f" else values).tolist()
            for name, values in self.space.labels.items()
        }
        how = {
            key: value
            for key, value in self.attributes.items()
            if key not in (*_OF_THE_TABLE, "masked")
        }
        return fingerprint(labels, how)

    @property
    def table_fingerprint(self) -> str:
        described = [self.attributes[key] for key in ("not_genotyped", "variants")]
        return fingerprint(table_fingerprint(self.table), described)

    @property
    def inputs(self) -> str:
        """A digest of all that is to be written."""
        digests = [
            [each.subject, self.rows.digests[each.subject]] for each in self.sources if self.rows
        ]
        return fingerprint(digests, self.layout_fingerprint, self.table_fingerprint)

    @property
    def relabels(self) -> bool:
        """Whether the stored scans' labels gain their sessions."""
        earlier = self.request.earlier
        return earlier is not None and earlier.read("subject").tolist() != list(self.joined.stored)

    @property
    def changes_table(self) -> bool:
        """Whether the stored subjects' table is no longer the one to keep."""
        if (earlier := self.request.earlier) is None:
            return False
        if self.relabels:
            return True
        stored = read_participants(earlier)
        ungenotyped = [who for who in self.attributes["not_genotyped"] if who in stored.index]
        return (
            table_fingerprint(stored) != table_fingerprint(self.table.loc[stored.index])
            or earlier.attributes["variants"] != self.attributes["variants"]
            or earlier.attributes["not_genotyped"] != ungenotyped
        )


def make_intake(
    runner: Runner,
    request: Request,
    joined: Joined,
    rows: Rows,
    labels: Mapping[str, Any],
    attributes: Mapping[str, Any],
) -> Intake:
    """Work out what is new. `labels` and `attributes` are the space's, and say how it was read."""
    given = [each for each in (*joined.sources, *joined.unchanged) if not each.in_memory]
    found = {file for each in given for file in (each.content, each.partner)}
    files = [*request.files, *(each for file in found - {None} for each in with_companions(file))]
    if (earlier := request.earlier) is None:
        table = _as_stored(joined.table, joined.table)
        described = dict(attributes) | _describe_table(request, table)
        return Intake(
            request,
            joined,
            joined.sources,
            table,
            rows,
            find_space(labels, attributes),
            described,
            files,
        )
    _require_read_alike(earlier, attributes)
    known, fresh = _split_by_arrival(joined)
    intake = table_intake(request, joined, [each.subject for each in fresh])
    if changed := changed_values(runner, earlier, intake.space, rows, known):
        cause = ""
        if joined.presumed:
            cause = ", or these are other visits: it does not record which session its scans are of"
        refuse_if_any(changed, f"Some subjects of {request.out} have changed{cause}.{INGEST_AGAIN}")
    return intake._replace(sources=fresh, rows=rows, files=files)


def table_intake(request: Request, joined: Joined, fresh: Sequence[str] = ()) -> Intake:
    """Make an append's table, of the stored subjects and the `fresh` ones. It reads no image."""
    earlier: Any = request.earlier
    stored, given, space = read_participants(earlier), joined.table, space_of(earlier.dataset())
    was_ungenotyped = joined.stored[stored.index.isin(earlier.attributes["not_genotyped"])]
    stored = stored.set_axis(joined.stored)
    if has_sessions(joined.sessions):  # the labels give this column anew
        stored = stored.drop(columns=SESSION_ID, errors="ignore")
    listed = stored.index.isin(given.index)
    known, new = given.loc[stored.index[listed]], given.loc[list(fresh)]
    if request.destination.revise:
        refuse_if_any(stored.index[~listed], "The participants table no longer has a row for:")
        table = pd.concat([known, new])
    else:
        _require_same_variants(earlier, request.variants)
        table = pd.concat([stored, _like(stored, known, new, request.out)])
    table = _as_stored(table.sort_index(), stored, given)
    described = _describe_table(request, table)
    # Of those who have no row now, only the cohort knows whether they were genotyped.
    absent = set(stored.index[~listed])
    ungenotyped = set(described["not_genotyped"]) - absent | absent.intersection(was_ungenotyped)
    kept = {key: value for key, value in earlier.attributes.items() if key in _OF_THE_VALUES}
    attributes = kept | described | {"not_genotyped": sorted(ungenotyped)}
    intake = Intake(request, joined, [], table, None, space, attributes, request.files)
    values = earlier.array(space.values.name)
    # Written again with checksums, a lost chunk would pass for missing values ever after.
    if values.seals is None and (fresh or intake.changes_table) and (lost := values.absent_files()):
        raise DamagedError(
            f"{request.out} may be damaged: {values.path} lacks {listing(lost)}.{INGEST_AGAIN}"
        )
    return intake


def _as_stored(table: pd.DataFrame, *ordering: pd.DataFrame) -> pd.DataFrame:
    """Give the cohort's rows their final types. Levels are ordered as in the last of `ordering`."""
    ordered = {name: each[name] for each in ordering for name in text_columns(each)}
    columns = {
        name: in_order(column, _categories(ordered[name]))
        if name in ordered and not holds_numbers(column)
        else settled(column)
        for name, column in table.items()
    }
    return with_session_column(pd.DataFrame(columns, table.index))


def _categories(column: pd.Series) -> list[str]:
    return levels_of(column) if column.dtype == "category" else []


def _describe_table(request: Request, table: pd.DataFrame) -> dict[str, Any]:
    """Give the attributes of a cohort's table. Of people with no data, they hold only a count."""
    people = set(map(person_of, table.index))
    ungenotyped = [
        who for who in table.index if request.variants and person_of(who) not in request.genotyped
    ]
    if listed := sorted(set(map(person_of, ungenotyped)).intersection(request.people.index)):
        logger.warning("Not in the genotypes file (%d): %s.", len(listed), listing(listed))
    without_data = sum(who not in people for who in request.people.index)
    left_out = {NO_DATA: without_data} if without_data else {}
    described = {"left_out": left_out, "not_genotyped": ungenotyped, "variants": request.variants}
    return describe_columns(table) | described


def _require_read_alike(earlier: Published, attributes: Mapping[str, Any]) -> None:
    refuse_if_any(
        (
            f"{key} was {earlier.attributes.get(key)}, and is now {value}"
            for key, value in attributes.items()
            if key != "masked" and earlier.attributes.get(key) != value
        ),
        f"The new subjects are not read as those of {earlier.location} were:",
    )


def _require_same_variants(earlier: Published, variants: Mapping[str, Any]) -> None:
    """Refuse other variants, alleles or codings. Which allele is the commoner may change."""
    was, now = (
        {
            name: {key: value for key, value in each.items() if key != "major"}
            for name, each in given.items()
        }
        for given in (earlier.attributes["variants"], variants)
    )
    if was != now:
        _require_read_alike(earlier, {"variants": variants})


def _split_by_arrival(joined: Joined) -> tuple[list[tuple[int, Source]], list[Source]]:
    """Give the sources that the cohort has, with their numbers in it, and then the new ones."""
    sources, people = joined.sources, set(map(person_of, joined.stored))
    numbers = joined.stored.get_indexer([each.subject for each in sources])
    fresh = [each for number, each in zip(numbers, sources, strict=True) if number < 0]
    unpadded = {bare(who).lstrip("0"): who for who in people}
    refuse_if_any(
        (
            f"{who} and {unpadded[key]}"
            for who in sorted({person_of(each.subject) for each in fresh} - people)
            if (key := bare(who).lstrip("0")) in unpadded
        ),
        "Some new ids differ from stored ones only by leading zeros. Did a spreadsheet drop them?",
    )
    return [
        (number, each) for number, each in zip(numbers, sources, strict=True) if number >= 0
    ], fresh


def _like(
    stored: pd.DataFrame, known: pd.DataFrame, new: pd.DataFrame, out: Location
) -> pd.DataFrame:
    """Give the new rows the stored columns and spellings, unless the known rows have changed."""
    refuse_if_any(
        [
            *(f"it lacks {name}" for name in stored if name not in new),
            *(f"it adds {name}" for name in new if name not in stored),
            *(
                f"{name} was numeric"
                for name in text_columns(new)
                if name in stored and holds_numbers(stored[name]) and stored[name].count()
            ),
        ],
        "The participants table does not have the cohort's columns:",
    )
    new, changed = (
        new[stored.columns].copy(),
        differing_cells(stored.loc[known.index], known[stored.columns]),
    )
    for name in text_columns(stored):
        # As in one table, a level's commonest spelling stands for the others.
        counts = Counter([*stored[name].dropna(), *new[name].dropna()])
        spelling = usual_spellings(counts)
        changed += [
            f"{name}: {level} is now {spelling[level]}"
            for level in stored[name].dropna().unique()
            if spelling[level] != level
        ]
        new[name] = [spelling[level] if isinstance(level, str) else None for level in new[name]]
    refuse_if_any(changed, f"Some subjects of {out} have changed.{INGEST_AGAIN}")
    return new


def require_same_labels(request: Request, joined: Joined, given: pd.DataFrame, name: str) -> None:
    """Refuse to append where one ingest would order or describe the regions or features otherwise.

    `given` has a row for each. The first subject decides their order, so others may have any.
    """
    if request.earlier is None:
        return
    stored = request.earlier.dataset()
    earlier = pd.DataFrame(
        {key: stored[key].values for key in given if key in stored.coords}, stored[name].values
    )
    if joined.sources[0].subject <= min(joined.stored) and list(given.index) != list(earlier.index):
        raise BnspError(
            f"The first subject has its {name}s in another order than the cohort.{INGEST_AGAIN}"
        )
    if list(given) != list(earlier) or differing_cells(earlier, given.loc[earlier.index]):
        raise BnspError(f"The {name}s are described otherwise than in the cohort.{INGEST_AGAIN}")


def changed_values(
    runner: Runner, store: Published, space: Space, rows: Rows, known: list[tuple[int, Source]]
) -> list[str]:
    """Name the sources whose values are not those stored for their subjects."""
    if not known:
        return []
    in_process = in_memory([source for _, source in known])
    if not in_process:
        runner.require_visible(store.location)
    arrival = np.arange(store.array("subject").shape[0]) if store.order is None else store.order
    known = sorted(known, key=lambda pair: arrival[pair[0]])
    batches = [known[start : start + 64] for start in range(0, len(known), 64)]
    parts = [(rows.only(source for _, source in batch), batch) for batch in batches]
    found = runner.map("Comparing", partial(_compare, store, space.values.name), parts, in_process)
    return sorted(fault for _, faults in found for fault in faults)


def _compare(store: Published, name: str, part: tuple[Rows, list[tuple[int, Source]]]) -> list[str]:
    rows, (numbers, sources) = part[0], zip(*part[1], strict=True)
    stored = store.read(name, np.array(numbers))
    read = rows.of(sources, store.read, np.empty_like(stored))
    # A transform's last bit can depend on the version of NumPy.
    same = np.isclose(stored, read, rtol=1e-14, atol=rows.rounding, equal_nan=True).all(axis=1)
    return [f"{source}: its data" for source, alike in zip(sources, same, strict=True) if not alike]
