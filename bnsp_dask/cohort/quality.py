"""The quality measures in a cohort's store."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bnsp_dask.cohort.measures import MEASURES, Reference, measures_from, sum_block, sum_scans
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import CHUNKS, chunk_count, chunk_slice, data, label

# Format 1 has none of them.
QUALITY_VARIABLES = (
    label("measure", "measure", f"One of {', '.join(MEASURES)}", optional=True),
    data("quality", "subject measure", "The scan against the rest of the cohort", "float32", True),
    data("duplicate_of", "subject", "First of the scans that are the same, or empty", "str", True),
    data("measuring/reference", "part voxel", "A large cohort's typical scan", optional=True),
    data("measuring/sums", "subject sum", "Each scan's sums against it", optional=True),
    data(
        "measuring/sampled", "subject", "Whether it was there to be sampled for that", "bool", True
    ),
)
_REFERENCE, _SUMS, _SAMPLED = (each.path for each in QUALITY_VARIABLES[-3:])
# A cohort of this many scans keeps its reference, until it has grown by this factor.
LARGE, MOST_GROWTH = 1024, 1.25


def _sum_stored(draft: Draft, space: type[Space], block: int) -> None:
    array, order = draft.array(space.values.name), np.argsort(draft.read("subject"))
    reference, sums = sum_block(array, order, space, block)
    if len(order) >= LARGE:
        draft.write(_REFERENCE, np.s_[:, chunk_slice("voxel", block)], reference.as_rows())
    draft.save(f"quality/{block}", {"sums": sums})


def _sum_new(draft: Draft, name: str, first: int, block: int) -> None:
    array, points = draft.array(name), chunk_slice("voxel", block)
    reference = Reference.of_rows(draft.read(_REFERENCE, np.s_[:, points]))
    starts = range(first, array.shape[0], CHUNKS["subject"])
    chunks = (array[at : at + CHUNKS["subject"], points] for at in starts)
    draft.save(f"quality/{block}", {"sums": sum_scans(chunks, reference, block)})


def measure_draft(
    runner: Runner, draft: Draft, space: Space, earlier: Published | None, in_process: bool
) -> pd.DataFrame:
    """Measure the scans of a cohort whose values have just been written, and store the measures."""
    ids, blocks = draft.read("subject"), chunk_count("voxel", space.size)

    def summed(task: Callable[[int], None]) -> Any:
        runner.run(draft, Stage("Measuring scans", blocks, task), in_process)
        return sum(draft.load(f"quality/{block}")["sums"] for block in range(blocks))

    sampled = earlier.array(_SAMPLED)[...] if earlier and _SAMPLED in earlier.paths else ids[:0]
    if earlier and len(ids) <= MOST_GROWTH * sampled.sum():
        draft.put({_REFERENCE: earlier.array(_REFERENCE)[...]})
        totals = earlier.array(_SUMS)[...]
        if len(totals) < len(ids):
            new = summed(functools.partial(_sum_new, draft, space.values.name, len(totals)))
            totals, sampled = np.vstack([totals, new]), np.pad(sampled, (0, len(new)))
    elif (
        earlier
        and "quality" in earlier.paths
        and np.array_equal(earlier.array("subject")[...], ids)
    ):
        return _write(draft, read_quality(earlier), ids)
    else:
        if len(ids) >= LARGE:
            draft.create(_REFERENCE, {"part": len(Reference._fields), "voxel": space.size})
        totals = summed(functools.partial(_sum_stored, draft, type(space)))
        sampled = np.ones(len(ids), bool)
    if len(ids) >= LARGE:
        draft.put({_SUMS: totals, _SAMPLED: sampled})
    order = np.argsort(ids)
    return _write(draft, measures_from(totals[order], pd.Index(ids[order], dtype=object)), ids)


def _write(draft: Draft, quality: pd.DataFrame, ids: NDArray[Any]) -> pd.DataFrame:
    stored = quality.loc[ids]
    measures, duplicates = stored[list(MEASURES)], stored["duplicate_of"]
    draft.put({"measure": list(MEASURES), "quality": measures, "duplicate_of": duplicates})
    return quality


@functools.lru_cache(maxsize=4)
def read_quality(store: Published) -> pd.DataFrame:
    """Read a cohort's measures, by id. Format 1 has none, so there they are taken now."""
    subjects = pd.Index(store.read("subject"), dtype=object)
    if "quality" in store.paths:
        quality = pd.DataFrame(store.read("quality"), subjects, store.read("measure"))
        return quality.assign(duplicate_of=store.read("duplicate_of"))
    space = space_of(store.dataset())
    array, order = store.array(space.values.name), np.argsort(store.array("subject")[...])
    blocks = range(chunk_count("voxel", space.size))
    totals: Any = sum(sum_block(array, order, type(space), block)[1] for block in blocks)
    return measures_from(totals[order], subjects)
