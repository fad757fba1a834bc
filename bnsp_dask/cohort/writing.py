"""Writing a cohort whose data has passed its checks, or adding subjects to one."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bnsp_dask.cohort.participants import read_participants, write_participants
from bnsp_dask.cohort.request import Request
from bnsp_dask.cohort.rows import Rows, digest, in_memory
from bnsp_dask.cohort.settings import Destination, Ingest
from bnsp_dask.errors import listing, named, refuse_if_any
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.io.paths import bare
from bnsp_dask.io.subjects import Joined, Source
from bnsp_dask.options import Execution
from bnsp_dask.spaces import find_space
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.beginning import fingerprint, identify, start_append
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.opening import open_store
from bnsp_dask.storage.variables import CHUNKS, chunk_count, chunk_slice

INGEST_AGAIN = f" Ingest all again with {named('overwrite', True)}:"
logger = logging.getLogger(__name__)


class Intake(NamedTuple):
    """An ingest that has passed every check, and has written nothing."""

    request: Request
    given: pd.Index  # the subjects who have data, stored already or not
    sources: list[Source]  # those to write
    table: pd.DataFrame  # of the whole cohort, as it will be
    rows: Rows
    space: Space
    attributes: dict[str, Any]
    inputs: str  # a fingerprint


def ingest(way: Ingest, arguments: Mapping[str, Any]) -> xr.Dataset:
    """Check and write a cohort, from the arguments of an ingest's public function."""
    settings, destination = way.settings.among(arguments), Destination.among(arguments)
    with Runner(**Execution.among(arguments).model_dump()) as runner:
        write_cohort(runner, way.check(runner, settings, destination))
    return open_store(destination.out)


def make_intake(
    runner: Runner,
    request: Request,
    joined: Joined,
    rows: Rows,
    labels: Mapping[str, Any],
    attributes: Mapping[str, Any],
) -> Intake:
    """Fingerprint what was read, and work out what is new. `labels` are the space's coordinates."""
    attributes = {**attributes, "variants": request.variants}
    sources, table, left_out = joined
    ungenotyped = sorted(set(table.index) - request.genotyped) if request.variants else []
    if ungenotyped:
        logger.warning(
            "Not in the genotypes file (%d): %s.", len(ungenotyped), listing(ungenotyped)
        )
    inputs = fingerprint(
        [rows.digests[source.subject] for source in sources],
        table.to_csv(),
        table.dtypes.astype(str).tolist(),
        {key: digest(np.array(np.asarray(values).tolist())) for key, values in labels.items()},
        [attributes, ungenotyped, left_out],
    )
    if (earlier := request.earlier) is not None:
        sources, table = _only_new(runner, request, earlier, joined, rows, attributes)
        ungenotyped = sorted({*ungenotyped, *earlier.attrs["not_genotyped"]})
        stored = set(map(bare, table.index))
        left_out = earlier.attrs["subjects_left_out"] | left_out
        left_out = {who: why for who, why in left_out.items() if bare(who) not in stored}
    described = {
        "columns": list(table),
        "subjects_left_out": left_out,
        "not_genotyped": ungenotyped,
        **attributes,
    }
    space = find_space(labels, attributes)
    return Intake(request, joined.table.index, sources, table, rows, space, described, inputs)


def write_cohort(runner: Runner, intake: Intake) -> None:
    request, sources, table = intake.request, intake.sources, intake.table
    name, dim = intake.space.values.name, intake.space.values.dims[1]
    in_process = in_memory(sources)
    if request.earlier is None:
        identity = identify(request.kind, intake.inputs, {})
        draft = runner.begin(request.out, identity, request.overwrite, in_process=in_process)
        if draft is None:
            return
        draft.put(intake.space.labels)
        draft.create(name, {"subject": len(table), dim: intake.space.size})
    elif not sources:
        logger.info("%s has all these subjects already.", request.out)
        return
    else:
        runner.hold(request.out)
        draft = start_append(request.out, request.earlier.attrs["fingerprint"], intake.inputs)
        draft.resize(name, len(table))

    columns, before = write_participants(draft, table), len(table) - len(sources)
    chunks = chunk_count("subject", len(table)) - before // CHUNKS["subject"]
    task = partial(_write_chunk, draft, name, sources, intake.rows, before)
    runner.run(draft, Stage("Writing subjects", chunks, task), in_process=in_process)
    draft.publish(intake.attributes, columns)


def _write_chunk(
    draft: Draft, name: str, sources: list[Source], rows: Rows, before: int, number: int
) -> None:
    """Write one chunk of subjects. The rows of the `before` that are stored stay as they are."""
    chunk = chunk_slice("subject", before // CHUNKS["subject"] + number)
    start, array = max(chunk.start, before), draft.array(name)
    batch = sources[start - before : chunk.stop - before]
    block = rows.of(batch, draft.location, np.empty((len(batch), array.shape[1]), array.dtype))
    draft.write(name, slice(start, start + len(batch)), block)


def _only_new(
    runner: Runner,
    request: Request,
    earlier: xr.Dataset,
    joined: Joined,
    rows: Rows,
    attributes: Mapping[str, Any],
) -> tuple[list[Source], pd.DataFrame]:
    """Give the new subjects' sources and everyone's table, unless known subjects have changed."""
    refuse_if_any(
        (
            f"{key} was {earlier.attrs[key]}, and is now {value}"
            for key, value in attributes.items()
            if earlier.attrs[key] != value
        ),
        f"The new subjects are not read as those of {request.out} were:",
    )
    stored = read_participants(request.out)
    table = _like(stored, joined.table)
    positions = stored.index.map(bare).get_indexer(table.index.map(bare))
    unpadded = {bare(subject).lstrip("0"): subject for subject in stored.index}
    refuse_if_any(
        (
            f"{subject} and {unpadded[key]}"
            for subject in table.index[positions < 0]
            if (key := bare(subject).lstrip("0")) in unpadded
        ),
        "Some new ids differ from stored ones only by leading zeros. Did a spreadsheet drop them?",
    )
    known = [(at, source) for at, source in zip(positions, joined.sources, strict=True) if at >= 0]
    old, new = stored.iloc[positions[positions >= 0]], table[positions >= 0]
    differs = ~((old == new.set_axis(old.index)) | (old.isna() & new.isna().to_numpy()))
    changed = [f"{who}: {listing(row.index[row])}" for who, row in differs.iterrows() if row.any()]
    if known:
        if not in_memory(joined.sources):
            runner.require_visible(request.out)
        compare = partial(_changed_rows, request.out, next(iter(earlier.data_vars)), rows)
        batches = [known[start : start + 64] for start in range(0, len(known), 64)]
        found = runner.map("Comparing", compare, batches, in_memory(joined.sources))
        changed += sorted(fault for _, faults in found for fault in faults)
    refuse_if_any(changed, f"Some subjects of {request.out} have changed.{INGEST_AGAIN}")
    fresh = [source for at, source in zip(positions, joined.sources, strict=True) if at < 0]
    return fresh, pd.concat([stored, table[positions < 0]])


def _like(stored: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Give the table the stored one's columns, and its spelling of their levels."""
    numeric, was_numeric = (set(each.select_dtypes("number")) for each in (table, stored))
    refuse_if_any(
        [
            *(f"it lacks {name}" for name in stored if name not in table),
            *(f"it adds {name}" for name in table if name not in stored),
            *(f"{name} was numeric" for name in table if name in was_numeric - numeric),
        ],
        "The participants table does not have the cohort's columns:",
    )
    table = table[stored.columns].copy()
    for name in stored.columns.difference(list(was_numeric)):
        spelling = {level.casefold(): level for level in stored[name].dropna()}
        table[name] = [
            spelling.get(level.casefold(), level) if isinstance(level, str) else None
            for level in table[name]
        ]
    return table


def _changed_rows(
    out: Location, name: Any, rows: Rows, known: list[tuple[int, Source]]
) -> list[str]:
    positions, sources = zip(*known, strict=True)
    stored = np.asarray((out / name).array().oindex[list(positions)])
    read = rows.of(sources, out, np.empty_like(stored))
    return [
        f"{source}: its data"
        for source, old, new in zip(sources, stored, read, strict=True)
        if not np.array_equal(old, new, equal_nan=True)
    ]
