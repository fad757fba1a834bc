"""Writing a cohort that has passed its checks, adding subjects to one, or changing its table."""

import contextlib
import hashlib
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.cohort.intake import Intake, changed_values
from bnsp_dask.cohort.participants import write_participants
from bnsp_dask.cohort.quality import measure_draft, read_quality, write_quality
from bnsp_dask.cohort.rows import Rows, in_memory
from bnsp_dask.cohort.settings import Ingest
from bnsp_dask.design.scans import judge_scans
from bnsp_dask.errors import listing
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.io.subjects import Source
from bnsp_dask.spaces import find_space, space_of
from bnsp_dask.storage.access import restrict
from bnsp_dask.storage.beginning import identify, start_update
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import WORK, fingerprint, read_attributes
from bnsp_dask.storage.opening import Published, open_published
from bnsp_dask.storage.variables import CHUNKS, chunk_count, chunk_slice

logger = logging.getLogger(__name__)


def ingest(way: Ingest, arguments: Mapping[str, Any]) -> xr.Dataset:
    """Check and write a cohort, from the arguments of an ingest's public function."""
    settings, destination, execution = way.command.check(arguments).values()
    with Runner(**execution.model_dump()) as runner:
        write_cohort(runner, way.check(runner, settings, destination))
        return open_published(Location.of(destination.out)).dataset()


def write_cohort(runner: Runner, intake: Intake) -> None:
    request, space, earlier = intake.request, intake.space, intake.request.earlier
    name, files, in_process = (
        space.values.name,
        [Location.of(each) for each in intake.files],
        in_memory(intake.sources),
    )
    if _is_stored(runner, intake):
        if not (request.out / WORK).exists():
            logger.info("%s is already done: it has all these subjects.", request.out)
            with contextlib.suppress(PermissionError):  # someone else's cohort is theirs to close
                restrict(request.out, files)
            return
        # An update that was given up has left rows behind. One that adds nothing removes them.
        earlier, intake = open_published(request.out), intake._replace(sources=[])
    if earlier is None:
        identity = identify(request.kind, intake.inputs, {})
        draft = runner.begin(
            request.out,
            identity,
            request.destination.overwrite,
            sources=files,
            in_process=in_process,
        )
        if draft is None:
            return
    else:
        runner.hold(request.out)
        draft = start_update(earlier, intake.inputs, name, files)
    relabels = intake.relabels
    stored = [] if earlier is None else _stored_labels(earlier, intake)
    ids = stored + [source.subject for source in intake.sources]
    draft.put(space.labels)
    draft.create(name, {"subject": len(ids), space.values.dims[1]: space.size})
    columns = write_participants(
        draft, intake.table.loc[ids], [intake.joined.sessions[scan] for scan in ids]
    )
    # Format 1's rows are written again, with checksums. A later format's stay as they are.
    total = None if earlier is None else earlier.attributes.get("rows_digest")
    kept = 0 if total is None else len(stored)
    chunks = chunk_count("subject", len(ids)) - kept // CHUNKS["subject"]
    task = partial(_write_chunk, draft, name, earlier, ids, kept, intake.sources, intake.rows)
    runner.run(draft, Stage("Writing subjects", chunks, task), in_process)
    if earlier is not None and kept and relabels:  # a row's digest covers its label
        total = _sum_again(runner, draft, earlier, name, stored, in_process)
    if earlier is not None and not (intake.sources or relabels) and "quality" in earlier.paths:
        quality = read_quality(earlier)
    else:
        quality = measure_draft(runner, draft, space, in_process)
    write_quality(draft, quality.loc[ids])
    digests = [total or "0", *(draft.load(f"digests/{number}")["sum"] for number in range(chunks))]
    rows_digest = f"{sum(int(each, 16) for each in digests) % 2**256:064x}"
    data = fingerprint(rows_digest, intake.layout_fingerprint)
    described = {
        "rows_digest": rows_digest,
        "data_fingerprint": data,
        "fingerprint": fingerprint(data, intake.table_fingerprint),
    }
    draft.publish(intake.attributes | described, columns)
    reasons = judge_scans(quality, intake.table).reasons
    if len(bad := quality.index[(reasons != "") | (quality["duplicate_of"] != "")]):
        logger.warning(
            "Empty, duplicated or grossly unlike the rest (%d): %s.", len(bad), listing(bad)
        )


def _stored_labels(earlier: Published, intake: Intake) -> list[str]:
    """Give the labels that a cohort's scans will have, in their order of arrival."""
    labels = earlier.array("subject")[...].tolist()
    if not intake.relabels:
        return labels
    renamed = dict(zip(earlier.read("subject"), intake.joined.stored, strict=True))
    return [renamed[label] for label in labels]


def _sum_again(
    runner: Runner, draft: Draft, earlier: Published, name: str, ids: list[str], in_process: bool
) -> str:
    """Sum the digests of the stored rows under their new labels."""
    chunks = chunk_count("subject", len(ids))
    task = partial(_sum_chunk, draft, earlier, name, ids)
    runner.run(draft, Stage("Labelling sessions", chunks, task), in_process)
    return f"{sum(int(draft.load(f'labelled/{number}')['sum'], 16) for number in range(chunks)):x}"


def _sum_chunk(draft: Draft, earlier: Published, name: str, ids: list[str], number: int) -> None:
    rows = chunk_slice("subject", number)
    draft.save(f"labelled/{number}", {"sum": _sum_digests(ids[rows], earlier.array(name)[rows])})


def _sum_digests(ids: list[str], rows: NDArray[Any]) -> str:
    digests = (
        hashlib.sha256(who.encode() + b"\0" + np.where(np.isnan(row), np.nan, row).tobytes())
        for who, row in zip(ids, rows, strict=True)
    )
    return f"{sum(int(each.hexdigest(), 16) for each in digests):x}"


def _is_stored(runner: Runner, intake: Intake) -> bool:
    """Say whether the cohort holds all this already, though it may have been made another way."""
    request = intake.request
    if request.earlier is not None:
        return not (intake.sources or intake.changes_table)
    earlier = None if request.destination.overwrite else read_attributes(request.out)
    if not earlier or earlier["kind"] != request.kind:
        return False
    if earlier["input_fingerprint"] == intake.inputs:
        return True
    store = open_published(request.out)
    if earlier["format_version"] == 1:  # which passed over the regions' systems
        labels = {x: y for x, y in intake.space.labels.items() if x not in ("grouping", "system")}
        intake = intake._replace(space=find_space(labels, intake.attributes))
    as_stored = intake._replace(
        space=space_of(store.dataset()),
        attributes={key: earlier.get(key) for key in intake.attributes},
    )
    as_update = intake._replace(
        request=request._replace(earlier=store),
        joined=intake.joined._replace(stored=intake.table.index),
    )
    return (
        store.read("subject").tolist() == list(intake.table.index)
        and as_stored.layout_fingerprint == intake.layout_fingerprint
        and not as_update.changes_table
        and intake.rows is not None
        and not changed_values(
            runner, store, intake.space, intake.rows, list(enumerate(intake.sources))
        )
    )


def _write_chunk(
    draft: Draft,
    name: str,
    earlier: Published | None,
    ids: list[str],
    kept: int,
    sources: list[Source],
    rows: Rows | None,
    number: int,
) -> None:
    """Write one chunk of subjects: first those that `earlier` has in it, and then new ones.

    The digests of the rows past `kept` are summed, so that their order cannot matter.
    """
    array, before = draft.array(name), len(ids) - len(sources)
    chunk = range(len(ids))[chunk_slice("subject", kept // CHUNKS["subject"] + number)]
    block, old = (
        np.empty((len(chunk), array.shape[1]), array.dtype),
        len(range(chunk.start, min(chunk.stop, before))),
    )
    if earlier is not None and old:
        block[:old] = earlier.array(name)[chunk.start : chunk.start + old]
    if rows is not None and old < len(chunk):
        rows.of(sources[chunk.start + old - before : chunk.stop - before], draft.read, block[old:])
    extends = (
        earlier.array(name).seal_of(chunk.start // CHUNKS["subject"]) if earlier and old else None
    )
    draft.write(name, slice(chunk.start, chunk.stop), block, extends)
    first = max(kept, chunk.start)
    summed = _sum_digests(ids[first : chunk.stop], block[first - chunk.start :])
    draft.save(f"digests/{number}", {"sum": summed})
