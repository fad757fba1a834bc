"""Writing a cohort that has passed its checks, adding subjects to one, or changing its table."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from bnsp_dask.cohort.intake import Intake, changed_values
from bnsp_dask.cohort.participants import write_participants
from bnsp_dask.cohort.quality import measure_draft
from bnsp_dask.cohort.request import with_local_inputs
from bnsp_dask.cohort.rows import Rows, in_memory
from bnsp_dask.cohort.settings import Ingest
from bnsp_dask.cohort.unchanged import note, noted
from bnsp_dask.design.scans import judge_scans
from bnsp_dask.errors import BnspError, listing
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.io.subjects import Source
from bnsp_dask.spaces import find_space, space_of
from bnsp_dask.storage.access import restrict
from bnsp_dask.storage.beginning import identify, start_update
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.metadata import WORK, fingerprint, read_attributes
from bnsp_dask.storage.opening import Published, open_published
from bnsp_dask.storage.variables import CHUNKS

logger = logging.getLogger(__name__)

_A_FILE = 2**26  # bytes, to make a file of the store in


def ingest(way: Ingest, arguments: Mapping[str, Any]) -> xr.Dataset:
    """Check and write a cohort, from the arguments of an ingest's public function."""
    settings, destination, execution = way.command.check(arguments).values()
    with Runner(**execution.model_dump()) as runner, with_local_inputs(settings) as copies:
        write_cohort(runner, way.check(runner, settings.model_copy(update=copies), destination))
        return open_published(Location.of(destination.out)).dataset()


def write_cohort(runner: Runner, intake: Intake) -> None:
    known = noted(intake.request.earlier)
    _write(runner, intake)
    with contextlib.suppress(BnspError):  # a cohort that needed nothing may be someone else's
        note(intake.request.out, intake.joined.marks, known)


def _write(runner: Runner, intake: Intake) -> None:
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
    chunks = list(_chunks(ids, kept, intake.sources, intake.rows))
    size = (CHUNKS["subject"] + 32) * space.size * np.dtype(space.values.dtype).itemsize + _A_FILE
    task = partial(_write_chunk, draft, name, earlier)
    runner.run(draft, Stage.over("Writing subjects", chunks, task, size), in_process)
    if earlier is not None and kept and relabels:  # a row's digest covers its label
        total = _sum_again(runner, draft, earlier, name, stored, in_process)
    quality = measure_draft(runner, draft, space, earlier, in_process)
    digests = [total or "0", *(draft.load(f"digests/{each.start}")["sum"] for each in chunks)]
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
    chunks = [
        (at, ids[at : at + CHUNKS["subject"]]) for at in range(0, len(ids), CHUNKS["subject"])
    ]
    task = partial(_sum_chunk, draft, earlier, name)
    runner.run(draft, Stage.over("Labelling sessions", chunks, task), in_process)
    return f"{sum(int(draft.load(f'labelled/{at}')['sum'], 16) for at, _ in chunks):x}"


def _sum_chunk(draft: Draft, earlier: Published, name: str, chunk: tuple[int, list[str]]) -> None:
    start, ids = chunk
    rows = earlier.array(name)[start : start + len(ids)]
    draft.save(f"labelled/{start}", {"sum": _sum_digests(ids, rows)})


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


class _Chunk(NamedTuple):
    """The subjects that one task writes: first those that the cohort has, and then new ones."""

    start: int
    ids: list[str]
    summed: int  # the first so many are in the cohort's digest already
    sources: list[Source]
    rows: Rows | None


def _chunks(
    ids: list[str], kept: int, sources: list[Source], rows: Rows | None
) -> Iterator[_Chunk]:
    size, before = CHUNKS["subject"], len(ids) - len(sources)
    for start in range(kept - kept % size, len(ids), size):
        new = sources[max(start - before, 0) : max(start + size - before, 0)]
        own_rows = rows.only(new) if rows else None
        yield _Chunk(start, ids[start : start + size], max(kept - start, 0), new, own_rows)


def _write_chunk(draft: Draft, name: str, earlier: Published | None, chunk: _Chunk) -> None:
    """The rows' digests are summed, so that their order cannot matter."""
    array, start, old = draft.array(name), chunk.start, len(chunk.ids) - len(chunk.sources)
    block, extends = np.empty((len(chunk.ids), array.shape[1]), array.dtype), None
    if earlier is not None and old:
        block[:old] = earlier.array(name)[start : start + old]
        extends = earlier.array(name).seal_of(start // CHUNKS["subject"])
    if chunk.rows is not None and chunk.sources:
        chunk.rows.of(chunk.sources, draft.read, block[old:])
    draft.write(name, slice(start, start + len(block)), block, extends)
    summed = _sum_digests(chunk.ids[chunk.summed :], block[chunk.summed :])
    draft.save(f"digests/{start}", {"sum": summed})
