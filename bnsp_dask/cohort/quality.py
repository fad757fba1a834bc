"""The quality measures in a cohort's store."""

import functools

import numpy as np
import pandas as pd

from bnsp_dask.cohort.measures import MEASURES, measures_from, sum_block
from bnsp_dask.execution.runner import Runner, Stage
from bnsp_dask.spaces import space_of
from bnsp_dask.spaces.space import Space
from bnsp_dask.storage.draft import Draft
from bnsp_dask.storage.opening import Published
from bnsp_dask.storage.variables import chunk_count, data, label

# Format 1 has none of them.
QUALITY_VARIABLES = (
    label("measure", "measure", f"One of {', '.join(MEASURES)}", optional=True),
    data("quality", "subject measure", "The scan against the rest of the cohort", "float32", True),
    data("duplicate_of", "subject", "First of the scans that are the same, or empty", "str", True),
)


def _sum_stored(draft: Draft, space: type[Space], block: int) -> None:
    array, order = draft.array(space.values.name), np.argsort(draft.read("subject"))
    draft.save(f"quality/{block}", sum_block(array, order, space, block))


def measure_draft(runner: Runner, draft: Draft, space: Space, in_process: bool) -> pd.DataFrame:
    """Measure the scans of a cohort whose values have just been written."""
    blocks = chunk_count("voxel", space.size)
    task = functools.partial(_sum_stored, draft, type(space))
    runner.run(draft, Stage("Measuring scans", blocks, task), in_process)
    sums = (draft.load(f"quality/{block}") for block in range(blocks))
    return measures_from(sums, pd.Index(np.sort(draft.read("subject")), dtype=object))


def write_quality(draft: Draft, quality: pd.DataFrame) -> None:
    values = list(MEASURES), quality[list(MEASURES)], quality["duplicate_of"]
    draft.put({entry.path: each for entry, each in zip(QUALITY_VARIABLES, values, strict=True)})


@functools.lru_cache(maxsize=4)
def read_quality(store: Published) -> pd.DataFrame:
    """Read a cohort's measures, by id. Format 1 has none, so there they are taken now."""
    subjects = pd.Index(store.read("subject"), dtype=object)
    if "quality" in store.paths:
        quality = pd.DataFrame(store.read("quality"), subjects, store.read("measure"))
        return quality.assign(duplicate_of=store.read("duplicate_of"))
    space = space_of(store.dataset())
    array, order = store.array(space.values.name), np.argsort(store.array("subject")[...])
    sums = (
        sum_block(array, order, type(space), block)
        for block in range(chunk_count("voxel", space.size))
    )
    return measures_from(sums, subjects)
