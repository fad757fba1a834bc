"""What every ingest does: check all the subjects' data first, and only then write."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnsp_dask.errors import BnspError
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.io.subjects import Joined, Source
from bnsp_dask.storage.draft import Draft, begin, fingerprint
from bnsp_dask.storage.location import Location
from bnsp_dask.storage.participants import write_participants
from bnsp_dask.storage.variables import Kind, chunk_count, chunk_slice

Found = TypeVar("Found")
# Gives the digest, and the row of the store, for each of these subjects.
RowReader = Callable[[Sequence[Source], Draft], Iterable[tuple[str, NDArray[Any]]]]


def survey(
    runner: Runner, sources: list[Source], inspect: Callable[[list[Source]], Found], size: int
) -> Iterable[tuple[int, Found]]:
    """Inspect the subjects in numbered batches, which come back in any order."""
    batches = [sources[start : start + size] for start in range(0, len(sources), size)]
    return runner.map("Checking files", inspect, batches, here=_in_memory(sources))


def fault_of(source: Source, error: BnspError) -> str:
    """A reader's message continues a sentence on the file, unless it names the file itself."""
    named = not source.in_memory and str(error).startswith(str(source.content))
    return str(error) if named else f"{source} {error}"


def digest(values: NDArray[Any]) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def write_cohort(
    runner: Runner,
    out: Location,
    kind: Kind,
    joined: Joined,
    *,
    digests: Sequence[str],
    labels: Mapping[str, Any],
    read_rows: RowReader,
    attributes: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """`labels` are the coordinates of the edges or voxels, and the last one has their length."""
    inputs = fingerprint(
        digests,
        joined.table.to_csv(),
        joined.table.dtypes.astype(str).tolist(),
        {name: digest(np.array(np.asarray(values).tolist())) for name, values in labels.items()},
        attributes,
    )
    draft = begin(out, kind, inputs, {}, overwrite)
    if draft is None:
        return
    name, dim = ("weight", "edge") if kind == "connectome cohort" else ("value", "voxel")
    columns = write_participants(draft, joined.table)
    draft.put(labels)
    draft.create(name, {"subject": len(joined.sources), dim: len([*labels.values()][-1])})
    task = functools.partial(_write_rows, draft, name, joined.sources, digests, read_rows)
    stage = Stage("Writing subjects", chunk_count("subject", len(joined.sources)), task)
    runner.run(draft, stage, here=_in_memory(joined.sources))
    described = {"columns": list(joined.table.columns), "subjects_left_out": joined.left_out}
    draft.publish(described | dict(attributes), columns)


def _in_memory(sources: Sequence[Source]) -> bool:
    return any(source.in_memory for source in sources)


def _write_rows(
    draft: Draft,
    name: str,
    sources: list[Source],
    digests: Sequence[str],
    read_rows: RowReader,
    number: int,
) -> None:
    rows, array = chunk_slice("subject", number), draft.array(name)
    block = np.empty((len(sources[rows]), array.shape[1]), array.dtype)
    for index, (found, row) in enumerate(read_rows(sources[rows], draft)):
        if found != digests[rows.start + index]:
            raise BnspError(f"{sources[rows][index]} changed during ingest. Run with --overwrite.")
        block[index] = row
    draft.write(name, rows, block)
